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

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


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
            assert line == f"pip install ./whonext-{VERSION}-py3-none-any.whl"
        elif line.startswith("export "):
            self.environment.update([line.removeprefix("export ").split("=")])
        elif line.startswith("whonext serve"):
            self.serve(line)
        else:
            with self.start(line) as process:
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
        addresses = (re.search(r"http://127\.0\.0\.1:(\d+)", said) for said in process.stdout if "price" not in said)
        self.port = next(filter(None, addresses))[1]

    def review(self, process):
        """Reads each pair of replies from the screen, and presses the key for the right one."""
        screen = ""
        for said in process.stdout:
            screen += said
            if said.startswith("Which is right?"):
                item = screen.rpartition("Task: ")[2]
                right = [int(reply) == pens(item) for reply in re.findall(r"[│|] (\d+) ", item)[:2]]
                print("1" if right[0] else "2" if right[1] else "n", file=process.stdin, flush=True)
                self.ratings += 1
        return screen

    def check_the_saving(self):
        release = json.loads(self.type("whonext release --json"))
        assert release["share"] == 0.95
        assert release["evidence"]["saved"]["low"] > 0
        assert "Promoted to 95%" in self.printed["whonext release history"]
        assert "not known yet" not in self.printed["whonext release"]
        assert "What did we save? $" in self.printed["whonext release"]
        assert (self.folder / "saving.html").stat().st_size


@pytest.fixture
def reader(fake, tmp_path):
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with ExitStack() as stack:
        yield Reader(tmp_path, os.environ | {"PATH": programs, "OPENAI_BASE_URL": fake.openai_url}, stack)


def pens(task):
    boxes, each = re.search(r"(\d+) boxes of (\d+)", task).groups()
    return int(boxes) * int(each)


def errs(request, large, small):
    """Each model is wrong on its own fixed percentage of the tasks."""
    return zlib.crc32(f"{request.model} {request.prompt}".encode()) % 100 < (
        small if "luna" in request.model else large
    )


def test_one_expensive_model_becomes_a_proven_saving(reader, fake):
    fake.respond = lambda request: Turn(str(pens(request.prompt) + 10 * errs(request, 1, 1)), output_tokens=100)
    reader.follow("tutorial.md")
    reader.check_the_saving()
    assert 0 < reader.ratings < 40
    assert ",small," in (reader.folder / "wednesday-results.csv").read_text()


def test_a_coding_agents_tests_prove_a_saving(reader, fake):
    def write(request):
        n = re.search(r"multiple of (\d+)", request.prompt)[1]
        body = f"x // {n} * {n}" if errs(request, 0, 15) else f"-(-x // {n}) * {n}"
        return Turn(f"```python\ndef f(x):\n    return {body}\n```", output_tokens=200)

    fake.respond = write
    reader.environment["OPENAI_API_KEY"] = "not-a-real-key"
    reader.follow("tutorial-coding-agent.md")
    reader.check_the_saving()
    assert any("passed on attempt 2" in printed for printed in reader.printed.values())
