"""Proofs by algebra: a log density as a weighted sum, and expressions as linear forms or powers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import inf, isfinite

import numpy as np

from ppl.ir.expr import Expr, data, is_finite, truth
from ppl.ir.maths import ONE, ZERO, constraint, lgamma, log, select, total, weigh
from ppl.ir.walk import containing, nodes

_TESTS = ("lt", "le", "eq", "and", "or", "not")
MAX_CANCELLED_WEIGHT = 1e-12  # what rounding may leave of weights that sum to zero

IDENTITY = {"add": 0.0, "mul": 1.0, "min": inf, "max": -inf, "and": 1.0, "or": 0.0}

Summands = list[tuple[Expr, Expr]]  # (weight, part)


# Sums with weights that are data


def is_constraint(x: Expr) -> bool:
    """Whether it is a log density that is -inf unless a condition holds."""
    return x.op == "select" and x.args[2].equals(-inf)


def linear_parts(x: Expr) -> Summands | None:
    """x as a weighted sum of its arguments, if it is one."""
    if x.op == "neg":
        return [(-ONE, x.args[0])]
    if x.op in ("add", "sub"):
        return [(ONE, x.args[0]), (ONE if x.op == "add" else -ONE, x.args[1])]
    if x.op in ("mul", "weigh") and x.args[0].is_data:
        return [(x.args[0], x.args[1])]
    if x.op == "div" and x.args[1].is_data:
        return [(1 / x.args[1], x.args[0])]
    if x.op == "select" and x.args[0].is_data:
        return [(truth(x.args[0]), x.args[1]), (~x.args[0], x.args[2])]
    return None


def _summands(x: Expr) -> Summands | None:
    """The same, with a constraint parted from its density, and logs expanded."""
    if parts := linear_parts(x):
        return parts
    if is_constraint(x) and not x.args[1].equals(0):
        return [(ONE, x.args[1]), (ONE, constraint(x.args[0]))]
    if x.op == "log_poisson" and x.args[0].is_data:
        k, mean = x.args
        return [(k, log(mean)), (-ONE, mean), (-ONE, lgamma(k + 1))]
    return _expanded_log(x.args[0]) if x.op == "log" else None


def _expanded_log(x: Expr) -> Summands | None:
    """log(x) as a weighted sum of logs."""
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
    """{core: weight}, with expr = sum of weigh(weight, core). The key ONE holds the constant.

    A core is a part that is no weighted sum itself: 3 * log(p * q) has the cores log(p) and log(q).
    """
    weights = {expr: ONE}
    cores: dict[Expr, Expr] = {}
    for x, summands in reversed(_expansion(expr)):
        weight = weights[x]
        if x.is_data:
            cores[ONE] = cores.get(ONE, ZERO) + weigh(weight, x)
        elif summands is None:
            cores[x] = weight
        else:
            for factor, part in summands:
                share = select(weight, weigh(factor, weight), ZERO)  # a zero in either wins
                weights[part] = weights.get(part, ZERO) + share
    return {core: weight for core, weight in cores.items() if not weight.equals(0)}


def _expansion(expr: Expr) -> list[tuple[Expr, Summands | None]]:
    """Each part with its summands, which come before it in the list."""
    summands: dict[Expr, Summands | None] = {}
    order = []
    pending = [(expr, False)]
    while pending:
        x, is_finished = pending.pop()
        if is_finished:
            order.append((x, summands[x]))
        elif x not in summands:
            summands[x] = parts = _summands(x)
            pending.append((x, True))
            if parts:
                pending += [(part, False) for _, part in parts]
    return order


def has_large_counts(exprs: Sequence[Expr]) -> bool:
    """Whether a sum of their `terms` would lose digits that the expressions keep."""
    return any(x.op == "log_poisson" for x in nodes(exprs))


def from_terms(parts: Iterable[tuple[Expr, Expr]]) -> Expr:
    return total(weigh(weight, core) for core, weight in parts)


def constant_value(expr: Expr) -> Expr:
    """The expression as data if its unknowns cancel, as in p + (1 - p); else itself."""
    weights = terms(expr)
    constant = weights.pop(ONE, ZERO)
    remains = any(np.abs(weight.value).max() > MAX_CANCELLED_WEIGHT for weight in weights.values())
    return expr if remains else constant


# Linear forms and powers, whose coefficients may depend on other unknowns

Linear = dict[Expr, Expr]  # {unknown: coefficient}; the key ONE holds the constant


def linear_form(expr: Expr, is_unknown: Callable[[Expr], bool]) -> Linear | None:
    """The expression as a linear function of the unknown nodes, if it is one."""
    inside = containing([expr], is_unknown)
    if expr not in inside:
        return {ONE: expr}
    # A coefficient is the sum over paths of the factors along them, as in a gradient.
    scale = {expr: ONE}
    form = {ONE: ZERO}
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
    """Each argument with its coefficient in scale * x, if x is linear in the nodes `inside`."""
    a, b = x.args[0], x.args[-1]
    if x.op == "neg":
        return [(a, -scale)]
    if x.op in ("add", "sub"):
        return [(a, scale), (b, scale if x.op == "add" else -scale)]
    if x.op in ("mul", "weigh", "div") and b not in inside:
        return [(a, _scaled(scale, 1 / b if x.op == "div" else b))]
    if x.op in ("mul", "weigh") and a not in inside:
        return [(b, _scaled(scale, a))]
    if x.op == "select" and a not in inside:
        return [(x.args[1], select(a, scale, ZERO)), (b, select(a, ZERO, scale))]
    return None


def _scaled(scale: Expr, factor: Expr) -> Expr:
    """A branch not taken may hold NaN, which its zero scale must hide."""
    if not scale.is_data and _is_finite_data(factor):
        return scale * factor
    return weigh(scale, factor)


def _is_finite_data(x: Expr) -> bool:
    return x.is_data and isfinite(x.high - x.low) and not np.isnan(x.value).any()


Monomial = tuple[Expr, float]  # (c, p) stands for c x^p


def monomial(expr: Expr, x: Expr) -> Monomial | None:
    """(c, p) such that expr = c x^p for positive x, with c free of x."""
    inside = containing([expr], lambda node: node is x)
    forms: dict[Expr, Monomial] = {x: (ONE, 1.0)}
    for node in nodes([expr], lambda node: node in inside and node is not x):
        if node not in inside or node is x:
            continue
        first, last = (forms.get(arg, (arg, 0.0)) for arg in (node.args[0], node.args[-1]))
        form = _monomial_step(node.op, first, last)
        if form is None:
            return None
        forms[node] = form
    return forms.get(expr, (expr, 0.0))


def _monomial_step(op: str, first: Monomial, last: Monomial) -> Monomial | None:
    """An operation on a x^p and b x^q."""
    a, p = first
    b, q = last
    match op:
        case "mul" | "weigh":
            return _scaled(a, b), p + q
        case "div":
            return a / b, p - q
        case "neg":
            return -a, p
        case "sqrt":
            return a**0.5, p / 2
        case "pow" if q == 0 and b.is_data and not b.varying:
            return a**b, p * b.value
        case "add" if p == q:
            return a + b, p
        case "sub" if p == q:
            return a - b, p
        case "gauss" if p == 0:
            return -0.5 * a * a * b, q
    return None


# Predicates, and values that may be NaN or -inf


def conjuncts(predicate: Expr) -> list[Expr]:
    """The parts that `and` joins."""
    return [x for x in nodes([predicate], lambda x: x.op == "and") if x.op != "and"]


def is_known(expr: Expr) -> bool:
    """Whether data fix it, given the symbols that it reads."""
    return not any(x.op in ("cell", "gather", "variate", "solved") for x in nodes([expr]))


def relevance(op: str, term: Expr) -> Expr:
    """A known test, which fails where data make a term the identity of its reduction."""
    if term.op == "select" and term.args[2].equals(IDENTITY[op]):
        condition, chosen, _ = term.args
        return relevance("or", condition) & relevance(op, chosen)
    if IDENTITY[op] != 0:
        return ONE
    if term.op == "and" or (term.op == "mul" and all(map(_is_taken_as_finite, term.args))):
        return relevance(op, term.args[0]) & relevance(op, term.args[1])
    return truth(term) if is_known(term) else ONE


def _is_taken_as_finite(x: Expr) -> bool:
    return x.op == "gather" or is_finite(x)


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


def may_give_nan(known: Expr) -> bool:
    """Of what data fix. Unlike unknowns, data may well be exactly zero, or infinite."""

    def is_source(x: Expr) -> bool:
        if x.op in ("data", "lookup"):
            return bool(np.isnan(x.value if x.is_data else x.value[1].array).any())
        if x.op in (*_TESTS, "select"):
            return False
        divides_by_zero = x.op in ("div", "mod") and x.args[1].low <= 0 <= x.args[1].high
        return is_partial(x) or divides_by_zero or not all(map(is_finite, x.args))

    return any(map(is_source, nodes([known], lambda x: x.op not in (*_TESTS, "lookup"))))


def can_be_impossible(core: Expr) -> bool:
    """Whether a core of a log density (see `terms`) can be -inf."""
    if core.op == "log":
        return core.args[0].low <= 0
    return is_constraint(core) or core.op == "fault" or (core.op == "select" and core.low == -inf)
