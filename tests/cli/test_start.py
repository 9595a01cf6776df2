import re
import shlex
import subprocess
import sys
import tomllib

import pytest
from typer.testing import CliRunner

from whonext.cli import app
from whonext.config import load_team


@pytest.mark.parametrize("start", [("-m", "whonext", "--help"), ("-c", "import whonext")])
def test_help_and_import_load_nothing_heavy(start):
    done = subprocess.run([sys.executable, "-X", "importtime", *start], capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert ("replay" in done.stdout) == ("--help" in start)
    assert "whonext" in imported
    assert not imported & {"openai", "anthropic", "aiohttp", "pydantic", "mcp", "genai_prices", "psycopg"}
    assert not imported & {"numpy", "scipy", "jax", "optax", "torch", "onnxruntime", "ctranslate2", "wordllama"}


def test_the_version_is_shown(whonext):
    assert whonext("--version").stdout.startswith("whonext 0.")


def test_the_steps_that_init_prints_work_with_no_key(whonext):
    printed = whonext("init", "--config", "new folder/team.toml").stdout
    steps = [shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("  whonext ")]
    ran, status = (whonext(*step).stdout for step in steps)
    assert ran == "42\n"
    assert "1 task, 1 rated" in status


@pytest.mark.parametrize(("key", "provider"), [("OPENAI_API_KEY", "openai"), ("ANTHROPIC_API_KEY", "anthropic")])
def test_init_uses_the_models_that_there_is_a_key_for(tmp_path, monkeypatch, key, provider):
    monkeypatch.setenv(key, "not-a-real-key")
    config = tmp_path / "whonext.toml"
    CliRunner().invoke(app, ["init", "--config", str(config)])
    with load_team(config) as team:
        assert (team.agents, team.relay.upstream.provider) == ((), provider)
    assert "not-a-real-key" not in config.read_text()


def test_with_a_key_init_leads_to_the_gateway_and_to_one_provider(tmp_path, fake, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "not-a-real-key")
    monkeypatch.setenv("OPENAI_BASE_URL", fake.openai_url)
    monkeypatch.chdir(tmp_path)
    steps = CliRunner().invoke(app, ["init"]).stdout.partition("Next:\n")[2].splitlines()
    assert steps == ["  whonext serve", "  # change your app's base URL to http://127.0.0.1:8000/v1", "  whonext sites"]
    assert "anthropic:" not in str(tomllib.loads((tmp_path / "whonext.toml").read_text()))
    fake.respond = lambda _: "42"
    assert CliRunner().invoke(app, ["run", "What is 6 x 7?"]).stdout == "42\n"


def test_the_settings_that_init_suggests_are_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")
    config = tmp_path / "whonext.toml"
    CliRunner().invoke(app, ["init", "--config", str(config)])
    settings = config.read_text().partition("# [[agents]]")[0]
    config.write_text(re.sub(r"^# (?=\w+ = |\[)", "", settings, flags=re.MULTILINE))
    assert tomllib.loads(config.read_text())["sites"]["NAME"].keys() == {"agent", "margins", "compare", "shadow"}
    load_team(config).close()


def test_init_never_overwrites(whonext):
    before = whonext.read("whonext.toml")
    assert "already exists" in whonext.error("init")
    assert whonext.read("whonext.toml") == before
