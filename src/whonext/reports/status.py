"""Who is best at what, how sure that is, and at what cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from whonext.core import scores
from whonext.core.errors import StoreError
from whonext.core.records import Configuration, Episode
from whonext.core.store import EpisodeQuery, Store
from whonext.learning.aggregates.totals import Calls, Served
from whonext.learning.feedback import effective_feedback, load_episodes
from whonext.learning.invalidations import corrections_of
from whonext.learning.journal import Journal
from whonext.releases.controller import Releases
from whonext.reports.convergence import convergence
from whonext.reports.leaders import depending_on, ranges_of, verdict
from whonext.reports.runs import LoggedRun, RunReader
from whonext.reports.shadowed import shadowed_sites, sites_of
from whonext.reports.states import (
    Probe,
    actions_of,
    answered,
    mean_estimates,
    numbers_of,
    probes_for,
    recent_by_type,
)
from whonext.reports.thumbs import feedback_of, thumbs_of
from whonext.reports.timeline import outline
from whonext.stats.thumbs import LEAST_THUMBS

MAX_TYPES_SHOWN = 100
MAX_PLANS_SHOWN = 5
MAX_RUNS_SHOWN = 5
SCANNED = 5000  # episodes, among which the latest runs are looked for


def status(
    journal: Journal, config: Configuration, releases: Releases, kinds: Sequence[str] | None = None
) -> dict[str, Any]:
    """Of these task types, or of the busiest."""
    recent = recent_by_type(journal.store, config)
    names = actions_of(config, recent)
    with journal.replica.read(fresh=True) as learned:
        totals, types = learned.totals(config.member), []
        busiest = totals.busiest()
        shown = busiest[:MAX_TYPES_SHOWN] if kinds is None else [kind for kind in kinds if kind in totals.served]
        questions = [probes_for(config, names, totals, kind, recent, len(shown)) for kind in (None, *shown)]
        asked = learned.query(lambda policy: [answered(q, policy.latest_estimates) for q in questions])
        paired = shadowed_sites(totals, config, releases.following, journal.clock())
        proven_at = {
            kind: sorted(sites_of(totals, kind, recent.get(kind, ())).intersection(site["name"] for site in paired))
            for kind in shown
        }
        feedback = feedback_of(totals)
    # Until there are enough thumbs to know them for what they are, the policy takes them for scores.
    misled = feedback["self_selected"] and feedback["ups"] + feedback["downs"] < LEAST_THUMBS
    of_all, *of_kinds = (
        [replace(probe, estimates={}) for probe in probes] if is_shadowed or misled else probes
        for probes, is_shadowed in zip(asked.result(), (paired, *proven_at.values()), strict=True)
    )
    for kind, probes in zip(shown, of_kinds, strict=True):
        with journal.replica.as_is:  # for one type at a time, so that requests get in between
            rows = _rows(names, [totals.served[kind]], probes)
            if kind in totals.sites.traffic and totals.rollouts.latest(kind) is not None:  # which has agents of its own
                own = {name for each in totals.rollouts.all_at(kind).values() for name in each.release.prices}
                rows = [row for row in rows if not own or row["tasks"] or row["agent"] in own]
            tasks = sum(served.tasks for served in totals.served[kind].values())
            common = sorted(totals.plans[kind].items(), key=lambda item: -item[1].tasks)[:MAX_PLANS_SHOWN]
            plans = [{"steps": plan.split("\n"), **_totals([on], tasks)} for plan, on in common if plan and on.tasks]
        # With no recent episodes, the probe is one state of many.
        unknown = kind not in recent and numbers_of(probes[0].context)
        told = depending_on([*unknown]) if unknown else _verdict(rows, probes)
        ranges = _ranges(journal, names, probes, recent.get(kind, ()), told["depends_on"])
        tables = {"agents": rows, "plans": plans, "ranges": ranges}
        types.append({"task_type": kind, "tasks": tasks, "shadowed": proven_at[kind], **told, **tables})
    with journal.replica.as_is:
        overall = _rows(names, totals.served.values(), of_all)
        # A team can be asked who is best on the whole. A chooser's best action is one only if it is so in every state.
        offered = {name for probe in chain(*of_kinds) for name in probe.offered}
        overall_estimates = {name: each for name, each in of_all[0].estimates.items() if name in offered}
        whole = Probe(None, [*offered], estimates=overall_estimates)
        best = _verdict(overall, [*chain(*of_kinds)] if config.kind == "chooser" else [whole])
        return {
            "name": config.member,
            "kind": config.kind,
            "group": config.context.group,
            "fleet": config.fleet,
            "policy": config.policy["name"],
            "release": releases.report(totals, "rollout"),
            "convergence": convergence(totals, config.thresholds, releases.following.first(totals)),
            "counted_in": totals.counted_in,
            "feedback": feedback,
            **best,
            "agents": [row | _calls(totals.calls.get(row["agent"], Calls())) for row in overall],
            "shadowed": paired,
            "types": types,
            "hand_offs": [
                {"from": giver, "to": taker, **_totals([served], sum(row["tasks"] for row in overall))}
                for giver, takers in totals.hand_offs.items()
                for taker, served in takers.items()
            ],
            "types_not_shown": len(busiest) - len(types),
        }


def verdict_in_words(part: Mapping[str, Any], *, thumbs: bool) -> str:
    """Of one of a status's types, or of a range."""
    scored = [row["agent"] for row in part["agents"] if row["interval"]]
    if part.get("shadowed"):
        return "plans are proven on pairs here, so its site's row has the evidence"
    if part["depends"]:
        return f"which is best depends on {' and '.join(part['depends_on']) or 'the state'}"
    if not any(row["rated"] for row in part["agents"]):
        return "nothing is rated yet"
    if not scored:
        return "no estimate can be given" if thumbs else "this policy makes no estimates"
    if len(scored) == 1:
        return f"only {scored[0]} has {'been on offer' if part['best'] else 'a score'}"
    if part["best"] is None:
        return "none is clearly best throughout"
    leads = f"{part['best']} {'gets the best thumbs' if thumbs else 'scores best'}"
    return f"{leads}, clearly" if part["sure"] else f"{leads} so far, but that is not sure"


