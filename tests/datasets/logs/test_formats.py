import json

import httpx2
import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, message_to_dict
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_openai import ChatOpenAI
from opentelemetry.sdk.trace import TracerProvider
from pydantic import BaseModel

from tests.datasets.logs.exports import (
    BATCH,
    BATCH_OUTPUT,
    CALL,
    CALLING,
    CLAUDE_TOOL,
    COMPLETION,
    CONTENT,
    EXPORTS,
    FLAT_TOOL,
    ISO,
    KEY,
    LAYOUTS,
    MESSAGES,
    PAGED,
    REPLY,
    REQUEST,
    RESULT,
    SCHEMA,
    SPAN,
    STORED,
    STORED_MESSAGES,
    SYSTEM,
    TIME,
    TOKENS,
    TOOL,
    USER,
    generation,
    otlp,
    otlp_logs,
    read,
    run,
    saved,
    spend_log,
    twice,
)
from whonext.core.errors import InputError
from whonext.datasets.logs import causes, is_log, read_log
from whonext.datasets.logs.calls import Skipped
from whonext.providers.prices import Tokens
from whonext.wire.chat import is_cut_off, message_of

CLAUDE = {
    "model": "claude-sonnet-4-5",
    "max_tokens": 50,
    "system": "Be brief.",
    "messages": [USER],
    "tools": [CLAUDE_TOOL],
}
USE = {"type": "tool_use", "id": "c1", "name": "switch_on", "input": {"lamp": "a"}}
CLAUDE_USAGE = {
    "input_tokens": 50,
    "output_tokens": 9,
    "cache_read_input_tokens": 20,
    "cache_creation_input_tokens": 10,
}
CLAUDE_USAGE["cache_creation"] = {"ephemeral_5m_input_tokens": 6, "ephemeral_1h_input_tokens": 4}
CLAUDE_REPLY = {
    "type": "message",
    "role": "assistant",
    "content": [USE],
    "stop_reason": "tool_use",
    "usage": CLAUDE_USAGE,
}
ITEM = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "It is on."}]}
TRACE = {
    "id": "t1",
    "timestamp": ISO,
    "name": "chat",
    "sessionId": None,
    "input": twice([USER]),
    "output": twice(REPLY),
}


@pytest.mark.parametrize(
    ("export", "name"),
    [
        (each, name)
        for each in EXPORTS
        for name in LAYOUTS
        if each not in PAGED or name.startswith(("log.jsonl", "joined"))
    ],
)
def test_every_export_gives_the_same_call(tmp_path, export, name):
    records, has_cost = EXPORTS[export]
    path = saved(tmp_path, *records, name=name)
    assert is_log(path)
    (call,) = read_log(path)
    assert (call.request, call.native, message_of(call.reply)) == (REQUEST, None, REPLY)
    assert (call.tokens, call.time, call.cost) == (TOKENS, TIME, 0.002 if has_cost else None)
    assert KEY not in repr(call)


@pytest.mark.parametrize(
    "records",
    [
        [{"request": CLAUDE | {"extra_headers": {"x-api-key": KEY}}, "response": CLAUDE_REPLY}],
        [
            {"custom_id": "a", "params": CLAUDE},
            {"custom_id": "a", "result": {"type": "succeeded", "message": CLAUDE_REPLY}},
        ],
        [generation(input=CLAUDE, output=CLAUDE_REPLY, modelParameters={})],
        [
            spend_log(
                call_type="anthropic_messages",
                proxy_server_request=CLAUDE,
                response=CLAUDE_REPLY,
                model=CLAUDE["model"],
            )
        ],
        [run(inputs=CLAUDE | {"system": None, "messages": [SYSTEM, USER]}, outputs=CLAUDE_REPLY)],
    ],
)
def test_anthropics_request_is_kept_beside_its_translation(tmp_path, records):
    (call,) = read(tmp_path, *records)
    assert (call.native.protocol, call.native.body, call.native.lost) == ("messages", CLAUDE, None)
    assert call.request == {"model": CLAUDE["model"], "max_tokens": 50, "messages": [SYSTEM, USER], "tools": [TOOL]}
    assert message_of(call.reply)["tool_calls"][0]["function"] == {"name": "switch_on", "arguments": '{"lamp":"a"}'}
    assert call.tokens == Tokens(80, 9, 20, 6, 4)


