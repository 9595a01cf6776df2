"""The demo from start to end: serve the shop through a gateway, rate what review asks for, and report."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice

from msgspec import Struct
from rich.console import Console

from whonext.agents.agent import Agent
from whonext.core.scores import PERSON
from whonext.demo.jobs import Job, jobs
from whonext.demo.screen import Screen
from whonext.demo.shop import MODEL, Shop
from whonext.reports.review import MAX_ITEMS
from whonext.reports.summary.report import Summary
from whonext.server.app import gateway
from whonext.server.listener import listen, url_of
from whonext.server.worker import embedded_server
from whonext.store import shown
from whonext.team import Team

BATCH = 30  # requests between two looks at the review queue

BASELINE = "large"
MODELS = {BASELINE: MODEL, "small": "google/flan-t5-small"}
PRICES = {BASELINE: 10.0, "small": 3.1}  # dollars a million tokens, as their 248 and 77 million parameters


class Demo(Struct, frozen=True):
    store: str
    team: str
    seed: int
    seconds: float
    ratings: int
    right: int  # replies, by the known answers
    summary: Summary


def run_demo(console: Console, *, store: str, seed: int, tasks: int) -> Demo:
    name = f"demo-{secrets.token_hex(3)}"  # a new team starts cold, and leaves whatever the store holds alone
    screen, work = Screen(console, tasks), list(islice(jobs(seed), tasks))
    by_text = {job.text: job for job in work}
    with Team(agents(), store=store, name=name, baseline=BASELINE, shadow=True, aliases=[MODEL], seed=seed) as team:
        screen.introduce(MODELS, PRICES, BASELINE)
        team.warm()
        started, ratings, right = time.monotonic(), 0, 0
        with _serving(team) as base_url, closing(Shop(base_url)) as shop, screen.live(base_url):
            for done, job in enumerate(work, 1):
                if job.is_right(shop.ask(job.prompt, job.text)):
                    right += 1
                if done % BATCH == 0 or done == tasks:
                    ratings += _rate(team, by_text)
                    screen.update(done, ratings, team.sites(), team.summary().money)
        return Demo(shown(store), name, seed, time.monotonic() - started, ratings, right, team.summary())


def agents() -> list[Agent]:
    return [
        Agent(name, model=f"local:{model}", price={"input": PRICES[name], "output": PRICES[name]})
        for name, model in MODELS.items()
    ]


@contextmanager
def _serving(team: Team) -> Iterator[str]:
    """The gateway of `whonext serve`, on a free port. Yields its base URL."""
    server = embedded_server(gateway(team), drain=2)
    with listen("127.0.0.1", 0, keyed=False) as listener:
        base_url = f"{url_of(listener)}/v1"
        thread = threading.Thread(target=server.run, args=([listener],), name="whonext-demo")
        thread.start()
        try:
            yield base_url
        finally:
            server.should_exit = True
            thread.join()


def _rate(team: Team, by_text: Mapping[str, Job]) -> int:
    """Stands in for a person in `whonext review`, and so scores only what that asks for."""
    team.flush()
    items = team.review(MAX_ITEMS)
    for item in items:
        for reply in item.replies:
            team.feedback(item.id, by_text[item.text].is_right(reply.text), source=PERSON, step=reply.step)
    return len(items)
