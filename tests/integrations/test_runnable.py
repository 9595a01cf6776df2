import subprocess
import sys

import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from tests.fakes.provider import Turn
from tests.integrations.graphs import PRICE, agent, billed, chat, look_up, pay
from whonext import ConfigError, TaskFailed, Team
from whonext.integrations.langgraph import as_agent


def run(runnable, **settings):
    with Team([as_agent(runnable, "it", **settings)], store=":memory:") as team:
        return team.run("What is 6 × 7?", "math")


def test_every_model_call_of_a_graph_is_counted_even_inside_a_tool(fake, url):
    def consult() -> str:
        """Ask an expert."""
        return chat(url, "expert").invoke("Well?").text

    result = run(agent(url, "small", consult), price=PRICE)
    assert (result.text, len(fake.requests), result.cost) == ("small is done", 3, billed(fake))
    assert (result.steps[0].input_tokens, result.steps[0].output_tokens) == (fake.input_tokens, fake.output_tokens)


def test_cached_and_reasoning_tokens_are_priced(fake, url):
    fake.script(Turn("42", thinking="a b c", input_tokens=100, cached_tokens=60))
    assert run(chat(url), price={"small": {**PRICE, "cached_input": 1e5}}).cost == pytest.approx(40 + 6 + 2 * 4)


def test_a_listed_model_needs_no_price(fake, url):
    fake.script(Turn(input_tokens=1000, output_tokens=100))
    assert run(chat(url, "gpt-4o-mini")).cost == pytest.approx((1000 * 0.15 + 100 * 0.6) / 1e6)


def test_missing_usage_is_not_free(fake, url):
    fake.script(Turn(usage=False))
    assert run(chat(url), price=PRICE).cost > 0


def test_a_chain_gets_the_task_in_its_prompt(fake, url):
    chain = ChatPromptTemplate.from_template("Solve: {question}") | chat(url) | StrOutputParser()
    assert run(chain, price=PRICE).text == "small is done"
    assert fake.requests[0].prompt == "Solve: What is 6 × 7?"


@pytest.mark.field_case("no price counts as free")
def test_an_unpriced_model_is_refused_at_start_up(url):
    with pytest.raises(ConfigError, match=r"agent 'mine'.*no price"):
        as_agent(agent(url, "mine"))


def test_an_unpriced_model_made_later_is_never_called(fake, url):
    with pytest.raises(TaskFailed, match="no price"):
        run(RunnableLambda(lambda text: chat(url).invoke(text)))
    assert fake.requests == []


def test_a_failure_keeps_its_kind_and_what_it_cost(fake, url):
    fake.script(Turn("", tool_calls=[("look_up", {})]), Turn(status=429))
    with Team([as_agent(agent(url, "small", look_up), price=PRICE)], store=":memory:") as team:
        with pytest.raises(TaskFailed) as failed:
            team.run("Go.", "math")
        assert failed.value.cost == billed(fake) > 0
        assert "rate_limit" in str(team.explain(failed.value.id))


def test_tools_mean_side_effects_unless_the_user_says_otherwise(url):
    assert as_agent(agent(url, "a", look_up), price=PRICE).has_side_effects
    assert not as_agent(agent(url, "a", look_up), price=PRICE, side_effects=False).has_side_effects
    assert not as_agent(agent(url, "a"), price=PRICE).has_side_effects


def test_tasks_share_no_thread(fake, url):
    graph = agent(url, "small").copy({"checkpointer": InMemorySaver()})
    for _ in range(2):
        run(graph, price=PRICE)
    assert [len(request.body["messages"]) for request in fake.requests] == [1, 1]


def test_an_interrupt_outside_a_graph_is_no_reply(url):
    with pytest.raises(TaskFailed, match="interrupted"):
        run(agent(url, "small", pay), price=PRICE)


def test_importing_without_the_extra_says_what_to_install():
    code = "import sys; sys.modules['langgraph'] = None; import whonext.integrations.langgraph"
    assert "the langgraph extra" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
