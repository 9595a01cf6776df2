"""Shadowed teams whose replies are free-form: a help desk's chat, and a tool loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from whonext import Agent, Reply, Team

RULES = (
    "You are the help desk of a shop that sells lamps.\n"
    "Answer from the passage below, and say so if it does not hold the answer.\n"
    "Never promise a refund."
)
LAST_WORDS = "That is the last step."


def chat(number):
    return [
        {"role": "system", "content": f"{RULES}\n\nLamp {number} takes a bulb of {number + 5} watts."},
        {"role": "user", "content": f"My lamp {number} is dark. What can I do?"},
        {"role": "assistant", "content": "You can **A** send it back, or **B** change the bulb."},
        {"role": "user", "content": "Go with B, and show the steps."},
    ]


def steps(name, task):
    """Over 4,000 characters, of which one word tells the agents apart."""
    manner = {"large": "gently", "small": "slowly"}[name]
    listed = "\n".join(f"{at}. Turn screw {at} of the shade until it is **loose**, and keep it." for at in range(1, 81))
    return f"## Changing the bulb\n\nUnplug it {manner}.\n\n{listed}\n\n{LAST_WORDS}"


def team_saying(say, path, **settings):
    """`say(name, task)` gives a text, or a message that calls tools."""

    def agent(name, cost):
        def call(task):
            said = say(name, task)
            if isinstance(said, str):
                return Reply(said, cost=cost)
            return Reply("", cost=cost, raw={"choices": [{"index": 0, "message": said, "finish_reason": "tool_calls"}]})

        return Agent(name, call=call, typical_cost=cost, supports_images=True, supports_tools=True)

    agents = [agent("large", 0.01), agent("small", 0.001)]
    return Team(agents, store=path, baseline="large", shadow=True, seed=0, **settings)


def send(team, messages, site, **request):
    with ThreadPoolExecutor(1) as thread:  # Playwright's event loop runs on the test's own
        result = thread.submit(asyncio.run, team.achat({"messages": messages, **request}, site=site)).result()
    team.flush()
    return result


def waiting(path, say=steps, conversation=chat, sites=("help",)):
    """A team with a few pairs to rate at each site."""
    team = team_saying(say, path, judge=lambda task, reply: 1.0, rollout={"margins": [0.05]})
    for site in sites:
        for number in range(300):
            send(team, conversation(number), site)
            if len(team.review(4, site=site)) == 4:
                break
    return team
