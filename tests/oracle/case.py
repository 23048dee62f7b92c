"""A program with its data, and what is known of its answer."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

import ppl
from ppl.syntax import tree
from ppl.syntax.parser import parse_program

from .evaluator import Element, Evaluation, States
from .laws import Rng

PRIOR_DRAWS = 6000


@dataclass(frozen=True)
class Case:
    text: str
    queries: tuple[str, ...]
    data: dict[str, Any] = field(default_factory=dict)
    # Another writing of the model, small and tame enough for brute force. This one reports all of
    # its unknowns, and gives them the same posterior.
    simpler: Case | None = None
    evidence_gap: float = 0.0  # this log evidence less the simpler one's; NaN if it is not known
    probed: bool = True  # whether finite differences can probe its density
    has_posterior: bool = True  # or else it must be refused or flagged

    @cached_property
    def program(self) -> tree.Program:
        return parse_program(self.text)

    @cached_property
    def model(self) -> ppl.Model:
        return ppl.Model(self.program)

    @cached_property
    def prior(self) -> Evaluation:
        """Draws that show the unknowns and their supports, and can be weighted for a reference."""
        size = PRIOR_DRAWS // 6 if self.simpler else PRIOR_DRAWS
        return self.evaluate(size, rng=np.random.default_rng(0))

    @property
    def improper(self) -> bool:
        return "Flat(" in self.text

    @property
    def reports_all_unknowns(self) -> bool:
        return all(name in self.queries for name, *_ in self.prior.states)

    def evaluate(
        self, size: int, states: States | None = None, rng: Rng | None = None
    ) -> Evaluation:
        return Evaluation(self.program.statements, self.data, size, states, rng)


def case_of(text: str) -> Case:
    """A program with its data in its text, which asks for all its unknowns."""
    unknowns = Case(text, ()).evaluate(2, rng=np.random.default_rng(0)).states
    return Case(text, tuple(dict.fromkeys(name for name, *_ in unknowns)))


def written(element: Element) -> str:
    name, *indices = element
    return f"{name}[{', '.join(map(str, indices))}]" if indices else name
