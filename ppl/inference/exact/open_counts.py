"""Where to cut the range of a predicted Poisson count, which has no greatest value.

By Chernoff's bound, P(X >= k) <= exp(-d) for d = k log(k / mean) + mean - k. So a quantity that is
no larger than M loses at most M^2 exp(-d) of its variance to a cut at k. Interval arithmetic gives
M. Where it gives none, the sum goes on until the masses underflow.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppl.ir.expr import Expr, cell, data
from ppl.ir.maths import log
from ppl.ir.ops import TINY
from ppl.ir.statements import Random, Table, reads_any
from ppl.ir.walk import nodes, rewrite
from ppl.passes.joint import Joint
from ppl.routines.special import deviance

# At a reach of 1, a count is cut this far above its mean. Then d is at least 72.
TAIL_SDS = 12
TAIL_MARGIN = 40  # for small means, whose tails are long beside their sd
WIDENING = 1.5  # of the reach, from one range to the next
REACH_STEP = 1.05  # in the search for the least reach that is enough
MAX_OMITTED_VARIANCE = 1e-18  # so that no sd is off by more than 1e-9
UNDERFLOW = -math.log(TINY)  # the d past which every mass is zero
FAR_COUNT = 1e12  # at which a function's growth is compared with the fall of the masses


def is_open_count(random: Random) -> bool:
    return random.discrete and random.upper.high == np.inf


def _cut(count: Random, reach: float) -> float:
    """The greatest value that is kept."""
    mean, variance = count.moments
    return np.floor(mean.high + reach * (TAIL_SDS * np.sqrt(variance.high) + TAIL_MARGIN))


def with_finite_range(random: Random, reach: float) -> Random:
    """Cut a count that has no greatest value. `reach` scales the length of tail that is kept."""
    if is_open_count(random) and random.moments:
        return replace(random, upper=data(_cut(random, reach)))
    return random


def safe_reach(counts: Sequence[Random], joint: Joint, asked: Sequence[Table]) -> float:
    """A reach beyond which the counts add nothing to the moments of what is asked."""
    last_reach = _reach_for(counts, UNDERFLOW)
    greatest = max(_cut(count, last_reach) for count in counts)
    tables = _with_counts_bounded(counts, greatest, joint, asked)
    size = max([1.0, *(_size(table.expr) for table in tables)])
    d = 2 * math.log(size) - math.log(MAX_OMITTED_VARIANCE)  # solves M^2 exp(-d) = that variance
    return _reach_for(counts, min(d, UNDERFLOW))


def outgrowing(counts: Sequence[Random], joint: Joint, asked: Sequence[Table]) -> list[str]:
    """The names of what may grow faster than the masses fall, as exp(k^2 / 1000) does.

    Its values overflow long before that shows, so it is judged by its exponents.
    """
    means = [count.moments[0].high for count in counts]
    fall = min((deviance(FAR_COUNT, mean) for mean in means if mean > 0), default=math.inf)

    def is_too_steep(x: Expr) -> bool:
        if x.op not in ("exp", "pow"):
            return False
        exponent = x.args[0] if x.op == "exp" else x.args[1] * log(x.args[0])
        return fall < 2 * exponent.high < math.inf  # doubled, since a variance sums squares

    return [
        table.origin.name
        for table in _with_counts_bounded(counts, FAR_COUNT, joint, asked)
        if any(map(is_too_steep, nodes([table.expr], lambda x: _size(x) == math.inf)))
        and _size(table.expr) == math.inf
    ]


def _size(x: Expr) -> float:
    return max(-x.low, x.high)


def _reach_for(counts: Sequence[Random], d: float) -> float:
    """The least reach, from 1 up, at which no count loses more than exp(-d) of its mass."""
    reach = 1.0
    for count in counts:
        mean = count.moments[0].high
        while mean > 0 and deviance(_cut(count, reach) + 1, mean) < d:
            reach *= REACH_STEP
    return reach


def _with_counts_bounded(
    counts: Sequence[Random], greatest: float, joint: Joint, asked: Sequence[Table]
) -> Iterator[Table]:
    """All that the counts bear on, with the range that it has while none is above `greatest`."""
    is_count = joint.mask(counts)
    after_counts = joint.flow.downstream(is_count)
    defined = joint.cells.mask(statement.writes for statement in joint.definitions)

    def bounded(x: Expr) -> Expr | None:
        if x.op != "cell" or defined[x.value].any():
            return None
        if x.is_integer:
            limit = min(x.high, greatest) if is_count[x.value].any() else x.high
            return cell(x.value, (x.low, limit, True))
        # A continuous unknown enters an exact answer linearly, so a unit stands for it.
        low = max(x.low, min(x.high, 0) - 1)
        high = min(x.high, max(x.low, 0) + 1)
        return cell(x.value, (low, high, False))

    continuous = [random for random in joint.randoms if not random.discrete]
    moments = [Table(r.count, moment, r.origin) for r in continuous for moment in r.moments]
    for table in (*asked, *moments):
        if reads_any(after_counts, table.expr):
            (value,) = rewrite([joint.inliner.opened(table, defined).expr], bounded)
            yield table.having(value)
