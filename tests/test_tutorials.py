"""Both tutorials, followed as a reader would: files are saved, and shell lines are run in order.

The loopback provider plays the models. Only the install step, the gateway's port and a seed differ from the page.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib
import zlib
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.fakes.provider import Turn
from whonext.scoring.judge import DEFAULT_RUBRIC

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
WRONG = "unknown"  # in every reply that a rater would fault
QUEUES = {"twice": "billing", "invoice": "billing", "came": "shipping", "late": "shipping"}


class Reader:
    def __init__(self, folder, environment, stack):
        self.folder, self.environment, self.stack = folder, environment, stack
        self.port, self.ratings, self.printed = "8000", 0, {}

    def follow(self, page):
        for language, title, text in BLOCK.findall((ROOT / "docs" / page).read_text()):
            if title:
                seed = "seed = 0\n" if language == "toml" else ""
                (self.folder / title).write_text(seed + text.replace(":8000", f":{self.port}"))
            else:
                assert language == "sh"
                for line in text.splitlines():
                    self.type(line)

    def type(self, line):
        if line.startswith("pip install"):  # test_install.py installs the wheel
            assert line in (f"pip install ./whonext-{VERSION}-py3-none-any.whl", "pip install openai")
        elif line.startswith("export "):
            self.environment.update([line.removeprefix("export ").split("=")])
        elif line.startswith("whonext serve"):
            self.serve(line)
        else:
            with self.start(line.replace(":8000", f":{self.port}")) as process:
                self.printed[line] = self.review(process) if line == "whonext review" else process.communicate()[0]
            print("$", line, self.printed[line][-2500:], sep="\n")
            assert process.returncode == 0
            assert "Traceback" not in self.printed[line]
        return self.printed.get(line)

    def start(self, line):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(line, shell=True, cwd=self.folder, env=self.environment, text=True, **pipes)

    def serve(self, line):
        process = self.stack.enter_context(self.start(f"exec {line.replace('8000', '0')}"))
        self.stack.callback(process.send_signal, signal.SIGTERM)
        addresses = (re.match(r"Serving .* at http://127\.0\.0\.1:(\d+)", said) for said in process.stdout)
        self.port = next(filter(None, addresses))[1]

    def review(self, process):
        """Reads each pair of replies from the screen, and presses the key that it deserves."""
        screen = ""
        for said in process.stdout:
            screen += said
            if said.startswith(("Which is right?", "Which is better?")):
                cells = re.findall(r"^│(.*)│(.*)│$", screen.rpartition("┌")[2], re.MULTILINE)
                good = [WRONG not in " ".join(side) for side in zip(*cells, strict=True)]
                first, second, both = "12b" if "right" in said.partition("?")[0] else "153"
                key = both if all(good) else first if good[0] else second if good[1] else "n"
                print(key, file=process.stdin, flush=True)
                self.ratings += 1
        return screen


@pytest.fixture
def reader(fake, tmp_path):
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with ExitStack() as stack:
        yield Reader(tmp_path, os.environ | {"PATH": programs, "OPENAI_BASE_URL": fake.openai_url}, stack)


def errs(request, percentage):
    """Each model is wrong on its own fixed share of the tasks."""
    return zlib.crc32(f"{request.model} {request.prompt}".encode()) % 100 < percentage


def support(request):
    """Cheaper models often pick a wrong queue, and word their drafts in their own way."""
    if request.prompt.startswith("Grade"):
        verdict = dict.fromkeys("1234", dict.fromkeys(DEFAULT_RUBRIC, 1))
        return Turn(json.dumps(verdict), output_tokens=60)
    prompt = request.body["messages"][0]["content"]
    item, problem, order = re.fullmatch(r"My (\w+) (.+) \(order (\d+)\)\.", request.prompt).groups()
    if prompt.startswith("Route"):
        queue = QUEUES.get(problem.split()[-1], "returns")
        return Turn(WRONG if errs(request, 1 if request.model == "gpt-5.4" else 50) else queue, output_tokens=20)
    if prompt.startswith("Extract"):
        return Turn(json.dumps({"order": int(order), "item": item}), output_tokens=30)
    greeting = {"gpt-5.4": "Good day", "gpt-6-luna": "Hello"}.get(request.model, "Hi")
    return Turn(f"{greeting}, and sorry about your {item}. We will put order {order} right soon.", output_tokens=90)


def test_a_support_apps_log_leads_to_a_net_saving(reader, fake):
    fake.respond = support
    reader.follow("tutorial.md")
    sites = json.loads(reader.type("whonext sites --json"))
    assert {site["compare"]: site["share"] for site in sites} == {"free text": 0.95, "JSON": 0.95, "labels": 0}
    for site in sites:
        assert site["name"] in reader.printed["whonext sites calls.jsonl"]
        assert site["name"] in (reader.folder / "saving.html").read_text()
    assert json.loads(reader.type("whonext release --json"))["evidence"]["saved"]["low"] > 0
    assert "What did we save? $" in reader.printed["whonext status"]
    assert "Did quality hold? Yes" in reader.printed["whonext status"]
    assert 0 < reader.ratings <= 120  # an hour, at two a minute

    replies = [json.loads(line)["response"] for line in (reader.folder / "calls.jsonl").read_text().splitlines()]
    drafts = [reply["choices"][0]["message"]["content"] for reply in replies[2::3]]
    assert all(draft.startswith("Good day") for draft in drafts[:500])  # none moves before it is rated
    assert any(draft.startswith(("Hello", "Hi")) for draft in drafts[900:])


def test_a_coding_agents_tests_prove_a_saving(reader, fake):
    def write(request):
        n = re.search(r"multiple of (\d+)", request.prompt)[1]
        body = f"x // {n} * {n}" if errs(request, 15 if "luna" in request.model else 0) else f"-(-x // {n}) * {n}"
        return Turn(f"```python\ndef f(x):\n    return {body}\n```", output_tokens=200)

    fake.respond = write
    reader.environment["OPENAI_API_KEY"] = "not-a-real-key"
    reader.follow("tutorial-coding-agent.md")
    release = json.loads(reader.type("whonext release --json"))
    assert release["share"] == 0.95
    assert release["evidence"]["saved"]["low"] > 0
    assert "Promoted to 95%" in reader.printed["whonext release history"]
    assert "not known yet" not in reader.printed["whonext release"]
    assert "What did we save? $" in reader.printed["whonext release"]
    assert (reader.folder / "saving.html").stat().st_size
    assert any("passed on attempt 2" in printed for printed in reader.printed.values())
