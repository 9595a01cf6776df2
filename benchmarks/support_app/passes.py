"""A pass over the app's jobs: through a real gateway, or with a fixed model for each prompt."""

import math
import random
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from benchmarks.proxies import servers
from benchmarks.rating import Pace
from benchmarks.support_app import judge
from benchmarks.support_app.client import Client
from benchmarks.support_app.jobs import BASELINE, PRICES
from benchmarks.support_app.provider import providing

PACE = Pace(ratings=2, every=20, most=250)
SETTLING_SECONDS, SETTLING_LOOKS = 0.2, 25


@dataclass(frozen=True)
class AppPass:
    """Costs are shares of the baseline's bill for the same jobs."""

    cost: float
    last_quarter: float
    losses: dict[str, float]  # by site: points below the baseline, by people's scores
    ratings: Counter = field(default_factory=Counter)  # by site
    reported: float | None = None  # the cost, by the gateway's own books


def gateway_pass(jobs, seed, *, judged, pace=PACE):
    order, said, ratings = random.Random(seed).sample(jobs, len(jobs)), {}, Counter()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        provider = stack.enter_context(providing(jobs))
        gateway = stack.enter_context(_gateway(folder, provider.server_port, judged))
        client = stack.enter_context(closing(Client(gateway.port)))
        for done, job in enumerate(order, 1):
            said[job] = client.serve(job)
            ratings.update(rated.site for rated in client.rate(pace.room(done, ratings.total())))
        reported = _settled(client, provider, jobs)
    late = order[3 * len(order) // 4 :]
    cost, last_quarter = (provider.billed(part) / _bill(part) for part in (jobs, late))
    return AppPass(cost, last_quarter, _losses(said), ratings, reported / _bill(jobs))


def fixed_pass(jobs, models):
    """`models` is by site. Nothing is learned, so the last quarter is expected to cost what the whole does."""
    cost = sum(job.cost(models[job.site]) for job in jobs) / _bill(jobs)
    return AppPass(cost, cost, _losses({job: job.replies[models[job.site]].text for job in jobs}))


def _gateway(folder, provider_port, judged):
    settings = [f'baseline = "{BASELINE}"', "shadow = true"]
    if judged:
        settings.append(f'judge = "{judge.__name__}:judge"')
    environment = {judge.PORT_VARIABLE: str(provider_port)}
    return servers.whonext(
        folder, provider_port, settings="\n".join(settings), operator=True, prices=PRICES, environment=environment
    )


def _settled(client, provider, jobs):
    """What the gateway says that it spent, once the calls that it makes in the background have ended."""
    for _ in range(SETTLING_LOOKS):
        reported = client.spent()
        time.sleep(SETTLING_SECONDS)
        if math.isclose(reported, provider.billed(jobs)):
            break
    return reported


def _bill(jobs):
    return sum(job.cost(BASELINE) for job in jobs)


def _losses(said):
    by_site = defaultdict(list)
    for job, text in said.items():
        by_site[job.site].append(job.loss(text))
    return {site: fmean(losses) for site, losses in sorted(by_site.items())}
