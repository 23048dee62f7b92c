"""The binary operators, on single numbers and as the matrix product."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ppl.bind.scope import describe
from ppl.errors import ModelError
from ppl.ir import products
from ppl.ir.arrays import Array
from ppl.ir.expr import Expr, make, symbol
from ppl.ir.frames import Frame
from ppl.ir.maths import equal, floor
from ppl.ir.walk import rewrite
from ppl.syntax import tree

# An interval that ends this near to a log's pole is set by rounding, and not by the model.
NEAR_ZERO = 1e-300
NEAR_MINUS_ONE = 1e-15 - 1


def _floor_division(a: Expr, b: Expr) -> Expr:
    if a.is_integer and b.is_integer:
        return floor(a / b)
    # From the remainder, so that a == b * (a // b) + a % b even where a / b rounds up.
    return floor((a - make("mod", a, b)) / b + 0.5)


OPERATORS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "+": Expr.__add__,
    "-": Expr.__sub__,
    "*": Expr.__mul__,
    "/": Expr.__truediv__,
    "//": _floor_division,
    "%": lambda a, b: make("mod", a, b),
    "^": Expr.__pow__,
    "<": Expr.__lt__,
    "<=": Expr.__le__,
    ">": Expr.__gt__,
    ">=": Expr.__ge__,
    "==": equal,
    "!=": lambda a, b: ~equal(a, b),
    "and": Expr.__and__,
    "or": Expr.__or__,
}
TESTS = ("<", "<=", ">", ">=", "==", "!=", "and", "or")  # each would take NaN for false or true


def matrix_product(
    frame: Frame, left: Expr | Array, right: Expr | Array, node: tree.Binary
) -> Expr | Array:
    if isinstance(left, Array) and isinstance(right, Array):
        are_matrices = len(left.shape) <= 2 and len(right.shape) <= 2
        if are_matrices and left.sizes(frame)[-1] is right.sizes(frame)[0]:
            return products.matmul(frame, left, right)
    raise ModelError(
        f"@ cannot multiply {describe(left, frame)} by {describe(right, frame)}",
        node.span,
        hint="the last axis on the left must be as long as the first on the right",
    )


def require_not_settled_by_rounding(node: tree.Binary, operands: Sequence[Expr]) -> None:
    """For a test on an inner model's unknowns that their intervals have decided.

    To intervals `log(2 * p) < -800` is false, since no double is that small, yet p may well be.
    The outer model's draws are checked for this afterwards, but an inner model has no draws.
    """
    if not OPERATORS[node.op](*rewrite(operands, _unbounded_log)).is_data:
        message = "this compares a log with a value too extreme for its argument to reach"
        raise ModelError(message, node.span, hint="give the prior on the log scale")


def _unbounded_log(x: Expr) -> Expr | None:
    """A stand-in for a log whose interval is bounded below only by the precision of doubles."""
    near_pole = {"log": NEAR_ZERO, "log1p": NEAR_MINUS_ONE}
    if x.op in near_pole and x.args[0].low < near_pole[x.op]:
        return symbol((-math.inf, x.high, False))
    return None
