"""The integral of a normal density times a step function, by normal CDFs at the steps."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ppl.ir.expr import Expr
from ppl.ir.maths import (
    INF,
    MINUS_INF,
    ZERO,
    clamp,
    exp,
    expm1,
    log,
    log1p,
    log_ndtr,
    logsumexp,
    maximum,
    minimum,
    select,
    stop_gradient,
    total,
    weigh,
)
from ppl.ir.walk import nodes, rewrite
from ppl.passes.density_features import Factors, features_of, marks_in
from ppl.passes.inversion import reading

MAX_STEPS = 8  # the formula grows as their square, and beyond this quadrature is as quick


def stepped_bell_averages(
    factors: Factors, quantities: Sequence[Expr], x: Expr, lower: Expr, upper: Expr
) -> tuple[Expr, list[Expr]] | None:
    """The log of the integral, and the quantities' means. None unless the rest of the density, and
    each quantity, is constant between steps that have a closed form."""
    bell, stepped = factors.bell, [factors.rest, *quantities]
    if bell is None or not bell.is_sure or not all(_only_steps(part, x) for part in stepped):
        return None
    steps, _, unsolved = features_of([mark for mark in marks_in(stepped, x) if mark.is_sharp], x)
    if unsolved or len(steps) > MAX_STEPS:
        return None

    upper = maximum(lower, upper)
    steps = [clamp(select(step <= step, step, INF), lower, upper) for step in steps]  # if not NaN
    edges = [_standardised(edge, bell.centre, bell.sd) for edge in (lower, *_sorted(steps), upper)]
    logs, values = [], []
    for a, b in itertools.pairwise(edges):
        inset = minimum((b - a) / 2, 1)
        within = stop_gradient(bell.centre + bell.sd * clamp(ZERO, a + inset, b - inset))
        rest, *value = rewrite(stepped, {x: within}.get)
        logs.append(select(b <= a, MINUS_INF, _log_normal_mass(a, b) + rest))
        values.append(value)
    log_total = logsumexp(logs)
    shares = [exp(term - log_total) for term in logs]
    means = [
        total(weigh(share, value) for share, value in zip(shares, by_piece))
        for by_piece in zip(*values)
    ]
    return bell.log_mass + log_total, means


def _only_steps(expr: Expr, x: Expr) -> bool:
    """Whether it reads x only within comparisons."""
    inside = reading(expr, x)
    return x not in nodes([expr], lambda part: part in inside and part.op not in ("lt", "le"))


def _standardised(edge: Expr, centre: Expr, sd: Expr) -> Expr:
    return edge if edge in (INF, MINUS_INF) else (edge - centre) / sd


def _sorted(values: Sequence[Expr]) -> list[Expr]:
    ordered: list[Expr] = []
    for value in values:
        for k, other in enumerate(ordered):
            ordered[k], value = minimum(other, value), maximum(other, value)
        ordered.append(value)
    return ordered


def _log_normal_mass(a: Expr, b: Expr) -> Expr:
    """Between a and b, from the smaller tail at each, so that a far interval keeps its digits."""
    if a is MINUS_INF and b is INF:
        return ZERO
    tail_a, tail_b = (log_ndtr(select(z < 0, z, -z)) for z in (a, b))
    larger, smaller = select(a < 0, tail_b, tail_a), select(a < 0, tail_a, tail_b)
    on_one_side = larger + log(-expm1(minimum(smaller - larger, ZERO)))
    return select((a < 0) & (b >= 0), log1p(-(exp(tail_a) + exp(tail_b))), on_one_side)
