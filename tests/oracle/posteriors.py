"""An answer against the reference: its draws, its exact figures and its log evidence."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from .case import Case, written
from .evaluator import Element, States
from .events import MAX_ERRORS, Events, variance_of_chance
from .readings import Reading, read_all
from .reference import Reference

MAX_SORTED = 4  # elements of a vector whose sorted values are compared too


class Comparison:
    """Compares the unknowns, the sorted values of short vectors, and the oracle's log density,
    which any wrong dependence shifts."""

    def __init__(self, case: Case, reference: Reference, sorting: bool = False) -> None:
        self.case, self.reference = case, reference
        self.vectors = _short_vectors(reference.states) if sorting else {}
        if reference.kind == "none" or not len(reference.weights):
            return
        self.scored = case.evaluate(len(reference.weights), reference.states)
        columns = self._columns(reference.states, self.scored.log_density())
        names = [written(element) for element in reference.states]
        names += [f"sort({name})[{e[1]}]" for name, own in self.vectors.items() for e in own]
        self.events = Events([*names, "the log density"], columns, reference.weights)
        held = self.events.of(columns)
        self.chances = np.clip(held @ reference.weights, 0, 1)
        spread = (held - self.chances[:, None]) ** 2 @ reference.weights**2
        self.variances = spread * math.isfinite(reference.effective)

    def _columns(self, states: States, density: np.ndarray) -> np.ndarray:
        ranked = [np.sort([states[e] for e in own], 0) for own in self.vectors.values()]
        return np.vstack([*(states[e] for e in self.reference.states), *ranked, density])

    def faults(self, reading: Reading) -> Iterator[str]:
        if not reading.case.queries:
            return
        if reading.case.reports_all_unknowns:
            yield from reading.inconsistencies()
        if self.reference.kind == "none":
            return
        yield from self._evidence_faults(reading)
        if reading.exact:
            yield from self._moment_faults(reading)
        yield from self._chance_faults(reading)

    def _chance_faults(self, reading: Reading) -> Iterator[str]:
        states = {element: reading.draws[element] for element in self.reference.states}
        own = reading.case is self.case
        scored = reading.scored if own else self.case.evaluate(reading.size, states)
        held = self.events.of(self._columns(states, scored.log_density()))
        variance = variance_of_chance(held, self.chances, reading.effective) + self.variances
        return self.events.faults(held.mean(1), self.chances, variance)

    def _evidence_faults(self, reading: Reading) -> Iterator[str]:
        found = reading.answer.log_evidence
        expected = self.reference.log_evidence + reading.case.evidence_gap
        if found is None or math.isnan(expected):
            return
        error = math.hypot(self.reference.evidence_error, reading.answer.log_evidence_error or 0)
        rounding = 1e-7 if reading.case.probed else 1e-6
        if not abs(found - expected) < rounding + MAX_ERRORS * error:
            yield f"the log evidence is {found}, not {expected}"

    def _moment_faults(self, reading: Reading) -> Iterator[str]:
        """Of computed values too, which exact inference summarises without any draws."""
        reference, weights = self.reference, self.reference.weights
        values = dict(reference.states)
        for name in set(self.case.queries) & set(reading.case.queries):
            values |= read_all(self.scored, name)
        for element, x in values.items():
            found, mean = reading.moments[element], x @ weights
            sd = math.sqrt((x - mean) ** 2 @ weights)
            if element in reference.moments or math.isinf(reference.effective):
                expected = reference.moments.get(element, (mean, sd))
                if not np.allclose(found, expected, 1e-6, 1e-6):
                    yield f"{written(element)} has mean and sd {found}, not {expected}"
            elif math.isfinite(found[1]):
                error = max(found[1], sd) / math.sqrt(reference.effective)
                if abs(found[0] - mean) > 1e-9 + (MAX_ERRORS + 1) * error:
                    yield f"{written(element)} has mean {found[0]}, not {mean}"


def _short_vectors(states: States) -> dict[str, list[Element]]:
    vectors: dict[str, list[Element]] = {}
    for element in sorted(element for element in states if len(element) == 2):
        vectors.setdefault(element[0], []).append(element)
    return {name: own for name, own in vectors.items() if 1 < len(own) <= MAX_SORTED}
