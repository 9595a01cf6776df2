"""Did quality hold? Each site's evidence as it stands now, or why it stays with its baseline."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from whonext.core.records import Configuration, Release
from whonext.core.sites import name_in_log
from whonext.core.text import ago, counted, day, sentence
from whonext.learning.aggregates.totals import Aggregates
from whonext.releases.following import Following
from whonext.reports.blocks import Answer, Tone
from whonext.reports.reviewing.scale import A_LITTLE_WORSE
from whonext.reports.standing import MOSTLY, SUSPENDED
from whonext.reports.thumbs import feedback_of, thumbs_by_arm
from whonext.rollouts.paired.drift import WORSE, judges_bias
from whonext.rollouts.paired.evidence import Paired
from whonext.rollouts.paired.forecast import forecast
from whonext.rollouts.paired.margins import Basis
from whonext.rollouts.paired.pairs import Rows, is_judged, is_open, is_rated, likeliest
from whonext.rollouts.paired.proof import Proof
from whonext.rollouts.paired.report import segments_of
from whonext.rollouts.rollout import Rollout
from whonext.rollouts.states import Cause
from whonext.rollouts.wording import UNDER_WAY, WORDS, listed, still_needed

Report = Mapping[str, Any]

QUESTION = "Did quality hold?"
UNCHANGED = "Each request goes to the model that it would go to without whonext."
GRADES = f"It takes {1 / (1 - A_LITTLE_WORSE):g} that are a little worse to count as one."
LOOPS = "Its tool loops were tested step by step on the baseline's path, so scores of whole loops can still undo that."
LEAST_SCORES = 10  # on each side, before a gap between live scores is worth a word
LEAST_LOSSES = 3  # among the checks since a plan moved, for the same

# A plan that serves may be going wrong.
DOUBTS = (Cause.SUSPECT, Cause.NEEDS_CHECK, Cause.EDITED, Cause.LIVE_SCORES)


class Standing(StrEnum):
    # Traffic has moved.
    HELD = "moved"
    UNKNOWN = "unknown"
    DOUBTFUL = "in doubt"
    WORSE = "worse"
    # The baseline serves.
    TAKEN_BACK = "taken back"
    TESTING = "being tested"
    STAYS = "stays"
    UNTESTED = "not tested"


TONES = dict.fromkeys(Standing, Tone.NEUTRAL) | {
    Standing.HELD: Tone.GOOD,
    Standing.DOUBTFUL: Tone.WARN,
    Standing.TAKEN_BACK: Tone.WARN,
    Standing.WORSE: Tone.BAD,
}


class Finding(NamedTuple):
    site: str
    served_by: str
    share: float
    standing: Standing
    evidence: str
    monthly_saving: float | None
    trial: int | None = None  # sites that follow one rollout have the same evidence
    pinned: bool = False


def finding_at(totals: Aggregates, following: Following, site: Report, now: float) -> Finding:
    """`site` is a row of `Reader.sites`."""
    name, share = name_in_log(site["name"]), site["share"]
    rollout = following.at(totals, name) if site["cause"] is not None else None
    served_by = site["plan"] or site["baseline"] or "the model asked for"
    if (agent := following.pins(totals).get(name)) is not None:
        standing, said = (Standing.UNKNOWN if share else Standing.STAYS), if_pinned(totals, following, name, agent)
        return Finding(site["name"], f"{agent}, pinned", share, standing, said, None, pinned=True)
    if rollout is None:
        standing = Standing.UNKNOWN if share else Standing.UNTESTED
        return Finding(site["name"], served_by, share, standing, sentence(f"Not tested: {site['why']}"), None)
    release = rollout.release
    if share and site["cause"] in SUSPENDED:
        share, served_by = 0.0, release.control
        standing, evidence = Standing.TAKEN_BACK, sentence(WORDS[rollout.cause()].why)
    elif share:
        plan = release.plan
        served_by = f"{' → '.join(plan.agents) if plan and not plan.by_type else served_by}, {share:.0%} of tasks"
        served_by = f"{release.control}, until scores come" if totals.is_starved(release) else served_by
        live = _live(rollout.live_report(), feedback_of(totals))
        standing, evidence = _proven(rollout, rollout.paired, live, now) if rollout.paired else _split(rollout, live)
    else:
        served_by, (standing, evidence) = release.control, _kept(rollout)
    if share and release.site != name:
        evidence = f"All sites are tested together. {evidence}"
    if site["tasks"] and totals.sites.traffic[name].is_idle(now):
        evidence = f"It has had no task for a week. {evidence}"
    return Finding(site["name"], served_by, share, standing, evidence, site["monthly_saving"], release.trial)


def if_pinned(totals: Aggregates, following: Following, site: str, agent: str) -> str:
    """What is known of a site's quality while it is pinned to this agent."""
    if agent == following.baseline(totals, site):
        return "Pinned to its baseline, so no reply changes and no cheaper model is tried."
    if (rollout := totals.rollouts.latest(site)) is not None and rollout.paired is not None:
        release, plan = rollout.release, rollout.release.plan
        is_whole = plan and plan.agents == (agent,) and not plan.by_type and not release.left_out
        if is_whole and not release.by_hand:
            return f"{_at_most(release.margin)} by its proof, but nothing checks {agent} while the site is pinned."
    return f"Not tested: no proof covers {agent} alone here, and nothing checks it while the site is pinned."


