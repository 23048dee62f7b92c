"""The unknowns of an inner model. Each is a symbol, which its solution removes."""

from __future__ import annotations

from collections.abc import Container, Mapping

from ppl.distributions.law import Law
from ppl.ir.expr import Expr
from ppl.ir.geometry import Geometry
from ppl.ir.walk import nodes
from ppl.quick_dataclass import dataclass


class Unsolved(Exception):
    """There is no exact solution. Its argument is the name of the unknown that is to blame."""


@dataclass(frozen=True)
class Unknown:
    name: str
    law: Law
    vector: object  # the same for the elements that one `~` draws together


def among(unknowns: Container[Expr], *exprs: Expr) -> list[Expr]:
    """Those of the unknowns that the expressions read."""
    return [x for x in nodes(exprs) if x in unknowns]


def blaming(unknowns: Mapping[Expr, Unknown], *exprs: Expr) -> Unsolved:
    """The failure that names the first of the unknowns that the expressions read."""
    return Unsolved(unknowns[among(unknowns, *exprs)[0]].name)


def values_of(x: Expr) -> range:
    """Of a discrete unknown."""
    return range(int(x.low), int(x.high) + 1)


def is_inseparable(law: Law) -> bool:
    """Is it an element of a vector or matrix whose density is normalised only as a whole?"""
    return law.width > 1 or law.geometry is Geometry.ORDERED
