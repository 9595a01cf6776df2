"""What each action is worth to each member in each state.

    value = the sum, over the member's owners and the state's features, of a term for the action and one for any action

A refit solves for all the terms together. Until the next one, each value moves its own terms by a Kalman step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct, field

from whonext.policies.pooled.evidence import Table
from whonext.policies.pooled.features import ALWAYS, FLEET, GROUP, MEMBER, TRANSFER, Feature, Layout, Who
from whonext.policies.pooled.scale import SCORE_CENTRE, SCORE_UNIT, scales
from whonext.policies.pooled.solver import NOISE, Problem

# Prior variances of each level's terms, as shares of the values' variance. Refits learn factors on them.
LEVELS = {FLEET: 0.04, TRANSFER: 0.04, GROUP: 0.06, MEMBER: 0.03}
ANY = "\n"  # in place of an action: how well a member does, or how easy a state is, whatever is chosen
EASE = 0.02  # the prior variance of those terms
MAX_SURPRISE = 8.0  # standard deviations

Terms: TypeAlias = dict[str, list[float]]  # by action: mean and variance
Slot: TypeAlias = tuple[str, str, str, float, bool]  # owner, feature, kind, base variance, and whether it is for ANY


def slots(who: Who, features: Sequence[Feature]) -> list[Slot]:
    found = [
        (owner, name, owner[0] + kind, LEVELS[owner[0]] * share, False)
        for owner in who
        for name, kind, share in features
    ]
    found += [(ANY, name, ANY + kind, EASE * share, True) for name, kind, share in features]
    found.append((ANY + who[-1], ALWAYS, ANY + ANY, EASE, True))
    return found


class Model(Struct):
    layout: Layout = field(default_factory=Layout)
    terms: dict[str, dict[str, Terms]] = {}  # by owner and feature, in the member's unit about its centre
    kind_factors: dict[str, float] = {}
    owner_factors: dict[str, float] = {}
    noises: dict[str, float] = {}  # by member; the fleet's is for newcomers
    scale: tuple[float, float] = (SCORE_CENTRE, SCORE_UNIT)
    own_scales: dict[str, tuple[float, float]] = {}

    def scale_of(self, member: str) -> tuple[float, float]:
        return self.own_scales.get(member, self.scale)

    def noise_of(self, member: str) -> float:
        return self.noises.get(member) or self.noises.get(FLEET, NOISE)

    def view(self, who: Who, features: Sequence[Feature], *, attach: bool) -> View:
        """Only an attached view may be taught: it adds its missing terms to the model."""
        own: list[tuple[Terms, float]] = []
        ease: list[tuple[Terms, float]] = []
        for owner, name, kind, base, for_any in slots(who, features):
            if attach:
                terms = self.terms.setdefault(owner, {}).setdefault(name, {})
            else:
                terms = self.terms.get(owner, {}).get(name, {})
            prior = base * self.kind_factors.get(kind, 1.0) * self.owner_factors.get(owner, 1.0)
            (ease if for_any else own).append((terms, prior))
        return View(own, ease, *self.scale_of(who[-1]), self.noise_of(who[-1]), features[-1][0])

    def refit(self, table: Table, borrowed: Table, layout: Layout, scores: bool) -> Model:
        """A new model, whose search starts from this one's factors. `scores`: all values are from 0 to 1."""
        sites = [*table.items(), *borrowed.items()]
        features = {state: layout.features(state) for state in {state for (_, state), _ in sites}}
        places: dict[tuple[str, str], int] = {}
        kinds: dict[str, int] = {}
        owners: dict[str, int] = {}
        actions = {ANY: 0}
        about, used, widths, rows = [], [], [], []
        for site, ((who, state), cells) in enumerate(sites):
            found = slots(who, features[state])
            widths.append(len(found))
            for owner, name, kind, base, for_any in found:
                place = places.get((owner, name))
                if place is None:
                    place = places[owner, name] = len(places)
                    indices = kinds.setdefault(kind, len(kinds)), owners.setdefault(owner, len(owners))
                    about.append((base, *indices, not for_any))
                used.append(place)
            for action, cell in cells.items():
                index = actions.setdefault(action, len(actions))
                rows.append((cell.count, cell.mean, cell.scatter, site, index, owners[who[-1]]))

        by_cell, by_place, width = np.array(rows).T, np.array(about).T, np.array(widths)
        (count, mean, scatter), (site_of, action_of, member) = by_cell[:3], by_cell[3:].astype(int)
        kind_of, owner_of, specific = by_place[1:].astype(int)
        links = width[site_of]
        cell_of = np.repeat(np.arange(len(rows)), links)
        place_of = np.array(used)[np.arange(len(cell_of)) + (width.cumsum()[site_of] - links.cumsum())[cell_of]]
        codes, term_of = np.unique(
            place_of * len(actions) + action_of[cell_of] * specific[place_of], return_inverse=True
        )
        term_place, term_action = np.divmod(codes, len(actions))

        usual, apart, own = scales(member, count, mean, scatter, scores)
        by_owner = np.tile(usual, (len(owners), 1))
        by_owner[apart] = own.reshape(-1, 2)
        centre, unit = by_owner[member].T
        problem = Problem(
            count=count,
            mean=(mean - centre) / unit,
            scatter=scatter / unit**2,
            member=member,
            measured=site_of < len(table),
            cell=cell_of,
            term=term_of,
            base=by_place[0][term_place],
            kind=kind_of[term_place],
            owner=owner_of[term_place],
            kind_factor=np.array([self.kind_factors.get(kind, 1.0) for kind in kinds]),
            owner_factor=np.array([self.owner_factors.get(owner, 1.0) for owner in owners]),
            noise=np.array([self.noise_of(owner) for owner in owners]),
        )
        solved = np.column_stack(problem.solve()).tolist()

        owner_names, action_names = list(owners), list(actions)
        model = Model(
            layout=layout,
            terms={owner: {} for owner in owners},
            kind_factors=dict(zip(kinds, problem.kind_factor.tolist(), strict=True)),
            owner_factors=dict(zip(owners, problem.owner_factor.tolist(), strict=True)),
            noises=dict(zip(owners, problem.noise.tolist(), strict=True)),
            scale=tuple(usual.tolist()),
            own_scales={owner_names[each]: tuple(by_owner[each].tolist()) for each in apart},
        )
        filled = [model.terms[owner].setdefault(name, {}) for owner, name in places]
        for at, index, term in zip(term_place.tolist(), term_action.tolist(), solved, strict=True):
            filled[at][action_names[index]] = term
        return model