def quality(totals: Aggregates, config: Configuration, findings: Sequence[Finding]) -> Answer:
    moved = [each for each in findings if each.share]
    back = [each for each in findings if each.standing is Standing.TAKEN_BACK]
    lines = [_about(same, findings) for same in _by_rollout(back)]
    if config.baseline is None:
        return Answer(QUESTION, "Unknown, since there is no baseline", [_scores(totals)])
    if not moved and back:
        return Answer(QUESTION, "Not everywhere, so the baseline serves again", lines, Tone.WARN)
    if not moved and totals.books.rules.first_moved is not None:
        earlier = "Some traffic had moved earlier, and `whonext release history` says on what evidence."
        return Answer(QUESTION, "No traffic is moved now", [UNCHANGED, earlier])
    if not moved:
        return Answer(QUESTION, "Nothing has moved", [UNCHANGED])
    for standing, verdict in _VERDICTS.items():
        if some := [each for each in moved if each.standing is standing]:
            where = "" if len(some) == len(moved) else f" at {listed([each.site for each in some])}"
            lines = [*(_about(same, findings) for same in _by_rollout(some)), *lines]
            return Answer(QUESTION, verdict + where, lines, TONES[standing])
    if len(groups := _by_rollout(moved)) == 1:
        lines.insert(0, _about(groups[0], findings))
    else:
        lines.insert(0, "Each was proven before it moved, and is still checked. Its row has the evidence.")
    if kept := len(findings) - len(moved):
        lines.append(f"Nothing is moved at {counted(kept, 'other site')}.")
    verdict = f"Yes, at the {counted(len(moved), 'site')} that moved" if kept else "Yes"
    if back:
        return Answer(QUESTION, f"{verdict}, but not at {listed([each.site for each in back])}", lines, Tone.WARN)
    return Answer(QUESTION, verdict, lines, Tone.GOOD)


_VERDICTS = {Standing.WORSE: "No, it is lower", Standing.DOUBTFUL: "It is in doubt", Standing.UNKNOWN: "It is unknown"}


def _by_rollout(findings: Sequence[Finding]) -> list[list[Finding]]:
    groups: dict[object, list[Finding]] = {}
    for each in findings:
        groups.setdefault(each.trial or each.site, []).append(each)
    return [*groups.values()]


def _about(same: Sequence[Finding], everything: Sequence[Finding]) -> str:
    names = listed([each.site for each in same])
    return same[0].evidence if len(same) == len(everything) else f"{names}: {same[0].evidence}"


def _scores(totals: Aggregates) -> str:
    rated = totals.rated - totals.runs.totals.retried
    if not rated:
        return "No reply has a score."
    if feedback_of(totals)["self_selected"]:
        return "Thumbs that people chose to give don't show quality."
    mean = (totals.score - totals.runs.totals.retried_score) / rated
    return f"The mean of {counted(rated, 'score')} is {mean:.2f}, with nothing to compare it with."


