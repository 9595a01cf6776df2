"""Fifteen SARSA agents in three roles work through a simulated backlog. Each role shares its replay.

    python examples/sarsa_backlog.py [--tickets N] [--store FILE]

Nothing real is built: the tickets, their flaws and the rewards are made up below. A ticket goes to a developer, a
reviewer and a tester. Each decides, step by step, which technique to spend an hour on and when to hand the ticket on.
They aren't told which technique suits which kind of ticket, or how many flaws are left.
"""

import argparse
import random
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from whonext import Chooser

KINDS = ("bug", "feature", "migration")
TECHNIQUES = {  # each suits the kind in the same position
    "developer": ("reproduce", "prototype", "dry-run"),
    "reviewer": ("trace-cause", "check-design", "check-rollback"),
    "tester": ("regression", "exploratory", "restore-backup"),
}
HAND_ON = "hand-on"
AGENTS_PER_ROLE = 5
SUITED, UNSUITED = 0.9, 0.1  # the chance that a technique removes each flaw
HOUR, DELIVERED, FLAW = -1.0, 5.0, -3.0  # rewards

POLICY = {
    "name": "sarsa",
    "step": 0.1,
    "epsilon": 0.3,
    "epsilon_decay": 0.95,
    "epsilon_min": 0.02,
    "replay": {"size": 10_000, "batch": 32, "shared": True},
    "roles": {"reviewer": {"schedule": "reward"}, "tester": {"bonus": 1.0}},
}


def work(agent, role, ticket, rng, **options):
    """One agent's episode on one ticket. Returns what it earned, and its actions."""
    flaws, used, last = ticket["size"], [], None
    while True:
        state = {**ticket, "role": role, "used": "+".join(sorted(used)) or "nothing"}
        offered = [*(each for each in TECHNIQUES[role] if each not in used), HAND_ON]
        choice = agent.choose(state, after=last, actions=offered, **options)
        if choice.action == HAND_ON:
            reward = DELIVERED + FLAW * flaws
            agent.feedback(choice.id, reward=reward)
            return HOUR * len(used) + reward, used
        suited = TECHNIQUES[role].index(choice.action) == KINDS.index(ticket["kind"])
        flaws = sum(rng.random() >= (SUITED if suited else UNSUITED) for _ in range(flaws))
        agent.feedback(choice.id, reward=HOUR, done=False)
        used, last = [*used, choice.action], choice.id


def simulate(tickets, store, policy=POLICY, seed=0):
    """The mean reward on each ticket, and what one agent of each role ends up doing with each kind."""
    rng, rewards = random.Random(seed), []
    with ExitStack() as stack:
        staff = {role: [] for role in TECHNIQUES}
        for role, techniques in TECHNIQUES.items():
            for number in range(1, AGENTS_PER_ROLE + 1):
                settings = {"store": store, "group": role, "policy": policy, "seed": rng.getrandbits(32)}
                staff[role].append(stack.enter_context(Chooser(f"{role}-{number}", [*techniques, HAND_ON], **settings)))
        for _ in range(tickets):
            ticket = {"kind": rng.choice(KINDS), "size": rng.randint(1, 3)}
            rewards.append(fmean(work(rng.choice(agents), role, ticket, rng)[0] for role, agents in staff.items()))
        habits = {
            (role, kind): work(agents[0], role, {"kind": kind, "size": 2}, rng, explore=False, learn=False)[1]
            for role, agents in staff.items()
            for kind in KINDS
        }
    return rewards, habits


def main():
    parser = argparse.ArgumentParser(description="Fifteen SARSA agents on a simulated backlog.")
    parser.add_argument("--tickets", type=int, default=600)
    parser.add_argument("--store", help="keep the log here, for `whonext table --store` (default: a temporary file)")
    given = parser.parse_args()
    if given.tickets < 1:
        parser.error("--tickets must be at least 1")
    print(f"A simulated backlog of {given.tickets:,} tickets, and {AGENTS_PER_ROLE * len(TECHNIQUES)} agents.\n")
    with TemporaryDirectory() as folder:
        rewards, habits = simulate(given.tickets, given.store or Path(folder) / "backlog.db")
    stretch = max(1, given.tickets // 6)
    for start in range(0, given.tickets, stretch):
        part = rewards[start : start + stretch]
        print(f"Tickets {start + 1:>5,} to {start + len(part):>5,}: mean reward {fmean(part):+.2f}")
    best = DELIVERED + HOUR + FLAW * (1 - SUITED) * 2  # a ticket has two flaws on average
    print(f"The best possible is {best:+.2f}.\n\nWhat they do with a ticket of size 2:")
    for (role, kind), used in habits.items():
        print(f"  {role:<10} {kind:<10} {', '.join([*used, HAND_ON])}")


if __name__ == "__main__":
    main()
