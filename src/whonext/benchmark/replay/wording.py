"""A replay's verdicts in words and a table, for the terminal and for the page alike."""

from __future__ import annotations

from collections.abc import Sequence

from whonext.benchmark.replay.verdicts import Basis, Verdict
from whonext.benchmark.wording import Report, points
from whonext.core.text import counted, money

_VERDICTS = {
    Verdict.PROMISING: "It looks promising to use {plan}",
    Verdict.WORSE: "Every cheaper plan that answered looks worse, even {plan}",
    Verdict.UNSURE: "Can't tell{without} whether to use {plan}",
}
_BASES = {
    Basis.AGREEMENT: "by comparing the replies to {rows:,} requests",
    Basis.SCORES: "by the scorer, on {rows:,} requests",
    Basis.RATINGS: "by {ratings:,} of your ratings",
    Basis.JUDGE: "by the judge and {ratings:,} of your ratings, on {rows:,} requests",
}
_JUDGE_ALONE = "by the judge alone, on {rows:,} requests"


def headline(report: Report) -> tuple[str, str]:
    sites, period = report["sites"], _period(report)
    unfinished = "The run is unfinished. " if report["left"] else ""
    if len(_with(Verdict.UNTESTED, sites)) == len(sites):
        return f"{unfinished}No call site could be tested.", ""
    promising, unsure = _with(Verdict.PROMISING, sites), [x for x in _with(Verdict.UNSURE, sites) if x["waiting"]]
    bill = sum(_cost(site) for site in sites)
    found = f"None of the log's {len(sites):,} call sites" if len(sites) > 1 else "No call site"
    if promising:
        found = f"{len(promising):,} of {len(sites):,} call sites" if len(sites) > 1 else "The log's one call site"
    found += f" look{'' if len(promising) > 1 else 's'} promising"
    if not promising and _with(Verdict.UNSURE, sites):
        found += " yet"
    if saving := sum(map(_saving, promising)):
        found += f", and could save about {money(saving)} of {money(bill)} {period}"
    which = f"{len(unsure):,} {'more' if promising else 'of them'}" if len(sites) > 1 else "it"
    more = f"Ratings could settle {which}" if unsure else ""
    if worth := sum(map(_saving, unsure)):
        more += f", worth up to {money(worth)} {period}"
    alone = len([site for site in promising if site["judge_alone"]])
    judged = f"For {'it' if len(sites) == 1 else f'{alone:,} of them'}, that rests on the judge alone" if alone else ""
    return f"{unfinished}{found}.", " ".join(f"{each}." for each in (judged, more) if each)


def table(report: Report, sites: Sequence[Report]) -> tuple[list[str], list[list[str]]]:
    rows = [
        [
            site["name"],
            f"{site['verdict']}{' (judge)' if site['basis'] == Basis.JUDGE else ''}",
            _interval(site["difference"]),
            money(_cost(site)),
            money(_saving(site)) if site["saving"] and site["verdict"] != Verdict.WORSE else "-",
        ]
        for site in sites
    ]
    return ["Site", "Verdict", "Points (95%)", "A month" if report["months"] else "Cost", "Saving"], rows


def candidates_table(site: Report) -> tuple[list[str], list[list[str]]]:
    rows = [
        [each["plan"], each["verdict"], f"{each['rows']:,}", _interval(each["difference"]), _share(each["saving"])]
        for each in site["candidates"]
    ]
    return ["Plan", "Verdict", "Requests", "Points (95%)", "Saving (95%)"], rows


def sentence(report: Report, site: Report) -> str:
    """What was found at one site, and on what that rests."""
    if site["verdict"] == Verdict.UNTESTED:
        if any(each["verdict"] != Verdict.UNTESTED for each in site["candidates"]):
            return f"No agent answered for less than {site['baseline']}."
        return "No other agent has answered its requests." if site["candidates"] else "It was not replayed."
    said = _VERDICTS[site["verdict"]].format(**site, without=" without ratings" if site["waiting"] else "")
    if site["verdict"] == Verdict.UNSURE and site["basis"] in (None, Basis.AGREEMENT):
        same = "" if site["agreement"] is None else f" It gave the same answer to {site['agreement']:.0%} of them."
        same += " A verdict takes more requests." if site["agreement"] == 1 else ""
        said += f", after {counted(site['rows'], 'request')}.{same}"
    else:
        said += f", {(_JUDGE_ALONE if site['judge_alone'] else _BASES[site['basis']]).format(**site)}."
    if site["saving"] and _cost(site) and site["verdict"] != Verdict.WORSE:
        low, high = (money(max(site["saving"][end], 0.0) * _cost(site)) for end in ("low", "high"))
        said += f" It would save {low if low == high else f'{low} to {high}'} {_period(report)}."
    return said


def caveats(report: Report) -> list[str]:
    sites = report["sites"]
    steps = [f"Points are hundredths of a full score. Promising means a loss of at most {100 * report['margin']:g}."]
    if any(site["judge_alone"] for site in sites):
        steps.append("A judge can be far off for one model, in either direction. Your ratings overrule it.")
    return steps


def _with(verdict: Verdict, sites: Sequence[Report]) -> list[Report]:
    return [site for site in sites if site["verdict"] == verdict]


def _period(report: Report) -> str:
    return "a month" if report["months"] else "over the log"


def _cost(site: Report) -> float:
    return float(site["cost"] if site["monthly_cost"] is None else site["monthly_cost"])


def _saving(site: Report) -> float:
    return float(_cost(site) * site["saving"]["mean"]) if site["saving"] else 0.0


def _interval(found: Report | None) -> str:
    if found is None or (found["low"], found["high"]) == (-1, 1):
        return "-"
    return f"{points(found['low'])} to {points(found['high'])}"


def _share(found: Report | None) -> str:
    return "-" if found is None else f"{found['mean']:.0%} ({found['low']:.0%} to {found['high']:.0%})"
