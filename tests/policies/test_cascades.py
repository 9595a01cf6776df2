import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whonext.core.records import Step
from whonext.policies.cascade import Cascade
from whonext.rollouts.paired.choosing import PlanSearch, PlanTerms
from whonext.rollouts.paired.table import PanelReply, PanelRow

COSTS = {"large": 10.0, "a": 1.0, "b": 2.0, "c": 3.0}
TERMS = PlanTerms("large", dict.fromkeys(COSTS, ""), COSTS, 3, 0.03, None)


def row(answers, task_type=None, scored=False):
    replies = {
        name: PanelReply("", COSTS[name], answer, None, float(answer == 0) if scored else None, False)
        for name, answer in answers.items()
    }
    return PanelRow(0.0, task_type, True, False, replies)


replies = st.tuples(st.sampled_from([None, 0, 1]), st.sampled_from([None, 0.0, 1.0]), st.floats(0, 1), st.booleans())


@given(st.tuples(replies, replies, replies, replies))
def test_the_search_plays_every_cascade_as_it_would_be_served(drawn):
    steps, cells = [], {}
    for name, (answer, check, score, failed) in zip(COSTS, drawn, strict=True):
        answer, check, failed = (None, None, True) if failed and name != "large" else (answer, check, False)
        steps.append(
            Step(name, 1, (), cost=COSTS[name], failure="error" if failed else None, answer_id=answer, check=check)
        )
        cells[name] = PanelReply("", COSTS[name], answer, check, score, failed)
    search = PlanSearch([PanelRow(0.0, None, True, False, cells)], TERMS._replace(per_dollar=1.0))
    for at in range(len(search._cascades)):
        route = Cascade(search._named(at), "large", search._mark).route(steps)
        score, cost = cells[steps[route.returned].agent].score, sum(steps[index].cost for index in route.asked)
        assert search._utility[at, 0] == pytest.approx(score - cells["large"].score - (cost - 10))


def test_with_no_ratings_two_that_agree_are_chosen_and_the_hopeless_dropped():
    rng, skill = random.Random(0), {"large": 0.95, "a": 0.88, "b": 0.88, "c": 0.3}
    rows = [
        row({name: 0 if rng.random() < skill[name] else at + 1 for at, name in enumerate(COSTS)}) for _ in range(150)
    ]
    assert PlanSearch(rows[:60], TERMS).best is None
    search = PlanSearch(rows, TERMS)
    assert (search.best.agents, search.panel(None)) == (("a", "b", "large"), ["a", "b"])


def test_types_that_differ_get_their_own_cascades():
    rows = [row({"large": 0, "a": 0, "b": 1, "c": 2}, "easy", scored=True) for _ in range(40)]
    rows += [row({"large": 0, "a": 1, "b": 0, "c": 2}, "hard", scored=True) for _ in range(40)]
    plan = PlanSearch(rows, TERMS).best
    assert (plan.cascade("easy"), plan.cascade("hard")) == (("a",), ("b",))


def test_replies_of_an_agent_that_has_changed_are_forgotten():
    rows = [row({"large": 0, "a": 0, "b": 1, "c": 2}) for _ in range(80)]
    search = PlanSearch(rows, TERMS._replace(versions={**TERMS.versions, "a": "new"}))
    assert (search.best, search.undecided, "a" in search.panel(None)) == (None, True, True)
