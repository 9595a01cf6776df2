"""Sound input with one thing wrong in it. That reaches deeper into a parser than random bytes do."""

import copy
import random
from contextlib import contextmanager

from whonext.core.errors import WhonextError

ODD_NUMBERS = [0, -1, 0.5, 2**63, 10**400, 1e308, float("inf"), float("nan")]
ODD_TEXTS = ["", " ", "x", "\0", "\ud800", "é\n", "~no-such-user/x", "${", "9" * 5000]
ODD_VALUES = [None, True, *ODD_NUMBERS, *ODD_TEXTS, [], [None], [[]], ["x"], {}, {"": None}, {"type": []}]
ODD_BYTES = [b"", b"\0", b"\xff", b"\r", b"\n", b'"', b",", b"-", b"%", b"\\", b"e999", b"9" * 5000, b"[" * 5000]
_GONE = object()


def damaged(sample, most=300):
    """Copies of JSON-like data, each with one value replaced or one key gone. A seeded sample, if there are more."""
    changes = [(place, odd) for place in _places(sample, ()) for odd in [*ODD_VALUES, _GONE]]
    for place, odd in random.Random(0).sample(changes, min(most, len(changes))):
        parent = holder = [copy.deepcopy(sample)]
        *path, last = 0, *place
        for key in path:
            parent = parent[key]
        if odd is _GONE:
            del parent[last]
        else:
            parent[last] = copy.deepcopy(odd)
        yield from holder


def scrambled(sample, most=150):
    """Copies of bytes or text, each with a short stretch replaced."""
    rng, data = random.Random(0), sample.encode() if isinstance(sample, str) else sample
    for _ in range(most):
        start = rng.randrange(len(data) + 1)
        odd = rng.choice([rng.choice(ODD_BYTES), bytes([rng.choice(data)])])
        changed = data[:start] + odd + data[start + rng.choice([0, 1, 3, len(data)]) :]
        yield changed.decode(errors="surrogateescape") if isinstance(sample, str) else changed


def _places(value, place):
    yield place
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, inner in inside:
        yield from _places(inner, (*place, key))


@contextmanager
def read_or_refused(given, naming="", errors=WhonextError):
    """Lets only our own error out of the parser, and only with a message."""
    try:
        yield
    except errors as error:
        message = str(error)
    except Exception as error:
        error.add_note(f"given {given!a:.1500}")
        raise
    else:
        return
    assert message
    assert naming in message
