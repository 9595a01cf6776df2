import pytest

from whonext import load_team
from whonext.core.errors import ConfigError

CODE = """
told = []
def reply(task): return 'hi'
def today(task): return 'llama3:8b'
def tell(change): told.append(change)
"""
AGENT = '\n[[agents]]\nname = "llama3:8b"\ncall = "released:reply"\n'
ADDRESS = "http://127.0.0.1/hush"


@pytest.fixture
def load(tmp_path):
    def loaded(text):
        (tmp_path / "released.py").write_text(CODE)
        (tmp_path / "whonext.toml").write_text(text + AGENT)
        return load_team(tmp_path / "whonext.toml")

    return loaded


@pytest.mark.parametrize(("baseline", "control"), [("llama3:8b", "llama3:8b"), ("released:today", "today()")])
def test_the_baseline_is_an_agent_or_a_function(load, baseline, control):
    top = f'baseline = "{baseline}"\nwebhook = "released:tell"\nkeep_snapshots = 3\n'
    with load(top + "[rollout]\nstages = [0.2, 0.9]\n[convergence]\nsuccess_rate = 0.8") as team:
        health = team.health()
        assert (health["release"]["control"], health["release"]["share"]) == (control, 0.2)
        assert health["convergence"]["success_rate"]["threshold"] == 0.8
    assert [change["reason"] for change in team.agents[0].call.__globals__["told"]] == ["start"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('webhook = "127.0.0.1/hush"', "http or https address"),
        (f'webhook = ["{ADDRESS}"]', "http or https address"),
        (f'webhook_env = "{ADDRESS}"', "name of an environment variable"),
        ('webhook_env = "WHONEXT_UNSET"', "WHONEXT_UNSET, which is not set"),
        (f'webhook = "{ADDRESS}"\nwebhook_env = "HOOK"', "not both"),
        (f'[rollout]\nwebhook = "{ADDRESS}"', "webhook belongs at the top"),
        ("[rollout]\nstage = [0.5]", "did you mean 'stages'"),
    ],
)
def test_a_mistake_is_named_and_the_address_is_not(load, text, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        load(text)
    assert "hush" not in str(raised.value)