def latest_runs(store: Store, config: Configuration) -> list[dict[str, Any]]:
    """The last to make a call comes first."""
    head = store.head()
    runs, found = RunReader(store, head), dict[LoggedRun, None]()
    which, after = EpisodeQuery(config.scope, config.member), store.back(config.scope, head + 1, SCANNED)
    for _, entry in store.episodes(which, after, head + 1, SCANNED, newest=True):
        if len(found) < MAX_RUNS_SHOWN and isinstance(entry, Episode) and (run := runs.of(entry)):
            found[run] = None
    corrections = corrections_of(store, config.scope)
    return [outline(run, corrections) for run in found]


def usage(journal: Journal, config: Configuration) -> list[dict[str, Any]]:
    with journal.replica.read(fresh=True) as learned:
        totals = learned.totals(config.member)
        rows = []
        for name in (profile.name for profile in config.profiles):
            served = [table[name] for table in totals.served.values() if name in table]
            replies = {"tasks": sum(part.tasks for part in served), "thumbs": thumbs_of(served)}
            rows.append({"agent": name, **replies, **_calls(totals.calls.get(name, Calls()))})
        return rows


def _rows(
    names: Sequence[str], by_type: Iterable[Mapping[str, Served]], probes: Sequence[Probe]
) -> list[dict[str, Any]]:
    tables, estimates = list(by_type), mean_estimates(probes)
    total = sum(served.tasks for table in tables for served in table.values())
    rows = []
    for name in names:
        estimate, costs = estimates.get(name), [probe.costs[name] for probe in probes if name in probe.costs]
        rows.append(
            {
                "agent": name,
                # Of the tasks on which its reply was returned.
                **_totals([table[name] for table in tables if name in table], total),
                # What the policy expects of this agent alone. Unlike mean_score, it allows for which tasks it got.
                "expected_score": estimate and estimate.score,
                "interval": estimate and [estimate.low, estimate.high],
                "expected_cost": fmean(costs) if costs else None,
            }
        )
    return rows


def _totals(served: Sequence[Served], out_of: int) -> dict[str, Any]:
    tasks, rated = sum(part.tasks for part in served), sum(part.rated for part in served)
    return {
        "tasks": tasks,
        "share": tasks / out_of if out_of else 0.0,
        "rated": rated,
        "mean_score": sum(part.score for part in served) / rated if rated else None,
        "thumbs": thumbs_of(served),
        "mean_cost": sum(part.cost for part in served) / tasks if tasks else None,
        "mean_task_latency": sum(part.latency for part in served) / tasks if tasks else None,
    }


def _verdict(rows: Sequence[Mapping[str, Any]], probes: Sequence[Probe]) -> dict[str, Any]:
    return verdict(probes if any(row["rated"] for row in rows) else ())


def _ranges(
    journal: Journal, names: Sequence[str], probes: Sequence[Probe], episodes: Sequence[Episode], numbers: Sequence[str]
) -> list[dict[str, Any]]:
    """Where the best action changes with these numbers. The totals here are of the recent episodes alone."""
    if not (episodes and numbers):
        return []
    rated, thumbs = dict[str, float](), set[str]()
    try:
        corrections = corrections_of(journal.store, journal.scope)
        records = load_episodes(journal.store, [episode.id for episode in episodes])
    except StoreError:
        return []
    for id, record in records.items():
        if (given := effective_feedback(record, corrections.invalidations)) is not None:
            rated[id] = scores.overall(given.score, corrections.weights.get(record.episode.member))
            if scores.kind_of(given.source, rated[id]) == "thumb":
                thumbs.add(id)
    found = []
    for label, near, some, told in ranges_of(probes, episodes, rated, numbers):
        table = defaultdict[str, Served](Served)
        for episode in some:
            served = table[episode.agent or ""]
            served.tasks += 1
            if (score := rated.get(episode.id)) is not None:
                served.rated, served.score = served.rated + 1, served.score + score
            if episode.id in thumbs:
                served.ups, served.downs = served.ups + (score == 1), served.downs + (score == 0)
        found.append({"range": label, "tasks": len(some), **told, "agents": _rows(names, [table], near)})
    return found


def _calls(calls: Calls) -> dict[str, Any]:
    return {
        "calls": calls.calls,
        "spent": calls.cost,
        "mean_latency": calls.latency / calls.calls if calls.calls else None,
        "input_tokens": calls.input_tokens,
        "output_tokens": calls.output_tokens,
        "cached_tokens": calls.cached_tokens,
        "cache_write_tokens": calls.cache_write_tokens,
        "reasoning_tokens": calls.reasoning_tokens,
        "failures": dict(calls.failures),
    }
