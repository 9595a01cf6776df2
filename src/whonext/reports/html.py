"""A report as one HTML file. Every piece of text is escaped on its way in, and the page may run no script."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from html import escape
from itertools import zip_longest
from typing import assert_never

from whonext.core.text import printable
from whonext.reports.blocks import Answer, Block, Heading, Paragraph, Table, Tone

_COLOURS = {Tone.GOOD: "safe", Tone.NEUTRAL: "first", Tone.WARN: "unsure", Tone.BAD: "unsafe"}
_COMMAND = re.compile("`([^`]+)`")
_STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --soft: #57606a; --rule: #d8dee4; --paper: #fff;
  --first: #0b63c5; --second: #b4500b; --safe: #1a7f37; --unsafe: #c62828; --unsure: #9a6700 }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --soft: #9da7b1; --rule: #30363d; --paper: #0d1117;
  --first: #6cb6ff; --second: #f0a35e; --safe: #57c46a; --unsafe: #ff7b72; --unsure: #d9a92f } }
body { font: 16px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 58rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin: 2.2rem 0 .4rem }
.verdict { border-left: 5px solid var(--tone); padding: .5rem 1rem }
.verdict b { display: block; font-size: 1.25rem; color: var(--tone) }
.soft { color: var(--soft) } .wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid var(--rule); text-align: right; white-space: nowrap }
th { color: var(--soft); font-weight: 600 }
tr > :first-child { text-align: left; white-space: normal; padding-left: 0; min-width: 6rem }
tr:has(+ .under) td { border: 0; padding-bottom: 0 } .under { color: var(--soft); font-size: .9rem }
@media (max-width: 34rem) { th, td { white-space: normal; padding: .3rem; font-size: .85rem; overflow-wrap: normal } }
pre { border: 1px solid var(--rule); border-radius: 6px; padding: .7rem; white-space: pre-wrap; font-size: .85rem }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr)); gap: 1rem 2rem }
figure { margin: 0 } figcaption { font-size: .9rem } svg text { font-size: 12px; fill: var(--soft) }
polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round; stroke-linecap: round }
polyline.line1 { stroke-dasharray: 6 5 }
.line0 { color: var(--first) } .line1 { color: var(--second) } .grid { stroke: var(--rule) }
.level { color: var(--soft); stroke: currentColor; stroke-width: 1.5; stroke-dasharray: 5 4 }
.key { margin-left: .8rem; white-space: nowrap } .key::before { content: "— " } .key.level::before { content: "- - " }
"""


def document(title: str, sections: Iterable[str]) -> str:
    return "\n".join(
        (
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{safe(title)}</title><style>{_STYLE}</style></head><body><h1>{safe(title)}</h1>",
            *sections,
            "</body></html>",
        )
    )


def html_of(block: Block) -> str:
    match block:
        case Heading():
            return f"<h2>{safe(block.text)}</h2>"
        case Paragraph():
            return note(block.text) if block.soft else f"<p>{_words(block.text)}</p>"
        case Answer():
            verdict = f"<b>{safe(f'{block.question} {block.verdict}'.strip())}</b>{_words(' '.join(block.evidence))}"
            return f'<p class="verdict" style="--tone: var(--{_COLOURS[block.tone]})">{verdict}</p>'
        case Table():
            return html_table(block.headings, block.rows, block.notes)
        case _:
            assert_never(block)


def html_table(headings: Sequence[str], lines: Iterable[Sequence[str]], notes: Sequence[str] = ()) -> str:
    head = "".join(f"<th>{safe(heading)}</th>" for heading in headings)
    rows = [f"<tr>{''.join(f'<td>{safe(cell)}</td>' for cell in line)}</tr>" for line in lines]
    below = [f'<tr class="under"><td colspan="{len(headings)}">{_words(each)}</td></tr>' for each in notes]
    body = "".join(row + under for row, under in zip_longest(rows, below, fillvalue=""))
    return f'<div class="wide"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def note(text: str) -> str:
    return f'<p class="soft">{_words(text)}</p>'


def _words(text: str) -> str:
    return _COMMAND.sub(r"<code>\1</code>", safe(text))


def safe(text: str) -> str:
    return escape(printable(text))