class View(Struct):
    """The terms of one member in one state, each with its prior variance."""

    own: list[tuple[Terms, float]]
    ease: list[tuple[Terms, float]]
    centre: float
    unit: float
    noise: float
    whole: str  # the state's most particular feature

    def belief(self, action: str, visits: float) -> tuple[float, float]:
        """The mean and standard deviation of its worth, less what is unsure about all actions alike."""
        mean = variance = widest = 0.0
        for terms, prior in self.own:
            widest += prior
            if term := terms.get(action):
                mean += term[0]
                variance += term[1]
            else:
                variance += prior
        for terms, _ in self.ease:
            if term := terms.get(ANY):
                mean += term[0]
        # Terms that rest on the same visits count their doubt twice. The member's own visits bound it.
        variance = min(variance, 1 / (1 / widest + visits / self.noise))
        return self.centre + self.unit * mean, self.unit * variance**0.5

    def teach(self, action: str, value: float) -> float:
        """Returns how far above its forecast the value was, in standard deviations."""
        found = [terms.get(action) or terms.setdefault(action, [0.0, prior]) for terms, prior in self.own]
        found += [terms.get(ANY) or terms.setdefault(ANY, [0.0, prior]) for terms, prior in self.ease]
        error, variance, noise = (value - self.centre) / self.unit, self.noise, self.noise
        for mean, doubt in found:
            error -= mean
            variance += doubt
        spread: float = variance**0.5
        surprise = max(-MAX_SURPRISE, min(MAX_SURPRISE, error / spread))
        gain = surprise / spread
        for term in found:
            doubt = term[1]
            term[0] += gain * doubt
            term[1] = doubt * noise / (doubt + noise)
        return surprise
