"""Simulated apps with long prompts, played against the vendors' prompt caches on a simulated clock."""

import asyncio
import random
from typing import NamedTuple

from tests.fakes.prompt_caches import RATES, PromptCaches
from tests.fakes.provider import FakeProvider
from whonext import Agent, Team

START = 1_800_000_000.0
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object", "properties": {}}}}


def words(rng, count):
    return " ".join(rng.choices(("the", "order", "is", "late.", "refund", "a", "item", "ships", "by", "air"), k=count))


MANUAL = words(random.Random(0), 6000)
TENANTS = [words(random.Random(number), 3000) for number in range(1, 31)]


def _asking(system, rng, **more):
    question = {"role": "user", "content": f"Ticket {rng.getrandbits(40)}: {words(rng, rng.randint(10, 300))}"}
    return {"messages": [{"role": "system", "content": system}, question], **more}


def one_prompt(rng):
    while True:
        yield _asking(MANUAL, rng)


def marked_by_the_app(rng):
    marker = {"cache_control": {"type": "ephemeral"}, "prompt_cache_breakpoint": {"mode": "explicit"}}
    while True:
        yield _asking([{"type": "text", "text": MANUAL, **marker}], rng)


def many_prompts(rng):
    while True:
        yield _asking(rng.choice(TENANTS), rng)


def time_first(rng):
    while True:
        yield _asking(f"It is {rng.getrandbits(30)} o'clock. {MANUAL}", rng)


def lone_documents(rng):
    """They offer a tool, as the first round of a loop would, and have no second round."""
    while True:
        yield _asking(f"Summarise this. {words(rng, 3000)}", rng, tools=[TOOL])


def conversations(rng):
    while True:
        messages = _asking(MANUAL, rng)["messages"]
        for _ in range(rng.randint(1, 6)):
            yield {"messages": messages}
            messages = [*messages, {"role": "assistant", "content": "72"}, {"role": "user", "content": words(rng, 400)}]


class Played(NamedTuple):
    bill: float
    alone: float  # the first model's, for the requests as the app wrote them
    health: dict
    sites: list
    calls: list

    @property
    def routing(self):
        release = self.health["release"]
        return release["evidence"]["saved"]["mean"] - self.markers if release else 0.0

    @property
    def markers(self):
        return self.health["caching"]["saved_by_markers"]


def play(app, models, gap, tasks, seed=0, *, evenly=False, sees_clock=True, **settings):
    """`gap` is the mean in seconds. With several models, the first is the baseline, and they are shadowed."""
    rng, now, output = random.Random(seed), START, 100
    caches, alone = (PromptCaches(lambda: now, output_tokens=lambda: output) for _ in range(2))
    if len(models) > 1:
        settings = {"baseline": models[0], "shadow": True, "compare": "number"} | settings

    async def send(team):
        nonlocal now, output
        for _, request in zip(range(tasks), app(rng), strict=False):
            now, output = now + (gap if evenly else rng.expovariate(1 / gap)), rng.randint(50, 150)
            options = request.pop("options", {})  # such as its site
            alone.use(request | {"model": options.get("agent", models[0])})
            await team.achat(request, user=request.get("user"), **options)
            await asyncio.to_thread(team.flush)

    with FakeProvider(caches.respond) as provider:
        agents, clock = [agent_for(name, provider) for name in models], (lambda: now) if sees_clock else (lambda: START)
        with Team(agents, store=":memory:", seed=seed, clock=clock, **settings) as team:
            asyncio.run(send(team))
            return Played(caches.bill, alone.bill, team.health(), team.sites(), caches.calls)


def agent_for(name, provider, **settings):
    rates = RATES[name]
    price = {"input": rates.input, "output": rates.output, "cached_input": rates.read, "cache_write": rates.write}
    if name.startswith("claude"):
        return Agent(name, model=f"anthropic:{name}", base_url=provider.anthropic_url, price=price, **settings)
    return Agent(name, model=f"openai:{name}", base_url=provider.openai_url, price=price, **settings)
