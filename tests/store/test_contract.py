"""What every store must do."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whonext.core.errors import StoreError
from whonext.core.records import STOP, Configuration, Context, Episode, Feedback, JudgeCall, Profile, Step
from whonext.core.store import Checkpoint, Reservation, RetentionHorizon
from whonext.store import open_store


@pytest.fixture(params=["file", "memory", "postgres"])
def store(request):
    places = {"file": "path", "postgres": "postgres"}
    store = open_store(request.getfixturevalue(places[request.param]) if request.param in places else ":memory:")
    yield store
    store.close()


def episode(id, member="team", **fields):
    fields = {"context": Context(), "steps": (Step("a", 1.0, ("a", "b")),), "returned": 0, **fields}
    return Episode(member=member, time=1.0, id=id, **fields)


def feedback(id, **fields):
    return Feedback(member="team", time=2.0, id=id, source="user", **{"score": 1.0, **fields})


def test_entries_come_back_whole_and_in_order(store):
    entries = [
        Configuration(member="team", time=0.5, profiles=(Profile("a", "v1", 0.1),), policy={"name": "default"}),
        episode("one", context=Context("math", b"\x00\xff"), stop_offered=("b", STOP)),
        feedback("one", score={"style": 0.5}),
        feedback("one", follows=3, revises=True),
        JudgeCall(member="team", time=3.0, id="one", cost=0.1, outcome="unreadable"),
    ]
    positions = [store.append(entry) for entry in entries]
    assert store.read("team", 0, 10) == list(zip(positions, entries, strict=True))
    assert [entry for _, entry in store.read("team", positions[0], 2)] == entries[1:3]
    assert [entry for _, entry in store.read("team", 0, 10, "revision")] == [entries[3]]
    assert [entry for _, entry in store.about("one")] == entries[1:]
    assert store.head() == positions[-1]


def test_a_first_score_is_taken_only_while_nothing_refers_to_its_episode(store):
    ids = "old", "rated", "continued", "twice", "fresh"
    at = {id: store.append(episode(id)) for id in ids}
    for entry in (feedback("rated"), episode("next", handle="continued"), episode("twice")):
        store.append(entry)
    store.save_folds("team", RetentionHorizon(at["old"], 1.0), {"learner": b"fold"})
    head = store.head()
    assert [store.append_first(feedback(id), at[id]) for id in (*ids, "fresh")] == [0, 0, 0, 0, head + 1, 0]
    assert store.append_first(feedback("unknown"), head) == 0
    assert store.read("team", head, 10) == [(head + 1, feedback("fresh"))]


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


def test_snapshots_are_replaced_only_by_a_writer_that_has_seen_them(store):
    for serial, body, seen in ((1, b"a", 0), (2, b"b", 0), (3, b"c", 0), (2, b"new", 1), (2, b"late", 1), (2, b"", 0)):
        store.save_snapshot("team", "learner", serial, 10 * serial, body, seen)
    store.drop_snapshots("team", "learner", [1])
    assert store.snapshots("team", "learner") == [(3, 30, 1), (2, 20, 2)]
    assert [store.snapshot("team", "learner", serial) for serial in (1, 2)] == [None, b"new"]
    assert store.snapshots("team", "other") == []


def test_a_batch_comes_back_whole_at_the_positions_given(store):
    store.append(episode("first"))
    odd = [episode("it's ?, %s, $1 \\ é"), episode("nul\0", text="\0"), episode("NULL", handle="first")]
    for entries in ([feedback(f"id{n}", score=n / 999) for n in range(900)], odd, []):
        with store.transaction():
            positions = store.append_many(entries)
        assert store.about(*(entry.id for entry in entries)) == list(zip(positions, entries, strict=True))
    assert [entry.id for _, entry in store.about("first")] == ["first", "NULL"]
    assert store.about("nul") == []


@pytest.mark.parametrize("second", [0, 0.001, 43_200, 86_399.999])
def test_a_cost_counts_on_its_own_utc_day(store, second):
    midnight = 20_001 * 86_400
    with store.transaction():
        store.append_many([JudgeCall(member="team", time=midnight + second, id=id, cost=0.1 + 1e-12) for id in "ab"])
    assert [store.balance("team", midnight + days * 86_400).spent for days in (-1, 0, 1)] == [0, 2 * (0.1 + 1e-12), 0]


def test_a_runs_account_is_charged_once_for_a_hold_and_restarted_once_for_a_pass(store):
    assert (store.open_run("run", 0.0, 0.5), store.open_run("run", 1.0, 9.0)) == (0.5, 0.5)
    for id in ("one", "dead"):
        store.hold(Reservation(id, "run", 0.0, 2.0, 5.0))
    for _ in range(2):
        store.charge_run("one", "run", 2.0, 1.0)
    assert (store.open_run("run", 3.0, 0.0), store.unlogged("run", 9.0)) == (1.5, 2.0)
    for spent in (1.0, 2.0):
        store.restart_run("run", 10.0, "attempt")
        store.hold(Reservation("two", "run", 0.0, 2.0, 50.0))
        store.charge_run("two", "run", 11.0, 1.0)
        assert (store.open_run("run", 12.0, 0.0), store.unlogged("run", 99.0)) == (spent, 0.0)


def test_idle_runs_leave_the_store_as_new_ones_come(store):
    for number in range(9):
        store.open_run(f"old {number}", 0.0, 1.0)
        store.hold(Reservation(f"dead {number}", f"old {number}", 0.0, 1.0, 5.0))
    store.charge_run("dead 0", "old 0", 10.0, 1.0)
    assert [store.open_run(f"old {number}", 86_401.0, 0.0) for number in range(3)] == [2.0, 0.0, 0.0]
    assert [store.database.read(f"SELECT count(*) FROM {table}")[0][0] for table in ("runs", "holds")] == [3, 0]


def test_a_hold_stands_until_it_is_released_or_expires(store):
    store.hold(Reservation("one", "team", 0.25, 1.0, 100.0))
    store.hold(Reservation("two", "team", 0.0, 2.0, 200.0))
    assert (store.balance("team", 50.0), store.balance("team", 50.0, "one")) == ((0.25, 3.0), (0.0, 2.0))
    for _ in range(2):
        store.release("two", "team", 60.0, 0.125)
    assert [store.balance("team", time) for time in (150.0, 86_400.0)] == [(1.375, 0.0), (0.0, 0.0)]
    assert [store.unlogged("team", time) for time in (50.0, 150.0, 86_400.0)] == [0, 1.25, 1.25]
    store.release("one", "team", 160.0, 0.0)  # its worker was only slow
    assert (store.balance("team", 170.0), store.unlogged("team", 170.0)) == ((0.125, 0.0), 0)


def test_kept_snapshots_come_back_newest_first(store):
    kept = [Checkpoint(serial, 1_800_000_000.125, 2**40, "manual", 7, "team") for serial in (1, 2, 3)]
    for each in kept:
        store.keep("team", each, b"\x00\xff")
    store.drop_kept("team", [2])
    assert (store.kept("team"), store.kept_body("team", 1)) == ([kept[2], kept[0]], b"\x00\xff")


def test_removing_spares_what_later_entries_need_and_reuses_no_position(store):
    for entry in (episode("old"), feedback("old"), episode("rated late"), episode("theirs", "other")):
        store.append(entry)
    last = store.append(feedback("rated late"))
    store.save_folds("team", RetentionHorizon(last - 1, 2.0), {"learner": b"fold"})
    assert store.remove_folded("team") == 2
    assert [len(store.about(id)) for id in ("old", "rated late", "theirs")] == [0, 2, 1]
    store.save_folds("team", RetentionHorizon(last, 2.0), {"another": b"new"})
    store.remove_folded("team")
    assert (store.horizon("team"), store.horizon("other")) == ((last, 2.0), None)
    assert (store.fold("team", "learner"), store.fold("team", None)) == (None, b"new")
    assert store.append(episode("next")) == last + 1


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(StoreError, match="closed"):
        store.head()


@given(st.text(), st.lists(st.text(min_size=1), min_size=1), st.floats(0, 1e9))
def test_any_text_stays_text(store, text, offered, cost):
    entry = episode("any", text=text, steps=(Step(offered[0], 0.5, tuple(offered), text=text, cost=cost),))
    position = store.append(entry)
    assert store.read("team", position - 1, 1) == [(position, entry)]
