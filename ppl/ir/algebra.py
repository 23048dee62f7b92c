"""Proofs by algebra: a log density as a weighted sum, and expressions as linear forms or powers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import inf, isfinite

import numpy as np

from ppl.ir.expr import Expr, data, truth
from ppl.ir.maths import ONE, ZERO, constraint, log, select, total, weigh
from ppl.ir.walk import containing, nodes

_TESTS = ("lt", "le", "eq", "and", "or", "not")


def is_constraint(x: Expr) -> bool:
    return x.op == "select" and x.args[2].equals(-inf)


def linear_parts(x: Expr) -> list[tuple[Expr, Expr]] | None:
    """x as a sum of (data weight, part), if it opens one step."""
    if x.op in ("add", "sub", "neg"):
        signs = {"add": (ONE, ONE), "sub": (ONE, -ONE), "neg": (-ONE,)}[x.op]
        return list(zip(signs, x.args))
    if x.op in ("mul", "weigh") and x.args[0].is_data:
        return [(x.args[0], x.args[1])]
    if x.op == "div" and x.args[1].is_data:
        return [(1 / x.args[1], x.args[0])]
    if x.op == "select" and x.args[0].is_data:
        return [(truth(x.args[0]), x.args[1]), (~x.args[0], x.args[2])]
    return None


def _summands(x: Expr) -> list[tuple[Expr, Expr]] | None:
    """The same, with walls and logs opened too."""
    if parts := linear_parts(x):
        return parts
    if is_constraint(x) and not x.args[1].equals(0):
        return [(ONE, x.args[1]), (ONE, constraint(x.args[0]))]
    return _logs(x.args[0]) if x.op == "log" else None


def _logs(x: Expr) -> list[tuple[Expr, Expr]] | None:
    if x.op == "select" and x.args[0].is_data:
        return [(truth(x.args[0]), log(x.args[1])), (~x.args[0], log(x.args[2]))]
    if x.op in ("mul", "div") and all(arg.low >= 0 for arg in x.args):
        return [(ONE, log(x.args[0])), (ONE if x.op == "mul" else -ONE, log(x.args[1]))]
    if x.op == "sqrt":
        return [(data(0.5), log(x.args[0]))]
    if x.op == "pow" and x.args[1].is_data and x.args[0].low >= 0:
        return [(x.args[1], log(x.args[0]))]
    return None


def terms(expr: Expr) -> dict[Expr, Expr]:
    """{core: weight}, with expr = sum of weigh(weight, core). The key ONE holds the constant."""
    opened: dict[Expr, list[tuple[Expr, Expr]] | None] = {}
    order, pending = [], [(expr, False)]
    while pending:
        x, finished = pending.pop()
        if finished:
            order.append(x)
        elif x not in opened:
            opened[x] = _summands(x)
            pending += [(x, True), *((part, False) for _, part in opened[x] or ())]
    weights, found = {expr: ONE}, dict[Expr, Expr]()
    for x in reversed(order):
        weight = weights[x]
        for factor, part in opened[x] or ():
            share = select(weight, weigh(factor, weight), ZERO)
            weights[part] = weights.get(part, ZERO) + share
        if x.is_data:
            found[ONE] = found.get(ONE, ZERO) + weigh(weight, x)
        elif opened[x] is None:
            found[x] = weight
    return {core: weight for core, weight in found.items() if not weight.equals(0)}


def from_terms(parts: Iterable[tuple[Expr, Expr]]) -> Expr:
    return total(weigh(weight, core) for core, weight in parts)


def constant_value(expr: Expr) -> Expr:
    """The expression as data if its unknowns cancel, as in p + (1 - p); else itself."""
    found = terms(expr)
    unknown = (np.abs(w.value).max() > 1e-12 for core, w in found.items() if core is not ONE)
    return expr if any(unknown) else found.get(ONE, ZERO)


Linear = dict[Expr, Expr]  # {unknown: coefficient}; the key ONE holds the constant


def linear_form(expr: Expr, is_unknown: Callable[[Expr], bool]) -> Linear | None:
    """The expression as a linear function of the unknown nodes, if it is one."""
    inside = containing([expr], is_unknown)
    if expr not in inside:
        return {ONE: expr}
    # A coefficient is the sum over paths of the factors along them, as in a gradient.
    scale, form = {expr: ONE}, {ONE: ZERO}
    for x in reversed(nodes([expr], lambda x: x in inside and not is_unknown(x))):
        if x not in scale:
            continue
        if is_unknown(x):
            form[x] = scale[x]
        elif x not in inside:
            form[ONE] += _scaled(scale[x], x)
        else:
            factors = _linear_step(x, scale[x], inside)
            if factors is None:
                return None
            for arg, factor in factors:
                scale[arg] = scale.get(arg, ZERO) + factor
    return form


def nonlinear_parts(expr: Expr, is_unknown: Callable[[Expr], bool]) -> list[Expr]:
    """The outermost nodes at which the expression stops being linear in the unknowns."""
    inside = containing([expr], is_unknown)

    def is_linear(x: Expr) -> bool:
        return x in inside and not is_unknown(x) and _linear_step(x, ONE, inside) is not None

    return [
        x
        for x in nodes([expr], is_linear)
        if x in inside and not is_unknown(x) and not is_linear(x)
    ]


def _linear_step(x: Expr, scale: Expr, inside: set[Expr]) -> list[tuple[Expr, Expr]] | None:
    a, b = x.args[0], x.args[-1]
    if x.op in ("add", "sub", "neg"):
        return (
            [(a, -scale)]
            if x.op == "neg"
            else [(a, scale), (b, scale if x.op == "add" else -scale)]
        )
    if x.op in ("mul", "weigh", "div") and b not in inside:
        return [(a, _scaled(scale, 1 / b if x.op == "div" else b))]
    if x.op in ("mul", "weigh") and a not in inside:
        return [(b, _scaled(scale, a))]
    if x.op == "select" and a not in inside:
        return [(x.args[1], select(a, scale, ZERO)), (b, select(a, ZERO, scale))]
    return None


def _scaled(scale: Expr, factor: Expr) -> Expr:
    """A branch not taken may hold NaN, which its zero scale must hide."""
    if (
        factor.is_data
        and not scale.is_data
        and isfinite(factor.high - factor.low)
        and not np.isnan(factor.value).any()
    ):
        return scale * factor
    return weigh(scale, factor)


def monomial(expr: Expr, x: Expr) -> tuple[Expr, float] | None:
    """(c, p) such that expr = c x^p for positive x, with c free of x."""
    inside = containing([expr], lambda node: node is x)
    forms: dict[Expr, tuple[Expr, float]] = {x: (ONE, 1.0)}
    for node in nodes([expr], lambda node: node in inside and node is not x):
        if node not in inside or node is x:
            continue
        (a, p), (b, q) = (forms.get(arg, (arg, 0.0)) for arg in (node.args[0], node.args[-1]))
        if node.op in ("mul", "weigh", "div"):
            forms[node] = (a / b, p - q) if node.op == "div" else (_scaled(a, b), p + q)
        elif node.op in ("neg", "sqrt"):
            forms[node] = (-a, p) if node.op == "neg" else (a**0.5, p / 2)
        elif node.op == "pow" and b.is_data and not b.varying and not q:
            forms[node] = (a**b, p * b.value)
        elif node.op in ("add", "sub") and p == q:
            forms[node] = (a + b if node.op == "add" else a - b, p)
        elif node.op == "gauss" and not p:
            forms[node] = (-0.5 * a * a * b, q)
        else:
            return None
    return forms.get(expr, (expr, 0.0))


def conjuncts(predicate: Expr) -> list[Expr]:
    found = nodes([predicate], lambda x: x.op == "and")
    return [x for x in found if x.op != "and"]


def violation(predicate: Expr) -> Expr:
    """Roughly how far a predicate is from holding: what a search for a valid state descends."""
    distance: dict[Expr, Expr] = {}
    for x in nodes([predicate], lambda x: x.op in ("and", "or")):
        if x.op in ("and", "or"):
            a, b = (distance[arg] for arg in x.args)
            distance[x] = a + b if x.op == "and" else select(a < b, a, b)
        elif x.op in ("lt", "le", "eq"):
            gap = x.args[0] - x.args[1]
            distance[x] = select(x, ZERO, 1 + select(gap < 0, -gap, gap))
        else:
            distance[x] = ~x
    return distance[predicate]


def is_partial(x: Expr) -> bool:
    """Whether an operation can make NaN of numbers that its arguments can take."""
    if x.op in ("log", "log10", "sqrt"):
        return x.args[0].low < 0
    if x.op == "log1p":
        return x.args[0].low < -1
    if x.op == "ndtri":
        return x.args[0].low < 0 or x.args[0].high > 1
    if x.op == "pow":
        return x.args[0].low < 0 and not x.args[1].is_integer
    if x.op in ("div", "mod"):  # a continuous divisor is never exactly zero
        divisor = x.args[1]
        return divisor.is_integer and not divisor.is_data and divisor.low <= 0 <= divisor.high
    return False


def sources_of_nan(expr: Expr) -> list[Expr]:
    """The partial operations and the cells from which NaN would pass up to the expression."""
    below = nodes([expr], lambda x: x.op not in _TESTS)
    return [x for x in below if is_partial(x) or x.op in ("cell", "gather")]


def can_be_impossible(core: Expr) -> bool:
    if core.op == "log":
        return core.args[0].low <= 0
    return is_constraint(core) or core.op == "fault" or (core.op == "select" and core.low == -inf)
