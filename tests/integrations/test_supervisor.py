import asyncio
import json
import subprocess
import sys
from pathlib import Path

import langgraph_supervisor
import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.structured_output import ProviderStrategy
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import Command
from pydantic import BaseModel

from tests.fakes.provider import Turn
from tests.integrations.graphs import ASK, PRICE, PRICED, THREAD, InOrder, agent, billed, look_up, pay, save
from tests.integrations.graphs import chat as model
from whonext import BudgetExceeded, ConfigError, TaskFailed
from whonext.integrations.langgraph import as_agent, create_supervisor


@pytest.fixture
def build(path):
    teams = []

    def build(agents, saver=None, pause_before=None, **settings):
        graph = create_supervisor(agents, **{"agent_settings": PRICED, "store": path, "policy": InOrder(), **settings})
        teams.append(graph.team)
        return graph.compile(checkpointer=saver or InMemorySaver(), interrupt_before=pause_before), graph.team

    yield build
    for team in teams:
        team.close()


def texts(state):
    return [message.text for message in state["messages"]]


@pytest.mark.field_case("feedback changes nothing")
def test_feedback_moves_the_traffic(url, build):
    app, team = build([agent(url, name) for name in ("a", "good", "c")], policy="default", max_steps=1, seed=0)
    served = []
    for thread in range(60):
        state = app.invoke(ASK, {"configurable": {"thread_id": thread}})
        served.append(texts(state)[-1] == "good is done")
        team.feedback(state["episode_id"], float(served[-1]))
    assert sum(served[-20:]) >= 17


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_same_agents_and_schema_serve_langgraph_supervisor(fake, url, build):
    agents = [agent(url, "maths", look_up), agent(url, "prose")]
    fake.script(Turn("", tool_calls=[("transfer_to_maths", {})]), "maths is done", "Finished.")
    theirs = langgraph_supervisor.create_supervisor(agents, model=model(url, "boss")).compile()
    ours, _ = build(agents, max_steps=1, state_schema=MessagesState)
    assert "maths is done" in texts(theirs.invoke(ASK))
    assert texts(ours.invoke(ASK, THREAD)) == ["What is 6 × 7?", "maths is done"]
    assert {name for name, _ in ours.get_subgraphs()} == {"maths", "prose"}


def test_later_agents_see_earlier_work_and_only_the_chosen_reply_is_kept(fake, url, build, invoke):
    state = invoke(build([agent(url, "a", look_up), agent(url, "b")])[0], ASK, THREAD)
    assert fake.requests[-1].prompt == "a is done"
    assert (texts(state)[1:], state["episode_agent"], state["episode_cost"]) == (["b is done"], "b", billed(fake))


def test_full_history_keeps_every_message_once(url, build):
    app, _ = build([agent(url, "a", look_up), agent(url, "b")], output_mode="full_history")
    assert texts(app.invoke(ASK, THREAD))[1:] == ["", "Found.", "a is done", "b is done"]


def test_second_opinions_are_independent(fake, url, build):
    build([agent(url, "a"), agent(url, "b")], compare="text")[0].invoke(ASK, THREAD)
    assert [request.prompt for request in fake.requests] == ["What is 6 × 7?"] * 2


def test_a_second_turn_is_a_new_episode_in_the_same_conversation(fake, url, build, invoke):
    app, team = build([agent(url, "a")])
    first, second = invoke(app, ASK, THREAD), invoke(app, {"messages": [("user", "And 7 × 8?")]}, THREAD)
    assert first["episode_id"] != second["episode_id"]
    assert (len(fake.requests[-1].body["messages"]), team.health()["episodes"]) == (3, 2)


def test_interrupts_repeat_nothing_and_lose_no_cost(fake, url, build, invoke):
    app, team = build([agent(url, "a"), agent(url, "payer", pay)])
    assert invoke(app, ASK, THREAD)["__interrupt__"][0].value == "Pay?"
    assert invoke(app, Command(resume="Yes."), THREAD)["__interrupt__"][0].value == "Sure?"
    result = team.result(invoke(app, Command(resume="Sure."), THREAD)["episode_id"])
    assert [request.model for request in fake.requests] == ["a", "payer", "payer"]
    assert ([step.agent for step in result.steps], result.cost) == (["a", "payer"], billed(fake))
    assert team.health()["episodes"] == 1


RESUME = """
import sys
from langgraph.types import Command
from tests.integrations.graphs import *
from whonext.integrations.langgraph import create_supervisor
url, store, file = sys.argv[1:]
agents = [agent(url, "a"), agent(url, "payer", pay)]
graph = create_supervisor(agents, agent_settings=PRICED, store=store, policy=InOrder())
app = graph.compile(checkpointer=load(file))
for _ in range(2):
    app.invoke(Command(resume="Yes."), THREAD)
graph.team.close()
"""


