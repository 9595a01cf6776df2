"""What every report is made of. The terminal, the dashboard and an HTML page each draw these, and JSON holds them."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct


class Tone(StrEnum):
    GOOD = "good"
    NEUTRAL = "neutral"
    WARN = "warn"
    BAD = "bad"


class _Block(Struct, frozen=True, tag=str.lower):
    """Its words are plain text, in which a pair of backticks marks a command."""


class Heading(_Block, frozen=True):
    text: str


class Paragraph(_Block, frozen=True):
    text: str
    soft: bool = False  # a remark on what is above it


class Answer(_Block, frozen=True):
    question: str
    verdict: str  # a few words
    evidence: Sequence[str] = ()  # sentences
    tone: Tone = Tone.NEUTRAL


class Table(_Block, frozen=True):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1  # the first so many columns hold words, and the rest figures
    notes: Sequence[str] = ()  # a sentence or two under each row


Block = Heading | Paragraph | Answer | Table
