"""`whonext evaluate`: what another policy, goal or single agent would have scored on the logged traffic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from whonext.cli.options import CONFIGURED, Json, LogLocation, Since, TaskType, Until
from whonext.cli.terminal import dollars, figure, say, say_json, say_table, say_wrapped, utc
from whonext.cli.times import seconds_of
from whonext.core.text import counted

if TYPE_CHECKING:
    from whonext.evaluation.intervals import IntervalEstimate
    from whonext.evaluation.verdicts import Evaluation, TargetEstimate

LACKS = {"overlap": "too little overlap", "sample": "too few tasks", "ratings": "too few ratings"}
NOT_SCORES = (
    "People chose which replies to rate, so these are shares of the rated replies, and not scores. "
    "`whonext status` has each agent's thumbs per 100 replies. To estimate quality, set a scorer or a judge."
)


def evaluate(
    agent: Annotated[str | None, Option(metavar="NAME", help="Always asking this agent alone.")] = None,
    policy: Annotated[
        str | None, Option(metavar="NAME", help="A policy: default, q-learning, random or fixed:AGENT.")
    ] = None,
    snapshot: Annotated[int | None, Option(metavar="N", help="A kept snapshot, on the tasks since.")] = None,
    answer_value: Annotated[
        float | None, Option(metavar="DOLLARS", help="Another goal: what a perfect answer is worth.")
    ] = None,
    explore: Annotated[bool, Option("--explore", help="The policy explores, and pays for it.")] = False,
    task_type: TaskType = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, Option(metavar="N", help="Use at most the last N tasks.")] = 50_000,
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Estimate what another policy, goal or agent would have scored.

    It reads the log and calls no agent. With no target, it shows every single agent beside what really ran.
    """
    from whonext.evaluation import off_policy

    with where.open() as log:
        found = off_policy.evaluate(
            log,
            agent=agent,
            policy=policy,
            snapshot=snapshot,
            answer_value=answer_value,
            explore=explore,
            task_type=task_type,
            since=seconds_of("--since", since),
            until=seconds_of("--until", until, end=True),
            limit=limit,
        )
    say_json(asdict(found)) if as_json else _show(found)


def _show(found: Evaluation) -> None:
    tasks = f"{'the last ' * found.limited}{counted(found.tasks, 'task')}"
    say_wrapped(f"Team {found.name}: {tasks}, {found.rated:,} rated, {utc(found.since)} to {utc(found.until)} UTC")
    if found.left_out:
        say_wrapped(f"Left out: {counted(found.left_out, 'task')} in which no policy had a say.")
    say()
    ranked = [found.logged, *sorted(found.targets, key=lambda each: -(each.score.mean or 0))]
    title, written = ("thumbs-up, of rated", partial(figure, form=".0%")) if found.self_selected else ("score", figure)
    rows = [(each.target, _cell(each.score, written), _cell(each.cost, dollars)) for each in ranked]
    say_table(("", f"{title} (95% range)", "cost a task (95% range)"), rows)
    if found.self_selected:
        say()
        say_wrapped(NOT_SCORES)
    declined = [each for each in ranked if each.why_not]
    if len(found.targets) > 1:
        _advise(declined)
    else:
        for each in declined:
            say()
            say_wrapped(f"{each.target}: {each.why_not}")


def _advise(declined: list[TargetEstimate]) -> None:
    from whonext.evaluation.verdicts import REMEDIES

    lacks = {lack for each in declined for lack in (each.score.lacks, each.cost.lacks)}
    if lacks:
        say()
    for lack, words in LACKS.items():
        if lack in lacks:
            say_wrapped(f"{words.capitalize()}: {REMEDIES[lack]}")


def _cell(estimate: IntervalEstimate, written: Callable[[float | None], str]) -> str:
    if estimate.lacks:
        return LACKS[estimate.lacks]
    return f"{written(estimate.mean)} ({written(estimate.low)}-{written(estimate.high)})"
