"""The terminal, each view and JSON credit a run's attempts to the same agents."""

import asyncio
import json
import random
from collections import defaultdict

import pytest

from benchmarks.agent_runs import play, team_of
from tests.reports.test_run_timeline import STUCK, Escalating, command
from whonext import Agent, Reply, Team
from whonext.reports.views import DashboardService, Filters

COSTS = {"small": 0.001, "large": 0.01}


def agents():
    return [Agent(name, call=lambda _, cost=cost: Reply("Done", cost=cost)) for name, cost in COSTS.items()]


def by(rows, name, *figures):
    def value(row, key):
        return row[key]["mean"] if isinstance(row[key], dict) else row[key]

    return {str(row[name]): pytest.approx([value(row, key) for key in figures]) for row in rows if row[figures[0]]}


def agreed(path):
    """Each agent's attempts, mean score and mean cost, once every interface is seen to give the same."""
    status = json.loads(command(path, "status", "--json"))
    with DashboardService(path) as board:
        overview, policy, learning = map(board.view, ("overview", "policy", "learning"))
    told = {
        row["agent"]: [row["tasks"], row["mean_score"], row["mean_cost"]] for row in status["agents"] if row["tasks"]
    }
    assert by(overview["agents"], "agent", "tasks", "score", "cost") == told
    counts = {name: figures[0] for name, figures in told.items()}
    assert {curve["name"]: curve["tasks"] for curve in learning["curves"]["agents"]} == counts
    types = {kind["task_type"]: kind["tasks"] for kind in status["types"]}
    assert {row["role"]: row["tasks"] for row in learning["roles"]} == types
    plans = defaultdict(int)
    for plan in (plan for kind in status["types"] for plan in kind["plans"]):
        plans[tuple(plan["steps"])] += plan["tasks"]
    assert {tuple(plan["steps"]): plan["tasks"] for plan in policy["plans"]} == plans
    hand_offs = [
        {(row["from"], row["to"]): row["tasks"] for row in rows}
        for rows in (status["hand_offs"], policy["hand_offs"]["cells"])
    ]
    assert hand_offs[0] == hand_offs[1]
    assert sum(each["tasks"] for each in policy["frontier"]["policies"]) == sum(counts.values())
    assert {each["counted_in"] for each in (overview, policy, learning)} == {status["counted_in"]}
    assert overview["totals"]["episodes"] == status["health"]["tasks"]
    return told


def test_an_agent_that_passed_8_of_45_attempts_scores_that_share(path):
    with Team(agents(), store=path, policy="random", seed=0) as team:
        for number in range(45):
            team.feedback(team.run("Fix it", "code", run=f"{number}", agent="small").id, number < 8, source="tests")
            if number >= 8:
                team.feedback(team.run("Fix it", "code", run=f"{number}", agent="large").id, 1, source="tests")
    with DashboardService(path) as board:
        overview, rows = board.view("overview"), board.view("decisions")["rows"]
    assert by(overview["agents"], "agent", "tasks", "score", "cost") == {
        "small": [45, 8 / 45, 0.001],
        "large": [37, 1, 0.01],
    }
    assert (overview["totals"]["episodes"], overview["totals"]["mean_score"]) == (45, 1)
    assert [row["agent"] for row in rows] == ["large"] * 37 + ["small"] * 8
    shown = command(path, "status")
    assert all(words in shown for words in ("45 tasks", "code, 82 attempts", "cost an attempt", "0.18"))


@pytest.mark.parametrize("seed", range(4))
def test_every_interface_agrees_on_retries_sub_agents_and_lone_tasks(path, seed):
    rng, truth = random.Random(seed), defaultdict(list)
    with Team(agents(), store=path, policy="random", seed=seed, max_steps=1) as team:
        for number in range(25):
            name = rng.choice([None, f"run {number}", f"run {number}"])
            for _ in range(rng.randint(1, 3) if name else 1):
                main = [team.run("Fix it", "code", run=name) for _ in range(rng.randint(1, 3) if name else 1)]
                scouts = [
                    team.run("Look", "reading", run=name, subagent="scout")
                    for _ in range(rng.randrange(3) if name else 0)
                ]
                score = rng.choice([0, 0.25, 1])
                team.feedback(rng.choice(main + scouts).id, score, source="tests")
                for thread, given in ((main, score), (scouts, None)):
                    if thread:
                        truth[thread[-1].agent].append((given, sum(call.cost for call in thread)))
                if score == 1:
                    break
    told = agreed(path)
    for name, attempts in truth.items():
        scores = [score for score, _ in attempts if score is not None]
        assert told[name] == pytest.approx(
            [len(attempts), sum(scores) / len(scores), sum(cost for _, cost in attempts) / len(attempts)]
        )
    with DashboardService(path) as board:
        reading = board.view("overview", filters=Filters(task_type="reading"))["agents"]
    assert sum(row["tasks"] for row in reading) == sum(score is None for each in truth.values() for score, _ in each)


def test_a_run_that_was_handed_over_is_credited_to_the_agent_that_ended_it(path):
    with team_of(STUCK, store=path, policy=Escalating()) as team:
        played = play(team, 3)
        assert team.status()["counted_in"] == "task"
    assert agreed(path) == {"strong": pytest.approx([3, 1, sum(run.cost for run in played) / 3])}
    assert "cheap → strong" in command(path, "status").partition("common plans")[2]


def test_a_clients_own_first_call_does_not_take_the_score(path):
    tools = [{"type": "function", "function": {"name": "edit"}}]
    call = {"id": "call_0123456789ab", "type": "function", "function": {"name": "edit", "arguments": "{}"}}
    raw = {"choices": [{"index": 0, "message": {"role": "assistant", "content": None, "tool_calls": [call]}}]}
    titler = Agent("titler", call=lambda _: Reply("A title", cost=0.001))
    coder = Agent("coder", call=lambda _: Reply("", raw=raw, cost=0.01), supports_tools=True)
    with Team([titler, coder], store=path, policy="random") as team:
        team.run("Name this session", "title", run="fix", agent="titler")
        request = {"messages": [{"role": "user", "content": "Fix it"}], "tools": tools}
        asyncio.run(team.achat(request, "code", run="fix", agent="coder"))
        team.feedback(run="fix", score=0.75)
        assert {row["agent"]: row["mean_score"] for row in team.status()["agents"]} == {"titler": None, "coder": 0.75}
    with DashboardService(path) as board:
        rows = board.view("overview")["agents"]
    assert {row["agent"]: row["score"]["mean"] for row in rows} == {"titler": None, "coder": 0.75}


def test_review_names_the_agent_of_the_attempt_that_was_rated(path):
    with Team(agents(), store=path, policy="random") as team, DashboardService(path) as board:
        for name, score in (("small", 0), ("large", 1)):
            board.rate(team.run("Fix it", run="fix", agent=name).id, score=score)
        assert {item["agent"]: item["given"] for item in board.view("review")["rated"]} == {"small": 0, "large": 1}
