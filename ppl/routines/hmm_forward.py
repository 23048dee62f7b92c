"""The forward algorithm on the chains of `hmm`. With max in place of sum it is Viterbi's.

It multiplies plain weights while every transition weight is moderate, since nothing lost to
underflow can then matter later. Otherwise it starts again in logs.
"""

from __future__ import annotations

from math import inf, log

from ppl.routines.abi import Doubles, at, inline, routine, stack_doubles
from ppl.routines.emission_blocks import run_on_block
from ppl.routines.hmm import (
    NO_STATE,
    NO_TRANSITION,
    SMALL_SCRATCH,
    HiddenChains,
    filtered_of,
    join_logs,
    load_transition,
    transition_out_of,
)
from ppl.routines.log_sum_exp import exponentiate
from ppl.routines.small_matrices import max_plus_matrix, row_length, times_matrix

# Outside this range alpha is scaled to a mass of 1, so that its next products cannot overflow.
MIN_MASS = 1e-50
MAX_MASS = 1e50
MAX_LOG_DRIFT = 100.0  # of the best path's log weight; to reset it at every step would be slow


def begin_block(
    state: Doubles, adjoint: Doubles, chains: HiddenChains, first: int, in_logs: bool
) -> int:
    """Make ready the emissions from the step `first` on. Returns the step after the block."""
    if chains.block < chains.steps:
        blocks = chains.emissions
        run_on_block(blocks.logs if in_logs else blocks.weights, state, adjoint, blocks, first)
    return min(first + chains.block, chains.steps)


@inline
def pass_checkpoint(
    state: Doubles, chains: HiddenChains, first: int, resumes: bool, size: int, alpha: Doubles
) -> None:
    """Save alpha as it is before a block, or else go on from what was saved."""
    if chains.checkpoints:
        saved = at(state, chains.checkpoints + first // chains.block * size)
        for k in range(size):
            saved[k] = alpha[k] = saved[k] if resumes else alpha[k]


@inline
def scaled_forward(
    state: Doubles,
    adjoint: Doubles,
    chains: HiddenChains,
    start: int,
    stop: int,
    size: int,
    vectors: Doubles,
) -> float:
    """The log of the sum, or +inf if it must be done in logs."""
    length = row_length(size)
    alpha, predicted = vectors, at(vectors, length)
    matrix = at(state, chains.forward_scratch + 3 * length)
    block = chains.block
    transition_into = chains.transition_into
    for k in range(size):
        alpha[k] = 0.0

    log_scale = 0.0
    mass = 1.0
    loaded = NO_TRANSITION
    for first in range(start, stop, block):
        pass_checkpoint(state, chains, first, first == start, size, alpha)
        end = begin_block(state, adjoint, chains, first, False)
        filtered = filtered_of(state, chains, first)
        weights = at(state, chains.weights - first)
        for t in range(end - first):
            log_scale += state[chains.maxima + t]
        for t in range(first, end):
            move = transition_into[t]
            if move < 0:
                for k in range(size):
                    predicted[k] = mass  # a new chain inherits the mass so far
            else:
                if move != loaded:
                    if not load_transition(state, chains.transitions[move], False, size, matrix):
                        return inf
                    loaded = move
                times_matrix(alpha, matrix, size, predicted)
            mass = 0.0
            for k in range(size):
                weighted = predicted[k] * weights[k * block + t]
                filtered[t * size + k] = alpha[k] = weighted
                mass += weighted
            if not MIN_MASS < mass < MAX_MASS:
                if not mass > 0:
                    return -inf
                for k in range(size):
                    alpha[k] /= mass
                log_scale += log(mass)
                mass = 1.0
    return log_scale + log(mass)


@inline
def forward_in_logs(
    state: Doubles,
    adjoint: Doubles,
    chains: HiddenChains,
    start: int,
    stop: int,
    size: int,
    maximise: bool,
    vectors: Doubles,
) -> float:
    length = row_length(size)
    log_alpha, predicted, terms = vectors, at(vectors, length), at(vectors, 2 * length)
    matrix = at(state, chains.forward_scratch + 3 * length)
    into = at(matrix, size * length)
    block = chains.block
    transition_into = chains.transition_into
    for k in range(size):
        log_alpha[k] = 0.0

    log_scale = 0.0
    maximum = 0.0  # of log alpha
    loaded = NO_TRANSITION
    for first in range(start, stop, block):
        pass_checkpoint(state, chains, first, first == start, size, log_alpha)
        end = begin_block(state, adjoint, chains, first, True)
        filtered = filtered_of(state, chains, first)
        logs = at(state, chains.logs - first)
        for t in range(first, end):
            move = transition_into[t]
            if move >= 0 and move != loaded:
                load_transition(state, chains.transitions[move], True, size, matrix)
                loaded = move
            if move < 0:
                for k in range(size):
                    predicted[k] = maximum  # a new chain inherits the best so far
            elif maximise:
                max_plus_matrix(log_alpha, matrix, size, predicted)
            else:
                for k in range(size):
                    join_logs(log_alpha, into, k, size, terms)
                    predicted[k] = exponentiate(terms, size, False)
            maximum = -inf
            for k in range(size):
                weighted = predicted[k] + logs[k * block + t]
                filtered[t * size + k] = log_alpha[k] = weighted
                maximum = weighted if weighted > maximum else maximum
            if not (maximise and abs(maximum) < MAX_LOG_DRIFT):
                if maximum == -inf:
                    return -inf
                for k in range(size):
                    filtered[t * size + k] = log_alpha[k] = log_alpha[k] - maximum
                log_scale += maximum
                maximum = 0.0
            if not maximise and transition_out_of(chains, t) < 0:
                join_logs(log_alpha, into, NO_STATE, size, terms)
                log_scale += exponentiate(terms, size, False)
    return log_scale + maximum


def forward_over(
    state: Doubles, adjoint: Doubles, chains: HiddenChains, start: int, stop: int
) -> float:
    """The blocks that begin before `stop`, in logs if the flag says so."""
    size, maximise = chains.states, chains.maximise
    scratch, small = at(state, chains.forward_scratch), stack_doubles(SMALL_SCRATCH)
    if state[chains.in_logs]:
        if size == 2 and maximise:
            return forward_in_logs(state, adjoint, chains, start, stop, 2, True, small)
        if size == 3 and maximise:
            return forward_in_logs(state, adjoint, chains, start, stop, 3, True, small)
        return forward_in_logs(state, adjoint, chains, start, stop, size, maximise, scratch)
    if size == 2:
        return scaled_forward(state, adjoint, chains, start, stop, 2, small)
    if size == 3:
        return scaled_forward(state, adjoint, chains, start, stop, 3, small)
    return scaled_forward(state, adjoint, chains, start, stop, size, scratch)


@routine
def forward(state: Doubles, adjoint: Doubles, rng: int, chains: HiddenChains) -> float:
    """The log of the sum, or of the maximum, over all paths."""
    state[chains.in_logs] = chains.maximise
    total = forward_over(state, adjoint, chains, 0, chains.steps)
    if total == inf and not chains.maximise:
        state[chains.in_logs] = True
        return forward_over(state, adjoint, chains, 0, chains.steps)
    return total
