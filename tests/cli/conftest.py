import json
import os
import subprocess
import sys

import pytest

AGENTS = """
from whonext import Reply

def record(name, task):
    print("chatter from an agent")
    with open("calls.txt", "a") as calls:
        calls.write(f"{name} {task.text!a}\\n")

def echo(task):
    record("echo", task)
    if task.text == "fail" and "mended" not in __import__("os").listdir():
        raise RuntimeError("not today")
    return Reply(task.text, cost=0.001)

def other(task):
    record("other", task)
    return Reply("something else", cost=0.001)
"""


class Shell:
    """The real command, in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        self.write("agents.py", AGENTS)
        self.configure("echo")

    def write(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")

    def read(self, name):
        return (self.folder / name).read_text(encoding="utf-8-sig")

    def configure(self, *functions, top="", each=""):
        agents = (f'[[agents]]\nname = "{n}"\ncall = "agents:{n}"\ntypical_cost = 0.001\n{each}\n' for n in functions)
        self.write("whonext.toml", f"seed = 0\n{top}\n{''.join(agents)}")

    def start(self, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "whonext", *arguments]
        env = os.environ | {"COLUMNS": "80", "PYTHONIOENCODING": "utf-8"}
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=env, encoding="utf-8", **pipes))
        return self.started[-1]

    def __call__(self, *arguments, stdin="", status=0):
        process = self.start(*arguments)
        out, err = process.communicate(stdin)
        assert process.returncode == status, err
        assert "Traceback" not in err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def records(self, *arguments, **options):
        return [json.loads(line) for line in self(*arguments, "--json", **options).stdout.splitlines()]

    def error(self, *arguments):
        done = self(*arguments, status=1)
        assert done.stdout == ""
        (line,) = done.stderr.splitlines()
        return line

    @property
    def calls(self):
        return self.read("calls.txt").splitlines() if (self.folder / "calls.txt").exists() else []


@pytest.fixture
def whonext(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    for process in shell.started:
        with process:
            process.kill()
