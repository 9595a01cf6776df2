import http.client
import json
import time
import tracemalloc

import anthropic
import openai
import pytest

from tests.fakes.raw_provider import CUT, HOLD, PAUSE, RawProvider
from tests.server.gateways import ASK, CHAT, MESSAGES, eventually, finish, gpt
from whonext.core.records import Relayed
from whonext.execution import relay
from whonext.providers.stateless import OPERATIONS

KEY = "sk-the-gateways-own-key-0123456789"
SMALL, INSTRUCT, IMAGE = "text-embedding-3-small", "gpt-3.5-turbo-instruct", "gpt-image-2.5-flare"
EMBED = {"model": SMALL, "input": "word " * 200}
EMBEDDINGS, COMPLETIONS = "/v1/embeddings", "/v1/completions"
VECTORS = {"data": [{"index": 0, "embedding": [0.5, 1.0]}], "usage": {"prompt_tokens": 200, "total_tokens": 200}}
SOUND = ("a.wav", bytes(range(256)) * 5000)
EVENTS = "text/event-stream"

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the SDK says so of endpoints that apps still call


@pytest.fixture
def provider():
    with RawProvider() as server:
        server.reply(VECTORS)
        yield server


@pytest.fixture
def gateway(provider, serve, fake, monkeypatch):
    for name, url in (("OPENAI", f"{provider.url}/v1"), ("ANTHROPIC", provider.url)):
        monkeypatch.setenv(f"{name}_BASE_URL", url)
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
    return lambda upstream="openai", **settings: serve(gpt(fake, "own"), upstream=upstream, **settings)


def logged(served):
    store = served.team.relay._decisions.journal.store
    return [entry for _, entry in store.latest(served.team.name, "relayed", 100) if isinstance(entry, Relayed)]


def bills(served):
    return [(pytest.approx(each.cost), each.priced, each.estimated) for each in logged(served)]


def claude_client(served):
    return anthropic.Anthropic(base_url=served.url.removesuffix("/v1"), api_key="the-clients-key", max_retries=0)


def event(**content):
    return b"data: %b\n\n" % json.dumps(content).encode()


def tokens(input, output, **details):
    return {"usage": {"input_tokens": input, "output_tokens": output, **details}}


def test_embeddings_pass_with_the_gateways_key_and_are_counted(gateway, provider):
    served = gateway(keys=["the-clients-key-0123456789"])
    kept = {"x-request-id": "req_1", "x-ratelimit-remaining-tokens": "9"}
    provider.reply(VECTORS, headers=kept | {"set-cookie": "a=b", "openai-organization": "acme"})
    ours = {"x-whonext-user": "ann", "x-api-key": "the-clients-key-0123456789", "cookie": "a=b", "openai-beta": "b=1"}
    client = served.client(api_key="the-clients-key-0123456789", project="other", default_headers=ours)
    raw = client.embeddings.with_raw_response.create(**EMBED)
    assert raw.parse().data[0].embedding == [0.5, 1.0]
    assert kept.items() <= dict(raw.headers).items()
    assert not {"set-cookie", "openai-organization"} & set(raw.headers)
    (seen,) = provider.requests
    assert (seen.method, seen.target, seen.body) == ("POST", EMBEDDINGS, raw.http_request.content)
    assert (seen.headers["authorization"], seen.headers["openai-beta"]) == (f"Bearer {KEY}", "b=1")
    assert not {"x-whonext-user", "x-api-key", "cookie", "openai-project"} & set(seen.headers)
    assert [(each.endpoint, each.model) for each in logged(served)] == [("embeddings", SMALL)]
    assert served.team.health()["spent"] == pytest.approx(200 * 0.02e-6)


