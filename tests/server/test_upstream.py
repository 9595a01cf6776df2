"""Apps that change only their base URL, before `whonext serve --upstream` with no config."""

import json
import random
import socket
import subprocess
import sys
from collections import Counter

import anthropic
import openai
import pytest

from tests.fakes.replies import Turn
from tests.server.gateways import CHAT, eventually, gpt
from tests.sites.apps import CLASSIFY, LABELS, chat, sentence
from whonext import Log
from whonext.scoring.judge import DEFAULT_RUBRIC

WRITE = "Write a warm reply to the customer, in two sentences."
KEY = "sk-the-gateways-own-key-0123456789"


def respond(request):
    if CLASSIFY in json.dumps(request.body):
        return LABELS[len(request.prompt) % 3]
    return sentence(random.Random(request.model + request.prompt), 20)


@pytest.fixture
def provider(fake, monkeypatch):
    fake.respond = respond
    for name, url in (("OPENAI", fake.openai_url), ("ANTHROPIC", fake.anthropic_url)):
        monkeypatch.setenv(f"{name}_BASE_URL", url)
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
    return fake


def openai_app(served):
    client = served.client()

    def ask(model, system, text):
        return client.chat.completions.with_raw_response.create(model=model, **chat(system, text))

    return ask, {CLASSIFY: "gpt-6.2-sol", WRITE: "gpt-6.1-terra"}


def anthropic_app(served):
    client = anthropic.Anthropic(base_url=served.url.removesuffix("/v1"), api_key="unused", max_retries=0)

    def ask(model, system, text):
        return client.messages.with_raw_response.create(model=model, max_tokens=200, system=system, **chat(None, text))

    return ask, {CLASSIFY: "claude-sonnet-5-6", WRITE: "claude-opus-5-6"}


@pytest.mark.parametrize(("upstream", "app"), [("openai", openai_app), ("anthropic", anthropic_app)])
def test_an_unchanged_apps_label_prompt_moves_and_nothing_else_does(upstream, app, provider, command, tmp_path):
    served, rng = command(None, "--upstream", upstream).started(), random.Random(0)
    ask, models = app(served)
    agents, names = {system: [] for system in models}, {}
    for number in range(1500):
        for system, model in models.items():
            headers = ask(model, system, sentence(rng)).headers
            agents[system].append(headers["x-whonext-agent"])
            names[system] = headers["x-whonext-site"]
        if number % 50 == 0 and any(each["share"] == 0.95 for each in served.send("/v1/sites").json["data"]):
            break
    sites = {each["name"]: each for each in served.send("/v1/sites").json["data"]}
    labels, replies = sites[names[CLASSIFY]], sites[names[WRITE]]
    assert (labels["baseline"], labels["state"], labels["compare"]) == (models[CLASSIFY], "full", "labels")
    assert (replies["baseline"], replies["share"], set(agents[WRITE])) == (models[WRITE], 0, {models[WRITE]})
    assert set(agents[CLASSIFY]) > {models[CLASSIFY]}
    assert served.metric("site_share", site=labels["name"]) == 0.95
    assert served.metric("site_info", site=replies["name"], state="shadowing") == 1
    served.process.terminate()
    banner = " ".join(served.process.stderr.read().split())
    assert (provider.openai_url.removesuffix("/v1") in banner, "25%" in banner, KEY in banner) == (True, True, False)
    printed = subprocess.run([sys.executable, "-m", "whonext", "sites"], cwd=tmp_path, capture_output=True, text=True)
    assert f"{labels['name']}: At most" in printed.stdout


def test_one_prompt_is_one_site_in_all_three_protocols_and_in_streams(provider, serve):
    served, rng = serve(gpt(provider)), random.Random(0)
    bodies = {
        CHAT: lambda text: chat(CLASSIFY, text),
        "/v1/responses": lambda text: {"instructions": CLASSIFY, "input": text},
        "/v1/messages": lambda text: {
            "system": [{"type": "text", "text": CLASSIFY}],
            "max_tokens": 9,
            **chat(None, text),
        },
    }
    for _ in range(3):
        asked = [
            (path, {"model": "whonext", "stream": stream, **body(sentence(rng))})
            for path, body in bodies.items()
            for stream in (True, False)
        ]
        sites = {served.send(path, body).headers["x-whonext-site"] for path, body in asked}
    assert sites == {"classify-message-customer"}
    assert {served.send(path, body, {"x-whonext-site": "mine"}).headers["x-whonext-site"] for path, body in asked} == {
        "mine"
    }
    assert not any("x-whonext-site" in request.headers for request in provider.requests)


def test_a_request_goes_to_the_provider_in_the_protocol_that_it_came_in(provider, serve):
    client = serve(upstream="openai").client()
    assert client.responses.create(model="gpt-6.2-sol", input="Hello", tools=[{"type": "web_search"}]).output_text
    assert (provider.requests[0].path, provider.requests[0].body["tools"]) == (
        "/v1/responses",
        [{"type": "web_search"}],
    )
    provider.script(Turn(status=405))  # as from a server that has only chat completions
    for _ in range(2):
        assert client.responses.create(model="gpt-6-luna", input="Hello").output_text
    assert [each.path for each in provider.requests if each.model == "gpt-6-luna"] == ["/v1/responses", CHAT, CHAT]


