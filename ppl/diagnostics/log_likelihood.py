"""The pointwise log likelihood, with what leave-one-out must know about it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field

import numpy as np

from ppl.quick_dataclass import dataclass


@dataclass(eq=False)
class Pointwise(Mapping[str, np.ndarray]):
    """For each observed variable, (chain, draw, observations).

    Where it is costly, leave-one-out uses one draw in `stride`. `terms` may then hold only those,
    until the rest are asked for and `at_every_draw` is called.
    """

    terms: Mapping[str, np.ndarray]
    stride: int = 1
    # The observations that cannot be left out by reweighting, whatever their Pareto k.
    doubtful: Mapping[str, np.ndarray] = field(default_factory=dict)
    # For each observed element, the observation that it is part of.
    units: Mapping[str, np.ndarray] = field(default_factory=dict)
    # Each observation's log density when it is not left out, if the terms do not give it.
    fitted: Mapping[str, np.ndarray] = field(default_factory=dict)
    at_every_draw: Callable[[], Mapping[str, np.ndarray]] | None = None

    @staticmethod
    def of(terms: Mapping[str, np.ndarray]) -> Pointwise:
        return terms if isinstance(terms, Pointwise) else Pointwise(terms)

    def unthinned(self) -> Pointwise:
        """Itself, once the terms of every draw have been computed."""
        if self.at_every_draw is not None:
            self.terms = self.at_every_draw()
            self.at_every_draw = None
        return self

    def thinned(self, name: str) -> np.ndarray:
        """A variable's terms at the draws that leave-one-out uses."""
        return self.terms[name] if self.at_every_draw else self.terms[name][:, :: self.stride]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.unthinned().terms[name]

    def __contains__(self, name: object) -> bool:
        return name in self.terms

    def __iter__(self) -> Iterator[str]:
        return iter(self.terms)

    def __len__(self) -> int:
        return len(self.terms)