PICTURE = tokens(100, 1000, input_tokens_details={"image_tokens": 40, "text_tokens": 60})
PICTURE_COST = (60 * 5 + 40 * 8 + 1000 * 30) / 1e6
CALLS = [
    ("moderations.create", {"input": "Hi"}, {}, 0.0),
    ("responses.input_tokens.count", {"model": "gpt-6-luna", "input": "Hi"}, {"input_tokens": 8}, 0.0),
    ("models.list", {}, {"data": []}, 0.0),
    ("models.retrieve", {"model": "ft:gpt-4o:acme::x1"}, {}, 0.0),
    ("embeddings.create", EMBED | {"model": "unheard-of"}, VECTORS, None),
    (
        "completions.create",
        {"model": INSTRUCT, "prompt": "Hi"},
        {"usage": {"prompt_tokens": 10, "completion_tokens": 5}},
        25e-6,
    ),
    ("images.generate", {"model": IMAGE, "prompt": "A cat"}, PICTURE, PICTURE_COST),
    ("images.generate", {"model": "gpt-image-1.5", "prompt": "A cat"}, tokens(10, 1000), 0.03205),
    ("images.edit", {"model": IMAGE, "prompt": "A cat", "image": SOUND}, PICTURE, PICTURE_COST),
    ("images.create_variation", {"image": SOUND}, {}, None),
    ("audio.speech.create", {"model": "tts-1", "voice": "ash", "input": "é" * 100}, SOUND[1], 0.0015),
    ("audio.speech.create", {"model": "gpt-4o-mini-tts", "voice": "ash", "input": "Hi"}, SOUND[1], None),
    ("audio.transcriptions.create", {"model": "gpt-transcribe", "file": SOUND}, {"usage": {"seconds": 60}}, 0.0045),
    (
        "audio.transcriptions.create",
        {"model": "gpt-4o-transcribe", "file": SOUND},
        tokens(100, 10, input_token_details={"audio_tokens": 90}),
        665e-6,
    ),
    ("audio.translations.create", {"model": "whisper-1", "file": SOUND}, {"text": "Hi"}, None),
    ("responses.compact", {"model": "gpt-6-luna", "input": "Hi"}, tokens(1000, 100), 150e-6),
    ("decisions.create", {"model": "gpt-6-luna", "input": "Hi", "questions": []}, tokens(1000, 0), 100e-6),
    ("content_provenance_checks.create", {"file": SOUND}, {}, None),
]


@pytest.mark.parametrize(("call", "arguments", "reply", "cost"), CALLS, ids=[each[0] for each in CALLS])
def test_each_endpoint_passes_unchanged_and_is_priced_where_it_can_be(gateway, provider, call, arguments, reply, cost):
    served = gateway()
    provider.reply(reply)
    method = served.client().with_raw_response
    for name in call.split("."):
        method = getattr(method, name)
    raw = method(**arguments)
    (seen,), asked = provider.requests, raw.http_request
    assert raw.content == (reply if isinstance(reply, bytes) else json.dumps(reply).encode())
    assert (seen.method, seen.target, seen.body) == (asked.method, asked.url.path, asked.read())
    assert asked.method == "GET" or seen.headers["content-type"] == asked.headers["content-type"]
    assert bills(served) == [(cost or 0.0, cost is not None, False)]


def test_a_forms_model_is_found_after_its_file(gateway, provider):
    served, field = gateway(), b'Content-Disposition: form-data; name="model"\r\n\r\n'
    file = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%btts-1\r\n' % field
    body = file + b"--b\r\n%bwhisper-1\r\n--b--\r\n" % field
    served.send("/v1/audio/transcriptions", body, {"content-type": 'multipart/form-data; boundary="b"'})
    assert logged(served)[0].model == "whisper-1"


def test_a_stream_arrives_as_it_is_written_and_its_usage_may_be_split(gateway, provider):
    served, last = gateway(), event(type="image_generation.completed", b64_json="A" * 20_000, **PICTURE)
    first = event(type="image_generation.partial_image")
    provider.reply(first, HOLD, last[:-40], PAUSE, last[-40:], kind=EVENTS)
    stream = served.client(timeout=5).images.generate(model=IMAGE, prompt="A cat", stream=True)
    assert next(stream).type == "image_generation.partial_image"
    provider.released.set()
    assert [each.type for each in stream] == ["image_generation.completed"]
    assert bills(served) == [(PICTURE_COST, True, False)]


@pytest.mark.parametrize("usage", [None, "many", {"prompt_tokens": -1}, {"prompt_tokens": 1e400, "seconds": "1"}])
def test_with_no_usable_count_the_cost_is_estimated(gateway, provider, usage):
    served = gateway()
    provider.reply({"usage": usage})
    assert served.send(EMBEDDINGS, EMBED).status == 200
    assert bills(served) == [(pytest.approx(260 * 0.02e-6, rel=0.05), True, True)]


