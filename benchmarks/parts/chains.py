"""Whole chains of tools on UltraTool, through `ToolRanker`: by imitation, and then by PPO on outcomes."""

import random
import time
from itertools import pairwise
from statistics import fmean

import numpy as np

from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.tool_sets import ToolSet
from whonext import ToolRanker
from whonext.core.policy import Situation
from whonext.core.records import STOP, Context, ToolUse
from whonext.embeddings.minilm import MODEL, sentence_vector
from whonext.tools.ranker import LEAST_CHAINS

MAX_CALLS = 10
LEVELS = (0.30, 0.35, 0.40)  # of success while training
STRETCH = 4  # updates over which that success is averaged

IMITATION = """\
`imitate` gets {train:,} chains over {tools} tools, in at most {seconds:.0f} CPU seconds. The ranker then decodes
{test} test queries without exploring. Node-F1 compares tools, and link-F1 adjacent pairs. Figures are percentages
over {seeds} seeds, and "exact" has a standard error of about {error:.0f} points."""

IMPROVEMENT = """\
Each of {seeds} seeds imitates {few} chains, then runs `improve` for {episodes:,} episodes on all the training
queries. Only the exact chain scores. The flat network has a dense layer in place of attention. Arrows go from
before `improve` to after. The last columns count episodes until {stretch} updates in a row averaged that success.
Seeds that never did count as {episodes:,}, with their number in brackets."""


def measure(bench):
    data = ToolSet(bench, "ultratool")
    train, test = ([task for task in data.tasks if task["split"] == split] for split in ("train", "test"))
    if bench.quick:
        train, test = train[:LEAST_CHAINS], test[:20]
    blocks = [
        *_imitation(bench, data.tools, train, test),
        *_improvement(bench, data.tools, train, test),
        f"Data: {data.credit}",
    ]
    return Section("Chains of tools", "recorded", blocks)


def _imitation(bench, tools, train, test):
    served, alone, seconds = [], [], []
    for seed in bench.seeds:
        with ToolRanker(tools, store=":memory:", seed=seed) as ranker:
            started = time.process_time()
            trained = ranker.imitate(_traces(train), **_brief(bench))
            seconds.append(time.process_time() - started)
            served.append(_figures(_by_ranker(ranker), test))
            alone.append(_figures(_by_network(trained.policy, ranker.tools), test))
    rows = [
        [name, *(f"{each:.1f}" for each in np.mean(runs, axis=0))]
        for name, runs in (("The ranker", served), ("Its network alone", alone))
    ]
    counts = {"train": len(train), "test": len(test), "tools": len(tools), "seeds": len(bench.seeds)}
    method = IMITATION.format(**counts, error=50 / len(test) ** 0.5, seconds=max(seconds))
    return method, table(["", "Node-F1", "Link-F1", "Same set", "Exact"], rows)


def _improvement(bench, tools, train, test):
    seeds, episodes = (range(1), 64) if bench.quick else (range(5), 10_000)
    few, right = max(LEAST_CHAINS, len(train) // 10), {task["query"]: task["chain"] for task in train}
    rows = []
    for memory in ("attention", "flat"):
        exact, needed = [], []
        for seed in seeds:
            with ToolRanker(tools, store=":memory:", seed=seed) as ranker:
                copied = ranker.imitate(_traces(random.Random(seed).sample(train, few)), memory=memory, **_brief(bench))
                before = _figures(_by_ranker(ranker), test)[-1]
                improved = ranker.improve(right, lambda query, chain: float(chain == right[query]), episodes=episodes)
                alone = [_figures(_by_network(each.policy, ranker.tools), test)[-1] for each in (copied, improved)]
                exact.append([before, _figures(_by_ranker(ranker), test)[-1], *alone])
                needed.append([_episodes_until(level, improved.curve) for level in LEVELS])
        rows.append(
            [
                memory.capitalize(),
                f"{sum(array.size for array in improved.policy.weights.arrays.values()):,}",
                *("{:.1f} → {:.1f}".format(*pair) for pair in np.mean(exact, axis=0).reshape(2, 2)),
                f"{sum(after > before for before, after, *_ in exact)} of {len(seeds)}",
                *(_mean_episodes(counts, episodes) for counts in zip(*needed, strict=True)),
            ]
        )
    headings = ["Memory", "Parameters", "Ranker, exact", "Network alone, exact", "Seeds where the ranker gained"]
    method = IMPROVEMENT.format(seeds=len(seeds), few=few, episodes=episodes, stretch=STRETCH)
    return method, table([*headings, *(f"To {level:.0%}" for level in LEVELS)], rows)


def _brief(bench):
    return {"epochs": 2, "width": 16} if bench.quick else {}


def _traces(tasks):
    return [(task["query"], task["chain"]) for task in tasks]


def _by_ranker(ranker):
    def following(query, chain):
        ranking = ranker.rank(query, history=chain, k=1, explore=False)
        return STOP if ranking.done else ranking.tools[0]

    return following


def _by_network(network, tools):
    def following(query, chain):
        # Asked for as the ranker asks, so that the two share one place in the cache.
        context = Context(embedding=sentence_vector(query, MODEL), calls=tuple(map(ToolUse, chain)))
        [best] = network.distribution(Situation(context, (*tools, STOP) if chain else tools, explore=False))
        return best

    return following


def _figures(following, tasks):
    """Node-F1, link-F1, same set and exact, in percent."""
    rows = []
    for task in tasks:
        chain, right = [], task["chain"]
        while len(chain) < MAX_CALLS and (tool := following(task["query"], chain)) != STOP:
            chain.append(tool)
        links = _f1(set(pairwise(chain)), set(pairwise(right)))
        rows.append([_f1(set(chain), set(right)), links, set(chain) == set(right), chain == right])
    return 100 * np.mean(rows, axis=0)


def _f1(ours, right):
    return 2 * len(ours & right) / (len(ours) + len(right)) if ours or right else 1.0


def _episodes_until(level, curve):
    for end in range(STRETCH, len(curve) + 1):
        if fmean(row["score"] for row in curve[end - STRETCH : end]) >= level:
            return curve[end - 1]["episodes"]
    return None


def _mean_episodes(counts, most):
    mean = f"{fmean(count or most for count in counts):,.0f}"
    return f"{mean} ({counts.count(None)})" if None in counts else mean
