"""A chat completions server that answers at once. GET gives the number of completions so far."""

import asyncio
import json
import sys
from functools import cache

from benchmarks.proxies.wire import HOST, read_message

CHUNKS = 500  # of a stream
WORD = " lorem"  # in each chunk, with a number, since LiteLLM ends a stream that repeats itself

_OK = b"HTTP/1.1 200 OK\r\ncontent-type: "


def completion(number, model):
    message = {"role": "assistant", "content": model}  # so that the client can rate the model behind any gateway
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 60, "completion_tokens": 5, "total_tokens": 65},
    }


@cache
def stream(model):
    """The writes of a streamed response: its head, each event, and its end."""
    whole = completion(0, model) | {"object": "chat.completion.chunk"}
    usage = whole.pop("usage") | {"completion_tokens": CHUNKS, "total_tokens": 60 + CHUNKS}

    def chunk(delta, finish_reason=None):
        return whole | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    words = [chunk({"content": f"{WORD}{number}"}) for number in range(CHUNKS)]
    chunks = [chunk({"role": "assistant"}), *words, chunk({}, "stop"), whole | {"choices": [], "usage": usage}]
    events = [f"data: {data}\n\n".encode() for data in (*map(json.dumps, chunks), "[DONE]")]
    head = _OK + b"text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    return [head, *(b"%x\r\n%b\r\n" % (len(event), event) for event in (*events, b""))]


def response(content):
    body = json.dumps(content).encode()
    return _OK + b"application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)


async def serve(port):
    served = 0

    async def converse(reader, writer):
        nonlocal served
        try:
            while True:
                first_line, body = await read_message(reader)
                if first_line.startswith(b"GET"):
                    writer.write(response(served))
                    continue
                served += 1
                request = json.loads(body)
                if request.get("stream"):
                    for part in stream(request["model"]):
                        writer.write(part)
                else:
                    writer.write(response(completion(served, request["model"])))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    await (await asyncio.start_server(converse, HOST, port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
