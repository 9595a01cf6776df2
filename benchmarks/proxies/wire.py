"""Just enough HTTP/1.1. A full client or server would cost as much as the gateway under test."""

import asyncio
import json
import re
import secrets

HOST = "127.0.0.1"
KEY = f"sk-{secrets.token_hex(32)}"  # for this run's gateways; LiteLLM won't start without one
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


async def read_message(reader):
    """The first line and the body of a request or a response."""
    head, body = await reader.readuntil(b"\r\n\r\n"), b""
    if length := _LENGTH.search(head):
        body = await reader.readexactly(int(length[1]))
    elif b"transfer-encoding: chunked" in head.lower():
        while size := int(await reader.readline(), 16):
            body += (await reader.readexactly(size + 2))[:-2]
        await reader.readline()
    return head.partition(b"\r\n")[0], body


class Connection:
    """Kept alive between requests. Any status but 200 ends the run."""

    def __init__(self, port):
        self._port = port

    async def __aenter__(self):
        self._reader, self._writer = await asyncio.open_connection(HOST, self._port)
        return self

    async def __aexit__(self, *_):
        self._writer.close()

    async def ask(self, method, path, content=None):
        return json.loads(await self.fetch(method, path, content))

    async def fetch(self, method, path, content=None):
        body = b"" if content is None else json.dumps(content).encode()
        self._writer.write(
            f"{method} {path} HTTP/1.1\r\nhost: {HOST}:{self._port}\r\nauthorization: Bearer {KEY}\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n".encode()
            + body
        )
        status, reply = await read_message(self._reader)
        if status.split()[1] != b"200":
            raise RuntimeError(f"{method} {path} got {status.decode()}: {reply[:500]!r}")
        return reply
