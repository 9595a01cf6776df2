"""What a request holds, but for its model. Each shape takes a path, and the words that set the request apart."""

import json
import random
from functools import cache

from benchmarks.proxies.wire import MESSAGES, RESPONSES

TOOLS = 40
ROUNDS = 95  # of a tool call and its result, which bring a conversation to 400 kB

_INSTRUCTIONS = "You are a coding agent. Read the files that you need, make the change, and run the tests.\n" * 100
_TASK = {"role": "user", "content": "Find out why the invoice total differs from the order, and fix it."}
_DESCRIPTION = "Works on one file of the repository, and returns the lines that it read or changed. " * 6
_SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "description": "Relative to the root of the repository."},
        "start": {"type": "integer", "description": "The first line, counted from 1."},
        "count": {"type": "integer", "description": "How many lines."},
    },
    "required": ["path"],
}
_FUNCTION = 'def total_{0}(order):\n    return sum(line["price"] * line["count"] for line in order.lines[{1}:])\n\n'


def short(path, words):
    turns = [{"role": "user", "content": words}]
    if path == RESPONSES:
        return {"input": turns}
    return {"messages": turns, "max_tokens": 100} if path == MESSAGES else {"messages": turns}


def stream(path, words):
    return short(path, words) | {"stream": True, "max_tokens": 1000}


def conversation(path, words):
    """A coding agent's, where only the last tool result is new."""
    start = _conversation_so_far(path)
    return start | {"messages": [*start["messages"], *_round(path, ROUNDS, words)]}


@cache
def _conversation_so_far(path):
    files = ["".join(_FUNCTION.format(number, line) for line in range(34)) for number in range(ROUNDS)]
    turns = [_TASK, *(turn for number, file in enumerate(files) for turn in _round(path, number, file))]
    named = [{"name": f"tool_{number}", "description": _DESCRIPTION} for number in range(TOOLS)]
    if path == MESSAGES:
        tools = [each | {"input_schema": _SCHEMA} for each in named]
        return {"system": _INSTRUCTIONS, "messages": turns, "tools": tools, "max_tokens": 1000}
    tools = [{"type": "function", "function": each | {"parameters": _SCHEMA}} for each in named]
    return {"messages": [{"role": "system", "content": _INSTRUCTIONS}, *turns], "tools": tools, "max_tokens": 1000}


def _round(path, number, result):
    id = f"call_{random.Random(number).randbytes(12).hex()}"  # as long as OpenAI's and Anthropic's
    name, arguments = f"tool_{number % TOOLS}", {"path": f"billing/part_{number}.py"}
    if path == MESSAGES:
        return [
            {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": name, "input": arguments}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]},
        ]
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": result},
    ]