def test_a_responses_request_is_kept_beside_its_translation(tmp_path):
    body = {
        "model": "gpt-5",
        "instructions": "Be brief.",
        "input": USER["content"],
        "text": {"format": {"type": "json_object"}},
    }
    response = {
        "object": "response",
        "output": [ITEM],
        "usage": {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}},
    }
    batch, pair, alone = read(
        tmp_path, BATCH | {"url": "/v1/responses", "body": body}, {"request": body, "response": response}, body
    )
    for call in batch, pair, alone:
        assert (call.native.protocol, call.native.body) == ("responses", body)
        assert call.request == {
            "model": "gpt-5",
            "messages": [SYSTEM, USER],
            "response_format": {"type": "json_object"},
        }
    assert (message_of(pair.reply), pair.tokens, batch.reply) == (REPLY, Tokens(9, 0, 4), None)


def test_langfuses_responses_items(tmp_path):
    called = {"type": "function_call", "call_id": "c1", **CALL["function"]}
    items = [SYSTEM, USER, called, {"type": "function_call_output", "call_id": "c1", "output": "on"}]
    record = generation(
        input={"input": items, "tools": [FLAT_TOOL]}, output=[{"type": "reasoning", "summary": []}, ITEM]
    )
    (call,) = read(tmp_path, record)
    assert (call.request["messages"], message_of(call.reply), call.native.protocol) == (MESSAGES, REPLY, "responses")


def test_a_batch_keeps_settings_that_only_its_server_knows(tmp_path):
    (call,) = read(tmp_path, BATCH | {"body": REQUEST | {"guided_choice": ["a"], "stream": False, "api_key": KEY}})
    assert call.request == REQUEST | {"guided_choice": ["a"], "stream": False}


def test_batches_that_share_an_id_get_no_reply(tmp_path):
    assert [call.reply for call in read(tmp_path, BATCH, BATCH, BATCH_OUTPUT)] == [None, None]


class Lamp(BaseModel):
    lamp: str


def traced(prepare, reply):
    """What LangChain sends, and the run that it gives LangSmith."""
    sent = []

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx2.Response(
            200, json=COMPLETION | {"choices": [{"index": 0, "message": reply, "finish_reason": "stop"}]}
        )

    client = httpx2.Client(transport=httpx2.MockTransport(answer))
    model = prepare(ChatOpenAI(model="gpt-4o", api_key=KEY, temperature=0.2, max_tokens=50, http_client=client))
    collector = RunCollectorCallbackHandler(_schema_format="original+chat")
    calling = AIMessage("", tool_calls=[{"id": "c1", "name": "switch_on", "args": {"lamp": "a"}}])
    model.invoke(
        [SystemMessage("Be brief."), HumanMessage("Light it."), calling, ToolMessage("on", tool_call_id="c1")],
        {"callbacks": [collector]},
    )

    def fields(run):
        own = {key: getattr(run, key) for key in ("run_type", "inputs", "outputs", "extra")}
        own["run_type"] = own["run_type"].replace("chat_model", "llm")  # as LangSmith's own tracer names it
        return own | {"child_runs": [fields(child) for child in run.child_runs]}

    return sent[0], json.loads(json.dumps(fields(collector.traced_runs[0]), default=str))


def test_langchains_run_gives_what_it_sent(tmp_path):
    sent, record = traced(lambda model: model.bind_tools([TOOL], tool_choice="switch_on"), CALLING)
    (call,) = read(tmp_path, record)
    assert (call.request, call.tokens, message_of(call.reply)["tool_calls"]) == (sent, TOKENS, [CALL])


def test_langchains_structured_output_keeps_its_schema(tmp_path):
    sent, record = traced(lambda model: model.with_structured_output(Lamp), REPLY | {"content": '{"lamp":"a"}'})
    (call,) = read(tmp_path, record)
    ours, theirs = (each["response_format"]["json_schema"] for each in (call.request, sent))
    assert (ours["name"], ours["schema"]["required"]) == (theirs["name"], theirs["schema"]["required"])
    assert message_of(call.reply)["content"] == '{"lamp":"a"}'


def test_langchains_run_of_claude_is_one_chat_request(tmp_path):
    calling = AIMessage([USE], tool_calls=[{"id": "c1", "name": "switch_on", "args": {"lamp": "a"}}])
    messages = [
        each.to_json() for each in (HumanMessage(USER["content"]), calling, ToolMessage("on", tool_call_id="c1"))
    ]
    settings = {
        "model": "claude",
        "max_retries": 2,
        "top_k": None,
        "tools": [CLAUDE_TOOL],
        "tool_choice": {"type": "any"},
    }
    (call,) = read(tmp_path, run(inputs={"messages": [messages]}, extra={"invocation_params": settings}))
    assert call.request == {"model": "claude", "messages": MESSAGES[1:], "tools": [TOOL], "tool_choice": "required"}


