"""Made-up words, as prompts and messages."""

import random
import string


def prose(rng, sentences):
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(200)]
    return " ".join(" ".join(rng.choices(words, k=16)).capitalize() + "." for _ in range(sentences))


def chat(system, user, *later):
    return [{"role": "system", "content": system}, {"role": "user", "content": user}, *later]


PROMPTS = [prose(random.Random(number), 3) for number in range(200)]
