"""Three questions in words: is it learning, what has it saved, and does anything need me?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from whonext.core.records import Configuration
from whonext.core.text import money, sentence
from whonext.reports import standing
from whonext.reports.views.means import Interval, Measure, randomised
from whonext.reports.views.summaries import EpisodeSummary, grouped

Report = Mapping[str, Any]

FALLEN = "Results have got worse"
_STATES = {
    "no ratings": ("warn", "Not without ratings"),
    "shadowing": ("neutral", "In shadow"),
    "learning": ("neutral", "Still learning"),
    "settled": ("good", "Yes, and it has settled"),
    "stuck": ("warn", "It has stopped improving"),
}
_CHECKED = {"release": "the rollout", "budget": "the budget", "goal": "the goal"}
_SET_BASELINE = "Set baseline to what you use today, and the difference is measured on randomised tasks."


def learning(
    config: Configuration, health: Report, score: Measure, learned: Sequence[EpisodeSummary], *, narrowed: bool = False
) -> dict[str, Any]:
    """`narrowed`: the tasks are filtered, so the signs of convergence, which are of all the latest, say nothing."""
    progress, evidence = health["convergence"], []
    tone, verdict = ("neutral", "No clear change") if narrowed else _STATES[progress["state"]]
    if config.policy["name"] in ("fixed", "random"):
        return _answer("neutral", "No", [f"The policy is {config.policy['name']}, which learns nothing."])
    if not health["episodes"] and narrowed:
        return _answer("neutral", "No tasks here", ["Nothing matches these filters."])
    if not health["episodes"]:
        return _answer("neutral", "No tasks yet", ["Run a task and rate its result."])
    rated = [] if health["feedback"]["one_sided"] else [each for each in learned if score.of(each) is not None]
    if strata := _thirds(rated):
        late, early = randomised(score, strata)
        change = score.verdict(score.apart(late, early))
        moved = {"better": "rose", "worse": "fell", "unclear": "went"}[change]
        evidence.append(
            f"{score.label} {moved} from {_figure(score.unit, early.value)} "
            "in the first third of its tasks to "
            f"{_figure(score.unit, late.value)} in the last{', which may be chance' if change == 'unclear' else ''}."
        )
        if _figure(score.unit, early.value) == (level := _figure(score.unit, late.value)):
            evidence[-1] = f"{score.label} was {level} early on, and is the same now."
        if change == "worse":
            tone, verdict = "warn", FALLEN
        elif change == "better" and narrowed:
            tone, verdict = "good", "Yes"
        elif (change, progress["state"]) == ("better", "learning"):
            tone, verdict = "good", "Yes, and still learning"
    share = f"{health['rated']:,} of {health['tasks']:,} results are rated"
    exploring = progress["exploration_rate"]["value"]
    if score.unit == "rate" and progress["state"] == "settled" and not narrowed and verdict != FALLEN:
        tone, verdict = "neutral", "Its choices have settled"
    if progress["state"] == "stuck" and not narrowed:
        evidence.append("Its beliefs have stopped moving, at results that miss the convergence thresholds.")
    elif exploring is None or config.kind == "ranker" or narrowed:
        evidence.append(f"{share}.")
    else:
        evidence.append(f"{share}, and it explores on {exploring:.0%} of recent tasks.")
    return _answer(tone, verdict, evidence)


def saved(config: Configuration, saving: Interval, against: Report, measures: Sequence[Report]) -> dict[str, Any]:
    basis, quality = against["basis"], measures[0]
    if basis == "none":
        if config.baseline:
            return _answer("neutral", "Too early to say", [against["note"]])
        return _answer("neutral", "No baseline to compare with", [*_shown(measures), _SET_BASELINE])
    if basis == "estimate":
        return _estimated(against["name"], measures)
    evidence = [_against(quality, against["name"]), *_shown(measures)]
    if config.kind != "team":
        tone, verdict = {
            "better": ("good", "Better than the baseline"),
            "worse": ("bad", "Worse than the baseline"),
        }.get(quality["verdict"], ("neutral", "No clear difference yet"))
        return _answer(tone, verdict, evidence)
    tone, verdict = "neutral", "No clear saving yet"
    if saving["low"] is not None:
        if saving["low"] > 0:
            tone, verdict = "good", f"{money(saving['mean'])} saved"
        elif saving["high"] < 0:
            verdict = f"{money(-saving['mean'])} more spent"
        judging = f", after {money(saving['judging'])} for the judge" if saving["judging"] else ""
        where = " on these tasks, before any judging" if saving["judging"] is None else ""
        evidence.insert(0, f"This rollout has saved {_range('dollars', saving)}{where}{judging}.")
    else:
        evidence.insert(0, "Too few tasks have gone to each side of this rollout.")
    thumbs = quality["unit"] == "rate"
    if quality["verdict"] == "worse":
        tone, verdict = "warn", f"{verdict}, {'with worse thumbs' if thumbs else 'at lower quality'}"
    elif quality["verdict"] == "better":
        tone, verdict = "good", f"{verdict}, {'with better thumbs' if thumbs else 'at higher quality'}"
    elif tone == "good" and (thumbs or (quality["difference"] or {}).get("low") is None):
        tone, verdict = "neutral", f"{verdict}, at unknown quality"
    return _answer(tone, verdict, evidence)


def shadowing(health: Report) -> dict[str, Any]:
    release = health["release"]
    tone = {"rollback": "bad", "widen": "warn"}.get(release["reason"], "good" if release["share"] else "neutral")
    return _answer(tone, standing.headline(release), [*standing.plans(release), *standing.needed(health)])


def rolled_back(release: Report) -> dict[str, Any]:
    return _answer("bad", "Rolled back", [f"The baseline, {release['control']}, serves everything until you resume."])


def saved_by_plan(release: Report, *, narrowed: bool) -> dict[str, Any]:
    saving, tone, verdict = release["evidence"]["saved"], "neutral", "No clear saving yet"
    if saving["low"] is not None and saving["low"] > 0:
        tone, verdict = "good", f"{money(saving['mean'])} saved"
    elif saving["high"] is not None and saving["high"] < 0:
        verdict = f"{money(-saving['mean'])} more spent so far"
    whole = ["This is of the whole rollout, whatever the filters."] * narrowed
    return _answer(tone, verdict, [standing.saving(saving), *whole])


def attention(health: Report, progress: Report) -> dict[str, Any]:
    problems = [sentence(each) for each in health["problems"]]
    problems += progress["evidence"][:1] if progress["verdict"] == FALLEN else []
    test = health["test"]
    if test and test["reason"] != "end" and (found := test["evidence"]["verdict"]) in ("better", "worse"):
        problems.append(f"The A/B test can be ended: {test['candidate']} is {found} than {test['control']}.")
    release = health["release"]
    waiting = standing.is_shadowed(release) and release["evidence"]["paired"]["waiting"]
    if waiting and not problems:
        return _answer("neutral", f"{waiting:,} to rate in Review", ["Each counts against the plan until it is rated."])
    if not problems:
        checked = ["ratings", *(name for key, name in _CHECKED.items() if health[key]), "the store"]
        evidence = [f"No trouble with {', '.join(checked[:-1])} or {checked[-1]}."]
        if health["unanswered"]:
            evidence.append(f"{health['unanswered']:,} of {health['episodes']:,} tasks went unanswered.")
        return _answer("good", "Nothing needs you", evidence)
    stopped = health["release"] and health["release"]["reason"] == "rollback"
    verdict = "One thing needs you" if len(problems) == 1 else f"{len(problems)} things need you"
    return _answer("bad" if stopped else "warn", verdict, problems)


def _thirds(rated: Sequence[EpisodeSummary]) -> list[tuple[list[EpisodeSummary], list[EpisodeSummary]]]:
    """The last and the first, within each task type, so that a drift to easier types is not taken for learning."""
    types = grouped(rated, lambda summary: summary.task_type).values()
    return [(some[-(len(some) // 3) :], some[: len(some) // 3]) for some in types if len(some) >= 3]


def _estimated(best: str, measures: Sequence[Report]) -> dict[str, Any]:
    rows = [row for row in measures if row["baseline"] and row["value"]["mean"] is not None]
    ours, theirs = (
        " at ".join(_figure(row["unit"], row[side]["mean"]) for row in rows) for side in ("value", "baseline")
    )
    told = f"It averages {ours} a task; by its own estimate, always using {best} would average {theirs}."
    evidence = [told] if rows and rows[0] is measures[0] else []
    return _answer("neutral", "Not measured: there is no baseline", [*evidence, _SET_BASELINE])


def _against(row: Report, baseline: str) -> str:
    label = row["label"]
    if row["baseline"] is None:
        return f"{label} can't be compared until both the policy and {baseline} have rated results."
    unit, gap = row["unit"], row["difference"]
    both = f"{label} is {_figure(unit, row['value']['mean'])}, against {_figure(unit, row['baseline']['mean'])}"
    if gap["low"] is None:
        return f"{both} for {baseline}, on too few tasks to tell."
    chance = ", so it may be chance" if row["verdict"] == "unclear" else ""
    return f"{both} for {baseline}; the difference is {_range(unit, gap)}{chance}."


def _shown(measures: Sequence[Report]) -> list[str]:
    shares = (row["value"]["mean"] for row in measures if row["key"] == "shown")
    return [f"It shows {share:.0%} of the tools on offer." for share in shares if share is not None]


def _range(unit: str, interval: Interval) -> str:
    return f"between {_figure(unit, interval['low'])} and {_figure(unit, interval['high'])}"


def _figure(unit: str, value: float) -> str:
    size = abs(value)
    written = {"dollars": money(size), "share": f"{size:.1%}", "rate": f"{100 * size:.1f}"}.get(unit, f"{size:.3f}")
    return f"−{written}" if value < 0 else written


def _answer(tone: str, verdict: str, evidence: list[str]) -> dict[str, Any]:
    return {"tone": tone, "verdict": verdict, "evidence": evidence}
