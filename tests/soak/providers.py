"""Models of both protocols that go wrong as each task's text tells them to, and what they bill for it."""

import random
from collections import defaultdict
from dataclasses import replace

from tests.fakes.provider import Turn

PROTOCOLS = {"gpt": "openai", "claude": "anthropic", "steady": "openai"}  # by agent
SHAKY = ("gpt", "claude")
TIMEOUTS = {"gpt": 2, "claude": 2, "steady": 120}
# Input is all but free and most replies run to their limit, so a reservation has little slack to hide an error in.
PRICE = {"input": 0.01, "output": 10}

# Each fault, and the failure that the log must show for it.
FAULTS = {
    "time-out": (Turn(delay=600), "timeout"),
    "rate-limit": (Turn(status=429, headers={"retry-after-ms": "20"}), "rate_limit"),
    "overload": (Turn(status=503), "outage"),
    "cut-early": (Turn(cut_after=1), "outage"),
    "cut-late": (Turn(cut_after=5), "outage"),
    "error-event": (Turn(cut_after=5, error="Overloaded"), "outage"),
    "not-json": (Turn(body=b"<html>\xff\x00 Bad gateway"), "outage"),
    "wrong-shape": (Turn(body={"choices": 7, "content": 7, "usage": "lots"}), "outage"),
    "no-usage": (Turn(usage=False), None),
}


def agents(fake):
    urls = {"openai": fake.openai_url, "anthropic": fake.anthropic_url}
    return "".join(
        f'[[agents]]\nname = "{name}"\nmodel = "{protocol}:{name}"\nbase_url = "{urls[protocol]}"\n'
        f"timeout = {TIMEOUTS[name]}\nprice = {{ input = {PRICE['input']}, output = {PRICE['output']} }}\n"
        for name, protocol in PROTOCOLS.items()
    )


def dollars(input_tokens, output_tokens):
    return (input_tokens * PRICE["input"] + output_tokens * PRICE["output"]) / 1e6


def respond(request):
    """A task's text is its name, then what each agent is to do, such as `gpt=cut-late` or `steady=wait`."""
    limit = request.body.get("max_tokens") or request.body["max_completion_tokens"]
    chance = random.Random(f"{request.prompt}/{request.model}")
    text = f"After some thought I make it {chance.choice([41, 42, 42])}"
    told = told_in(request.prompt).get(request.model)
    if told is None:
        return Turn(text, output_tokens=chance.randint(limit // 2, limit), delay=chance.random() / 100)
    turn = {"wait": Turn(hold=True), "stall": Turn(hold=True, cut_after=5)}.get(told) or FAULTS[told][0]
    return replace(turn, text=text, output_tokens=limit)


def told_in(text):
    return dict(word.split("=") for word in text.split() if "=" in word)


def bills(fake):
    """Dollars, by a task's text and then by agent."""
    billed = defaultdict(lambda: defaultdict(float))
    for request, *tokens in fake.ledger:
        billed[request.prompt][request.model] += dollars(*tokens)
    return billed
