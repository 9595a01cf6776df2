"""`whonext explain`: who was asked for one task, why, and what came of it."""

from __future__ import annotations

from itertools import groupby
from typing import Annotated, Any

from typer import Argument, Option

from whonext.cli.options import CONFIGURED, Json, LogLocation
from whonext.cli.terminal import dollars, say, say_json, say_wrapped, utc
from whonext.core.text import counted

MAX_SHOWN = 400  # characters of a task or a reply; --json has all of it
ENDS = 3  # calls that are listed at each end of a long stretch


def explain(
    id: Annotated[str | None, Argument(help="A result's id.")] = None,
    run: Annotated[str | None, Option(metavar="NAME", help="The latest run of this name, in place of an id.")] = None,
    calls: Annotated[bool, Option("--calls", help="List every call of a long run.")] = False,
    where: LogLocation = CONFIGURED,
    as_json: Json = False,
) -> None:
    """Show who was asked for a task or a run, why, and what came of it."""
    with where.open() as log:
        episode = log.explain(id, run=run)
    if as_json:
        return say_json(episode)
    if episode["run"]:
        _show_run(episode["run"], id, every=calls)
        if id is None:
            return None
        say("\nThe call marked *")
    return _show_episode(episode)


def _show_run(run: dict[str, Any], id: str | None, *, every: bool) -> None:
    say(f"Run {run['name'] or run['id']}, from {utc(run['time'])} UTC")
    _field("type", run["task_type"])
    _field("task", _excerpt(run["text"]))
    _field("reply", _excerpt(run["reply"]))
    judged = f", and {dollars(run['judge_cost'])} to score it" if run["judge_cost"] else ""
    _field("cost", f"{dollars(run['cost'])} for {counted(run['calls'], 'call')}, {run['latency']:.2f} s{judged}")
    _field("score", _score_so_far(run["score"]))
    _field("state", "its last reply calls tools, and their results have not come" if run["waiting"] else None)
    for number, attempt in enumerate(run["attempts"], 1):
        if len(run["attempts"]) > 1:
            spent = f"{counted(attempt['calls'], 'call')}, {dollars(attempt['cost'])}"
            say(f"\nAttempt {number}: {spent}, score {_score_so_far(attempt['score'])}")
        for stretch in attempt["stretches"]:
            _show_stretch(stretch, id, every=every)


def _show_stretch(stretch: dict[str, Any], id: str | None, *, every: bool) -> None:
    calls, indent = stretch["calls"], "    " * bool(stretch["thread"])
    whose = f"Sub-agent {stretch['thread']}: " if stretch["thread"] else ""
    taken = f", taking over from {stretch['from']}" if stretch["from"] else ""
    spent = f"{counted(len(calls), 'call')}, {dollars(stretch['cost'])}, {stretch['latency']:.2f} s"
    say()
    say_wrapped(f"{whose}{stretch['agent']}{taken} ({spent})", prefix=indent)
    say_wrapped(stretch["why"], prefix=f"{indent}  why     ")

    def is_shown(at: int) -> bool:
        at_an_end = at < ENDS or at >= len(calls) - ENDS or len(calls) <= 3 * ENDS
        return bool(every or at_an_end or calls[at]["sign"] or calls[at]["failure"] or calls[at]["id"] == id)

    for shown, places in groupby(range(len(calls)), is_shown):
        if not shown:
            say(f"{indent}        … {counted(len([*places]), 'more call')} (--calls lists them)")
            continue
        for at in places:
            call = calls[at]
            figures = f"{call['number']:>4}  {call['id']}  {dollars(call['cost']):>9} {call['latency']:6.2f} s"
            failed = f"  failed: {call['failure']}" if call["failure"] else ""
            if at and call["sign"]:
                say(f"{indent}        kept on after {call['sign']}")
            say(f"{indent}{'*' if call['id'] == id else ' '} {figures}{failed}")


def _score_so_far(score: float | None) -> str:
    return "none yet" if score is None else f"{score:g}"


