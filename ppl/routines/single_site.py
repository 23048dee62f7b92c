"""Steps that move one cell at a time, with a kernel that evaluates only that site's blanket."""

from __future__ import annotations

from math import exp, inf, sqrt

import numpy as np

from ppl.routines.abi import (
    Callee,
    ChainMemory,
    Doubles,
    Ints,
    at,
    call,
    doubles,
    ints,
    random_standard_exponential,
    random_standard_normal,
    random_standard_uniform,
    routine,
)
from ppl.routines.nuts import FIRST, METRIC, RANK, SIZE, WORK, transform
from ppl.routines.vectors import copy, log_density, pick

# Arguments. RESTORES: the kernel writes cells, so its last call must be at the value that is kept.
# SCALES holds each site's step size, then the number of adapting sweeps so far.
KERNEL, CELLS, COUNT, LOWS, HIGHS, DISCRETE, RESTORES, SCALES, SCRATCH = range(1, 10)
MAX_STEPS_OUT = 40
WINDOW = 1024


@routine
def enumerate_sites(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    """A site with too many values is drawn within a window, placed at random over its value."""
    state, weights = chain.state, doubles(handle[SCRATCH])
    for site in range(handle[COUNT]):
        cell = ints(handle[CELLS])[site]
        low, high = doubles(handle[LOWS])[site], doubles(handle[HIGHS])[site]
        if high - low >= WINDOW:
            first = state[cell] - np.floor(WINDOW * random_standard_uniform(chain.rng))
            low, high = max(low, first), min(high, first + WINDOW - 1)
        size, current, top = int(min(high - low + 1, WINDOW)), int(state[cell] - low), -inf
        for turn in range(1, size + 1):  # the current value comes last
            k = min(max(current + turn - (size if current + turn >= size else 0), 0), size - 1)
            state[cell] = low + k
            weights[k] = log_density(handle[KERNEL], chain, site)
            top = max(top, weights[k])
        if top > -inf:
            for k in range(size):
                weights[k] = exp(weights[k] - top)
            chosen = pick(weights, size, chain.rng)
            state[cell] = low + chosen
            if handle[RESTORES] and chosen != current:
                call(handle[KERNEL], chain, site)
    return 0.0


def density_at(
    kernel: Callee, chain: ChainMemory, site: int, x: Doubles, n: int, line: Doubles, t: float
) -> float:
    """`line` holds the least and greatest value, whether values are whole, a point and a
    direction."""
    for k in range(n):
        value = line[3 + k] + t * line[3 + n + k]
        x[k] = np.floor(value) if line[2] else value
    return log_density(kernel, chain, site) if line[0] <= x[0] <= line[1] else -inf


def slice_along(
    kernel: Callee, chain: ChainMemory, site: int, x: Doubles, n: int, line: Doubles
) -> float:
    """Stepping out and shrinking (Neal 2003, figures 3 and 5). Returns how far it moved."""
    rng = chain.rng
    level = density_at(kernel, chain, site, x, n, line, 0.0) - random_standard_exponential(rng)
    left = -random_standard_uniform(rng)
    right, leftward = left + 1, int(MAX_STEPS_OUT * random_standard_uniform(rng))
    for _ in range(leftward):
        if density_at(kernel, chain, site, x, n, line, left) <= level:
            break
        left -= 1
    for _ in range(MAX_STEPS_OUT - 1 - leftward):
        if density_at(kernel, chain, site, x, n, line, right) <= level:
            break
        right += 1
    for _ in range(200):
        t = left + (right - left) * random_standard_uniform(rng)
        if density_at(kernel, chain, site, x, n, line, t) > level:
            return abs(t)
        left, right = (t, right) if t < 0 else (left, t)
    density_at(kernel, chain, site, x, n, line, 0.0)
    return 0.0


def adaptation_rate(handle: Ints, adapting: int) -> float:
    scales = doubles(handle[SCALES])
    scales[handle[COUNT]] += adapting
    return adapting / sqrt(1 + scales[handle[COUNT]] / 4)


@routine
def slice_sites(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    """A whole number is sliced as the floor of a real one."""
    scales, line = doubles(handle[SCALES]), doubles(handle[SCRATCH])
    rate, whole = adaptation_rate(handle, adapting), handle[DISCRETE]
    for site in range(handle[COUNT]):
        x = at(chain.state, ints(handle[CELLS])[site])
        line[0], line[1], line[2] = doubles(handle[LOWS])[site], doubles(handle[HIGHS])[site], whole
        line[3], line[4] = (
            x[0] + (random_standard_uniform(chain.rng) if whole else 0.0),
            scales[site],
        )
        moved = slice_along(handle[KERNEL], chain, site, x, 1, line)
        scales[site] *= 1 + 0.5 * rate * (min(3 * moved, 10.0) - 1)
    return 0.0


@routine
def slice_block(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    """Slice along each axis of the metric in turn; its arguments are those of `nuts`."""
    n, metric, line = handle[SIZE], doubles(handle[METRIC]), doubles(handle[WORK])
    u, axis = at(chain.state, handle[FIRST]), at(line, 3 + 2 * n)
    line[0], line[1], line[2] = -inf, inf, 0.0
    for chosen in range(n):
        for k in range(n):
            axis[k] = 3.0 if k == chosen else 0.0
        transform(metric, n, handle[RANK], axis, at(line, 3 + n))
        for k in range(n):
            line[3 + n + k] *= metric[k]
        copy(at(line, 3), u, n)
        slice_along(handle[KERNEL], chain, 0, u, n, line)
    return 0.0


def proposal(x: float, low: float, high: float, scale: float, whole: int, rng: int) -> float:
    """Symmetric. It may propose the current value, or a two-valued variable would flip in step."""
    if whole and high - low < 20:
        return low + np.floor((high - low + 1) * random_standard_uniform(rng))
    step = scale * random_standard_normal(rng)
    return x + (np.floor(step + 0.5) if whole else step)


@routine
def metropolis_sites(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    """Each site's scale adapts towards accepting 44% (Roberts & Rosenthal 2009)."""
    state, scales, rng = chain.state, doubles(handle[SCALES]), chain.rng
    rate, whole = adaptation_rate(handle, adapting), handle[DISCRETE]
    for site in range(handle[COUNT]):
        cell, low, high = (
            ints(handle[CELLS])[site],
            doubles(handle[LOWS])[site],
            doubles(handle[HIGHS])[site],
        )
        old, gain = state[cell], -inf
        # Now and then a step of quite another size, for a density with more than one scale.
        wild = random_standard_uniform(rng) < 0.15
        stretch = exp(14 * random_standard_uniform(rng) - 7) if wild else 1.0
        new = proposal(old, low, high, max(scales[site] * stretch, whole), whole, rng)
        if new == old:
            gain = 0.0
        elif low <= new <= high:
            before = log_density(handle[KERNEL], chain, site)
            state[cell] = new
            gain = log_density(handle[KERNEL], chain, site) - before
            if not -gain < random_standard_exponential(rng):
                state[cell] = old
                if handle[RESTORES]:
                    call(handle[KERNEL], chain, site)
        if rate and not wild:
            chance = exp(min(gain, 0.0)) if gain == gain else 0.0
            scales[site] = max(scales[site] * exp(2 * rate * (chance - 0.44)), whole)
    return 0.0


@routine
def move_pairs(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    """Metropolis on two discrete cells at once, which a hard constraint may tie together.

    CELLS lists pairs, and the kernel's site is the pair. The proposal is an exchange of values, a
    step in opposite or equal directions, or two fresh values: each is its own reverse.
    """
    state, rng, cells = chain.state, chain.rng, ints(handle[CELLS])
    lows, highs = doubles(handle[LOWS]), doubles(handle[HIGHS])
    for site in range(handle[COUNT]):
        a, b = 2 * site, 2 * site + 1
        x, y, kind = state[cells[a]], state[cells[b]], random_standard_uniform(rng)
        scale = 1.5 if kind < 0.85 else 5.0
        new_x = proposal(x, lows[a], highs[a], scale, 1, rng)
        new_y = proposal(y, lows[b], highs[b], scale, 1, rng)
        if kind < 0.75:
            new_x = y if kind < 0.2 else new_x
            new_y = y - (new_x - x) if kind < 0.6 else y + (new_x - x)
        if lows[a] <= new_x <= highs[a] and lows[b] <= new_y <= highs[b] and new_x != x:
            before = log_density(handle[KERNEL], chain, site)
            state[cells[a]], state[cells[b]] = new_x, new_y
            if not before - log_density(handle[KERNEL], chain, site) < random_standard_exponential(
                rng
            ):
                state[cells[a]], state[cells[b]] = x, y
                if handle[RESTORES]:
                    call(handle[KERNEL], chain, site)
    return 0.0


@routine
def repair(handle: Ints, chain: ChainMemory, tries: int) -> float:
    """Search for a valid state. The kernel gives minus the violation; DISCRETE is an array here."""
    state, rng = chain.state, chain.rng
    score = log_density(handle[KERNEL], chain, 0)
    for _ in range(tries):
        if score == 0:
            break
        site = int(handle[COUNT] * random_standard_uniform(rng))
        cell, low, high = (
            ints(handle[CELLS])[site],
            doubles(handle[LOWS])[site],
            doubles(handle[HIGHS])[site],
        )
        old, whole = state[cell], ints(handle[DISCRETE])[site]
        scale = (1 + abs(old)) * exp(7 * random_standard_uniform(rng) - 5)
        state[cell] = min(max(proposal(old, low, high, max(scale, whole), whole, rng), low), high)
        found = log_density(handle[KERNEL], chain, 0)
        # Discrete moves may go uphill, to leave dead ends; flat continuous ones would only drift.
        if score - found < (0.25 * random_standard_exponential(rng) if whole else 0.0) or (
            found == score and abs(state[cell]) < 20
        ):
            score = found
        else:
            state[cell] = old
    return score
