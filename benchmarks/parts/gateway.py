"""Our gateway beside LiteLLM, Switchyard and a bare relay, before one instant upstream: latency, CPU and memory."""

import os
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.bench import Section
from benchmarks.page import table
from benchmarks.proxies import servers, shapes
from benchmarks.proxies.load import PROMPT_WORDS, Client, get
from benchmarks.proxies.process import Server
from benchmarks.proxies.upstream import CHUNKS
from benchmarks.proxies.wire import CHAT, MESSAGES, RESPONSES

CONCURRENCY = 32
LOADS = {  # one request in so many is rated, and the path
    "every request rated": (1, CHAT),
    "one in ten rated": (10, CHAT),
    "none rated": (None, CHAT),
    "Messages API, none rated": (None, MESSAGES),
    "Responses API, none rated": (None, RESPONSES),
}
SHAPES = {  # the path, and the target for our CPU as a ratio to the relay's
    "Short": (shapes.short, CHAT, 2.5),
    f"A stream of {CHUNKS} chunks": (shapes.stream, CHAT, 1.0),
    "That stream, as Messages": (shapes.stream, MESSAGES, 1.3),
    f"A 400 kB conversation with {shapes.TOOLS} tools": (shapes.conversation, CHAT, 1.4),
    "That conversation, as Messages": (shapes.conversation, MESSAGES, 1.6),
}
SHAPE_CONCURRENCY = 8  # LiteLLM takes many seconds over 32 streams
RELAY, OURS = "Bare relay", "whonext"
LITELLM, SWITCHYARD = f"LiteLLM {servers.LITELLM_VERSION}", f"Switchyard {servers.SWITCHYARD_VERSION}"
PEERS = {LITELLM: servers.litellm, SWITCHYARD: servers.switchyard}  # a quick run leaves them out
TARGETS = {LITELLM: ["Target, every request rated", "0.100 or less", "10 or more", "0.50 or less"]}
SLICE_SECONDS = 1.0
PAUSE = 0.1  # seconds after a slice, so that work left over from it doesn't fall in another server's

METHOD = """\
Each gateway is one process with default settings, before three models on an instant loopback upstream. whonext logs to
SQLite and learns. The peers pick at random and store nothing. Switchyard is multithreaded Rust, and checks no key.
Prompts are {words} words, all different, and not streamed. The servers take {rounds} turns each.

- **Added latency** is the median at concurrency 1, less the upstream's own {direct:.2f} ms. It leaves out ratings.
- **Requests a second** counts completions at concurrency {concurrency}. Each rating is a further request within that
  time. The upstream alone serves {ceiling:,.0f}.
- **Memory** is the resident size after the load.
- **Messages** and **Responses** requests are translated to chat completions and back.

Every response was a 200, and whonext logged all {requests:,} requests and {ratings:,} ratings. The final load average
was {load:.1f}. Only ratios carry over to other machines."""

SHAPES_METHOD = """\
The next table gives CPU ms a request, unrated, at concurrency {concurrency}. The bare relay is aiohttp and `json`. It
only parses and forwards, so it gets each Messages request as a chat completion. Conversations differ in their last
tool result."""


@dataclass
class Contender:
    name: str
    server: Server
    client: Client
    latencies: list[float] = field(default_factory=list)  # at concurrency 1; the rest are at full concurrency
    requests: int = 0
    upstream_calls: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    megabytes: float = 0.0

    @property
    def rate(self):
        return self.requests / self.seconds

    @property
    def cpu_ms(self):
        return 1000 * self.cpu_seconds / self.requests

    def added_ms(self, direct):
        return 1000 * (median(self.latencies) - median(direct.latencies))

    def take_turn(self, upstream, alone, together):
        self.latencies += self.client.slice(1, alone, SLICE_SECONDS)[0]
        self.bear_load(upstream, CONCURRENCY, together)

    def bear_load(self, upstream, concurrency, count):
        calls, before = get(upstream.port, "/"), self.server.usage()
        latencies, seconds = self.client.slice(concurrency, count, SLICE_SECONDS)
        time.sleep(PAUSE)
        after = self.server.usage()
        self.requests += len(latencies)
        self.upstream_calls += get(upstream.port, "/") - calls
        self.seconds += seconds
        self.cpu_seconds += after.cpu_seconds - before.cpu_seconds
        self.megabytes = after.megabytes


