"""The table of built-in functions. Those of single numbers are defined here."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ppl.bind.builtin_arrays import ARRAY_FUNCTIONS
from ppl.bind.builtin_calls import Builtin, Invocation, elementwise
from ppl.bind.builtin_densities import DENSITY_FUNCTIONS
from ppl.bind.builtin_reductions import REDUCTIONS
from ppl.ir.expr import Expr, data, make
from ppl.ir.maths import ZERO, atan2, floor, logit, select, xlogy
from ppl.ir.rounding import SlackOf, round_down, round_up
from ppl.syntax import tree

UNDER_HALF = math.nextafter(0.5, 0)  # adding it rounds up from an exact half, and from nothing less


def _primitive(op: str) -> Builtin:
    """One that is an operation of the IR."""
    return elementwise(functools.partial(make, op))


def _to_integer(formula: Callable[[Expr, SlackOf], Expr]) -> Builtin:
    def apply(call: Invocation) -> Any:
        return elementwise(lambda x: formula(x, call.ties.slack_of), hides_nan=True).apply(call)

    return Builtin(apply)


def _round(x: Expr, slack_of: SlackOf) -> Expr:
    """Halves go away from zero."""
    if x.is_integer:
        return x
    half = UNDER_HALF + slack_of(x)
    return select(x < 0, -floor(half - x), floor(x + half))


def _sign(call: Invocation) -> Any:
    def sign(x: Expr) -> Expr:
        return call.ties.compare(">", x, ZERO) - call.ties.compare("<", x, ZERO)

    return elementwise(sign, hides_nan=True).apply(call)


SCALAR_FUNCTIONS: dict[str, Builtin] = {
    **{op: _primitive(op) for op in ("exp", "log", "log1p", "log10", "expm1", "sqrt", "abs")},
    **{op: _primitive(op) for op in ("sin", "cos", "tan", "tanh", "erf")},
    **{op: _primitive(op) for op in ("sigmoid", "softplus", "lgamma")},
    "sign": Builtin(_sign),
    "floor": _to_integer(round_down),
    "ceil": _to_integer(round_up),
    "round": _to_integer(_round),
    "logit": elementwise(logit),
    "Phi": _primitive("ndtr"),
    "probit": _primitive("ndtri"),
}

FUNCTIONS: dict[str, Builtin] = {
    **SCALAR_FUNCTIONS,
    "atan2": elementwise(atan2, count=2),
    "xlogy": elementwise(xlogy, count=2),
    "pi": Builtin(lambda call: data(math.pi), min_args=0),
    **REDUCTIONS,
    **ARRAY_FUNCTIONS,
    **DENSITY_FUNCTIONS,
}


def is_reduction(node: tree.Node) -> bool:
    """Whether a node is a call that takes a whole array to one number."""
    if not isinstance(node, tree.Call) or node.name not in FUNCTIONS:
        return False
    return FUNCTIONS[node.name].reduces and len(node.args) == 1
