"""A simulated app with any number of prompts, under shadowing, and the store that it leaves."""

import asyncio
import random
import time

from benchmarks.big_store import Clock, append_copies, kept_store
from benchmarks.prose import PROMPTS, chat, prose
from whonext import load_team

PLAYED = 60_000
COPIED = 10_000  # the last of those played
SECONDS_A_TASK = 2.5  # so a million take a month
LABELS = ("billing", "shipping", "returns", "other")
WRONG = (0.0, 0.3, 0.02, None)  # how often the cheap model's label is, by turns. None is a site of free text
NUMBERS = {prompt: number for number, prompt in enumerate(PROMPTS)}

CONFIG = """\
baseline = "large"
shadow = true

[[agents]]
name = "large"
call = "benchmarks.many_prompts:large"
typical_cost = 0.01

[[agents]]
name = "small"
call = "benchmarks.many_prompts:small"
typical_cost = 0.001
"""


def large(task):
    return _reply(task, "large")


def small(task):
    return _reply(task, "small")


def _reply(task, agent):
    system, user = (message["content"] for message in task.request["messages"])
    wrong, rng = WRONG[NUMBERS[system] % len(WRONG)], random.Random(user)
    if wrong is None:
        return f"As the {agent} model sees it: {user}"
    label = rng.choice(LABELS)
    return "unknown" if agent == "small" and rng.random() < wrong else label


def request(rng, sites):
    return {"messages": chat(rng.choice(PROMPTS[:sites]), prose(rng, 2)), "user": f"user-{rng.randrange(5000)}"}


def team_in(folder, **overrides):
    (folder / "whonext.toml").write_text(CONFIG)
    return load_team(folder / "whonext.toml", **overrides)


def rate(team, item):
    for reply in item.replies:
        team.feedback(item.id, reply.text != "unknown", step=reply.step, source="person")


def store_of(bench, sites, episodes):
    return kept_store(bench, f"{sites}-sites-{episodes}", lambda path: _build(path, sites, episodes))


def _build(path, sites, episodes):
    rng, clock = random.Random(0), Clock(time.time() - episodes * SECONDS_A_TASK, SECONDS_A_TASK)

    async def play(team):
        ids = []
        for turn in range(1, min(episodes, PLAYED) + 1):
            clock.tick()
            ids.append((await team.achat(request(rng, sites))).id)
            if turn % 100 == 0:
                team.flush()
                for item in team.review(limit=1):
                    rate(team, item)
        return ids

    with team_in(path.parent, store=path, seed=0, clock=clock) as team:
        ids = asyncio.run(play(team))
    append_copies(path, ids[-COPIED:], episodes - len(ids), clock.tick)
    team_in(path.parent, store=path, seed=0, clock=clock).close()  # it reads the log, and leaves its snapshots
