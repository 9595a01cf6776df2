"""Models of every protocol that go wrong as each task's text tells them to, and what they bill for it."""

import random
import re
from collections import defaultdict
from dataclasses import replace

from tests.fakes.provider import Turn
from tests.soak.protocols import TOOL

PROTOCOLS = {  # by agent
    "gpt": "openai",
    "claude": "anthropic",
    "codex": "openai-responses",
    "steady": "openai",
    "patient": "anthropic",
    "small": "anthropic",
    "mini": "openai",
    "judge": "openai",
}
SHAKY = ("gpt", "claude", "codex")  # these time out in two seconds
BASELINE = "steady"
TEAM = (*SHAKY, "steady")
# Input is all but free and most replies run to their limit, so a reservation has little slack to hide an error in.
PRICE = {"input": 0.01, "output": 10}
CHEAPER = {"small": 5, "mini": 8, "judge": 20}  # so many times

# Each fault, and the failure that the log must show for it.
FAULTS = {
    "time-out": (Turn(delay=600), "timeout"),
    "rate-limit": (Turn(status=429, headers={"retry-after-ms": "20"}), "rate_limit"),
    "overload": (Turn(status=503), "outage"),
    "cut-early": (Turn(cut_after=1), "outage"),
    "cut-late": (Turn(cut_after=5), "outage"),
    "error-event": (Turn(cut_after=5, error="Overloaded"), "outage"),
    "not-json": (Turn(body=b"<html>\xff\x00 Bad gateway"), "outage"),
    "wrong-shape": (Turn(body={"choices": 7, "content": 7, "output": 7, "usage": "lots"}), "outage"),
    "no-usage": (Turn(usage=False), None),
}


def agents(fake, names, header="[[agents]]"):
    return "".join(
        f'{header}\nname = "{name}"\nmodel = "{PROTOCOLS[name]}:{name}"\n'
        f'base_url = "{fake.anthropic_url if PROTOCOLS[name] == "anthropic" else fake.openai_url}"\n'
        f"timeout = {2 if name in SHAKY else 120}\n"
        f"price = {{ input = {dollars(1e6, 0, name)}, output = {dollars(0, 1e6, name)} }}\n"
        for name in names
    )


def dollars(input_tokens, output_tokens, agent=BASELINE):
    return (input_tokens * PRICE["input"] + output_tokens * PRICE["output"]) / 1e6 / CHEAPER.get(agent, 1)


def respond(request):
    """The last message is a task's name, then what each agent is to do, such as `gpt=cut-late`, or `look` for all."""
    limit = next(filter(None, map(request.body.get, ("max_tokens", "max_completion_tokens", "max_output_tokens"))))
    calls = [(TOOL, {})] * (TOOL in request.prompt.split())
    chance = random.Random(f"{request.prompt}/{request.model}")
    text = f"After some thought I make it {chance.choice([41, 42, 42])}"
    told = told_in(request.prompt).get(request.model)
    if told is None:
        return Turn(text, calls, output_tokens=chance.randint(limit // 2, limit), delay=chance.random() / 100)
    turn = {"wait": Turn(hold=True), "stall": Turn(hold=True, cut_after=5)}.get(told) or FAULTS[told][0]
    return replace(turn, text=text, tool_calls=calls, output_tokens=limit)


def respond_alike(request):
    """All agree, and all but the baseline are brief, so that a cheaper plan can be proven."""
    turn = respond(request)
    tokens = turn.output_tokens if request.model == BASELINE else turn.output_tokens // 10
    return replace(turn, text=turn.text.replace("41", "42"), output_tokens=tokens)


def told_in(text):
    return dict(word.split("=") for word in text.split() if "=" in word)


def name_in(text):
    return re.search(r"task-\d+-\d+", text)[0]


def bills(fake):
    """The dollars of each call, by its task's name and its agent."""
    billed = defaultdict(list)
    for request, *tokens in fake.ledger:
        billed[name_in(request.prompt), request.model].append(dollars(*tokens, request.model))
    return billed
