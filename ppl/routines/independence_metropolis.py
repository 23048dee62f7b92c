"""Independence Metropolis from a fitted mixture: one density, and no gradient, for each proposal.

With w = target density / proposal density, a proposal is accepted with probability
min(1, w(new) / w(old)). Each mode gives the mixture two components of one centre and shape: a
Gaussian and, as a guard for the tails, a Student t.
"""

from __future__ import annotations

from math import exp, inf, log1p, sqrt

from ppl.routines.abi import (
    Callee,
    ChainMemory,
    Closure,
    Doubles,
    at,
    random_standard_exponential,
    random_standard_normal,
    routine,
)
from ppl.routines.continuous_block import (
    DIVERGING,
    LP,
    N_STEPS,
    TREE_DEPTH,
    ContinuousBlock,
    is_current,
)
from ppl.routines.log_probabilities import accepts, log_add
from ppl.routines.structs import Struct
from ppl.routines.vectors import copy, dot, log_density, pick

DEGREES_OF_FREEDOM = 4  # of the t; `propose` draws its chi-squared as two exponentials
KEPT_WEIGHTS = 1024  # of each chain's latest proposals, to judge the tail of w by


class ProposalMixture(Struct):
    size: int
    modes: int
    weights: Doubles  # [mode][Gaussian, t]
    log_constants: Doubles  # likewise: the log of the weight times the normalising constant
    centres: Doubles  # [mode][size]
    factors: Doubles  # [mode][size][size], of the covariance: factor @ factor.T
    inverse_factors: Doubles


class JumpClosure(Closure):
    density: Callee
    block: ContinuousBlock
    mixture: ProposalMixture
    scratch: Doubles
    log_weights: Doubles  # log w of the latest proposals, in a ring
    tries: int = 1  # proposals in one step
    # Totals, which warm-up reads and resets.
    proposals: int = 0
    accept_sum: float = 0.0


def log_proposal(mixture: ProposalMixture, position: Doubles, offset: Doubles) -> float:
    size = mixture.size
    total = -inf
    for mode in range(mixture.modes):
        centre = at(mixture.centres, mode * size)
        inverse = at(mixture.inverse_factors, mode * size * size)
        for k in range(size):
            offset[k] = position[k] - centre[k]
        squared_distance = 0.0
        for k in range(size):
            squared_distance += dot(at(inverse, k * size), offset, size) ** 2
        gaussian = mixture.log_constants[2 * mode] - squared_distance / 2
        student = mixture.log_constants[2 * mode + 1]
        student -= (DEGREES_OF_FREEDOM + size) / 2 * log1p(squared_distance / DEGREES_OF_FREEDOM)
        total = log_add(total, log_add(gaussian, student))
    return total


def propose(mixture: ProposalMixture, position: Doubles, variates: Doubles, rng: int) -> None:
    size = mixture.size
    component = pick(mixture.weights, 2 * mixture.modes, rng)
    mode = component // 2
    spread = 1.0
    if component % 2:
        half_chi_squared = random_standard_exponential(rng) + random_standard_exponential(rng)
        spread = sqrt(DEGREES_OF_FREEDOM / 2 / half_chi_squared)
    for k in range(size):
        variates[k] = spread * random_standard_normal(rng)
    centre = at(mixture.centres, mode * size)
    factor = at(mixture.factors, mode * size * size)
    for k in range(size):
        position[k] = centre[k] + dot(at(factor, k * size), variates, size)


def remember(block: ContinuousBlock, position: Doubles, its_log_density: float) -> None:
    block.current.log_density = its_log_density
    block.current.has_gradient = False
    copy(block.current.position, position, block.size)


@routine
def jump(jumps: JumpClosure, chain: ChainMemory, adapting: int) -> float:
    block = jumps.block
    position = at(chain.state, block.first)
    if not is_current(block, chain):
        remember(block, position, log_density(jumps.density, chain, 0))
    log_weight = block.current.log_density - log_proposal(jumps.mixture, position, jumps.scratch)

    for _ in range(jumps.tries):
        propose(jumps.mixture, position, jumps.scratch, chain.rng)
        new_log_density = log_density(jumps.density, chain, 0)
        new_log_weight = -inf
        if new_log_density > -inf:
            new_log_weight = new_log_density - log_proposal(jumps.mixture, position, jumps.scratch)
        jumps.log_weights[jumps.proposals % KEPT_WEIGHTS] = new_log_weight
        jumps.proposals += 1
        jumps.accept_sum += exp(min(new_log_weight - log_weight, 0.0))
        if accepts(new_log_weight - log_weight, chain.rng):
            remember(block, position, new_log_density)
            log_weight = new_log_weight

    copy(position, block.current.position, block.size)
    stats = at(chain.state, block.stats)
    stats[LP] = block.current.log_density
    stats[DIVERGING] = stats[TREE_DEPTH] = stats[N_STEPS] = 0.0
    return 0.0
