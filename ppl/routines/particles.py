"""The inner loops of sequential Monte Carlo: filtering, smoothing and tempered moves."""

from __future__ import annotations

from math import exp, inf, log

from ppl.routines.abi import (
    Callee,
    ChainMemory,
    Closure,
    Doubles,
    Ints,
    at,
    call,
    random_standard_exponential,
    random_standard_uniform,
    routine,
)
from ppl.routines.structs import Struct
from ppl.routines.vectors import copy, log_density

BACKWARD_PROPOSALS = 2  # of each path, at each step, to change its past


class ParticleHistory(Struct):
    """One run of the filter. Both kernels take the step as their site."""

    propose: Callee  # draws a step, and returns the log probability of its evidence
    transition: Callee  # the log density of the terms of a step that read earlier steps
    cells: Ints  # step t draws cells[starts[t]] up to cells[starts[t + 1]]
    starts: Ints
    steps: int
    lag: int  # how many steps back a step may read
    particles: int
    values: Doubles  # [cell][particle]
    ancestors: Ints  # [step][j]: the parent, at this step, of the next step's particle j
    weights: Doubles  # [particle], of the latest step
    paths: Doubles  # [path][cell]
    path_count: int
    path_particles: Ints  # [path]: its particle at the step that backward sampling has reached


def load_past(history: ParticleHistory, state: Doubles, t: int, particle: int) -> None:
    """Set the cells of step t, and of those before it that later steps read."""
    count = history.particles
    for s in range(t, max(t - history.lag, -1), -1):
        if s < t:
            particle = history.ancestors[s * count + particle]
        for k in range(history.starts[s], history.starts[s + 1]):
            state[history.cells[k]] = history.values[k * count + particle]


def resample(cumulative: Doubles, count: int, rng: int, ancestors: Ints) -> None:
    """Systematic resampling, from the cumulative sums of the weights."""
    total = cumulative[count - 1]
    offset = 1 - random_standard_uniform(rng)
    parent = 0
    for j in range(count):
        while cumulative[parent] < total * ((j + offset) / count):
            parent += 1
        ancestors[j] = parent


@routine
def filter_forward(
    history: ParticleHistory, chain: ChainMemory, first: int, last: int, log_evidence: float
) -> float:
    """The bootstrap filter (Gordon, Salmond & Smith 1993). Returns the log evidence so far."""
    state = chain.state
    weights = history.weights
    count = history.particles
    for t in range(first, last):
        largest = -inf
        for j in range(count):
            if t > 0:
                load_past(history, state, t - 1, history.ancestors[(t - 1) * count + j])
            weights[j] = log_density(history.propose, chain, t)
            largest = max(largest, weights[j])
            for k in range(history.starts[t], history.starts[t + 1]):
                history.values[k * count + j] = state[history.cells[k]]
        if largest == -inf:
            return -inf

        total = 0.0
        for j in range(count):
            total += exp(weights[j] - largest)
            weights[j] = total
        log_evidence += largest + log(total / count)
        resample(weights, count, chain.rng, at(history.ancestors, t * count))
    return log_evidence


def log_transition(history: ParticleHistory, chain: ChainMemory, t: int, particle: int) -> float:
    """The log density of the future that is in the cells, given a particle's past."""
    load_past(history, chain.state, t, particle)
    total = 0.0
    for s in range(t + 1, min(t + 1 + history.lag, history.steps)):
        total += log_density(history.transition, chain, s)
    return total


def backward_parent(history: ParticleHistory, chain: ChainMemory, t: int, parent: int) -> int:
    """Metropolis steps from a path's true parent, with the filter's particles as proposals.

    That costs the same for any number of particles, where exact backward sampling weighs them all.
    """
    resampled = at(history.ancestors, t * history.particles)
    current = log_transition(history, chain, t, parent)
    for _ in range(BACKWARD_PROPOSALS):
        candidate = resampled[int(history.particles * random_standard_uniform(chain.rng))]
        proposed = log_transition(history, chain, t, candidate)
        if current - proposed < random_standard_exponential(chain.rng):
            parent = candidate
            current = proposed
    return parent


@routine
def sample_backward(history: ParticleHistory, chain: ChainMemory, first: int, last: int) -> None:
    """Extend every path back in time. `first` and `last` count steps from the end."""
    starts = history.starts
    steps = history.steps
    count = history.particles
    for t in range(steps - 1 - first, steps - 1 - last, -1):
        for j in range(history.path_count):
            path = at(history.paths, j * starts[steps])
            for k in range(starts[t + 1], starts[min(t + 1 + history.lag, steps)]):
                chain.state[history.cells[k]] = path[k]
            particle = history.ancestors[t * count + history.path_particles[j]]
            if t + 1 < steps:
                particle = backward_parent(history, chain, t, particle)
            history.path_particles[j] = particle
            for k in range(starts[t], starts[t + 1]):
                path[k] = history.values[k * count + particle]


class GeometricPath(Closure):
    """Between two densities of the same coordinates. All chains share it."""

    prior: Callee
    posterior: Callee
    power_cell: int
    first_coordinate: int
    dimensions: int
    first_spare_cell: int  # of as many as there are coordinates


@routine
def tempered_density(path: GeometricPath, chain: ChainMemory, site: int) -> float:
    """(1 - power) * log prior + power * log posterior, and its gradient."""
    power = chain.state[path.power_cell]
    if power == 0:
        return call(path.prior, chain, site)
    if power == 1:
        return call(path.posterior, chain, site)
    gradient = at(chain.adjoint, path.first_coordinate)
    prior_gradient = at(chain.state, path.first_spare_cell)
    value = (1 - power) * call(path.prior, chain, site)
    copy(prior_gradient, gradient, path.dimensions)
    value += power * call(path.posterior, chain, site)
    for k in range(path.dimensions):
        gradient[k] = (1 - power) * prior_gradient[k] + power * gradient[k]
    return value


class StepSequence(Closure):
    steps: Ints  # their addresses
    count: int
    adapting: int


@routine
def in_turn(sequence: StepSequence, chain: ChainMemory, site: int) -> float:
    """Several steps as one."""
    for k in range(sequence.count):
        call(sequence.steps[k], chain, sequence.adapting)
    return 0.0
