"""Steps that move one cell at a time, with a kernel that evaluates only that site's blanket."""

from __future__ import annotations

from math import exp, inf, sqrt

import numpy as np

from ppl.routines.abi import (
    Callee,
    ChainMemory,
    Closure,
    Doubles,
    Ints,
    call,
    random_standard_normal,
    random_standard_uniform,
    routine,
)
from ppl.routines.log_probabilities import accepts
from ppl.routines.slice_sampling import SliceLine, slice_along
from ppl.routines.vectors import log_density, pick

WINDOW = 1024  # the most values that are enumerated at once
MAX_UNIFORM_RANGE = 20  # an integer with no more values than this is proposed uniformly
TARGET_ACCEPT = 0.44  # the best for a random walk in one dimension
ODD_STEP_CHANCE = 0.15  # of a step of quite another size, for a density with more than one scale
ODD_STEP_LOG_RANGE = 7  # such a step is up to e^7 times longer or shorter
WIDTHS_PER_MOVE = 3  # a slice is about three times as wide as the mean move within it
MAX_WIDENING = 10.0  # that one slice may ask for

# A uniform variate picks a pair's proposal: the first kind whose figure it is below.
EXCHANGE, OPPOSITE_STEPS, EQUAL_STEPS, SHORT_STEPS = 0.2, 0.6, 0.75, 0.85
SHORT_STEP, LONG_STEP = 1.5, 5.0


class SitesClosure(Closure):
    blanket: Callee  # the terms of the log density that a site bears on
    cells: Ints
    count: int  # of sites
    lower: Doubles  # the bounds of each cell
    upper: Doubles
    discrete: bool
    writes_cells: bool  # if the kernel does, its last call must be at the value that is kept
    scales: Doubles  # of each site's steps
    weights: Doubles  # room for a WINDOW
    line: SliceLine  # room for one
    adapted_sweeps: int = 0


@routine
def enumerate_sites(sites: SitesClosure, chain: ChainMemory, adapting: int) -> float:
    """Gibbs. A site with too many values is drawn within a window, placed at random over its
    value."""
    state = chain.state
    weights = sites.weights
    for site in range(sites.count):
        cell = sites.cells[site]
        low, high = sites.lower[site], sites.upper[site]
        if high - low >= WINDOW:
            window_start = state[cell] - np.floor(WINDOW * random_standard_uniform(chain.rng))
            low = max(low, window_start)
            high = min(high, window_start + WINDOW - 1)
        size = int(min(high - low + 1, WINDOW))
        current = int(state[cell] - low)

        greatest = -inf
        for turn in range(1, size + 1):  # the current value comes last
            k = current + turn
            if k >= size:
                k -= size
            k = min(max(k, 0), size - 1)  # the current value may be out of range
            state[cell] = low + k
            weights[k] = log_density(sites.blanket, chain, site)
            greatest = max(greatest, weights[k])
        if greatest == -inf:
            continue

        for k in range(size):
            weights[k] = exp(weights[k] - greatest)
        chosen = pick(weights, size, chain.rng)
        state[cell] = low + chosen
        if sites.writes_cells and chosen != current:
            call(sites.blanket, chain, site)
    return 0.0


def adaptation_rate(sites: SitesClosure, adapting: int) -> float:
    """Counts this sweep, and gives a Robbins-Monro rate: 0 once warm-up is over."""
    sites.adapted_sweeps += adapting
    return adapting / sqrt(1 + sites.adapted_sweeps / 4)


@routine
def slice_sites(sites: SitesClosure, chain: ChainMemory, adapting: int) -> float:
    """Each site's width adapts towards that of its slices."""
    rate = adaptation_rate(sites, adapting)
    line = sites.line
    for site in range(sites.count):
        line.site = site
        line.first = sites.cells[site]
        line.lower = sites.lower[site]
        line.upper = sites.upper[site]
        line.origin[0] = chain.state[line.first]
        if sites.discrete:
            line.origin[0] += random_standard_uniform(chain.rng)
        line.direction[0] = sites.scales[site]
        widening = min(WIDTHS_PER_MOVE * slice_along(line, chain), MAX_WIDENING)
        sites.scales[site] *= 1 + 0.5 * rate * (widening - 1)
    return 0.0


