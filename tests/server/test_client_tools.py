"""Under a cap, tools that the client runs are allowed, and those that the provider runs are not."""

from typing import get_args, get_type_hints

import pytest
from anthropic.types.beta import BetaToolUnionParam
from openai.types.responses import ToolParam

from tests.fakes.raw_provider import RawProvider
from tests.server.gateways import ASK, CHAT, claude, gpt
from whonext import Agent
from whonext.providers.client_tools import provider_tools
from whonext.providers.fees import fee_in
from whonext.providers.openai import OpenAIModel

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
HEAD = {"id": "r", "model": "m", "usage": {"input_tokens": 9, "output_tokens": 1}}
SHELL = {"type": "shell", "environment": {"type": "local"}}
SEARCH = {"type": "tool_search", "execution": "client"}
CLIENTS = ("bash", "text_editor", "memory", "computer", "browser", "wait", "apply_patch", "local_shell", "shell")
PROVIDERS = ("web_", "code_", "tool_search", "file_search", "image_generation", "mcp", "advisor", "clock", "video_read")


@pytest.fixture
def ask(serve):
    def ask(tool, cap=1e6, items=(), **fields):
        """Only input has a price, of a dollar a token."""
        is_claude = tool["type"][-8:].isdigit()
        if is_claude:
            provider.reply(HEAD | {"content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn"})
        else:
            said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ok"}]}
            provider.reply(HEAD | {"status": "completed", "output": [said | {"id": "m"}]})
        model, price = "anthropic:m" if is_claude else "openai-responses:m", {"input": 1e6, "output": 0}
        agent = Agent("a", model=model, base_url=provider.url, price=price | {"cache_write": 0}, context_window=500_000)
        messages = [{"role": "user", "content": "ls"}, *items]
        body = {"messages": messages, "max_tokens": 50} if is_claude else {"input": messages}
        body |= {"model": "whonext", "tools": [tool], **fields}
        return serve(agent, max_task_cost=cap).send(MESSAGES if is_claude else RESPONSES, body).status

    with RawProvider() as provider:
        yield ask


def kinds_in(annotation):
    return [annotation] if isinstance(annotation, str) else [x for each in get_args(annotation) for x in kinds_in(each)]


def test_every_kind_of_tool_in_the_sdks_is_accounted_for():
    types = (*get_args(BetaToolUnionParam), *get_args(ToolParam))
    kinds = {kind for each in types for kind in kinds_in(get_type_hints(each)["type"])}
    assert len(kinds) > 40
    for kind in kinds - {"namespace"}:
        request = {"tools": [{"type": kind}]}
        is_free = kind.startswith(CLIENTS) or not [*provider_tools(request)]
        assert is_free or kind.startswith(PROVIDERS) or kind == "programmatic_tool_calling", kind
        assert (fee_in(request, "m", listed=True) is None) == is_free, kind


@pytest.mark.parametrize(
    ("tool", "allowed"),
    [
        ({"type": "bash_20250124", "name": "bash"}, True),
        ({"type": "code_execution_20260120", "name": "code_execution"}, False),
        ({"type": "apply_patch"}, True),
        (SHELL, True),
        (SHELL | {"environment": {"type": "container_auto"}}, False),
        (SEARCH, True),
        (SEARCH | {"execution": "server"}, False),
        ({"type": "video_read", "execution": "client"}, True),
    ],
)
def test_only_a_tool_that_the_client_runs_is_allowed(ask, tool, allowed):
    assert ask(tool) == (200 if allowed else 400)


@pytest.mark.parametrize(
    "item",
    [
        {"type": "tool_search_output", "call_id": "c", "tools": [{"type": "web_search"}]},
        {"type": "video_read_call_output", "call_id": "c", "output": []},
    ],
)
def test_a_fee_that_a_tools_result_brings_is_seen(ask, item):
    assert ask(SEARCH, items=[item]) == 400


@pytest.mark.parametrize(
    ("tool", "billed"),
    [  # at most, by Anthropic's pricing page
        ({"type": "computer_20250124", "name": "computer"}, 735 + 499),
        ({"type": "browser_toolset_20260801"}, 6670 + 880),
        ({"type": "bash_20250124", "name": "bash", "input_examples": [{"command": "\x7f" * 9000}]}, 9000),
    ],
)
def test_its_definition_is_within_the_worst_case(ask, tool, billed):
    assert (ask(tool, cap=billed), ask(tool, cap=billed + 6000)) == (400, 200)


@pytest.mark.parametrize(
    ("item", "least"),
    [
        ({"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "x" * 50_000}]}, 50_000),
        (
            {"type": "computer_call_output", "call_id": "c", "output": {"image_url": "x" * 900_000}},
            OpenAIModel.image_tokens,
        ),
        ({"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]}, 499_000),
    ],
)
def test_a_responses_request_reserves_the_context_window_only_for_what_it_does_not_hold(ask, item, least):
    assert (ask(SHELL, least, [item]), ask(SHELL, least + 6000, [item])) == (400, 200)


@pytest.mark.parametrize("choice", [{"type": "shell"}, {"type": "allowed_tools", "mode": "auto", "tools": [SHELL]}])
def test_a_choice_of_such_a_tool_reserves_no_more(ask, choice):
    assert ask(SHELL, cap=6000, tool_choice=choice) == 200


def test_a_tier_that_is_not_sent_has_no_fee(serve, fake):
    body = ASK | {"service_tier": "priority"}
    assert [serve(agent(fake), max_task_cost=1).send(CHAT, body).status for agent in (claude, gpt)] == [200, 400]
