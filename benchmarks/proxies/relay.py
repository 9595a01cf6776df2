"""The least that a gateway in Python can do: parse each request, reply and chunk, and forward it."""

import json
import sys

from aiohttp import ClientSession, web

from benchmarks.proxies.wire import CHAT, HOST

UPSTREAM = web.AppKey("upstream", ClientSession)


async def forward(request):
    body = await request.json()
    async with request.app[UPSTREAM].post(CHAT, json=body) as reply:
        if not body.get("stream"):
            return web.json_response(await reply.json())
        stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await stream.prepare(request)
        async for line in reply.content:
            if line.startswith(b"data: {"):
                chunk = json.loads(line.removeprefix(b"data: "))
                await stream.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await stream.write_eof(b"data: [DONE]\n\n")
        return stream


async def health(_request):
    return web.json_response({"ok": True})


def serve(upstream_port, port):
    async def connect(app):
        async with ClientSession(f"http://{HOST}:{upstream_port}") as app[UPSTREAM]:
            yield

    app = web.Application()
    app.cleanup_ctx.append(connect)
    app.add_routes([web.post(CHAT, forward), web.get("/health", health)])
    web.run_app(app, host=HOST, port=port, access_log=None, print=None)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
