import sys

import pytest

from whonext import ConfigError
from whonext.config import load_team, read_settings

AGENT = '\n[[agents]]\nname = "a"\ncall = "own:solve"\n'
CODE = """
def solve(task): return {reply!r}
def rate(task, reply): return 0.25
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(text, folder="project", reply="solved"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "own.py").write_text(CODE.format(reply=reply))
        (tmp_path / folder / "whonext.toml").write_text(text, encoding="utf-8")
        return tmp_path / folder / "whonext.toml"

    yield write
    sys.modules.pop("own", None)


def test_functions_and_the_store_are_found_beside_the_config(config):
    path = config('\ufeffstore = "log.db"\nscorer = "own:rate"' + AGENT)
    with load_team(path) as team:
        result = team.run("Go")
    assert (result.text, result.score) == ("solved", 0.25)
    assert path.with_name("log.db").exists()


def test_two_configs_may_each_have_a_module_of_the_same_name(config):
    for name in ("one", "two"):
        with load_team(config(AGENT, folder=name, reply=name)) as team:
            assert team.run("Go").text == name


def test_an_override_wins_and_what_it_replaces_is_not_imported(config):
    with load_team(config('name = "file"\njudge = "gone:rate"' + AGENT), name="mine", judge=None) as team:
        assert team.name == "mine"


def test_a_policy_may_be_a_table(config):
    other = AGENT.replace('"a"', '"b"')
    with load_team(config('policy = { name = "fixed", agent = "b" }' + AGENT + other)) as team:
        assert team.run("Go").agent == "b"


@pytest.mark.parametrize("form", ["function", "table"])
def test_a_judge_scores_results(config, fake, form):
    fake.respond = lambda request: '{"brevity": 0.25}'
    table = f"""[judge]
        model = "openai:m"
        base_url = "{fake.openai_url}"
        price = {{ input = 1, output = 1 }}
        rubric = {{ brevity = "It is short." }}
        sample = 1"""
    with load_team(config((table if form == "table" else 'judge = "own:rate"') + AGENT)) as team:
        id = team.run("Go").id
        team.flush()
        assert team.explain(id)["score"] == 0.25


def test_settings_are_read_with_no_key_and_no_import(config):
    settings = read_settings(config('judge = "openai:gpt-4o-mini"' + AGENT.replace("own", "gone")))
    assert settings["agents"] == [{"name": "a", "call": "gone:solve"}]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("max_step = 2" + AGENT, "unknown key 'max_step'; did you mean 'max_steps'"),
        (AGENT + "timout = 2", "agent 'a': unknown key 'timout'; did you mean 'timeout'"),
        (AGENT + "max_steps = 2", "max_steps belongs at the top of the file"),
        ('learn = "false"' + AGENT, "learn must be true or false, with no quotes"),
        ("answer_value = -1" + AGENT, "answer_value must be a number above 0"),
        ('[agents]\nname = "a"', "in double brackets"),
        ('[[agents]]\ncall = "own:solve"', "agent 1: it has no name"),
        ("", "there are no agents"),
        ("store = whonext.db", "not valid TOML.*line 1"),
        (AGENT.replace("solve", "slove"), "agent 'a': call: own has no 'slove'; did you mean 'solve'"),
        (AGENT.replace("own:", "gone:"), "call: there is no module 'gone'; put gone.py in .*project, or"),
        (AGENT.replace("own:", "own.py:"), 'call: write "module:function"'),
        ("[judge]\nsampel = 1" + AGENT, r"\[judge\]: unknown key 'sampel'; did you mean 'sample'"),
        ('judge = "openai:gpt-4o-mini"' + AGENT, "no key in OPENAI_API_KEY"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(config, text, complaint):
    path = config(text)
    with pytest.raises(ConfigError, match=f"whonext.toml: .*{complaint}"):
        load_team(path)
    assert not path.with_name("whonext.db").exists()


@pytest.mark.parametrize("key", ["sk-proj-abcdefghijklmnop", "gsk_A1B2C3D4E5F6G7H8I9J0KLMN"])
@pytest.mark.parametrize("line", ['api_key = "{}"', 'api_key_env = "{}"', 'price = "{}"', "{} = 1", "api_key = {}"])
def test_a_pasted_key_is_never_echoed(config, line, key):
    with pytest.raises(ConfigError) as caught:
        load_team(config('[[agents]]\nname = "a"\nmodel = "openai:gpt-4o-mini"\n' + line.format(key)))
    assert key[-12:] not in str(caught.value)
