"""A benchmark's report as blocks. A `wide` one is for the page, and the other fits a terminal."""

from __future__ import annotations

from collections.abc import Iterator

from whonext.benchmark.replay import wording as replayed
from whonext.benchmark.wording import CAVEAT, Report, headline, remarks, share, table
from whonext.core.text import counted, money
from whonext.reports.blocks import Answer, Block, Heading, Paragraph, Table

SHOWN = 30  # sites, in a terminal


def blocks_of(report: Report, *, wide: bool) -> Iterator[Block]:
    if wide:
        ran = f"{report['time'][:10]}. {report['rows']:,} rows, which cost {money(report['cost'])} to run."
        yield Paragraph(ran, soft=True)
    found, sure = (replayed.headline if "sites" in report else headline)(report)
    yield Answer("", found.removesuffix("."), [sure] if sure else [])
    yield from (_sites if "sites" in report else _agents)(report, wide=wide)
    yield from map(Paragraph, remarks(report))
    if report["agents"]:
        yield Paragraph(CAVEAT)


def _sites(report: Report, *, wide: bool) -> Iterator[Block]:
    sites = report["sites"] if wide else report["sites"][:SHOWN]
    yield Table(*replayed.table(report, sites), left=2, notes=[replayed.sentence(report, site) for site in sites])
    if rest := len(report["sites"]) - len(sites):
        yield Paragraph(f"The page and --json have {counted(rest, 'smaller site')} too.")
    for site in (site for site in sites if wide and site["rows"]):
        yield from (Heading(site["name"]), Table(*replayed.candidates_table(site), left=2))
    yield from (Paragraph(each, soft=True) for each in replayed.caveats(report))


def _agents(report: Report, *, wide: bool) -> Iterator[Block]:
    if not report["agents"]:
        return
    yield Table(*table("Agent", report["agents"], wide=wide))
    if report["plans"]:
        yield Table(*table("Plan (held out)", report["plans"], wide=wide))
    basis = f"Points and savings are against {report['baseline']}, on the same rows."
    if not wide:
        yield Paragraph(basis)
        return
    yield Paragraph(
        f"{basis} A point is one hundredth of a full score. The ranges are paired 95% intervals. Per 1,000 is the "
        "cost of that many tasks like these, and Time is the median for one.",
        soft=True,
    )
    if report["plans"]:
        yield Paragraph(
            f"Plans were chosen and ranked on {report['chosen_on']:,} rows, and are measured on the others. "
            "A plan asks its agents in turn, and stops when two agree or a reply passes the check.",
            soft=True,
        )
    if len(report["by_type"]) > 1 and any(each["score"] is not None for each in report["agents"]):
        names = [each["name"] for each in report["agents"]]
        lines = [
            [kind, f"{each['rows']:,}", *(share(each["scores"][name]) for name in names)]
            for kind, each in report["by_type"].items()
        ]
        yield from (Heading("Scores by type of task"), Table(["Type", "Rows", *names], lines))
