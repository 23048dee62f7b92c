"""The adjoint of `hmm_forward`. That of a log weight is its posterior probability: the smoother.

With `later` the posterior of z[t+1], one step back is

    P(z[t] = j, z[t+1] = k) = later[k] * alpha[j] A[j, k] / sum over i of alpha[i] A[i, k].

These are added to `counts`, and their sums over k are left in `smoothed`.
"""

from __future__ import annotations

from ppl.routines.abi import Doubles, at, inline, routine, stack_doubles
from ppl.routines.emission_blocks import pull_back_block
from ppl.routines.hmm import (
    NO_STATE,
    NO_TRANSITION,
    SMALL_SCRATCH,
    HiddenChains,
    TransitionCells,
    filtered_of,
    last_block,
    load_transition,
    transition_out_of,
    weights_given,
)
from ppl.routines.small_matrices import add_outer_product, row_length, times_matrix


@inline
def step_back(
    alpha: Doubles,
    matrix: Doubles,
    into: Doubles,
    later: Doubles,
    size: int,
    smoothed: Doubles,
    ratios: Doubles,
) -> None:
    """The counts are then alpha[j] ratios[k] A[j, k]. `add_counts` supplies A for many steps."""
    times_matrix(alpha, matrix, size, ratios)
    for k in range(size):
        ratios[k] = later[k] * (1 / ratios[k])  # the division then does not wait for `later`
    times_matrix(ratios, into, size, smoothed)
    for j in range(size):
        smoothed[j] *= alpha[j]


def normalise(alpha: Doubles, size: int, in_logs: bool, smoothed: Doubles) -> None:
    """At a chain's last step, the smoothed probabilities are the filtered ones."""
    scale = 1 / weights_given(NO_STATE, alpha, alpha, size, in_logs, smoothed)
    for j in range(size):
        smoothed[j] *= scale


def step_back_in_logs(
    log_alpha: Doubles,
    into: Doubles,
    later: Doubles,
    size: int,
    smoothed: Doubles,
    counts: Doubles,
    weights: Doubles,
) -> None:
    length = row_length(size)
    for j in range(size):
        smoothed[j] = 0.0
    for k in range(size):
        scale = later[k] / weights_given(k, log_alpha, into, size, True, weights)
        for j in range(size):
            smoothed[j] += weights[j] * scale
            counts[j * length + k] += weights[j] * scale


def add_counts(
    adjoint: Doubles,
    transition: TransitionCells,
    size: int,
    in_logs: bool,
    matrix: Doubles,
    counts: Doubles,
) -> None:
    """The adjoint of log A[j, k] is the expected number of moves from j to k. Clears `counts`."""
    d_logs = at(adjoint, transition.logs)
    from_stride, to_stride = transition.from_stride, transition.to_stride
    length = row_length(size)
    for j in range(size):
        for k in range(size):
            factor = 1.0 if in_logs else matrix[j * length + k]
            d_logs[j * from_stride + k * to_stride] += factor * counts[j * length + k]
            counts[j * length + k] = 0.0


def end_block(state: Doubles, adjoint: Doubles, chains: HiddenChains, first: int) -> None:
    """Pass on the probabilities of one of several blocks, and clear them for the next."""
    if chains.emissions.unknown_count:
        pull_back_block(state, adjoint, chains.emissions, first)
    probabilities = at(state, chains.probabilities)
    for k in range(chains.states * chains.block):
        probabilities[k] = 0.0


@inline
def smooth(
    state: Doubles,
    adjoint: Doubles,
    chains: HiddenChains,
    first: int,
    size: int,
    in_logs: bool,
    vectors: Doubles,
) -> None:
    """Between blocks, `later` is the first vector of the scratch cells."""
    length = row_length(size)
    later, smoothed, work = vectors, at(vectors, length), at(vectors, 2 * length)
    scratch = at(state, chains.scratch)
    at_the_end = at(scratch, length)  # passing `smoothed` itself would keep it out of registers
    matrix = at(scratch, 3 * length)
    into = at(matrix, size * length)
    counts = at(into, size * length)
    block = chains.block
    last = min(first + block, chains.steps) - 1
    transition_into = chains.transition_into
    filtered = filtered_of(state, chains, first)
    d_logs = at(state, chains.probabilities) if block < chains.steps else at(adjoint, chains.logs)
    marginals = at(adjoint, chains.filtered)
    only_marginals = chains.only_marginals
    for j in range(size):
        later[j] = scratch[j]

    loaded = NO_TRANSITION
    move = transition_out_of(chains, last)
    for t in range(last, first - 1, -1):
        alpha = at(filtered, t * size)
        if move >= 0 and move != loaded:
            if loaded >= 0:
                add_counts(adjoint, chains.transitions[loaded], size, in_logs, matrix, counts)
            load_transition(state, chains.transitions[move], in_logs, size, matrix)
            loaded = move
        if move < 0:
            normalise(alpha, size, in_logs, at_the_end)
            for j in range(size):
                smoothed[j] = at_the_end[j]
        elif in_logs:
            step_back_in_logs(alpha, into, later, size, smoothed, counts, work)
        else:
            step_back(alpha, matrix, into, later, size, smoothed, work)
            if not only_marginals:
                add_outer_product(counts, alpha, work, size)
        if only_marginals:
            for j in range(size):
                marginals[t * size + j] = later[j] = smoothed[j]
        else:
            for j in range(size):
                later[j] = smoothed[j]
                d_logs[j * block + t - first] += smoothed[j]
        move = transition_into[t]
    if loaded >= 0:
        add_counts(adjoint, chains.transitions[loaded], size, in_logs, matrix, counts)
    for j in range(size):
        scratch[j] = later[j]


def smooth_block(state: Doubles, adjoint: Doubles, chains: HiddenChains, first: int) -> None:
    size = chains.states
    in_logs = state[chains.in_logs] != 0
    if size == 2 and not in_logs:
        smooth(state, adjoint, chains, first, 2, False, stack_doubles(SMALL_SCRATCH))
    elif size == 3 and not in_logs:
        smooth(state, adjoint, chains, first, 3, False, stack_doubles(SMALL_SCRATCH))
    else:
        smooth(state, adjoint, chains, first, size, in_logs, at(state, chains.scratch))
    if chains.block < chains.steps and not chains.only_marginals:
        end_block(state, adjoint, chains, first)


@routine
def backward(state: Doubles, adjoint: Doubles, rng: int, chains: HiddenChains) -> float:
    """After `forward`: add the posterior probabilities to the adjoints of the log weights."""
    for first in range(last_block(chains), -1, -chains.block):
        smooth_block(state, adjoint, chains, first)
    return 0.0