def _show_episode(episode: dict[str, Any]) -> None:
    say(f"{episode['id']}, at {utc(episode['time'])} UTC")
    _field("of", f"{episode['name']}, with the {episode['policy']} policy ({episode['release']})")
    _field("type", episode["task_type"])
    _field("state", ", ".join(f"{name}={value}" for name, value in episode["state"].items()))
    _field("after", episode["after"])
    _field("next", episode["next"])
    _field("task", _excerpt(episode["text"]))
    _field("chain", " → ".join(map(_call, episode["calls"])))
    for number, step in enumerate(episode["steps"], 1):
        if step["ranking"]:
            _show_ranking(step)
            continue
        say(f"\nStep {number}: {step['agent']}{' (its reply was returned)' if step['returned'] else ''}")
        _field("why", step["why"] + "; asked at once with the step before" * step["together"])
        _field("others", ", ".join(f"{name} {chance:.1%}" for name, chance in step["alternatives"].items()))
        _field("heeded", _attention(step["attention"]))
        _show_step(step)
    for step in episode["shadow_steps"]:
        say(f"\nIn shadow: {step['agent']} (no user saw it; --step {step['step']} scores it)")
        _show_step(step)
    say("\nResult")
    _field("ended", episode["why_ended"])
    _field("heeded", _attention(episode["stop_attention"]))
    judged = f", and {dollars(episode['judge_cost'])} to score it" if episode["judge_cost"] else ""
    if episode["cost"] or judged:
        _field("cost", dollars(episode["cost"]) + judged)
    _field("shadow", dollars(episode["shadow_cost"]) if episode["shadow_cost"] else None)
    for given in episode["feedback"]:
        _field("used", given["used"] and _call(given["used"]))
        _field("score", _given(given))
    if not episode["feedback"] and episode["agent"] is not None:
        _field("score", "none yet")
    if episode["step_feedback"]:
        say("\nReplies compared (not the result's score)")
    for given in episode["step_feedback"]:
        _field("score", f"{given['agent']}: {_given(given)}")


def _given(given: dict[str, Any]) -> str:
    status = " (set aside)" if given["set_aside"] else " (counts)" if given["counts"] else ""
    return f"{_score(given['score'])} from {given['source']}{status}"


def _call(call: dict[str, Any]) -> str:
    return (call["tool"] or "no further tool") + ("" if call["worked"] else " (failed)")


def _show_ranking(step: dict[str, Any]) -> None:
    say("\nShown")
    for place, row in enumerate(step["ranking"], 1):
        _field(str(place), row["tool"] + ("" if row["chance"] is None else f", {row['chance']:.1%}"))
    _field("heeded", _attention(step["attention"]))


def _show_step(step: dict[str, Any]) -> None:
    used = step["input_tokens"] or step["output_tokens"]
    tokens = f", {step['input_tokens']:,} tokens in and {step['output_tokens']:,} out" if used else ""
    estimated = " (estimated)" if step["estimated"] else ""
    _field("cost", f"{dollars(step['cost'])}{estimated}, {step['latency']:.2f} s{tokens}")
    kinds = {
        "cached_tokens": "read from the cache",
        "cache_write_tokens": "written to the cache",
        "reasoning_tokens": "reasoning",
    }
    if parts := [f"{step[key]:,} {words}" for key, words in kinds.items() if step[key]]:
        _field("tokens", ", ".join(parts))
    _field("failed", ": ".join(filter(None, (step["failure"], step["error"]))))
    _field("reply", _excerpt(step["text"]))
    _field("answer", _excerpt(step["answer"]))
    _field("check", None if step["check"] is None else f"{step['check']:g}")


def _attention(weights: list[float]) -> str:
    return ", ".join(f"step {number} {weight:.0%}" for number, weight in enumerate(weights, 1))


def _field(name: str, value: str | None) -> None:
    if value:
        say_wrapped(value, prefix=f"  {name:8}")


def _excerpt(text: str | None) -> str | None:
    if text is None or len(text) <= MAX_SHOWN:
        return text
    return f"{text[:MAX_SHOWN]}… ({len(text):,} characters; --json has them all)"


def _score(score: float | dict[str, float]) -> str:
    if isinstance(score, dict):
        return ", ".join(f"{name} {value:g}" for name, value in score.items())
    return f"{score:g}"
