"""`whonext replay`: policies over recorded outcomes, beside the best fixed agent."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from whonext.cli.options import Json
from whonext.cli.terminal import dollars, progress, say, say_json, say_table
from whonext.core.errors import ConfigError, InputError
from whonext.core.goals import DEFAULT_COST_SHARE
from whonext.core.settings import check_number
from whonext.core.text import counted

if TYPE_CHECKING:
    from whonext.datasets.outcomes import Outcomes

WEIGHTS = (0.03, 0.1, 0.3)
SEEDS = (0, 1, 2)


def replay(
    path: Annotated[Path, Argument(help="A .jsonl or .jsonl.gz file, or a folder that holds outcomes.jsonl.gz.")],
    policy: Annotated[
        list[str] | None, Option(metavar="NAME", help="default, q-learning, random or fixed:AGENT. Repeatable.")
    ] = None,
    max_steps: Annotated[int | None, Option(min=1, metavar="N", help="Most agent calls in one task.")] = None,
    weight: Annotated[
        list[float] | None,
        Option(metavar="W", help="The score that a call of the best agent costs. Repeatable.  [default: 0.03 0.1 0.3]"),
    ] = None,
    answer_value: Annotated[
        float | None, Option(metavar="DOLLARS", help="What a perfect answer is worth, in place of --weight.")
    ] = None,
    default_goal: Annotated[
        bool, Option("--default-goal", help="Give the team no goal. Points are then counted at weight 0.03.")
    ] = False,
    seed: Annotated[list[int] | None, Option(min=0, metavar="N", help="Repeatable.  [default: 0 1 2]")] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="Use the file's first N tasks.")] = 5000,
    no_types: Annotated[bool, Option("--no-types", help="Hide the tasks' types from the learner.")] = False,
    rate_every: Annotated[int, Option(min=1, metavar="N", help="Score only every Nth task.")] = 1,
    store: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the first pass's log in this new store, for `whonext status`.")
    ] = None,
    config: Annotated[
        Path | None, Option("--config", "-c", metavar="FILE", help="Take policy, max_steps and answer_value from here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Play policies over recorded outcomes, with no model calls."""
    from whonext.config import read_settings
    from whonext.datasets.outcomes import load_outcomes
    from whonext.evaluation.replay import play, summarise

    if bool(weight) + (answer_value is not None) + default_goal > 1:
        raise ConfigError("give only one of --weight, --answer-value and --default-goal")
    if store is not None and store.exists():
        raise InputError(f"{store} already exists; a replay starts cold, so give --store a new file")
    # Only a config that is named counts, so that the same command gives the same figures in any folder.
    configured = {} if config is None else read_settings(config)
    if not (weight or default_goal) and answer_value is None:
        answer_value = configured.get("answer_value")
    max_steps = max_steps or configured.get("max_steps")
    outcomes = load_outcomes(path, limit)
    policies = _checked(policy or [configured.get("policy", "default")], outcomes)
    goals, seeds = _goals(outcomes, weight, answer_value, default_goal), seed or list(SEEDS)

    settings: dict[str, Any] = {"types": not no_types, "rate_every": rate_every}
    settings |= {} if max_steps is None else {"max_steps": max_steps}
    stores = iter([store] if store else [])
    played = []
    with progress("Replaying", len(policies) * len(goals) * len(seeds) * len(outcomes)) as advance:
        for spec in policies:
            runs = []
            for goal in goals:
                told = {**settings, "policy": spec, "answer_value": None if default_goal else goal["answer_value"]}
                passes = [
                    play(outcomes, seed=n, on_task=advance, store=next(stores, ":memory:"), **told) for n in seeds
                ]
                runs.append(goal | asdict(summarise(outcomes, passes, goal["answer_value"])))
            name = spec if isinstance(spec, str) else spec.get("name", "default")
            played.append({"policy": name, "points": fmean(run["points"] for run in runs), "goals": runs})

    report = {"tasks": len(outcomes), "agents": outcomes.agents, "seeds": seeds, "policies": played}
    if as_json:
        return say_json(report)
    _show(report)
    if store is not None:
        say(f"\nTo see what the first pass learned: whonext status --store {store}")


def _checked(policies: list[Any], outcomes: Outcomes) -> list[Any]:
    """A mistake in the last policy must not wait for the others to be played."""
    from whonext.policies import make_policy

    for spec in policies:
        agent = getattr(make_policy(spec), "agent", None)
        if agent is not None and agent not in outcomes.agents:
            raise ConfigError(f"the file has no agent {agent!r}; it has {', '.join(outcomes.agents)}")
    return policies


def _goals(
    outcomes: Outcomes, weights: list[float] | None, answer_value: float | None, default_goal: bool
) -> list[dict[str, Any]]:
    if answer_value is not None:
        check_number("--answer-value", answer_value)
        return [{"weight": None, "answer_value": answer_value}]
    weights = weights or ([DEFAULT_COST_SHARE] if default_goal else list(WEIGHTS))
    for weight in weights:
        check_number("--weight", weight)
    return [{"weight": weight, "answer_value": outcomes.answer_value(weight)} for weight in weights]


def _show(report: dict[str, Any]) -> None:
    policies = report["policies"]
    sizes = (
        counted(report["tasks"], "task"),
        counted(len(report["agents"]), "agent"),
        counted(len(report["seeds"]), "seed"),
    )
    say(", ".join(sizes))
    for index, goal in enumerate(policies[0]["goals"]):
        weight = "" if goal["weight"] is None else f" (weight {goal['weight']:g})"
        say(f"\nWhere a perfect answer is worth {dollars(goal['answer_value'])}{weight}:")
        rows = [_row(each["policy"], each["goals"][index]) for each in policies]
        fixed = {"points": 0, "score": goal["best_fixed_score"], "cost": goal["best_fixed_cost"], "steps": 1}
        rows.append(_row(f"best fixed: {goal['best_fixed']}", fixed))
        say_table(("policy", "points", "score", "cost a task", "steps"), rows)
    say("\nMean points: " + ", ".join(f"{each['policy']} {each['points']:+.2f}" for each in policies))
    say("A point is 0.01 of score, net of cost. Zero is as good as knowing the best\nfixed agent beforehand.")


def _row(name: str, run: dict[str, Any]) -> tuple[str, ...]:
    return name, f"{run['points']:+.2f}", f"{run['score']:.3f}", dollars(run["cost"]), f"{run['steps']:.2f}"
