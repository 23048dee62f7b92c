"""The built-in functions that take an array to one number."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ppl.bind.builtin_calls import Builtin, Invocation, elementwise
from ppl.bind.scope import numbers_only, numeric
from ppl.bind.ties import Ties
from ppl.errors import ModelError, counted
from ppl.ir.algebra import IDENTITY
from ppl.ir.arrays import Array, span_out
from ppl.ir.checks import Wording
from ppl.ir.expr import Expr, make, truth
from ppl.ir.maths import ONE, select, sqrt
from ppl.ir.reductions import fold, log_total, once, reduce

MAX_EXTREMUM_ARGS = 64  # of `min(a, b, ...)`; more belong in a list


def element_count(array: Array) -> Expr:
    return functools.reduce(Expr.__mul__, array.shape, ONE)


def _reduction(
    formula: Callable[[Array], Expr],
    op: str | None = None,
    min_count: int = 0,
    hides_nan: bool = False,
) -> Builtin:
    """From a formula of a whole array, which gives a number on each row of the array's home."""

    def apply(call: Invocation) -> Expr:
        (written,) = call.node.args
        value = numeric(call.args[0], written)
        if hides_nan:
            value = numbers_only(value, call.frame, written)
        array = value if isinstance(value, Array) else _vector_of_one(call, value)
        if min_count:
            count = call.frame.lift(element_count(array), array.home)
            needs = f"{call.node.name} needs at least {counted(min_count, 'value')}"
            wording = Wording.but(needs, lambda n: f"has {n:.0f}")
            call.frame.require(count >= min_count, call.node.span, wording, [count])
        return call.frame.lift(formula(array), array.home)

    identity = None if op is None else IDENTITY[op]
    return Builtin(apply, reduces=True, identity=identity, op=op, needs_values=min_count > 0)


def _vector_of_one(call: Invocation, value: Expr) -> Array:
    return Array(call.frame, (ONE,), lambda at, index: at.lift(value, call.frame))


def _extremum(op: str) -> Builtin:
    """`min` or `max`: of one array, or of several arguments element by element."""
    of_array = _reduction(functools.partial(reduce, op), op, min_count=1)
    of_several = elementwise(lambda *xs: functools.reduce(functools.partial(make, op), xs))

    def apply(call: Invocation) -> Any:
        return (of_array if len(call.args) == 1 else of_several).apply(call)

    return replace(of_array, apply=apply, max_args=MAX_EXTREMUM_ARGS)


def _logical(op: str) -> Builtin:
    def formula(x: Array) -> Expr:
        return reduce(op, Array(x.home, x.shape, lambda at, index: truth(x.at(at, index))))

    return replace(_reduction(formula, op, hides_nan=True), boolean=True)


def _sd(x: Array) -> Expr:
    """sqrt(sum((x - mean(x))^2) / (n - 1))"""
    home = x.home
    elements, values = x.flat()
    mean = once(home, elements, fold("add", home, elements, values) / element_count(x))
    squares = (values - elements.lift(mean, home)) ** 2
    return sqrt(fold("add", home, elements, squares) / (element_count(x) - 1))


def _first_extreme(op: str, ties: Ties, x: Array) -> Expr:
    """The least index at which a vector has its `min` or its `max`."""
    home = x.home
    if len(x.shape) != 1:
        raise ModelError(f"arg{op} takes a vector", home.builder.origin.span)
    elements, (index,) = span_out(home, x.shape)
    values = x.at(elements, [index])
    extreme = elements.lift(once(home, elements, fold(op, home, elements, values)), home)
    is_extreme = ties.compare(">=" if op == "max" else "<=", values, extreme)
    return fold("min", home, elements, select(is_extreme, index, elements.lift(x.shape[0], home)))


def _position_of(op: str) -> Builtin:
    def apply(call: Invocation) -> Any:
        formula = functools.partial(_first_extreme, op, call.ties)
        return _reduction(formula, min_count=1, hides_nan=True).apply(call)

    return Builtin(apply, reduces=True)


REDUCTIONS: dict[str, Builtin] = {
    "sum": _reduction(lambda x: reduce("add", x), "add"),
    "prod": _reduction(lambda x: reduce("mul", x), "mul"),
    "min": _extremum("min"),
    "max": _extremum("max"),
    "any": _logical("or"),
    "all": _logical("and"),
    "logsumexp": replace(_reduction(log_total), identity=-math.inf),
    "mean": _reduction(lambda x: reduce("add", x) / element_count(x), "add", min_count=1),
    "sd": _reduction(_sd, min_count=2),
    "argmax": _position_of("max"),
    "argmin": _position_of("min"),
}
