"""What a client is told when no reply can be given."""

import threading

import openai
import pytest

from tests.fakes.provider import Turn
from tests.server.gateways import ASK, CHAT, gpt
from whonext import Agent
from whonext.core.errors import CallFailed, StoreError, TaskFailed
from whonext.server.statuses import refusal_for
from whonext.store.sqlite import Sqlite

REJECTED, DOWN = Turn(status=400, error="temperature is too high"), Turn(status=503)
TOO_LONG = Turn(status=400, error="past the maximum context length")


@pytest.mark.parametrize(
    ("first", "second", "error"),
    [
        (REJECTED, REJECTED, (400, "upstream_rejected")),
        (TOO_LONG, TOO_LONG, (400, "context_length_exceeded")),
        (TOO_LONG, DOWN, (502, "upstream_failed")),
        (DOWN, REJECTED, (502, "upstream_failed")),
        (Turn(status=401), Turn(status=404), (502, "upstream_denied")),
        (Turn(status=504), Turn(status=504), (504, "upstream_timeout")),
    ],
)
def test_the_status_follows_the_most_hopeful_failure(serve, fake, first, second, error):
    fake.respond = lambda request: {"a": first, "b": second}[request.model]
    served = serve(gpt(fake, "a"), gpt(fake, "b"))
    answer = served.send(CHAT, ASK | {"stream": True})
    assert answer.error == error
    assert served.send(f"/v1/episodes/{answer.headers['x-whonext-episode']}").json["agent"] is None


def test_empty_replies_that_could_not_be_returned_are_named():
    error = TaskFailed("no reply")
    error.failures = {"a": CallFailed("empty", "its reply was empty")}
    refusal = refusal_for(error)
    assert (refusal.status, refusal.code) == (502, "upstream_empty")


def test_a_rate_limit_gives_the_shortest_wait_also_while_agents_rest(serve, fake):
    fake.respond = lambda request: Turn(status=429, headers={"Retry-After": {"a": "900", "b": "300"}[request.model]})
    served = serve(gpt(fake, "a"), gpt(fake, "b"), clock=lambda: 1e9)
    for _ in range(2):
        answer = served.send(CHAT, ASK)
        assert (answer.error, answer.headers["retry-after"]) == ((429, "rate_limit_exceeded"), "300")
    assert len(fake.requests) == 2


def test_a_request_that_no_agent_can_take_costs_nothing(serve, fake):
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert serve(gpt(fake, supports_tools=False)).send(CHAT, ASK | {"tools": tools}).error == (400, "no_agent_fits")
    assert fake.requests == []


def test_a_spent_cap_is_429_until_midnight(serve):
    served = serve(Agent("a", call=lambda _: "42", typical_cost=1, max_cost=1), daily_cap=1.5, clock=lambda: 1e9)
    assert served.send(CHAT, ASK).status == 200
    answer = served.send(CHAT, ASK)
    assert (answer.error, answer.headers["x-should-retry"]) == ((429, "daily_cap_exceeded"), "false")
    assert 0 < int(answer.headers["retry-after"]) <= 86_400


def test_a_request_too_dear_for_one_task_is_the_clients_to_change(serve, fake):
    assert serve(gpt(fake), max_task_cost=1e-9).send(CHAT, ASK).error == (400, "max_task_cost_exceeded")


def test_a_clients_retries_do_not_repeat_side_effects(serve):
    sent = []

    def send_mail(task):
        sent.append(task.text)
        raise RuntimeError("no receipt")

    client = serve(Agent("mailer", call=send_mail, side_effects=True, typical_cost=0)).client(max_retries=2)
    with pytest.raises(openai.InternalServerError):
        client.chat.completions.create(**ASK)
    assert len(sent) == 1


def test_a_retry_after_the_clients_own_timeout_does_not_repeat_side_effects(serve):
    sent, over = [], threading.Event()

    def send_mail(task):
        sent.append(task.text)
        over.wait(60)
        return "sent"

    client = serve(Agent("mailer", call=send_mail, side_effects=True, typical_cost=0)).client(max_retries=2, timeout=2)
    with pytest.raises(openai.ConflictError, match="may have run"):
        client.chat.completions.create(**ASK)
    over.set()
    assert len(sent) == 1


def test_a_retry_that_the_gateway_invited_goes_ahead_once(serve, fake):
    fake.respond = lambda _: DOWN
    served = serve(gpt(fake), gpt(fake, "mailer", side_effects=True, supports_tools=False))
    body, retry = ASK | {"tools": [{"type": "function", "function": {"name": "f"}}]}, {"x-stainless-retry-count": "1"}
    assert served.send(CHAT, body).error == (502, "upstream_failed")
    fake.respond = lambda _: "42"
    assert [served.send(CHAT, body, retry).status for _ in range(2)] == [200, 409]
    assert served.send(CHAT, body | {"model": "gpt"}, retry).status == 200


def break_store(patch):
    def fail(*_arguments, **_options):
        raise StoreError("the disk is full")

    for method in ("append", "transaction", "write"):
        patch.setattr(Sqlite, method, fail)


def test_chat_outlives_the_store_and_nothing_is_lost(serve, fake, monkeypatch):
    served = serve(gpt(fake))
    with monkeypatch.context() as patch:
        break_store(patch)
        rating = {"id": served.send(CHAT, ASK).json["id"], "score": 1}
        health = served.send("/health")
        assert (health.status, health.json["ok"]) == (200, False)
        assert "the disk is full" in health.json["problems"][0]
        assert served.send("/v1/feedback", rating).error == (503, "store_unavailable")
    assert served.send("/v1/feedback", rating).json["new"] == 1
    assert served.send("/health").json["ok"]


def test_a_cap_that_cannot_be_kept_stops_paid_calls(serve, fake, monkeypatch):
    served = serve(gpt(fake), daily_cap=5)
    with monkeypatch.context() as patch:
        break_store(patch)
        assert served.send(CHAT, ASK).error == (503, "store_unavailable")
    assert fake.requests == []


def test_a_status_never_rests_on_a_word_in_our_own_message(serve, fake):
    named = gpt(fake, "max_run_cost")
    assert serve(named, max_task_cost=1e-9).send(CHAT, ASK).error == (400, "max_task_cost_exceeded")
    assert serve(gpt(fake, context_window=1)).send(CHAT, ASK).error == (400, "context_length_exceeded")
    error = TaskFailed("no agent gave a reply")
    error.failures = {"a": CallFailed("unfit", "context_management can't be translated for it")}
    assert refusal_for(error).code == "no_agent_fits"
