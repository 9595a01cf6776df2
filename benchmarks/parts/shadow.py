"""Moving off the best model with shadow calls: what it saves, what it takes, and how often it is fooled."""

import random
import time
from statistics import fmean, median

from benchmarks.bench import Section
from benchmarks.page import signed, table
from benchmarks.recorded import recorded_sets
from benchmarks.shadowing import shadow_pass
from whonext import Agent, Reply, Team

WAYS = {
    "zeroeval": {"up to 40": {"ratings": 40}, "none": {}},
    "mmlu-pro": {"up to 200": {"ratings": 200}, "none": {}},
    "paretobandit": {
        "up to 60, with a judge": {"ratings": 60, "judged": True},
        "none, with a judge": {"judged": True},
        "none, with `trust_judge`": {"judged": True, "rollout": {"trust_judge": True}},
    },
}
TASKS = 1500  # of a simulated run
CALL_SECONDS = 0.02

METHOD = """\
The baseline is the set's best-scoring agent, with `shadow=True`. Over {seeds} passes, the cost is a share of the
baseline's, and the gap is in points of score. A rating gives both replies their recorded scores at once.
paretobandit has no answers to compare, so its recorded score is the judge, at no cost."""

FOOLED = """\
**False promotions**, simulated in {runs} runs of {tasks:,} tasks. The baseline is right on 90% of tasks. Three
cheap agents always agree with each other, and are right on 86%. In the last row they are as good as the baseline."""

TYPES = """\
**A type that loses**, simulated in {runs} runs of {tasks:,} tasks with every disagreement rated. The cheap agents
lose 15 points on a type with 15% of the tasks, and nothing on the other. They served the first in {losing:.0%} of
runs, and the second in {other:.0%}."""

LATENCY = """\
**Latency**, with simulated agents that take {ms:.0f} ms. The median of {tasks} requests took {without:.2f} ms, or
{shadowed:.2f} ms with every one shadowed."""


def measure(bench):
    seeds, rows = range(1 if bench.quick else 5), []
    for recorded in recorded_sets(bench):
        name = recorded.name
        for label, settings in WAYS.get(name, {}).items():
            passes = [shadow_pass(recorded.outcomes, seed, **settings) for seed in seeds]
            full = [each.full for each in passes if each.full]
            gap, cost, ratings = (
                fmean(getattr(each, field) for each in passes) for field in ("gap", "cost", "ratings")
            )
            reached = f"{median(full):,.0f} ({len(full)} of {len(passes)})" if full else "never"
            rows.append([name, label, signed(gap), f"{cost:.0%}", f"{ratings:.0f}", reached])
    runs, tasks = (1, 150) if bench.quick else (100, TASKS)
    cases = {
        "Every disagreement, at once": {},
        "Every disagreement, 100 tasks late": {"delay": 100},
        "Only those that the cheap agents win": {"only_wins": True},
        "Every disagreement; equal agents": {"lost": 0.02},
    }
    fooled = [
        [label, f"{fmean(_promoted(seed, tasks, **how) for seed in range(runs)):.1%}"] for label, how in cases.items()
    ]
    return Section(
        "Moving off the best model",
        "recorded",
        [
            METHOD.format(seeds=len(seeds)),
            table(
                ["Set", "Ratings allowed", "Gap", "Cost", "Ratings used", "Median tasks to full traffic"],
                rows,
                text_columns=2,
            ),
            FOOLED.format(runs=runs, tasks=tasks),
            table(["What is rated", "Reached full traffic"], fooled),
            _types(runs, tasks),
            _latency(10 if bench.quick else 300),
        ],
    )


def _team(large, cheap, **settings):
    agents = [Agent("large", call=large, typical_cost=0.01, timeout=None)]
    agents += [Agent(f"cheap-{number}", call=cheap, typical_cost=0.001, timeout=None) for number in range(3)]
    return Team(agents, store=":memory:", baseline="large", **settings)


def _promoted(seed, tasks, *, lost=0.06, won=0.02, delay=0, only_wins=False):
    """The cheap agents alone are wrong on `lost` of the tasks, the baseline alone on `won`, and both on 8%."""
    rng, seen, due = random.Random(seed), set(), []

    def answering(who):
        return lambda task: Reply(task.metadata[who], task.metadata[who])

    with _team(answering("large"), answering("cheap"), shadow=True, seed=seed) as team:
        for turn in range(tasks):
            draw = rng.random()
            wrong = {"cheap": draw < lost or draw > 0.92, "large": lost <= draw < lost + won or draw > 0.92}
            answers = {who: "wrong" if is_wrong else "right" for who, is_wrong in wrong.items()}
            team.run(f"task {turn}", "work", metadata=answers)
            team.flush()
            if wrong["cheap"] != wrong["large"]:
                fresh = [item for item in team.review(limit=1000) if item.id not in seen]
                seen.update(item.id for item in fresh)
                due += [(turn + delay, item) for item in fresh]
            while due and due[0][0] <= turn:
                item = due.pop(0)[1]
                if not only_wins or any(each.agent == "large" and each.text == "wrong" for each in item.replies):
                    for reply in item.replies:
                        team.feedback(item.id, reply.text == "right", step=reply.step)
            if turn % 100 == 99 and _was_full(team):
                break
        return _was_full(team)


def _types(runs, tasks):
    served = [_types_served(seed, tasks) for seed in range(runs)]
    shares = {name: fmean(name in each for each in served) for name in ("losing", "other")}
    return TYPES.format(runs=runs, tasks=tasks, **shares)


def _types_served(seed, tasks):
    rng, served = random.Random(seed), set()

    def answering(who):
        return lambda task: Reply(task.metadata[who], task.metadata[who])

    with _team(answering("large"), answering("cheap"), shadow=True, seed=seed) as team:
        for turn in range(tasks):
            kind, draw = "losing" if rng.random() < 0.15 else "other", rng.random()
            wrong = {"cheap": draw < (0.16 if kind == "losing" else 0.01), "large": draw > 0.99}
            answers = {who: "wrong" if is_wrong else "right" for who, is_wrong in wrong.items()}
            if team.run(f"task {turn}", kind, metadata=answers).agent != "large":
                served.add(kind)
            team.flush()
            for item in team.review() if any(wrong.values()) else ():
                for reply in item.replies:
                    team.feedback(item.id, reply.text == "right", step=reply.step)
    return served


def _was_full(team):
    return any(change["share"] > 0.9 for change in team.releases.history())


def _latency(tasks):
    def call(task):
        time.sleep(CALL_SECONDS)
        return Reply("42", 42)

    # With a margin of 0 nothing is ever proven, so every task is shadowed.
    teams = {shadow: _team(call, call, shadow=shadow, rollout={"margins": [0]}) for shadow in (False, True)}
    times = {shadow: [] for shadow in teams}
    for number in range(tasks):
        for shadow, team in teams.items():
            started = time.perf_counter()
            team.run(f"task {number}", "work")
            times[shadow].append(1000 * (time.perf_counter() - started))
    for team in teams.values():
        team.close()
    return LATENCY.format(
        ms=1000 * CALL_SECONDS, tasks=tasks, without=median(times[False]), shadowed=median(times[True])
    )