def test_anthropic_counts_the_tokens_of_its_own_models(gateway, provider):
    client = claude_client(served := gateway("anthropic", aliases=["haiku"]))
    provider.reply({"input_tokens": 1234}, headers={"request-id": "req_1"})
    ask = {"messages": MESSAGES, "betas": ["a-flag"], "extra_headers": {"anthropic-version": "2023-06-01"}}
    count = client.beta.messages.count_tokens(model="claude-sonnet-5-6", extra_query={"beta": "true"}, **ask)
    assert (count.input_tokens, count._request_id) == (1234, "req_1")
    (seen,) = provider.requests
    assert (seen.target, seen.headers["anthropic-version"]) == ("/v1/messages/count_tokens?beta=true", "2023-06-01")
    assert "a-flag" in seen.headers["anthropic-beta"]
    assert "the-clients-key" not in str(seen.headers)
    for name in ("whonext", "own", "haiku"):
        assert client.messages.count_tokens(model=name, messages=MESSAGES).input_tokens < 100
        assert client.models.retrieve(name).id == name
    assert bills(served) == [(0.0, True, False)]


def test_anthropics_models_come_in_pages(gateway, provider):
    provider.reply({"data": [{"id": "claude-sonnet-5-6"}], "has_more": False})
    page = claude_client(gateway("anthropic")).models.list(limit=1, after_id="a", extra_query={"_method": "DELETE"})
    assert [each.id for each in page] == ["claude-sonnet-5-6"]
    assert provider.requests[0].target == "/v1/models?after_id=a&limit=1"


def test_account_level_endpoints_are_refused_with_the_reason(gateway, provider):
    client, claude = gateway().client(), claude_client(gateway("anthropic"))
    for call in (
        client.files.list,
        client.batches.list,
        client.fine_tuning.jobs.list,
        client.vector_stores.create,
        client.conversations.create,
        client.realtime.client_secrets.create,
        lambda: client.responses.retrieve("resp_1"),
        lambda: client.models.delete("ft:gpt-4o:acme::x1"),
        claude.messages.batches.list,
        claude.files.list,
    ):
        with pytest.raises((openai.PermissionDeniedError, anthropic.PermissionDeniedError), match="open the account"):
            call()
    assert provider.requests == []


def test_no_spelling_of_a_path_gets_past_the_list(gateway, provider):
    served = gateway()
    ends = ["..", "../files", "%2e%2e/files", "..%2Ffiles", "%252e%252e%252ffiles", "a/../../files", "..%5Cfiles"]
    ends += ["a%3Fb", "a%23b", "a;b", "a%0A", "%EF%BC%8E%EF%BC%8E", "", "{id}"]
    for end in ends:
        assert served.send(f"/v1/models/{end}").error == (403, "endpoint_not_allowed"), end
    for path in ("/v1/%66iles", "/v1//files", "/v1/FILES", "/v1/embeddings/../files", "/v1/embeddings%0A"):
        assert served.send(path, {}).error == (403, "endpoint_not_allowed"), path
    assert served.send(EMBEDDINGS).error == served.send("/v1/models/a", {}).error == (405, "method_not_allowed")
    assert served.send("/v1/v1/messages", {}).error == (404, "unknown_url")
    assert provider.requests == []


def test_nothing_passes_without_an_upstream_or_without_the_gateways_key(gateway, provider):
    assert gateway(None).send(EMBEDDINGS, EMBED).error == (404, "unknown_url")
    assert gateway(keys=["the-clients-key-0123456789"]).send(EMBEDDINGS, EMBED).status == 401
    assert provider.requests == []


def test_the_providers_refusal_comes_back_as_it_is_and_is_free(gateway, provider):
    served, said = gateway(), {"error": {"message": "Slow down. " * 500, "code": "rate_limit_exceeded"}}
    provider.reply(said, status=429, headers={"retry-after": "7"})
    for body in (EMBED, b"{not JSON", b"[]", {"model": ["a"]}):
        answer = served.send(EMBEDDINGS, body)
        assert (answer.status, answer.headers["retry-after"], answer.json) == (429, "7", said)
    assert bills(served) == [(0.0, True, False)] * 4


