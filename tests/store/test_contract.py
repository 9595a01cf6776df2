"""What every store must do."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whonext.core.errors import StoreError
from whonext.core.records import STOP, Context, Episode, Feedback, Judging, Lineup, Profile, Step
from whonext.store import open_store


@pytest.fixture(params=["file", "memory"])
def store(request, path):
    store = open_store(path if request.param == "file" else ":memory:")
    yield store
    store.close()


def episode(id, member="team", **fields):
    fields = {"context": Context(), "steps": (Step("a", 1.0, ("a", "b")),), "returned": 0, **fields}
    return Episode(member=member, time=1.0, id=id, **fields)


def feedback(id, **fields):
    return Feedback(member="team", time=2.0, id=id, source="user", **{"score": 1.0, **fields})


def test_entries_come_back_whole_and_in_order(store):
    entries = [
        Lineup(member="team", time=0.5, profiles=(Profile("a", "v1", 0.1),), policy={"name": "default"}),
        episode("one", context=Context("math", b"\x00\xff"), stop_offered=("b", STOP)),
        feedback("one", score={"style": 0.5}),
        feedback("one", follows=3, revises=True),
        Judging(member="team", time=3.0, id="one", cost=0.1, outcome="unreadable"),
    ]
    positions = [store.append(entry) for entry in entries]
    assert store.read("team", 0, 10) == list(zip(positions, entries, strict=True))
    assert [entry for _, entry in store.read("team", positions[0], 2)] == entries[1:3]
    assert [entry for _, entry in store.read("team", 0, 10, "revision")] == [entries[3]]
    assert [entry for _, entry in store.about("one")] == entries[1:]
    assert store.head() == positions[-1]


def test_members_are_kept_apart(store):
    for id, member in (("one", "x"), ("two", "y"), ("three", "x")):
        store.append(episode(id, member))
    assert [entry.id for _, entry in store.latest("x", "episode", 5)] == ["three", "one"]


def test_a_failed_transaction_leaves_nothing(store):
    def fail():
        with store.transaction():
            store.append(episode("lost"))
            with store.transaction():
                store.append(feedback("lost"))
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert store.about("lost") == []
    store.append(episode("kept"))
    assert store.about("kept")[0].entry == episode("kept")


def test_snapshots_are_saved_replaced_and_dropped(store):
    for serial, body in ((1, b"a"), (2, b"b"), (3, b"c"), (2, b"new")):
        store.save_snapshot("team", "learner", serial, 10 * serial, body)
    store.drop_snapshots("team", "learner", [1])
    assert store.snapshots("team", "learner") == [(3, 30), (2, 20)]
    assert [store.snapshot("team", "learner", serial) for serial in (1, 2)] == [None, b"new"]
    assert store.snapshots("team", "other") == []


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(StoreError, match="closed"):
        store.head()


@given(st.text(), st.lists(st.text(min_size=1), min_size=1), st.floats(0, 1e9))
def test_any_text_stays_text(store, text, offered, cost):
    entry = episode("any", text=text, steps=(Step(offered[0], 0.5, tuple(offered), text=text, cost=cost),))
    position = store.append(entry)
    assert store.read("team", position - 1, 1) == [(position, entry)]
