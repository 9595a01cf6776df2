"""Server-sent events, from bytes that may be split anywhere."""

from __future__ import annotations

from codecs import BOM_UTF8

LONGEST_SILENCE = 15.0  # seconds, as the standard advises; proxies commonly close a connection after 30 or 60
KEEP_ALIVE = b": keep-alive\n\n"


class SseParser:
    """Gives each event's data. Both providers repeat an event's name inside its data, so names are skipped."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, received: bytes) -> list[bytes]:
        if self._after_return:
            received = received.removeprefix(b"\n")
        self._after_return = received.endswith(b"\r")
        events = []
        for piece in received.splitlines(keepends=True):
            self._line.append(piece)
            if not piece.endswith((b"\n", b"\r")):
                break
            line = b"".join(self._line).removeprefix(BOM_UTF8).rstrip(b"\r\n")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line:
                if event := b"\n".join(self._data):
                    events.append(event)
                self._data.clear()
        return events