def test_langsmiths_datasets(tmp_path):
    asked, answer = [message_to_dict(HumanMessage(USER["content"]))], message_to_dict(AIMessage("It is on."))
    calls = read(tmp_path, {"inputs": {"input": asked}, "outputs": {"output": answer}})
    calls += read(tmp_path, {"input_messages": [USER], "output_message": REPLY}, name="log.csv")
    assert [(call.request, message_of(call.reply)) for call in calls] == [({"messages": [USER]}, REPLY)] * 2


def test_spans_that_the_sdk_prints(tmp_path):
    tracer = TracerProvider().get_tracer("app")
    agent = SPAN | CONTENT | {"gen_ai.operation.name": "invoke_agent"}
    spans = [tracer.start_span("chat", attributes=each, start_time=TIME * 10**9) for each in (agent, SPAN | CONTENT)]
    (path := tmp_path / "spans.txt").write_text("\n".join(span.to_json() for span in spans))
    (call,) = read_log(path)
    assert (call.request, call.tokens, call.time) == (REQUEST, TOKENS, TIME)


def test_a_trace_counts_only_where_its_generation_is_missing(tmp_path):
    whole = TRACE | {"id": "t3", "observations": [generation(id="g3", traceId="t3"), generation(type="SPAN")]}
    calls = read(tmp_path, TRACE, TRACE | {"id": "t2"}, generation(), whole)
    assert [(call.line, call.id) for call in calls] == [(2, "t2"), (3, "g1"), (4, "g3")]


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        (
            {
                "usageDetails": {
                    "input": 100,
                    "output": 20,
                    "total": 120,
                    "input_cached_tokens": 30,
                    "output_reasoning_tokens": 5,
                }
            },
            TOKENS,
        ),
        (
            {
                "usageDetails": {
                    "input": 50,
                    "output": 9,
                    "cache_read_input_tokens": 20,
                    "cache_creation_input_tokens": 10,
                }
            },
            Tokens(80, 9, 20, 10),
        ),
        (
            {"usageDetails": {"input": 50, "output": 9, "input_cache_read": 20, "input_cache_creation": 10}},
            Tokens(80, 9, 20, 10),
        ),
        ({"usageDetails": {}, "usage": {"input": 7, "output": 2, "unit": "TOKENS"}}, Tokens(7, 2)),
        ({"usageDetails": None, "promptTokens": 7, "completionTokens": 2}, Tokens(7, 2)),
        ({"usageDetails": {"input": 0, "output": 0}}, None),
    ],
)
def test_langfuses_counts(tmp_path, fields, tokens):
    assert read(tmp_path, generation(**fields))[0].tokens == tokens


def test_a_cost_of_nothing_is_not_known(tmp_path):
    calls = read(tmp_path, generation(costDetails={}, calculatedTotalCost=0.5), generation(costDetails={}, totalCost=0))
    assert [call.cost for call in calls] == [0.5, None]


def test_langfuse_keeps_the_response_format_in_metadata(tmp_path):
    given, of_class = {"type": "json_object"}, SCHEMA | {"title": "Lamp"}
    calls = read(tmp_path, *(generation(metadata={"response_format": each}) for each in (given, of_class)))
    named = {"type": "json_schema", "json_schema": {"name": "Lamp", "schema": of_class}}
    assert [call.request["response_format"] for call in calls] == [given, named]


@pytest.mark.parametrize(
    "said",
    [
        "72",
        '{"role":"manager"}',
        '{"choices":["a"]}',
        "[1,2]",
        '["a","b"]',
        '[{"type":"dog"}]',
        '{"type":"ai"}',
        '{"error":{"message":"x"}}',
        "{not JSON",
    ],
)
def test_a_reply_that_looks_like_json_stays_as_it_was_written(tmp_path, said):
    (call,) = read(tmp_path, generation(output=json.dumps(said)), name="log.csv")
    assert message_of(call.reply)["content"] == said


def test_a_reply_that_was_cut_off_says_so(tmp_path):
    assert is_cut_off(
        read(tmp_path, {"request": CLAUDE, "response": CLAUDE_REPLY | {"stop_reason": "max_tokens"}})[0].reply
    )


def test_a_reply_that_the_log_spoiled_is_not_used(tmp_path):
    (call,) = read(tmp_path, spend_log(response="It ... (litellm_truncated skipped 9 chars) ... on."))
    assert (call.request, call.reply, call.tokens) == (REQUEST, None, TOKENS)


