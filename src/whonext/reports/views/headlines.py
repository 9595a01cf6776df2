"""The Overview's answers that a team's summary doesn't give: is it learning, and all three of a chooser or ranker."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from whonext.core.records import Configuration
from whonext.core.text import sentence
from whonext.reports.blocks import Answer, Tone
from whonext.reports.views.means import Measure, randomised
from whonext.reports.views.summaries import EpisodeSummary, grouped

Report = Mapping[str, Any]

LEARNING, GAIN, ATTENTION = "Is it learning?", "Does it beat the baseline?", "Does anything need me?"
_STATES = {
    "no ratings": (Tone.WARN, "Not without ratings"),
    "shadowing": (Tone.NEUTRAL, "In shadow"),
    "learning": (Tone.NEUTRAL, "Still learning"),
    "settled": (Tone.GOOD, "Yes, and it has settled"),
    "stuck": (Tone.WARN, "It has stopped improving"),
}
_GAINS = {"better": (Tone.GOOD, "Better than the baseline"), "worse": (Tone.BAD, "Worse than the baseline")}
_CHECKED = {"release": "the rollout", "budget": "the budget", "goal": "the goal"}
_SET_BASELINE = "Set baseline to what you use today, and the difference is measured on randomised tasks."


class Progress(NamedTuple):
    answer: Answer
    fall: str | None = None  # if results have clearly got worse, the sentence that says so


def learning(
    config: Configuration, health: Report, score: Measure, learned: Sequence[EpisodeSummary], *, narrowed: bool = False
) -> Progress:
    """`narrowed`: the tasks are filtered, so the signs of convergence, which are of all the latest, say nothing."""
    if config.policy["name"] in ("fixed", "random"):
        return Progress(Answer(LEARNING, "No", [f"The policy is {config.policy['name']}, which learns nothing."]))
    if not health["episodes"] and narrowed:
        return Progress(Answer(LEARNING, "No tasks here", ["Nothing matches these filters."]))
    if not health["episodes"]:
        return Progress(Answer(LEARNING, "No tasks yet", ["Run a task and rate its result."]))
    state = None if narrowed else health["convergence"]["state"]
    rated = [] if health["feedback"]["one_sided"] else [each for each in learned if score.of(each) is not None]
    change, trend = _trend(score, rated)
    if change == "worse":
        tone, verdict = Tone.WARN, "Results have got worse"
    elif state is None:
        tone, verdict = (Tone.GOOD, "Yes") if change == "better" else (Tone.NEUTRAL, "No clear change")
    elif (change, state) == ("better", "learning"):
        tone, verdict = Tone.GOOD, "Yes, and still learning"
    elif score.unit == "rate" and state == "settled":
        tone, verdict = Tone.NEUTRAL, "Its choices have settled"
    else:
        tone, verdict = _STATES[state]
    share = f"{health['rated']:,} of {health['tasks']:,} results are rated"
    exploring = health["convergence"]["exploration_rate"]["value"]
    if state == "stuck":
        signs = "Its beliefs have stopped moving, at results that miss the convergence thresholds."
    elif exploring is None or config.kind == "ranker" or narrowed:
        signs = f"{share}."
    else:
        signs = f"{share}, and it explores on {exploring:.0%} of recent tasks."
    answer = Answer(LEARNING, verdict, [trend, signs] if trend else [signs], tone)
    return Progress(answer, trend if change == "worse" else None)


def rolled_back(release: Report) -> Answer:
    serves = f"The baseline, {release['control']}, serves everything until you resume."
    return Answer(LEARNING, "Rolled back", [serves], Tone.BAD)


def gain(config: Configuration, against: Report, measures: Sequence[Report]) -> Answer:
    """Of a chooser or a ranker, which spend nothing."""
    quality = measures[0]
    if against["basis"] == "randomised":
        tone, verdict = _GAINS.get(quality["verdict"], (Tone.NEUTRAL, "No clear difference yet"))
        return Answer(GAIN, verdict, [_against(quality, against["name"]), *_shown(measures)], tone)
    if config.baseline:
        return Answer(GAIN, "Too early to say", [against["note"]])
    evidence = _shown(measures)
    if quality["baseline"] and quality["value"]["mean"] is not None:
        ours, theirs = (_figure(quality["unit"], quality[side]["mean"]) for side in ("value", "baseline"))
        evidence.append(f"It averages {ours}; by its own estimate, always using {against['name']} would give {theirs}.")
    return Answer(GAIN, "Not measured, since there is no baseline", [*evidence, _SET_BASELINE])


def loss(row: Report, baseline: str, margin: float, *, narrowed: bool) -> str | None:
    """If the tile of this measure shows a loss that is clear, or a loss of quality that is past the margin."""
    gap = row["difference"] and row["difference"]["mean"]
    is_quality = row["unit"] in ("score", "share")
    if gap is None or not (gap < -margin if is_quality else row["verdict"] == "worse"):
        return None
    words = _against(row, baseline) + (f" That is past the margin of {margin:g}." if is_quality else "")
    return f"On these tasks, {words[0].lower()}{words[1:]}" if narrowed else words


def attention(health: Report, alarms: Sequence[str]) -> Answer:
    """Of a chooser or a ranker."""
    problems, test = [*map(sentence, health["problems"]), *alarms], health["test"]
    if test and test["reason"] != "end" and (found := test["evidence"]["verdict"]) in ("better", "worse"):
        problems.append(f"The A/B test can be ended: {test['candidate']} is {found} than {test['control']}.")
    if not problems:
        checked = ["ratings", *(name for key, name in _CHECKED.items() if health[key])]
        return Answer(
            ATTENTION, "Nothing needs you", [f"No trouble with {', '.join(checked)} or the store."], Tone.GOOD
        )
    stopped = health["release"] and health["release"]["reason"] == "rollback"
    verdict = "One thing needs you" if len(problems) == 1 else f"{len(problems)} things need you"
    return Answer(ATTENTION, verdict, problems, Tone.BAD if stopped else Tone.WARN)


def _trend(score: Measure, rated: Sequence[EpisodeSummary]) -> tuple[str | None, str | None]:
    """The verdict on the latest results against the first, and the same in words."""
    if not (strata := _thirds(rated)):
        return None, None
    late, early = randomised(score, strata)
    change, subject = score.verdict(score.apart(late, early)), score.label
    first, last = _figure(score.unit, early.value), _figure(score.unit, late.value)
    if first == last:
        return change, f"{subject} was {last} early on, and is the same now."
    moved = "went" if change == "unclear" else "rose" if late.value > early.value else "fell"
    chance = ", which may be chance" if change == "unclear" else ""
    return (
        change,
        f"{subject} {moved} from {first} in the first third of its tasks to {last} in the last{chance}.",
    )


def _thirds(rated: Sequence[EpisodeSummary]) -> list[tuple[list[EpisodeSummary], list[EpisodeSummary]]]:
    """The last and the first, within each task type, so that a drift to easier types is not taken for learning."""
    types = grouped(rated, lambda summary: summary.task_type).values()
    return [(some[-(len(some) // 3) :], some[: len(some) // 3]) for some in types if len(some) >= 3]


def _against(row: Report, baseline: str) -> str:
    label = row["label"]
    if row["baseline"] is None:
        return f"{label} can't be compared until both the policy and {baseline} have more rated results."
    unit, gap = row["unit"], row["difference"]
    both = f"{label} is {_figure(unit, row['value']['mean'])}, against {_figure(unit, row['baseline']['mean'])}"
    if gap["low"] is None:
        return f"{both} for {baseline}, on too few tasks to tell."
    chance = ", so it may be chance" if row["verdict"] == "unclear" else ""
    between = f"between {_figure(unit, gap['low'])} and {_figure(unit, gap['high'])}"
    return f"{both} for {baseline}; the difference is {between}{chance}."


def _shown(measures: Sequence[Report]) -> list[str]:
    shares = (row["value"]["mean"] for row in measures if row["key"] == "shown")
    return [f"It shows {share:.0%} of the tools on offer." for share in shares if share is not None]


def _figure(unit: str, value: float) -> str:
    return {"share": f"{value:z.1%}", "rate": f"{100 * value:z.1f}"}.get(unit, f"{value:z.3f}").replace("-", "−")
