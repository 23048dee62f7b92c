"""After `hmm_forward`: a path drawn backwards from its posterior, or the most probable one.

Each step is drawn given the next: P(z[t] = j | z[t+1] = k) is proportional to alpha[j] A[j, k].
"""

from __future__ import annotations

from math import inf, log

from ppl.routines.abi import Doubles, at, inline, random_standard_uniform, routine
from ppl.routines.hmm import (
    NO_STATE,
    NO_TRANSITION,
    HiddenChains,
    filtered_of,
    last_block,
    load_transition,
    transition_out_of,
    weights_given,
)
from ppl.routines.small_matrices import row_length
from ppl.routines.vectors import dot, pick

NO_VARIATE = -1.0  # in place of a uniform one that is yet to be drawn
MIN_PRODUCT = 1e-200  # probabilities are multiplied down to this, to save a log at every step


@inline
def best_given(following: int, log_alpha: Doubles, into: Doubles, size: int) -> int:
    """The first state of a step that is most probable, given the one that follows (or NO_STATE)."""
    moves = at(into, following * row_length(size))
    if following >= 0:  # mostly it is the same state, which is quicker to confirm than to find
        of_staying = log_alpha[following] + moves[following]
        as_good = 0
        for j in range(size):
            as_good += log_alpha[j] + moves[j] >= of_staying
        if as_good == 1:
            return following
    maximum = -inf
    best = 0
    for j in range(size):
        value = log_alpha[j] + (moves[j] if following >= 0 else 0.0)
        if value > maximum:
            maximum = value
            best = j
    return best


@inline
def chance_of_staying(
    following: int, alpha: Doubles, into: Doubles, size: int, in_logs: bool, weights: Doubles
) -> float:
    """That a step's state is the same as the one that follows."""
    if in_logs:
        total = weights_given(following, alpha, into, size, True, weights)
        return weights[following] / total
    moves = at(into, following * row_length(size))
    return alpha[following] * moves[following] / dot(alpha, moves, size)


@inline
def draw_steps(
    state: Doubles, rng: int, chains: HiddenChains, first: int, size: int, in_logs: bool
) -> float:
    """Most chains stay in their state, so one uniform variate serves a whole stay: it lasts while
    the probability of having stayed so long exceeds the variate."""
    scratch = at(state, chains.scratch)
    weights, matrix = scratch, at(scratch, 3 * row_length(size))
    into = at(matrix, size * row_length(size))
    transition_into, cells, lows = chains.transition_into, chains.cells, chains.lows
    low_stride = chains.low_stride
    filtered = filtered_of(state, chains, first)
    last = min(first + chains.block, chains.steps) - 1
    maximise = in_logs and chains.maximise
    log_probability = 0.0
    product = 1.0  # of the probabilities that are not yet in the log
    staying, uniform = 1.0, NO_VARIATE
    loaded = NO_TRANSITION
    move = transition_out_of(chains, last)
    chosen = int(state[cells[last + 1]] - lows[(last + 1) * low_stride]) if move >= 0 else 0
    for t in range(last, first - 1, -1):
        if move >= 0 and move != loaded:
            load_transition(state, chains.transitions[move], in_logs, size, matrix)
            loaded = move
        alpha = at(filtered, t * size)
        following = chosen if move >= 0 else NO_STATE
        if maximise:
            chosen = best_given(following, alpha, into, size)
        else:
            chance = 0.0
            if following >= 0:
                chance = chance_of_staying(following, alpha, into, size, in_logs, weights)
                if uniform == NO_VARIATE:
                    staying, uniform = 1.0, random_standard_uniform(rng)
            staying *= chance
            if following < 0 or staying <= uniform:
                total = weights_given(following, alpha, into, size, in_logs, weights)
                if following >= 0:
                    weights[following] = 0.0
                chosen = pick(weights, size, rng)
                chance, uniform = weights[chosen] / total, NO_VARIATE
            product *= chance
        state[cells[t]] = lows[t * low_stride] + chosen
        if product < MIN_PRODUCT:
            log_probability += log(product)
            product = 1.0
        move = transition_into[t]
    return log_probability + log(product)


def draw_block(state: Doubles, rng: int, chains: HiddenChains, first: int) -> float:
    size = chains.states
    in_logs = state[chains.in_logs] != 0
    if size == 2:
        return draw_steps(state, rng, chains, first, 2, in_logs)
    if size == 3:
        return draw_steps(state, rng, chains, first, 3, in_logs)
    return draw_steps(state, rng, chains, first, size, in_logs)


@routine
def draw(state: Doubles, adjoint: Doubles, rng: int, chains: HiddenChains) -> float:
    """Returns the log probability of the draw."""
    log_probability = 0.0
    for first in range(last_block(chains), -1, -chains.block):
        log_probability += draw_block(state, rng, chains, first)
    return log_probability
