"""A chat completions server that answers at once. GET gives the number of completions so far."""

import asyncio
import json
import sys

from benchmarks.proxies.wire import HOST, read_message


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


async def serve(port):
    served = 0

    async def converse(reader, writer):
        nonlocal served
        try:
            while True:
                first_line, request = await read_message(reader)
                if first_line.startswith(b"GET"):
                    body = b"%d" % served
                else:
                    served += 1
                    body = json.dumps(completion(served, json.loads(request)["model"])).encode()
                head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
                writer.write(head + body)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    await (await asyncio.start_server(converse, HOST, port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