def _proven(rollout: Rollout, paired: Paired, live: _Live | None, now: float) -> tuple[Standing, str]:
    release, cause, proof = rollout.release, rollout.cause(), paired.proof_of(rollout.release.plan)
    checked = f"last checked {ago(paired.checked_at or release.time, now)}"
    if proof is None or (proof.stage < release.stage and release.by_hand):
        standing, said = Standing.UNKNOWN, [f"Not tested: it was promoted by hand, and {checked}."]
    else:
        standing, said = Standing.HELD, [f"{_at_most(release.margin)}, {_basis(proof, release)}, {checked}."]
        said += [GRADES] if proof.is_graded else []
        said += [LOOPS] if proof.loops else []
    if proof is not None and len(checks := proof.latest.rows):
        said.append(_checks(checks, harsh=judges_bias(proof.pairs.rows) < 0))
        gaps = checks["low"][is_rated(checks)]
        seen = len(gaps) if proof.is_graded else len(checks)
        if (gaps < -WORSE).sum() >= LEAST_LOSSES and gaps.sum() < -release.margin * seen:
            standing = Standing.DOUBTFUL
    said += _left_to_baseline(paired, proof, release.site)
    if cause in DOUBTS:
        standing, said = Standing.DOUBTFUL, [sentence(WORDS[cause].why), *said]
    if live is not None and live.gap < -release.margin:
        standing, said = live.standing, [live.words, *said]
    return standing, " ".join(said)


def _left_to_baseline(paired: Paired, proof: Proof | None, site: str) -> list[str]:
    """Task types and kinds of request that the plan doesn't serve."""
    covered = paired.ledger.covered_share
    kept = (each["name"] for each in segments_of(proof) if each["state"] != "served")
    names = ["its plain requests" if name == site else name for name in kept]
    said = (
        [f"It serves only the tasks that it is proven for, {covered:.0%} lately."]
        if covered and covered < MOSTLY
        else []
    )
    return said + ([f"The baseline keeps {listed(names)}."] if names else [])


def _checks(rows: Rows, *, harsh: bool) -> str:
    """Of the tasks that both have answered since the plan moved."""
    gaps, left = likeliest(rows[~is_open(rows)]), int(is_open(rows).sum())
    since = f"Since it moved, {counted(len(rows), 'check')}"
    if not len(gaps):
        return f"{since}, and none is rated."
    worse, better = int((gaps < -WORSE).sum()), int((gaps > WORSE).sum())
    found = f"{worse:,} worse and {better:,} better" if worse or better else "none worse"
    if 2 * (is_judged(rows) & ~is_rated(rows)).sum() > len(gaps):
        found += (
            " by the judge, which was also harsher than you during the proof" if harsh and worse else " by the judge"
        )
    return f"{since}: {found}{f', with {left:,} not rated' if left else ''}."


def _basis(proof: Proof, release: Release) -> str:
    """What the margin that it was proven to rests on."""
    rows, bases = proof.pairs.rows, {each.finding.basis for each in proof.cohorts if each.finding.proven}
    ratings = f"{int(rows['by_person'].sum()):,} of your ratings"
    if Basis.JUDGE_ALONE in bases:
        return "by the judge alone"
    if Basis.AUDITED_JUDGE in bases:
        return f"by the judge (by {ratings} alone, at most {100 * release.rules.coarse_margin:g} in 100)"
    compared = f"{counted(len(rows), 'answer')} compared with the baseline's"
    if not rows["by_person"].any():
        return f"by {compared}"
    return f"by {ratings}" if proof.is_graded else f"by {compared} and {ratings}"


class _Live(NamedTuple):
    """The scores of the tasks that were split at random between the baseline and its rival."""

    gap: float
    low: float | None
    standing: Standing  # if the gap is past the margin
    words: str
    are_thumbs: bool = False


def _live(evidence: Report, feedback: Report) -> _Live | None:
    ours, theirs, gap = evidence["arms"]["candidate"], evidence["arms"]["control"], evidence["difference"]["score"]
    if thumbs := thumbs_by_arm(evidence, feedback):
        return _thumbed(thumbs, gap)
    if gap["mean"] is None or min(ours["samples"], theirs["samples"]) < LEAST_SCORES:
        return None
    means = f"Live tasks score {ours['score']['mean']:.2f} against the baseline's {theirs['score']['mean']:.2f}"
    scores = counted(round(ours["samples"] + theirs["samples"]), "score")
    is_clear = gap["low"] is not None and (gap["high"] < 0 or gap["low"] > 0)
    words = f"{means}, on {scores}{'' if is_clear or abs(gap['mean']) < 0.005 else ', which may be chance'}."
    return _Live(gap["mean"], gap["low"], Standing.WORSE if is_clear else Standing.DOUBTFUL, words)


