"""A scriptable model server on loopback, which speaks OpenAI's and Anthropic's formats, streamed or not.

    with FakeProvider() as fake:
        model = open_model("openai:small", base_url=fake.openai_url, price={"input": 1, "output": 2})
        fake.script(Turn(status=429, headers={"Retry-After": "3"}), Turn("It is 42."))  # the next two replies
        fake.respond = lambda request: Turn(f"{request.model} heard {request.prompt}")  # all after those
        ...
        fake.requests, fake.input_tokens, fake.output_tokens
        fake.wait_for(lambda: fake.hang_ups == 1)

`Turn` (in replies.py) says what to answer and which fault to inject; a plain string stands for `Turn(text)`.
One word is one token. The server has its own thread, so it serves sync and async tests, and other processes.
`respond` runs on that thread and must not block: use `Turn(delay=...)`, or `Turn(hold=True)` and `release()`.
"""

from __future__ import annotations

import asyncio
import json
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from aiohttp import web

from tests.fakes import conversation_rules, model_rules
from tests.fakes.messages_rules import MessagesRules
from tests.fakes.replies import AnthropicReply, Json, OpenAIReply, Turn
from tests.fakes.responses import ResponsesReply, responses_refusal

__all__ = ["FakeProvider", "Request", "Turn"]


@dataclass(frozen=True)
class Request:
    path: str  # with the query
    headers: Mapping[str, str]  # names in any case
    body: Json
    port: int  # the client's, which tells connections apart

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def prompt(self) -> str:
        """The text of the last message."""
        return " ".join(_texts(self._conversation[-1:]))

    @property
    def tokens(self) -> int:
        system = self.body.get("system") or self.body.get("instructions")
        return max(1, sum(len(text.split()) for text in _texts([system, self._conversation])))

    @property
    def _conversation(self) -> list[Any]:
        given = self.body.get("messages", self.body.get("input"))
        return given if isinstance(given, list) else [given]


class Bill(NamedTuple):
    request: Request
    input_tokens: int
    output_tokens: int


def _texts(content: Any) -> list[str]:
    if isinstance(content, list):
        return [text for part in content for text in _texts(part)]
    if isinstance(content, dict):
        return _texts(content.get("text") or content.get("content") or content.get("output"))
    return [content] if isinstance(content, str) else []


class FakeProvider:
    def __init__(self, respond: Callable[[Request], Turn | str] = lambda _request: Turn()) -> None:
        self.respond = respond
        self.requests: list[Request] = []
        self.input_tokens = 0  # of every request that was not refused with a status
        self.output_tokens = 0
        self.ledger: list[Bill] = []  # the same, call by call
        self.hang_ups = 0  # replies that the client left before their end
        self.messages = MessagesRules()
        self.in_flight = 0
        self.most_in_flight = 0
        self._script: deque[Turn | str] = deque()
        self._changed = threading.Condition()
        self._released = asyncio.Event()

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_error: object) -> None:
        self.release()
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def script(self, *turns: Turn | str) -> None:
        """Queue replies, one for each request to come."""
        self._script.extend(turns)

    def release(self) -> None:
        """Let held turns go on, now and later."""
        self._loop.call_soon_threadsafe(self._released.set)

    def hold_again(self) -> None:
        """Undo `release` for the turns to come."""
        self._loop.call_soon_threadsafe(self._released.clear)

    def wait_for(self, condition: Callable[[], object], timeout: float = 30) -> None:
        """Block until the condition holds. From async code, call it through `asyncio.to_thread`."""
        with self._changed:
            assert self._changed.wait_for(condition, timeout), "the fake provider never saw what was awaited"

    async def _start(self) -> None:
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/chat/completions", self._handle)
        app.router.add_post("/v1/messages", self._handle)
        app.router.add_post("/v1/responses", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.anthropic_url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.openai_url = f"{self.anthropic_url}/v1"

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        assert http.transport is not None
        port = http.transport.get_extra_info("peername")[1]
        request = Request(http.path_qs, http.headers, await http.json(), port)
        with self._changed:
            self.requests.append(request)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            self._changed.notify_all()
        try:
            if refusal := model_rules.refusal(http.path, request.body):
                return await self._answer(http, request, refusal)
            if refusal := conversation_rules.refusal(http.path, request.body):
                return await self._answer(http, request, refusal)
            if why := responses_refusal(http.path, request.body):
                return await self._answer(http, request, Turn(status=400, error=why))
            if http.path == "/v1/messages" and (refusal := self.messages.refusal(http.headers, request.body)):
                return await self._answer(http, request, refusal)
            turn = self._script.popleft() if self._script else self.respond(request)
            return await self._answer(http, request, Turn(turn) if isinstance(turn, str) else turn)
        except (asyncio.CancelledError, ConnectionError):
            self.hang_ups += 1
            raise asyncio.CancelledError from None
        finally:
            with self._changed:
                self.in_flight -= 1
                self._changed.notify_all()

    async def _answer(self, http: web.Request, request: Request, turn: Turn) -> web.StreamResponse:
        if http.path == "/v1/messages" and turn.status == 200:
            turn = self.messages.answered(turn, request.body, request.tokens, len(self.requests))
        if turn.status == 200 and conversation_rules.only_warms(request.body):
            turn = replace(turn, text="", tool_calls=(), thinking="")
        wire = {"/v1/messages": AnthropicReply, "/v1/responses": ResponsesReply}.get(http.path, OpenAIReply)
        reply = wire(turn, request.body, request.tokens, len(self.requests))
        if turn.status == 200:
            self.input_tokens += reply.input_tokens
            self.output_tokens += reply.output_tokens
            self.ledger.append(Bill(request, reply.input_tokens, reply.output_tokens))
        await asyncio.sleep(turn.delay)
        streams = turn.status == 200 and turn.body is None and request.body.get("stream")
        if turn.hold and not (streams and turn.cut_after is not None):
            await self._released.wait()
        if streams:
            return await self._stream(http, turn, reply)
        body = turn.body
        if body is None:
            body = reply.whole() if turn.status == 200 else reply.error(turn.status, turn.error or "Scripted fault")
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        if turn.cut_after is None:
            return web.Response(status=turn.status, headers=turn.headers, body=data, content_type="application/json")
        response = web.StreamResponse(status=turn.status, headers={"Content-Length": str(len(data))})
        await response.prepare(http)
        await response.write(data[: len(data) // 2])
        return _cut(http, response)

    async def _stream(self, http: web.Request, turn: Turn, reply: OpenAIReply | AnthropicReply) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", **turn.headers})
        await response.prepare(http)
        events = reply.events()
        for event in events[: turn.cut_after]:
            await response.write(event)
        if turn.cut_after is None:
            return response
        if turn.hold:
            await self._released.wait()
            await response.write(b"".join(events[turn.cut_after :]))
        elif turn.error:
            await response.write(reply.error_event(turn.error))
        else:
            return _cut(http, response)
        return response


def _cut(http: web.Request, response: web.StreamResponse) -> web.StreamResponse:
    assert http.transport is not None
    http.transport.close()
    return response