def test_the_providers_key_is_never_handed_on(gateway, provider):
    served = gateway()
    provider.reply({"error": f"Bad key {KEY}, or sk-the***********6789"}, status=401, headers={"x-request-id": KEY})
    answer = served.send(EMBEDDINGS, EMBED)
    assert (answer.status, answer.json) == (401, {"error": "Bad key [hidden], or [hidden]"})
    assert KEY not in str(answer.headers)
    provider.reply(b"a " + KEY[:9].encode(), PAUSE, KEY[9:].encode() + b" sk-")
    assert served.send(EMBEDDINGS, EMBED).body == b"a [hidden] sk-"


def test_a_stand_in_for_a_key_spoils_no_reply(gateway, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "data")
    assert gateway().send(EMBEDDINGS, EMBED).json == VECTORS


def test_a_provider_that_fails_gets_the_gateways_usual_errors(gateway, provider, monkeypatch):
    served = gateway()
    provider.reply(b"", status=307, headers={"location": f"{provider.url}/v1/files"})
    assert served.send(EMBEDDINGS, EMBED).error == (502, "upstream_denied")
    assert len(provider.requests) == 1
    provider.reply(CUT)
    assert served.send(EMBEDDINGS, EMBED).error == (502, "upstream_failed")
    provider.reply(b'{"data": [', PAUSE, CUT)
    with pytest.raises(http.client.IncompleteRead):
        served.send(EMBEDDINGS, EMBED)
    monkeypatch.setattr(relay, "TIMEOUT", 0.2)
    provider.reply(HOLD)
    assert served.send(EMBEDDINGS, EMBED).error == (504, "upstream_timeout")
    assert sum(each.cost > 0 and each.estimated for each in logged(served)) == 3


def test_a_hang_up_stops_the_call_and_the_cap_bears_what_may_be_billed(gateway, provider):
    served, ask = gateway(daily_cap=0.003), {"model": INSTRUCT, "prompt": "Hi", "max_tokens": 1000, "stream": True}
    provider.reply(event(choices=[{"text": "a"}]) * 50, HOLD, kind=EVENTS)
    with served.client().completions.create(**ask) as stream:
        next(stream)
    eventually(lambda: provider.hang_ups and logged(served))
    assert bills(served) == [(pytest.approx(50 * 2e-6, abs=5e-5), True, True)]
    provider.released.set()
    assert served.send(COMPLETIONS, ask).error == (429, "daily_cap_exceeded")


@pytest.mark.parametrize(("limit", "status"), [("daily_cap", 429), ("max_task_cost", 400), ("max_run_cost", 400)])
def test_a_cap_refuses_what_could_pass_it_or_has_no_bound(gateway, provider, limit, status):
    served, complete = gateway(**{limit: 0.01}), {"model": INSTRUCT, "prompt": "Hi", "max_tokens": 2000}
    for path, body in (
        (EMBEDDINGS, EMBED | {"model": "unheard-of"}),
        (EMBEDDINGS, EMBED | {"input": "a" * 600_000}),
        (EMBEDDINGS, b"{not JSON"),
        (COMPLETIONS, complete | {"n": 3}),
        (COMPLETIONS, complete | {"best_of": 3}),
        (COMPLETIONS, complete | {"prompt": ["a", "b", "c"]}),
        (COMPLETIONS, complete | {"prompt": [[1], [2], [3]]}),
        (COMPLETIONS, complete | {"prompt": ["a"] * 10, "suffix": "b" * 1000, "max_tokens": 1}),
        *((COMPLETIONS, complete | {"max_tokens": each}) for each in (None, -1, "9", 10**18)),
        ("/v1/images/generations", {"model": IMAGE, "prompt": "A cat"}),
        ("/v1/audio/speech", {"model": "gpt-4o-mini-tts", "input": "Hi"}),
        ("/v1/audio/speech", {"model": "tts-1", "input": "a" * 1000}),
    ):
        assert served.send(path, body).error == (status, f"{limit}_exceeded"), body
    with pytest.raises(openai.APIStatusError, match=r"no known bound.*straight to the provider"):
        served.client().audio.transcriptions.create(model="whisper-1", file=SOUND)
    assert provider.requests == logged(served) == []
    for path, body in (
        (EMBEDDINGS, EMBED),
        (COMPLETIONS, complete | {"prompt": [1, 2, 3]}),
        (COMPLETIONS, {"model": INSTRUCT, "prompt": "Hi"}),
        ("/v1/audio/speech", {"model": "tts-1", "input": "Hi"}),
    ):
        assert served.send(path, body).status == 200


