"""Elements whose prior cuts their tail off, so that they have a mean whatever the draws look like.

A slope on a blurred covariate falls off as a Cauchy does until its Gaussian prior takes over. Draws
that end before that cannot show it, but the prior can. Under such a tail, the part that S draws do
not reach adds about log(reach) / S of the largest draw to the mean: a few standard errors at most.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.bind.bound import Bound
from ppl.ir.interpreter import evaluate
from ppl.ir.statements import Random, Role
from ppl.ir.walk import nodes
from ppl.results.record import Record

REACH = 100  # the prior is probed this many times as far from the median as the furthest draw
# Of the log prior over that reach. A Gaussian has then ended, and a power must have 7 moments.
MIN_FALL = 40.0


def confined_elements(bound: Bound, record: Record) -> dict[str, list[int]]:
    """For each variable, their rows among the reported elements."""
    if any(t.origin.role == Role.FACTOR and t.expr.high == math.inf for t in bound.constraints):
        return {}  # unlike a likelihood, it may undo the prior
    cells = bound.builder.cells
    median, distance = np.full((2, len(cells.state())), np.nan)
    for item in bound.reported:
        draws = (record.draws or {}).get(item.variable.name)
        if draws is not None and draws.size and item.variable.unbounded:
            middle = median[item.cells] = np.median(draws, (0, 1))
            distance[item.cells] = np.fmax(draws.max((0, 1)) - middle, middle - draws.min((0, 1)))

    is_confined = cells.mask()
    for random in bound.randoms:
        if np.isfinite(distance[random.target]).any() and _has_fixed_prior(random):
            ends = [_has_ended(random, median, sign * distance) for sign in (1, -1)]
            is_confined[random.target] = ends[0] & ends[1]
    rows = {item.variable.name: np.flatnonzero(is_confined[item.cells]) for item in bound.reported}
    return {name: found.tolist() for name, found in rows.items() if len(found)}


def _has_fixed_prior(random: Random) -> bool:
    """Whether it reads no other unknown, over which it would be a mixture with a heavier tail."""
    if random.discrete or random.width > 1:
        return False
    parts = nodes([random.logp, random.lower, random.upper])
    return all(x is random.value for x in parts if x.op in ("cell", "gather"))


@np.errstate(all="ignore")
def _has_ended(random: Random, median: np.ndarray, step: np.ndarray) -> np.ndarray:
    """On the side of the median that `step` points to. Both hold a number for each cell."""
    near, far = median + step, median + REACH * step
    fall = evaluate(random.logp, near, random.count) - evaluate(random.logp, far, random.count)
    lower, upper = (evaluate(end, far, random.count) for end in (random.lower, random.upper))
    return (fall > MIN_FALL) | (far[random.target] < lower) | (far[random.target] > upper)
