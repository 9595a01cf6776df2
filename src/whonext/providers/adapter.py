"""Fits a chat request to one model's quirks: those that `quirks.py` lists, and those that its refusals have shown.

- System messages before the first reply are joined, and later ones are sent in place as the user's text.
- A message between a tool call and its result moves after the result.
- Where a user's message may not follow a result, as at Mistral, the reply "Done." goes between them.
- An output limit that overflows the context window becomes the room that is left, if that is 1,024 tokens or more.

A conversation is adapted alike in every turn, so that its prompt cache holds.
"""

from __future__ import annotations

import logging
import re
import time
from dataclasses import replace
from typing import NamedTuple

from whonext.core.errors import CallFailed
from whonext.core.task import Native
from whonext.providers import quirks as known
from whonext.providers.carried import CarriedFields
from whonext.providers.output_limits import stated_limit
from whonext.providers.quirks import EFFORTS, SAMPLING, Quirk
from whonext.wire import cache_markers, call_ids, tool_names, turn_order
from whonext.wire.billing_line import without_billing_line
from whonext.wire.chat import Json, is_prewarm
from whonext.wire.native import NATIVE
from whonext.wire.tool_schemas import has_union, without_union

log = logging.getLogger("whonext")

REMEMBERED_SECONDS = 3600  # a refusal is free, so a server that has changed, or was misread, is soon asked again
_OF_EARLIER_TURNS: tuple[Quirk, ...] = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
_BY_KIND = ("sampling", "stop", "forced_tool_choice", "effort")  # the others hold for every request
_NEED_TRANSLATION = frozenset(known.FORMS.keys() - {"plain_call_ids"})  # a pass-through's ids suit its protocol
_CANT_WARM = "it can't warm its cache without replying"

Kind = tuple[object, ...]


class Api(NamedTuple):
    """What a wire format takes, whichever model is behind it."""

    tool_names: re.Pattern[str]
    call_ids: call_ids.IdForm | None
    markers: tuple[str, ...]  # its fields for cache markers


class Fitted(NamedTuple):
    request: Json
    quirks: frozenset[Quirk]
    aliases: dict[str, str]  # of tools, by the client's name


def kind_of(request: Json) -> Kind:
    """Some servers refuse a field only beside one of these."""
    parts = any(isinstance(message.get("content"), list) for message in request.get("messages", ()))
    effort = request.get("reasoning_effort")
    flags = (bool(request.get(key)) for key in ("tools", "response_format", "thinking"))
    return (*flags, parts, effort if effort in EFFORTS else bool(effort))


