"""`a if c else b`, of numbers, arrays or distributions.

Each side is built on a branch of the frame, so its checks count only where it is taken.
"""

from __future__ import annotations

from typing import Any

from ppl.bind.scope import Value
from ppl.distributions.law import Distribution, Law, Site, common_home, common_shape
from ppl.distributions.mixtures import Either
from ppl.errors import ModelError
from ppl.ir.arrays import Array, Indices, element_of
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.ir.maths import select
from ppl.syntax import tree


def either(
    frame: Frame, condition: Expr | Array, then: Value, otherwise: Value, node: tree.Node
) -> Value:
    """`then if condition else otherwise`."""
    if isinstance(condition, Expr) and isinstance(then, Expr) and isinstance(otherwise, Expr):
        return select(condition, then, otherwise)
    if isinstance(then, Distribution) and isinstance(otherwise, Distribution):
        return _either_distribution(frame, condition, then, otherwise, node)
    if isinstance(then, Expr | Array) and isinstance(otherwise, Expr | Array):
        return _either_array(frame, condition, then, otherwise)
    raise ModelError("both sides of `if` must be numbers, or both distributions", node.span)


def _either_distribution(
    frame: Frame,
    condition: Expr | Array,
    then: Distribution,
    otherwise: Distribution,
    node: tree.Node,
) -> Distribution:
    parts = [condition, then, otherwise]
    home = common_home(frame, parts)

    def law(at: Frame, indices: Indices, vector: Any) -> Law:
        if isinstance(condition, Array) and isinstance(vector, Array):
            vector.in_parts = True
        holds = element_of(condition, home, at, indices)
        if holds.is_data and not holds.varying:
            return (then if holds.value else otherwise).at(at, indices, vector)
        where_true, where_false = at.branch(holds), at.branch(~holds)
        laws = then.at(where_true, indices, vector), otherwise.at(where_false, indices, vector)
        return Either(Site(at, "this choice of distributions", node.span), holds, *laws)

    return Distribution(home, common_shape(home, parts), law, then.joint or otherwise.joint)


def _either_array(
    frame: Frame, condition: Expr | Array, then: Expr | Array, otherwise: Expr | Array
) -> Array:
    parts = [condition, then, otherwise]
    home = common_home(frame, parts)

    def element(at: Frame, indices: Indices) -> Expr:
        holds = element_of(condition, home, at, indices)
        if holds.is_data and not holds.varying:
            return element_of(then if holds.value else otherwise, home, at, indices)
        where_true, where_false = at.branch(holds), at.branch(~holds)
        return select(
            holds,
            element_of(then, home, where_true, indices),
            element_of(otherwise, home, where_false, indices),
        )

    def is_simplex() -> bool:
        sums_to_one = (isinstance(side, Array) and side.simplex() for side in (then, otherwise))
        return isinstance(condition, Expr) and all(sums_to_one)

    return Array(home, common_shape(home, parts), element, simplex=is_simplex)
