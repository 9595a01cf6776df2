"""What `previous_response_id` needs. Each episode holds its own turn's items, and names the turn before."""

from __future__ import annotations

from collections import deque
from hashlib import blake2b

from msgspec.json import decode, encode

from whonext.core.errors import InputError, UnknownEpisode
from whonext.core.records import Episode, Transcript
from whonext.server.http import ApiError
from whonext.team import Team
from whonext.wire.chat import Json
from whonext.wire.prompt_blocks import role_of
from whonext.wire.responses_input import Translation, items_of
from whonext.wire.responses_items import episode_of
from whonext.wire.responses_output import output_of

MAX_TURNS = 5000
MAX_CHARACTERS = 64 << 20

_UNSAID = ("additional_tools", "mcp_approval_response")  # a client's items that have no role
_RESEND = "Send the whole conversation as input"


class Turn:
    """One request. `items` are those that the client sent."""

    def __init__(self, body: Json, items: list[Json], translation: Translation) -> None:
        self.body, self.tools, self.stores = body, translation.tools, body.get("store") is not False
        self._items, self._translation = items, translation
        self._after: str | None = body.get("previous_response_id") or None
        self._restated: str | None = None

    def follow(self, earlier: Episode) -> None:
        """A client that sends the whole conversation each time would have it stored each time."""
        messages, items = self._translation.replied
        if self._after or earlier.transcript is None:
            return
        said, prompt = self._digests(self._translation.messages[:messages], resent := self._items[:items])
        if earlier.transcript.digest != said:
            return
        if earlier.transcript.prompt != prompt:
            placed = enumerate(filter(_has_a_place, resent))
            self._restated = encode([(at, item) for at, item in placed if role_of(item) == "system"]).decode()
        self._after, self._items = earlier.id, self._items[items:]

    def transcript(self, id: str, completion: Json) -> Transcript:
        items = encode([*self._items, *output_of(id, completion, self.tools)]).decode()
        digests = self._digests(self._translation.messages, items_of(self.body))
        return Transcript(items, self._after, *digests, self._restated)

    def _digests(self, messages: list[Json], items: list[Json]) -> tuple[str, str]:
        """Of a conversation without its system messages, and of those. Its messages may lack some of its items."""
        said = [message for message in messages if role_of(message) != "system"]
        own = [item for item in items if role_of(item) == "user" or item.get("type") in _UNSAID]
        prompt = [(at, message) for at, message in enumerate(messages) if role_of(message) == "system"]
        return _digest([said, own] if self._translation.lost else said), _digest(prompt)


def _digest(data: object) -> str:
    return blake2b(encode(data), digest_size=12).hexdigest()


def _has_a_place(item: Json) -> bool:
    """Clients need not send reasoning back."""
    return item.get("type") != "reasoning"


def _restate(items: list[Json], restated: str) -> list[Json]:
    waiting, place, merged = deque(decode(restated)), 0, []
    for item in (item for item in items if role_of(item) != "system"):
        while waiting and waiting[0][0] <= place:
            merged.append(waiting.popleft()[1])
            place += 1
        merged.append(item)
        if _has_a_place(item):
            place += 1
    return merged + [item for _, item in waiting]


def is_reference(item: Json) -> bool:
    """To an item that whonext wrote. Only a provider can look up one of its own."""
    return "role" not in item and item.get("type") in (None, "item_reference") and episode_of(item) is not None


class Transcripts:
    def __init__(self, team: Team) -> None:
        self._team = team

    def recall(self, previous: str | None, items: list[Json], owner: str | None) -> tuple[list[Json], list[Json]]:
        """The conversation up to that response, and the items with their references filled in. It blocks."""
        turns: list[Transcript] = []
        room = MAX_CHARACTERS
        while previous:
            transcript = self._load(previous, owner, "previous_response_id")
            room = _spend(room, transcript, len(turns))
            turns.append(transcript)
            previous = transcript.after
        known: dict[str, Json] = {}
        for count, item in enumerate(filter(is_reference, items)):
            transcript = self._load(episode_of(item) or "", owner, "input")
            room = _spend(room, transcript, count)
            found = next((each for each in decode(transcript.items) if each.get("id") == item["id"]), None)
            if found is None:
                raise InputError(f"there is no item with the id {item['id']!r:.80}", param="input")
            known[item["id"]] = found
        filled = [known[item["id"]] if is_reference(item) else item for item in items]
        recalled: list[Json] = []
        latest = next((turn for turn in turns if turn.restated is not None), None)
        for turn in reversed(turns):
            if turn is latest and turn.restated is not None:
                recalled = _restate(recalled, turn.restated)
            recalled += decode(turn.items)
        return recalled, filled

    def _load(self, id: str, owner: str | None, param: str) -> Transcript:
        """Another client's response gets the same error as one that doesn't exist."""
        try:
            episode = self._team.episode(id)
        except (UnknownEpisode, InputError):
            episode = None
        if episode is None or episode.owner != owner:
            why = f"this key has no response with the id {id!r:.80}; it may have been pruned"
        elif episode.erased:
            why = f"the text of {id} was removed from the store"
        elif episode.transcript is None:
            why = f"the text of {id} was not stored: store_text is off, or it was not a response made with store on"
        else:
            return episode.transcript
        raise ApiError(400, "previous_response_not_found", f"{why}. {_RESEND}", param)


def _spend(room: int, transcript: Transcript, count: int) -> int:
    if count >= MAX_TURNS or len(transcript.items) > room:
        limits = f"{MAX_TURNS:,} turns or {MAX_CHARACTERS >> 20} MB"
        raise ApiError(400, "context_length_exceeded", f"the stored conversation has more than {limits}", "input")
    return room - len(transcript.items)
