"""An answer against the reference: its draws, its exact figures and its log evidence."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.results.posterior import Posterior

from .evaluator import Element, States, elements_of
from .generator import Case
from .reference import Reference

MOST_ERRORS = 5.0  # standard errors
BATCHES = 32
DRAWS_READ = 4000


def _at(values: Any, element: Element) -> np.ndarray:
    return np.asarray(values, float)[(..., *(k - 1 for k in element[1:]))]


class Comparison:
    """Compares the chances of events, which have a standard error however heavy the tails.

    The events are each unknown below its quantiles, neighbouring unknowns both below their medians,
    and the oracle's log density below its quantiles, which any wrong dependence shifts.
    """

    def __init__(self, case: Case, reference: Reference) -> None:
        self.case, self.reference = case, reference
        self.elements = list(reference.states)
        if reference.kind == "none" or not len(reference.weights):
            return
        density = case.evaluate(len(reference.weights), reference.states).log_density()
        columns = np.array([*reference.states.values(), density])
        weights = np.broadcast_to(reference.weights, columns.shape)
        levels = [0.1, 0.5, 0.9]
        self.cuts = np.quantile(columns, levels, 1, weights=weights, method="inverted_cdf")
        self.cuts += 1e-7 * (1 + abs(self.cuts))
        events = self.events(columns)
        self.chances = np.clip(events @ reference.weights, 0, 1)
        spread = (events - self.chances[:, None]) ** 2 @ reference.weights**2
        self.variances = spread * math.isfinite(reference.effective)
        names = [*map(str, self.elements), "the log density"]
        self.names = [f"{n} <= {cut:.4g}" for row in self.cuts for n, cut in zip(names, row)]
        self.names += [f"{a} and {b} are both low" for a, b in itertools.pairwise(names[:-1])]

    def events(self, columns: np.ndarray) -> np.ndarray:
        below = columns <= self.cuts[..., None]
        return 1.0 * np.concatenate([*below, below[1, :-2] & below[1, 1:-1]])

    def faults(self, answer: Posterior) -> Iterator[str]:
        drawn = {name: answer[name] for name in self.case.queries}
        total = math.prod(next(iter(drawn.values())).shape[:2])
        rows = np.linspace(0, total - 1, min(total, DRAWS_READ) // BATCHES * BATCHES).astype(int)
        drawn = {name: x.reshape(total, *x.shape[2:])[rows] for name, x in drawn.items()}
        states: States = {element: _at(drawn[element[0]], element) for element in self.elements}
        if not states:
            return
        scored = self.case.evaluate(len(rows), states)
        density = scored.log_density()
        if not (density > -np.inf).all():
            row = int(np.argmin(density))
            yield f"a draw is impossible: { {e: float(x[row]) for e, x in states.items()} }"
            return
        for name in set(drawn) - {element[0] for element in states}:
            with np.errstate(all="ignore"):
                computed = list(elements_of(scored.read((name,)), (name,)))
            for element, value in computed:
                if not np.allclose(_at(drawn[name], element), value, 1e-7, 1e-7):
                    yield f"{element} does not follow from the draws of its parents"
        if self.reference.kind != "none":
            yield from self._figure_faults(answer)
            yield from self._chance_faults(answer, np.array([*states.values(), density]))

    def _chance_faults(self, answer: Posterior, columns: np.ndarray) -> Iterator[str]:
        events = self.events(columns)
        found, batches = events.mean(1), events.reshape(len(events), BATCHES, -1).mean(2)
        size = min(events.shape[1], answer.effective_size or math.inf)
        widest = np.maximum(found * (1 - found), self.chances * (1 - self.chances))
        own = np.maximum(batches.var(1, ddof=1) / BATCHES, (widest + 1 / size) / size)
        errors = abs(found - self.chances) / np.sqrt(own + self.variances)
        if any("label" in s.step and "swap" not in s.step for s in answer.plan):
            count = len(columns)  # relabelling keeps only the log density's distribution
            errors *= np.isin(np.arange(len(errors)), [count - 1, 2 * count - 1, 3 * count - 1])
        if errors[worst := int(errors.argmax())] > MOST_ERRORS:
            yield (
                f"P({self.names[worst]}) is {found[worst]:.3f}, not {self.chances[worst]:.3f}: "
                f"{errors[worst]:.1f} standard errors"
            )

    def _figure_faults(self, answer: Posterior) -> Iterator[str]:
        reference = self.reference
        if answer.log_evidence is not None:
            error = math.hypot(reference.evidence_error, answer.log_evidence_error or 0)
            if not abs(answer.log_evidence - reference.log_evidence) < 1e-7 + MOST_ERRORS * error:
                yield f"the log evidence is {answer.log_evidence}, not {reference.log_evidence}"
        if answer.method != "exact":
            return
        figures = {n: (answer.mean(n), answer.sd(n)) for n in {e[0] for e in self.elements}}
        for element, x in reference.states.items():
            found = [float(_at(figure, element)) for figure in figures[element[0]]]
            if element in reference.moments:
                if not np.allclose(found, reference.moments[element], 1e-6, 1e-6):
                    yield f"{element} has mean and sd {found}, not {reference.moments[element]}"
            elif math.isfinite(found[1]):
                mean = x @ reference.weights
                sd = max(found[1], math.sqrt((x - mean) ** 2 @ reference.weights))
                if abs(found[0] - mean) > 1e-9 + (MOST_ERRORS + 1) * sd / reference.effective**0.5:
                    yield f"{element} has mean {found[0]}, not {mean}"