def proposal(x: float, low: float, high: float, scale: float, discrete: bool, rng: int) -> float:
    """Symmetric. It may propose the current value, or a two-valued variable would flip in step."""
    if not discrete:
        return x + scale * random_standard_normal(rng)
    if high - low < MAX_UNIFORM_RANGE:
        return low + np.floor((high - low + 1) * random_standard_uniform(rng))
    return x + np.floor(max(scale, 1.0) * random_standard_normal(rng) + 0.5)


def try_value(sites: SitesClosure, chain: ChainMemory, site: int, new: float) -> float:
    """Accept or reject a symmetric proposal for one site. Returns the log of the ratio."""
    cell = sites.cells[site]
    old = chain.state[cell]
    if new == old:
        return 0.0
    if not sites.lower[site] <= new <= sites.upper[site]:
        return -inf
    before = log_density(sites.blanket, chain, site)
    chain.state[cell] = new
    log_ratio = log_density(sites.blanket, chain, site) - before
    if not accepts(log_ratio, chain.rng):
        chain.state[cell] = old
        if sites.writes_cells:
            call(sites.blanket, chain, site)
    return log_ratio


@routine
def metropolis_sites(sites: SitesClosure, chain: ChainMemory, adapting: int) -> float:
    """Each site's scale adapts towards TARGET_ACCEPT (Roberts & Rosenthal 2009)."""
    rng = chain.rng
    rate = adaptation_rate(sites, adapting)
    min_scale = 1.0 if sites.discrete else 0.0
    for site in range(sites.count):
        scale = sites.scales[site]
        is_odd = random_standard_uniform(rng) < ODD_STEP_CHANCE
        if is_odd:
            scale *= exp(2 * ODD_STEP_LOG_RANGE * random_standard_uniform(rng) - ODD_STEP_LOG_RANGE)
        old = chain.state[sites.cells[site]]
        new = proposal(old, sites.lower[site], sites.upper[site], scale, sites.discrete, rng)
        log_ratio = try_value(sites, chain, site, new)
        if rate and not is_odd:
            is_nan = log_ratio != log_ratio
            accept_stat = 0.0 if is_nan else exp(min(log_ratio, 0.0))
            scale *= exp(2 * rate * (accept_stat - TARGET_ACCEPT))
            sites.scales[site] = max(scale, min_scale)
    return 0.0


@routine
def move_pairs(pairs: SitesClosure, chain: ChainMemory, adapting: int) -> float:
    """Metropolis on two discrete cells at once, which a hard constraint may tie together.

    A site is two consecutive `cells`. The proposal is an exchange of values, a step in opposite or
    equal directions, or two independent steps: each is its own reverse.
    """
    state = chain.state
    rng = chain.rng
    lower, upper = pairs.lower, pairs.upper
    for site in range(pairs.count):
        a, b = 2 * site, 2 * site + 1
        x, y = state[pairs.cells[a]], state[pairs.cells[b]]
        kind = random_standard_uniform(rng)
        scale = SHORT_STEP if kind < SHORT_STEPS else LONG_STEP
        new_x = proposal(x, lower[a], upper[a], scale, True, rng)
        new_y = proposal(y, lower[b], upper[b], scale, True, rng)
        if kind < EXCHANGE:
            new_x, new_y = y, x
        elif kind < OPPOSITE_STEPS:
            new_y = y - (new_x - x)
        elif kind < EQUAL_STEPS:
            new_y = y + (new_x - x)
        if new_x == x or not (lower[a] <= new_x <= upper[a] and lower[b] <= new_y <= upper[b]):
            continue

        before = log_density(pairs.blanket, chain, site)
        state[pairs.cells[a]], state[pairs.cells[b]] = new_x, new_y
        if not accepts(log_density(pairs.blanket, chain, site) - before, rng):
            state[pairs.cells[a]], state[pairs.cells[b]] = x, y
            if pairs.writes_cells:
                call(pairs.blanket, chain, site)
    return 0.0
