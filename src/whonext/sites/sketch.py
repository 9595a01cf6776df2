"""What is read of a request to find its site: its shape, and digests of the sentences of its prompts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from string import ascii_letters
from typing import Any, NamedTuple
from zlib import crc32

from whonext.core.aliases import ROUTED
from whonext.core.sites import Template
from whonext.core.task import Task
from whonext.providers.quirks import undated
from whonext.wire.chat import Json, text_of

SYSTEM_READ, USER_READ = 8000, 1500  # characters from each end
MOSTLY_FILLED_IN, HUGE_READ = 200_000, 3000  # a system prompt of this size, and what is read of each of its ends
SYSTEM_PIECES, USER_PIECES = 200, 40  # from each end
LONG_MESSAGE = 100  # characters
MAX_CACHED = 1000
PLAIN = ""  # the shape of a request that is only a user's text

# A piece is a sentence's digest above its size in bytes and two marks: it introduces something, or has its own line.
SIZE, COLON, LINE = 255, 256, 512
START = 0  # stands for what comes before the first

# What an app fills in. One pattern that begins with a set of characters is several times as quick as three.
_FILLED_IN = re.compile(
    r"""[0-9A-ZÀ-ÞА-Я](?:
        (?<=[0-9]) (?a:[\w.:/+-]* (?<=\w)) (?:[ ][AP]M\b)?      # a number, a time, or an id from its first digit
      | [a-z]{2,8} (?: (?<=day)(?<!Today) | (?=,?[ ][0-9]) )    # a weekday or a month
      | (?: (?<=[a-zß-žа-ё0-9:,][ ].|.["'>=(].)                 # a name inside a sentence,
          | (?=[\w'-]++(?:[ ][A-Z][\w'-]++)?[ ](?:is|has)\b) )    # or as its subject,
        ( (?:'[A-Z])? [a-zß-žа-ё]++ (?: [ '-]? [A-ZÀ-ÞА-Я] (?:'[A-Z])? [a-zß-žа-ё]++ )*+ )
        (?! ,[ ][A-Z][a-z] | [ ]or[ ][A-Z] | [/|] )             # unless it is in a list, as labels are
    )""",
    re.VERBOSE,
)
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++")
_NO_NAMES = ("Above", "Below", "Here", "It", "That", "There", "This", "Today", "What", "Which")  # though "is" follows
_ID_LETTERS = ascii_letters + "_-"
_SENTENCE = re.compile(rb'(?:\0[ \t]*)?[^\s\0][^.!?:>"\n]*[.!?:>"]*\n?')
_ENDING = re.compile(r"[.!?:\n]")
_FULL_WIDTH = str.maketrans("。！？：", ".!?:")


class Sketch(NamedTuple):
    shape: str
    system: Sequence[int]
    user: Sequence[int]  # of the first user message, which later turns repeat
    turns: int  # messages
    asked: int  # equal for the same words in this process: of the system prompt and the first user message
    latest: int  # and of the last user message, in a later turn
    is_long: bool  # the first, for a question that many people might ask alike
    names: tuple[int, int]  # digests of those in the system prompt, and in the first sentence of the user's message
    users: tuple[str, ...] = ()  # as `Episode.users`


class Prompts(NamedTuple):
    shape: str
    system: str
    first: str
    last: str | None  # in a later turn, with any system message that follows the history
    turns: int


def prompts_of(task: Task) -> Prompts:
    if (request := task.request) is None:
        return Prompts(PLAIN, "", task.text, None, 1)
    system, first = opening_of(messages := request["messages"])
    opening = task.text if first is None or first is messages[-1] else text_of(first)
    tail = messages[-2:] if len(messages) > len(system) + 2 else ()
    added = [text_of(each) for each in tail if each["role"] in ("system", "developer")]
    last = None if task.text == opening and not added else "\n".join([task.text, *added])
    return Prompts(_shape_of(request, any(system)), "\n".join(system), opening, last, len(messages))


def opening_of(messages: Iterable[Json]) -> tuple[list[str], Json | None]:
    """The system prompt's parts, and the first user message."""
    system, first = [], None
    for message in messages:
        if (role := message["role"]) in ("system", "developer"):
            system.append(text_of(message))
        elif first is None and role == "user":
            first = message
        elif first is not None and role != "user":
            break
    return system, first


class Sketcher:
    """Most system prompts come again unchanged, and so does a conversation's first message, so both are remembered."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Sequence[int], int]] = {}  # pieces, and a digest of names

    def sketch(self, prompts: Prompts, users: tuple[str, ...] = ()) -> Sketch:
        key, names = hash(_ends(prompts.system, SYSTEM_READ)), list[str]()
        if (system := self._known.get(key)) is None:
            system = self._keep(key, pieces_of(system_sentences(prompts.system, names)), names)
        asked, names = hash((key, _ends(prompts.first, USER_READ))), []
        if (user := self._known.get(asked)) is None:
            pieces = pieces_of(user_sentences(prompts.first, names))
            names = _FILLED_IN.findall(first_sentence(prompts.first)) if any(names) else []
            user = (pieces, _digest(names)) if prompts.last is None else self._keep(asked, pieces, names)
        latest = 0 if prompts.last is None else hash(_ends(prompts.last, USER_READ))
        is_long = len(prompts.first) >= LONG_MESSAGE
        named = system[1], user[1]
        return Sketch(prompts.shape, system[0], user[0], prompts.turns, asked, latest, is_long, named, users)

    def _keep(self, key: int, pieces: Sequence[int], names: list[str]) -> tuple[Sequence[int], int]:
        if len(self._known) >= MAX_CACHED:
            self._known.clear()
        return self._known.setdefault(key, (pieces, _digest(names)))


def system_sentences(text: str, names: list[str]) -> list[bytes]:
    """The names that are taken out are added to `names`."""
    return _sentences(text, SYSTEM_READ if len(text) < MOSTLY_FILLED_IN else HUGE_READ, SYSTEM_PIECES, names)


def user_sentences(text: str, names: list[str], characters: int = USER_READ) -> list[bytes]:
    return _sentences(text, characters, USER_PIECES, names)


def first_sentence(text: str) -> str:
    return _ENDING.split(text[:200], 1)[0]


def pieces_of(sentences: Iterable[bytes]) -> tuple[int, ...]:
    return tuple(
        [
            crc32(bare := each.strip(b"\0\n \t")) << 10
            | _MARKS[each[-1]]
            | _MARKS[each[0]] & LINE
            | min(len(bare), SIZE)
            for each in sentences
        ]
    )


def written_pieces(text: str, known: str = "") -> list[tuple[int, str]]:
    """Each piece, with its words and the spaces before them. A "0" stands for each number, and name not in `known`."""
    ends, pieces = _ends(text, SYSTEM_READ), []
    plain = {*_NO_NAMES, *(each[0] for each in _FILLED_IN.finditer(known) if each[1])}
    for part in [ends] if isinstance(ends, str) else ends:
        masked, end, filled = _masked(part, []), 0, _FILLED_IN.finditer(_EMAIL.sub("0", part).strip())
        stand_ins = (each[0] if each[0] in plain else "0" for each in filled)
        for sentence in _SENTENCE.finditer(masked):
            lines = masked[end : sentence.end()].replace(b"\n", b"").replace(b"\0", b"\n")
            first, *rest = lines.decode(errors="replace").split("0")
            pieces.append((pieces_of([sentence[0]])[0], first + "".join(next(stand_ins) + each for each in rest)))
            end = sentence.end()
    return pieces


def size_of(pieces: Iterable[int]) -> int:
    return sum(piece & SIZE for piece in pieces)


def fits(template: Template, sketch: Sketch) -> bool:
    """It has all of the template, and its system prompt has other text only where the template has a slot."""
    constant = template.system
    if not (constant.issubset(sketch.system) and template.user.issubset(sketch.user)):
        return False
    return constant.issuperset(sketch.system) or slots_in(sketch.system, constant) <= template.slots


def slots_in(pieces: Sequence[int], constant: frozenset[int]) -> set[int]:
    """The constant pieces, or START, that another follows."""
    pairs = zip((START, *pieces), pieces, strict=False)
    return {before for before, piece in pairs if piece not in constant and (before in constant or before == START)}


_MARKS = [COLON if byte in b':>"' else LINE if byte in b"\0\n" else 0 for byte in range(256)]


def _digest(names: Sequence[str | None]) -> int:
    return crc32(" ".join(filter(None, names)).encode(errors="replace")) if names else 0


def _ends(text: str, most: int) -> str | tuple[str, str]:
    return text if len(text) <= 2 * most else (text[:most], text[-most:])


def _sentences(text: str, characters: int, most: int, names: list[str]) -> list[bytes]:
    if isinstance(ends := _ends(text, characters), str):
        found = _split(ends, names)
        return found if len(found) <= 2 * most else found[:most] + found[-most:]
    return _split(ends[0], names)[:-1][:most] + _split(ends[1], names)[1:][-most:]  # without the two that were cut


def _split(text: str, names: list[str]) -> list[bytes]:
    return _SENTENCE.findall(_masked(text, names))


def _masked(text: str, names: list[str]) -> bytes:
    """A "0" stands for whatever an app may have filled in, and each line but the first begins with a zero byte."""
    parts = _FILLED_IN.split(_EMAIL.sub("0", text).strip() if "@" in text else text.strip())
    names += parts[1::2]
    text = "0".join([*[part.rstrip(_ID_LETTERS) for part in parts[:-1:2]], parts[-1]])
    text = text if text.isascii() else text.translate(_FULL_WIDTH)
    return text.encode(errors="replace").replace(b"\n", b"\n\0").replace(b":\n", b":")


def _shape_of(request: Mapping[str, Any], has_system: bool) -> str:
    model, tools = request.get("model"), request.get("tools") or request.get("functions")
    names = tuple(sorted(map(tool_name, tools))) if isinstance(tools, list) else ()
    asked = undated(model) if isinstance(model, str) and model != ROUTED else None
    parts = has_system, asked, names, format_name(request.get("response_format"))
    return f"{crc32(ascii(parts).encode()):08x}" if any(parts) else PLAIN


def tool_name(tool: Json) -> str:
    match tool:
        case {"function": {"name": name}} | {"custom": {"name": name}} | {"name": name} | {"type": name}:
            return str(name)
    return ""


def format_name(response_format: object) -> str | None:
    match response_format:
        case {"type": "json_schema", "json_schema": {"schema": {"properties": dict(fields)}} as schema}:
            return " ".join([str(schema.get("name")), *sorted(map(str, fields))])
        case {"type": "json_schema" | "json_object"}:
            return "json"
    return None
