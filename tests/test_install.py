"""The package works outside the checkout. These tests download its dependencies."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(_folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_and_runs_with_only_its_own_dependencies(source, tmp_path, fake):
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    install = ("install", "--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt", source(tmp_path))
    run(sys.executable, "-m", "pip", "--python", "env", *install, cwd=tmp_path)
    (tmp_path / "whonext.toml").write_text(
        f'[[agents]]\nname = "small"\nmodel = "openai:m"\nbase_url = "{fake.openai_url}"\n'
        "price = { input = 1, output = 1 }\n"
    )
    fake.script("It is 42.")
    assert "It is 42." in run(tmp_path / "env/bin/whonext", "run", "What is 6 × 7?", cwd=tmp_path)
    assert "small" in run(tmp_path / "env/bin/whonext", "status", cwd=tmp_path)
