"""What did we save, and what will we save a month? This is the one place that words it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from whonext.core.records import Configuration
from whonext.core.store import DAY
from whonext.core.text import day, money, roughly
from whonext.reports.blocks import Answer, Tone
from whonext.reports.books import Books, Money
from whonext.reports.summary.quality import Finding, Standing

WEEK = 7 * DAY
QUESTION = "What did we save?"
SET_BASELINE = "Set baseline to what you use today, and the difference is measured."

_QUALIFIED = {  # the first that any moved site has
    Standing.WORSE: "at lower quality",
    Standing.DOUBTFUL: "with quality in doubt",
    Standing.UNKNOWN: "but quality is unknown",
    Standing.TAKEN_BACK: "some of it by a plan that was taken back",
}


def saving(
    books: Books, config: Configuration, findings: Sequence[Finding], watched: float, *, narrowed: bool
) -> Answer:
    """`watched` is the seconds since the first task."""
    total = books.total
    if not (total.tasks or total.spent):
        return Answer(QUESTION, "No tasks match these filters" if narrowed else "Nothing yet, since there are no tasks")
    if total.saved is None or total.baseline is None:
        why = SET_BASELINE if config.baseline is None else "The baseline's cost is not known until it has served some."
        verdict = "Not measured, since there is no baseline" if config.baseline is None else "Too early to say"
        return Answer(QUESTION, verdict, [_spending(total, ""), *_markers(total), why])
    mean, low, high = total.saved.mean, total.saved.low, total.saved.high
    is_sure = low is not None and low > 0
    if mean > 0:
        verdict = f"{money(mean)} {'on these tasks' if narrowed else 'so far'}"
    else:
        verdict = "Nothing on these tasks" if narrowed else "Nothing yet"
        verdict += f": it has cost {money(-mean)} more" if mean < 0 else ""
    if (monthly := books.monthly_saving or 0.0) > 0:
        about = "perhaps" if watched < WEEK else "about"
        verdict += f", {'and' if mean > 0 else 'but should save'} {about} {roughly(monthly)} a month from now on"
    standings = {each.standing for each in findings if each.share or each.standing is Standing.TAKEN_BACK}
    doubt = next((words for standing, words in _QUALIFIED.items() if standing in standings), None)
    tone = Tone.GOOD if is_sure and not doubt else Tone.NEUTRAL
    evidence = [_spending(total, f", where the baseline alone would have cost {money(total.baseline)}")]
    if mean > 0 and books.paid_off is not None:
        evidence.append(f"The proof was paid off on {day(books.paid_off)}, when savings had covered its cost.")
    if low is None or high is None:
        evidence.append("The baseline's cost is an estimate, from too few tasks to say how far off it is.")
    elif money(low) != money(high):
        evidence.append(f"The baseline's cost is an estimate, so the saving is {money(low)} to {money(high)}.")
    if monthly > 0 and watched < WEEK:
        rough = "There is under a day of traffic, and a month is taken to bring 30 times as much."
        evidence.append(rough if watched < DAY else "Figures for a month rest on under a week of traffic.")
    verdict += f", {doubt}" if doubt and mean > 0 else ""
    return Answer(QUESTION, verdict, [*evidence, *_markers(total)], tone)


def _spending(total: Money, against: str) -> str:
    parts = {"shadow calls": total.shadowing, "the judge": total.judging, "benchmarks": total.benchmarks}
    named = [f"{money(dollars)} for {what}" for what, dollars in parts.items() if dollars]
    listed = " and ".join(filter(None, (", ".join(named[:-1]), *named[-1:])))
    return f"You spent {money(total.spent)}{against}.{f' Your bill includes {listed}.' if listed else ''}"


def _markers(total: Money) -> Iterator[str]:
    if total.by_markers > 0:
        yield f"Cache markers have saved {money(total.by_markers)}{' of that' if total.saved else ''}."
    elif total.by_markers < 0:
        yield f"Cache markers have cost {money(-total.by_markers)} more than they saved. They stop unless they pay."
