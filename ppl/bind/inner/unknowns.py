"""The unknowns of a local model. Each is a symbol, which its solution removes."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from ppl.distributions.law import Law
from ppl.ir.expr import Expr, data, symbol
from ppl.ir.geometry import Geometry
from ppl.ir.statements import Random
from ppl.ir.walk import nodes


class Unknown(Law):
    """Its support. Those of one `kind` have the same, and stand for one another along a chain."""

    def __init__(self, prior: Random, kind: int, vector: int, mixed: bool) -> None:
        self.symbol = symbol(prior.value.bounds)
        self.name = prior.origin.name
        self.kind = kind
        self.vector = vector  # the same for the elements of a vector that is normalised as a whole
        self.lower = data(prior.lower.low)
        self.upper = data(prior.upper.high)
        self.discrete = prior.discrete
        self.geometry = prior.geometry
        self.width = prior.width
        self.mixed = mixed

    @property
    def can_be_held(self) -> bool:
        """Whether quadrature can take it as a dimension."""
        is_scalar = self.width == 1 or self.geometry is Geometry.SIMPLEX
        return is_scalar and not (self.discrete or self.mixed)


class Unsolved(Exception):
    """There is no closed form, or else only one with a table of too many `settings`."""

    def __init__(self, unknown: Unknown, settings: float = 0) -> None:
        super().__init__(unknown.name)
        self.unknown = unknown  # that is in the way
        self.settings = settings


def among(unknowns: Container[Expr], *exprs: Expr) -> list[Expr]:
    """Those of the unknowns that the expressions read."""
    return [x for x in nodes(exprs, lambda x: x.varying) if x in unknowns]


def blaming(unknowns: Mapping[Expr, Unknown], *exprs: Expr) -> Unsolved:
    """The failure that names the first of the unknowns that the expressions read."""
    return Unsolved(unknowns[among(unknowns, *exprs)[0]])


def values_of(x: Expr) -> range:
    """Of a discrete unknown."""
    return range(int(x.low), int(x.high) + 1)


def index_of(x: Expr) -> Expr:
    """A discrete unknown's place among its values, from 1."""
    return x - (x.low - 1)


def settings_of(scope: Sequence[Expr], repeats: int) -> dict[Expr, np.ndarray]:
    """A column for each discrete unknown: all their settings in row-major order, repeated."""
    grids = np.indices([len(values_of(x)) for x in scope], float)
    return {x: np.tile(k.ravel() + x.low, repeats) for x, k in zip(scope, grids)}


def size_of(scope: Iterable[Expr]) -> int:
    """The number of settings of some discrete unknowns."""
    return math.prod(len(values_of(x)) for x in scope)


def is_inseparable(law: Law | Random) -> bool:
    """Is it an element of a vector or matrix whose density is normalised only as a whole?"""
    return law.width > 1 or law.geometry is Geometry.ORDERED
