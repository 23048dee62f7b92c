"""Independence Metropolis from a fitted mixture: one density, and no gradient, for each proposal.

Each mode is a Gaussian with, as a guard for the tails, a Student t of 4 degrees of freedom.
"""

from __future__ import annotations

from math import exp, inf, log1p, sqrt

from ppl.routines.abi import (
    ChainMemory,
    Doubles,
    Ints,
    at,
    doubles,
    random_standard_exponential,
    random_standard_normal,
    routine,
)
from ppl.routines.nuts import (
    FIRST,
    KERNEL,
    METRIC,
    POINT,
    RANK,
    SIZE,
    STATS,
    TUNING,
    WORK,
    is_current,
    log_add,
)
from ppl.routines.vectors import copy, dot, log_density, pick

# METRIC holds, for RANK modes: the weights of the Gaussian and t parts; the logs of their weighted
# normalising constants; then for each mode its centre, a factor of its covariance, and its inverse.
TRIES, PROPOSED, MOVED, WEIGHTS = range(4)  # the tuning array
KEPT_WEIGHTS = 1024  # logs of density / proposal, of the latest proposals


def mode_at(handle: Ints, mode: int) -> Doubles:
    n = handle[SIZE]
    return at(doubles(handle[METRIC]), 4 * handle[RANK] + mode * n * (1 + 2 * n))


def log_proposal(handle: Ints, u: Doubles) -> float:
    n, offset, total = handle[SIZE], doubles(handle[WORK]), -1e300
    constants = at(doubles(handle[METRIC]), 2 * handle[RANK])
    for mode in range(handle[RANK]):
        centre, distance = mode_at(handle, mode), 0.0
        for k in range(n):
            offset[k] = u[k] - centre[k]
        for k in range(n):
            distance += dot(at(centre, n * (1 + n + k)), offset, n) ** 2
        heavy = constants[2 * mode + 1] - (4 + n) / 2 * log1p(distance / 4)
        total = log_add(total, log_add(constants[2 * mode] - distance / 2, heavy))
    return total


@routine
def jump(handle: Ints, chain: ChainMemory, adapting: int) -> float:
    n, rng, tuning = handle[SIZE], chain.rng, doubles(handle[TUNING])
    u, point, z = (
        at(chain.state, handle[FIRST]),
        doubles(handle[POINT]),
        doubles(handle[WORK]),
    )
    if not is_current(handle, chain):
        point[0], point[1] = log_density(handle[KERNEL], chain, 0), 0.0
        copy(at(point, 2), u, n)
    excess = point[0] - log_proposal(handle, u)
    for _ in range(int(tuning[TRIES])):
        part, spread = pick(doubles(handle[METRIC]), 2 * handle[RANK], rng), 1.0
        if part & 1:
            spread = sqrt(2 / (random_standard_exponential(rng) + random_standard_exponential(rng)))
        centre = mode_at(handle, part >> 1)
        for k in range(n):
            z[k] = spread * random_standard_normal(rng)
        for k in range(n):
            u[k] = centre[k] + dot(at(centre, n * (1 + k)), z, n)
        value = log_density(handle[KERNEL], chain, 0)
        proposed = value - log_proposal(handle, u) if value > -inf else -inf
        tuning[WEIGHTS + int(tuning[PROPOSED]) % KEPT_WEIGHTS] = proposed
        tuning[PROPOSED] += 1
        tuning[MOVED] += exp(min(proposed - excess, 0.0))
        if excess - proposed < random_standard_exponential(rng):
            point[0], point[1], excess = value, 0.0, proposed
            copy(at(point, 2), u, n)
    copy(u, at(point, 2), n)
    stats = at(chain.state, handle[STATS])
    stats[0], stats[1], stats[2], stats[3] = point[0], 0.0, 0.0, 0.0
    return 0.0
