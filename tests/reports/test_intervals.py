"""An interval that is too wide to say anything is absent."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whonext import Agent, Reply, Team
from whonext.reports.views import DashboardService
from whonext.stats.sequential import Series, one_sample


def estimate_of(values, scale):
    series = Series()
    for value in values:
        series.add(value, None)
    return one_sample(series.mean(), scale)


def intervals_in(data):
    if isinstance(data, dict):
        if isinstance(data.get("high"), float):
            yield data
        data = [*data.values()]
    for each in data if isinstance(data, list) else ():
        yield from intervals_in(each)


@pytest.mark.parametrize("tasks", [3, 8, 14])
def test_a_few_tasks_give_no_absurd_interval_in_any_view(path, tasks):
    agents = [Agent(name, call=lambda _: Reply("Done", cost=0.01), typical_cost=0.01) for name in "ab"]
    rollout = {"stages": [0.5, 0.95]}
    with Team(agents, store=path, seed=0, baseline="a", rollout=rollout) as team, DashboardService(path) as board:
        for number in range(tasks):
            team.feedback(team.run(f"task {number}").id, 0.5)
        told = [team.health(), *map(board.view, ("overview", "learning", "releases"))]
    for interval in intervals_in(told):
        assert interval["high"] - interval["low"] < 100
        assert (interval["low"], interval["high"]) not in ((0, 1), (-1, 1))


@given(st.lists(st.floats(0.001, 100), min_size=1, max_size=40))
def test_a_latencys_interval_is_absent_or_of_its_own_size(values):
    mean = sum(values) / len(values)
    interval = estimate_of(values, mean).interval(0.05, 0.0)
    assert interval["mean"] == pytest.approx(mean)
    assert interval["high"] is None or interval["high"] < 11 * max(values)


def test_an_interval_that_says_something_stays():
    assert estimate_of([1.0, 2.0] * 20, 1.5).interval(0.05, 0.0)["high"] == pytest.approx(1.85, abs=0.05)
    assert estimate_of([-1.0, 1.0] * 20, 1.0).interval(0.05)["high"] == pytest.approx(0.7, abs=0.1)
    assert estimate_of([0.0] * 12, 1.0).interval(None, 0.0, 1.0)["high"] == pytest.approx(0.26, abs=0.02)
