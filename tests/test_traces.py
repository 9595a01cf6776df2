"""Spans reach an OTLP receiver. A process has one tracer provider for good, so each test runs a program."""

import json
import os
import subprocess
import sys
from textwrap import dedent

import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from tests.fakes.collector import Collector
from tests.fakes.replies import Turn
from tests.server.gateways import ASK, CHAT, Command, table
from whonext.runtime.tracing import MAX_TEXT, TEXT_VARIABLE

TASK = "invoke_workflow default"
KEY = "a-key-of-no-known-shape"
PRELUDE = """
import asyncio, os, sys, threading, time
from whonext import *

def model(name, **settings):
    url, price = os.environ["PROVIDER"], {"input": 1, "output": 2}
    return Agent(name, model=f"openai:{name}", base_url=url, price=price, api_key_env="MY_KEY", **settings)

export_traces()
"""


@pytest.fixture
def collector():
    with Collector() as receiver:
        yield receiver


@pytest.fixture
def run(collector, fake, tmp_path):
    def program(code, **variables):
        given = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "PROVIDER": fake.openai_url, "MY_KEY": KEY} | variables
        arguments = ["-c", PRELUDE + dedent(code)] if isinstance(code, str) else ["-m", "whonext", *code]
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=os.environ | given, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return program


WITH_TOOLS = """
    def look_up(city: str) -> str:
        return f"rain in {city} {os.environ['MY_KEY']}"

    def judge(task, reply):
        raise ValueError(f"can't judge {task.text} with {os.environ['MY_KEY']}")

    agents = [model("large", tools=[look_up])]
    with Team(agents, judge=judge, scorer=lambda task, reply: 0.75, store_text=%s) as team:
        result = team.run("weather in Zanzibar " + "x" * 30_000, "weather")
        print(result.id, result.cost)
"""


def with_tools(run, fake, store_text, **variables):
    fake.script(Turn("", tool_calls=[("look_up", {"city": "Zanzibar"}), ("Zanzibar", {})]), "Zanzibar is wet")
    return run(WITH_TOOLS % store_text, **variables).stdout.split()


def test_a_task_is_a_tree_of_spans_by_the_conventions_with_no_text(run, fake, collector):
    id, cost = with_tools(run, fake, True)
    [task], [step], [scorer], [judge] = map(collector.named, (TASK, "invoke_agent large", "scorer", "judge"))
    assert collector.tree(task) == {
        "invoke_agent large": {"chat large": {}, "execute_tool look_up": {}, "execute_tool unknown": {}},
        "scorer": {"invoke_agent scorer": {}},
        "judge": {"invoke_agent judge": {}},
    }
    expected = {"whonext.episode.id": id, "whonext.agent": "large", "whonext.cost": float(cost), "whonext.score": 0.75}
    assert expected.items() <= task.attributes.items()
    assert task.service == "whonext"
    chats = [span.attributes for span in collector.named("chat large")]
    assert [each["gen_ai.usage.input_tokens"] for each in chats] == [bill.input_tokens for bill in fake.ledger]
    assert sum(each.attributes.get("gen_ai.usage.cost", 0) for each in collector.spans) == pytest.approx(float(cost))
    assert (step.attributes["whonext.cost"], scorer.attributes["gen_ai.evaluation.score.value"]) == (float(cost), 0.75)
    assert (judge.failed, judge.attributes["error.type"], step.failed) == (True, "error", False)
    assert b"Zanzibar" not in collector.received
    assert KEY.encode() not in collector.received


def test_a_call_has_its_cached_written_and_reasoning_tokens_and_its_server(run, fake, collector):
    fake.script(Turn(thinking="One two three", input_tokens=900, cached_tokens=800, cache_write_tokens=50))
    run('Team([model("large")], store=":memory:").run("Hello")')
    [chat] = collector.named("chat large")
    kinds = ("cache_read.input", "cache_creation.input", "reasoning.output")
    assert [chat.attributes[f"gen_ai.usage.{kind}_tokens"] for kind in kinds] == [800, 50, 3]
    assert fake.openai_url == f"http://{chat.attributes['server.address']}:{chat.attributes['server.port']}/v1"


