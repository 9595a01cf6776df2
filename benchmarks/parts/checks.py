"""Escalating on a check, in recorded sets that have one."""

from benchmarks.bench import Section
from benchmarks.page import signed, table
from benchmarks.parts.routing import credits_table, no_goal_table, ours
from benchmarks.recorded import CHECKS, RecordedSet
from whonext.core.errors import InputError

METHOD = """\
The method is that of [Choosing agents](#choosing-agents), with {seeds} seeds, on shorter sets. With the check,
whonext sees its value for each reply. The check's priors were chosen with these sets in view.

- openhands-index has runs of coding agents. The check is the task's tests, which are also the score.
- selfcheck-qa has free-form answers. The check is the model's own probability of being right, and both rows pay for
  it.
- ldb-repair has drafts of functions. The check is the visible tests, and the score is the hidden ones."""


def measure(bench):
    folders = [bench.data / "routing" / name for name in CHECKS]
    sets = [RecordedSet(folder, bench) for folder in folders if folder.is_dir()]
    if not sets:
        raise InputError(f"{bench.data / 'routing'} has none of {', '.join(CHECKS)}")
    checked = [ours(each, check_by=CHECKS[each.name]) for each in sets]
    rows = [
        ["whonext, with the check", *(signed(entry.points) for entry in checked)],
        ["whonext, with no check", *(signed(ours(each).points) for each in sets)],
        ["Best fixed agent", *["0.0"] * len(sets)],
    ]
    return Section(
        "Escalating on a check",
        "recorded",
        [
            METHOD.format(seeds=len(bench.seeds)),
            table(["Points", *(each.name for each in sets)], rows),
            "### With a check and no goal",
            no_goal_table(sets, lambda each: each.ours(check_by=CHECKS[each.name])),
            "### The sets with a check",
            credits_table(sets),
        ],
    )
