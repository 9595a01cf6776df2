"""wmt23-mqm: free-form replies of a baseline and of candidates, each with people's score and a judge's."""

import gzip
import json
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from benchmarks.rating import ScoredReply
from benchmarks.recorded import credit, require

JUDGE = "gpt-4-gemba-mqm"
WORST_PENALTY = 25  # MQM's for a text that is no translation


class Pair(NamedTuple):
    id: str  # of the task, whose text may recur
    text: str
    baseline: ScoredReply
    candidate: ScoredReply


@dataclass(frozen=True)
class Candidate:
    name: str  # such as "he-en/ONLINE-A", since a system's name means another system in each language pair
    pairs: list[Pair]

    @property
    def loss(self):
        """Points below the baseline, by people's scores."""
        return 100 * fmean(pair.baseline.people - pair.candidate.people for pair in self.pairs)


class Translations:
    def __init__(self, data):
        folder, pairs = require(data / "pairs" / "wmt23-mqm"), defaultdict(list)
        with gzip.open(folder / "pairs.jsonl.gz", "rt", encoding="utf-8") as file:
            for row in map(json.loads, file):
                pair = Pair(row["id"], row["text"], _scored(row["baseline"]), _scored(row["candidate"]))
                pairs[f"{row['subset']}/{row['candidate']['model']}"].append(pair)
        self.candidates = {name: Candidate(name, each) for name, each in pairs.items()}
        self.credit = credit(folder)


def _scored(cell):
    people, judge = (max(0.0, 1 + penalty / WORST_PENALTY) for penalty in (cell["score"], cell["judged"][JUDGE]))
    return ScoredReply(cell["text"], people, judge)
