"""What the demo prints while it runs. Everything goes through `Text`, so that nothing is read as markup."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from whonext.core.text import counted, money, printable
from whonext.reports.books import Money
from whonext.rollouts.states import Cause

PLAIN_EVERY = 300  # requests between lines, where the output can't be redrawn


class Screen:
    def __init__(self, console: Console, tasks: int) -> None:
        self._console, self._tasks = console, tasks
        self._redraws = console.is_terminal and not console.is_dumb_terminal
        self._live = Live(console=console, auto_refresh=False, transient=True)  # a thread would take the models' CPU
        self._news: dict[str, str] = {}  # the latest of each site

    def introduce(self, models: Mapping[str, str], prices: Mapping[str, float], baseline: str) -> None:
        self._say("whonext demo: cut a shop's bill, with models that run on this machine", "bold")
        self._say("No money is spent. The first run downloads 1.3 GB.\n")
        for name, model in models.items():
            role = "the app's model" if name == baseline else "the candidate"
            self._say(f"  {name:<7}{model:<22}{role:<17}${prices[name]:.2f} a million tokens")
        self._say(
            "\nThe app has three prompts, and whonext is told nothing about them. Where the two models disagree, "
            "the known answer stands in for your rating.\n"
        )

    @contextmanager
    def live(self, base_url: str) -> Iterator[None]:
        self._say(f'The app\'s only change: OpenAI(base_url="{base_url}")\n')
        with self._live:
            yield

    def update(self, done: int, ratings: int, sites: Sequence[Mapping[str, Any]], bill: Money) -> None:
        """Each site's news stays on the screen, above a line of totals that is redrawn."""
        for site in sites:
            if (news := _news(site)) and news != self._news.get(site["name"]):
                self._news[site["name"]] = news
                self._say(f"Request {done:,}: {site['name']} {news}.", "green" if site["share"] else "")
        totals = f"{done:,} of {counted(self._tasks, 'request')}, {counted(ratings, 'rating')}: {money(bill.spent)}"
        if bill.baseline:
            totals += f", or {bill.spent / bill.baseline:.0%} of the old bill"
        if self._redraws:
            self._live.update(Text(f"\n{totals}", "bold"), refresh=True)
        elif done % PLAIN_EVERY == 0:
            self._say(totals)

    def _say(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style))


def _news(site: Mapping[str, Any]) -> str | None:
    if site["state"] == "unrecognised":
        return None
    if site["share"]:
        return f"moves {site['share']:.0%} of its traffic to {site['plan']}"
    if site["testing"]:
        return f"tests {site['testing']} in shadow"
    if site["cause"] == Cause.NO_PLAN:
        return f"stays on {site['baseline']}: no cheaper model will do"
    return f"is a call site, served by {site['baseline']}"
