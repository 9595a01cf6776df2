"""The five prompts whose questions, replies and scores are made up."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.rating import ScoredReply
from benchmarks.support_app.jobs import BASELINE, PRICES, Job, chat

TOPICS = ("billing", "shipping", "returns", "access", "stock", "privacy")
WORDS = (*TOPICS, "basket", "courier", "receipt", "coupon", "package", "balance", "profile", "repair")
ARTICLES = 200  # in the help centre

SHARED_DIFFICULTY = 0.95  # the chance that a model finds a job as hard as the others do
JUDGE_MISSES = 0.2  # of wrong replies
LOOKS_RIGHT, LOOKS_WRONG, JUDGE_NOISE = 0.85, 0.3, 0.05
JUDGE_BIAS = 0.03  # in favour of the cheaper models

DESK = "You are an online shop's support agent. Look things up with your tools before acting, and keep replies short."
TICKET = {
    "type": "object",
    "properties": {
        "topic": {"type": "string", "enum": TOPICS},
        "urgent": {"type": "boolean"},
        "summary": {"type": "string"},
    },
}


def prose(rng, words):
    return " ".join(rng.choices(WORDS, k=words)).capitalize() + "."


@dataclass(frozen=True)
class SimulatedPrompt:
    site: str
    count: int  # of jobs
    tokens: int
    skills: tuple[float, ...]  # each model's chance of being right, in the order of PRICES
    request: Callable  # of a random generator and the customer's message
    reply: Callable  # of a random generator and a fact, which is a number
    tools: tuple[str, ...] = ()

    def jobs(self):
        rng = random.Random(self.site)
        return [self._job(rng, number) for number in range(self.count)]

    def _job(self, rng, number):
        request = self.request(rng, f"Message {self.site[:2]}-{number}. {prose(rng, 20)}")
        if self.tools:
            request["tools"] = [_tool(name) for name in self.tools]
        difficulty, replies = rng.random(), {}
        for model, skill in zip(PRICES, self.skills, strict=True):
            is_right = skill > (difficulty if rng.random() < SHARED_DIFFICULTY else rng.random())
            text = self.reply(rng, number if is_right else number + 1)
            replies[model] = ScoredReply(text, float(is_right), _verdict(rng, model, is_right))
        return Job(self.site, request, replies, self.tokens, self.tools)


def _verdict(rng, model, is_right):
    looks = LOOKS_RIGHT if is_right or rng.random() < JUDGE_MISSES else LOOKS_WRONG
    bias = 0.0 if model == BASELINE else JUDGE_BIAS
    return min(max(rng.gauss(looks + bias, JUDGE_NOISE), 0.0), 1.0)


def _tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {}}}}


def _ask_intent(rng, message):
    return chat(f"Which team should get this message? Name only one of: {', '.join(TOPICS)}.", message)


def _ask_ticket(rng, message):
    shape = {"type": "json_schema", "json_schema": {"name": "ticket", "schema": TICKET}}
    return chat("Turn the customer's message into a ticket.", message) | {"response_format": shape}


def _ask_help(rng, message):
    articles = [prose(random.Random(number), 60) for number in rng.sample(range(ARTICLES), 4)]
    rules = f"The date is June {rng.randint(1, 28)}. Help the customer, using nothing but the articles that follow."
    return chat("\n".join([rules, *articles]), message) | {"stream": True}


def _ask_order(rng, message):
    return chat(f"{DESK} Your job is to say when an order will arrive.", message)


def _ask_refund(rng, message):
    return chat(f"{DESK} Your job is to grant or refuse refunds, as the rules require.", message)


def _topic(rng, fact):
    return TOPICS[fact % len(TOPICS)]


def _ticket(rng, fact):
    return json.dumps({"topic": _topic(rng, fact), "urgent": fact % 2 == 0, "summary": prose(rng, 14)})


def _letter(rng, fact):
    return f"{prose(rng, 25)} Please quote case C{fact}. {prose(rng, 25)}"


PROMPTS = (
    SimulatedPrompt("intent", 1200, 400, (0.95, 0.95, 0.95), _ask_intent, _topic),
    SimulatedPrompt("tickets", 1000, 1500, (0.93, 0.93, 0.93), _ask_ticket, _ticket),
    SimulatedPrompt("help", 900, 1700, (0.92, 0.80, 0.74), _ask_help, _letter),
    SimulatedPrompt("orders", 900, 750, (0.92, 0.92, 0.60), _ask_order, _letter, ("find_order", "track_order")),
    SimulatedPrompt(
        "refunds", 500, 500, (0.90, 0.60, 0.40), _ask_refund, _letter, ("find_order", "read_rules", "pay_back")
    ),
)
