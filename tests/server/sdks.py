"""One question through each protocol's own SDK, whose stream helpers check that the events add up."""

from typing import NamedTuple

import anthropic

from tests.server.gateways import ASK, claude, gpt
from tests.server.responding import QUESTION, sol

KINDS = {"gpt": gpt, "claude": claude, "sol": sol}


class Told(NamedTuple):
    id: str
    text: str
    refusal: str


def chat(served, stream):
    with served.client() as client:
        if not stream:
            reply = client.chat.completions.create(**ASK)
        else:
            with client.chat.completions.stream(**ASK) as events:
                reply = events.until_done().current_completion_snapshot
    message = reply.choices[0].message
    assert message.role == "assistant"
    return Told(reply.id, message.content or "", message.refusal or "")


def messages(served, stream):
    with anthropic.Anthropic(base_url=served.url.removesuffix("/v1"), api_key="unused", max_retries=0) as client:
        if not stream:
            reply = client.messages.create(**ASK, max_tokens=100)
        else:
            with client.messages.stream(**ASK, max_tokens=100) as events:
                reply = events.get_final_message()
    text = "".join(block.text for block in reply.content if block.type == "text")
    if reply.stop_reason != "refusal":
        return Told(reply.id, text, "")
    return Told(reply.id, "", reply.stop_details.explanation if reply.stop_details else text)


def responses(served, stream):
    with served.client() as client:
        if not stream:
            reply = client.responses.create(**QUESTION)
        else:
            with client.responses.stream(**QUESTION) as events:
                seen = list(events)
            reply = seen[-1].response
            done = sorted((each.output_index, each.item.id) for each in seen if each.type.endswith("output_item.done"))
            assert done == [*enumerate(item.id for item in reply.output)]
    assert all(item.content for item in reply.output if item.type == "message")
    parts = [part for item in reply.output if item.type == "message" for part in item.content]
    return Told(reply.id, reply.output_text, "".join(part.refusal for part in parts if part.type == "refusal"))


CLIENTS = (chat, messages, responses)
