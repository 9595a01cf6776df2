"""Proving free-form replies on people's ratings: which candidates get traffic, and how many ratings that takes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from enum import Enum
from statistics import fmean, median

from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.pairs import Translations
from benchmarks.rated_shadowing import PACE, PRICES, rated_pass
from benchmarks.rating import WAYS

EQUAL_LOSS, POOR_LOSS = 1, 7  # points
EQUAL_SEEDS = 25


class Group(Enum):
    EQUAL = "Within a point"
    BETWEEN = "In between"
    POOR = f"{POOR_LOSS} or more points worse"


METHOD = """\
Each of wmt23-mqm's {candidates} translation systems is the only candidate against GPT-4, on {fewest:,} to {most:,}
tasks, with `shadow=True`. A candidate within a point has {equal_seeds} passes, and the others {seeds}. Ratings to
prove are those given before it serves a task. The cost is a share of the baseline's.

- **Recorded:** the replies, people's scores and the judge's, as `max(0, 1 + penalty / 25)`. The judge is GPT-4 too,
  and favours the baseline.
- **Simulated:** a candidate's call costs {candidate:.0%} of the baseline's, and the judge {judge:.0%} a reply. A
  blind rater gives people's scores to at most {pace.ratings} pairs every {pace.every} tasks, and {pace.most} in
  all."""

TARGETS = """\
**Targets**, with the judge and without: candidates within a point get traffic in at least 65% of runs. At most one
of those 7 or more points worse ever does, and they take a median of at most 30 ratings."""

HEADINGS = [
    "Candidates",
    "Rated by",
    "Runs with traffic",
    "Candidates that ever had it",
    "Median ratings",
    "Median ratings to prove",
    "Cost",
]


def measure(bench):
    translations = Translations(bench.data)
    candidates = translations.candidates.values()
    rows = [row(bench, candidates, group, way) for group in Group for way in WAYS]
    sizes = [len(each.pairs) for each in candidates]
    method = METHOD.format(
        candidates=len(sizes),
        fewest=min(sizes),
        most=max(sizes),
        candidate=PRICES["candidate"] / PRICES["baseline"],
        judge=PRICES["judge"] / PRICES["baseline"],
        pace=PACE,
        equal_seeds=len(_seeds(bench, Group.EQUAL)),
        seeds=len(bench.seeds),
    )
    blocks = [method, table(HEADINGS, rows, text_columns=2), TARGETS, f"Data: {translations.credit}"]
    return Section("Free-form replies", "recorded", blocks)


def row(bench, candidates, group, way):
    members = [each for each in candidates if _group_of(each) is group]
    by_candidate = _passes(bench, members[:1] if bench.quick else members, _seeds(bench, group), WAYS[way])
    passes = [each for own in by_candidate for each in own]
    to_prove = [each.ratings_to_prove for each in passes if each.had_traffic]
    return [
        group.value,
        way,
        f"{len(to_prove) / len(passes):.0%}",
        f"{sum(any(each.had_traffic for each in own) for own in by_candidate)} of {len(by_candidate)}",
        f"{median(each.ratings for each in passes):.0f}",
        f"{median(to_prove):.0f}" if to_prove else "never",
        f"{fmean(each.cost for each in passes):.0%}",
    ]


def _group_of(candidate):
    if candidate.loss < EQUAL_LOSS:
        return Group.EQUAL
    return Group.POOR if candidate.loss >= POOR_LOSS else Group.BETWEEN


def _seeds(bench, group):
    return range(EQUAL_SEEDS) if group is Group.EQUAL and not bench.quick else bench.seeds


def _passes(bench, candidates, seeds, judged):
    """By candidate, then by seed."""
    if bench.quick:  # starting processes would take longer than the passes
        return [[rated_pass(each.pairs[: bench.limit], seed, judged=judged) for seed in seeds] for each in candidates]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("forkserver")) as pool:
        begun = [[pool.submit(rated_pass, each.pairs, seed, judged=judged) for seed in seeds] for each in candidates]
        return [[each.result() for each in own] for own in begun]
