"""Bringing what an earlier release learned to today's shape. The folds of a pruned log can't be made again."""

from __future__ import annotations

import zlib
from typing import Any

import msgspec
from msgspec.structs import replace

from whonext.core.records import Release
from whonext.core.task import UNTYPED
from whonext.learning.aggregates.books.keeping import Accounts
from whonext.learning.aggregates.books.pages import Account, Page, Row, Samples, Stratum
from whonext.learning.aggregates.books.rules import Posting
from whonext.rollouts.paired.evidence import Paired
from whonext.rollouts.paired.ledger import Ledger
from whonext.rollouts.setup import key_of
from whonext.sites.registry import Sites, Traffic
from whonext.stats.sequential import Series

SHAPE = 3  # of a snapshot's aggregates, numbered as the store's formats are. Formats 1 and 2 had one shape

_ARMS = ("previous", "counts", "aim", "exploring")
_WATCH = ("scores", "answers", "uneasy", "failures_due", "last_failure", "settled_at", "quiet_until", "padded")


def from_format_2(aggregates: dict[str, Any], policy: dict[str, Any], time: float, position: int) -> dict[str, Any]:
    """`aggregates` is by member. All of its traffic was one site, and the default policy kept the panel's table."""
    _drop_text(aggregates)
    for totals in aggregates.values():
        trials, site = totals.pop("trials", {}), {"drifted_at": totals.pop("drifted_at", 0.0)}
        rollouts = {"by_site": {"": site}, "outside": totals.pop("outside_rollout", 0)}
        if "rollout" in trials:
            release = msgspec.convert(trials["rollout"]["release"], Release)
            site["by_key"] = {key_of(release): _rollout(trials["rollout"])}
            spent = (trials["rollout"].get("proof") or {}).get("spent", 0.0)
            rollouts |= {"halted": release.rolled_back, "shadowing": spent, "proving": spent}
        if "test" in trials:
            rollouts["test"] = _rollout(trials["test"])
        if policy.get("state") and isinstance(table := policy.get("table"), dict):
            site["table"] = table
        totals["rollouts"], totals["books"] = rollouts, _books(totals, trials, time, position)
        if tasks := totals.get("episodes", 0):
            traffic = Traffic(time, time, 0, tasks, spent := totals.get("spent", 0.0), routed=True)
            bill = spent - totals.get("shadow_spent", 0.0) - totals.get("judge_spent", 0.0)
            totals["sites"] = Sites(traffic={"": traffic}, tasks=tasks, baseline_bill=bill)
    return aggregates


def snapshot_without_text(body: bytes) -> bytes | None:
    """None where it has none, or can't be read."""
    try:
        saved = msgspec.json.decode(zlib.decompress(body), type=dict[str, msgspec.Raw])
    except (zlib.error, msgspec.DecodeError):
        return None
    if "shape" in saved or not _drop_text(aggregates := msgspec.json.decode(saved["tallies"])):
        return None
    return zlib.compress(msgspec.json.encode(saved | {"tallies": aggregates}), level=1)


def _drop_text(aggregates: dict[str, Any]) -> bool:
    """Format 2 kept the transcript of each run's first call, and what its check said. Gives whether there was any."""
    runs = [run for totals in aggregates.values() for run in totals.get("runs", {}).get("latest", {}).values()]
    threads = [thread for run in runs for thread in run["threads"].values()]
    dropped = [each["first"].pop("transcript", None) for each in (*runs, *threads)]
    dropped += [step.pop(name, None) for each in threads for step in each["steps"] for name in ("reason", "error")]
    return any(dropped)


def _books(totals: dict[str, Any], trials: dict[str, Any], time: float, position: int) -> Accounts:
    """One page. Only the latest rollout's saving was kept, and with no types."""
    books, rows = Accounts(), dict[Account, Row]()
    for kind in ("rollout", "test"):
        if kind in trials:
            books.rules.add_release(
                replace(msgspec.convert(trials[kind]["release"], Release), reason="start"), position
            )
    if not totals.get("spent"):
        return books
    shadowing, judging = totals.get("shadow_spent", 0.0), totals.get("judge_spent", 0.0)
    runs, episodes, served = totals.get("runs", {}), totals["episodes"], totals["spent"] - shadowing - judging
    tasks = episodes - runs.get("totals", {}).get("calls", 0) + runs.get("count", 0)
    for task_type, agents in totals.get("served", {}).items():
        for agent, (count, cost, *_) in agents.items():
            rows[Account(Stratum("", task_type), (agent,))] = Row(count, count, served=cost, baseline=cost)
    rest = Row(tasks, episodes, served=served, baseline=served, shadowing=shadowing, judging=judging)
    rows[Account(Stratum("", UNTYPED))] = rest.plus(Row.total(rows.values()).negated())
    books.pages = [page := Page(position, position, time, time)]
    if "rollout" in trials:
        trial, saved = trials["rollout"], trials["rollout"].get("savings", {})
        stratum = Stratum("", UNTYPED, *books.rules.trials[trial["release"]["trial"]])
        control, candidate = (
            msgspec.convert(trial["stretch"].get(arm, {}).get("costs", {}), Series) for arm in ("control", "candidate")
        )
        if control.count:
            books.add_samples(stratum, Samples(control.count, control.total, control.squares))
        elif (cost := saved.get("control_cost")) is not None:
            books.add_samples(stratum, Samples(1, cost, cost**2))
        if page.samples:
            row = Row(unpriced=candidate.count, baseline=saved.get("dollars", 0.0) - candidate.total)
            rows[Account(stratum, moved=True)] = row
            page.variance = (saved.get("error") or 0.0) ** 2
    for account, row in rows.items():
        page.entries = 0  # so that they stay on it
        books.post(Posting(time, account, row), position)
    page.entries = books.entries = episodes
    return books


def _rollout(trial: dict[str, Any]) -> dict[str, Any]:
    def taken(*names: str) -> dict[str, Any]:
        return {name: trial[name] for name in names if name in trial}

    rollout = {
        "release": trial["release"],
        "arms": {"phase": trial["stretch"], **taken(*_ARMS)},
        "watch": taken(*_WATCH, "padding_due", "watched"),
    }
    if not (proof := trial.get("proof")):
        return rollout | taken("pending") | {"method": {"type": "split", **taken("tries", "next_comparison")}}
    # Its pairs were made under rules that let too much through, so they prove nothing. What they cost is kept.
    paired = Paired.begun_by(msgspec.convert(trial["release"], Release))
    paired.ledger = Ledger(spent=proof["spent"], shadowed=proof["tasks"], baseline_cost=proof["baseline_cost"])
    return rollout | {"method": paired}
