"""Who is best at what, how sure that is, and at what cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from whonext.core.policy import Estimate
from whonext.core.records import Lineup
from whonext.learning.control import Releases
from whonext.learning.journal import Journal
from whonext.learning.knowledge import everything, latest_estimates
from whonext.learning.tally import Calls, Served
from whonext.reports.convergence import convergence

MAX_TYPES_SHOWN = 100
MAX_PLANS_SHOWN = 5


def status(journal: Journal, lineup: Lineup, releases: Releases, kinds: Sequence[str] | None = None) -> dict[str, Any]:
    """Of these task types, or of the busiest."""
    names = [profile.name for profile in lineup.profiles]
    with journal.lock:
        knowledge = journal.knowledge(fresh=True)
        tally, whole, types = knowledge.tally(lineup.member), everything(lineup.context), []
        busiest = tally.busiest()
        shown = busiest[:MAX_TYPES_SHOWN] if kinds is None else [kind for kind in kinds if kind in tally.served]
        contexts = [whole, *(tally.context(kind) or whole for kind in shown)]
        asked = knowledge.consult(lambda policy: [latest_estimates(policy, each, names) for each in contexts])
    of_all, *of_kinds = asked.result()
    for kind, estimates in zip(shown, of_kinds, strict=True):
        with journal.lock:  # for one type at a time, so that requests get in between
            rows = _rows(names, [tally.served[kind]], estimates)
            tasks = sum(served.tasks for served in tally.served[kind].values())
            common = sorted(tally.plans[kind].items(), key=lambda item: -item[1].tasks)[:MAX_PLANS_SHOWN]
            plans = [{"steps": plan.split("\n"), **_totals([served], tasks)} for plan, served in common if served.tasks]
            types.append({"task_type": kind, "tasks": tasks, **verdict(rows), "agents": rows, "plans": plans})
    with journal.lock:
        overall = _rows(names, tally.served.values(), of_all)
        return {
            "name": lineup.member,
            "kind": lineup.kind,
            "group": lineup.context.group,
            "fleet": lineup.fleet,
            "policy": lineup.policy["name"],
            "release": releases.report(tally, "rollout"),
            "convergence": convergence(tally, lineup.thresholds),
            "agents": [row | _calls(tally.calls.get(row["agent"], Calls())) for row in overall],
            "types": types,
            "hand_offs": [
                {"from": giver, "to": taker, **_totals([served], tally.episodes)}
                for giver, takers in tally.hand_offs.items()
                for taker, served in takers.items()
            ],
            "types_not_shown": len(busiest) - len(types),
        }


def usage(journal: Journal, lineup: Lineup) -> list[dict[str, Any]]:
    with journal.lock:
        tally = journal.knowledge(fresh=True).tally(lineup.member)
        replies: Counter[str] = Counter()
        for table in tally.served.values():
            for name, served in table.items():
                replies[name] += served.tasks
        names = [profile.name for profile in lineup.profiles]
        return [{"agent": name, "tasks": replies[name], **_calls(tally.calls.get(name, Calls()))} for name in names]


def _rows(
    names: Sequence[str], by_type: Iterable[Mapping[str, Served]], estimates: Mapping[str, Estimate]
) -> list[dict[str, Any]]:
    tables = list(by_type)
    total = sum(served.tasks for table in tables for served in table.values())
    rows = []
    for name in names:
        belief = estimates.get(name)
        rows.append(
            {
                "agent": name,
                # Of the tasks on which its reply was returned.
                **_totals([table[name] for table in tables if name in table], total),
                # What the policy expects of this agent alone. Unlike mean_score, it allows for which tasks it got.
                "expected_score": belief and belief.score,
                "interval": belief and [belief.low, belief.high],
                "expected_cost": belief and belief.cost,
            }
        )
    return rows


def _totals(served: Sequence[Served], out_of: int) -> dict[str, Any]:
    tasks, rated = sum(part.tasks for part in served), sum(part.rated for part in served)
    return {
        "tasks": tasks,
        "share": tasks / out_of if out_of else 0.0,
        "rated": rated,
        "mean_score": sum(part.score for part in served) / rated if rated else None,
        "mean_cost": sum(part.cost for part in served) / tasks if tasks else None,
        "mean_task_latency": sum(part.latency for part in served) / tasks if tasks else None,
    }


def verdict(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The agent with the best expected score, and whether its interval is clear of every other's."""
    believed = [row for row in rows if row["interval"]]
    if not believed or not any(row["rated"] for row in rows):
        return {"best": None, "sure": False}
    best = max(believed, key=lambda row: row["expected_score"])
    sure = len(believed) == len(rows) and all(row is best or row["interval"][1] < best["interval"][0] for row in rows)
    return {"best": best["agent"], "sure": sure}


def _calls(calls: Calls) -> dict[str, Any]:
    return {
        "calls": calls.calls,
        "spent": calls.cost,
        "mean_latency": calls.latency / calls.calls if calls.calls else None,
        "input_tokens": calls.input_tokens,
        "output_tokens": calls.output_tokens,
        "failures": dict(calls.failures),
    }
