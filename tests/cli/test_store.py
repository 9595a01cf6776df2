import json

from tests.stage import agent
from whonext import Log, Team


def test_forget_says_what_it_removed_and_fails_for_an_unknown_user(whonext):
    with Team([agent("a")], store=(store := whonext.folder / "whonext.db")) as team:
        ids = [team.run("My address is 1 Main Street", user=user).id for user in ("Ada L", "Ada L", "bob", "eve")]
    assert (
        "no task in this store names the user 'ada l'" in whonext("store", "forget", "--user", "ada l", status=1).stderr
    )
    assert "in quotes" in whonext("store", "forget", "--user", "bob", "L", status=1).stderr
    assert "from 2 of the tasks" in whonext("store", "forget", "--user", "Ada L").stdout
    assert "already" in whonext("store", "forget", "--user", "Ada L").stdout
    removed = json.loads(whonext("store", "forget", "--user", "eve", "--json").stdout)
    assert (removed["tasks"], removed["earlier"], removed["bytes"] > 0) == (1, 0, True)
    with Log(store) as log:
        assert [bool(log.explain(id)["text"]) for id in ids] == [False, False, True, False]
