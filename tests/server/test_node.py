"""The gateway as OpenAI's Node client sees it. Needs node 20 or later, and npm."""

import shutil
import subprocess
from pathlib import Path

from tests.fakes.provider import Turn
from tests.server.gateways import claude, gpt


def test_the_node_client_works_unchanged(serve, fake, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "node", tmp_path / "node")
    flags = ("--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline")
    subprocess.run(["npm", "install", *flags], cwd=folder, check=True)
    calling = Turn("", tool_calls=[("multiply", {"a": 6, "b": 7})])
    fake.script("It is 42.", calling, calling, Turn("one two three four five", cut_after=4))
    subprocess.run(["node", "client.js", serve(gpt(fake), claude(fake)).url], cwd=folder, check=True)
