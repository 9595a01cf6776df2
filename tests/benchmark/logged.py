"""Calls as a log's reader gives them."""

import random
from dataclasses import replace

from tests.sites.apps import chat, sentence, tools
from whonext.datasets.logs.calls import LoggedCall
from whonext.providers.prices import Tokens

PROMPTS = {
    "classify": "Classify the message from our customer. Reply with one word.",
    "summarise": "Summarise the complaint for a manager who has little time.",
    "translate": "Translate the letter into plain French, and add nothing.",
}
AGENT = "Look up the order with your tools before answering."


def call(system, user, model="large", said="ok", request=None, **fields):
    reply = {"choices": [{"message": {"role": "assistant", "content": said}}]}
    fields = {"line": 1, "reply": reply, "tokens": Tokens(90, 10), "cost": 0.01} | fields
    return LoggedCall(request=chat(system, user, model=model) | (request or {}), **fields)


def calls(system, count, seed=0, **fields):
    rng = random.Random(f"{system} {seed}")
    return [call(system, sentence(rng), **fields) for _ in range(count)]


def loop(user, name, rounds=3, system=lambda _number: AGENT, beside=()):
    """`beside` are messages that go with each result."""
    history = []
    for number in range(rounds):
        first = call(system(number), user, request={"tools": tools("find")}, metadata={"loop": name})
        used = {"id": f"{name}-{number}", "type": "function", "function": {"name": "find", "arguments": "{}"}}
        message = {"role": "assistant", "content": None, "tool_calls": [used]}
        reply = first.reply if number == rounds - 1 else {"choices": [{"message": message}]}
        yield replace(first, request=first.request | {"messages": first.request["messages"] + history}, reply=reply)
        history = [*history, message, {"role": "tool", "tool_call_id": used["id"], "content": "found"}, *beside]
