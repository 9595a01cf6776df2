"""The app's side of the gateway, and that of the person who rates."""

import json
from http.client import HTTPConnection

from benchmarks.proxies.load import PATIENCE
from benchmarks.proxies.servers import MODEL
from benchmarks.proxies.wire import CHAT, HOST, KEY


class Client:
    def __init__(self, port):
        self._connection = HTTPConnection(HOST, port, timeout=PATIENCE)
        self._jobs = {}  # by the id of each round

    def serve(self, job):
        """Runs the job's tools until there is a final reply, and gives its text."""
        messages = job.request["messages"]
        while True:
            body = self.ask("POST", CHAT, job.request | {"model": MODEL, "messages": messages})
            id, message = _streamed(body) if job.request.get("stream") else _whole(body)
            self._jobs[id] = job
            if not message.get("tool_calls"):
                return message["content"]
            results = [
                {"role": "tool", "tool_call_id": call["id"], "content": f"{call['function']['name']} succeeded."}
                for call in message["tool_calls"]
            ]
            messages = [*messages, message, *results]

    def rate(self, room):
        """Gives people's scores to the first items on offer, and returns their jobs."""
        items = json.loads(self.ask("GET", f"/v1/review?limit={room}"))["data"] if room else []
        for item in items:
            job, rating = self._jobs[item["id"]], {"id": item["id"], "source": "person"}
            scores = [{"step": each["step"], "score": job.scored(each["text"]).people} for each in item["replies"]]
            self.ask("POST", "/v1/feedback", [rating | score for score in scores])
        return [self._jobs[item["id"]] for item in items]

    def spent(self):
        return json.loads(self.ask("GET", "/health"))["spent"]

    def close(self):
        self._connection.close()

    def ask(self, method, path, content=None, headers=None):
        headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json", **(headers or {})}
        self._connection.request(method, path, None if content is None else json.dumps(content), headers)
        response = self._connection.getresponse()
        body = response.read().decode()
        if response.status != 200:
            raise RuntimeError(f"{method} {path} got {response.status}: {body[:500]}")
        return body


def _whole(body):
    completion = json.loads(body)
    return completion["id"], completion["choices"][0]["message"]


def _streamed(body):
    chunks = [json.loads(line.removeprefix("data: ")) for line in body.split("\n") if line.startswith("data: {")]
    pieces = [choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"]]
    return chunks[0]["id"], {"content": "".join(pieces)}
