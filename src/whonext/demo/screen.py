"""What the demo prints. Everything goes through `Text`, so that no reply is read as markup."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import track
from rich.table import Table
from rich.text import Text

from whonext.core.text import printable
from whonext.demo.exercises import Exercise
from whonext.demo.results import TEAM, Progress

_PLAIN_EVERY = 50  # tasks between lines, where the output can't be redrawn


class Screen:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._redraws = console.is_terminal and not console.is_dumb_terminal

    def say(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(printable(text), style))

    def heading(self, text: str) -> None:
        self.say(f"\n{text}\n", "bold")

    def command(self, text: str) -> None:
        """Never wrapped, so that it can be pasted."""
        self._console.print(Text(f"  {printable(text)}", "bold"), soft_wrap=True)

    def watch(self, course: Iterable[Progress]) -> list[Progress]:
        """Show each task as it comes, keep each change of the rollout on the screen, and return them all."""
        seen: list[Progress] = []
        # No refresh thread, since it would take CPU from the models.
        with Live(console=self._console, auto_refresh=False, transient=True) as live:
            for now in course:
                if seen and now.release["serial"] != seen[-1].release["serial"]:
                    share = f" The plan now serves {now.release['share']:.0%} of tasks." * bool(now.release["share"])
                    self.say(f"Task {now.done}: {now.release['why']}{share}", "green" if share else "cyan")
                seen.append(now)
                if self._redraws:
                    live.update(self._latest(now), refresh=True)
                elif now.done % _PLAIN_EVERY == 0:
                    self.say(_count(now))
        return seen

    def progress(self, exercises: Sequence[Exercise]) -> Iterable[Exercise]:
        if not self._redraws:
            return exercises
        return track(exercises, "Comparing", console=self._console, transient=True, auto_refresh=False)

    def results(self, summary: Mapping[str, Any]) -> None:
        kinds, totals = summary["comparison"]["kinds"], summary["comparison"]["contenders"]
        table = Table("Right answers", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for name in totals:
            table.add_column(name, justify="right", style="bold" if name == TEAM else "")
        table.add_column("Mostly served by")
        for kind, row in kinds.items():
            table.add_row(kind, *(f"{row['scores'][name]:.0%}" for name in totals), row["agent"])
        table.add_section()
        table.add_row("All kinds", *(f"{mean['score']:.0%}" for mean in totals.values()))
        table.add_row("$ a million tasks", *(f"{1e6 * mean['cost']:.2f}" for mean in totals.values()))
        self._console.print(table, "")
        self.say(verdict(summary), "bold green" if summary["proven_after"] else "bold")

    def _latest(self, now: Progress) -> RenderableType:
        attempt = now.attempt
        question = Text(_one_line(attempt.exercise.text), "dim")
        mark = ("right", "green") if attempt.score else ("wrong", "red")
        reply = Text.assemble(", ".join(attempt.asked), " (", mark, "): ", _one_line(attempt.reply))
        for line in (question, reply):
            line.truncate(self._console.width - 1, overflow="crop")
        state = Text(printable(now.release["evidence"]["summary"]))
        return Group("", Text(_count(now), "bold"), question, reply, "", state)


def verdict(summary: Mapping[str, Any]) -> str:
    run, fresh, baseline = summary["run"], summary["comparison"], summary["baseline"]
    proven, more = summary["proven_after"], run["tasks_to_break_even"]
    gap = f"{abs(fresh['points']):.1f} points {'above' if fresh['points'] > 0 else 'below'}"
    lines = [
        f"A plan was proven after {proven:,} tasks." if proven else "No plan is fully proven yet. Try more --tasks.",
        f"The team now scores {gap if round(fresh['points'], 1) else 'the same as'} {baseline}, "
        f"at {fresh['cost_share']:.0%} of its cost.",
        f"Over all {run['tasks']:,} tasks it cost about {run['cost_share']:.0%}. Both figures count shadow calls.",
    ]
    if proven and more:
        lines.append(f"At this rate, about {more:,} more tasks would pay for the proof.")
    return "\n".join(lines)


def _count(now: Progress) -> str:
    paired = now.release["evidence"]["paired"]
    if now.proven:
        return f"Task {now.done}: the proven plan serves"
    if not paired["tasks"]:
        return f"Task {now.done}: {paired['shadowed']} shadowed so far"
    return f"Task {now.done}: the plan and the baseline differ on {paired['disagreements']} of {paired['tasks']} tasks"


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))
