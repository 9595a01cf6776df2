import random
from datetime import UTC, datetime
from itertools import count

import pytest

from whonext import Agent, Reply, Team
from whonext.core.errors import InputError, TaskFailed
from whonext.core.records import STOP
from whonext.evaluation import evaluate, traffic
from whonext.policies import QLearning
from whonext.policies.rule import Rule

SKILL = {"small": {"easy": 0.9, "hard": 0.1}, "large": {"easy": 0.8, "hard": 0.8}}
COST = {"small": 0.001, "large": 0.01}
TRUTH = {"small": 0.5, "large": 0.8}


class Odds(Rule):
    """Chooses by a function of the situation."""

    name = "odds"

    def __init__(self, choose):
        self.distribution = choose


def one_step(**chances_of_small):
    def choose(situation):
        small = chances_of_small[situation.context.task_type]
        return {STOP: 1.0} if STOP in situation.offered else {"small": small, "large": 1 - small}

    return Odds(choose)


def escalating(chance):
    """Asks small, and then large with this chance."""

    def choose(situation):
        if not situation.steps:
            return {"small": 1.0}
        return {"large": chance, STOP: 1 - chance}

    return Odds(choose)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "log.db"


def log(store, tasks, policy="random", *, seed=0, rate=1.0, failing=0.0, options=dict, source="user", **settings):
    """Task n is at second n. `small` fails outright with the chance `failing`."""
    rng, now = random.Random(seed), [0.0]

    def agent(name):
        def reply(task):
            if name == "small" and rng.random() < failing:
                raise RuntimeError("down")
            return Reply(str(int(rng.random() < SKILL[name][task.task_type])), cost=COST[name])

        return Agent(name, call=reply, typical_cost=COST[name], timeout=None)

    with Team(map(agent, SKILL), store=store, policy=policy, seed=seed, clock=lambda: now[0], **settings) as team:
        for number in range(tasks):
            now[0] = float(number)
            try:
                result = team.run("task", ("easy", "hard")[number % 2], **options())
            except TaskFailed:
                continue
            if rng.random() < rate:
                team.feedback(result.id, float(result.text), source=source)
    return store


def holds(figure, truth, width=1.0):
    return (
        figure.lacks is None and figure.low <= truth + 1e-9 <= figure.high + 2e-9 and figure.high - figure.low < width
    )


@pytest.mark.field_case("estimate with no interval")
def test_every_agent_is_estimated_though_each_mostly_got_the_tasks_that_suit_it(store):
    found = evaluate(log(store, 1200, one_step(easy=0.85, hard=0.15)))
    assert (found.tasks, found.rated) == (1200, 1200)
    assert holds(found.logged.score, 0.79, 0.06)
    for verdict in found.targets:
        assert holds(verdict.score, TRUTH[verdict.target], 0.15)
        assert verdict.cost.mean == pytest.approx(COST[verdict.target])


@pytest.mark.field_case("estimate with no interval")
def test_intervals_cover_the_truth_on_adaptive_logs(tmp_path):
    logs = [log(tmp_path / f"{seed}.db", 250, QLearning(epsilon_min=0.3), seed=seed, max_steps=1) for seed in range(15)]
    verdicts = [verdict for each in logs for verdict in evaluate(each).targets if not verdict.why_not]
    assert len(verdicts) >= 20
    assert sum(holds(verdict.score, TRUTH[verdict.target], 0.6) for verdict in verdicts) >= 0.9 * len(verdicts)


@pytest.mark.field_case("estimate with no interval")
def test_an_agent_that_never_got_one_type_is_declined_but_can_be_judged_on_the_other(store):
    log(store, 300, one_step(easy=1.0, hard=0.0))
    (small,) = evaluate(store, agent="small").targets
    assert (small.score.mean, small.score.lacks, small.score.unseen) == (None, "overlap", pytest.approx(0.5, abs=0.01))
    assert "50% of the traffic" in small.why_not
    assert holds(evaluate(store, agent="small", task_type="easy").targets[0].score, 0.9, 0.15)


def test_routing_by_something_that_is_not_logged_does_not_flatter_an_agent(store):
    turns = count()

    def choose(situation):  # small gets the easy tasks, which have no type here
        return {STOP: 1.0} if situation.steps else {("small", "large")[next(turns) % 2]: 1.0}

    agents = [Agent(name, call=lambda task: "reply", timeout=None) for name in SKILL]
    with Team(agents, store=store, policy=Odds(choose)) as team:
        for number in range(200):
            team.feedback(team.run("task").id, float(number % 2 == 0))
    assert [verdict.score.lacks for verdict in evaluate(store).targets] == ["overlap", "overlap"]


def test_few_ratings_give_a_cost_and_no_score(store):
    for verdict in evaluate(log(store, 300, rate=0.04)).targets:
        assert (verdict.score.lacks, verdict.cost.lacks) == ("ratings", None)
        assert "Rate more" in verdict.why_not


def test_unrated_tasks_are_not_zeros(store):
    found = evaluate(log(store, 1000, rate=0.3), agent="large")
    assert holds(found.targets[0].score, 0.8, 0.2)
    assert holds(found.logged.score, 0.65, 0.15)


