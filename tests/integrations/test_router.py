import operator
from typing import Annotated

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from tests.integrations.graphs import PRICED, THREAD, InOrder, billed, chat
from whonext import Agent, ConfigError
from whonext.integrations.langgraph import Router, RouterState

TICKET = {"ticket": "It is broken.", "task_type": "support"}


class Ticket(RouterState):
    ticket: str
    drafts: Annotated[list[str], operator.add]
    sent: str


def router_of(agents, **settings):
    return Router(agents, task=lambda state: state["ticket"], store=":memory:", seed=0, **settings)


def compiled(router, saver=None):
    graph = StateGraph(Ticket)
    graph.add_node("send", lambda state: {"sent": state["drafts"][-1]})
    router.add_to(graph, then="send")
    graph.add_edge(START, "router")
    return graph.compile(checkpointer=saver)


@pytest.mark.field_case("feedback changes nothing")
def test_feedback_moves_the_traffic(invoke):
    nodes = {name: lambda _, name=name: {"drafts": [name]} for name in ("a", "good", "c")}
    with router_of(nodes, max_steps=1) as router:
        app, served = compiled(router), []
        for _ in range(60):
            state = invoke(app, TICKET)
            served.append(state["sent"] == "good")
            router.team.feedback(state["episode_id"], float(served[-1]))
    assert sum(served[-20:]) >= 17


def test_nodes_are_metered_and_resumed_and_only_the_chosen_update_lands(fake, url, invoke):
    model = chat(url)

    def quick(state):
        return {"drafts": [model.invoke(state["ticket"]).text]}

    def person(state):
        return {"drafts": [interrupt(state["ticket"])]}

    with router_of([quick, person], policy=InOrder(), agent_settings=PRICED) as router:
        app = compiled(router, InMemorySaver())
        invoke(app, TICKET, THREAD)
        state = invoke(app, Command(resume="Mended."), THREAD)
        assert (state["drafts"], state["episode_cost"], len(fake.requests)) == (["Mended."], billed(fake), 1)
        assert router.team.health()["episodes"] == 1


def test_a_node_may_not_take_over_the_routing():
    nodes = {"bossy": lambda _: Command(goto="send"), "meek": lambda _: Command(update={"drafts": ["Hello."]})}
    with router_of(nodes, policy=InOrder()) as router:
        state = compiled(router).invoke(TICKET)
        assert "handoff" in router.team.result(state["episode_id"]).steps[0].error
        assert state["sent"] == "Hello."


def test_options_reach_the_team():
    nodes = {"a": lambda _: {"drafts": ["a"]}, "b": lambda _: {"drafts": ["b"]}}
    with router_of(nodes, policy=InOrder(), max_steps=1, options=lambda _: {"agent": "b"}) as router:
        assert compiled(router).invoke(TICKET)["sent"] == "b"


def test_mistakes_in_wiring_say_what_to_do():
    with pytest.raises(ConfigError, match="as_agent"):
        router_of([Agent("a", call=str)])
    with pytest.raises(ConfigError, match="needs a name"):
        router_of([lambda state: state])
    with router_of({"a": lambda state: state}) as router, pytest.raises(ConfigError, match="RouterState"):
        router.add_to(StateGraph(MessagesState))


def test_a_subgraph_may_give_the_same_answer_twice():
    class Note(RouterState):
        ticket: str
        note: str

    inner = StateGraph(Note).add_node("write", lambda _: {"note": "Seen."}).add_edge(START, "write")
    with router_of([inner.compile(name="clerk")]) as router:
        graph = StateGraph(Note).add_edge(START, "router")
        router.add_to(graph)
        assert graph.compile().invoke({**TICKET, "note": "Seen."})["episode_agent"] == "clerk"
