"""Getting from a reply the answer that can be compared with another agent's."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from whonext.agents.expected import last_number, plain
from whonext.agents.prompt import message_of, unfenced
from whonext.core.errors import ConfigError
from whonext.core.task import Reply

Extractor = Callable[[Reply], Any]
CompareSpec = str | Extractor | Mapping[str, str | Extractor]

MAX_SHORT_TEXT = 200

# After "answer is", a capital A or I that is followed by a word is English, not a choice.
_STATED_CHOICE = re.compile(
    r"(?i:answer|choice|option)(?i: is)?[\s:*\"'`$]{1,8}(?i:option |choice )?"
    r"(?:[(\[]([A-Za-z])[)\]]|(?![AI] (?!because|since|as\b|is\b|or\b|and\b)[a-z])([A-Z])(?![\w'’-]))"
    r"|\\boxed\{(?:\\text\{)?\(?([A-Z])\)?\}"
)
_LEADING_CHOICE = re.compile(r"[\s*\"'`(\[]*(?:([A-Za-z])[\s*\"'`)\].]*$|([A-Z])\**[)\].:](?:\s|\*))")


def short_text(reply: Reply) -> str | None:
    return plain(reply.text) or None if len(reply.text) <= MAX_SHORT_TEXT else None


def choice_letter(reply: Reply) -> str | None:
    stated = list(_STATED_CHOICE.finditer(reply.text[-10_000:]))
    answers = [found for found in stated if not found[0].lower().startswith(("option", "choice"))]
    found = answers[-1] if answers else _LEADING_CHOICE.match(reply.text[:200])
    if found is None and len({each[each.lastindex or 0] for each in stated}) == 1:
        found = stated[0]
    return None if found is None else found[found.lastindex or 0].upper()


def number(reply: Reply) -> int | float | None:
    found = last_number(reply.text)
    if found is None or found.adjusted() > 300:
        return None
    return int(found) if found == found.to_integral_value() else float(found)


def canonical_json(reply: Reply) -> str | None:
    return _canonical(unfenced(reply.text))


def tool_calls(reply: Reply) -> str | None:
    """The same calls with the same arguments agree, whatever their order and ids."""
    calls = message_of(reply.raw).get("tool_calls") if isinstance(reply.raw, dict) else None
    functions = [call.get("function") or {} for call in calls or ()]
    written = [(function.get("name"), _canonical(function.get("arguments") or "{}")) for function in functions]
    if not written or not all(name and arguments for name, arguments in written):
        return None
    return "; ".join(sorted(f"{name}({arguments})" for name, arguments in written))


def _canonical(text: str) -> str | None:
    try:
        value = json.loads(text, parse_float=lambda digits: int(x) if (x := float(digits)).is_integer() else x)
        return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    except (ValueError, TypeError, RecursionError):
        return None


EXTRACTORS: dict[str, Extractor] = {
    "text": short_text,
    "choice": choice_letter,
    "number": number,
    "json": canonical_json,
    "tool_calls": tool_calls,
}


class Answers:
    """The `compare` setting: one way for all tasks, or one for each task type."""

    def __init__(self, spec: CompareSpec | None) -> None:
        self._by_type = {kind: _extractor(way) for kind, way in spec.items()} if isinstance(spec, Mapping) else {}
        self._for_all = None if spec is None or isinstance(spec, Mapping) else _extractor(spec)

    def of(self, reply: Reply, task_type: str | None) -> Any:
        extract = self._for_all or self._by_type.get(task_type or "")
        return reply.answer if extract is None or reply.answer is not None else extract(reply)


def _extractor(way: object) -> Extractor:
    if isinstance(way, str) and way in EXTRACTORS:
        return EXTRACTORS[way]
    if not callable(way):
        raise ConfigError(f"compare must be one of {', '.join(EXTRACTORS)}, or a function of a reply, not {way!r}")
    return way
