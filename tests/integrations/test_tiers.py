"""A LangChain model's call costs what the same call costs a model agent."""

import json

import pytest
from langchain_anthropic import ChatAnthropic

from tests.fakes.raw_provider import RawProvider
from tests.integrations.graphs import chat
from whonext import Agent, Team
from whonext.integrations.langgraph import as_agent
from whonext.integrations.langgraph.metering import Spent
from whonext.integrations.langgraph.runnable import worker_of
from whonext.integrations.langgraph.turn import packed, unpacked

GPT, CLAUDE = "gpt-6-luna", "claude-opus-4-8"
CACHE, REASONING = {"cached_tokens": 600, "cache_write_tokens": 100}, {"reasoning_tokens": 30}


@pytest.fixture
def provider():
    with RawProvider() as server:
        yield server


def script(provider, tier, api):
    head = {"id": "r", "model": GPT} | ({"service_tier": tier} if tier else {})
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    usage |= {"prompt_tokens_details": CACHE, "completion_tokens_details": REASONING}
    message, ending = {"role": "assistant", "content": "72"}, {"index": 0, "finish_reason": "stop"}
    if api == "chat":
        provider.reply(head | {"choices": [ending | {"message": message}], "usage": usage})
    elif api == "stream":  # some servers end a choice twice
        choices = [[ending | {"delta": message}], [ending | {"delta": {}}]]
        chunks = [*({"choices": each} for each in choices), {"choices": [], "usage": usage}]
        provider.reply(
            *(b"data: %b\n\n" % json.dumps(head | each).encode() for each in chunks), kind="text/event-stream"
        )
    else:
        said = message | {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "72"}]}
        usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
        usage |= {"input_tokens_details": CACHE, "output_tokens_details": REASONING}
        provider.reply(head | {"status": "completed", "output": [said], "usage": usage})


def own_cost(provider, model, **extra):
    with Team([Agent("own", model=model, base_url=provider.url, extra_body=extra)], store=":memory:") as team:
        return team.run("8 × 9?", "math").cost


def reply_of(model):
    """As a graph keeps it between nodes."""
    worker, spent = worker_of(as_agent(model, "chain")), Spent()
    reply, _ = worker.read({}, model.invoke("8 × 9?", worker.metered({}, spent)), spent)
    return unpacked(packed(reply, 0.0))[0]


@pytest.mark.parametrize("api", ["chat", "stream", "responses"])
@pytest.mark.parametrize(
    ("asked", "given", "times"),
    [(None, "priority", 2), ("priority", "default", 1), ("priority", None, 2), ("flex", "flex", 0.5)],
)
def test_openais_tiers(provider, api, asked, given, times):
    script(provider, None, "chat")
    standard = own_cost(provider, f"openai:{GPT}")
    script(provider, given, "chat")
    own = own_cost(provider, f"openai:{GPT}", service_tier=asked)
    script(provider, given, api)
    settings = {"streaming": api == "stream", "use_responses_api": api == "responses"}
    reply = reply_of(chat(provider.url, GPT, service_tier=asked, **settings))
    assert reply.cost == pytest.approx(own) == times * standard
    assert (reply.cached_tokens, reply.cache_write_tokens, reply.reasoning_tokens) == (600, 100, 30)


@pytest.mark.parametrize(("asked", "given"), [("fast", "fast"), ("fast", "standard"), ("fast", None), (None, "fast")])
def test_anthropics_speeds(provider, asked, given):
    usage = {"input_tokens": 300, "output_tokens": 100, "cache_read_input_tokens": 600, "speed": given}
    usage |= {"cache_creation_input_tokens": 100, "output_tokens_details": {"thinking_tokens": 30}}
    usage |= {"cache_creation": {"ephemeral_5m_input_tokens": 40, "ephemeral_1h_input_tokens": 60}}
    said = {"id": "m", "model": CLAUDE, "content": [{"type": "text", "text": "72"}], "stop_reason": "end_turn"}
    provider.reply(said | {"usage": usage})
    extra = {"speed": asked} if asked else {}
    model = ChatAnthropic(model=CLAUDE, base_url=provider.url, api_key="x", max_tokens=200)
    reply = reply_of(model.bind(extra_body=extra))
    assert reply.cost == pytest.approx(own_cost(provider, f"anthropic:{CLAUDE}", **extra))
    assert (reply.cached_tokens, reply.cache_write_tokens, reply.reasoning_tokens) == (600, 100, 30)
    provider.reply(said | {"usage": usage | {"speed": "standard"}})
    assert (reply.cost > reply_of(model).cost) == (given != "standard")


def test_a_models_typical_cost_is_at_its_tier(provider):
    standard, priority = (chat(provider.url, GPT, extra_body={"service_tier": each}) for each in (None, "priority"))
    assert as_agent(priority, "a").typical_cost == pytest.approx(2 * as_agent(standard, "a").typical_cost)
