"""The pointwise log likelihood, with what leave-one-out must know about it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import field

import numpy as np

from ppl.quick_dataclass import dataclass


@dataclass(frozen=True, eq=False)
class DeferredTerms:
    """Terms that are worked out when they are asked for, since together they may be very large."""

    names: Sequence[str]
    thinned_pieces: Callable[[str], Iterator[np.ndarray]]  # see `Pointwise`
    at_every_draw: Callable[[], Mapping[str, np.ndarray]]


@dataclass(eq=False)
class Pointwise(Mapping[str, np.ndarray]):
    """For each observed variable, (chain, draw, observations).

    Where it is costly, leave-one-out uses one draw in `stride`.
    """

    terms: Mapping[str, np.ndarray] | DeferredTerms
    stride: int = 1
    # The observations that cannot be left out by reweighting, whatever their Pareto k.
    doubtful: Mapping[str, np.ndarray] = field(default_factory=dict)
    # For each observed element, the observation that it is part of.
    units: Mapping[str, np.ndarray] = field(default_factory=dict)
    # Each observation's log density when it is not left out, if the terms do not give it.
    fitted: Mapping[str, np.ndarray] = field(default_factory=dict)

    @staticmethod
    def of(terms: Mapping[str, np.ndarray]) -> Pointwise:
        return terms if isinstance(terms, Pointwise) else Pointwise(terms)

    def unthinned(self) -> Pointwise:
        """Itself, once the terms of every draw have been computed."""
        self._all_terms()
        return self

    def _all_terms(self) -> Mapping[str, np.ndarray]:
        if isinstance(self.terms, DeferredTerms):
            self.terms = self.terms.at_every_draw()
        return self.terms

    def thinned_pieces(self, name: str) -> Iterator[np.ndarray]:
        """A variable's terms at the draws that leave-one-out uses, some observations at a time."""
        if isinstance(self.terms, DeferredTerms):
            return self.terms.thinned_pieces(name)
        return iter([self.terms[name][:, :: self.stride]])

    @property
    def _names(self) -> Collection[str]:
        return self.terms.names if isinstance(self.terms, DeferredTerms) else self.terms

    def __getitem__(self, name: str) -> np.ndarray:
        return self._all_terms()[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
