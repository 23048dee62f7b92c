"""What a relation works on, and how it compares two answers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..case import Case, written
from ..choices import Choices
from ..evaluator import Element
from ..events import MAX_ERRORS, sample_faults
from ..fitting import BUDGET, LARGER_BUDGET, fit
from ..readings import DRAWS_READ, Reading

TOLERANCE = 1e-6  # between exact answers
CLOSER_DRAWS = 8000  # of each chain, when a disagreement is tried again


class Inapplicable(Exception):
    """The relation has nothing to say of this program."""


class Flagged(Exception):
    """A run said that its answer does not count."""


class Declined(Exception):
    """ppl cannot serve the question, and said so."""


class Subject(Choices):
    """A program and its default answer. `again` is the seed of a second and closer try.

    The choices follow `seed` alone, so the second try makes the same change.
    """

    def __init__(self, default: Reading, seed: int, again: int | None = None) -> None:
        super().__init__(f"relation {seed}")
        self.case, self.default, self.closer = default.case, default, again is not None
        self.seed = again or seed
        self.most_draws = 4 * DRAWS_READ if self.closer else DRAWS_READ
        self.fitted: list[Case] = []

    @cached_property
    def original(self) -> Reading:
        return self.fit(self.case) if self.closer else self.default

    def pick(self, options: Sequence[Any]) -> Any:
        if not options:
            raise Inapplicable
        return self.one(*options)

    def fit(self, case: Case, read_as: Case | None = None, **options: Any) -> Reading:
        """`read_as` stands in for a program that does not report all its unknowns."""
        self.fitted += [case] * (case is not self.case)
        self.seed += 1
        if self.closer:
            options["draws"] = CLOSER_DRAWS
        budget = LARGER_BUDGET if self.closer else BUDGET
        answer = fit(case, budget, patient=self.closer, seed=self.seed, **options)
        if not answer.converged:
            raise Flagged("; ".join(answer.warnings))
        return Reading(read_as or case, answer, self.most_draws)


def elements_in(reading: Reading) -> list[Element]:
    return list(reading.moments if reading.exact else reading.as_reported)


def differences(
    found: Reading,
    expected: Reading,
    places: Mapping[Element, Element] | None = None,
    gap: float = 0.0,
    joint: bool = True,
) -> Iterator[str]:
    """`places` says where each element that is expected should be found; by default, in its own.

    `gap` is the change in the log evidence, or NaN if it is not known. Unless the draws are
    `joint`, only marginal distributions are compared.
    """
    if places is None:
        places = {element: element for element in elements_in(expected)}
    yield from evidence_differences(found, expected, gap)
    if found.exact and expected.exact:
        for element, place in places.items():
            yield from moment_differences(element, found.moments[place], expected.moments[element])
    elif places:
        yield from sample_faults(
            list(map(written, places)),
            np.array([found.draws[place] for place in places.values()]),
            np.array([expected.draws[element] for element in places]),
            joint=joint,
        )


def moment_differences(element: Element, found: Any, expected: Any) -> Iterator[str]:
    if not np.allclose(found, expected, TOLERANCE, TOLERANCE, equal_nan=True):
        yield f"{written(element)} has mean and sd {found}, not {expected}"


def evidence_differences(found: Reading, expected: Reading, gap: float) -> Iterator[str]:
    new, old = found.answer, expected.answer
    if new.log_evidence is None or old.log_evidence is None or math.isnan(gap):
        return
    error = math.hypot(new.log_evidence_error or 0, old.log_evidence_error or 0)
    slack = TOLERANCE * (1 + abs(old.log_evidence)) + MAX_ERRORS * error
    if not abs(new.log_evidence - gap - old.log_evidence) <= slack:
        yield f"the log evidence is {new.log_evidence}, not {old.log_evidence + gap}"
