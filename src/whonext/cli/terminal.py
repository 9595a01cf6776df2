"""What the commands print. Results go to stdout; progress, notes and errors to stderr. Text is never markup."""

from __future__ import annotations

import functools
import json
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from whonext.core.text import counted, money, printable

if TYPE_CHECKING:
    from rich.console import Console

INTERRUPTED = 130  # the shell's exit status for SIGINT
MISSING = "-"


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def say_wrapped(text: str, prefix: str = "") -> None:
    """Fitted to the screen, with every line of the text indented past the prefix."""
    width = max(20, shutil.get_terminal_size().columns - len(prefix))
    paragraphs = printable(text.replace("\r\n", "\n")).splitlines()
    lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, width, break_on_hyphens=False)]
    say(prefix + f"\n{' ' * len(prefix)}".join(lines))


def note(text: str) -> None:
    with suppress(OSError):  # a closed terminal must not end the work that is being told of
        print(printable(text), file=sys.stderr, flush=True)


def say_json(data: object) -> None:
    print(json.dumps(data), flush=True)


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, left: int = 1) -> None:
    """The first `left` columns hold names, which fold on a narrow screen. The rest hold numbers, which never do."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < left else "right", overflow="fold", no_wrap=index >= left)
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar on stderr, if that is a terminal. Call what it yields after each item."""
    from rich.progress import MofNCompleteColumn, Progress

    screen = console(stderr=True)
    if not screen.is_terminal:
        yield lambda: None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=screen, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield functools.partial(bar.advance, bar.add_task(title, total=total))


def dollars(amount: float | None) -> str:
    return MISSING if amount is None else money(amount)


def figure(value: float | None, form: str = ".2f") -> str:
    return MISSING if value is None else format(value, form)


def utc(time: datetime | str | float) -> str:
    """A datetime, a report's ISO time or Unix seconds, in a form that --since reads back."""
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    moment = time.astimezone(UTC) if isinstance(time, datetime) else datetime.fromtimestamp(time, UTC)
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def access(keys: Sized) -> str:
    return counted(len(keys), "key") if keys else "no client key, so for this machine only"
