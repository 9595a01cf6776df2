import runpy
from pathlib import Path

from whonext import Log


def test_the_loop_takes_judges_and_learns_from_every_task(fake, monkeypatch, tmp_path, capsys):
    fake.respond = lambda _: "42"
    monkeypatch.setenv("OPENAI_BASE_URL", fake.openai_url)
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")
    monkeypatch.chdir(tmp_path)
    tasks = runpy.run_path(str(Path(__file__).parents[2] / "examples/langgraph_loop.py"), run_name="__main__")["TASKS"]
    assert capsys.readouterr().out.count("= 42") == len(tasks)
    with Log("whonext.db") as log:
        assert log.health()["rated"] == len(tasks)
        assert log.health()["spent"] > 0
