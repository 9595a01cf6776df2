"""The `Model` protocol for a model that runs in this process."""

from __future__ import annotations

import asyncio
import math
import threading
import time
import uuid
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from whonext.core.errors import CallFailed, ConfigError, how_to_install
from whonext.providers.local.generation import Generation
from whonext.providers.model import Meter
from whonext.providers.prices import TYPICAL_TOKENS, Price, Tokens
from whonext.providers.sizes import measure
from whonext.wire.chat import Json, OnChunk

if TYPE_CHECKING:
    from whonext.providers.local.engine import Engine

_PACKAGES = ("ctranslate2", "filelock", "huggingface_hub", "jinja2", "safetensors", "tokenizers")


class LocalModel:
    """`name` is a Hugging Face name or a folder. A price by the hour is paid only for the time spent generating."""

    cache = None
    takes_logprobs = True
    protocol = None

    def __init__(
        self,
        name: str,
        price: Price,
        *,
        max_tokens: int | None = None,
        context_window: int | None = None,
        threads: int | None = None,
    ) -> None:
        if missing := [package for package in _PACKAGES if find_spec(package) is None]:
            raise ConfigError(f"local:{name} needs {', '.join(missing)}. {how_to_install('local')}")
        folder = Path(name).expanduser()
        if name and folder.is_dir():
            self._source = str(folder.resolve())
        elif not name or name.startswith((".", "~")) or folder.is_absolute():
            raise ConfigError(f"local:{name} is not a folder. Give a model's folder, or its name on Hugging Face.")
        else:
            self._source = name
        self.name = name
        self.price = price
        self._max_tokens = max_tokens
        self._context_window = context_window
        self._threads = threads
        self._engine: Engine | None = None
        self._preparing = threading.Lock()

    @property
    def typical_cost(self) -> float | None:
        # How long a call takes depends on the model and the machine, so an hourly rate alone does not give its cost.
        return None if self.price.hour else self.price.cost(TYPICAL_TOKENS)

    def unfit(self, request: Json) -> str | None:
        messages = [message for message in request.get("messages") or () if isinstance(message, dict)]
        if request.get("tools") or any(each.get("tool_calls") or each.get("role") == "tool" for each in messages):
            return "local models can't use tools"
        parts = [part for each in messages if isinstance(each.get("content"), list) for part in each["content"]]
        if any(isinstance(part, dict) and part.get("type") != "text" for part in parts):
            return "local models read only text, not images, audio or files"
        if request.get("response_format") not in (None, {"type": "text"}):
            return "local models can't be held to a response format"
        if request.get("n") not in (None, 1):
            return "local models give one reply a call"
        return None

    def learn(self, request: Json, failed: CallFailed, started: float) -> bool:
        return False

    def unpriced(self, request: Json) -> str | None:
        return None

    def worst_case(self, request: Json, timeout: float | None) -> float:
        try:
            job = Generation(request, self._max_tokens)
        except CallFailed:
            return 0.0  # `chat` rejects it too
        input = measure({"messages": job.messages}).most_tokens(per_image=0)
        return self.price.ceiling(input, job.max_tokens, math.inf if timeout is None else timeout)

    async def chat(self, request: Json, meter: Meter, on_chunk: OnChunk | None = None) -> Json:
        if reason := self.unfit(request):
            raise CallFailed("unfit", f"local:{self.name} can't take this request: {reason}.")
        job = Generation(request, self._max_tokens, self._context_window)
        try:
            engine = self._engine or await asyncio.to_thread(self.prepare)
        except ConfigError as error:
            raise CallFailed("denied", str(error)) from error
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": self.name}

        async def send(delta: Json, finish_reason: str | None = None, **rest: Json) -> None:
            if on_chunk is not None:
                choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
                await on_chunk({**head, "object": "chat.completion.chunk", "choices": [choice], **rest})

        loop = asyncio.get_running_loop()
        pieces: asyncio.Queue[str | None] = asyncio.Queue()

        def on_text(piece: str) -> None:
            if on_chunk is not None and not job.abandoned:
                loop.call_soon_threadsafe(pieces.put_nowait, piece)

        work = loop.run_in_executor(engine.queue, engine.generate, job, on_text)
        work.add_done_callback(lambda _: pieces.put_nowait(None))
        opening = {"role": "assistant"}
        try:
            while (piece := await pieces.get()) is not None:
                await send({**opening, "content": piece})
                opening = {}
            try:
                work.result()
            except (RuntimeError, ValueError, MemoryError) as error:
                raise CallFailed("outage", f"local:{self.name} failed: {error}") from error
        finally:
            job.abandoned = True
            work.cancel()
            meter.cost += self.price.cost(Tokens(job.input_tokens, job.output_tokens), job.seconds)
            meter.input_tokens += job.input_tokens
            meter.output_tokens += job.output_tokens
        usage = {
            "prompt_tokens": job.input_tokens,
            "completion_tokens": job.output_tokens,
            "total_tokens": job.input_tokens + job.output_tokens,
        }
        await send(opening, job.finish_reason, usage=usage)
        message = {"role": "assistant", "content": job.text}
        choice: Json = {"index": 0, "message": message, "finish_reason": job.finish_reason}
        if job.logprobs is not None:
            choice["logprobs"] = {"content": job.logprobs, "refusal": None}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}

    def prepare(self) -> Engine:
        """Download, convert and load the model, unless that is done. Blocks, and raises `ConfigError`."""
        with self._preparing:
            if self._engine is None:
                from whonext.providers.local.engine import load

                self._engine = load(self._source, self._threads)
            return self._engine
