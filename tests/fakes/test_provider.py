"""The fake is only worth something if the providers' own SDKs can't tell it from the real thing."""

import json

import anthropic
import openai
import pytest

from tests.fakes.provider import Turn

ASK = {"model": "m", "max_tokens": 50, "messages": [{"role": "user", "content": "Weather in Oslo?"}]}
RICH = Turn("Let me look.", [("weather", {"city": "Oslo"}), ("now", {})], thinking="Use a tool.", cached_tokens=1)


@pytest.fixture
def gpt(fake):
    with openai.OpenAI(base_url=fake.openai_url, api_key="k", max_retries=0, _strict_response_validation=True) as sdk:
        yield sdk.chat.completions


@pytest.fixture
def claude(fake):
    options = {"api_key": "k", "max_retries": 0, "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=fake.anthropic_url, **options) as sdk:
        yield sdk.messages


@pytest.mark.parametrize("streamed", [False, True])
def test_the_openai_sdk_reads_text_tools_and_usage(fake, gpt, streamed):
    fake.script(RICH)
    if streamed:
        with gpt.stream(**ASK, stream_options={"include_usage": True}) as stream:
            reply = stream.get_final_completion()
    else:
        reply = gpt.create(**ASK)
    message = reply.choices[0].message
    assert (message.content, reply.choices[0].finish_reason) == (RICH.text, "tool_calls")
    assert [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls] == RICH.tool_calls
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (3, fake.output_tokens)


@pytest.mark.parametrize("streamed", [False, True])
def test_the_anthropic_sdk_reads_thinking_text_tools_and_usage(fake, claude, streamed):
    fake.script(RICH)
    if streamed:
        with claude.stream(**ASK) as stream:
            reply = stream.get_final_message()
    else:
        reply = claude.create(**ASK)
    thinking, text, *calls = reply.content
    assert (thinking.thinking, thinking.signature, text.text) == (RICH.thinking, "signed-1", RICH.text)
    assert [(call.name, call.input) for call in calls] == RICH.tool_calls
    assert (reply.usage.input_tokens, reply.usage.cache_read_input_tokens) == (2, 1)
    assert (reply.usage.output_tokens, reply.stop_reason) == (fake.output_tokens, "tool_use")


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 429, 500, 529])
def test_both_sdks_read_its_errors(fake, gpt, claude, status):
    fake.respond = lambda _: Turn(status=status, error="No")
    with pytest.raises(openai.APIStatusError) as raised:
        gpt.create(**ASK)
    assert openai.types.ErrorObject.model_validate(raised.value.body).message == "No"
    with pytest.raises(anthropic.APIStatusError) as raised:
        claude.create(**ASK)
    assert anthropic.types.ErrorResponse.model_validate(raised.value.body).error.message == "No"
    assert fake.input_tokens == 0


def test_both_sdks_raise_an_error_in_mid_stream(fake, gpt, claude):
    fake.respond = lambda _: Turn(cut_after=2, error="Overloaded")
    with pytest.raises(openai.APIError, match="Overloaded"):
        list(gpt.create(**ASK, stream=True))
    with pytest.raises(anthropic.APIError, match="Overloaded"):
        list(claude.create(**ASK, stream=True))


def test_a_client_that_leaves_is_noticed_and_a_cut_is_not_blamed_on_it(fake, gpt):
    fake.script(Turn(cut_after=2), Turn(cut_after=2, hold=True))
    with pytest.raises(openai.APIConnectionError):
        list(gpt.create(**ASK, stream=True))
    with gpt.create(**ASK, stream=True) as stream:
        next(stream)
    fake.wait_for(lambda: fake.in_flight == 0)
    assert fake.hang_ups == 1
