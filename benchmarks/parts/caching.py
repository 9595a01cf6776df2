"""How true the reported saving is under prompt caches, and what automatic markers do to a bill."""

from statistics import fmean

from benchmarks import cached_traffic as apps
from benchmarks.bench import Section
from benchmarks.page import table

PACES = {"Ten a minute": 6, "One a minute": 60, "One an hour": 3600}
TEAMS = {
    "Claude, with the app's marker": (apps.marked_by_the_app, ("claude-sonnet-5-6", "claude-haiku-5-5")),
    "Claude, with none": (apps.one_prompt, ("claude-sonnet-5-6", "claude-haiku-5-5")),
    "GPT-6, with the app's marker": (apps.marked_by_the_app, ("gpt-6.2-sol", "gpt-6-luna")),
    "GPT-6, with none": (apps.one_prompt, ("gpt-6.2-sol", "gpt-6-luna")),
    "GPT-5.4, which needs none": (apps.one_prompt, ("gpt-5.4", "gpt-6-luna")),
}
APPS = {
    "One long prompt": apps.one_prompt,
    "30 long prompts": apps.many_prompts,
    "Conversations of 1 to 6 turns": apps.conversations,
    "The time, then a long prompt": apps.time_first,
    "A new document each time": apps.lone_documents,
}

SAVING = """\
A loopback provider keeps both vendors' caches by their documented rules, at list prices. Each of {seeds} seeds
sends {tasks:,} requests at random times, with `shadow=True`. A request has a 6,000-token system prompt, a question
of 10 to 300 tokens and a reply of 50 to 150. The cheaper model always agrees.

Cells give the true saving, with the reported saving's largest error in brackets. Both are shares of the baseline's
bill. **Target:** an error of at most 5%."""
MARKERS = """\
**Automatic markers**, with one model and {tasks:,} requests. Each cell is the bill as a share of that with no markers,
in the worst seed: for Claude Sonnet, then for GPT-6.2. **Target:** at most 102%."""


def measure(bench):
    tasks, few = (20, 10) if bench.quick else (1500, 300)
    savings = [
        [name, *(_saving([apps.play(*team, gap, tasks, seed) for seed in bench.seeds]) for gap in PACES.values())]
        for name, team in TEAMS.items()
    ]
    bills = [[name, *(_bills(app, gap, few, bench.seeds) for gap in PACES.values())] for name, app in APPS.items()]
    blocks = [
        SAVING.format(seeds=len(bench.seeds), tasks=tasks),
        table(["Baseline", *PACES], savings),
        MARKERS.format(tasks=few),
        table(["Requests", *PACES], bills),
    ]
    return Section("Prompt caches", "simulated", blocks)


def _saving(runs):
    error = max(abs(run.routing + run.markers - (run.alone - run.bill)) / run.alone for run in runs)
    return f"{fmean(1 - run.bill / run.alone for run in runs):.0%} ({error:.1%})"


def _bills(app, gap, tasks, seeds):
    runs = (
        [apps.play(app, [model], gap, tasks, seed) for seed in seeds] for model in ("claude-sonnet-5-6", "gpt-6.2-sol")
    )
    return ", ".join(f"{max(run.bill / run.alone for run in each):.1%}" for each in runs)
