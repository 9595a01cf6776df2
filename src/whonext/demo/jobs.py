"""The work that comes in: made-up text for each of the shop's prompts, whose right answer is known."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle
from random import Random
from typing import NamedTuple

from whonext.demo.shop import CUSTOMER, MOOD, ORDER

NAMES = ("Anna", "Ben", "Carla", "David", "Emma", "Farid", "Grace", "Hugo", "Ines", "Jack", "Kim", "Lena", "Maya")
GOODS = (
    *("lamp", "kettle", "backpack", "keyboard", "jacket", "blender", "chair", "camera", "tent", "printer", "bicycle"),
    *("radio", "clock", "mirror", "toaster", "helmet", "desk", "rug", "sofa", "watch", "guitar", "suitcase", "heater"),
)
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

OPINIONS = {
    "positive": ("works perfectly", "is excellent value", "was a joy to use", "is beautifully made", "looks great"),
    "negative": ("broke after a day", "is a waste of money", "was a pain to use", "is badly made", "looks awful"),
}
NOTES = (
    "{name} called on {day} about a missing {good}.",
    "On {day}, {name} asked when the {good} would arrive.",
    "{name} wants to return a {good} bought on {day}.",
    "A {good} was delivered late on {day}, and {name} wants a refund.",
)


class Job(NamedTuple):
    prompt: str
    text: str
    answer: str

    def is_right(self, reply: str) -> bool:
        return reply.strip().removesuffix(".").casefold() == self.answer.casefold()


def jobs(seed: int) -> Iterator[Job]:
    """The prompts take turns, without end."""
    random = Random(seed)
    return (write(random) for write in cycle((_mood, _customer, _order)))


def _mood(random: Random) -> Job:
    mood = random.choice(list(OPINIONS))
    review = f"The {random.choice(GOODS)} that I bought on {random.choice(DAYS)} {random.choice(OPINIONS[mood])}."
    return Job(MOOD, review, mood)


def _customer(random: Random) -> Job:
    name = random.choice(NAMES)
    note = random.choice(NOTES).format(name=name, good=random.choice(GOODS), day=random.choice(DAYS))
    return Job(CUSTOMER, note, name)


def _order(random: Random) -> Job:
    number = str(random.randint(1000, 9999))
    sale = f"I paid ${random.randint(20, 99)} for a {random.choice(GOODS)}"
    return Job(ORDER, f"{sale}, and my order number is {number}.", number)
