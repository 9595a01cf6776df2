"""One call, as each exporter writes it."""

import csv
import io
import json

from whonext.datasets.logs import read_log
from whonext.providers.prices import Tokens

SCHEMA = {"type": "object", "properties": {"lamp": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "switch_on", "description": "Lights a lamp", "parameters": SCHEMA}}
FLAT_TOOL = {"type": "function", **TOOL["function"]}
CLAUDE_TOOL = {"name": "switch_on", "description": "Lights a lamp", "input_schema": SCHEMA}
CALL = {"id": "c1", "type": "function", "function": {"name": "switch_on", "arguments": '{"lamp": "a"}'}}
SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": 'Light the café\'s lamp, "a".\nNow.'}
CALLING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "content": "on", "tool_call_id": "c1"}
MESSAGES = [SYSTEM, USER, CALLING, RESULT]
REQUEST = {"model": "gpt-4o", "messages": MESSAGES, "tools": [TOOL], "temperature": 0.2}
REPLY = {"role": "assistant", "content": "It is on."}
USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 20,
    "total_tokens": 120,
    "prompt_tokens_details": {"cached_tokens": 30},
    "completion_tokens_details": {"reasoning_tokens": 5},
}
TOKENS = Tokens(100, 20, cached=30, reasoning=5)
TIME, ISO = 1767225600, "2026-01-01T00:00:00.000Z"
COMPLETION = {
    "id": "chatcmpl-a",
    "object": "chat.completion",
    "created": TIME,
    "model": "gpt-4o",
    "choices": [{"index": 0, "message": REPLY, "finish_reason": "stop"}],
    "usage": USAGE,
}
KEY = "sk-not-a-real-key"


def twice(value):
    return json.dumps(json.dumps(value))


def generation(**fields):
    return {
        "id": "g1",
        "traceId": "t1",
        "type": "GENERATION",
        "name": "OpenAI-generation",
        "startTime": ISO,
        "level": "DEFAULT",
        "model": "gpt-4o",
        "modelParameters": {
            "temperature": 0.2,
            "max_tokens": "Infinity",
            "top_p": 1,
            "frequency_penalty": 0,
            "presence_penalty": 0,
        },
        "input": {"tools": [TOOL], "messages": MESSAGES},
        "output": REPLY,
        "usageDetails": {
            "input": 70,
            "input_cached_tokens": 30,
            "output": 15,
            "output_reasoning_tokens": 5,
            "total": 120,
        },
        "costDetails": {"total": 0.002},
    } | fields


def spend_log(**fields):
    metadata = {"user_api_key": KEY, "additional_usage_values": {k: v for k, v in USAGE.items() if "details" in k}}
    return {
        "request_id": "r1",
        "call_type": "acompletion",
        "api_key": KEY,
        "spend": 0.002,
        "prompt_tokens": 100,
        "completion_tokens": 20,
        "startTime": ISO,
        "model": "gpt-4o",
        "cache_hit": "None",
        "metadata": metadata,
        "messages": {},
        "response": COMPLETION,
        "proxy_server_request": REQUEST | {"model": "alias", "api_key": KEY, "metadata": {"headers": {"x": KEY}}},
    } | fields


def run(**fields):
    usage = {
        "input_tokens": 100,
        "output_tokens": 20,
        "input_token_details": {"cache_read": 30},
        "output_token_details": {"reasoning": 5},
    }
    return {
        "id": "r1",
        "run_type": "llm",
        "start_time": "2026-01-01T00:00:00",
        "error": None,
        "inputs": REQUEST | {"extra_headers": {"Authorization": KEY}, "timeout": 30},
        "outputs": {key: value for key, value in COMPLETION.items() if key != "usage"} | {"usage_metadata": usage},
        "total_cost": "0.002",
    } | fields


def text(words):
    return [{"type": "text", "content": words}]


SPAN = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.request.temperature": 0.2,
    "gen_ai.tool.definitions": json.dumps([FLAT_TOOL]),
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.output_tokens": 20,
    "gen_ai.usage.cache_read.input_tokens": 30,
    "gen_ai.usage.reasoning.output_tokens": 5,
}
CONTENT = {
    "gen_ai.system_instructions": json.dumps(text(SYSTEM["content"])),
    "gen_ai.input.messages": json.dumps(
        [
            {"role": "user", "parts": text(USER["content"])},
            {
                "role": "assistant",
                "parts": [{"type": "tool_call", "id": "c1", "name": "switch_on", "arguments": {"lamp": "a"}}],
            },
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "on"}]},
        ]
    ),
    "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": text("It is on."), "finish_reason": "stop"}]),
}
NUMBERED = {
    **{f"gen_ai.prompt.{n}.{key}": each[key] for n, each in enumerate(MESSAGES) for key in each if key != "tool_calls"},
    "gen_ai.prompt.2.tool_calls.0.id": "c1",
    "gen_ai.prompt.2.tool_calls.0.name": "switch_on",
    "gen_ai.prompt.2.tool_calls.0.arguments": '{"lamp": "a"}',
    "gen_ai.completion.0.role": "assistant",
    "gen_ai.completion.0.content": "It is on.",
    "gen_ai.tool.definitions": None,
    "llm.request.functions.0.name": "switch_on",
    "llm.request.functions.0.description": "Lights a lamp",
    "llm.request.functions.0.parameters": json.dumps(SCHEMA),
}
EVENTS = [
    ("gen_ai.system.message", {"content": SYSTEM["content"]}),
    ("gen_ai.user.message", {"content": USER["content"]}),
    ("gen_ai.assistant.message", {"tool_calls": [CALL]}),
    ("gen_ai.tool.message", {"content": "on", "id": "c1"}),
    ("gen_ai.choice", {"index": 0, "finish_reason": "stop", "message": {"content": "It is on."}}),
]


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(each) for each in value]}}
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"doubleValue" if isinstance(value, float) else "stringValue": value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items() if value is not None]


