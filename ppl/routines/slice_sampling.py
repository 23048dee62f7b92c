"""Slice sampling along a line, by stepping out and shrinking (Neal 2003, figures 3 and 5)."""

from __future__ import annotations

from math import inf

import numpy as np

from ppl.routines.abi import (
    Callee,
    ChainMemory,
    Closure,
    Doubles,
    at,
    random_standard_exponential,
    random_standard_uniform,
    routine,
)
from ppl.routines.metric import Metric, stretch_along_axes
from ppl.routines.structs import Struct
from ppl.routines.vectors import copy, log_density

MAX_STEPS_OUT = 40  # the paper's m
MAX_SHRINKS = 200  # by then the interval is a single number
BLOCK_WIDTH = 3.0  # the paper's w, in standard deviations: about that of a Gaussian's slice


class SliceLine(Struct):
    """The points origin + t * direction, for consecutive cells. The first interval of t is 1
    wide."""

    density: Callee
    size: int
    origin: Doubles
    direction: Doubles
    first: int = 0  # cell
    site: int = 0  # at which the density is called
    discrete: bool = False  # an integer is sliced as the floor of a real number
    lower: float = -inf  # the bounds of the first cell
    upper: float = inf


def move_to(line: SliceLine, chain: ChainMemory, t: float) -> float:
    """Put the chain at a point of the line, and return the log density there."""
    values = at(chain.state, line.first)
    for k in range(line.size):
        value = line.origin[k] + t * line.direction[k]
        values[k] = np.floor(value) if line.discrete else value
    if line.lower <= values[0] <= line.upper:
        return log_density(line.density, chain, line.site)
    return -inf


def slice_along(line: SliceLine, chain: ChainMemory) -> float:
    """Move the chain, which is at the line's origin. Returns how far, as |t|."""
    rng = chain.rng
    level = move_to(line, chain, 0.0) - random_standard_exponential(rng)

    left = -random_standard_uniform(rng)
    right = left + 1
    steps_left = int(MAX_STEPS_OUT * random_standard_uniform(rng))
    for _ in range(steps_left):
        if move_to(line, chain, left) <= level:
            break
        left -= 1
    for _ in range(MAX_STEPS_OUT - 1 - steps_left):
        if move_to(line, chain, right) <= level:
            break
        right += 1

    for _ in range(MAX_SHRINKS):
        t = left + (right - left) * random_standard_uniform(rng)
        if move_to(line, chain, t) > level:
            return abs(t)
        if t < 0:
            left = t
        else:
            right = t
    move_to(line, chain, 0.0)
    return 0.0


class BlockSliceClosure(Closure):
    line: SliceLine
    metric: Metric
    axis: Doubles  # room for one


@routine
def slice_block(slices: BlockSliceClosure, chain: ChainMemory, adapting: int) -> float:
    """Slice the continuous block along each axis of the metric's coordinates in turn."""
    line = slices.line
    size = line.size
    for chosen in range(size):
        for k in range(size):
            slices.axis[k] = BLOCK_WIDTH if k == chosen else 0.0
        stretch_along_axes(slices.metric, slices.axis, line.direction)
        for k in range(size):
            line.direction[k] *= slices.metric.scale[k]
        copy(line.origin, at(chain.state, line.first), size)
        slice_along(line, chain)
    return 0.0
