"""The demo from start to end: serve with a baseline, prove a plan in shadow, then compare on unseen tasks."""

from __future__ import annotations

import secrets
import shlex
import time
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console

from whonext.agents.agent import Agent
from whonext.core.settings import check_number
from whonext.demo.exercises import KINDS, MAX_UNSEEN, Exercise, exercises, short_answer, well_formed
from whonext.demo.results import TEAM, Attempt, Progress, compare, whole_run
from whonext.demo.screen import Screen
from whonext.providers.local import LocalModel
from whonext.providers.prices import Price
from whonext.store import shown
from whonext.team import Team

DEMO_STORE = "whonext-demo.db"
MOST_TASKS = 600  # to wait for a proof
ANSWER_VALUE = 0.00004  # dollars; about two of the baseline's calls, so that both score and cost matter
MAX_TOKENS = 16  # enough for an answer in one sentence

BASELINE = "smol-360m"
MODELS = {
    BASELINE: "HuggingFaceTB/SmolLM2-360M-Instruct",
    "flan-base": "google/flan-t5-base",
    "flan-small": "google/flan-t5-small",
}
PRICES = {BASELINE: 0.362, "flan-base": 0.248, "flan-small": 0.077}  # a million tokens: $1 a billion parameters
_INSTRUCTIONS = {BASELINE: "Answer briefly."}  # the other two always do


def run_demo(console: Console, *, store: str = DEMO_STORE, seed: int = 0, tasks: int | None = None) -> dict[str, Any]:
    """Serve `tasks` tasks, or until a plan is proven, and then compare. Returns a summary that JSON can hold."""
    check_number("tasks", tasks, whole=True)
    most = tasks or MOST_TASKS
    traffic, unseen = exercises(seed, traffic=most, unseen_per_kind=min(MAX_UNSEEN, 1 + most // (4 * len(KINDS))))
    name = f"demo-{secrets.token_hex(3)}"  # a new team starts cold, and leaves whatever the store holds alone
    screen = Screen(console)
    with (
        Team(
            _agents(),
            store=store,
            name=name,
            baseline=BASELINE,
            shadow=True,
            compare=short_answer,
            check=well_formed,
            answer_value=ANSWER_VALUE,
            seed=seed,
        ) as team,
        Team(_agents(), store=":memory:", learn=False) as singles,  # apart, so that they stay out of the team's status
    ):
        loaded = _introduce(screen)
        started = time.monotonic()

        screen.heading(f"1. Users get {BASELINE}'s replies until a cheaper plan is proven")
        course = screen.watch(_serve(team, traffic, until_proven=tasks is None))

        screen.heading(f"2. The team against each model alone, on {len(unseen)} unseen tasks")
        contenders: dict[str, list[Attempt]] = {contender: [] for contender in (*MODELS, TEAM)}
        for exercise in screen.progress(unseen):
            contenders[TEAM].append(_attempt(team, exercise))
            for agent in MODELS:
                contenders[agent].append(_attempt(singles, exercise, agent))
        del loaded

    served, comparison = [*(each.attempt for each in course), *contenders[TEAM]], compare(contenders, BASELINE)
    summary = {
        "store": shown(store),
        "team": name,
        "seed": seed,
        "models": dict(MODELS),
        "prices": dict(PRICES),
        "answer_value": ANSWER_VALUE,
        "baseline": BASELINE,
        "seconds": time.monotonic() - started,
        "plan": course[-1].release["evidence"]["paired"]["serving"],
        "proven_after": next(each.done for each in course if each.proven) if course[-1].proven else None,
        "run": whole_run(served, contenders[BASELINE], comparison["cost_share"]),
        "comparison": comparison,
    }
    screen.results(summary)
    if store != ":memory:":
        screen.say(f"\nThat took {summary['seconds']:.0f} s. To see the proof, one task's steps, or the dashboard:")
        screen.command(shlex.join(["whonext", "status", "--store", shown(store), "--name", name]))
        screen.command(shlex.join(["whonext", "explain", served[-1].id, "--store", shown(store)]))
        screen.command(shlex.join(["whonext", "dashboard", "--store", shown(store), "--name", name]))
    return summary


def _agents() -> list[Agent]:
    return [
        Agent(
            name,
            model=f"local:{model}",
            price={"input": PRICES[name], "output": PRICES[name]},
            max_tokens=MAX_TOKENS,
            instructions=_INSTRUCTIONS.get(name),
        )
        for name, model in MODELS.items()
    ]


def _introduce(screen: Screen) -> list[LocalModel]:
    """Load each model as it is named. The agents share what is loaded, for as long as the result is held."""
    screen.say("whonext demo: three small language models, running live on this machine", "bold")
    screen.say("No money is spent. The first run downloads 2 GB.\n")
    loaded = [LocalModel(model, Price()) for model in MODELS.values()]
    for name, model in zip(MODELS, loaded, strict=True):
        role = "the baseline" if name == BASELINE else "in shadow"
        screen.say(f"  {name:<12}{role:<14}${PRICES[name]:.3f} a million tokens")
        model.prepare()
    screen.say(
        f"\nPrices follow the models' sizes. A right answer is worth ${ANSWER_VALUE:.5f}.\n"
        "These tasks have known answers, which score the replies. Without those, you\n"
        "would rate the disagreements in `whonext review`."
    )
    return loaded


def _serve(team: Team, traffic: Sequence[Exercise], *, until_proven: bool) -> Iterator[Progress]:
    for done, exercise in enumerate(traffic, 1):
        attempt, release = _attempt(team, exercise), team.releases.current()
        assert release is not None
        yield (now := Progress(attempt, done, release))
        if until_proven and now.proven:
            return


def _attempt(team: Team, exercise: Exercise, agent: str | None = None) -> Attempt:
    before = _shadow_cost(team)
    result = team.run(exercise.text, exercise.kind, expected=exercise.expected, match=exercise.match, agent=agent)
    team.flush()  # an app would not wait for the shadow calls, but this way a seed repeats exactly
    asked, cost = tuple(step.agent for step in result.steps), result.cost + _shadow_cost(team) - before
    return Attempt(exercise, result.id, asked, result.agent, result.text, cost)


def _shadow_cost(team: Team) -> float:
    release = team.releases.current()
    return float(release["evidence"]["paired"]["spent"]) if release else 0.0
