"""`whonext benchmark --upstream` on an export, with no config."""

import asyncio
import json
import random

import pytest

from tests.sites.apps import CLASSIFY, LABELS, chat, sentence
from whonext.config import load_team

WRITE = "Write a warm reply to the customer, in two sentences."
MODELS = {"openai": "gpt-6.2-sol", "anthropic": "claude-opus-5-6"}


def reply_to(system, text, model):
    return LABELS[len(text) % 3] if system == CLASSIFY else sentence(random.Random(model + text), 20)


def respond(request):
    if "nothing else: " in request.prompt:
        return request.prompt.rpartition("nothing else: ")[2].replace("<number>", "1")
    return reply_to(CLASSIFY if CLASSIFY in json.dumps(request.body) else WRITE, request.prompt, request.model)


def record(upstream, system, text):
    model = MODELS[upstream]
    said = reply_to(system, text, model)
    if upstream == "openai":
        choice = {"index": 0, "message": {"role": "assistant", "content": said}, "finish_reason": "stop"}
        return {"request": chat(system, text, model=model), "response": {"choices": [choice]}}
    reply = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": said}]}
    return {"request": chat(None, text, model=model, max_tokens=99) | {"system": system}, "response": reply}


@pytest.mark.parametrize("upstream", MODELS)
def test_an_export_gets_verdicts_and_its_model_only_judges(upstream, whonext, fake, monkeypatch):
    fake.respond, rng = respond, random.Random(0)
    monkeypatch.setenv(f"{upstream.upper()}_BASE_URL", getattr(fake, f"{upstream}_url"))
    monkeypatch.setenv(f"{upstream.upper()}_API_KEY", "sk-a-key-0123456789")
    (whonext.folder / "whonext.toml").unlink()
    records = [record(upstream, system, sentence(rng)) for system in (CLASSIFY, WRITE) for _ in range(90)]
    whonext.write("log.jsonl", "".join(f"{json.dumps(each)}\n" for each in records) + '{"request": {"messa\n')
    command = "benchmark", "log.jsonl", "--upstream", upstream

    refused = whonext(*command, status=1)
    assert "line 181" in refused.stderr
    assert not fake.requests

    shown = " ".join(whonext(*command, "--yes").stdout.split())
    assert "2 of 2 call sites look promising" in shown
    assert "For 1 of them, that rests on the judge alone." in shown
    assert "by the judge alone, on 90 requests" in shown
    assert "by comparing the replies to 90 requests" in shown
    judged = [each for each in fake.requests if "nothing else: " in each.prompt]
    assert (len(judged), {each.model for each in judged}) == (90, {MODELS[upstream]})
    replayed = [each.body for each in fake.requests if each not in judged]
    assert not [body for body in replayed if body in [each["request"] for each in records]]
    logged = [(each["request"].get("system"), each["request"]["messages"]) for each in records]
    assert all((body.get("system"), body["messages"]) in logged for body in replayed)

    assert len(json.loads(whonext("review", "--json").stdout)) == 20
    assert all(each["testing"] for each in json.loads(whonext("sites", "--json").stdout))


@pytest.mark.parametrize("logged", ["gpt-6.2-sol", "openai/gpt-6.2-sol", "gpt-6.2-sol-2026-05-01"])
def test_the_gateway_knows_the_site_by_the_name_that_the_app_asks_for(logged, whonext, fake, monkeypatch):
    fake.respond, rng = respond, random.Random(0)
    monkeypatch.setenv("OPENAI_BASE_URL", fake.openai_url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-a-key-0123456789")
    whonext.write("whonext.toml", 'upstream = "openai"')
    records = [record("openai", CLASSIFY, sentence(rng)) for _ in range(60)]
    whonext.write("log.jsonl", "\n".join(json.dumps(each).replace("gpt-6.2-sol", logged) for each in records))
    (found,) = whonext.json("benchmark", "log.jsonl", "--yes")["sites"]
    with load_team(whonext.folder / "whonext.toml") as team:
        result = asyncio.run(team.achat(chat(CLASSIFY, sentence(rng), model="gpt-6.2-sol")))
        (site,) = team.sites()
    assert (result.site, result.agent) == (found["name"], "gpt-6.2-sol")
    assert (site["tasks"], site["testing"], site["share"]) == (1, "gpt-6-luna", 0)
