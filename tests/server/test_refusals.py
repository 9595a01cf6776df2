"""A model's refusal goes to the next agent, and reaches the client only if there is none."""

import asyncio
import json
from dataclasses import replace

import pytest

from tests.fakes.provider import Turn
from tests.fakes.responses import ResponsesReply, _written
from tests.server.gateways import MESSAGES, claude, gpt
from tests.server.sdks import CLIENTS, KINDS, chat
from whonext import Team
from whonext.wire import sse

NO = "I can't help with that."
PROVIDERS = {"gpt": "openai", "sol": "openai-responses"}


class Refusing(ResponsesReply):
    def _items(self):
        message = {"type": "message", "id": "msg_0", "role": "assistant", "status": "completed"}
        return [*super()._items(), message | {"content": [{"type": "refusal", "refusal": NO}]}]

    def _inner(self, item):
        if item["type"] != "message":
            return super()._inner(item)
        opened = {"type": "response.content_part.added", "part": {"type": "refusal", "refusal": ""}, "content_index": 0}
        return [opened, *_written("refusal", "refusal", NO, {"content_index": 0})]


def refusing(thinking=""):
    def respond(request):
        turn = Turn("", refusal=NO, thinking=thinking)
        if request.model == "spare":
            return Turn()
        if request.path != "/v1/responses":
            return turn
        reply = Refusing(turn, request.body, 5, 0)
        return Turn(body=b"".join(reply.events()) if request.body.get("stream") else reply.whole())

    return respond


def every_way():
    return [(client, stream) for client in CLIENTS for stream in (False, True)]


@pytest.mark.parametrize("thinking", ["", "Better not."])
@pytest.mark.parametrize("kind", KINDS)
def test_a_refusal_fails_over_is_paid_for_and_puts_no_agent_out(serve, fake, kind, thinking):
    fake.respond = refusing(thinking)
    served = serve(KINDS[kind](fake), gpt(fake, "spare"), policy=f"fixed:{kind}")
    for client, stream in every_way():
        told = client(served, stream)
        refused, answered = served.team.episode(told.id).steps
        assert told[1:] == ("It is 42.", ""), (client, stream)
        assert (refused.agent, bool(refused.failure), refused.cost > 0, answered.agent) == (kind, True, True, "spare")


@pytest.mark.parametrize("thinking", ["", "Better not."])
@pytest.mark.parametrize("spare", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_with_no_other_reply_the_client_gets_the_refusal(serve, fake, kind, spare, thinking):
    fake.respond = lambda request: Turn(status=400) if request.model == "spare" else refusing(thinking)(request)
    served = serve(KINDS[kind](fake), *([gpt(fake, "spare")] if spare else []), policy=f"fixed:{kind}")
    for client, stream in every_way():
        assert client(served, stream)[1:] == ("", NO), (client, stream)


@pytest.mark.parametrize("spare", [None, "gpt", "sol"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_refusal_after_long_thought_leaves_nothing_in_the_next_reply(serve, fake, monkeypatch, kind, spare):
    monkeypatch.setattr(sse, "LONGEST_SILENCE", 0.0001)
    fake.respond = refusing()
    spares = [replace(KINDS[spare](fake), name="spare", model=f"{PROVIDERS[spare]}:spare")] if spare else []
    served = serve(KINDS[kind](fake), *spares, policy=f"fixed:{kind}")
    for client in CLIENTS:
        assert client(served, True)[1:] == (("It is 42.", "") if spare else ("", NO)), client


def test_a_refusal_after_some_text_fails_over_unless_the_client_has_that_text(serve, fake):
    fake.respond = lambda request: Turn() if request.model == "spare" else Turn("First, take", refusal=NO)
    served = serve(claude(fake), gpt(fake, "spare"), policy="fixed:claude")
    assert chat(served, False)[1:] == ("It is 42.", "")
    assert chat(served, True)[1:] == ("First, take", NO)
    assert [each.model for each in fake.requests] == ["claude", "spare", "claude"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("finish", "said"), [("content_filter", {"content": "First"}), ("content_filter: PROHIBITED_CONTENT", None)]
)
def test_a_content_filters_stop_is_a_refusal(fake, stream, finish, said):
    async def ignore(agent, chunk):
        assert agent == "spare"

    body = {"choices": [{"finish_reason": finish} | ({"delta" if stream else "message": said} if said else {})]}
    filtered = Turn(body=f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n".encode() if stream else body)
    fake.respond = lambda request: Turn() if request.model == "spare" else filtered
    team = Team([gpt(fake), gpt(fake, "spare")], store=":memory:", policy="fixed:gpt")
    for _ in range(5):
        result = asyncio.run(team.achat({"messages": MESSAGES}, on_chunk=ignore if stream else None))
        assert [step.failure for step in result.steps] == ["refusal", None]


def test_refusals_that_are_in_flight_together_put_no_agent_out(fake):
    async def together():
        await asyncio.gather(*(team.achat({"messages": MESSAGES}) for _ in range(4)))

    def respond(request):
        if request.model == "gpt":
            return Turn("", refusal=NO)
        if sum(each.model == "spare" for each in fake.requests) == 4:
            fake.release()
        return Turn(hold=True)

    fake.respond = respond
    team = Team([gpt(fake), gpt(fake, "spare")], store=":memory:", policy="fixed:gpt")
    asyncio.run(together())
    assert not any("passed over" in problem for problem in team.health()["problems"])