def test_the_daily_cap_counts_calls_in_flight_and_past_ones_but_not_free_ones(gateway, provider):
    served, ask = gateway(daily_cap=0.003), {"model": INSTRUCT, "prompt": "Hi", "max_tokens": 1000}
    provider.reply(HOLD, {"usage": {"prompt_tokens": 1, "completion_tokens": 1000}})
    first = served.begin(COMPLETIONS, ask)
    eventually(lambda: provider.requests)
    second = served.begin(COMPLETIONS, ask)
    time.sleep(0.3)
    provider.released.set()
    assert (finish(first).status, finish(second).error) == (200, (429, "daily_cap_exceeded"))
    assert served.send(COMPLETIONS, ask | {"max_tokens": 100}).status == 200  # since the first one's hold is gone
    assert served.send("/v1/moderations", {"input": "Hi"}).status == served.send("/v1/models").status == 200


def test_a_request_in_a_run_must_fit_what_the_run_has_left(gateway, fake):
    served, ask = gateway(max_run_cost=0.02), {"model": INSTRUCT, "prompt": "Hi", "max_tokens": 9500}
    fake.script("word " * 1000)
    assert served.send(CHAT, ASK | {"model": "own", "max_tokens": 1000}, {"x-whonext-run": "a"}).status == 200
    assert served.send(COMPLETIONS, ask, {"x-whonext-run": "a"}).error == (400, "max_run_cost_exceeded")
    assert served.send(COMPLETIONS, ask, {"x-whonext-run": "b"}).status == 200


@pytest.mark.parametrize(
    ("asked", "given", "times"), [(None, "priority", 2), ("priority", "default", 1), ("flex", None, 0.5)]
)
def test_a_request_is_priced_at_the_tier_that_served_it(gateway, provider, asked, given, times):
    served, reply = gateway(), json.dumps({"service_tier": given} | tokens(1000, 100)).encode()
    provider.reply(reply[:9], PAUSE, reply[9:])
    served.send("/v1/responses/compact", {"model": "gpt-6-luna", "input": "Hi", "service_tier": asked})
    assert bills(served) == [(times * 150e-6, True, False)]


def test_a_request_that_names_no_tier_reserves_for_priority(gateway):
    served, ask = gateway(max_task_cost=0.007), {"model": "gpt-6-luna", "prompt": "Hi", "max_tokens": 10_000}
    assert [served.send(COMPLETIONS, ask | tier).status for tier in ({}, {"service_tier": "default"})] == [400, 200]


def test_requests_in_a_run_use_up_its_limit(gateway, provider):
    served, ask = gateway(max_run_cost=0.05), {"model": INSTRUCT, "prompt": "Hi", "max_tokens": 9500}
    provider.reply({"usage": {"prompt_tokens": 1, "completion_tokens": 9500}})
    assert [served.send(COMPLETIONS, ask, {"x-whonext-run": "a"}).status for _ in range(3)] == [200, 200, 400]


def test_a_huge_reply_to_a_slow_client_is_not_kept(gateway, provider):
    served, megabyte = gateway(), b" " * (1 << 20)
    served.send(EMBEDDINGS, EMBED)
    provider.reply(*[megabyte] * 100, VECTORS)
    tracemalloc.start()
    try:
        connection = served.begin(EMBEDDINGS, EMBED)
        response = connection.getresponse()
        time.sleep(0.5)
        size = sum(map(len, iter(lambda: response.read(1 << 20), b"")))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    connection.close()
    assert size > 100 << 20
    assert peak < 20 << 20
    assert bills(served) == [(200 * 0.02e-6, True, False)] * 2


@pytest.mark.parametrize("upstream", OPERATIONS)
def test_the_description_lists_what_passes(gateway, upstream):
    paths = gateway(upstream).send("/openapi.json").json["paths"]
    for path, operation in OPERATIONS[upstream].items():
        assert paths[f"/v1/{path}"][operation.method.lower()]["summary"] == f"Passed on to {upstream}"
    assert (EMBEDDINGS in paths) is (upstream == "openai")
