import json

from tests.stage import agent, play
from whonext import Team


def teams(whonext):
    for store, tasks in (("there.db", 60), ("whonext.db", 0)):
        with Team([agent("echo")], store=whonext.folder / store) as team:
            play(team, {"echo": 1}, tasks)


def test_a_summary_travels_by_file(whonext):
    teams(whonext)
    options = "--store", "there.db", "--export", "s.json", "--public", "action=echo", "--public", "task_type=work"
    assert "waits for about 5,000 rated episodes, and has 60" in whonext("sync", *options, "--batch", "5000").stdout
    pushed = whonext.json("sync", *options, "--batch", "0")["pushed"]
    assert (pushed["released"], pushed["values"], pushed["epsilon"]) == (60, 1, 1)
    assert whonext("sync", "--import", "s.json").stdout == f"Took 1 value from {pushed['source']}.\n"
    whonext.write("s.json", "{}")
    assert "nothing was taken from s.json" in whonext.error("sync", "--import", "s.json")


def test_every_repeats(whonext):
    teams(whonext)
    assert "NOT private" in whonext("sync", "hub.db", "--store", "there.db", "--no-private").stdout
    process = whonext.start("sync", "hub.db", "--no-push", "--every", "1s", "--json")
    assert [len(json.loads(process.stdout.readline())["pulled"]["taken"]) for _ in range(2)] == [1, 0]


def test_mistakes_make_no_store(whonext):
    assert "--no-pull" in whonext.error("sync", "push")
    assert "1h" in whonext.error("sync", "hub.db", "--every", "60")
    assert list(whonext.folder.glob("*.db")) == []