def _thumbed(thumbs: Report, gap: Report) -> _Live | None:
    """Thumbs can raise a doubt, and never show that quality held."""
    if any(each["ups_per_100"] is None for each in thumbs.values()):
        return None
    theirs, ours = ("{ups_per_100:.1f} up and {downs_per_100:.1f} down".format_map(each) for each in thumbs.values())
    words = f"Thumbs don't show quality. Per 100 replies there are {ours}, against the baseline's {theirs}."
    is_worse = gap["high"] is not None and gap["high"] < 0
    return _Live(gap["mean"] if is_worse else 0.0, None, Standing.DOUBTFUL, words, are_thumbs=True)


def _split(rollout: Rollout, live: _Live | None) -> tuple[Standing, str]:
    release, margin = rollout.release, rollout.release.margin
    if release.reason in ("alert", "widen"):
        return Standing.DOUBTFUL, " ".join([sentence(release.why), *([live.words] if live else [])])
    if live is not None and live.gap < -margin:
        return live.standing, live.words
    if live is not None and live.are_thumbs:
        return Standing.UNKNOWN, live.words
    if live is not None and live.low is not None and live.low >= -margin:
        return Standing.HELD, f"{_at_most(-live.low)}. {live.words}"
    if live is not None and release.stage and not release.by_hand:
        return Standing.HELD, f"{_at_most(margin)} when it was promoted, on {day(release.time)}. {live.words}"
    if live is not None:
        return Standing.UNKNOWN, f"Too early to say. {live.words}"
    if any(arm.rated for arm in rollout.arms.counts):
        return Standing.UNKNOWN, "Too few tasks have a score to compare it with the baseline."
    return Standing.UNKNOWN, "Not tested: no reply has a score, so quality is unknown."


def _kept(rollout: Rollout) -> tuple[Standing, str]:
    release, paired, cause = rollout.release, rollout.paired, rollout.cause()
    if release.rolled_back or release.reason == "widen":
        told = f"{'Rolled back' if release.rolled_back else 'Taken back'} on {day(release.time)}."
        by_choice = release.by_hand or not release.evidence.get("share")
        return Standing.STAYS if by_choice else Standing.TAKEN_BACK, f"{told} {sentence(release.why)}"
    why = WORDS[cause].why
    if paired is None or not (paired.ledger.shadowed or release.testing):
        why = "it has had too few tasks so far" if cause is Cause.CHOOSING else why
        return Standing.UNTESTED, sentence(f"Not tested: {why}")
    if (proof := paired.proof_of(release.testing)) is not None:
        if cause is Cause.PROVEN:
            return Standing.TESTING, f"The plan is {release.testing}. {sentence(why)}"
        ahead = sentence(why)
        if cause in UNDER_WAY:
            ahead = still_needed(forecast(proof, paired.pruned, release.rules.last_stage))
        return (
            Standing.TESTING,
            f"Not yet proven. The plan under test is {release.testing}. {_so_far(proof, release)}{ahead}",
        )
    if cause is not Cause.NO_PLAN:
        return Standing.TESTING if cause is Cause.CHOOSING else Standing.STAYS, sentence(f"No plan yet: {why}")
    last = release.evidence.get("paired") if release.cause == Cause.NO_PLAN else None
    if last:
        return Standing.STAYS, f"No cheaper model was good enough. {release.why} That plan was: {last['plan']}."
    return Standing.STAYS, f"No cheaper model was good enough, in {counted(paired.ledger.shadowed, 'comparison')}."


def _so_far(proof: Proof, release: Release) -> str:
    """Where a plan under test is behind by more than its margin, so that nobody counts on its saving."""
    rows = proof.standing[~is_open(proof.standing)]
    if len(rows) < LEAST_SCORES or (loss := -likeliest(rows).mean()) <= release.rules.margin(0):
        return ""
    who = " by the judge" if 2 * (is_judged(rows) & ~is_rated(rows)).sum() > (~rows["agreed"]).sum() else ""
    return f"So far it looks worse{who}, by about {100 * loss:.0f} replies in 100. "


def _at_most(loss: float) -> str:
    replies = math.ceil(round(100 * loss, 6))
    return f"At most {replies} {'reply' if replies == 1 else 'replies'} in 100 worse" if replies > 0 else "No worse"
