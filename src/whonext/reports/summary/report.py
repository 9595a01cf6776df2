"""Three answers, a row for each call site, and the bill over time."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from whonext.core.records import Configuration
from whonext.core.text import money
from whonext.learning.journal import Journal
from whonext.releases.controller import Releases
from whonext.reports.blocks import Answer, Block, Paragraph, Table, Tone
from whonext.reports.books import BillPoint, Money, books_of
from whonext.reports.filters import Filters
from whonext.reports.health import Problem, problems_of
from whonext.reports.review import waiting
from whonext.reports.sites import sites
from whonext.reports.summary.advice import advice
from whonext.reports.summary.quality import TONES, Finding, Standing, finding_at, quality
from whonext.reports.summary.saving import saving

SHOWN = 30  # sites, in a terminal


class SiteRow(Struct, frozen=True):
    name: str
    tasks: int
    spent: float
    saved: float | None
    served_by: str
    share: float  # of its traffic that has moved
    standing: Standing
    tone: Tone
    evidence: str  # of its quality, or why it stays


class Summary(Struct, frozen=True):
    """Its money is of the tasks that the filters admit. Quality and advice are as of now."""

    saved: Answer
    quality: Answer
    next: Answer
    money: Money
    monthly_saving: float | None
    sites: list[SiteRow]  # the costliest comes first
    bill: list[BillPoint]
    paid_off: float | None

    def blocks(self) -> list[Block]:
        return [self.saved, self.quality, self.next, *self.site_blocks()]

    def site_blocks(self) -> list[Block]:
        blocks: list[Block] = []
        if shown := self.sites[:SHOWN]:
            rows = [(x.name, x.served_by, money(x.spent), "-" if x.saved is None else money(x.saved)) for x in shown]
            blocks.append(Table(("site", "served by", "spent", "saved"), rows, 2, [each.evidence for each in shown]))
        if (apart := self.money.spent - sum(each.spent for each in self.sites)) > 1e-9 and shown:
            blocks.append(Paragraph(f"{money(apart)} more belongs to no site, such as for benchmarks.", soft=True))
        if rest := len(self.sites) - len(shown):
            blocks.append(Paragraph(f"--json has {rest:,} smaller sites too.", soft=True))
        return blocks


def summary_of(
    journal: Journal, config: Configuration, releases: Releases, filters: Filters, alarms: Sequence[str] = ()
) -> Summary:
    """`alarms` are sentences on what else needs a person."""
    books, asking = books_of(journal, config, releases, filters), waiting(journal, config.member, releases)
    with journal.replica.read() as learned:
        totals, now = learned.totals(config.member), journal.clock()
        listed = sites(totals, config, releases.following, now)
        findings = [finding_at(totals, releases.following, site, now) for site in listed]
        problems = [*problems_of(journal, config, releases, totals), *map(Problem, alarms)]
        watched = now - min((each.since for each in totals.sites.traffic.values()), default=now)
        held = quality(totals, config, findings)
        step = advice(totals, config, findings, asking, problems, now)
    rows = [
        _row(each, books.sites.get(each.site)) for each in findings if each.site in books.sites or not filters.narrow
    ]
    rows.sort(key=lambda row: -row.spent)
    saved = saving(books, config, findings, watched, narrowed=filters.narrow)
    return Summary(saved, held, step, books.total, books.monthly_saving, rows, books.bill, books.paid_off)


def _row(finding: Finding, own: Money | None) -> SiteRow:
    own = own or Money()
    testing = own.shadowing + own.judging
    evidence = finding.evidence + (f" Testing it has cost {money(testing)}." if testing and not finding.share else "")
    told = finding.served_by, finding.share, finding.standing, TONES[finding.standing], evidence
    return SiteRow(finding.site, own.tasks, own.spent, None if own.saved is None else own.saved.mean, *told)
