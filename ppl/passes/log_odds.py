"""A test on the share of one exponential in two, as a test on the difference of their exponents.

An observer's P(category | x) > c is exp(a) / (exp(a) + exp(b)) > c, however it is written. It has
the zeros of a - b - logit(c), which for Gaussian categories is a quadratic.
"""

from __future__ import annotations

from typing import NamedTuple

from ppl.ir.algebra import from_terms, terms
from ppl.ir.expr import Expr
from ppl.ir.maths import ONE, ZERO, exp, log, total
from ppl.passes.inversion import reading

MAX_TERMS = 16  # of a sum of exponentials; only cancelling could bring so many down to two

Exponent = frozenset[tuple[Expr, Expr]]  # its terms, so that their order does not matter


class ScaledExp(NamedTuple):
    coefficient: Expr  # it does not read x
    exponent: Expr


Sum = dict[Exponent, ScaledExp]


class Quotient(NamedTuple):
    above: Sum
    below: Sum


class _OtherForm(Exception):
    pass


def log_odds_level(level: Expr, x: Expr) -> Expr | None:
    """One with the same zeros, if the level or its exponential is such a test."""
    for candidate in (level, exp(level) - 1):
        try:
            above = _quotient(candidate, reading(candidate, x)).above
        except _OtherForm:
            continue
        if len(parts := _collected(above, x)) == 2:
            (p, a), (q, b) = parts  # p exp(a) + q exp(b) = 0
            odds = from_terms(terms(a - b).items()) - log(-q / p)
            if candidate is level or any(map(_is_log_of_sum, terms(level))):
                return odds
    return None


def _collected(exponentials: Sum, x: Expr) -> list[ScaledExp]:
    """Those that do not read x become one."""
    moving = [term for term in exponentials.values() if reading(term.exponent, x)]
    fixed = [p * exp(a) for p, a in exponentials.values() if not reading(a, x)]
    return [*moving, ScaledExp(total(fixed), ZERO)] if fixed else moving


def _one_term(coefficient: Expr, exponent: Expr = ZERO) -> Sum:
    parts = terms(exponent).items()  # in which some may cancel
    return {frozenset(parts): ScaledExp(coefficient, from_terms(parts))}


def _plus(first: Sum, second: Sum) -> Sum:
    both = dict(first)
    for key, term in second.items():
        before = both[key].coefficient if key in both else ZERO
        both[key] = term._replace(coefficient=before + term.coefficient)
    if len(both) > MAX_TERMS:
        raise _OtherForm
    return {key: term for key, term in both.items() if term.coefficient is not ZERO}


def _times(first: Sum, second: Sum) -> Sum:
    product: Sum = {}
    for p, a in first.values():
        for q, b in second.values():
            product = _plus(product, _one_term(p * q, a + b))
    return product


def _product(first: Quotient, second: Quotient) -> Quotient:
    return Quotient(_times(first.above, second.above), _times(first.below, second.below))


def _whole(coefficient: Expr, exponent: Expr = ZERO) -> Quotient:
    return Quotient(_one_term(coefficient, exponent), _one_term(ONE))


def _reciprocal(quotient: Quotient) -> Quotient:
    return Quotient(quotient.below, quotient.above)


def _sum(first: Quotient, second: Quotient) -> Quotient:
    if first.below == second.below:
        return Quotient(_plus(first.above, second.above), first.below)
    above = _plus(_times(first.above, second.below), _times(second.above, first.below))
    return Quotient(above, _times(first.below, second.below))


def _quotient(expr: Expr, inside: set[Expr]) -> Quotient:
    """Of two sums of exponentials. `inside` holds the nodes that read x."""
    if expr not in inside:
        return _whole(expr)
    match expr.op, expr.args:
        case "add", [a, b]:
            return _sum(_quotient(a, inside), _quotient(b, inside))
        case "sub", [a, b]:
            return _sum(_quotient(a, inside), _product(_whole(-ONE), _quotient(b, inside)))
        case "neg", [a]:
            return _product(_whole(-ONE), _quotient(a, inside))
        case "mul" | "weigh", [a, b]:
            return _product(_quotient(a, inside), _quotient(b, inside))
        case "div", [a, b]:
            return _product(_quotient(a, inside), _reciprocal(_quotient(b, inside)))
        case "min", [a, b] if b is ONE:  # it keeps rounding from taking a share out of its range
            return _quotient(a, inside)
        case "max", [a, b] if b is ZERO:
            return _quotient(a, inside)
        case "sigmoid", [a]:
            return _reciprocal(_sum(_whole(ONE), _exponential(-a, inside)))
        case "exp", [a]:
            return _exponential(a, inside)
        case "expm1", [a]:
            return _sum(_exponential(a, inside), _whole(-ONE))
    raise _OtherForm


def _is_log_of_sum(core: Expr) -> bool:
    return core.op == "softplus" or (core.op == "log" and core.args[0].op == "add")


def _exponential(exponent: Expr, inside: set[Expr]) -> Quotient:
    """A normaliser in the exponent, as in exp(a - log(s)), comes out as a factor."""
    found, rest = _whole(ONE), []
    for core, weight in terms(exponent).items():
        factor = _antilog(core, inside) if weight is ONE or weight is -ONE else None
        if factor is None:
            rest.append((core, weight))
        else:
            found = _product(found, factor if weight is ONE else _reciprocal(factor))
    return _product(found, _whole(ONE, from_terms(rest)))


def _antilog(core: Expr, inside: set[Expr]) -> Quotient | None:
    if not (core in inside and _is_log_of_sum(core)):
        return None
    try:
        if core.op == "softplus":
            return _sum(_whole(ONE), _exponential(core.args[0], inside))
        return _quotient(core.args[0], inside)
    except _OtherForm:
        return None
