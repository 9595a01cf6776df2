"""A report's figures as rows of text, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from whonext.core.text import money

Report = Mapping[str, Any]

HEADLINES = {
    "safe": "Safe to switch.",
    "unsafe": "Not safe to switch.",
    "unsure": "Not yet shown to be safe to switch.",
}
HEADINGS = ("", "Supervisor", "Learned", "Difference", "95% interval", "p")


def chance(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def rows(report: Report) -> list[tuple[str, ...]]:
    forms: dict[str, tuple[str, Callable[[float], str], Callable[[float], str]]] = {
        "score": ("Accuracy", "{:.1%}".format, lambda gap: f"{100 * gap:+.1f}"),
        "cost": ("Cost", money, lambda gap: money(gap, "+")),
        "seconds": ("Seconds", "{:.2f}".format, "{:+.2f}".format),
        "calls": ("Calls", "{:.2f}".format, "{:+.2f}".format),
        "utility": ("Utility", "{:.3f}".format, "{:+.3f}".format),
    }
    return [
        (
            title,
            level(report["supervisor"][name]),
            level(report["learned"][name]),
            change(gap["mean"]),
            f"{change(gap['low'])} to {change(gap['high'])}",
            chance(gap["p"]),
        )
        for name, (title, level, change) in forms.items()
        if (gap := report["differences"].get(name))
    ]


def remarks(report: Report) -> list[str]:
    """What a reader should know beside the figures."""
    theirs, ours, match = report["supervisor"], report["learned"], report["imitation"]["match"]
    won, tied, lost = (f"{report['wins']['score'][end]:.1%}" for end in ("won", "tied", "lost"))
    said = [f"On accuracy the learned policy won {won} of tasks, tied {tied} and lost {lost}."]
    if match is not None:
        said.append(f"Imitation alone matched {match:.1%} of the supervisor's choices on these tasks.")
    if theirs["own_cost"]:
        said.append(f"The supervisor's cost includes {money(theirs['own_cost'])} a task for its own calls.")
    counted = {
        "Tasks on which the supervisor asked an agent again, with all its calls counted": theirs["repeats"],
        "Tasks on which the supervisor was stopped before it was done": theirs["cut_short"],
        "Tasks on which the learned policy got no reply, and scored 0": ours["unanswered"],
        "Tasks left out for want of a score, or of the supervisor's reply": report["left_out"],
    }
    said += [f"{what}: {number:,}." for what, number in counted.items() if number]
    if ahead := [name for name, other in report["others"].items() if other["utility"] > ours["utility"]]:
        said.append(f"These had a higher mean utility than the learned policy: {', '.join(ahead)}.")
    if (looks := len(report["policies_tested"])) > 1:
        said.append(f"{looks} policies have been tested on these tasks. Picking the best of them flatters it.")
    return said
