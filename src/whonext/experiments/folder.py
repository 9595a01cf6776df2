"""An experiment's folder. It holds tasks and replies, so only its owner can read it."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from whonext.core.errors import InputError
from whonext.experiments.records import Run
from whonext.files import replace_file

MANIFEST = "experiment.json"
_LOCK = ".lock"
_DECODER = msgspec.json.Decoder(Run)


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._pen, self._lock = threading.Lock(), FileLock(self.path / _LOCK, mode=0o600)
        if self.path.exists() and not (self.path / _LOCK).exists() and not (self.path / MANIFEST).exists():  # noqa: SIM102
            if not self.path.is_dir() or any(self.path.iterdir()):
                raise InputError(f"{path} exists and is not an experiment's folder; choose another name")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Two runs at once would both pay for each task."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.chmod(0o700)
        try:
            held = self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"{self.path} is in use by another run; wait for that one to end") from None
        with held:
            yield

    def read(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        try:
            found = json.loads((self.path / name).read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError:
            found = None
        if not isinstance(found, dict):
            raise InputError(f"{self.path / name} is damaged; restore it, or delete it to redo its step")
        return found

    def write(self, name: str, data: dict[str, Any]) -> None:
        self.put(name, json.dumps(data, indent=1).encode())

    def put(self, name: str, body: bytes) -> None:
        replace_file(self.path / name, body)

    def runs(self, name: str) -> list[Run]:
        try:
            lines = (self.path / name).read_bytes().split(b"\n")
        except FileNotFoundError:
            return []
        runs = []
        for number, line in enumerate(lines[:-1], 1):  # what follows the last line break was cut off by a crash
            try:
                runs.append(_DECODER.decode(line))
            except msgspec.DecodeError:
                raise InputError(f"{self.path / name}, line {number} is damaged; delete that line") from None
        return runs

    def append(self, name: str, *runs: Run) -> None:
        lines = b"".join(msgspec.json.encode(run) + b"\n" for run in runs)
        with self._pen, open(self.path / name, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    file.seek(0)
                    file.truncate(file.read().rfind(b"\n") + 1)
            file.write(lines)
