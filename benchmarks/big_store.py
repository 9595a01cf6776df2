"""A SQLite store of any size, for the parts that ask what a long log costs."""

import random
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from msgspec.structs import replace

from whonext import Agent, Reply, Team
from whonext.core.episode import new_id
from whonext.learning.feedback import load_episodes
from whonext.learning.learned import SNAPSHOT_FORMAT
from whonext.store import open_store

TYPES = tuple(f"type-{n}" for n in range(20))
PLAYED = 10_000
START, SECONDS_A_TASK = 1_780_000_000.0, 1.0

HOW_BUILT = f"""\
Twelve agents, twenty task types, and every task rated. The first {PLAYED:,} episodes were played, and the rest are
copies that the policy learned from."""


def agents(count=12):
    prices = {f"agent-{n}": 0.0002 * (n + 1) for n in range(count)}
    return [
        Agent(name, call=lambda task, price=price: Reply("a reply", cost=price), typical_cost=price)
        for name, price in prices.items()
    ]


def play(team, rng, types=TYPES):
    """One task, with its rating."""
    kind = rng.choice(types)
    result = team.run(f"A task of {kind}, about order {rng.randrange(10**6)}", kind)
    quality = random.Random(f"{result.agent} {kind}").uniform(0.4, 0.95)
    team.feedback(result.id, float(rng.random() < quality))
    return result.id


def big_store(bench, episodes):
    return kept_store(bench, str(episodes), lambda path: _build(path, episodes))


def kept_store(bench, name, build):
    """Built once, and kept in the cache. Copy it before writing to it."""
    path = bench.cache / f"store-{SNAPSHOT_FORMAT}-{name}.db"
    bench.cache.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=bench.cache) as folder:
                build(Path(folder) / "store.db")
                shutil.move(Path(folder) / "store.db", path)
    return path


def append_copies(path, ids, count, tick):
    """Log `count` copies of these episodes, with no shadow replies, each at the time that `tick` gives."""
    with closing(open_store(path)) as store:
        played = [*load_episodes(store, ids).values()]
        for done in range(0, count, len(played)):
            entries = []
            for story in played[: count - done]:
                id = new_id(now := tick())
                ratings = [each for each in story.feedback.values() if each.step is None]
                entries += [replace(entry, id=id, time=now) for entry in (story.episode, *ratings)]
            with store.transaction():
                store.append_many(entries)


class Clock:
    def __init__(self, start, step):
        self.now, self.step = start, step

    def __call__(self):
        return self.now

    def tick(self):
        self.now += self.step
        return self.now


def _build(path, episodes):
    rng, clock, ids = random.Random(0), Clock(START, SECONDS_A_TASK), []
    with Team(agents(), store=path, seed=0, clock=clock) as team:
        for _ in range(min(episodes, PLAYED)):
            clock.tick()
            ids.append(play(team, rng))
    append_copies(path, ids, episodes - len(ids), clock.tick)
    Team(agents(), store=path, seed=0, clock=clock).close()  # it reads the log, and leaves its snapshots