def measure(bench):
    rounds, warm_up, alone, together = (1, 5, 5, 40) if bench.quick else (10, 200, 40, 2000)
    with tempfile.TemporaryDirectory() as temporary:

        def folder(name):
            (path := Path(temporary) / name).mkdir(exist_ok=True)
            return path

        with ExitStack() as stack:
            upstream = stack.enter_context(servers.upstream(folder("upstream")))
            direct, ours, peers = Contender("upstream", upstream, Client(upstream.port, "small")), [], []
            for name, start in () if bench.quick else PEERS.items():
                server = stack.enter_context(start(folder(name), upstream.port, bench.cache))
                peers.append(Contender(name, server, Client(server.port, servers.MODEL)))
            for load, (every, path) in LOADS.items():
                name = f"whonext, {load}"
                server = stack.enter_context(servers.whonext(folder(name), upstream.port))
                ours.append(Contender(name, server, Client(server.port, servers.MODEL, every, path)))
            everyone = [direct, *peers, *ours]
            for each in everyone:
                each.client.slice(CONCURRENCY, warm_up, 30 * SLICE_SECONDS)
            for each in everyone * rounds:
                each.take_turn(upstream, alone, together)
            gateways = {
                RELAY: stack.enter_context(servers.relay(folder(RELAY), upstream.port)),
                **{peer.name: peer.server for peer in peers},
                OURS: stack.enter_context(servers.whonext(folder(OURS), upstream.port)),
            }
            by_shape = {
                name: _compare(bench, upstream, gateways, shape, path) for name, (shape, path, _) in SHAPES.items()
            }
        for each in ours:
            servers.check_log(folder(each.name), each.client.sent, each.client.rated)
        servers.check_log(folder(OURS), sum(row[OURS].client.sent for row in by_shape.values()), 0)
    method = METHOD.format(
        words=PROMPT_WORDS,
        rounds=rounds,
        direct=1000 * median(direct.latencies),
        concurrency=CONCURRENCY,
        ceiling=direct.rate,
        load=os.getloadavg()[0],
        requests=sum(each.client.sent for each in ours),
        ratings=sum(each.client.rated for each in ours),
    )
    tables = [_figures([*peers, *ours], direct), *(_ratios(ours, peer, direct) for peer in peers)]
    shapes_method = SHAPES_METHOD.format(concurrency=SHAPE_CONCURRENCY)
    return Section("Gateway", "simulated", [*tables, method, shapes_method, _cpu(by_shape, gateways)])


def _compare(bench, upstream, gateways, shape, path):
    """Each gateway, by name, after its turns at requests of one shape."""
    rounds, warm_up, count = (1, 2, 8) if bench.quick else (5, 200, 2000)
    contenders = {}
    for name, server in gateways.items():
        client = Client(server.port, servers.MODEL, path=CHAT if name == RELAY else path, shape=shape)
        client.slice(SHAPE_CONCURRENCY, warm_up, SLICE_SECONDS)
        contenders[name] = Contender(name, server, client)
    for each in [*contenders.values()] * rounds:
        each.bear_load(upstream, SHAPE_CONCURRENCY, count)
    return contenders


def _cpu(by_shape, names):
    rows = []
    for name, (_, _, target) in SHAPES.items():
        row = by_shape[name]
        times = [f"{each.cpu_ms:.2f}" if each.megabytes else "n/a" for each in row.values()]
        ratio = f"{row[OURS].cpu_ms / row[RELAY].cpu_ms:.2f}" if row[RELAY].cpu_seconds else "n/a"
        rows.append([name, *times, ratio, f"{target:.1f} or less"])
    return table(["Request", *names, "Ratio to the relay", "Target"], rows)


def _figures(contenders, direct):
    headings = ["Added latency, ms", "Requests a second", "CPU, ms a request", "Memory, MB", "Upstream calls a request"]
    rows = [
        [
            each.name,
            f"{each.added_ms(direct):.2f}",
            f"{each.rate:,.0f}",
            f"{each.cpu_ms:.2f}" if each.megabytes else "n/a",
            f"{each.megabytes:.0f}" if each.megabytes else "n/a",
            f"{each.upstream_calls / each.requests:.2f}",
        ]
        for each in contenders
    ]
    return table(["Gateway", *headings], rows)


def _ratios(ours, peer, direct):
    rows = [
        [
            each.name,
            f"{each.added_ms(direct) / peer.added_ms(direct):.3f}",
            f"{each.rate / peer.rate:.2f}",
            f"{each.megabytes / peer.megabytes:.2f}" if peer.megabytes else "n/a",
        ]
        for each in ours
        if "API" not in each.name  # the first table compares those with chat completions
    ]
    targets = [TARGETS[peer.name]] if peer.name in TARGETS else []
    return table([f"As a ratio to {peer.name}", "Added latency", "Requests a second", "Memory"], rows + targets)
