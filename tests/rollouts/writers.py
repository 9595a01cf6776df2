"""A simulated app of free-form replies or tool loops. Each reply says in its own text what people would give it."""

import asyncio
import itertools
import json
import os
import random
import re
from collections import Counter

from tests.sites.apps import tools
from tests.stage import Clock
from whonext import Agent, Reply, Team

COSTS = {"large": 0.01, "medium": 0.002, "small": 0.0005}
TOOLS = tools("find", "pay")


def essay(name, number, quality=1.0):
    return f"Here is what {name} has to say about case {number}, at some length. It is worth {quality} of a point."


def quality_of(text):
    return float(found[1]) if (found := re.search(r"worth ([\d.]+) of", text)) else float("wrong" not in text)


def usually(quality, otherwise=0.75, chance=0.1):
    def write(name, number, results):
        return essay(name, number, otherwise if random.Random(f"{name}/{number}").random() < chance else quality)

    return write


GOOD, FLAWLESS = usually(1.0), usually(1.0, chance=0)


def looping(rounds=2, final=FLAWLESS, arguments=lambda name, number, results: number):
    def write(name, number, results):
        if results >= rounds:
            return final(name, number, results)
        given = json.dumps({"case": arguments(name, number, results)})
        function = {"name": ("find", "pay")[results % 2], "arguments": given}
        return {"tool_calls": [{"id": os.urandom(8).hex(), "type": "function", "function": function}]}

    return write


class App:
    """`writers` is by agent: functions of its name, the case's number and the tool results so far."""

    def __init__(self, writers, *, offers_tools=False, **settings):
        self.writers, self.offered, self.clock = writers, {"tools": TOOLS} if offers_tools else {}, Clock()
        self.asked, self.cases, self.ratings = [], 0, 0
        self.settings = {"store": ":memory:", "baseline": "large", "shadow": True, "seed": 0, "clock": self.clock}
        self.settings |= settings
        self.team = self.open()

    def open(self):
        return Team([self._agent(name) for name in self.writers], **self.settings)

    def _agent(self, name):
        def call(task):
            messages = task.request["messages"]
            self.asked.append((name, messages))
            said = self.writers[name](name, int(task.text.split()[-1]), sum(x["role"] == "tool" for x in messages))
            message = {"role": "assistant", "content": None} | ({"content": said} if isinstance(said, str) else said)
            raw = {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}
            return Reply(message["content"] or "", cost=COSTS[name], raw=raw)

        costs = {"typical_cost": COSTS[name], "max_cost": COSTS[name]}
        return Agent(name, call=call, **costs, timeout=None, supports_tools=True)

    @property
    def calls(self):
        return Counter(name for name, _ in self.asked)

    @property
    def share(self):
        return self.team.releases.current()["share"]

    @property
    def evidence(self):
        return self.team.releases.current()["evidence"]

    @property
    def cause(self):
        return self.evidence["status"]["cause"]

    def begin(self):
        self.cases += 1
        return [{"role": "user", "content": f"Please see to case {self.cases}"}]

    def send(self, messages, team=None, *, flush=True, **options):
        """Adds the reply to the messages, with the result of any call."""
        team = team or self.team
        result = asyncio.run(team.achat({"messages": [*messages], **self.offered}, **{"site": "desk"} | options))
        if flush:
            team.flush()
        messages.append(message := result.raw["choices"][0]["message"])
        for call in message.get("tool_calls", ()):
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"From {result.agent}."})
        return result

    def finish(self, messages, **options):
        results = [self.send(messages, **options)]
        while messages[-1]["role"] == "tool":
            results.append(self.send(messages, **options))
        return results

    def play(self, cases, *, rate=0, until=None, **options):
        """Gives each case's results. So many items are rated after each."""
        played = []
        while len(played) < cases and not (until and until()):
            played.append(self.finish(self.begin(), **options))
            self.rate(rate)
        return played

    def _next(self):
        return next(iter(self.team.review(1)), None)

    def rate(self, most, skip=None):
        for _ in range(most):
            if (
                item := next(itertools.filterfalse(skip, self.team.review(500)), None) if skip else self._next()
            ) is None:
                return
            self.ratings += 1
            for reply in item.replies:
                self.team.feedback(item.id, quality_of(reply.text), step=reply.step, source="person")
