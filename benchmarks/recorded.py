"""A set of recorded outcomes, and the passes that whonext and its peers make over it."""

import re
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import whonext
from benchmarks import peers
from benchmarks.cache import cached_pass, code_digest, digest
from whonext.core.errors import InputError
from whonext.datasets.outcomes import load_outcomes
from whonext.evaluation.replay import play

WHONEXT = code_digest(Path(whonext.__file__).parent)  # now, so that it is the code that this process has loaded
# The sets of the part `checks`, and the field that is each one's check.
CHECKS = {"openhands-index": "score", "selfcheck-qa": "judge", "ldb-repair": "check"}


class RecordedSet:
    def __init__(self, folder, bench):
        self.name, self._folder, self._bench = folder.name, require(folder), bench
        self.outcomes = outcomes = load_outcomes(folder, bench.limit)
        self.best_score = outcomes.score[:, outcomes.best].mean()
        self.best_cost = outcomes.cost[:, outcomes.best].mean()
        self._digest = digest(len(outcomes), *(file.read_bytes() for file in sorted(folder.glob("outcomes.*"))))

    def ours(self, **settings):
        """A pass for each seed. `settings` go to `replay.play`, and from there to `Team`."""
        return self._passes(("whonext", WHONEXT, sorted(settings.items())), partial(play, self.outcomes, **settings))

    def theirs(self, peer, setting, *, weight, rate_every):
        key = (peer.name, version(peer.package), code_digest(Path(peers.__file__)), setting, weight, rate_every)
        make = peer.settings[setting]
        return self._passes(key, partial(peers.play_peer, self.outcomes, make, weight=weight, rate_every=rate_every))

    def credit(self):
        return credit(self._folder)

    def _passes(self, key, play_one):
        print(f"  {self.name}: {key[0]}", *key[2 if key[0] == "whonext" else 3 :], file=sys.stderr)
        return [
            cached_pass(self._bench.cache, (self._digest, seed, *key), partial(play_one, seed=seed))
            for seed in self._bench.seeds
        ]


def require(folder):
    if not folder.is_dir():
        raise InputError(f"{folder} is missing; benchmarks/__init__.py shows the data folder's layout")
    return folder


def credit(folder):
    """The source and the credit that its SOURCE.md gives."""
    file = folder / "SOURCE.md"
    text = file.read_text(encoding="utf-8") if file.exists() else ""
    entries = re.findall(r"^- \*\*(?:Source|Upstream|Credit):\*\*(.*(?:\n  .*)*)", text, re.MULTILINE)
    words = [" ".join(entry.partition("Converter:")[0].split()) for entry in entries]
    fields = re.findall(r"^- ((?:Repository|Commit|Licence|Labelled by): .*?)\.?$", text, re.MULTILINE)
    words += [f"{field}." for field in fields]
    return " ".join(entry[:1].upper() + entry[1:] for entry in words) or "No SOURCE.md."


def recorded_sets(bench):
    """All but those that are there for their check."""
    files = bench.data.glob("routing/*/outcomes.jsonl*")
    folders = sorted({file.parent for file in files if file.parent.name not in CHECKS})
    if not folders:
        raise InputError(f"{bench.data} has no routing/NAME/outcomes.jsonl.gz")
    return [RecordedSet(folder, bench) for folder in folders]
