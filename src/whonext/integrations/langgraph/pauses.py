"""What an agent spent before an interrupt.

An interrupted node can't write to the state, and on resuming its finished model calls are not made again. So the
running total is saved with the graph's own checkpointer, in a namespace of its own on the same thread.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.constants import CONFIG_KEY_CHECKPOINTER

from whonext.integrations.langgraph.metering import Spent

_CHANNEL = "spent"


class Pause:
    """Both methods block, and do nothing where the checkpointer has only async methods."""

    def __init__(self, config: RunnableConfig, step: str) -> None:
        settings = config.get("configurable", {})
        saver, thread = settings.get(CONFIG_KEY_CHECKPOINTER), settings.get("thread_id")
        self._saver = saver if isinstance(saver, BaseCheckpointSaver) and thread is not None else None
        self._where: RunnableConfig = {"configurable": {"thread_id": thread, "checkpoint_ns": f"whonext:{step}"}}

    def load(self) -> Spent:
        with suppress(NotImplementedError):
            if self._saver is not None and (saved := self._saver.get(self._where)):
                return Spent(**saved["channel_values"][_CHANNEL])
        return Spent()

    def save(self, spent: Spent) -> None:
        if self._saver is None:
            return
        with suppress(NotImplementedError):
            last, checkpoint = self._saver.get(self._where), empty_checkpoint()
            version = self._saver.get_next_version(last["channel_versions"][_CHANNEL] if last else None, None)
            checkpoint["channel_values"], checkpoint["channel_versions"] = (
                {_CHANNEL: asdict(spent)},
                {_CHANNEL: version},
            )
            self._saver.put(self._where, checkpoint, {"source": "update", "step": -1}, {_CHANNEL: version})