def test_every_site_can_be_rolled_back_before_there_is_any(provider, serve):
    served = serve(upstream="openai")
    served.team.releases.rollback()
    for _ in range(20):
        served.send(CHAT, {"model": "gpt-6.2-sol", **chat(CLASSIFY, sentence(random))})
    served.team.flush()
    assert {each.model for each in provider.requests} == {"gpt-6.2-sol"}
    assert {each["state"] for each in served.team.sites()} == {"rolled back", "unrecognised"}


def test_mistaken_model_names_make_room(provider, serve, monkeypatch):
    monkeypatch.setattr("whonext.execution.requested.MAX_MODELS", 3)
    served = serve(upstream="openai")
    provider.script(*[Turn(status=404)] * 3)
    statuses = [served.send(CHAT, {"model": f"own-{number}", **chat(None, "Hi")}).status for number in range(7)]
    assert statuses == [404] * 3 + [200] * 3 + [400]


def test_a_model_with_no_price_gets_its_reply_unless_there_is_a_cap(provider, serve):
    served = serve(upstream="openai")
    for _ in range(20):
        assert served.send(CHAT, {"model": "ft:ours", **chat(CLASSIFY, sentence(random))}).status == 200
    served.team.flush()
    assert Counter(each.model for each in provider.requests) == {"ft:ours": 20}
    assert any("no price is known for ft:ours" in each for each in served.team.health()["problems"])
    assert "no_candidate" in {each["cause"] for each in served.team.sites()}
    refused = serve(upstream="openai", daily_cap=1, name="capped").send(CHAT, {"model": "ft:ours", **chat(None, "Hi")})
    assert (refused.status, "no price" in refused.json["error"]["message"], len(provider.requests)) == (400, True, 20)


def test_a_failure_of_the_model_that_was_named_is_the_apps_to_see(provider, serve):
    served = serve(upstream="openai")
    client = served.client()
    provider.script(Turn(status=500), Turn(status=404))
    for error in (openai.InternalServerError, openai.NotFoundError):
        with pytest.raises(error):
            client.chat.completions.create(model="gpt-6.2-sol", **chat(CLASSIFY, "Hello"))
    assert {each.model for each in provider.requests} == {"gpt-6.2-sol"}
    assert served.send(CHAT, {"model": "whonext", **chat(None, "Hi")}).error == (400, "invalid_request")


def test_the_configs_agents_are_the_candidates_and_a_site_can_be_pinned(provider, serve):
    served = serve(
        gpt(provider, "own"), upstream="openai", sites={"fixed": {"agent": "gpt-6-luna"}}, shadow={"share": 9}
    )
    for site in ("free", "fixed"):
        for number in range(5):
            served.send(
                CHAT, {"model": "gpt-6.2-sol", **chat(CLASSIFY, f"{site} {'x' * number}")}, {"x-whonext-site": site}
            )
            eventually(served.team.flush)
    asked = {(each.prompt.split()[0], each.model) for each in provider.requests}
    assert asked == {("free", "gpt-6.2-sol"), ("free", "own"), ("fixed", "gpt-6-luna")}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_it_refuses_to_point_at_itself(host, command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    itself = {"OPENAI_BASE_URL": f"http://{host}:{port}/v1", "OPENAI_API_KEY": KEY}
    status, printed = command(None, "--upstream", "openai", "--port", str(port), **itself).ended()
    assert (status, "OPENAI_BASE_URL points at this gateway" in printed) == (1, True)


@pytest.mark.parametrize("setting", ["", "judge = false\n"])
def test_the_baseline_judges_free_form_replies_within_the_share_unless_told_not_to(
    setting, provider, command, tmp_path
):
    grades = dict.fromkeys(DEFAULT_RUBRIC, 1)
    verdict = json.dumps(dict.fromkeys("12345", grades))
    provider.respond = lambda request: verdict if request.prompt.startswith("Grade each") else respond(request)
    served, rng = command(f'upstream = "openai"\n{setting}').started(), random.Random(0)
    ask, models = openai_app(served)
    for _ in range(250):
        for system, model in models.items():
            ask(model, system, sentence(rng))
    served.stop()
    judged = [each for each in provider.requests if each.prompt.startswith("Grade each")]
    assert {(each.model, WRITE in each.prompt) for each in judged} == (set() if setting else {(models[WRITE], True)})
    health = Log(tmp_path / "whonext.db").health()
    extra = health["spent_on_shadow"] + health["judge"]["spent"]
    assert (health["judge"]["scored"], extra <= 0.27 * (health["spent"] - extra)) == (len(judged), True)


def test_a_pin_reaches_the_gateway_and_holds_after_a_restart(provider, command, tmp_path):
    def agent_of(served):
        body = {"model": "gpt-6.2-sol", **chat(CLASSIFY, "Where is my parcel?")}
        return served.send(CHAT, body, {"x-whonext-site": "triage"}).headers["x-whonext-agent"]

    served = command(None, "--upstream", "openai").started()
    assert agent_of(served) == "gpt-6.2-sol"
    served.send(CHAT, {"model": "gpt-6.1-terra", **chat(WRITE, "Hello")})
    served.send("/health")
    with Log(tmp_path / "whonext.db") as log:
        assert log.releases.pin("gpt-6.1-terra", site="triage")["control"] == "gpt-6.2-sol"
    eventually(lambda: agent_of(served) == "gpt-6.1-terra")
    served.stop()
    assert agent_of(command(None, "--upstream", "openai").started()) == "gpt-6.1-terra"
