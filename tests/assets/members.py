"""Who uses the kept store, and what can be read from it. Its maker and its test share these."""

import json
import sys
from collections import Counter
from pathlib import Path

from tests.stage import agent
from whonext import Agent, Chooser, Log, Team, ToolRanker, Verdict
from whonext.core.records import Context
from whonext.learning.learned import everything

FOLDER = Path(__file__).parent / "stores"
TOOLS = [
    {"name": "find_file", "description": "Find a file on disk by its name"},
    {"name": "send_email", "description": "Send an email message"},
    {"name": "get_weather", "description": "The weather forecast for a city"},
    {"name": "hxq", "description": "Internal service"},
]
# Met only before the prune, so that only the folds know the answers, which no new policy would guess.
OLD_TYPE, OLD_STATE, OLD_QUERY = "law", {"language": "cobol"}, "Will it rain in Oslo tomorrow?"


def desk(store, clock):
    def judge(task, reply):
        return Verdict(float((reply.text == "large") == (task.task_type == OLD_TYPE)), cost=0.0005)

    judge.max_cost = 0.0005
    agents = [agent("small", 0.001, max_cost=0.001), agent("large", 0.01, max_cost=0.01)]
    settings = {"baseline": "small", "daily_cap": 50, "answer_value": 1, "max_steps": 1}
    return Team(agents, store=store, name="desk", judge=judge, seed=0, clock=clock, **settings)


def shadowed(store, clock, name="sums"):
    def solver(wrong):
        return lambda task: str((number := int(task.text.split()[-1])) + (number % 50 in wrong))

    agents = [Agent("small", call=solver([7]), typical_cost=0.001), Agent("large", call=solver([]), typical_cost=0.01)]
    return Team(agents, store=store, name=name, baseline="large", shadow=True, compare="number", seed=0, clock=clock)


def chooser(name, store, clock):
    return Chooser(name, ["quick", "deep"], group="quality", store=store, seed=0, clock=clock)


def ranker(store, clock):
    return ToolRanker(TOOLS, store=store, seed=0, clock=clock)


def records(store, name, ids):
    """What must read the same in every release."""
    with Log(store, name=name) as log:
        health, status = log.health(), log.status()
        counted = ("agent", "tasks", "rated", "mean_score", "mean_cost")
        found = {
            "totals": _only(health, "episodes", "unanswered", "rated", "mean_score", "spent", "spent_estimated"),
            "judge": _only(health["judge"], "spent", "scored"),
            "types": {kind["task_type"]: [_only(row, *counted) for row in kind["agents"]] for kind in status["types"]},
            "release": health["release"] and _only(health["release"], "serial", "reason", "share", "stage", "control"),
            "history": [_only(each, "serial", "reason", "share", "why") for each in log.releases.history()],
            "snapshots": log.releases.snapshots.list(),
            "explained": [_only(log.explain(id), "id", "text", "agent", "cost", "score", "feedback") for id in ids],
            "entries": Counter(_class_of(entry) for _, entry in log.store.read(log.config.scope, 0, sys.maxsize)),
        }
    return json.loads(json.dumps(found))


def beliefs(store, name):
    """Expected scores, now and in each kept snapshot. A better learner may move them a little."""
    with Log(store, name=name) as log:
        lineup, kept = log.config, log.releases.snapshots.list()
        policies = {"now": log.policy} | {
            f"snapshot {each['id']}": log.releases.snapshots.policy(each["id"]) for each in kept
        }
        context = Context(OLD_TYPE) if lineup.kind == "team" else everything(lineup.context)
        actions = [profile.name for profile in lineup.profiles]
        return {
            f"{when}: {action}": round(estimate.score, 4)
            for when, policy in policies.items()
            for action, estimate in policy.estimates(context, actions).items()
        }


def _class_of(entry):
    """As it was called when format 1's figures were written down. Class names are not stored."""
    then = {"Configuration": "Lineup", "JudgeCall": "Judging", "Invalidation": "SetAside", "PolicyImport": "Adoption"}
    then |= {"SyncImport": "Borrowing", "SyncExport": "Sharing", "SyncPost": "Posting"}
    return then.get(type(entry).__name__, type(entry).__name__)


def _only(report, *keys):
    return {key: report[key] for key in keys}