class Adapter:
    """A request that is passed through natively keeps the client's own options, and so the provider's own error."""

    def __init__(self, provider: str, name: str, host: str) -> None:
        rules = known.rules_for(provider, name, host)
        self._name = name
        self._listed = {effort: frozenset(known.quirks_of(rules, effort)) for effort in (None, *EFFORTS)}
        self._efforts = known.efforts_taken(name)
        self._learned: dict[Kind, dict[Quirk, float]] = {}  # until when
        self._most_output = (0, 0.0)  # tokens, and until when
        self.lessons = 0  # how often it has learned something
        self.carried = CarriedFields()

    def quirks(self, request: Json) -> frozenset[Quirk]:
        quirks = self._listed_for(request)
        if self._learned:
            now = time.monotonic()
            for kind in ((), kind_of(request)):
                quirks = quirks.union(quirk for quirk, end in list(self._learned.get(kind, {}).items()) if now < end)
        return quirks

    def unfit(self, request: Json, quirks: frozenset[Quirk]) -> str | None:
        """What the model refuses, and the reply would not be the same without."""
        if (native := request.get(NATIVE)) is not None:
            return _CANT_WARM if "cache_markers" in quirks and is_prewarm(native.body) else None
        if is_prewarm(request):
            return _CANT_WARM
        if "stop" in quirks and _has(request, "stop"):
            return "it does not take stop sequences"
        if "forced_tool_choice" in quirks and _has(request, "forced_tool_choice"):
            return "it does not take a tool_choice that forces a call"
        if "schema_union" in quirks and any(has_union(t) and t["function"].get("strict") for t in _tools(request)):
            return "it does not take a strict tool with anyOf, oneOf or allOf at the top of its schema"
        return None

    def fitted(self, request: Json, api: Api) -> Fitted:
        """It depends only on the request and the quirks, so a conversation begins alike in every turn."""
        quirks = self.quirks(request)
        request = _translated_if_needed(request, quirks)
        if why := self.unfit(request, quirks):
            raise CallFailed("unfit", why)
        if NATIVE in request:
            return Fitted(request | {NATIVE: self._passed(request, quirks)}, quirks, {})
        request = self._with_options(request, quirks)
        request["messages"] = self._with_reasoning(request["messages"], quirks)
        request = cache_markers.with_markers_in(request, marker_field(quirks, api))
        request["messages"] = _in_form(request["messages"], quirks, api)
        names = tool_names.PLAIN_NAMES if "plain_tool_names" in quirks else api.tool_names
        if aliases := tool_names.aliases_for(request, names):
            request = tool_names.with_aliases(request, aliases)
        return Fitted(request, quirks, aliases)

    def within_its_limit(self, limit: int | None) -> int | None:
        most, until = self._most_output
        return min(limit, most) if limit and most and time.monotonic() < until else limit

    def _with_options(self, request: Json, quirks: frozenset[Quirk]) -> Json:
        left_out = [*(SAMPLING if "sampling" in quirks else ()), *(["stop"] if "stop" in quirks else ())]
        fitted = {key: value for key, value in request.items() if key not in left_out}
        if "effort" in quirks:
            fitted.pop("reasoning_effort", None)
        elif effort := self.effort(request):
            fitted["reasoning_effort"] = effort
        if "schema_union" in quirks and _has(request, "schema_union"):
            fitted["tools"] = [without_union(tool) if has_union(tool) else tool for tool in _tools(request)]
        return fitted

    def _with_reasoning(self, messages: list[Json], quirks: frozenset[Quirk]) -> list[Json]:
        if "signed_thinking" in quirks:
            messages = self.carried.with_signed_thinking(messages)
        if "own_reasoning" in quirks or "thought_signature" in quirks:
            messages = self.carried.restored(messages, quirks)
        if refused := quirks.intersection(_OF_EARLIER_TURNS):
            messages = [_without(message, refused) for message in messages]
        return messages

    def _passed(self, request: Json, quirks: frozenset[Quirk]) -> Native:
        """The agent's settings are no part of what the client sent, so the client can't allow for them."""
        native: Native = request[NATIVE]
        body = native.body
        if native.effort and "sampling" in quirks - self._listed["none"]:  # refused only because it reasons
            body = {key: value for key, value in body.items() if key not in SAMPLING}
        if "cache_markers" in quirks:
            body = cache_markers.without_markers(body)
            body.pop(cache_markers.OPTIONS, None)
        if "billing_line" in quirks and body.get("system"):
            body = body | {"system": without_billing_line(body["system"])}
        effort = self.effort(request) if native.effort and "effort" not in quirks else None
        return replace(
            native, body=body, effort=effort, temperature=None if "sampling" in quirks else native.temperature
        )

    def learn(self, request: Json, limit: int | None, failed: CallFailed, started: float) -> bool:
        """Whether the refusal names a rule that the call, begun at that monotonic time, did not allow for."""
        words = f"{str(failed).partition(': HTTP ')[2]} '{failed.param or ''}'"
        if failed.status not in (400, 404, 422, 500):
            return False
        named = {quirk for quirk in _named(known.FORMS, words) if _has(request, quirk)}
        if not named and failed.status in (400, 422):
            if limit and (most := stated_limit(words, str(request))) and most < limit:
                return self._learn_limit(most, failed, started)
            if failed.failure == "rejected":
                named = _refused_fields(request, words)
        quirks = self.quirks(request)
        if "markers_for_sure" in quirks:
            named.discard("cache_markers")
        if (native := _translated_if_needed(request, quirks).get(NATIVE)) is not None:
            named &= _learned_on_pass_through(native)
        now, is_new = time.monotonic(), False
        for quirk in named - self._listed_for(request):
            learned = self._learned.setdefault(kind_of(request) if quirk in _BY_KIND else (), {})
            if learned.get(quirk, 0.0) <= now:
                learned[quirk] = now + REMEMBERED_SECONDS
                self._note(quirk, failed)
            is_new |= learned[quirk] > started + REMEMBERED_SECONDS  # perhaps by another call, since this one began
        return is_new

    def _learn_limit(self, most: int, failed: CallFailed, started: float) -> bool:
        if self.within_its_limit(most + 1) == most + 1:
            self._most_output = (most, time.monotonic() + REMEMBERED_SECONDS)
            self._note("output", failed)
        return self._most_output[1] > started + REMEMBERED_SECONDS

    def _note(self, subject: str, failed: CallFailed) -> None:
        self.lessons += 1
        log.warning("Requests to %r now allow for its rule on %s. It said: %r", self._name, subject, str(failed))

    def _listed_for(self, request: Json) -> frozenset[Quirk]:
        effort = self.effort(request)
        return self._listed[effort if effort is None or effort in EFFORTS else "medium"]

    def effort(self, request: Json) -> str | None:
        """The nearest that the model takes: the next one up, or else its highest."""
        effort: str | None = request.get("reasoning_effort")
        if effort not in EFFORTS:
            return effort
        return next((each for each in EFFORTS[EFFORTS.index(effort) :] if each in self._efforts), self._efforts[-1])


