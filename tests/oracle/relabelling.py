"""Relabelled draws, checked and then undone.

ppl may relabel only if exchanging labels leaves the density unchanged. The oracle looks for that
exchange itself. A uniformly random one then turns each relabelled draw back into a true draw, so
that every function that the exchange leaves alone, sorted values included, is put to the test.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .case import Case
from .evaluator import Element, States
from .laws import Rng

SCREENED, CONFIRMED = 16, 500  # states at which each exchange is tried, and then each that passes
MAX_MIXING_ROUNDS = 6


def _label_in(name: str) -> int:
    """2 for `mu2` or `mu2_far`, and 0 for a name with no digit."""
    digit = re.search(r"\d", name)
    return int(digit[0]) if digit else 0


@dataclass(frozen=True)
class Exchange:
    """How a permutation of the labels acts on a state."""

    count: int
    axes: dict[str, tuple[int, ...]]  # of each array, those that the labels index
    holders: dict[str, float]  # variables whose values are labels, each with the first label
    flips: tuple[str, ...]  # weights of one of two labels: p becomes 1 - p
    numbered: tuple[str, ...] = ()  # variables whose names hold their label, as mu1 and mu2 do

    def applied(self, states: States, order: Sequence[int]) -> States | None:
        """Label k + 1 becomes label order[k] + 1. None if an unknown would land on a known cell."""
        moved = {}
        for (name, *indices), x in states.items():
            for axis in self.axes.get(name, ()):
                indices[axis] = order[indices[axis] - 1] + 1
            if name in self.holders:
                first = self.holders[name]
                x = first + np.take(order, (x - first).astype(int))
            elif name in self.flips and order[0] == 1:
                x = 1 - x
            elif name in self.numbered:
                label = _label_in(name)
                name = name.replace(str(label), str(order[label - 1] + 1), 1)
            moved[name, *indices] = x
        return moved if moved.keys() == states.keys() else None

    def shuffled(self, states: States, rng: Rng) -> States:
        """Each state under a uniformly random permutation of its own."""
        orders = list(itertools.permutations(range(self.count)))
        chosen = rng.integers(len(orders), size=len(next(iter(states.values()))))
        images = [self.applied(states, order) for order in orders]
        rows = np.arange(len(chosen))
        return {e: np.array([image[e] for image in images])[chosen, rows] for e in states}


def _subsets(items: Sequence[Any]) -> list[tuple[Any, ...]]:
    return [part for n in range(len(items) + 1) for part in itertools.combinations(items, n)]


def _candidates(case: Case, names: Collection[str]) -> Iterator[Exchange]:
    """Only the named variables may move, and the labels that point at them."""
    shapes: dict[str, np.ndarray] = {}
    supports: dict[str, tuple[float, float]] = {}
    for (name, *indices), law in case.prior.laws.items():
        shapes[name] = np.maximum(shapes.get(name, 0), indices)
        if law.discrete:
            low, high = supports.get(name, law.support)
            supports[name] = min(low, law.support[0]), max(high, law.support[1])
    outside = {e[0] for e, x in case.prior.states.items() if x.min() < 0 or x.max() > 1}
    named = [name for name in shapes if name in names]
    numbered = tuple(name for name in named if _label_in(name) and not len(shapes[name]))
    counts = {int(n) for name in named for n in shapes[name]} | set(map(_label_in, numbered))
    for count in sorted(n for n in counts if 1 < n <= 5):
        own = tuple(name for name in numbered if _label_in(name) <= count)
        axes = [_subsets(np.flatnonzero(shapes[name] == count).tolist()) for name in named]
        labels = [name for name, (low, high) in supports.items() if high - low + 1 == count]
        weights = [name for name in named if count == 2 and name not in {*outside, *supports}]
        for chosen, holders, flips, renamed in itertools.product(
            itertools.product(*axes), _subsets(labels), _subsets(weights), dict.fromkeys([(), own])
        ):
            first = {name: supports[name][0] for name in holders}
            yield Exchange(count, dict(zip(named, chosen)), first, flips, renamed)


def _preserving(case: Case, exchanges: Sequence[Exchange], states: States) -> list[Exchange]:
    """Those that leave alone the prior, the factors, and the likelihood of each observation.

    Observations count one by one, since data that merely tie are no symmetry of the model.
    Unknowns that no evidence bears on do not count: an unused leaf must change nothing.
    """
    owners, images = [], [states]
    for number, exchange in enumerate(exchanges):
        labels = list(range(exchange.count))
        generators = ([1, 0, *labels[2:]], [*labels[1:], 0])  # of all permutations
        moved = [exchange.applied(states, order) for order in generators]
        if None not in moved:
            owners.append(number)
            images += moved
    size = len(next(iter(states.values())))
    together = {e: np.concatenate([image[e] for image in images]) for e in states}
    scored = case.evaluate(len(images) * size, together)
    zero = np.zeros(scored.size)
    prior = sum((term for own, term in scored.priors.items() if own[0] in scored.borne), zero)
    terms = [prior, sum(scored.factors, zero), *scored.likelihoods.values()]
    terms = np.array([zero + term for term in terms]).reshape(len(terms), len(images), size)
    terms[np.isnan(terms)] = -np.inf
    same = np.isclose(terms[:, 1:], terms[:, :1], 1e-7, 1e-7).all((0, 2)).reshape(-1, 2).all(1)
    return [exchanges[number] for number, kept in zip(owners, same) if kept]


def exchanges(case: Case, names: Collection[str], drawn: States) -> list[Exchange]:
    """Every exchange of these variables that holds both at prior draws and at the answer's."""

    def states(count: int) -> States:
        rows = np.linspace(0, len(next(iter(drawn.values()))) - 1, count // 2).astype(int)
        return {e: np.append(case.prior.states[e][: count // 2], x[rows]) for e, x in drawn.items()}

    def moves_a_parameter(exchange: Exchange) -> bool:
        return any(exchange.axes.get(e[0]) or e[0] in exchange.numbered for e in case.prior.borne)

    found = list(filter(moves_a_parameter, _candidates(case, names)))
    for count in (SCREENED, CONFIRMED):
        found = _preserving(case, found, states(count)) if found else []
    return found


def unlabelled(states: States, found: Sequence[Exchange], rng: Rng) -> States:
    """If several exchanges hold, ppl may have used any, so they take turns until all are mixed."""
    for _ in range(min(len(found), MAX_MIXING_ROUNDS)):
        for exchange in found:
            states = exchange.shuffled(states, rng)
    return states


def moved_with_the_labels(case: Case, found: Sequence[Exchange], states: States) -> set[Element]:
    """The unknowns that no evidence bears on and that tell the labels apart, such as a prediction
    from the first component."""
    size = len(next(iter(states.values())))
    before, changed = case.evaluate(size, states), set()
    for exchange in found:
        moved = exchange.applied(states, [*range(1, exchange.count), 0])
        after = case.evaluate(size, moved)
        changed |= {
            element
            for own, term in before.priors.items()
            if own[0] not in before.borne and not np.allclose(term, after.priors[own])
            for element in own
        }
    return changed
