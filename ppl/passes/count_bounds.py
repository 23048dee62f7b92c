"""Bounds that conditions put on counts, so that the counts are finite and can be summed out.

Under `a * b == 24`, no step on one count keeps the condition, and a chain may never find (24, 1).
A value is ruled out if interval arithmetic shows the condition to be false there, whatever the
other counts are. This is the shaving of constraint programming (Martin & Shmoys 1996).
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace
from math import inf

import numpy as np

from ppl.ir.algebra import is_constraint, terms
from ppl.ir.expr import Expr, data, symbol
from ppl.ir.statements import Random, Role, where
from ppl.ir.walk import nodes, substitute
from ppl.passes.finite_domains import is_finite, value_range
from ppl.passes.joint import Joint

MAX_VALUES = 200  # of a bounded count; tables over wider ones cost more than single-site steps
MAX_COUNTS = 24  # each takes some dozens of proofs

Ranges = dict[int, tuple[float, float]]  # the least and greatest value of each cell


def with_bounds_on_counts(joint: Joint) -> tuple[Joint, list[Random]]:
    """Also returns the counts that it narrowed."""
    counts = [random for random in joint.randoms if random.discrete and not is_finite(random)]
    if not 0 < sum(random.count for random in counts) <= MAX_COUNTS:
        return joint, []
    ranges: Ranges = {}
    for random in counts:
        for cell, low, high in zip(random.target.tolist(), *value_range(random)):
            ranges[cell] = low, high
    conditions = _conditions(joint, joint.mask(counts))
    for shave in (_shaved_below, _shaved_above):
        for condition in conditions:
            for leaf in _counts_in(condition, ranges):
                ranges[leaf.value] = shave(condition, leaf, ranges)

    randoms = []
    for random in joint.randoms:
        randoms += _bounded(random, ranges) if random in counts else [random]
    narrowed = [random for random in randoms if random not in joint.randoms and is_finite(random)]
    return joint.having(randoms=randoms), narrowed


def _conditions(joint: Joint, counts: np.ndarray) -> list[Expr]:
    """What the evidence requires of the counts, a row at a time."""
    conditions = []
    for table in joint.terms:
        if table.origin.role != Role.CONDITION or table.count > MAX_COUNTS:
            continue
        if not joint.ancestors([table])[counts].any():
            continue
        inlined = table.having(joint.inliner.inline(table.expr, table.count))
        for row in range(table.count):
            for core, weight in terms(inlined.take(np.array([row])).expr).items():
                if is_constraint(core) and weight.low > 0:
                    conditions.append(core.args[0])
    return conditions


def _counts_in(condition: Expr, ranges: Ranges) -> list[Expr]:
    return [x for x in nodes([condition]) if x.op == "cell" and x.value in ranges]


def _is_ruled_out(condition: Expr, leaf: Expr, low: float, high: float, ranges: Ranges) -> bool:
    """Whether the condition is false wherever one count lies between `low` and `high`."""
    unknowns = {x: _integer_between(*ranges[x.value]) for x in _counts_in(condition, ranges)}
    unknowns[leaf] = _integer_between(low, high)
    return substitute(condition, unknowns).equals(0)


def _integer_between(low: float, high: float) -> Expr:
    return symbol((low, high, True))


def _shaved_below(condition: Expr, leaf: Expr, ranges: Ranges) -> tuple[float, float]:
    """Zero comes off first, since a factor that may be zero leaves the others free."""
    low, high = ranges[leaf.value]
    if low < high and _is_ruled_out(condition, leaf, low, low, ranges):
        return low + 1, high
    return low, high


def _shaved_above(condition: Expr, leaf: Expr, ranges: Ranges) -> tuple[float, float]:
    low, high = ranges[leaf.value]

    def is_ruled_out_past(steps: int) -> bool:
        return _is_ruled_out(condition, leaf, low + steps + 1, inf, ranges)

    if not is_ruled_out_past(MAX_VALUES):
        return low, high
    fewest_steps = bisect_left(range(MAX_VALUES), True, key=is_ruled_out_past)
    return low, min(high, low + fewest_steps)


def _bounded(random: Random, ranges: Ranges) -> list[Random]:
    """The rows whose upper bounds have come down, then the others."""
    high = np.array([ranges[cell][1] for cell in random.target.tolist()])
    _, high_before = value_range(random)
    narrowed = high < high_before
    bounded = [replace(part, upper=data(high[narrowed])) for part in where(random, narrowed)]
    return [*bounded, *where(random, ~narrowed)]
