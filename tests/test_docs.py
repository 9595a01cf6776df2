"""Every example in the docs runs. Hosted models are played by the loopback provider."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from whonext import Agent, Judge, Team, load_team
from whonext.agents.judge import DEFAULT_RUBRIC
from whonext.dispatch.dispatcher import RunOptions

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


@pytest.fixture
def _providers(fake, monkeypatch, tmp_path):
    verdict = json.dumps(dict.fromkeys(DEFAULT_RUBRIC, 1))
    fake.respond = lambda request: verdict if request.prompt.startswith("Grade") else "42"
    for name, url in (("OPENAI", fake.openai_url), ("ANTHROPIC", fake.anthropic_url)):
        monkeypatch.setenv(f"{name}_BASE_URL", url)
        monkeypatch.setenv(f"{name}_API_KEY", "not-a-real-key")
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    done = subprocess.run([sys.executable, "-W", "error::ResourceWarning", *arguments], capture_output=True, text=True)
    # The loopback provider is not the model's own seller, which whonext points out.
    assert [line for line in done.stderr.splitlines() if "list price" not in line] == []
    assert done.returncode == 0


@pages_with("python")
@pytest.mark.usefixtures("_providers")
def test_python_examples_run(page):
    Path("example.py").write_text("\n".join(blocks(page, "python")))
    run("example.py")


@pages_with("toml")
@pytest.mark.usefixtures("_providers")
def test_toml_examples_build_a_team(page, monkeypatch):
    for block in blocks(page, "toml"):
        for name in re.findall(r'api_key_env = "(\w+)"', block):
            monkeypatch.setenv(name, "not-a-real-key")
        filler = "" if "[[agents]]" in block else '[[agents]]\nname = "small"\nmodel = "openai:gpt-4o-mini"'
        Path("whonext.toml").write_text(block + filler)
        with load_team() as team:
            assert team.health()["ok"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_every_setting():
    reference = (ROOT / "docs/reference.md").read_text()
    names = [*RunOptions.__annotations__, *(n for c in (Agent, Judge, Team) for n in inspect.signature(c).parameters)]
    assert [name for name in names if f"`{name}`" not in reference] == []
