"""Chat chunks as the events that a Responses client reads.

Every item is done only at the end. Chat may interleave its calls' arguments, and gives signed thinking last of all.
"""

from __future__ import annotations

from msgspec.json import encode

from whonext.wire import responses_output as output
from whonext.wire.blocks import Block, Blocks
from whonext.wire.chat import Json, speaks, text_of
from whonext.wire.chat_stream import PULSE
from whonext.wire.errors import TOO_LONG
from whonext.wire.native import NATIVE
from whonext.wire.reasoning import reasoning_in
from whonext.wire.responses_items import item_id
from whonext.wire.responses_tools import Tools

_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete")
# For each kind of item or part that is written bit by bit: its events' name, and the field that holds the text.
_WRITTEN = {
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
    "output_text": ("response.output_text", "text"),
    "refusal": ("response.refusal", "refusal"),
    "summary_text": ("response.reasoning_summary_text", "text"),
}
# For each kind of item that has parts: their field, their events' name, and their index's.
_PARTS = {
    "message": ("content", "response.content_part", "content_index"),
    "reasoning": ("summary", "response.reasoning_summary_part", "summary_index"),
}


class EventWriter:
    """For one response. An agent that has only reasoned may fail, and then another's chunks follow its own."""

    def __init__(self, body: Json, tools: Tools) -> None:
        self._body, self._tools = body, tools
        self._lines: list[bytes] = []
        self._sequence = 0
        self._response: Json = {}  # as it began
        self._items = Blocks()  # by id
        self._offset = 0  # of a provider's output_index
        self._texts: dict[str, Json] = {}  # the delta event of each text that has begun, by its kind
        self._calls: dict[int, Json | None] = {}  # the delta event of each call that is streamed, by its index
        self._passed = False  # a provider's own events are carrying the reply
        self._held: list[Json] = []  # its events, from the start of a message that may turn out to be a refusal

    def take(self) -> bytes:
        """What has been written since the last time."""
        lines, self._lines = self._lines, []
        return b"".join(lines)

    def add(self, chunk: Json) -> None:
        if isinstance(native := chunk.get(NATIVE), list):
            self._passed = self._passed or speaks(chunk)
            for event in self._due(native):
                self._pass(event, chunk["id"])
        elif native is None:
            self._begin(chunk)
            if chunk.get("choices") is PULSE:  # as OpenAI sends; Codex's idle timer takes no note of a comment
                self._write({"type": "keepalive"})
            for choice in chunk.get("choices") or ():
                self._translate(choice.get("delta") or {})

    def finish(self, completion: Json, extra: Json) -> None:
        response = output.response_of(self._body, completion, self._tools)
        self._begin(completion)
        passed = response["output"] if self._passed else []
        for item in () if self._passed else response["output"]:
            self._complete(item)
        blocks = self._items[: self._offset] if self._passed else self._items
        for block in blocks:
            if not block.closed:  # its agent failed, and OpenAI's SDK refuses a response with an unfinished item
                self._close(block, self._abandoned(block))
        response["output"] = [*(block.content for block in blocks), *passed]
        ending = "response.incomplete" if response.get("status") == "incomplete" else "response.completed"
        self._write({"type": ending, "response": response, **extra})

    def fail(self, error: Json) -> None:
        """Some clients read only the failed response, and OpenAI's raise only on an event that has an "error"."""
        code = error["code"] if error["code"] in ("rate_limit_exceeded", TOO_LONG) else "server_error"
        failed = {"status": "failed", "error": {"code": code, "message": error["message"]}}
        self._write({"type": "response.failed", "response": self._response | failed, "error": error})

    def _write(self, event: Json) -> None:
        event["sequence_number"] = self._sequence
        self._sequence += 1
        self._lines.append(b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event)))

    def _begin(self, chunk: Json) -> None:
        if not self._response:
            self._response = output.begun(self._body, chunk)
            self._write({"type": "response.created", "response": self._response})
            self._write({"type": "response.in_progress", "response": self._response})

    def _due(self, events: list[Json]) -> list[Json]:
        """A message is announced once it says something. If its agent failed first, it would stay in the output."""
        due = []
        for event in events:
            if event["type"] == "response.created":
                self._held = []
            self._held.append(event)
            if self._passed or not _opens_message(self._held[0]):
                due += self._held
                self._held = []
        return due

    def _pass(self, event: Json, episode: str) -> None:
        kind, items = event["type"], self._items
        if kind in _OPENINGS:
            self._offset = len(items)
            event["response"] |= output.own_ids(self._body, episode)
            if items or (self._response and kind == "response.created"):  # it would empty the client's copy
                return
            self._response = event["response"]
        elif kind in _ENDINGS:
            return
        elif "output_index" in event:
            index = event["output_index"] = event["output_index"] + self._offset
            if kind == "response.output_item.added":
                items.open(event["item"].get("id"), event["item"], relayed=True)
            elif not self._passed and index < len(items):  # its agent may yet fail
                if kind == "response.output_item.done":
                    items[index].content, items[index].closed = event["item"], True
                elif kind == "response.reasoning_summary_text.delta":
                    items[index].pieces.append(event["delta"])
        self._write(event)

    def _translate(self, delta: Json) -> None:
        episode = self._response["id"]
        if thought := reasoning_in(delta):
            if "summary_text" not in self._texts:
                item = output.reasoning_item(episode, thought, [])
                self._texts["summary_text"] = self._open_part(item, 0, item["summary"][0])
            self._extend(self._texts["summary_text"], thought)
        if delta.get("content"):
            if "output_text" not in self._texts:
                self._texts["output_text"] = self._open_part(output.message_item(episode, []), 0, output.text_part(""))
            self._extend(self._texts["output_text"], text_of(delta))
        for call in delta.get("tool_calls") or ():
            event = self._event_for(call)
            if event is not None and (arguments := (call.get("function") or {}).get("arguments")):
                self._extend(event, arguments)

    def _event_for(self, call: Json) -> Json | None:
        """A custom tool's input is wrapped in JSON, so it waits for the end. So does a call whose name comes late."""
        if (index := call["index"]) not in self._calls:
            number, self._calls[index] = len(self._calls), None
            if (call.get("function") or {}).get("name") and call.get("id"):
                item = output.call_item(self._response["id"], number, call, self._tools)
                where = _where(self._open(item))
                if item["type"] == "function_call":
                    self._calls[index] = {"type": "response.function_call_arguments.delta", **where}
        return self._calls[index]

    def _open(self, item: Json) -> Block:
        """Announce the item, empty, unless that was done."""
        if (block := self._items.by_key.get(item["id"])) is None:
            block = self._items.open(item["id"], item)
            empty: Json = {"encrypted_content": None} if item["type"] == "reasoning" else {"status": "in_progress"}
            if item["type"] in _PARTS:
                empty[_PARTS[item["type"]][0]] = []
            elif item["type"] in _WRITTEN:
                empty[_WRITTEN[item["type"]][1]] = ""
            self._write({"type": "response.output_item.added", "output_index": block.index, "item": item | empty})
        return block

    def _extend(self, event: Json, text: str) -> None:
        self._items[event["output_index"]].pieces.append(text)
        self._write(event | {"delta": text})

    def _close(self, block: Block, item: Json) -> None:
        block.content, block.closed = item, True
        self._write({"type": "response.output_item.done", "output_index": block.index, "item": item})

    def _abandoned(self, block: Block) -> Json:
        """Its reasoning is sealed as ours, since no provider would take it back."""
        if block.content["type"] != "reasoning":
            return block.content | {"status": "incomplete"}
        return output.reasoning_item(self._response["id"], "".join(block.pieces), []) | {"id": block.content.get("id")}

    def _open_part(self, item: Json, index: int, part: Json) -> Json:
        """Gives the event for its deltas."""
        _, events, index_name = _PARTS[item["type"]]
        name, field = _WRITTEN[part["type"]]
        where = _where(self._open(item)) | {index_name: index}
        self._write({"type": f"{events}.added", **where, "part": part | {field: ""}})
        return {"type": f"{name}.delta", **where, **_logprobs(part)}

    def _complete(self, item: Json) -> None:
        item.setdefault("id", item_id("item", self._response["id"], len(self._items)))
        where = _where(block := self._open(item))
        if item["type"] in _WRITTEN and not block.relayed:
            self._complete_text(item, where, bool(block.pieces))
        elif item["type"] in _PARTS and not block.relayed:
            field, events, index_name = _PARTS[item["type"]]
            for index, part in enumerate(item.get(field) or ()):
                if not (begun := bool(block.pieces) and part["type"] in self._texts):
                    self._open_part(item, index, part)
                self._complete_text(part, where | {index_name: index}, begun)
                self._write({"type": f"{events}.done", **where, index_name: index, "part": part})
        if not block.closed:
            self._close(block, item)

    def _complete_text(self, holder: Json, where: Json, streamed: bool) -> None:
        name, field = _WRITTEN[holder["type"]]
        if not streamed:
            self._write({"type": f"{name}.delta", **where, "delta": holder[field], **_logprobs(holder)})
        named = {"name": holder["name"]} if "name" in holder else {}
        self._write({"type": f"{name}.done", **where, field: holder[field], **named, **_logprobs(holder)})


def _opens_message(event: Json) -> bool:
    return bool(event["type"] == "response.output_item.added" and event["item"].get("type") == "message")


def _where(block: Block) -> Json:
    """The fields by which an item's events name it."""
    return {"item_id": block.content["id"], "output_index": block.index}


def _logprobs(part: Json) -> Json:
    return {"logprobs": []} if part["type"] == "output_text" else {}
