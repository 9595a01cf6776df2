"""Showing a trial's evidence, a change of release, and whether the team is learning."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from whonext.cli.terminal import MISSING, dollars, figure, say, say_table, say_wrapped

Report = dict[str, Any]

THUMBS = ("up per 100", "down per 100", "up, of rated")
_STATES = {
    "no ratings": "No: no ratings are coming in.",
    "shadowing": "Its last rollout was in shadow.",
    "learning": "Yes, and it has not settled yet.",
    "settled": "It has settled.",
    "stuck": "It has stopped changing, at results that miss a threshold.",
}
_SIGNS = {
    "value_change": ("change in values", "at most", ".3f"),
    "reward_variance": ("reward variance", "at most", ".3f"),
    "success_rate": ("success rate", "at least", ".1%"),
    "exploration_rate": ("exploration rate", "at most", ".1%"),
}
_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "score": ("score", "{:z.3f}".format),
    "cost": ("cost a task", dollars),
    "latency": ("seconds a task", "{:z.3f}".format),
}


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def thumbs_cells(thumbs: Report) -> tuple[str, ...]:
    """Under the headings `THUMBS`."""
    return (
        figure(thumbs["ups_per_100"], ".1f"),
        figure(thumbs["downs_per_100"], ".1f"),
        figure(thumbs["up_share"], ".0%"),
    )


def standing(release: Report) -> str:
    from whonext.reports.standing import pinned

    return "\n".join([_who_serves(release), *pinned(release)])


def _who_serves(release: Report) -> str:
    from whonext.reports.standing import headline, is_shadowed, plans

    baseline, stages = release["control"], release["rules"]["stages"]
    if release["reason"] == "rollback":
        again = "To start again: whonext release resume"
        return f"Release: rolled back. The baseline ({baseline}) serves everything.\n{again}"
    if is_shadowed(release) or release.get("sites", 1) > 1:
        return "\n".join([f"{headline(release)}.", *plans(release)])
    return (
        f"Release: stage {release['stage'] + 1} of {len(stages)}. The learned policy serves "
        f"{percent(release['share'])}, and the baseline ({baseline}) the rest."
    )


def show_evidence(evidence: Report, control: str, candidate: str, feedback: Report) -> None:
    """`control` and `candidate` are short labels for the arms, and `feedback` is health's."""
    from whonext.reports.thumbs import NOT_QUALITY, thumbs_by_arm

    arms = {control: evidence["arms"]["control"], candidate: evidence["arms"]["candidate"]}
    counts = [(name, *(f"{arm[key]:,}" for key in ("tasks", "rated", "failed"))) for name, arm in arms.items()]
    if thumbs := thumbs_by_arm(evidence, feedback):
        counts = [(*row, *thumbs_cells(each)) for row, each in zip(counts, thumbs.values(), strict=True)]
    say_table(("arm", "tasks", "rated", "failed", *(THUMBS if thumbs else ())), counts)
    say()
    sides = {**arms, f"{candidate} - {control}": evidence["difference"]}
    rows = [
        ("" if index else title, name, *_interval(side[measure], shown))
        for measure, (title, shown) in _MEASURES.items()
        if not (thumbs and measure == "score")
        for index, (name, side) in enumerate(sides.items())
    ]
    say_table(("measure", "of", "mean", f"{percent(1 - evidence['level'])} interval"), rows, left=2)
    say()
    say_wrapped(
        NOT_QUALITY if thumbs else f"Effect size on the score (Cohen's d): {figure(evidence['cohens_d'], '+z.2f')}"
    )


def verdict(evidence: Report, candidate: str) -> str:
    from whonext.rollouts.live.report import finding

    return f"Verdict: {finding(evidence['verdict'], evidence['grounds'], candidate)}."


def show_shadowing(health: Report) -> None:
    from whonext.reports.standing import figures, needed

    release = health["release"]
    say_wrapped(standing(release))
    if release["sites"] > 1:  # its evidence is of one of them
        return
    say()
    say_table(("on the same tasks", ""), figures(release), left=2)
    say()
    for line in needed(health):
        say_wrapped(line)
    if release["evidence"]["paired"]["waiting"]:
        say("To rate: whonext review")


def show_learning(health: Report) -> None:
    from whonext.reports.standing import is_shadowed

    if not is_shadowed(health["release"]):
        _show_convergence(health)
    if (test := health["test"]) and test["reason"] != "end":
        say_wrapped(f"A test of {test['candidate']} against {test['control']} is running; see `whonext ab`.")


def _show_convergence(health: Report) -> None:
    progress = health["convergence"]
    chosen = health["feedback"]["self_selected"]
    caveat = " Thumbs can't show how good its results are." * (chosen and progress["state"] == "settled")
    say_wrapped(f"Is it learning? {_STATES[progress['state']]}{caveat}")
    rows = []
    for key, (title, side, form) in _SIGNS.items():
        sign = progress[key]
        if chosen and key in ("reward_variance", "success_rate"):
            continue
        met = MISSING if sign["value"] is None else "yes" if sign["within"] else "no"
        rows.append((title, figure(sign["value"], form), f"{side} {sign['threshold']:{form}}", met))
    say_table(("sign", "lately", "threshold", "met"), rows)
    say()
    if progress["share_rated"] is not None:
        say(f"Tasks rated: {progress['share_rated']:.1%}.")
    if release := health["release"]:
        say_wrapped(standing(release))


def _interval(interval: Report, shown: Callable[[float], str]) -> tuple[str, str]:
    mean, low, high = interval["mean"], interval["low"], interval["high"]
    return MISSING if mean is None else shown(mean), MISSING if low is None else f"{shown(low)} to {shown(high)}"
