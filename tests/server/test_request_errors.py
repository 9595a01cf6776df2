"""An error about one request is told from a refused key, account or model."""

import json

import pytest

from tests.fakes.provider import Turn
from tests.server.gateways import ASK, CHAT, gpt
from whonext.wire.errors import refusal, reported

FLAGGED = 'some/model requires moderation on OpenInference. Your input was flagged for "violence".'
DEAR = "This request requires more credits, or fewer max_tokens. You requested up to 900 tokens, but can only afford "
GOOGLE = {"status": "PERMISSION_DENIED"}
OF_ONE_REQUEST = [
    (403, FLAGGED, {}, "content_filter"),
    (403, "Request blocked: prompt injection patterns detected", {}, "content_filter"),
    (400, "The response was filtered.", {"code": "content_filter", "param": "prompt"}, "content_filter"),
    (400, "Invalid prompt: your prompt was flagged.", {"code": "invalid_prompt"}, "invalid_prompt"),
    (400, "Output blocked by content filtering policy", {}, "content_filter"),
    (404, "No endpoints found that support image input", {}, "no_agent_fits"),
    (404, "No endpoints found that support tool use.", {}, "no_agent_fits"),
    (404, "No endpoints found that can handle the requested parameters.", {}, "no_agent_fits"),
    (402, DEAR + "300.", {}, "no_agent_fits"),
    (402, "Prompt tokens limit exceeded: 9000 > 4000.", {}, "no_agent_fits"),
    (403, "You are not allowed to request logprobs from this model", {}, "no_agent_fits"),
    (403, "No URLs.", {"details": {"error_code": "organization_media_urls_disabled"}}, "no_agent_fits"),
    (403, "The input is longer than the model's context length.", {}, "context_length_exceeded"),
    (404, "File not found: file_011CNha8", {"type": "not_found_error"}, "not_found"),
    (404, "Item with id 'rs_1' not found.", {}, "not_found"),
    (404, "Vector store with id ['vs_1'] not found.", {}, "not_found"),
    (403, "You do not have permission to access the File abc or it may not exist.", GOOGLE, "not_found"),
    (403, "CachedContent not found (or permission denied)", GOOGLE, "not_found"),
    (500, "tools param requires --jinja flag", {}, "no_agent_fits"),
]
OF_EVERY_REQUEST = [
    (401, FLAGGED, {}),
    (402, "Insufficient credits.", {}),
    (402, DEAR + "0.", {}),
    (403, "Key limit exceeded (monthly limit).", {}),
    (403, "Country, region, or territory not supported", {"code": "unsupported_country_region_territory"}),
    (403, "Project `p` does not have access to model `m`", {"code": "model_not_found"}),
    (403, "Your API key does not have permission to use the specified resource.", {"type": "permission_error"}),
    (403, "Your resource has been temporarily blocked, as its content was flagged.", {}),
    (403, "Access denied due to Virtual Network/Firewall rules.", {}),
    (403, "The caller does not have permission", GOOGLE),
    (404, "No endpoints found for some/model.", {}),
    (404, "No endpoints available matching your guardrail restrictions and data policy.", {}),
    (404, "The API deployment for this resource does not exist.", {"code": "DeploymentNotFound"}),
    (404, "model 'llama' not found, try pulling it first", {}),
    (404, "File Not Found", {"type": "not_found_error"}),
]


def error(status, message, fields):
    return {"error": {"code": status, "message": message, **fields}}


def failures(*given):
    """As a reply's status, and inside a stream."""
    body = error(*given)
    streamed = {"error": body["error"] | {"status": given[0]}}
    return {refusal(given[0], {}, json.dumps(body).encode()).failure, reported(streamed).failure}


def test_the_client_is_told_what_was_wrong_with_its_request(serve, fake):
    served = serve(gpt(fake))
    for status, message, fields, code in OF_ONE_REQUEST:
        fake.script(Turn(status=status, body=error(status, message, fields)))
        answer = served.send(CHAT, ASK)
        assert (answer.error, failures(status, message, fields)) == ((400, code), {"unfit"}), message
        assert message in answer.json["error"]["message"]
        assert "base_url" not in answer.json["error"]["message"]


def test_such_errors_neither_rest_an_agent_nor_put_it_out(serve, fake):
    served = serve(gpt(fake, "a"), gpt(fake, "b"), policy="fixed:a")
    for status, message, fields, _ in OF_ONE_REQUEST:
        fake.script(Turn(status=status, body=error(status, message, fields), headers={"Retry-After": "600"}))
        assert served.send(CHAT, ASK).headers["x-whonext-agent"] == "b"
    assert served.send(CHAT, ASK).headers["x-whonext-agent"] == "a"
    assert [each.model for each in fake.requests] == ["a", "b"] * len(OF_ONE_REQUEST) + ["a"]


@pytest.mark.parametrize("given", OF_EVERY_REQUEST)
def test_a_refused_key_account_or_model_is_denied(given):
    assert failures(*given) == {"denied"}


def test_credit_that_is_held_for_other_requests_is_a_rate_limit():
    assert failures(402, "This would exceed your credits given your current in-flight requests.", {}) == {"rate_limit"}


@pytest.mark.parametrize(
    ("code", "failure"), [("bio_policy", "unfit"), ("invalid_image_url", "rejected"), ("server_error", "outage")]
)
def test_a_response_that_failed_for_its_input_is_no_outage(code, failure):
    assert reported({"code": code, "message": "No."}).failure == failure


@pytest.mark.parametrize(
    "message",
    [
        "Invalid schema for function 'login': 'required' must include every key in properties. Missing 'api_key'.",
        "Invalid schema for function 'get_credentials': 'x' is not valid under any of the given schemas.",
        "mcp_servers[0] 'git': Authentication error while communicating with MCP server.",
    ],
)
def test_a_tools_key_is_not_the_agents(serve, fake, message):
    fake.script(Turn(status=400, error=message))
    assert (serve(gpt(fake)).send(CHAT, ASK).status, failures(400, message, {})) == (400, {"rejected"})
