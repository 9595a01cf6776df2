"""A loaded model: messages in, text out. Everything here blocks."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn
from weakref import WeakValueDictionary, proxy

import ctranslate2
from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from whonext.core.errors import CallFailed, ConfigError
from whonext.providers.local.cache import converted
from whonext.providers.local.checkpoint import read_settings
from whonext.providers.local.generation import Generation
from whonext.wire.errors import TOO_LONG

_loaded: WeakValueDictionary[tuple[Path, int], Engine] = WeakValueDictionary()
_loading = threading.Lock()


def load(name: str, threads: int | None) -> Engine:
    """The engine for this model. Agents that name the same one share its memory and its queue."""
    folder = converted(name)
    # Half the cores, because OpenMP's threads spin while they wait, and stall when another process has their core.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    key = (folder, threads or max(1, min(4, cores // 2)))
    with _loading:
        engine = _loaded.get(key)
        if engine is None:
            try:
                engine = _loaded[key] = Engine(*key)
            except TemplateError as error:
                raise ConfigError(f"Can't use local:{name}: its chat template is not valid ({error}).") from error
            except Exception as error:  # tokenizers raises nothing narrower
                raise ConfigError(f"Can't load local:{name} ({error}). Delete {folder} to convert it again.") from error
        return engine


class Engine:
    def __init__(self, folder: Path, threads: int) -> None:
        chat = read_settings(folder / "chat.json")
        self._encoder_decoder: bool = chat["encoder_decoder"]
        self._context: int = chat["context"]
        self._end_ids: list[int] = chat["end_ids"]
        self._special_tokens: dict[str, str] = chat["special_tokens"]
        self._template = _compile(chat["template"]) if chat["template"] else None
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        runner = ctranslate2.Translator if self._encoder_decoder else ctranslate2.Generator
        self._model = runner(str(folder), device="cpu", intra_threads=threads)
        self.queue = ThreadPoolExecutor(1, thread_name_prefix="whonext-local")

    def generate(self, job: Generation, on_text: Callable[[str], object]) -> None:
        """Run the job to its end, or until it is abandoned. Call this through `queue`."""
        prompt = self._encode(job.messages)
        context = min(self._context, job.context_window or self._context)
        # An encoder's input and the reply have a context each. A decoder's share one.
        room = context if self._encoder_decoder else context - len(prompt)
        if len(prompt) > context or room < 1:
            raise CallFailed(
                "unfit", f"The prompt is {len(prompt)} tokens, and the context is {context}.", code=TOO_LONG
            )
        if not prompt:
            raise CallFailed("unfit", "The prompt is empty.")
        ids: list[int] = []

        def on_token(step: Any) -> bool:
            if step.token_id in self._end_ids:
                job.finish_reason = "stop"
                return True
            ids.append(step.token_id)
            if job.logprobs is not None:
                token = self._tokenizer.decode(ids[-1:])
                job.logprobs.append({"token": token, "logprob": step.log_prob, "bytes": None, "top_logprobs": []})
            if piece := job.advance(self._tokenizer.decode(ids), len(ids)):
                on_text(piece)
            return job.abandoned or job.finish_reason == "stop"

        # CTranslate2 lets go of the callback later, on its own thread. Were that the last reference to this engine,
        # the thread would join itself and abort the process.
        callback = proxy(on_token)
        options: dict[str, Any] = {"beam_size": 1, "end_token": self._end_ids or None, "callback": callback}
        options["return_scores"] = job.logprobs is not None
        if job.temperature > 0:
            options |= {"sampling_topk": 0, "sampling_topp": job.top_p, "sampling_temperature": job.temperature}
        limit = min(job.max_tokens, room)
        with job.timed(len(prompt)):
            if job.abandoned:
                return
            if self._encoder_decoder:
                self._model.translate_batch([prompt], max_input_length=0, max_decoding_length=limit, **options)
            else:
                self._model.generate_batch([prompt], max_length=limit, include_prompt_in_result=False, **options)
        if piece := job.flush():
            on_text(piece)

    def _encode(self, messages: list[dict[str, str]]) -> list[str]:
        if self._template is None:
            text = "\n\n".join(message["content"] for message in messages)
        else:
            try:
                text = self._template.render(messages=messages, add_generation_prompt=True, **self._special_tokens)
            except Exception as error:  # a template is a stranger's program, and can fail in any way
                raise CallFailed("unfit", f"The model's chat template refused these messages: {error}") from error
        text = text.encode("utf-8", "replace").decode()  # the tokenizer refuses lone surrogates
        # A template writes its own special tokens. Of the two ways to encode, only the batch one frees the GIL.
        [encoding] = self._tokenizer.encode_batch([text], add_special_tokens=self._template is None)
        return [self._tokenizer.id_to_token(id) or "" for id in encoding.ids]


def _compile(template: str) -> Template:
    """Templates come with the download, so they run in the sandbox, with the two functions that they expect."""

    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    functions = {"raise_exception": raise_exception, "strftime_now": lambda form: datetime.now().strftime(form)}
    return sandbox.from_string(template, globals=functions)
