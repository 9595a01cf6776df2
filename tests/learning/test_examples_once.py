"""A row teaches once about each agent, in whatever order it is run and benchmarked."""

import asyncio
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.stage import Notebook
from whonext import Agent, Team
from whonext.core.errors import CallFailed
from whonext.datasets.tasks import example_of, given_tasks

TEXT = {"text": "6 × 7?", "expected": 42}
CHAT = {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "6 × 7?"}], "expected": 42}


class Tally(Notebook):
    def learn(self, episode, score):
        self.learned.append(episode.agent)


def team_of(names, store, **settings):
    agents = [Agent(name, call=lambda task: "42", typical_cost=0.01) for name in names]
    return Team(agents, store=store, **{"policy": Tally(), "seed": 0} | settings)


def run(team, row, agent):
    (task,) = given_tasks([row])
    options = {"expected": task.expected, "example": example_of(task), "agent": agent}
    return asyncio.run(team.achat(task.request, **options)) if task.request else team.run(task.text, **options)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sampled_from([TEXT, CHAT]), st.lists(st.sampled_from(["a", "b", "c", "ab", "bc"]), min_size=2, max_size=5))
@example(TEXT, ["a", "ab"])
@example(TEXT, ["ab", "c", "bc"])
@example(CHAT, ["a", "a", "ab"])
def test_each_agent_that_answered_is_learned_once(tmp_path_factory, row, turns):
    """A turn of one agent is a run, and one of two is a benchmark."""
    store = tmp_path_factory.mktemp("once") / "log.db"
    for names in turns:
        with team_of(names, store) as team:
            if len(names) == 1:
                run(team, row, names)
            else:
                team.benchmark([row])
            learned = Counter(team.policy.learned)
    assert learned == dict.fromkeys("".join(turns), 1)


def test_an_agent_that_was_down_in_the_benchmark_is_learned_from_a_run(path):
    def down(task):
        raise CallFailed("outage", "down")

    with Team([Agent("a", call=lambda task: "42"), Agent("b", call=down)], store=path, policy=Tally()) as team:
        team.benchmark([TEXT])
    with team_of("ab", path) as team:
        run(team, TEXT, "b")
        assert team.policy.learned == ["a", "b"]


@pytest.mark.parametrize("before", [False, True])
def test_a_shadow_reply_is_a_repeat_if_its_agent_was_scored_on_the_row(path, before):
    with team_of("ab", path, baseline="a", shadow=True, compare="number", policy="default") as team:
        if before:
            run(team, TEXT, "b")
        id = run(team, TEXT, None).id
        team.flush()
        assert {step.agent: step.repeat for step in team._journal.load(id).steps} == {"a": False, "b": before}