def test_another_process_resumes(fake, url, build, path, tmp_path):
    saver, file = InMemorySaver(), tmp_path / "threads"
    app, team = build([agent(url, "a"), agent(url, "payer", pay)], saver)
    id = app.invoke(ASK, THREAD)["episode_id"]
    save(saver, file)
    subprocess.run([sys.executable, "-c", RESUME, url, path, file], cwd=Path(__file__).parents[2], check=True)
    assert [request.model for request in fake.requests] == ["a", "payer", "payer"]
    assert (team.result(id).text, team.result(id).cost) == ("payer is done", billed(fake))


def test_replaying_the_end_logs_nothing_twice(fake, url, build):
    app, team = build([agent(url, "a")], pause_before=["supervisor_finish"])
    app.invoke(ASK, THREAD)
    paused = app.get_state(THREAD).config
    assert texts(app.invoke(None, paused)) == texts(app.invoke(None, paused))
    assert (team.health()["episodes"], len(fake.requests)) == (1, 1)


def test_a_turn_that_is_never_resumed_still_logs_its_cost(fake, url, build):
    app, team = build([agent(url, "payer", pay)])
    app.invoke(ASK, THREAD)
    fake.script("Fine.")
    assert texts(app.invoke({"messages": [("user", "Never mind.")]}, THREAD))[-1] == "Fine."
    assert (team.health()["episodes"], team.health()["spent"]) == (2, billed(fake))


def test_a_failure_goes_to_the_next_agent(fake, url, build, invoke):
    fake.script(Turn(status=500))
    app, team = build([agent(url, "a"), agent(url, "b")])
    assert [step.failure for step in team.result(invoke(app, ASK, THREAD)["episode_id"]).steps] == ["outage", None]


def test_an_agent_that_loops_is_stopped_and_its_side_effects_are_not_repeated(fake, url, build, invoke):
    fake.respond = lambda _: Turn("", tool_calls=[("look_up", {})])
    app, _ = build([as_agent(agent(url, "a", look_up), price=PRICE, max_model_calls=4), agent(url, "b")])
    with pytest.raises(TaskFailed, match="max_model_calls") as failed:
        invoke(app, ASK, THREAD)
    assert (len(fake.requests), failed.value.cost) == (4, billed(fake))


@pytest.mark.field_case("endless hand-offs")
def test_a_policy_that_never_stops_ends_at_max_steps(fake, url, build):
    build([agent(url, name) for name in "abcd"], max_steps=2)[0].invoke(ASK, THREAD)
    assert len(fake.requests) == 2


def test_a_cap_with_no_room_calls_nobody(fake, url, build):
    app, _ = build([as_agent(agent(url, "a"), price=PRICE, max_cost=5000)], daily_cap=10)
    with pytest.raises(BudgetExceeded):
        app.invoke(ASK, THREAD)
    assert fake.requests == []


def test_a_supervisors_model_is_refused_with_the_reason(url, build):
    with pytest.raises(ConfigError, match="Remove model"):
        build([agent(url, "a")], model=model(url))


def test_streaming_shows_the_reply_once_and_is_still_paid_for(url, build):
    app, _ = build([agent(url, "a")])
    chunks = [chunk.text for _, (chunk, _) in app.stream(ASK, THREAD, stream_mode="messages", subgraphs=True)]
    assert "".join(chunks) == "a is done"
    assert app.get_state(THREAD).values["episode_cost"] > 0


def test_an_agent_past_its_timeout_gives_way(fake, url, build):
    async def stuck(state):
        await asyncio.Event().wait()

    app, team = build([as_agent(stuck, timeout=0.01), as_agent(lambda state: "Here.", "b")])
    state = asyncio.run(app.ainvoke(ASK, THREAD))
    assert [step.failure for step in team.result(state["episode_id"]).steps] == ["timeout", None]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_it_can_be_paused_inside_another_graph(fake, url, build):
    inner, team = build([create_react_agent(model(url), [pay], name="payer")])
    outer = StateGraph(MessagesState).add_node("team", inner.builder.compile()).add_edge(START, "team")
    app = outer.compile(checkpointer=InMemorySaver())
    for given in (ASK, Command(resume="Yes."), Command(resume="Yes.")):
        state = app.invoke(given, THREAD)
        app.get_state(THREAD, subgraphs=True)
    assert (texts(state)[-1], team.health()["spent"]) == ("small is done", billed(fake))
    assert len(list(app.get_state_history(THREAD))) == 3


def test_a_structured_response_is_the_reply_on_every_turn(fake, url, build):
    class Total(BaseModel):
        value: int

    fake.respond = lambda _: '{"value": 42}'
    typed = create_agent(model(url), name="typed", response_format=ProviderStrategy(Total))
    app, team = build([typed], state_schema=AgentState)
    for _ in range(2):
        state = app.invoke(ASK, THREAD)
        assert state["structured_response"].value == json.loads(team.result(state["episode_id"]).text)["value"] == 42
