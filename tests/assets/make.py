"""Makes the kept store of the current format: `python -m tests.assets.make`.

Once a format is released, its store stands for users' data. If its test then fails, write a migration and leave the
store as it is.
"""

import json
import lzma
import sqlite3
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from tests.assets import members
from tests.assets.members import FOLDER, OLD_QUERY, OLD_STATE, OLD_TYPE
from tests.stage import Clock
from whonext import forget, prune
from whonext.core.records import Benchmarked, Context, Drawn, Plan, Relayed
from whonext.core.store import DAY
from whonext.store.sqlite_file import FORMAT
from whonext.sync import Sync


def work(team, clock, task_type, tasks, **options):
    for number in range(tasks):
        clock.now += 1
        result = team.run(f"Question {number}", task_type, **options)
        team.flush()
    return result.id


def choose(chooser, state, best, times):
    for number in range(times):
        choice = chooser.choose(state, actions=[("quick", "deep")[number % 2]])
        chooser.feedback(choice.id, 0.9 if choice.action == best else 0.1)
    return choice.id


def shadow(store, clock, numbers, name="sums", *, rated=True):
    with members.shadowed(store, clock, name) as team:
        for number in numbers:
            clock.now += 1
            result = team.run(str(number), "math")
            team.flush()
            for item in team.review() if rated else ():
                for reply in item.replies:
                    team.feedback(item.id, reply.text == item.text, step=reply.step)
    return result.id


def before_the_prune(store, clock):
    shadow(store, clock, range(110))
    # Only the folds have these two proofs: one of a plan that serves, and one that waits for ratings.
    shadow(store, clock, [number for number in range(260) if number % 50 != 7], "proven")
    shadow(store, clock, range(130), "proving", rated=False)
    shadow(store, clock, range(2), "idle")
    with members.desk(store, clock) as team:
        for task_type in (OLD_TYPE, "math"):
            for name in ("small", "large"):
                work(team, clock, task_type, 30, agent=name)
        team.releases.promote()
    with members.chooser("scanner", store, clock) as scanner:
        choose(scanner, OLD_STATE, "deep", 60)
        scanner.releases.snapshots.take()
    with members.ranker(store, clock) as ranker:
        for _ in range(40):
            ranker.feedback(ranker.rank(OLD_QUERY).id, used="hxq")
        ranker.releases.snapshots.take()


def after_the_prune(store, clock):
    """Returns some episodes' ids, by member."""
    with members.desk(store, clock) as team:
        releases = team.releases
        revised = work(team, clock, "math", 10)
        team.feedback(revised, {"accuracy": 0.25, "tone": 0.75}, source="person")
        releases.rollback(to=releases.snapshots.import_(releases.snapshots.export(releases.snapshots.take())))
        releases.resume()
        good = releases.snapshots.take()
        work(team, clock, "math", 5)
        releases.rollback(to=good, why="complaints")
        releases.resume()
        since = clock.now + 1
        voided = work(team, clock, "math", 5)
        releases.set_aside(since, why="the judge was broken")
        releases.promote()
        releases.start_test("small", "learned")
        releases.pin("large", site="default")
        releases.unpin(site="default")
        team._decisions.start(team._decisions.begin(Context()), "large", 30)
        team._journal.drop()
        for score in (0, 1):
            work(team, clock, "math", 2, run="ticket")
            team.feedback(run="ticket", score=score, source="person")
        work(team, clock, "math", 1, user="ada")
        forget(store, "ada", clock=clock)
        ids = {"desk": [revised, voided, work(team, clock, "math", 10)]}
    with members.chooser("scanner", store, clock) as scanner, members.chooser("linter", store, clock) as linter:
        first = scanner.choose({"stage": "triage"})
        scanner.feedback(first.id, reward=0.25, done=False)
        second = scanner.choose({"stage": "confirm"}, after=first.id)
        scanner.feedback(second.id, reward=0.5)
        ids |= {"scanner": [first.id, second.id], "linter": [choose(linter, {"language": "go"}, "quick", 20)]}
    with members.ranker(store, clock) as ranker:
        ranking = ranker.rank("Email the report", history=["find_file"])
        ranker.feedback(ranking.id, used="send_email")
        ranker.finish(ranker.rank("Email the report", history=["find_file", "send_email"]).id)
    with members.shadowed(store, clock, "idle") as team:
        for _ in range(25):  # shadowing pauses for repeats
            ids["idle"] = [work(team, clock, "math", 1)]
        for number in range(15):
            team.run(f"Repeat the number that ends this message.\n{'x' * number} {number}")
        team._journal.write(Relayed(member="idle", time=clock.now, id="relayed", endpoint="embeddings", cost=0.001))
        team._journal.write_now(Drawn(member="idle", time=clock.now, id=ids["idle"][0], rollout=1, proofs={2: True}))
        found = {"site": "replayed", "baseline": "large", "plan": Plan(("small",)), "promising": True, "spread": 0.1}
        found |= {"margin": 0.05, "monthly_saving": 1.0, "pairs": {}, "since": clock.now}
        team._journal.write_now(Benchmarked(member="idle", time=clock.now, **found))
    with members.shadowed(store, clock) as team:
        team.benchmark([{"text": "200", "task_type": "math", "expected": 200}])
    ids |= {"proven": [shadow(store, clock, range(300, 305), "proven")], "proving": []}
    return ids | {"tools": [ranking.id], "sums": [shadow(store, clock, range(140, 158))]}


def share(store, elsewhere, clock):
    """The store is also the central one, so that it has postings."""
    with members.chooser("stranger", elsewhere, clock) as stranger:
        choose(stranger, {"language": "rust"}, "deep", 40)
    with Sync(elsewhere, private=False, bounds=(0, 1), clock=clock) as theirs:
        theirs.push(store)
    with Sync(store, fleet="fleet", epsilon=100, batch=0, bounds=(0, 1), clock=clock) as ours:
        ours.sync(store)


def make(scratch):
    store, clock = scratch / "whonext.db", Clock(1_790_000_000.0)
    before_the_prune(store, clock)
    clock.now += 10 * DAY
    ids = after_the_prune(store, clock)
    share(store, scratch / "elsewhere.db", clock)
    prune(store, timedelta(days=5), clock=clock)
    with members.desk(store, clock) as team:
        spent_today = team.health()["budget"]["spent_today"]
    expected = {
        "time": clock.now,
        "spent_today": spent_today,
        "ids": ids,
        "records": {name: members.records(store, name, ids[name]) for name in ids},
        "beliefs": {name: members.beliefs(store, name) for name in ids},
    }
    with closing(sqlite3.connect(store)) as database:
        database.execute("VACUUM")
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"format-{FORMAT}.db.xz").write_bytes(lzma.compress(store.read_bytes()))
    (FOLDER / f"format-{FORMAT}.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder))
