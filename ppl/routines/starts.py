"""Finding a state of positive density to start from: by drawing, and then by local search."""

from __future__ import annotations

from math import exp, inf

import numpy as np

from ppl.routines.abi import (
    Callee,
    ChainMemory,
    Doubles,
    Ints,
    call,
    random_standard_exponential,
    random_standard_normal,
    random_standard_uniform,
    routine,
)
from ppl.routines.structs import Struct
from ppl.routines.vectors import log_density

TRIES_OF_ONE_KIND = 4  # before the two kinds of start take turns
MAX_REDRAWN_RANGE = 20  # an integer with fewer values takes any of them, not a step
MIN_LOG_STEP = -5  # as a share of the value's size; no scale is known, so steps of all sizes
LOG_STEP_RANGE = 7
TEMPERATURE = 0.25  # at which discrete moves may add to the violation, to leave dead ends
MAX_DRIFT = 20  # a move that changes nothing stands only this near to zero, or values would run off


@routine
def draw_start(
    draw: Callee, density: Callee, chain: ChainMemory, uniform_cell: int, tries: int
) -> float:
    """Draw until the density is positive, and return its log. The cell chooses the kind of draw."""
    for attempt in range(tries):
        call(draw, chain, 0)
        value = log_density(density, chain, 0)
        if value > -inf:
            return value
        if attempt + 1 >= TRIES_OF_ONE_KIND:
            chain.state[uniform_cell] = attempt % 2
    return -inf


class ConstraintSearch(Struct):
    score: Callee  # minus the amount by which the state violates the constraints
    count: int  # of the cells that may move
    cells: Ints
    lows: Doubles
    highs: Doubles
    is_integer: Ints


def perturbed(search: ConstraintSearch, site: int, value: float, rng: int) -> float:
    low = search.lows[site]
    high = search.highs[site]
    scale = (1 + abs(value)) * exp(LOG_STEP_RANGE * random_standard_uniform(rng) + MIN_LOG_STEP)
    if not search.is_integer[site]:
        moved = value + scale * random_standard_normal(rng)
    elif high - low < MAX_REDRAWN_RANGE:
        moved = low + np.floor((high - low + 1) * random_standard_uniform(rng))
    else:
        moved = value + np.floor(max(scale, 1.0) * random_standard_normal(rng) + 0.5)
    return min(max(moved, low), high)


@routine
def satisfy_constraints(search: ConstraintSearch, chain: ChainMemory, tries: int) -> float:
    """Change one cell at a time until the score is zero. Returns the score."""
    state = chain.state
    score = log_density(search.score, chain, 0)
    for _ in range(tries):
        if score == 0:
            break
        site = int(search.count * random_standard_uniform(chain.rng))
        cell = search.cells[site]
        old = state[cell]
        state[cell] = perturbed(search, site, old, chain.rng)
        proposed = log_density(search.score, chain, 0)
        allowed_loss = 0.0
        if search.is_integer[site]:
            allowed_loss = TEMPERATURE * random_standard_exponential(chain.rng)
        is_harmless = proposed == score and abs(state[cell]) < MAX_DRIFT
        if score - proposed < allowed_loss or is_harmless:
            score = proposed
        else:
            state[cell] = old
    return score
