"""What reports say of the policy's beliefs: nothing that rests on no score, and no best action that isn't."""

import random

import pytest

from tests.shadowed import shadowed
from tests.stage import agent, failing
from whonext import Agent, Chooser, Team
from whonext.reports.status import verdict_in_words
from whonext.reports.views import DashboardService, Filters


@pytest.mark.parametrize("task_type", [None, "sums"])
def test_a_shadowed_site_shows_what_serves_and_its_pairs_in_place_of_beliefs(path, task_type):
    with shadowed(path, 0) as team:
        for number in range(1, 240):
            result = team.run(f"Double {25 * number + 1}", task_type)
            team.flush()
        team.feedback(result.id, 1, source="person")  # which would leave the policy's prior all but whole
        status = team.status()
    site, kind = status["shadowed"][0], status["types"][0]
    assert (site["plan"], site["baseline"], site["standing"]) == ("small", "large", "moved")
    assert (site["pairs"]["score"]["mean"], site["pairs"]["cost_share"]) == pytest.approx((0, 0.1))
    assert (kind["shadowed"], kind["best"], status["best"]) == ([site["name"]], None, None)
    assert {row["expected_score"] for row in (*status["agents"], *kind["agents"])} == {None}
    with DashboardService(path) as board:
        view = board.view("policy", None, Filters(task_type=kind["task_type"]))
        assert board.view("policy")["frontier"]["agents"] == []
    assert (view["shadowed"][0]["pairs"], view["heat"]["rows"], view["frontier"]["agents"]) == (site["pairs"], [], [])


@pytest.mark.parametrize("policy", ["default", "q-learning"])
def test_an_estimate_that_rests_on_no_score_is_absent(path, policy):
    agents = [Agent("empty", call=lambda task: ""), failing("down"), agent("fine")]
    with Team(agents, store=path, seed=0, policy=policy) as team:
        ids = [team.run(f"Task {number}", "chat").id for number in range(30)]
        assert [row["expected_score"] for row in team.status()["agents"]] == [None] * 3
        for id in ids:
            team.feedback(id, 1)
        status = team.status()
    for told in (status, *status["types"]):
        assert [row["agent"] for row in told["agents"] if row["expected_score"] or row["interval"]] == ["fine"]
        assert (told["best"], verdict_in_words(told, thumbs=False)) == (None, "only fine has a score")
    with DashboardService(path) as board:
        assert [each["agent"] for each in board.view("policy")["frontier"]["agents"]] == ["fine"]


def test_a_type_with_no_score_has_no_estimate():
    with Team([agent("a")], store=":memory:") as team:
        for _ in range(5):
            team.feedback(team.run("x", "rated").id, 1, source="person")
            team.run("x", "unrated")
        known = {kind["task_type"]: kind["agents"][0]["interval"] is not None for kind in team.status()["types"]}
    assert known == {"rated": True, "unrated": False}


def test_a_choosers_estimate_may_rest_on_its_fleets_scores(path):
    with Chooser("old", ["tried", "never"], store=path) as old:
        old.feedback(old.choose({"file": "open"}, actions=["tried"]).id, score=1)
    with Chooser("new", ["tried", "never"], store=path) as new:
        new.choose({"file": "open"})
        assert [row["expected_score"] is not None for row in new.status()["agents"]] == [True, False]


def chosen(actions, numbers, right, tasks=600, seed=0, labels=({},), store=":memory:"):
    """The status of a chooser that scores 1 for the right action, and the states that it met."""
    rng = random.Random(seed)
    states = [{name: rng.randrange(1000) for name in numbers} | rng.choice(labels) for _ in range(tasks)]
    with Chooser("shapes", [*actions], store=store, seed=seed) as chooser:
        for state in states:
            choice = chooser.choose(state)
            chooser.feedback(choice.id, score=float(choice.action == right(**state)))
        return chooser.status(), states


def right_in(part, states, right):
    name, *ends = part["range"].split()
    return [right(**state) for state in states if float(ends[0]) <= state[name] <= float(ends[-1])]


@pytest.mark.parametrize("bands", ["abcde", "ababa"])
@pytest.mark.parametrize("numbers", ["x", "nx"])
def test_five_bands_of_a_number_each_get_their_best_action(bands, numbers):
    def right(x, n=0):
        return bands[x // 200]

    status, states = chosen(sorted({*bands}), numbers, right, 1000)
    (row,) = status["types"]
    assert (row["best"], row["depends_on"]) == (None, ["x"])
    assert [each["best"] for each in row["ranges"]] == [*bands]
    for each in row["ranges"]:
        assert right_in(each, states, right).count(each["best"]) >= 0.98 * each["tasks"]


@pytest.mark.parametrize(
    ("numbers", "right", "named"),
    [
        ("xy", lambda x, y: "ab"[x > 500 and y > 500], "xy"),
        ("xy", lambda x, y: "ab"[x > 700 and y > 700], "xy"),
        ("xy", lambda x, y: "ab"[x > y], "xy"),
        ("nxy", lambda n, x, y: "ab"[(x > 500) != (y > 500)], "xy"),
        ("xyz", lambda x, y, z: "ab"[x > 300 and y > 300 and z > 300], "xyz"),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_a_row_that_turns_on_several_numbers_names_them_and_marks_no_wrong_action(numbers, right, named, seed):
    status, states = chosen("ab", numbers, right, seed=seed)
    (row,) = status["types"]
    assert (row["best"], row["depends_on"]) == (status["best"], status["depends_on"]) == (None, [*named])
    assert verdict_in_words(row, thumbs=False) == f"which is best depends on {' and '.join(named)}"
    for each in row["ranges"]:
        assert each["depends_on"] or right_in(each, states, right).count(each["best"]) >= 0.98 * each["tasks"]


def test_each_set_of_labels_has_its_own_numbers(path):
    def right(x, y, kind):
        return "a" if kind == "plain" else "ab"[y > 500]

    status, _ = chosen("ab", "xy", right, labels=[{"kind": "plain"}, {"kind": "split"}], store=path)
    told = {row["task_type"]: (row["best"], row["depends_on"]) for row in status["types"]}
    assert told == {"kind=plain": ("a", []), "kind=split": (None, ["y"])}
    with DashboardService(path) as board:
        assert board.view("policy")["heat"]["rows"][0]["depends_on"] == ["kind", "y"]


@pytest.mark.parametrize("seed", range(5))
def test_a_few_tasks_name_no_best_action_across_a_number(seed):
    status, _ = chosen("abcde", "nx", lambda n, x: "abcde"[x // 200], 15, seed)
    assert [each["best"] for row in status["types"] for each in (status, row, *row["ranges"])] == [None, None]


def test_states_that_lack_the_number_have_a_range_of_their_own():
    rng = random.Random(0)
    with Chooser("depth", ["shallow", "deep"], store=":memory:", seed=0) as chooser:
        for _ in range(200):
            state = rng.choice([{}, {"lines": 10}, {"lines": 20}])
            choice = chooser.choose({"language": "python", **state})
            chooser.feedback(choice.id, score=float((choice.action == "deep") == bool(state)))
        ranges = [(each["range"], each["best"]) for each in chooser.status()["types"][0]["ranges"]]
    assert ranges == [("lines 10 to 20", "deep"), ("lines not given", "shallow")]