def test_a_reply_whose_json_was_cut_is_not_taken_for_text(tmp_path):
    cut = [json.dumps(REPLY)[:-5], twice(REPLY)[:-5], json.dumps(COMPLETION)[:-5]]
    assert [call.reply for call in read(tmp_path, *(generation(output=each) for each in cut))] == [None] * 3


def test_a_reply_that_was_logged_among_the_messages_is_not_sent(tmp_path):
    prefill = {"role": "assistant", "content": "It"}
    calls = read(tmp_path, generation(input=[USER, REPLY]), generation(input=[USER, prefill]))
    assert [call.request["messages"] for call in calls] == [[USER], [USER, prefill]]


def test_a_table_as_pandas_or_a_spreadsheet_saves_it(tmp_path):
    cells = generation(costDetails=None, totalCost="$0,002", startTime="2026/01/01 00:00")
    (call,) = read(
        tmp_path,
        {key.upper(): cell and str(cell) for key, cell in cells.items()},
        {"ID": "Total", "TOTALCOST": 1},
        name="log.csv",
    )
    assert (call.request, message_of(call.reply), call.tokens, call.cost, call.time) == (
        REQUEST,
        REPLY,
        TOKENS,
        0.002,
        TIME,
    )


@pytest.mark.parametrize("count", ["1,201", "1.201", "1 201", "1201.0"])
def test_a_spreadsheets_numbers_and_dates(tmp_path, count):
    (call,) = read(tmp_path, spend_log(prompt_tokens=count, startTime="46023.5", response=REPLY), name="log.csv")
    assert (call.tokens.input, call.time) == (1201, TIME + 12 * 3600)


def test_a_row_under_item(tmp_path):
    (call,) = read(tmp_path, {"item": {"input": [USER], "output": [REPLY]}})
    assert (call.request, message_of(call.reply)) == ({"messages": [USER]}, REPLY)


def test_each_round_of_the_last_loop_is_a_call(tmp_path):
    earlier = [SYSTEM, {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi", "weight": 0}]
    calls = read(tmp_path, {"messages": [*earlier, USER, CALLING, RESULT, REPLY], "tools": [TOOL], "cost": 2})
    assert [(len(call.request["messages"]), message_of(call.reply), call.cost) for call in calls] == [
        (4, CALLING, None),
        (6, REPLY, 2),
    ]
    assert all(call.request["tools"] == [TOOL] and "weight" not in call.request["messages"][2] for call in calls)


def test_a_request_in_the_middle_of_a_loop_is_one_call(tmp_path):
    assert [(call.request, call.reply) for call in read(tmp_path, REQUEST)] == [(REQUEST, None)]


def test_the_rounds_of_anthropics_loop(tmp_path):
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "on"}]}
    turns = [USER, {"role": "assistant", "content": [USE]}, result, REPLY]
    calls = read(tmp_path, CLAUDE | {"messages": turns})
    assert [call.native.body["messages"] for call in calls] == [turns[:1], turns[:3]]


def test_sharegpt_with_tools(tmp_path):
    said = [USER["content"], json.dumps({"name": "switch_on", "arguments": {"lamp": "a"}}), "on", "It is on."]
    turns = [
        {"from": who, "value": value}
        for who, value in zip(("human", "function_call", "observation", "gpt"), said, strict=True)
    ]
    record = {"conversations": turns, "system": "Be brief.", "tools": json.dumps([TOOL["function"]])}
    _, last = read(tmp_path, record, name="indented.json")
    assert json.loads(json.dumps(last.request).replace("call_1_0", "c1")) == {"messages": MESSAGES, "tools": [TOOL]}


def test_a_chats_columns_are_those_of_a_task_file(tmp_path):
    turn = {"role": " User", "content": [{"type": "text", "value": "Hello"}]}
    (call,) = read(
        tmp_path, {"id": 7, "Type": "greeting", "Region": "EU", "user": "ann", "apiKey": KEY, "messages": [turn]}
    )
    assert (call.id, call.task_type, call.metadata) == ("7", "greeting", {"Region": "EU", "user": "ann"})
    assert call.request == {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]}


@pytest.mark.parametrize("name", ["log.jsonl", "log.json", "indented.json"])
def test_chats_that_are_bare_lists(tmp_path, name):
    assert [call.request for call in read(tmp_path, [USER, REPLY], [SYSTEM, USER], name=name)] == [
        {"messages": [USER]},
        {"messages": [SYSTEM, USER]},
    ]


def asking(content):
    return [{"role": "user", "content": content}]