def test_text_is_sent_when_asked_for_without_keys(run, fake, collector):
    with_tools(run, fake, True, **{TEXT_VARIABLE: "true"})
    [task], [tool], [_, last] = map(collector.named, (TASK, "execute_tool look_up", "chat large"))
    [question] = json.loads(task.attributes["gen_ai.input.messages"])[0]["parts"]
    assert question["content"].startswith("weather in Zanzibar")
    assert len(question["content"]) == MAX_TEXT + 1
    assert json.loads(task.attributes["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Zanzibar is wet"
    assert tool.attributes["gen_ai.tool.call.result"] == "rain in Zanzibar [hidden]"
    kinds = [each["parts"][0]["type"] for each in json.loads(last.attributes["gen_ai.input.messages"])]
    assert kinds == ["text", "tool_call", "tool_call_response", "tool_call_response"]
    assert KEY.encode() not in collector.received
    used = {name for span in collector.spans for name in span.attributes if name.startswith("gen_ai.")}
    standard = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI")}
    assert used - standard == {"gen_ai.usage.cost"}
    operations = {span.attributes.get("gen_ai.operation.name") for span in collector.spans} - {None}
    assert operations <= {each.value for each in gen_ai_attributes.GenAiOperationNameValues}


def test_store_text_off_overrides_that(run, fake, collector):
    with_tools(run, fake, False, **{TEXT_VARIABLE: "true"})
    assert collector.named("execute_tool look_up")
    assert b"Zanzibar" not in collector.received


def test_steps_have_the_probabilities_and_costs_of_the_log(run, collector):
    printed = run(
        """
        import json

        def slow(task):
            time.sleep(0.006)  # so that pairs are asked at once
            return Reply("42", answer=42, cost=0.001)

        agents = [Agent(name, call=slow) for name in "abc"]
        with Team(agents, seed=0) as team:
            for at in range(30):
                text = "6 x 7? \\ud800"  # which protobuf can't encode
                result = team.run(text, "sums") if at % 2 else asyncio.run(team.arun(text, "sums"))
                team.feedback(result.id, float(at % 3 > 0))
                steps = [(s.agent, s.probability, s.offered, s.cost) for s in result.steps]
                print(json.dumps([result.id, sorted(steps), any(step.together for step in result.steps)]))
    """,
        **{TEXT_VARIABLE: "true"},
    ).stdout
    results = [json.loads(line) for line in printed.splitlines()]
    tasks = {span.attributes["whonext.episode.id"]: span for span in collector.named(TASK)}
    names = "gen_ai.agent.name", "whonext.probability", "whonext.offered", "whonext.cost"
    for id, steps, _ in results:
        assert sorted([span.attributes[name] for name in names] for span in collector.under(tasks[id])) == steps
    assert any(together for *_, together in results)
    assert len({span.trace for span in tasks.values()}) == 30


def test_queued_judges_and_shadow_calls_stay_in_their_callers_traces(run, collector):
    run("""
        from opentelemetry import trace

        tracer, queued = trace.get_tracer("app"), threading.Event()

        def answer(task):
            with tracer.start_as_current_span("own"):
                return Reply(f"42, which took {next(counter)} steps to find", cost=0.001)

        counter = iter(range(100))

        def judge(task, reply):
            queued.wait()
            return 1.0

        agents = [Agent(name, call=answer, typical_cost=cost) for name, cost in (("small", 1e-4), ("large", 1e-2))]
        team = Team(agents, baseline="large", shadow=True, judge=judge, seed=0)
        for at in range(20):
            with tracer.start_as_current_span("request"):
                team.run(f"question {at}", "sums")
        queued.set()
    """)
    requests = collector.named("request")
    shadowed = {"invoke_agent small": {"own": {}}, "judge": {"invoke_agent judge": {}}}
    served = {"invoke_agent large": {"own": {}}}
    trees = [collector.tree(request) for request in requests]
    assert len(trees) == 20
    assert all(tree in ({TASK: served}, {TASK: served | {"shadow": shadowed}}) for tree in trees)
    tasks = {span.id: span.attributes["whonext.episode.id"] for span in collector.named(TASK)}
    shadows = collector.named("shadow")
    assert len(shadows) > 8
    assert all(tasks[span.parent] == span.attributes["whonext.episode.id"] for span in shadows)


def test_failures_hosts_steps_and_benchmarks_have_spans(run, fake, collector):
    fake.script(Turn(status=500, error="Zanzibar"))
    fake.respond = lambda _request: Turn(status=400, error="Zanzibar")
    run("""
        with Team([model("large")], name="failing") as team:
            try:
                team.run("Zanzibar", "sums")
            except WhonextError:
                pass
        with Team([Agent("a", call=lambda task: "42")], name="hosted") as team:
            team.finish(team.report(team.choose(team.begin("6 x 7?", "sums")), Reply("42", cost=0.5), 30.0))
            team.benchmark([{"text": "6 x 7?", "task_type": "sums", "expected": 42}])
    """)
    [failed], [step], [benchmark] = map(collector.named, ("invoke_workflow failing", "step", "benchmark"))
    assert (failed.failed, failed.attributes["error.type"]) == (True, "TaskFailed")
    assert collector.named("chat large")[0].attributes["error.type"] == "outage"
    assert b"Zanzibar" not in collector.received
    [reported], [hosted] = collector.under(step), collector.named("invoke_workflow hosted")
    assert reported.seconds >= 30
    assert reported.attributes["whonext.cost"] == hosted.attributes["whonext.cost"] == 0.5
    assert collector.tree(benchmark) == {"invoke_agent a": {}}


def test_the_mcp_librarys_spans_lose_their_messages(run, collector):
    run("""
        from mcp import Client, MCPError
        from mcp.server import Server

        async def refuse(context, parameters):
            raise MCPError(-32602, "no Zanzibar here")

        async def main():
            async with Client(Server("s", on_call_tool=refuse)) as client:
                try:
                    await client.call_tool("look_up", {})
                except MCPError:
                    pass

        asyncio.run(main())
    """)
    assert [span.failed for span in collector.named("tools/call look_up")] == [True]
    assert b"Zanzibar" not in collector.received


@pytest.mark.parametrize("workers", ["1", "2"])
def test_the_gateway_continues_a_traceparent_in_each_protocol(workers, fake, collector, tmp_path):
    (tmp_path / "whonext.toml").write_text(table(fake, "gpt"))
    bodies = {
        CHAT: ASK,
        "/v1/responses": {"model": "whonext", "input": "What is 6 x 7?"},
        "/v1/messages": ASK | {"max_tokens": 50},
    }
    requests = [(path, body | {"stream": stream}) for path, body in bodies.items() for stream in (False, True)]
    callers = [(f"{at + 1:032x}", f"{at + 1:016x}") for at in range(len(requests))]
    served = Command(tmp_path, "--workers", workers, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    try:
        served.started()
        for (path, body), (trace, parent) in zip(requests, callers, strict=True):
            assert served.send(path, body, {"traceparent": f"00-{trace}-{parent}-01"}).status == 200
        for header in ("nonsense \xff", f"00-{'f' * 32}-{'f' * 16}-00"):  # the second is not sampled
            assert served.send(CHAT, ASK, {"traceparent": header}).status == 200
    finally:
        served.stop()
    tasks = collector.named(TASK)
    assert sorted((span.trace, span.parent) for span in tasks if span.parent) == callers
    assert [collector.tree(span) for span in tasks] == [{"invoke_agent gpt": {"chat gpt": {}}}] * 7


def test_a_task_that_the_client_runs_joins_the_clients_trace(collector, tmp_path):
    (tmp_path / "whonext.toml").write_text('[[agents]]\nname = "mine"\nexternal = true\n')
    headers = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    served = Command(tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    try:
        task = f"/v1/tasks/{served.started().send('/v1/tasks', {'text': 'Hello'}, headers).json['id']}"
        for step, body in (("choose", {}), ("report", {"step": 0, "text": "Hi"}), ("choose", {}), ("finish", {})):
            assert served.send(f"{task}/{step}", body, headers).status == 200
    finally:
        served.stop()
    assert [span.trace for span in collector.named("invoke_agent mine")] == ["a" * 32]


def test_a_command_exports_with_langfuses_variables_and_prints_no_header(run, fake, collector, tmp_path):
    (tmp_path / "whonext.toml").write_text(table(fake, "gpt"))
    done = run(
        ["run", "What is 6 x 7?"],
        OTEL_EXPORTER_OTLP_ENDPOINT=f"{collector.url}/api/public/otel",
        OTEL_EXPORTER_OTLP_HEADERS=f"Authorization=Basic%20cGs6c2s=,x-langfuse-ingestion-version=4,Bearer {KEY}",
        OTEL_SERVICE_NAME="shop",
    )
    path, headers = collector.requests[0]
    assert (path, headers["authorization"]) == ("/api/public/otel/v1/traces", "Basic cGs6c2s=")
    assert [span.service for span in collector.named(TASK)] == ["shop"]
    assert "name=value" in done.stderr
    assert KEY not in done.stderr


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, ""),
        ({"OTEL_SDK_DISABLED": "true"}, ""),
        ({"OTEL_TRACES_EXPORTER": "none"}, ""),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "http/protobuf"),
    ],
)
def test_nothing_is_imported_while_it_is_off(variables, warning, run):
    code = """
        with Team([model("large")], judge=lambda task, reply: 1.0) as team:
            team.run("6 x 7?", "sums")
        print([name for name in sys.modules if name.startswith("opentelemetry")])
    """
    done = run(code, **variables)
    assert done.stdout == "[]\n"
    assert warning in done.stderr if warning else done.stderr == ""


def test_the_api_alone_is_off_and_a_missing_extra_is_named(run, collector):
    code = f"""
        import opentelemetry.trace

        sys.modules["opentelemetry.sdk"] = None
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = "{collector.url}"
        print(export_traces())
    """
    done = run(code, OTEL_EXPORTER_OTLP_ENDPOINT="")
    assert done.stdout == "False\n"
    assert "Install the traces extra" in done.stderr
