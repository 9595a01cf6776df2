"""The app's models and its judge, on loopback. It bills every call to its job, whoever makes it."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.proxies.upstream import completion
from benchmarks.proxies.wire import HOST
from benchmarks.support_app.jobs import JUDGE_MODEL, question_in
from benchmarks.support_app.judge import PATH as JUDGE_PATH

OUTPUT_TOKENS = 50  # of a call's tokens


class Provider(ThreadingHTTPServer):
    request_queue_size = 64  # shadow calls connect side by side

    def __init__(self, jobs):
        super().__init__((HOST, 0), _Handler)
        self._jobs = {job.question: job for job in jobs}
        self._bill = []  # a job and dollars, for each call

    def billed(self, jobs):
        wanted = set(jobs)
        return sum(dollars for job, dollars in self._bill if job in wanted)

    def complete(self, request):
        job, model = self._jobs[question_in(request)], request["model"]
        self._bill.append((job, job.call_cost(model)))
        rounds = sum(message["role"] == "tool" for message in request["messages"])
        if rounds < len(job.tools):
            function = {"name": job.tools[rounds], "arguments": "{}"}
            call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
            message, reason = {"content": None, "tool_calls": [call]}, "tool_calls"
        else:
            message, reason = {"content": job.replies[model].text}, "stop"
        field, kind = ("delta", "chat.completion.chunk") if request.get("stream") else ("message", "chat.completion")
        choice = {"index": 0, field: {"role": "assistant", **message}, "finish_reason": reason}
        usage = {"prompt_tokens": job.tokens - OUTPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        return completion(uuid.uuid4().hex, model) | {"object": kind, "choices": [choice], "usage": usage}

    def judge(self, question, reply):
        job = self._jobs[question]
        self._bill.append((job, cost := job.call_cost(JUDGE_MODEL)))
        return {"score": job.scored(reply).judge, "cost": cost}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = json.dumps(self.server.judge(**request) if self.path == JUDGE_PATH else self.server.complete(request))
        if request.get("stream"):
            self._send("text/event-stream", f"data: {reply}\n\ndata: [DONE]\n\n".encode())
        else:
            self._send("application/json", reply.encode())

    def _send(self, content_type, body):
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def providing(jobs):
    with Provider(jobs) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()
