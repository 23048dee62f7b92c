"""The values that a loop's symbol k takes on each row, and whether an index stays in range."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ppl.ir.algebra import conjuncts, linear_form
from ppl.ir.consecutive import as_range
from ppl.ir.expr import Expr, is_finite
from ppl.ir.frames import Frame
from ppl.ir.maths import ONE, ZERO, maximum, minimum
from ppl.ir.walk import free_symbols

_LINEAR_OPS = ("symbol", "add", "sub", "neg", "mul")


class Line(NamedTuple):
    """slope * k + intercept, in whole numbers. The intercept is data, which may differ by row."""

    slope: float
    intercept: Expr

    @classmethod
    def of(cls, x: Expr, k: Expr) -> Line | None:
        if x.op not in _LINEAR_OPS or not x.is_integer:
            return None
        form = linear_form(x, lambda y: y is k)
        if form is None or k not in form:
            return None
        slope, intercept = form[k], form[ONE]
        if not slope.is_data or slope.varying or not _is_whole_data(intercept):
            return None
        return cls(slope.value, intercept)

    def at(self, k: Expr) -> Expr:
        return self.slope * k + self.intercept


def _is_whole_data(x: Expr) -> bool:
    if not (x.is_data and x.is_integer and is_finite(x)):
        return False
    return as_range(x.value) is not None or not np.isnan(x.value).any()


class LoopRange(NamedTuple):
    """k = first..last, on each row."""

    first: Expr
    last: Expr
    met: list[Expr]  # tests that hold throughout

    @classmethod
    def passing(cls, tests: Iterable[Expr], k: Expr, length: Expr) -> LoopRange:
        """1..length, narrowed by the tests that bound k, as `k < t` and `abs(k - t) <= 5` do."""
        first, last, met = ONE, length, []
        for test in tests:
            limits = _limits_of(test, k)
            met += [test] if limits else []
            for is_upper, limit in limits:
                if is_upper:
                    last = minimum(last, limit)
                else:
                    first = maximum(first, limit)
        return cls(first, last, met)


def last_to_pass(test: Expr, k: Expr) -> Expr | None:
    """Of a test that is equivalent to k <= last, the last."""
    limits = _limits_of(test, k)
    return limits[0].limit if len(limits) == 1 and limits[0].is_upper else None


class _Limit(NamedTuple):
    is_upper: bool
    limit: Expr  # which k may equal


def _limits_of(test: Expr, k: Expr) -> list[_Limit]:
    """Those that together are equivalent to the test; else none."""
    if test.op not in ("lt", "le") or not all(side.is_integer for side in test.args):
        return []
    left, right = test.args
    limits = []
    for lesser in (left.args[0], -left.args[0]) if left.op == "abs" else (left,):
        sides = [Line(0, x) if _is_whole_data(x) else Line.of(x, k) for x in (lesser, right)]
        below, above = sides
        if below is None or above is None or abs(below.slope - above.slope) != 1:
            return []
        # (below.slope - above.slope) k <= above.intercept - below.intercept - margin
        margin = ONE if test.op == "lt" else ZERO
        if below.slope > above.slope:
            limits.append(_Limit(True, above.intercept - below.intercept - margin))
        else:
            limits.append(_Limit(False, below.intercept - above.intercept + margin))
    return limits


def stays_within(frame: Frame, index: Expr, size: Expr) -> bool:
    """Whether an index that is linear in k lies in 1..size, wherever its term counts.

    Intervals cannot show that of x[t + k] for k in 1..N - t. Each row's first and last k do.
    """
    loops = frame.builder.loop_lengths
    symbols = free_symbols(index) & loops.keys() if loops else set()
    if len(symbols) != 1 or not size.is_data:
        return False
    (k,) = symbols
    home, length = loops[k]
    line = Line.of(index, k)
    if line is None or home.rows not in frame.rows.lineage():
        return False
    tests = conjuncts(frame.taken)
    first, last, _ = LoopRange.passing(tests, k, frame.lift(length, home))
    ends = line.at(first), line.at(last)
    lowest, highest = ends if line.slope > 0 else ends[::-1]
    is_outside = (lowest.value < 1) | (highest.value > size.value)
    for counts in (first <= last, *(test for test in tests if test.is_data)):
        is_outside = is_outside & (counts.value != 0)
    return not np.any(is_outside)
