"""Totals, and whatever needs attention."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from whonext.agents.client import AgentClient
from whonext.core.aliases import REQUESTED
from whonext.core.errors import StoreError
from whonext.core.goals import Goal
from whonext.core.records import Configuration
from whonext.core.scores import EXPECTED, SCORER
from whonext.core.sites import MAX_SITES, UNRECOGNISED, shown_name
from whonext.core.store import DAY
from whonext.learning.aggregates.books.sums import dollars
from whonext.learning.aggregates.runs import Runs
from whonext.learning.aggregates.totals import Aggregates
from whonext.learning.journal import Journal
from whonext.releases.controller import Releases
from whonext.reports.caching import caching
from whonext.reports.convergence import convergence
from whonext.reports.thumbs import feedback_of
from whonext.rollouts.rollout import Rollout
from whonext.rollouts.states import Cause
from whonext.rollouts.wording import status_of
from whonext.stats.calibration import Agreement

IN_A_ROW = 5  # failures that are a problem
STRAYS = 500, 0.2  # so many tasks with no site, and such a share of the recent ones
UNREADABLE = 3, 0.2  # so many of the judge's latest verdicts, and such a share of them, are a problem too


class Problem(NamedTuple):
    text: str
    site: str | None = None
    cause: Cause | None = None  # where it is why a rollout waits
    several: bool = False  # there are other sites, so its own is named

    def __str__(self) -> str:
        return f"site {self.site}: {self.text}" if self.several else self.text


def health(
    journal: Journal,
    config: Configuration,
    releases: Releases,
    *,
    learns: bool = True,
    explores: bool = True,
    clients: Sequence[AgentClient] = (),
    fresh: bool = True,
) -> dict[str, Any]:
    with journal.replica.read(fresh=fresh) as learned:
        totals = learned.totals(config.member)
        goal, budget = _goal(totals, config), _budget(journal, config)
        now, release = journal.clock(), releases.report(totals, "rollout")
        problems = [*map(str, problems_of(journal, config, releases, totals, learns and explores, clients))]
        overdue = [each for each in totals.started.values() if each.due < now]
        progress = convergence(totals, config.thresholds, releases.following.first(totals))
        rated = totals.rated - totals.runs.totals.retried
        return {
            "name": config.member,
            "ok": not problems,
            "problems": problems,
            "episodes": totals.episodes,
            "tasks": totals.tasks,
            "runs": _runs(totals.runs),
            "unanswered": totals.unanswered,
            "rated": rated,
            "rated_pairs": totals.rated_pairs,
            "mean_score": (totals.score - totals.runs.totals.retried_score) / rated if rated else None,
            "spent": dollars(totals.spent),
            "spent_estimated": dollars(totals.estimated),
            "spent_on_shadow": dollars(totals.shadow_spent),
            "caching": caching(totals, now),
            "feedback": feedback_of(totals),
            "release": release,
            "test": releases.report(totals, "test"),
            "convergence": progress,
            "goal": goal,
            "budget": budget,
            "failed_calls": sum(sum(calls.failures.values()) for calls in totals.calls.values()),
            "unscored": {
                "ambiguous": totals.unscored.get(EXPECTED, 0),
                "scorer_failed": totals.unscored.get(SCORER, 0),
            },
            "interrupted": totals.interrupted + len(overdue),
            "dropped": totals.dropped,
            "learning": learns,
            "exploring": learns and explores and totals.allowance > 0,
            "judge": {
                "spent": dollars(totals.judge_spent),
                **{outcome: totals.verdicts.get(outcome, 0) for outcome in ("scored", "unreadable", "failed")},
                "agreement": _agreement(totals.agreement),
                "bias": {
                    name: {"tasks": error.pairs, "mean": -error.measured, "standard_error": math.sqrt(error.variance)}
                    for name, error in totals.sources.errors().items()
                    if error.pairs
                },
            },
        }


def problems_of(
    journal: Journal,
    config: Configuration,
    releases: Releases,
    totals: Aggregates,
    explores: bool = True,
    clients: Sequence[AgentClient] = (),
) -> list[Problem]:
    """Call it while reading the replica."""
    now, rollouts, goal = journal.clock(), releases.following.all(totals), _goal(totals, config)
    budget, first = _budget(journal, config), rollouts[0].release if rollouts else None
    before = journal.problems.current() + [problem for client in clients for problem in _trouble(client)]
    before += _failing(totals, config, told={client.name for client in clients})
    before += [*_unscored(totals), *_biased(totals, config), *_lost(totals, now)]
    at_sites = []
    for rollout in rollouts:
        traffic, several = totals.sites.traffic.get(rollout.release.site), len(rollouts) > 1
        if not (several and traffic is not None and traffic.is_idle(now)):
            own = *_rollout(rollout, config), *map(Problem, _stand_ins(rollout, now))
            at_sites += [each._replace(site=shown_name(rollout.release.site), several=several) for each in own]
    after = [*_unrecognised(totals, config), *_unused_pins(totals, config)]
    if explores and not totals.allowance:
        stopped = "exploring has stopped" + (", and the baseline serves," if first and not first.stage else "")
        after.append(f"{stopped} because no ratings are coming in; send feedback, or set a judge")
    if first and totals.rewards and totals.rewards == totals.rated:
        after.append("the rollout can't advance on rewards alone; end episodes with a score from 0 to 1")
    if totals.unweighted and config.weights and (names := set(totals.unweighted) - config.weights.keys()):
        after.append(f"no weight is set for the scores {', '.join(sorted(names))}; give each one, if only 0")
    if goal.get("nearest") is not None:
        aim = "mean_cost" if "mean_cost" in goal else "min_quality"
        after.append(f"{aim} = {goal[aim]:g} can't be met; the nearest that can is about {goal['nearest']:.3g}")
    if budget and budget["left_today"] is not None and budget["left_today"] <= 0.01 * budget["daily_cap"]:
        after.append("daily_cap is all but spent; it is renewed at 00:00 UTC")
    return [*dict.fromkeys([*map(Problem, before), *at_sites, *map(Problem, after)])]


def _runs(runs: Runs) -> dict[str, Any]:
    sums, rated = runs.totals, runs.totals.rated - runs.totals.retried
    return {
        "count": runs.count,
        "retries": sums.retried,
        "rated": rated,
        "mean_calls": sums.calls / runs.count if runs.count else None,
        "mean_cost": sums.cost / runs.count if runs.count else None,
        "mean_score": (sums.score - sums.retried_score) / rated if rated else None,
    }


def _failing(totals: Aggregates, config: Configuration, told: Collection[str]) -> Iterator[str]:
    """As the log shows it. A process that calls an agent itself knows better whether it is down now."""
    if totals.silent >= IN_A_ROW:
        yield f"the last {totals.silent:,} tasks went unanswered"
    for profile in config.profiles:
        if profile.name not in told and (calls := totals.calls.get(profile.name)) and calls.failing >= IN_A_ROW:
            yield f"the last {calls.failing:,} calls to {profile.name!r} failed"


def _rollout(rollout: Rollout, config: Configuration) -> Iterator[Problem]:
    release = rollout.release
    status = status_of(rollout.cause(), release)
    if release.rolled_back:
        yield Problem(f"the learned policy is rolled back until you resume it: {release.why}", cause=Cause.STOPPED)
    elif config.baseline not in (None, REQUESTED, release.control) and not release.site:
        yield Problem(
            f"the rollout is against {release.control}, while this process has the baseline {config.baseline}"
        )
    elif release.reason in ("alert", "widen"):
        yield Problem(release.why)
    # Only a team can shadow.
    if (
        status["action"]
        and status["cause"] != Cause.STOPPED
        and (config.kind == "team" or status["cause"] != Cause.TOO_SLOW)
    ):
        yield Problem(f"{status['why']}; {status['action']}", cause=Cause(status["cause"]))


def _unrecognised(totals: Aggregates, config: Configuration) -> Iterator[str]:
    sites = totals.sites
    traffic = sites.traffic.get(UNRECOGNISED)
    if traffic is None or traffic.team_wide or not traffic.routed or config.baseline is None:
        return
    share = sites.weight(UNRECOGNISED) / sum(map(sites.weight, sites.traffic))
    if traffic.tasks >= STRAYS[0] and share >= STRAYS[1]:
        kept = f"{share:.0%} of recent tasks have no prompt that recurs, so they stay with the baseline"
        yield f"{kept}; name their site, with site= or the header x-whonext-site"


def _unused_pins(totals: Aggregates, config: Configuration) -> Iterator[str]:
    if totals.sites.tasks >= STRAYS[0] and len(totals.sites.traffic) < MAX_SITES:
        for name in sorted(config.pins.keys() - totals.sites.traffic.keys()):
            yield f"the settings pin {shown_name(name)!r}, and no site has that name; `whonext sites` lists them"


def _stand_ins(rollout: Rollout, now: float) -> Iterator[str]:
    """They are a problem for a day."""
    paired = rollout.paired
    if paired is not None and paired.ledger.stand_ins and abs(now - paired.ledger.stood_in_at) < DAY:
        count = paired.ledger.stand_ins
        yield f"an agent with no proof stood in where the baseline could not answer ({count:,} in all)"


def _unscored(totals: Aggregates) -> Iterator[str]:
    unreadable, latest = sum(totals.unreadable), len(totals.unreadable)
    if unreadable >= min(UNREADABLE[0], max(latest, 1)) and unreadable >= UNREADABLE[1] * latest:
        yield (
            f"{unreadable} of the judge's last {latest} verdicts could not be read, so they gave no score; "
            "raise its max_tokens, or use another model"
        )
    for name in dict.fromkeys(name for coverage in totals.coverage.values() for name in coverage.unrated):
        yield f"{name!r} sits out, because its replies go unrated far more often than the other agents'; look at some"


def _biased(totals: Aggregates, config: Configuration) -> Iterator[str]:
    if found := totals.sources.favouritism():
        yield (
            f"the judge favours {found[0]!r} over {found[1]!r} by {found[2]:.2f}, against trusted ratings; "
            "its scores are corrected for that, but a better rubric would teach more"
        )
    if "min_quality" in config.goal and totals.sources.thumbs.one_sided and not totals.sources.judged:
        yield "min_quality can't be kept on one-sided thumbs, which don't show quality; set a scorer or a judge"


def _lost(totals: Aggregates, now: float) -> Iterator[str]:
    """They are problems for a day, and stay in the counts for good."""
    if totals.dropped and abs(now - totals.dropped_at) < DAY:
        yield f"{totals.dropped:,} tasks, scores or verdicts were dropped while the store or the judge was failing"
    if recent := [each for each in totals.started.values() if 0 < now - each.due < DAY]:
        named = ", ".join(f"{each.id} ({each.agent})" for each in recent[-5:])
        yield f"{len(recent):,} tasks with side effects started and never ended, so check what they did: {named}"


def _trouble(client: AgentClient) -> Iterator[str]:
    if client.breaker.is_open:
        yield f"{client.name!r} keeps failing, and is being passed over"
    elif client.breaker.failing >= IN_A_ROW:
        yield f"the last {client.breaker.failing:,} calls to {client.name!r} failed"
    elif client.limiter.cooldown:
        yield f"{client.name!r} is resting for {client.limiter.cooldown:.0f} s, as its provider asked"
    for problem in client.toolset.problems if client.toolset else ():
        yield f"{client.name!r}: {problem}"
    if client.overran is not None:
        yield f"{client.name!r} cost ${client.overran:g}, past its max_cost; raise that, or the cap may be passed"


def _goal(totals: Aggregates, config: Configuration) -> dict[str, Any]:
    goal = msgspec.convert(config.goal, Goal)
    report: dict[str, Any] = msgspec.to_builtins(goal)
    pacer = totals.pacers.get(goal.target)
    if pacer is None:
        return report
    nearest = pacer.nearest
    if nearest is None and goal.mean_cost is not None:  # prices alone may show it, before any pacing has
        calls = [totals.calls.get(profile.name) for profile in config.profiles]
        cheapest = min(
            made.cost / made.calls if made else profile.typical_cost or 0.0
            for profile, made in zip(config.profiles, calls, strict=True)
        )
        nearest = cheapest if cheapest > goal.mean_cost * (1 + 1e-9) else None
    return report | {"so_far": pacer.total / pacer.count if pacer.count else None, "nearest": nearest}


def _budget(journal: Journal, config: Configuration) -> dict[str, Any] | None:
    cap = config.goal.get("daily_cap")
    if cap is None:
        return None
    try:
        spent, held = journal.store.balance(config.member, journal.clock())
        unlogged = journal.store.unlogged(config.member, journal.clock())
    except StoreError as error:
        journal.problems.report("cap", f"daily_cap can't be kept, so paid calls are refused: {error}")
        return {"daily_cap": cap, "spent_today": None, "reserved": None, "left_today": None, "unlogged": None}
    journal.problems.clear("cap")
    sums = {"spent_today": spent, "reserved": held, "left_today": max(0.0, cap - spent), "unlogged": unlogged}
    return {"daily_cap": cap} | {name: dollars(total) for name, total in sums.items()}


def _agreement(sums: Agreement) -> dict[str, Any] | None:
    """How the judge's scores compare with trusted ones, on the tasks that have both."""
    count = sums.count
    if not count:
        return None
    spread_x, together, spread_y = sums.spreads()
    varies = min(spread_x, spread_y) > 1e-9
    return {
        "tasks": count,
        "same_verdict": sums.same_side / count,  # both at least 0.5, or both below
        "mean_gap": max(0.0, sums.gap / count),
        "bias": (sums.x - sums.y) / count,  # above 0: the judge is the more generous
        "correlation": together / math.sqrt(spread_x * spread_y) if varies else None,
    }
