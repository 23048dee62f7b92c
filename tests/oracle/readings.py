"""An answer in the oracle's terms: draws and exact figures for each element."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ppl.results.posterior import Posterior

from . import relabelling
from .case import Case, written
from .evaluator import Element, Evaluation, States, elements_of
from .events import BATCHES, sample_faults

DRAWS_READ = 4000


class Wrong(Exception):
    """What is wrong with an answer."""


def require_none(faults: Iterator[str]) -> None:
    for fault in faults:
        raise Wrong(fault)


def by_element(name: str, values: np.ndarray) -> States:
    """From an array with the draws on its first axis."""
    return {
        (name, *(k + 1 for k in place)): values[(slice(None), *place)].astype(float)
        for place in np.ndindex(values.shape[1:])
    }


def read_all(evaluation: Evaluation, name: str) -> States:
    with np.errstate(all="ignore"):
        found = list(elements_of(evaluation.read((name,)), (name,)))
    return {element: np.broadcast_to(x, evaluation.size).astype(float) for element, x in found}


class Reading:
    """`case` is the program that relabelled draws must be a symmetry of."""

    def __init__(self, case: Case, answer: Posterior, most_draws: int = DRAWS_READ) -> None:
        self.case, self.answer, self.most_draws = case, answer, most_draws
        self.exact = answer.method == "exact"
        self.effective = answer.effective_size or math.inf
        self.relabelled = [step.variables for step in answer.plan if "relabelled" in step.step]

    @cached_property
    def moments(self) -> dict[Element, np.ndarray]:
        """Each element's mean and sd."""
        found: dict[Element, np.ndarray] = {}
        for name in self.answer:
            found |= by_element(name, np.array([self.answer.mean(name), self.answer.sd(name)]))
        return found

    @cached_property
    def as_reported(self) -> States:
        found: States = {}
        for name in self.answer:
            values = self.answer[name]
            values = values.reshape(math.prod(values.shape[:2]), *values.shape[2:])
            count = min(len(values), self.most_draws) // BATCHES * BATCHES
            found |= by_element(name, values[np.linspace(0, len(values) - 1, count).astype(int)])
        return found

    @property
    def size(self) -> int:
        return len(next(iter(self.as_reported.values())))

    @cached_property
    def draws(self) -> States:
        """Draws from the posterior itself, if the answer is right: any relabelling is undone."""
        if not self.relabelled:
            return self.as_reported
        case, rng = self.case, np.random.default_rng(self.answer.seed)
        if not case.reports_all_unknowns:
            raise Wrong(f"{self.relabelled} are relabelled, in a model with no labels")
        reported = {element: self.as_reported[element] for element in case.prior.states}
        states, found = reported, []
        for names in self.relabelled:
            own = relabelling.exchanges(case, names, reported)
            if not own:
                raise Wrong(f"{', '.join(names)}: relabelled, but not exchangeable")
            states, found = relabelling.unlabelled(states, own, rng), found + own
        telling = relabelling.moved_with_the_labels(case, found, reported)
        before, after = (self._completed(x, telling, rng) for x in (states, reported))
        return self.as_reported | states | self._telling_values(before, after, telling)

    def _completed(self, states: States, redrawn: set[Element], rng: np.random.Generator) -> States:
        kept = {element: x for element, x in states.items() if element not in redrawn}
        evaluation = self.case.evaluate(self.size, kept, rng)
        return {e: x for name in self.case.queries for e, x in read_all(evaluation, name).items()}

    def _telling_values(self, before: States, after: States, leaves: set[Element]) -> States:
        """Values that tell the labels apart may be made before relabelling, or after it.

        If they are distributed as either, true draws take their place.
        """
        unknowns = self.case.prior.states
        computed = [e for e in before if e not in unknowns]
        telling = [*sorted(leaves), *(e for e in computed if not np.allclose(before[e], after[e]))]
        if telling:
            found = np.array([self.as_reported[e] for e in telling])
            names = list(map(written, telling))
            faults = [
                next(sample_faults(names, found, np.array([x[e] for e in telling])), None)
                for x in (before, after)
            ]
            if all(faults):
                raise Wrong(f"made neither before relabelling nor after it: {faults[0]}")
        return {element: before[element] for element in telling}

    @cached_property
    def scored(self) -> Evaluation:
        return self.case.evaluate(self.size, {e: self.draws[e] for e in self.case.prior.states})

    def inconsistencies(self) -> Iterator[str]:
        """Each draw must be possible, and its computed values must follow from their parents."""
        states, density = self.scored.states, self.scored.log_density()
        if not (density > -np.inf).all():
            row = int(np.argmin(density))
            yield f"a draw is impossible: { {e: float(x[row]) for e, x in states.items()} }"
        for name in set(self.case.queries) - {element[0] for element in states}:
            for element, value in read_all(self.scored, name).items():
                if not np.allclose(self.draws[element], value, 1e-7, 1e-7):
                    yield f"{written(element)} does not follow from the draws of its parents"
