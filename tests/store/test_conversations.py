"""A conversation's storage grows with its length, and what is stored in parts is read back whole."""

import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fakes.provider import Turn
from tests.rollouts.writers import GOOD, App
from tests.server.gateways import CHAT, OnThread, gpt
from tests.server.responding import RESPONSES, sol
from tests.stage import agent
from whonext import Team, prune
from whonext.core.records import Shadow
from whonext.learning.conversations import GAP, conversation_of, packed
from whonext.learning.feedback import load_episode

TURNS, WORDS = 24, "word " * 1000


def size(team):
    return team.store.database.read("SELECT sum(length(body)) FROM log")[0][0]


def system(turn, role="system"):
    return {"role": role, "content": f"This is turn {'i' * turn}."}


REQUESTS = {
    "instructions": lambda said, turn: (RESPONSES, {"input": said, "instructions": system(turn)["content"]}),
    "first item": lambda said, turn: (RESPONSES, {"input": [system(turn, "developer"), *said]}),
    "late item": lambda said, turn: (RESPONSES, {"input": [system(0), *said[:-1], system(turn), said[-1]]}),
    "provider's tool": lambda said, turn: (
        RESPONSES,
        {"input": [system(turn), *said], "tools": [{"type": "web_search"}]},
    ),
    "chat": lambda said, turn: (CHAT, {"messages": [system(turn), *said]}),
    "messages": lambda said, turn: ("/v1/messages", {"messages": said, "system": f"Turn {turn}", "max_tokens": 99}),
}


@pytest.mark.parametrize("kind", REQUESTS)
def test_a_conversation_whose_instructions_change_is_stored_once(kind, path, fake):
    fake.respond = lambda request: Turn(f"Reply {len(fake.requests)}")
    served, said = OnThread(Team([(sol if kind == "provider's tool" else gpt)(fake)], store=path)), []
    try:
        for turn in range(TURNS):
            said.append({"role": "user", "content": f"{turn} {WORDS}"})
            url, body = REQUESTS[kind](said, turn)
            answer = served.send(url, {"model": "whonext", **body})
            assert answer.status == 200, answer.body
            said.append({"role": "assistant", "content": f"Reply {len(fake.requests)}"})
        assert size(served.team) < 2.5 * TURNS * len(WORDS)
        if url == RESPONSES:
            more = {"input": "And?", "previous_response_id": answer.json["id"]}
            assert served.send(url, {"model": "whonext", **body, **more}).status == 200
            sent, recalled = (turns_in(request.body) for request in fake.requests[-2:])
            assert recalled == [*sent, ("assistant", f"Reply {TURNS}"), ("user", "And?")]
    finally:
        served.stop()


def turns_in(body):
    items = body.get("messages") or body["input"]
    return [(x["role"], x["content"] if isinstance(x["content"], str) else x["content"][0]["text"]) for x in items]


def test_review_has_each_turn_whole_and_stores_it_once(path):
    app = App({"large": GOOD, "small": GOOD}, store=path)
    app.play(200, until=lambda: app.team.review(1))
    before, said, sent = size(app.team), [], {}
    for turn in range(TURNS):
        said.append({"role": "user", "content": f"{WORDS}See to case {1000 + turn}"})
        messages = [system(turn), *said]
        sent[app.send(messages).id] = [system(turn), *said]
        said.append(messages[-1])
        app.clock.now += 60
    assert size(app.team) - before < 3 * TURNS * len(WORDS)  # as the task, and in the conversation
    offered = {item.id: [*item.messages] for item in app.team.review(500) if item.id in sent}
    assert len(offered) > 5
    assert offered == {id: sent[id] for id in offered}

    prune(path, timedelta(seconds=90), clock=app.clock)
    *_, last = sent
    messages = conversation_of(app.team.store, load_episode(app.team.store, last))
    assert messages == [sent[last][0], *[GAP] * (2 * TURNS - 3), *sent[last][-2:]]


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=12), min_size=1, max_size=5))
def test_any_edits_between_turns_are_read_back(turns):
    with Team([agent("a")], store=":memory:") as team:
        after, earlier = None, []
        for numbers in turns:
            id, messages = team.run("x", "work").id, [{"role": "user", "content": str(each)} for each in numbers]
            kept = packed(messages, earlier)
            team.store.append(Shadow(member=team.name, time=0.0, id=id, steps=(), messages=kept, after=after))
            assert conversation_of(team.store, load_episode(team.store, id)) == messages
            assert not [part for part in json.loads(kept) if part in earlier]
            after, earlier = id, messages
