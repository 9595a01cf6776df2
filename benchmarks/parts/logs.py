"""The app with eight prompts, from a month's export: what a replay costs, and its verdict on each site."""

import asyncio
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.bench import Section
from benchmarks.page import signed, table
from benchmarks.proxies.wire import HOST
from benchmarks.support_app.app import SupportApp
from benchmarks.support_app.export import write_langfuse_export
from benchmarks.support_app.jobs import BASELINE, PRICES, question_in
from benchmarks.support_app.provider import providing
from whonext import Agent, Team, Verdict

METHOD = """\
[That app's](#an-app-with-eight-prompts) {calls:,} calls of `{baseline}` are saved as a Langfuse export.
`team.benchmark` replays it once, with the app's judge and no ratings. Losses are in points, by people's scores,
which the replay never sees.

It found {found} sites, and cost {cost:.1%} of the log's bill. **Target:** under 10%, with `intent` promising, and
`chinese` and `refunds` worse."""


def measure(bench):
    app = SupportApp(bench)
    with tempfile.TemporaryDirectory() as folder, providing(app.jobs) as provider:
        report, paid, names = _replay(app, provider, write_langfuse_export(app.jobs, Path(folder, "export.jsonl")))
    bill, found = sum(job.cost(BASELINE) for job in app.jobs), {site["name"]: site for site in report["sites"]}
    rows = []
    for name in app.sites:
        jobs, site = [job for job in app.jobs if job.site == name], found[names[name]]
        shares = sum(job.cost(BASELINE) for job in jobs) / bill, site["bill_share"]
        losses = {x: fmean(job.loss(job.replies[x].text) for job in jobs) for x in PRICES if x != BASELINE}
        verdict = f"{site['verdict']}{', by the judge alone' if site['judge_alone'] else ''}"
        least = signed(min(losses.values())).removeprefix("+")
        rows.append([f"`{name}`", verdict, site["plan"] or "", *(f"{share:.1%}" for share in shares), least])
    calls = sum(site["calls"] for site in report["sites"])
    headings = ["Site", "Verdict", "Best plan", "True share", "Share found", "Least true loss of one model"]
    method = METHOD.format(calls=calls, baseline=BASELINE, found=len(found), cost=paid / bill)
    return Section("From a log to verdicts", "recorded and simulated", [method, table(headings, rows, text_columns=3)])


def _replay(app, provider, export):
    """Gives the report, its bill, and the site that the team then finds for a request of each true one."""

    def judge(task, reply):
        return Verdict(**provider.judge(question_in(task.request), reply.text))

    url = f"http://{HOST}:{provider.server_port}/v1"
    agents = [
        Agent(name, model=f"openai:{name}", base_url=url, price={"input": price, "output": price})
        for name, price in PRICES.items()
    ]
    with Team(agents, store=":memory:", baseline=BASELINE, shadow=True, judge=judge) as team:
        report, paid = team.benchmark(export), provider.billed(app.jobs)
        requests = {job.site: job.request for job in app.jobs}
        return report, paid, {site: asyncio.run(team.achat(request)).site for site, request in requests.items()}
