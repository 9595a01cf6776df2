"""How closely `mean_cost` and `min_quality` are met, from a cold start."""

from statistics import fmean

from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.recorded import RecordedSet

SET = "mmlu-pro"
COST_SHARE = 0.4  # of the best-scoring agent's mean cost
MIN_QUALITY = 0.70


def measure(bench):
    recorded = RecordedSet(bench.data / "routing" / SET, bench)
    goals = {
        f"`mean_cost` at {COST_SHARE:.0%} of the best agent's": {"mean_cost": COST_SHARE * recorded.best_cost},
        f"`min_quality={MIN_QUALITY:.2f}`": {"min_quality": MIN_QUALITY},
    }
    rows = [
        [
            name,
            _spread([each.score.mean() for each in passes], ".3f"),
            _spread([each.cost.mean() / recorded.best_cost for each in passes], ".1%"),
            f"{fmean(each.steps.mean() for each in passes):.2f}",
        ]
        for name, passes in ((name, recorded.ours(**goal)) for name, goal in goals.items())
    ]
    method = (
        f"{len(bench.seeds)} passes over {len(recorded.outcomes):,} tasks of {SET}, all rated, with the range in "
        f"brackets. The best agent scores {recorded.best_score:.3f}."
    )
    headings = ["Goal", "Score", "Share of the best agent's cost", "Mean steps"]
    return Section("Cost and quality goals", "recorded", [method, table(headings, rows)])


def _spread(figures, form):
    return f"{fmean(figures):{form}} ({min(figures):{form}} to {max(figures):{form}})"
