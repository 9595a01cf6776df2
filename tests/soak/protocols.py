"""A client's side of each API that the gateway serves: a request, its reply, and the next round of a tool loop."""

import json
import re
from typing import ClassVar, NamedTuple

TOOL, SCHEMA = "look", {"type": "object", "properties": {}}
LABELS = ("billing", "shipping")
PROSE = tuple(
    f"I am sorry about the lamp. We will send you a new shade {when}, at no charge." for when in ("soon", "now")
)
_CALL_ID = re.compile(rb'id": ?"((?:call|toolu)_\w+)"')


class Reply(NamedTuple):
    id: str
    text: str
    call: str | None  # the id of its tool call
    agent: str
    site: str | None


class Chat:
    path, limit, turns = "/v1/chat/completions", "max_tokens", "messages"
    tool: ClassVar = {"type": "function", "function": {"name": TOOL, "parameters": SCHEMA}}

    def instructed(self, body, system):
        return {"messages": [{"role": "system", "content": system}, *body["messages"]]}

    def text(self, whole):
        return whole["choices"][0]["message"]["content"]

    def delta(self, event):
        return event["choices"][0]["delta"].get("content")

    def is_last(self, event):
        return event == "[DONE]"

    def going_on(self, body, reply, result):
        call = {"id": reply.call, "type": "function", "function": {"name": TOOL, "arguments": "{}"}}
        said = {"role": "assistant", "content": reply.text, "tool_calls": [call]}
        return {"messages": [*body["messages"], said, {"role": "tool", "tool_call_id": reply.call, "content": result}]}


class Messages:
    path, limit, turns = "/v1/messages", "max_tokens", "messages"
    tool: ClassVar = {"name": TOOL, "input_schema": SCHEMA}

    def instructed(self, _body, system):
        return {"system": system}

    def text(self, whole):
        return whole["content"][0]["text"]

    def delta(self, event):
        return event.get("delta", {}).get("text")

    def is_last(self, event):
        return event["type"] == "message_stop"

    def going_on(self, body, reply, result):
        said = [{"type": "text", "text": reply.text}, {"type": "tool_use", "id": reply.call, "name": TOOL, "input": {}}]
        heard = [{"type": "tool_result", "tool_use_id": reply.call, "content": result}]
        turns = [{"role": "assistant", "content": said}, {"role": "user", "content": heard}]
        return {"messages": body["messages"] + turns}


class Responses:
    path, limit, turns = "/v1/responses", "max_output_tokens", "input"
    tool: ClassVar = {"type": "function", "name": TOOL, "parameters": SCHEMA}

    def instructed(self, _body, system):
        return {"instructions": system}

    def text(self, whole):
        return whole["output"][0]["content"][0]["text"]

    def delta(self, event):
        return event["delta"] if event["type"] == "response.output_text.delta" else None

    def is_last(self, event):
        return event["type"] == "response.completed"

    def going_on(self, _body, reply, result):
        """The gateway keeps the conversation, and any worker must find it."""
        output = {"type": "function_call_output", "call_id": reply.call, "output": result}
        return {"previous_response_id": reply.id, "input": [output]}


APIS = {"chat": Chat(), "messages": Messages(), "responses": Responses()}


def read(api, stream, answer):
    """How the request ended, and the reply if that was with a whole one."""
    if answer.status != 200:
        error = answer.json["error"]  # Anthropic's errors have no code
        by_status = {500: "internal_error", 503: "store_unavailable"}
        return error.get("code") or by_status.get(answer.status, error["type"]), None
    if stream:
        lines = re.findall(r"(?m)^data: (.*)", answer.body.decode())
        *events, last = (line if line == "[DONE]" else json.loads(line) for line in lines)
        if not api.is_last(last):
            assert last.get("response", last)["error"], "a broken stream must end in an error"
            return "broken", None
        text = "".join(api.delta(event) or "" for event in events)
    else:
        text = api.text(answer.json)
    is_whole = text in (*LABELS, *PROSE) or text[:-2] == "After some thought I make it "
    assert is_whole, "half a reply was passed off as a whole one"
    call = _CALL_ID.search(answer.body)
    id, agent, site = (answer.headers[f"x-whonext-{name}"] for name in ("episode", "agent", "site"))
    return "ok", Reply(id, text, call and call[1].decode(), agent, site)