def marker_field(quirks: frozenset[Quirk], api: Api) -> str | None:
    """A relay whose API lacks its model's own field converts the other."""
    taken = [field for field in cache_markers.MARKER_FIELDS if field in quirks]
    if not taken or "cache_markers" in quirks:
        return None
    return next((field for field in taken if field in api.markers), api.markers[0])


def _in_form(messages: list[Json], quirks: frozenset[Quirk], api: Api) -> list[Json]:
    messages = turn_order.with_results_after_calls(messages)
    if "second_system_message" in quirks:
        messages = turn_order.with_one_system_message(messages)
    if "user_after_result" in quirks:
        messages = turn_order.with_replies_after_results(messages)
    form = api.call_ids
    if "nine_character_ids" in quirks:
        form = call_ids.NINE_CHARACTER_IDS
    elif "plain_call_ids" in quirks:
        form = call_ids.PLAIN_IDS
    return messages if form is None else call_ids.with_call_ids(messages, form)


def _translated_if_needed(request: Json, quirks: frozenset[Quirk]) -> Json:
    """Only a chat request can be given another form, so one whose form the server refuses is not passed through."""
    native = request.get(NATIVE)
    if native is None or native.lost or not any(_has(request, each) for each in quirks & _NEED_TRANSLATION):
        return request
    thinking = {"thinking": native.body["thinking"]} if native.body.get("thinking") else {}
    return {key: value for key, value in request.items() if key != NATIVE} | thinking


def _learned_on_pass_through(native: Native) -> frozenset[Quirk]:
    """The rules on what whonext adds or can translate."""
    quirks: set[Quirk] = {"cache_markers"}
    if native.temperature is not None:
        quirks.add("sampling")
    if native.effort:
        quirks.add("effort")
    return frozenset(quirks if native.lost else quirks | _NEED_TRANSLATION)


def _named(patterns: dict[Quirk, str], words: str) -> set[Quirk]:
    return {quirk for quirk, pattern in patterns.items() if re.search(pattern, words, re.IGNORECASE)}


def _refused_fields(request: Json, words: str) -> set[Quirk]:
    if (needed := _named(known.NEEDS, words)) or not known.REFUSES.search(words):
        return needed
    named = {quirk for quirk in _named(known.NAMED, words) if _has(request, quirk)}
    if known.BAD_VALUE.search(words):
        named.difference_update((*_BY_KIND, "cache_markers"))
    if len(named) > 1:  # "not with this effort" refuses the other field
        named.discard("effort")
    return named


def _tools(request: Json) -> list[Json]:
    return request.get("tools") or []


def _has(request: Json, quirk: Quirk) -> bool:
    """Whether the request holds what a model with this quirk refuses."""
    match quirk:
        case "sampling":
            return any(request.get(key) is not None for key in SAMPLING)
        case "stop":
            return bool(request.get("stop"))
        case "effort":
            return request.get("reasoning_effort") in EFFORTS
        case "forced_tool_choice":
            choice = request.get("tool_choice")
            if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
                choice = choice["allowed_tools"].get("mode")
            return bool(_tools(request)) and choice not in (None, "auto", "none")
        case "schema_union":
            return any(map(has_union, _tools(request)))
        case "stream_options" | "max_tokens" | "extra_content":  # whonext may add these
            return True
        case "cache_markers":
            body = request[NATIVE].body if NATIVE in request else request
            return cache_markers.has_markers(body) or cache_markers.OPTIONS in body
        case "second_system_message":
            ours = NATIVE in request and request[NATIVE].instructions  # which join the client's system prompt
            return any(each["role"] in turn_order.SYSTEM_ROLES for each in request["messages"][2 if ours else 1 :])
        case "user_after_result":
            messages = turn_order.with_results_after_calls(request["messages"])
            return turn_order.with_replies_after_results(messages) != messages
        case "plain_tool_names":
            return bool(tool_names.aliases_for(request, tool_names.PLAIN_NAMES))
        case "plain_call_ids" | "nine_character_ids":
            form = call_ids.PLAIN_IDS if quirk == "plain_call_ids" else call_ids.NINE_CHARACTER_IDS
            return bool(call_ids.with_call_ids(request["messages"], form) != request["messages"])
    return any(quirk in part for turn in request["messages"] for part in (turn, *(turn.get("tool_calls") or ())))


def _without(message: Json, fields: frozenset[Quirk]) -> Json:
    kept = {key: value for key, value in message.items() if key not in fields}
    if kept.get("tool_calls"):
        kept["tool_calls"] = [_without(call, fields) for call in kept["tool_calls"]]
    return kept
