"""One cold pass over a candidate's free-form replies, in shadow, with a person who rates what review offers."""

import random
from dataclasses import dataclass

from benchmarks.rating import Pace, with_text
from whonext import Agent, Reply, Team, Verdict

PACE = Pace(ratings=10, every=20, most=150)
PRICES = {"baseline": 0.005, "candidate": 0.001, "judge": 0.00025}  # dollars a call; the judge's is for one reply


@dataclass(frozen=True)
class RatedPass:
    ratings: int
    ratings_to_prove: int | None  # those given before the candidate first served; None if it never did
    cost: float  # every call, as a share of the baseline's bill
    reported: float  # the same, by the team's own books

    @property
    def had_traffic(self):
        return self.ratings_to_prove is not None


def rated_pass(pairs, seed, *, judged, pace=PACE):
    paid, asked, ratings, ratings_to_prove = [], {}, 0, None
    by_id = {pair.id: pair for pair in pairs}

    def agent(name):
        def call(task):
            paid.append(PRICES[name])
            return Reply(getattr(by_id[task.metadata["id"]], name).text, cost=PRICES[name])

        return Agent(name, call=call, typical_cost=PRICES[name], timeout=None)

    def judge(task, reply):
        paid.append(PRICES["judge"])
        return Verdict(_scored(by_id[task.metadata["id"]], reply.text).judge, PRICES["judge"])

    agents, settings = [agent("baseline"), agent("candidate")], {"judge": judge} if judged else {}
    with Team(agents, store=":memory:", seed=seed, baseline="baseline", shadow=True, **settings) as team:
        for done, pair in enumerate(random.Random(seed).sample(pairs, len(pairs)), 1):
            result = team.run(pair.text, metadata={"id": pair.id})
            asked[result.id] = pair
            if result.agent == "candidate" and ratings_to_prove is None:
                ratings_to_prove = ratings
            team.flush()
            ratings += _rate(team, asked, pace.room(done, ratings))
        reported = team.health()["spent"]
    bill = len(pairs) * PRICES["baseline"]
    return RatedPass(ratings, ratings_to_prove, sum(paid) / bill, reported / bill)


def _rate(team, asked, room):
    """One item at a time, so that the person stops when review does. Gives how many were rated."""
    rated = 0
    while rated < room and (offered := team.review(limit=1)):
        (item,) = offered
        for reply in item.replies:
            team.feedback(item.id, _scored(asked[item.id], reply.text).people, step=reply.step, source="person")
        rated += 1
    return rated


def _scored(pair, text):
    return with_text(text, (pair.baseline, pair.candidate))
