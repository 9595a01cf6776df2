"""What should I do next, and what is that worth? Whatever may be going wrong comes before any saving."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from whonext.core.records import Configuration
from whonext.core.text import counted, roughly, sentence
from whonext.learning.aggregates.totals import Aggregates
from whonext.reports.blocks import Answer, Tone
from whonext.reports.caching import caching, reordering_line
from whonext.reports.health import Problem
from whonext.reports.summary.quality import Finding, Standing
from whonext.rollouts.states import Cause
from whonext.rollouts.wording import REVIEW, listed

Site = Mapping[str, Any]  # a row of `Reader.review_sites`

QUESTION = "What should I do next?"
RATINGS_A_MINUTE = 2
UNLIKELY = 0.2  # a chance that a plan passes
MOST, MOST_ALARMS = 3, 20  # steps that are spelled out

_SETTLED = (Cause.NO_PLAN, Cause.SMALL_SAVING)  # the site's row says why it stays, and nothing is wrong
_UNSETTLED = (Standing.TESTING, Standing.UNKNOWN)
_FOR_RATINGS = (Cause.NEEDS_RATINGS, Cause.READY_TO_RATE, Cause.NEEDS_AUDIT, Cause.JUDGE_CONFLICT)


class Step(NamedTuple):
    verdict: str  # if it is the first
    words: str
    tone: Tone = Tone.NEUTRAL


BEGIN = Step("Send it some requests", "Run a task, or point your app at `whonext serve`.")


def advice(
    totals: Aggregates,
    config: Configuration,
    findings: Sequence[Finding],
    asking: Sequence[Site],
    problems: Sequence[Problem],
    now: float,
) -> Answer:
    asked = {site["site"] for site in asking}
    problems = [x for x in problems if x.cause not in _SETTLED and not (x.cause in _FOR_RATINGS and x.site in asked)]
    steps = [
        *_doubts(findings, asked),
        *_alarms([*(str(each) for each in problems if each.cause is None), *_rollbacks(problems)]),
        *([] if totals.episodes else [BEGIN]),
        *_ratings(asking, {each.site for each in findings if each.share}),
        *_hindrances([each for each in problems if each.cause not in (None, Cause.STOPPED)], findings),
        *_openings(totals, config, findings, now),
    ]
    if not steps:
        testing = [each.site for each in findings if each.trial and each.standing in _UNSETTLED]
        goes_on = [f"Testing goes on by itself at {listed(testing)}, as tasks come in."] if testing else []
        return Answer(QUESTION, "Nothing needs you", goes_on, Tone.GOOD)
    shown = [step for at, step in enumerate(steps) if at < MOST or step.tone in (Tone.WARN, Tone.BAD)][:MOST_ALARMS]
    more = [f"After these, {counted(len(steps) - len(shown), 'smaller step')}."] if len(steps) > len(shown) else []
    return Answer(QUESTION, steps[0].verdict, [*(step.words for step in shown), *more], steps[0].tone)


def _doubts(findings: Sequence[Finding], asked: set[str]) -> Iterator[Step]:
    for standing, tone in ((Standing.WORSE, Tone.BAD), (Standing.DOUBTFUL, Tone.WARN)):
        if names := [each.site for each in findings if each.standing is standing]:
            where = "" if len(names) == len(findings) else f" at {listed(names)}"
            settle = REVIEW if asked.intersection(names) else "send more scores"
            site = _option(names[0]) if where and len(names) == 1 and _is_apart(names[0], findings) else ""
            words = f"To settle it, {settle}. To go back to the baseline, run `whonext rollback{site}`."
            yield Step(f"Look at the quality{where}", words, tone)


def _is_apart(name: str, findings: Sequence[Finding]) -> bool:
    """No other site follows its rollout, so it can be rolled back alone."""
    (trial,) = {each.trial for each in findings if each.site == name}
    return all(each.site == name for each in findings if each.trial == trial)


def _option(site: str) -> str:
    return f" --site {shlex.quote(site)}"


def _rollbacks(problems: Sequence[Problem]) -> Iterator[str]:
    """One that stopped many sites is told once."""
    stopped = [each for each in problems if each.cause is Cause.STOPPED]
    for text in dict.fromkeys(each.text for each in stopped):
        names = [each.site for each in stopped if each.text == text and each.several and each.site]
        told = f"at {listed(names)}, {text}" if names else text
        site = _option(names[0]) if len(names) == 1 else ""
        yield f"{sentence(told)} To start again, run `whonext release resume{site}`"


def _alarms(alarms: Sequence[str]) -> Iterator[Step]:
    verdict = "One thing needs you" if len(alarms) == 1 else f"{len(alarms):,} things need you"
    return (Step(verdict, sentence(each), Tone.WARN) for each in alarms)


def _ratings(asking: Sequence[Site], moved: set[str]) -> Iterator[Step]:
    """The sites come first where a rating can save most."""
    proofs = [site for site in asking if site["purpose"] in ("proof", "judge")]
    for site in proofs:
        pairs, worth = counted(site["left"], "pair"), _worth(site["monthly_saving"])
        minutes = counted(math.ceil(site["left"] / RATINGS_A_MINUTE), "minute")
        odds = ", though it is unlikely to pass" if site.get("chance", 1) < UNLIKELY else ""
        odds = odds or (" by moving more of its traffic" if worth and site["site"] in moved else "")
        begun = "Run `whonext review`. A rating is worth most at" if site is proofs[0] else "Then comes"
        yield Step(f"Rate about {pairs}{worth}", f"{begun} {site['site']}: about {pairs}, or {minutes}{worth}{odds}.")
    if checks := sum(site["left"] for site in asking if site["purpose"] == "watch"):
        pairs = counted(checks, "pair")
        yield Step(f"Rate {pairs}, to keep checking quality", f"`whonext review` has {pairs} from plans that serve.")
    if replayed := sum(site["left"] for site in asking if site["purpose"] == "benchmark"):
        words = f"`whonext review` has {counted(replayed, 'pair')} from the benchmark. They move no traffic."
        yield Step("Check the benchmark's verdicts", words)


def _hindrances(problems: Sequence[Problem], findings: Sequence[Finding]) -> Iterator[Step]:
    gains = {each.site: each.monthly_saving for each in findings if not each.share}
    for each in sorted(problems, key=lambda each: -(gains.get(each.site or "") or 0.0)):
        verdict = f"Get the proof going again{_worth(gains.get(each.site or ''))}"
        yield Step(verdict if each.site in gains else "One thing needs you", sentence(str(each)), Tone.WARN)


def _openings(totals: Aggregates, config: Configuration, findings: Sequence[Finding], now: float) -> Iterator[Step]:
    """Savings and knowledge that nothing is on its way to."""
    test = totals.rollouts.running_test
    if test is not None and (found := test.report()["verdict"]) in ("better", "worse"):
        words = f"The A/B test can be ended: {test.release.candidate} is {found} than {test.release.control}."
        yield Step("End the A/B test", words)
    for name, monthly in caching(totals, now)["monthly_saving_if_reordered"].items():
        yield Step(f"Reorder a prompt{_worth(monthly)}", f"{name}: {reordering_line(monthly)}")
    unknown = [each for each in findings if each.share and each.standing is Standing.UNKNOWN]
    if totals.episodes and config.baseline is None:
        yield Step("Set a baseline", "Set baseline to what you use today, so that savings and quality are measured.")
    elif not totals.rated and any(not each.pinned for each in unknown):
        yield Step("Score some replies", "Send feedback, or set a judge or a scorer, so that quality can be measured.")
    if names := [each.site for each in unknown if each.pinned]:
        words = f"Nothing checks the replies at {listed(names)} until the pin is removed."
        yield Step("Unpin, if quality should be checked", words)


def _worth(monthly: float | None) -> str:
    return f", which could save {roughly(monthly)} more a month" if monthly and monthly > 0 else ""