def image(url):
    return asking([{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": url}}])


def test_images_that_are_there_are_kept(tmp_path):
    asked = [image("https://example.com/a.png"), image("data:image/png;base64,aGk+/w==")]
    assert [call.request["messages"] for call in read(tmp_path, *({"messages": each} for each in asked))] == asked


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (BATCH_OUTPUT, causes.BATCH_OUTPUT),
        (BATCH | {"url": "/v1/embeddings", "body": {"input": "a"}}, causes.NOT_CHAT),
        (STORED, causes.NO_MESSAGES),
        (STORED_MESSAGES[0], causes.NO_COMPLETION),
        (TRACE | {"input": {"question": "Why?"}}, causes.APP_TRACE),
        (generation(level="ERROR"), causes.FAILED),
        (generation(type="PLANNER"), causes.UNKNOWN),
        ({"messages": [{"role": "system", "content": [{"type": "text", "words": "Hi"}]}, USER]}, causes.NO_TEXT),
        (generation(input=None), causes.NO_REQUEST),
        (generation(input=json.dumps(MESSAGES)[:40]), causes.DAMAGED_FIELD),
        (generation(input="<truncated due to size exceeding limit>"), causes.TRUNCATED),
        (generation(input=image("@@@langfuseMedia:type=image/png|id=a|source=base64_data_uri@@@")), causes.MEDIA),
        (generation(metadata={"response_format": "<class 'Lamp'>"}), causes.NO_SCHEMA),
        (run(error="RateLimitError"), causes.FAILED),
        (spend_log(status="failure"), causes.FAILED),
        (spend_log(proxy_server_request="{}"), causes.NOT_STORED),
        (
            spend_log(proxy_server_request={"messages": asking("a... (litellm_truncated skipped 9 chars) ...z")}),
            causes.LITELLM_TRUNCATED,
        ),
        (spend_log(proxy_server_request={"messages": asking("redacted-by-litellm")}), causes.REDACTED),
        (otlp(SPAN), causes.NOT_CAPTURED),
        (otlp(SPAN | CONTENT, status={"code": 2}), causes.FAILED),
        (otlp_logs(), causes.NO_SPAN),
        ({"messages": image("[image omitted]")}, causes.MEDIA),
        ({"messages": [SYSTEM, *asking([{"type": "text", "words": "Hi"}]), REPLY]}, causes.NO_TEXT),
        ({"messages": [REPLY]}, causes.NO_TEXT),
        ({"messages": []}, causes.NO_REQUEST),
        ({"messages": [{"role": "narrator", "content": "Hi"}]}, causes.ROLE),
        ({"messages": [USER, {"role": "tool", "content": "on"}]}, causes.UNPAIRED),
        ({"messages": [USER, CALLING | {"tool_calls": [7]}, RESULT]}, causes.MISSHAPEN),
        ({"messages": [USER], "tools": "[{"}, causes.MISSHAPEN),
        ({"messages": [USER], "type": "a" * 300}, causes.TASK_TYPE),
        ({"messages": [USER], "tools": [{"function": json.loads("[" * 100 + "]" * 100)}]}, causes.TOO_DEEP),
        ({"request": REQUEST, "response": {"error": {"message": "Slow down"}}}, causes.FAILED),
        ({"model": "gpt-5", "input": "Go on", "previous_response_id": "resp_1"}, causes.AT_PROVIDER),
        ({"model": "gpt-5", "input": "Hi", "tools": [{"type": "mcp", "authorization": KEY}]}, causes.NEEDS_KEY),
    ],
)
def test_what_is_skipped_has_its_cause(tmp_path, record, cause):
    assert set(read(tmp_path, record)) == {Skipped(1, cause)}


@pytest.mark.parametrize(
    "record",
    [
        {"task": "Why?"},
        {"query": "Why?", "ground_truth": "72"},
        {"input": "Why?", "output": "So."},
        {"question": "Why?", "model": "gpt-4o", "input": "a"},
        {"id": 1, "timestamp": ISO, "name": "a", "tags": "b", "task": "Why?"},
        {"task": "Why?", "context": "a", "kind": "b"},
        *({"messages": [USER], name: "72"} for name in ("expected", "Answer", "reference", "match", "prompt")),
        {"messages": [USER], "expected": {"lamp": "a"}},
    ],
)
@pytest.mark.parametrize("name", ["log.jsonl", "log.csv"])
def test_tasks_are_no_log(tmp_path, record, name):
    path = saved(tmp_path, record, name=name)
    assert not is_log(path)
    with pytest.raises(InputError, match="is no log"):
        list(read_log(path))


def test_a_log_without_calls_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no call of a model"):
        read(tmp_path, generation(type="SPAN"), spend_log(cache_hit="True"))
