"""Marking the words that one reply has and the other lacks, in bounded time."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby, pairwise

from whonext.reports.reviewing.nodes import Node

BUDGET = 1_000_000  # steps of difflib's inner loop for one pair, a fraction of a second. What is left is marked whole
LONGEST_COMPARED = 400_000  # characters in a reply
MOST_BY_WORD = 1500  # words in a stretch; a longer one is first lined up by sentence
SHORTEST_RUN = 3  # words; fewer in common, between two differences, are chance

# Chinese, Japanese and Thai have no spaces, so each character is a word. A word holds the spaces before it.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"\s*(?:[^\W{_UNSPACED}]+|\S)|\s+")
_SENTENCE_ENDS = frozenset(".!?;。！？")

Place = tuple[str, ...]  # the names of the calls and fields that a text is in
Stretch = tuple[range, range]  # of each side


class _Aligner:
    """difflib's own recursion takes cubic time at worst, so this one pays for each search from a budget."""

    def __init__(self) -> None:
        self._budget = BUDGET

    def differing(self, first: Sequence[str], second: Sequence[str]) -> Iterator[Stretch]:
        whole = _trimmed(first, second, (range(len(first)), range(len(second))))
        by_word = max(map(len, whole)) <= MOST_BY_WORD
        for stretch in [whole] if by_word else self._by_sentence(first, second, whole):
            yield from self._unmatched(first, second, _trimmed(first, second, stretch), SHORTEST_RUN)

    def _by_sentence(self, first: Sequence[str], second: Sequence[str], stretch: Stretch) -> Iterator[Stretch]:
        ours, theirs = _sentence_bounds(first, stretch[0]), _sentence_bounds(second, stretch[1])
        a = [tuple(first[start:stop]) for start, stop in pairwise(ours)]
        b = [tuple(second[start:stop]) for start, stop in pairwise(theirs)]
        for left, right in self._unmatched(a, b, (range(len(a)), range(len(b))), 1):
            yield range(ours[left.start], ours[left.stop]), range(theirs[right.start], theirs[right.stop])

    def _unmatched(
        self, first: Sequence[Hashable], second: Sequence[Hashable], stretch: Stretch, shortest: int
    ) -> list[Stretch]:
        ours, theirs = stretch
        a, b = first[ours.start : ours.stop], second[theirs.start : theirs.stop]
        matcher, counts = SequenceMatcher(None, a, b, autojunk=False), Counter(b)
        steps = [0, *accumulate(1 + counts[each] for each in a)]
        waiting, found = [(range(len(a)), range(len(b)))], []
        while waiting:
            left, right = waiting.pop()
            cost = steps[left.stop] - steps[left.start]
            if min(len(left), len(right)) >= shortest and cost <= self._budget:
                self._budget -= cost
                i, j, size = matcher.find_longest_match(left.start, left.stop, right.start, right.stop)
                if size >= shortest:
                    waiting.append((range(i + size, left.stop), range(j + size, right.stop)))
                    waiting.append((range(left.start, i), range(right.start, j)))
                    continue
            found.append((ours[left.start : left.stop], theirs[right.start : right.stop]))
        return found


def mark_differences(first: Sequence[Node], second: Sequence[Node]) -> None:
    """Changes both trees. A field is compared with the field of its name, wherever that stands."""
    sides = [_texts(Node("plain", [*side])) for side in (first, second)]
    if any(sum(len(str(node.children[at])) for _, node, at in side) > LONGEST_COMPARED for side in sides):
        return
    words: defaultdict[Place, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    leaves = []
    for side, texts in enumerate(sides):
        for place, node, at in texts:
            own, before = _WORD.findall(str(node.children[at])), words[place][side]
            leaves.append((node, at, own, place, side, len(before)))
            before += (word.strip() for word in own)
    aligner = _Aligner()
    differing = {(place, side): set[int]() for place in words for side in (0, 1)}
    for place, both in words.items():
        for stretch in aligner.differing(*both):
            for side in (0, 1):
                differing[place, side].update(stretch[side])
    for node, at, own, place, side, start in reversed(leaves):  # so that the places of earlier leaves hold
        node.children[at : at + 1] = _marked(own, start, differing[place, side])


def _texts(node: Node, place: Place = ()) -> list[tuple[Place, Node, int]]:
    """Each leaf, as its parent and its index there."""
    match node:
        case Node("note"):
            return []
        case Node("field" | "call", [Node("name", [str(name)]), *_]):
            place = (*place, name)
        case Node("name"):
            place = (*place, "")
    found = []
    for at, child in enumerate(node.children):
        found += [(place, node, at)] if isinstance(child, str) else _texts(child, place)
    return found


def _marked(words: Sequence[str], start: int, differing: set[int]) -> list[Node | str]:
    parts: list[Node | str] = []
    for differs, run in groupby(enumerate(words, start), lambda each: each[0] in differing):
        text = "".join(word for _, word in run)
        if differs and (said := text.lstrip()):
            parts += [text.removesuffix(said), Node("mark", [said])]
        else:
            parts.append(text)
    return [part for part in parts if part != ""]


def _trimmed(first: Sequence[str], second: Sequence[str], stretch: Stretch) -> Stretch:
    """Without the beginning and the end that both have."""
    ours, theirs = stretch
    while ours and theirs and first[ours[0]] == second[theirs[0]]:
        ours, theirs = ours[1:], theirs[1:]
    while ours and theirs and first[ours[-1]] == second[theirs[-1]]:
        ours, theirs = ours[:-1], theirs[:-1]
    return ours, theirs


def _sentence_bounds(words: Sequence[str], within: range) -> list[int]:
    return sorted({within.start, *(at + 1 for at in within if words[at] in _SENTENCE_ENDS), within.stop})
