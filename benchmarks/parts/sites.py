"""How well call sites are found in a real app's requests, and what finding them costs the gateway."""

import asyncio
import gzip
import json
import random
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.prose import PROMPTS, chat, prose
from benchmarks.proxies import servers
from benchmarks.proxies.wire import CHAT
from benchmarks.support_app.client import Client
from whonext import Agent, Team

FINDING = """\
The requests are the {count:,} phase openings in ChatDev's recorded runs (OpenBMB, CC BY-NC 4.0), on which the
finder was tuned. Over the second half, **pure** is the share whose found site is mostly their true site's.
**Together** is the share in their true site's largest found site. {strays:.0%} were unrecognised, and are grouped
by their nearest site."""

SHADOWED = 'baseline = "large"\nshadow = { budget = 0 }'
COST = """\
Two gateways get the same simulated requests by turns, before an instant upstream. One is told each site, and the
other finds it. The first third of the requests is left out, and shadowing has no budget. Most of the last row is
the embedding of requests with no site. Runs can differ by over ten points."""


def measure(bench):
    with gzip.open(bench.data / "sites" / "chatdev" / "requests.jsonl.gz", "rt") as file:
        rows = [json.loads(line) for line in file]
    half = len(rows) // 2
    true, found = [row["site"] for row in rows[half:]], asyncio.run(_sites_of(rows))[half:]
    figures = [
        ["whonext", f"{_in_largest(found, true):.1%}", f"{_in_largest(true, found):.1%}"],
        ["Target", "98%", "88%"],
    ]
    strays = sum(name.startswith("unrecognised") for name in found) / len(found)
    turns = 1 if bench.quick else 20
    costs = [
        [name, *(cell for mode in ("", SHADOWED) for cell in _cpu(make, mode, turns, 2 if bench.quick else size))]
        for name, (make, size) in LOADS.items()
    ]
    headings = ["Requests", "CPU with the site named, ms", "Added by finding it", "The same with shadowing", "Added"]
    blocks = [
        table(["ChatDev", "Pure", "Together"], figures),
        FINDING.format(count=len(rows), strays=strays),
        table(headings, [*costs, ["Target", "", "10%", "", "10%"]]),
        COST,
    ]
    return Section("Finding call sites", "simulated", blocks)


async def _sites_of(rows):
    with Team([Agent("any", call=lambda task: "Done.")], store=":memory:") as team:
        return [(await team.achat({"messages": row["messages"]})).site for row in rows]


def _in_largest(groups, parts):
    sizes = Counter(zip(groups, parts, strict=True))
    return sum({group: size for (group, _), size in reversed(sizes.most_common())}.values()) / len(groups)


TRUE_SITES = {prompt: f"site {number}" for number, prompt in enumerate(PROMPTS)}
PASSAGES = [prose(random.Random(-number), 5) for number in range(1, 2000)]


def _conversation(rng):
    turns = [
        {"role": role, "content": " ".join(rng.sample(PASSAGES, 10))}
        for _ in range(38)
        for role in ("assistant", "user")
    ]
    return chat(" ".join(PASSAGES[:40]), prose(rng, 3), *turns)


LOADS = {  # how to make one, and how many there are to a turn
    "Short, 8 prompts": (lambda rng: chat(rng.choice(PROMPTS[:8]), prose(rng, 2)), 200),
    "Short, 200 prompts": (lambda rng: chat(rng.choice(PROMPTS), prose(rng, 2)), 200),
    "2 kB of passages in the system prompt": (
        lambda rng: chat("\n".join([PROMPTS[0], *rng.sample(PASSAGES, 4)]), prose(rng, 1)),
        200,
    ),
    "400 kB of passages in it": (
        lambda rng: chat("\n".join([PROMPTS[0], *rng.sample(PASSAGES, 830)]), prose(rng, 1)),
        40,
    ),
    "A 400 kB conversation": (_conversation, 40),
    "No two system prompts alike": (lambda rng: chat(prose(rng, 3), prose(rng, 2)), 200),
}


def _cpu(make, settings, turns, size):
    rng, seconds = random.Random(0), [0.0, 0.0]
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folders = [Path(tempfile.mkdtemp(dir=temporary)) for _ in range(3)]
        upstream = stack.enter_context(servers.upstream(folders[2]))
        gateways = [
            stack.enter_context(servers.whonext(folder, upstream.port, settings=settings)) for folder in folders[:2]
        ]
        for turn, count in enumerate([size * turns // 2, *[size] * turns]):
            requests = [make(rng) for _ in range(count)]
            for at in range(2):
                before = gateways[at].usage().cpu_seconds
                _send(gateways[at].port, requests, named=not at)
                seconds[at] += gateways[at].usage().cpu_seconds - before if turn else 0.0
    named, found = (1000 * each / (turns * size) for each in seconds)
    return f"{named:.2f}", f"{found / named - 1:.0%}" if named else "n/a"


def _send(port, requests, *, named):
    with closing(Client(port)) as client:
        for messages in requests:
            site = {"x-whonext-site": TRUE_SITES.get(messages[0]["content"], "other")} if named else {}
            client.ask("POST", CHAT, {"model": servers.MODEL, "messages": messages}, site)
