import pytest

from whonext import Agent, Reply, Team


@pytest.fixture
def logged(whonext):
    (whonext.folder / "whonext.toml").unlink()
    agents = [Agent(name, call=lambda task: Reply("42", cost=0.002)) for name in ("used", "idle")]
    with Team(agents, store=whonext.folder / "whonext.db", policy="fixed:used") as team:
        for number in range(100):
            team.feedback(team.run("task").id, float(number % 4 > 0))
    return whonext


def test_it_shows_every_agent_beside_what_ran_and_what_is_missing(logged):
    lines = logged("evaluate").stdout.splitlines()
    rows = {line.split()[0]: line for line in lines if line.strip()}
    assert "100 tasks, 100 rated" in lines[0]
    assert "0.75 (" in rows["what"]
    assert "$0.002" in rows["used"]
    assert "too little overlap" in rows["idle"]
    assert "random" in rows["Too"]


@pytest.mark.field_case("estimate with no interval")
def test_json_holds_the_intervals(logged):
    (target,) = logged.json("evaluate", "--policy", "fixed:used", "--since", "2020-01-01")["targets"]
    assert target["target"] == "fixed:used"
    assert 0.6 < target["score"]["low"] < 0.75 < target["score"]["high"] < 0.9


def test_mistakes_get_one_line(logged):
    assert "is not a time" in logged.error("evaluate", "--since", "yesterday")
    assert "it has used, idle" in logged.error("evaluate", "--agent", "other")