@pytest.mark.field_case("estimate with no interval")
def test_a_short_log_is_declined(store):
    assert {verdict.score.lacks for verdict in evaluate(log(store, 16)).targets} == {"sample"}


def test_plans_of_several_steps_are_weighted_at_each(store):
    log(store, 800, escalating(0.5))
    (always,) = evaluate(store, policy=escalating(1.0)).targets
    assert holds(always.score, 0.8, 0.15)
    assert always.cost.mean == pytest.approx(0.011, rel=0.02)
    assert holds(evaluate(store, agent="small").targets[0].score, 0.5, 0.15)


def test_stopping_earlier_than_the_log_ever_did_has_a_cost_and_no_score(store):
    (small,) = evaluate(log(store, 100, escalating(1.0)), agent="small").targets
    assert (small.score.lacks, small.cost.mean) == ("overlap", pytest.approx(0.001))


def test_returning_another_reply_has_no_score(store):
    first_reply = escalating(1.0)
    first_reply.best_reply = lambda situation: 0
    assert evaluate(log(store, 100, escalating(1.0)), policy=first_reply).targets[0].score.lacks == "overlap"


def test_a_lone_agent_scores_nothing_when_it_fails_and_a_fixed_policy_fails_over(store):
    log(store, 1200, failing=0.2)
    assert holds(evaluate(store, agent="small").targets[0].score, 0.4, 0.2)
    assert holds(evaluate(store, policy="fixed:small").targets[0].score, 0.56, 0.2)


def test_a_learner_meets_each_task_before_its_score(store):
    class Memoriser(Rule):
        name = "memoriser"

        def __init__(self):
            self.scores = 0

        def save(self):
            return {"scores": self.scores}

        def learn(self, episode, score):
            self.scores += 1

        def distribution(self, situation):
            if situation.steps:
                return {STOP: 1.0}
            known.append(self.scores)
            return {"large": 1.0}

    known = []
    evaluate(log(store, 50), policy=Memoriser(), since=10)
    assert known == list(range(10, 50))


def test_what_a_policy_object_already_knows_is_not_used(store):
    trained = QLearning()
    with Team([Agent(name, call=str) for name in SKILL], store=log(store, 200, trained), policy=trained) as team:
        trained = team.releases.snapshots.policy(team.releases.snapshots.take())
    assert evaluate(store, policy=trained) == evaluate(store, policy="q-learning")


def test_another_goal_changes_what_the_policy_would_spend(store):
    log(store, 600, max_steps=1)
    thrifty, lavish = (evaluate(store, policy="default", answer_value=value).targets[0] for value in (0.002, 10))
    assert holds(thrifty.score, 0.5, 0.2)
    assert lavish.score.low > thrifty.score.high
    assert lavish.cost.low > thrifty.cost.high


def test_a_snapshot_is_judged_only_on_later_tasks(store):
    log(store, 150, "default", max_steps=1)
    with Team([Agent(name, call=str, typical_cost=COST[name]) for name in SKILL], store=store) as team:
        serial = team.releases.snapshots.take()
    with pytest.raises(InputError, match="after that snapshot"):
        evaluate(store, snapshot=serial)
    found = evaluate(log(store, 400, seed=1, max_steps=1), snapshot=serial)
    assert found.tasks == 400
    assert found.targets[0].score.low > 0.65


def test_both_arms_of_a_rollout_are_used(store):
    small, large = evaluate(log(store, 1000, "fixed:large", baseline="small")).targets
    assert holds(small.score, 0.5, 0.15)
    assert holds(large.score, 0.8, 0.3)


def test_tasks_whose_agent_was_named_are_left_out(store):
    log(store, 10, options=lambda: {"agent": "small"})
    with pytest.raises(InputError, match="no policy had a say"):
        evaluate(store)
    found = evaluate(log(store, 20))
    assert (found.tasks, found.left_out) == (20, 10)


def test_scores_that_were_set_aside_are_void(store):
    log(store, 100, source="judge")
    with Team([Agent("small", call=str)], store=store) as team:
        team.releases.set_aside(0, 59)
    assert evaluate(store).rated == 40


def test_the_stretch_is_found_across_pages(store, monkeypatch):
    whole = evaluate(log(store, 100))
    monkeypatch.setattr(traffic, "PAGE", 7)
    assert evaluate(store) == whole
    found = evaluate(store, until=datetime.fromtimestamp(80, UTC), limit=30)
    assert (found.tasks, found.since, found.until, found.limited) == (30, 50, 79, True)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"agent": "huge"}, "it has small, large"),
        ({"policy": "fixed:huge"}, "it has small, large"),
        ({"agent": "small", "policy": "random"}, "give one of"),
        ({"agent": "small", "answer_value": 1}, "give agent or answer_value"),
        ({"task_type": "odd"}, "no tasks of that type"),
        ({"snapshot": 99}, "no snapshot 99"),
    ],
)
def test_what_cannot_be_asked_is_refused_plainly(store, settings, words):
    with pytest.raises(InputError, match=words):
        evaluate(log(store, 4), **settings)
