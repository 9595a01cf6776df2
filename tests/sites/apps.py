"""Small apps' prompts, and teams of functions to send them to."""

import asyncio
import random
import string
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from whonext import Agent, Reply, Team

COSTS = {"large": 0.01, "small": 0.001}
LABELS = ("billing", "shipping", "other")
CLASSIFY = "Classify the message from our customer. Reply with one of: billing, shipping, other. Say nothing else."
PREAMBLE = " ".join(
    f"Rule {word} of the support desk is to be patient, exact and kind about {word}."
    for word in ("refunds", "parcels", "invoices", "accounts", "vouchers", "returns", "passwords", "addresses")
)


def word(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9)))


def sentence(rng, words=9):
    return " ".join(word(rng) for _ in range(words)).capitalize() + "."


def passage(number):
    rng = random.Random(f"passage {number}")
    return " ".join(sentence(rng) for _ in range(3))


def chat(system, user, **more):
    messages = [{"role": "system", "content": system}] if system else []
    return {"messages": [*messages, {"role": "user", "content": user}], **more}


def prompt(system, **more):
    return lambda rng: chat(system, sentence(rng), **more)


def later(rng, said, role="user"):
    """Half of these are a first turn, and the others have `said` after it."""
    request = chat(CLASSIFY, sentence(rng))
    added = [{"role": "assistant", "content": "billing"}, {"role": role, "content": said}]
    return {"messages": request["messages"] + added} if said and rng.random() < 0.5 else request


def tools(*names):
    return [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]


def label(task):
    return LABELS[len(task.text) % 3]


def wrong_if(words):
    """Right, unless the request has these words."""
    return lambda task: "wrong" if words in str(task.request or task.text) else label(task)


def team_of(small=label, large=label, calls=None, **settings):
    calls = Counter() if calls is None else calls

    def agent(name, reply):
        def call(task):
            calls[name] += 1
            return Reply(reply(task), cost=COSTS[name] * task.metadata.get("size", 1))

        costs = {"typical_cost": COSTS[name], "max_cost": COSTS[name]}
        return Agent(name, call=call, **costs, timeout=None, supports_tools=True)

    defaults = {"store": ":memory:", "baseline": "large", "shadow": True, "seed": 0}
    return Team([agent("large", large), agent("small", small)], **defaults | settings)


def quick(**settings):
    """Its plan is given, and is proven in about 50 tasks."""
    rollout = {"stages": [0.1, 0.95], "margins": [0.1], "min_samples": 30}
    return team_of(**{"policy": "fixed:small", "rollout": rollout} | settings)


def send(team, requests, **options):
    async def main():
        results = []
        for request in requests:
            results.append(await team.achat(request, **options))
            team.flush()
        return results

    with ThreadPoolExecutor(1) as thread:  # a browser test has an event loop running on this one
        return thread.submit(asyncio.run, main()).result()


def play(team, prompts, rounds, **options):
    """By prompt, its results. The prompts take turns."""
    rng = random.Random(team.health()["episodes"])
    results = send(team, [each(rng) for _ in range(rounds) for each in prompts], **options)
    return [results[at :: len(prompts)] for at in range(len(prompts))]


def sites_of(results):
    return {result.site for result in results}


def agents_of(results):
    return {result.agent for result in results}


def row(reader, site):
    return next(each for each in reader.sites() if each["name"] == site)
