"""Gateways to test against: on a thread of this process, or as the real command."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from typing import NamedTuple

import openai
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from whonext import Agent
from whonext.server.app import gateway

CHAT = "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "What is 6 x 7?"}]
ASK = {"model": "whonext", "messages": MESSAGES}
PRICE = {"input": 1, "output": 2}


def gpt(fake, name="gpt", **settings):
    return Agent(name, model=f"openai:{name}", base_url=fake.openai_url, price=PRICE, **settings)


def claude(fake):
    return Agent("claude", model="anthropic:claude", base_url=fake.anthropic_url, price=PRICE)


def table(fake, name, header="[[agents]]"):
    """The same agent as `gpt`, for a config."""
    lines = (header, f'name = "{name}"', f'model = "openai:{name}"', f'base_url = "{fake.openai_url}"')
    return "\n".join(lines) + "\nprice = { input = 1, output = 2 }\n"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "what was awaited never happened"
        time.sleep(0.02)
    return value


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.status, self.json["error"]["code"]


class Served:
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    def client(self, **options):
        return openai.OpenAI(base_url=self.url, **{"api_key": "unused", "max_retries": 0} | options)

    def begin(self, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        return connection

    def send(self, path, body=None, headers=None):
        return finish(self.begin(path, body, headers))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.send("/metrics").body.decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == f"whonext_{name}" and labels.items() <= s.labels.items())

    def refuses_connections(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) != 0


def finish(connection):
    try:
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())
    finally:
        connection.close()


class OnThread(Served):
    def __init__(self, team, **options):
        self.team, listener = team, socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        config = uvicorn.Config(gateway(team, **options), log_config=None, ws="none", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def stop(self):
        eventually(lambda: self._server.started)
        self._server.should_exit = True
        self._thread.join()
        self.team.close()


class Command(Served):
    def __init__(self, folder, *arguments, **environment):
        command = [sys.executable, "-m", "whonext", "serve", "--port", "0", *arguments]
        environment = os.environ | {"TMPDIR": str(folder)} | environment
        self.process = subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True)

    def started(self):
        printed = ""
        for line in self.process.stderr:
            printed += line
            if found := re.match(r"Serving .*:(\d+)/v1", line):
                self.port = int(found[1])
                return self
        raise AssertionError(f"the gateway ended with: {printed}")

    def ended(self):
        """The exit status and the rest of stderr, once every worker has closed it."""
        printed = self.process.communicate(timeout=60)[1]
        return self.process.returncode, printed

    def stop(self):
        if not self.process.stderr.closed:
            self.process.terminate()
            self.ended()