def otlp(attributes, **fields):
    span = {"traceId": "t", "spanId": "s1", "name": "chat", "kind": 3, "startTimeUnixNano": f"{TIME}000000000"}
    other = span | {"spanId": "s0", "attributes": pairs({"http.method": "GET"})}
    scope = {"scope": {"name": "app"}, "spans": [other, span | {"attributes": pairs(attributes)} | fields]}
    return {"resourceSpans": [{"resource": {"attributes": pairs({"service.name": "app"})}, "scopeSpans": [scope]}]}


def otlp_logs():
    head = {"timeUnixNano": "1", "spanId": "s1"}
    records = [head | {"eventName": name, "body": any_value(body)} for name, body in EVENTS]
    return {"resourceLogs": [{"resource": {}, "scopeLogs": [{"scope": {}, "logRecords": records}]}]}


BATCH = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": REQUEST}
BATCH_OUTPUT = {"id": "b", "custom_id": "a", "response": {"status_code": 200, "body": COMPLETION}, "error": None}
STORED = COMPLETION | {"tools": [TOOL], "temperature": 0.2, "top_p": 1.0, "presence_penalty": 0.0}
STORED |= {"frequency_penalty": 0.0, "seed": 4944116822809979520, "input_user": None, "response_format": None}
STORED_MESSAGES = [{"id": f"chatcmpl-a-{n}", "name": None, "content_parts": None} | m for n, m in enumerate(MESSAGES)]
BLOB = {
    "id": "g1",
    "trace_id": "t1",
    "type": "GENERATION",
    "start_time": "2026-01-01 00:00:00.000000",
    "provided_model_name": "gpt-4o",
    "model_parameters": '{"temperature":"0.2"}',
    "input": json.dumps(generation()["input"]),
    "output": json.dumps(REPLY),
    "usage_details": generation()["usageDetails"],
    "total_cost": 0.002,
}
LANGCHAIN_CALL = {"name": "switch_on", "args": {"lamp": "a"}, "id": "c1", "type": "tool_call"}
HANDLER = [SYSTEM, USER, CALLING | {"tool_calls": [LANGCHAIN_CALL]}, RESULT, {"role": "tool", "content": TOOL}]
PAYLOAD = {"id": "r1", "call_type": "completion", "response_cost": 0.002, "startTime": TIME + 0.0, "model": "gpt-4o"}
PAYLOAD |= {"messages": MESSAGES, "response": COMPLETION, "model_parameters": {"tools": [TOOL], "temperature": 0.2}}
SPAN_EVENTS = [{"name": name, "attributes": pairs({"gen_ai.event.content": json.dumps(body)})} for name, body in EVENTS]

# The records of each export, and whether it has the call's cost.
EXPORTS = {
    "batch": ([BATCH, BATCH_OUTPUT], False),
    "batch_output_first": ([BATCH_OUTPUT, BATCH], False),
    "stored": ([{"object": "list", "data": [STORED]}, {"object": "list", "data": STORED_MESSAGES[::-1]}], False),
    "stored_with_messages": ([STORED | {"messages": STORED_MESSAGES}], False),
    "langfuse": ([generation(id="s", type="SPAN"), generation()], True),
    "langfuse_twice": ([generation(input=twice(generation()["input"]), output=twice(REPLY))], True),
    "langfuse_page": ([{"data": [generation()], "meta": {"page": 1}}], True),
    "langfuse_blob": ([BLOB], True),
    "langfuse_langchain": ([generation(input=HANDLER, output="It is on.")], True),
    "langsmith": ([run(run_type="chain"), run()], True),
    "litellm": ([spend_log()], True),
    "litellm_payload": ([PAYLOAD], True),
    "otlp": ([otlp(SPAN | CONTENT)], False),
    "otlp_numbered": ([otlp(SPAN | NUMBERED)], False),
    "otlp_events": ([otlp(SPAN, events=SPAN_EVENTS)], False),
    "otlp_logs": ([otlp_logs(), otlp(SPAN)], False),
    "flat_span": ([{"span_id": "s1", "start_time": ISO} | SPAN | CONTENT], False),
    "pair": ([{"request": REQUEST | {"api_key": KEY}, "response": COMPLETION, "headers": {"x": KEY}}], False),
    "chat": ([REQUEST | {"messages": [*MESSAGES], "response": REPLY, "usage": USAGE, "timestamp": ISO}], False),
}
PAGED = ("stored", "langfuse_page", "otlp", "otlp_numbered", "otlp_events", "otlp_logs")


def as_jsonl(records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records)


def as_csv(records):
    writer = csv.DictWriter(file := io.StringIO(), list(dict.fromkeys(key for each in records for key in each)))
    writer.writeheader()
    for each in records:
        writer.writerow(
            {key: json.dumps(cell) if isinstance(cell, dict | list) else cell for key, cell in each.items()}
        )
    return file.getvalue()


LAYOUTS = {
    "log.jsonl": as_jsonl,
    "log.json": json.dumps,
    "indented.json": lambda records: json.dumps(records, indent=2),
    "joined.json": lambda records: "\n".join(json.dumps(each, indent=4) for each in records),
    "log.csv": as_csv,
}


def saved(folder, *records, name="log.jsonl"):
    (path := folder / name).write_text(LAYOUTS[name](list(records)), encoding="utf-8", newline="")
    return path


def read(folder, *records, name="log.jsonl"):
    return list(read_log(saved(folder, *records, name=name)))
