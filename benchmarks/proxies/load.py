"""Requests to one server, in slices that are bounded in count and in time."""

import asyncio
import json
import random
import time
from contextlib import AsyncExitStack

from benchmarks.proxies import shapes
from benchmarks.proxies.upstream import CHUNKS, WORD
from benchmarks.proxies.wire import CHAT, Connection

QUALITY = {"small": 0.5, "medium": 0.9, "large": 0.6}  # each upstream model's chance of a good rating
PATIENCE = 120  # seconds past a slice's end, after which a server counts as stuck
PROMPT_WORDS = 40

_WORDS = (
    "please explain why the invoice total differs from the order and write a short reply to the customer about "
    "refund delivery account password python function error test database query translate summarise this report"
)


class Client:
    """Sends requests, no two alike, and rates one in `rate_every` of them. Only whole chat completions can be rated."""

    def __init__(self, port, model, rate_every=None, path=CHAT, shape=shapes.short):
        self._port, self._model, self._rate_every, self._path = port, model, rate_every, path
        self._shape = shape
        self._rng, self._words = random.Random(0), _WORDS.split()
        self.sent = self.rated = 0

    def slice(self, concurrency, count, seconds):
        """Each completion's latency, and the time until the last reply, ratings included."""
        return asyncio.run(asyncio.wait_for(self._slice(concurrency, count, seconds), seconds + PATIENCE))

    async def _slice(self, concurrency, count, seconds):
        latencies, last = [], self.sent + count

        async def work(connection):
            while self.sent < last and time.perf_counter() < start + seconds:
                latencies.append(await self._complete(connection))

        async with AsyncExitStack() as stack:
            connections = [await stack.enter_async_context(Connection(self._port)) for _ in range(concurrency)]
            start = time.perf_counter()
            await asyncio.gather(*map(work, connections))
            return latencies, time.perf_counter() - start

    async def _complete(self, connection):
        self.sent = number = self.sent + 1
        prompt = " ".join(self._rng.choices(self._words, k=PROMPT_WORDS))
        request = {"model": self._model, **self._shape(self._path, prompt)}
        start = time.perf_counter()
        body = await connection.fetch("POST", self._path, request)
        latency = time.perf_counter() - start
        if request.get("stream") and body.count(WORD.encode()) != CHUNKS:  # a stream that breaks off is a 200 too
            raise RuntimeError(f"a stream lacked some of its {CHUNKS} words, and ended with {body[-500:]!r}")
        if self._rate_every and number % self._rate_every == 0:
            reply = json.loads(body)
            score = int(self._rng.random() < QUALITY[reply["choices"][0]["message"]["content"]])
            await connection.ask("POST", "/v1/feedback", {"id": reply["id"], "score": score})
            self.rated += 1
        return latency


def get(port, path):
    async def ask():
        async with Connection(port) as connection:
            return await connection.ask("GET", path)

    return asyncio.run(asyncio.wait_for(ask(), PATIENCE))
