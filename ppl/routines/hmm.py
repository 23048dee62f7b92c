"""Sums over discrete chains: the forward algorithm, its adjoint, and backward sampling.

With e[t, k] the weight of state k at step t, and A[j, k] that of a move from j to k,

    alpha[t, k] = e[t, k] * sum over j of alpha[t-1, j] A[j, k].

The adjoint of a log weight is its posterior probability, so the adjoint pass is the smoother. With
max in place of sum this is Viterbi's algorithm.

Chains lie end to end, and a lone label is a chain of one step. The forward pass multiplies plain
weights while every transition weight is moderate, since nothing lost to underflow can then matter
later; otherwise it starts again in logs.

The steps are taken in blocks. Short chains are one block, whose emissions are in their cells before
the call. Long ones have theirs computed block by block, by `emission_blocks`.

The number of states is an argument of the inlined helpers, and a constant where it is 2 or 3: see
`small_matrices`.
"""

from __future__ import annotations

from math import inf, log

from ppl.routines.abi import (
    Doubles,
    Ints,
    at,
    inline,
    random_standard_uniform,
    routine,
    stack_doubles,
)
from ppl.routines.emission_blocks import EmissionBlocks, pull_back_block, run_on_block
from ppl.routines.log_sum_exp import exponentiate
from ppl.routines.small_matrices import add_outer_product, max_plus_matrix, row_length, times_matrix
from ppl.routines.structs import Struct, Structs
from ppl.routines.vectors import pick

NO_TRANSITION = -1  # into the first step of a chain
# Within these ranges, the product of a mass and a few transition weights is far from overflow.
MIN_TRANSITION = 1e-60
MAX_TRANSITION = 1e60
MIN_MASS = 1e-50
MAX_MASS = 1e50
MIN_PRODUCT = 1e-200  # probabilities are multiplied down to this, to save a log at every step
SMALL_SCRATCH = 36  # scratch_size(3), as the literal that the stack needs


class TransitionCells(Struct):
    """A[j, k] is the cell weights + j * from_stride + k * to_stride; likewise its log."""

    logs: int
    weights: int
    from_stride: int
    to_stride: int


class HiddenChains(Struct):
    states: int
    steps: int
    block: int  # steps in a block
    emissions: EmissionBlocks  # if there are several blocks
    transitions: Structs[TransitionCells]
    transition_into: Ints  # for each step: a row of `transitions`, or NO_TRANSITION
    cells: Ints  # of each step's variable
    lows: Doubles  # the value of each step's first state
    # The first cells of one block's:
    logs: int  # log e, as [state][step]
    maxima: int  # each step's greatest log e
    weights: int  # exp(log e - maximum), as [state][step]
    probabilities: int  # those of the states, which the emissions' gradient reads; or 0
    # The first cells of:
    filtered: int  # alpha up to a factor for each step, as [step][state]
    in_logs: int  # one flag: does `filtered` hold logs?
    scratch: int  # three vectors, then three matrices
    keeps_marginals: bool = False  # in the adjoints of `filtered`, if there are several blocks
    maximise: bool = False


def scratch_size(states: int) -> int:
    return 3 * (1 + states) * row_length(states)


@inline
def load_transition(
    state: Doubles,
    transition: TransitionCells,
    in_logs: bool,
    transposed: bool,
    size: int,
    matrix: Doubles,
) -> bool:
    """Copy a transition matrix. Returns whether all its entries are moderate weights."""
    entries = at(state, transition.logs if in_logs else transition.weights)
    row_stride = transition.to_stride if transposed else transition.from_stride
    column_stride = transition.from_stride if transposed else transition.to_stride
    length = row_length(size)
    moderate = True
    for j in range(size):
        for k in range(size):
            value = entries[j * row_stride + k * column_stride]
            matrix[j * length + k] = value
            moderate &= (value > MIN_TRANSITION) & (value < MAX_TRANSITION)
    return moderate


@inline
def transition_out_of(chains: HiddenChains, t: int) -> int:
    return chains.transition_into[t + 1] if t + 1 < chains.steps else NO_TRANSITION


def begin_block(
    state: Doubles, adjoint: Doubles, chains: HiddenChains, first: int, in_logs: bool
) -> int:
    """Make ready the emissions from the step `first` on. Returns the step after the block."""
    if chains.block < chains.steps:
        blocks = chains.emissions
        run_on_block(blocks.logs if in_logs else blocks.weights, state, adjoint, blocks, first)
    return min(first + chains.block, chains.steps)


@inline
def scaled_forward(
    state: Doubles, adjoint: Doubles, chains: HiddenChains, size: int, scratch: Doubles
) -> float:
    """The log of the sum, or +inf if it must be done in logs."""
    length = row_length(size)
    alpha, predicted, matrix = scratch, at(scratch, length), at(scratch, 3 * length)
    block = chains.block
    transition_into = chains.transition_into
    filtered = at(state, chains.filtered)
    for k in range(size):
        alpha[k] = 0.0

    log_scale = 0.0
    mass = 1.0
    loaded = NO_TRANSITION
    for first in range(0, chains.steps, block):
        end = begin_block(state, adjoint, chains, first, False)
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
                    transition = chains.transitions[move]
                    if not load_transition(state, transition, False, False, size, matrix):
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
def join_logs(log_alpha: Doubles, into: Doubles, following: int, size: int, out: Doubles) -> None:
    """log(alpha[j] A[j, following]) for each j; or log alpha[j], if no state follows (-1).

    Here and below, `into` is the transpose of A, or of its log.
    """
    moves = at(into, following * row_length(size))
    for j in range(size):
        out[j] = log_alpha[j] + (moves[j] if following >= 0 else 0.0)


@inline
def forward_in_logs(
    state: Doubles,
    adjoint: Doubles,
    chains: HiddenChains,
    size: int,
    maximise: bool,
    scratch: Doubles,
) -> float:
    length = row_length(size)
    log_alpha, predicted, terms = scratch, at(scratch, length), at(scratch, 2 * length)
    matrix = at(scratch, 3 * length)
    block = chains.block
    transition_into = chains.transition_into
    filtered = at(state, chains.filtered)
    log_scale = 0.0
    loaded = NO_TRANSITION
    for first in range(0, chains.steps, block):
        end = begin_block(state, adjoint, chains, first, True)
        logs = at(state, chains.logs - first)
        for t in range(first, end):
            move = transition_into[t]
            if move >= 0 and move != loaded:
                load_transition(state, chains.transitions[move], True, not maximise, size, matrix)
                loaded = move
            if move < 0:
                for k in range(size):
                    predicted[k] = 0.0
            elif maximise:
                max_plus_matrix(log_alpha, matrix, size, predicted)
            else:
                for k in range(size):
                    join_logs(log_alpha, matrix, k, size, terms)
                    predicted[k] = exponentiate(terms, size, False)
            maximum = -inf
            for k in range(size):
                predicted[k] += logs[k * block + t]
                maximum = predicted[k] if predicted[k] > maximum else maximum
            if maximum == -inf:
                return -inf
            for k in range(size):
                filtered[t * size + k] = log_alpha[k] = predicted[k] - maximum
            log_scale += maximum
            if not maximise and transition_out_of(chains, t) < 0:
                join_logs(log_alpha, matrix, -1, size, terms)
                log_scale += exponentiate(terms, size, False)
    return log_scale


def viterbi(state: Doubles, adjoint: Doubles, chains: HiddenChains) -> float:
    size = chains.states
    if size == 2:
        return forward_in_logs(state, adjoint, chains, 2, True, stack_doubles(SMALL_SCRATCH))
    if size == 3:
        return forward_in_logs(state, adjoint, chains, 3, True, stack_doubles(SMALL_SCRATCH))
    return forward_in_logs(state, adjoint, chains, size, True, at(state, chains.scratch))


@routine
def forward(state: Doubles, adjoint: Doubles, rng: int, chains: HiddenChains) -> float:
    """The log of the sum, or of the maximum, over all paths."""
    size = chains.states
    scratch = at(state, chains.scratch)
    state[chains.in_logs] = True
    if chains.maximise:
        return viterbi(state, adjoint, chains)
    if size == 2:
        total = scaled_forward(state, adjoint, chains, 2, stack_doubles(SMALL_SCRATCH))
    elif size == 3:
        total = scaled_forward(state, adjoint, chains, 3, stack_doubles(SMALL_SCRATCH))
    else:
        total = scaled_forward(state, adjoint, chains, size, scratch)
    if total == inf:
        return forward_in_logs(state, adjoint, chains, size, False, scratch)
    state[chains.in_logs] = False
    return total


@inline
def weights_given(
    following: int, alpha: Doubles, into: Doubles, size: int, in_logs: bool, weights: Doubles
) -> float:
    """Weigh a step's states, given the state that follows (or -1). Returns the weights' sum."""
    if in_logs:
        join_logs(alpha, into, following, size, weights)
        exponentiate(weights, size, False)
    else:
        moves = at(into, following * row_length(size))
        for j in range(size):
            weights[j] = alpha[j] * moves[j] if following >= 0 else alpha[j]
    total = 0.0
    for j in range(size):
        total += weights[j]
    return total


# One step of the smoother. With `later` the posterior of z[t+1],
#
#     P(z[t] = j, z[t+1] = k) = later[k] * alpha[j] A[j, k] / sum over i of alpha[i] A[i, k].
#
# These are added to `counts`, and their sums over k are left in `smoothed`.


@inline
def step_back(
    alpha: Doubles,
    matrix: Doubles,
    into: Doubles,
    later: Doubles,
    size: int,
    smoothed: Doubles,
    counts: Doubles,
    ratios: Doubles,
) -> None:
    """The counts lack their factor A[j, k], which `add_counts` supplies once for many steps."""
    times_matrix(alpha, matrix, size, ratios)
    for k in range(size):
        ratios[k] = later[k] * (1 / ratios[k])  # the division then does not wait for `later`
    add_outer_product(counts, alpha, ratios, size)
    times_matrix(ratios, into, size, smoothed)
    for j in range(size):
        smoothed[j] *= alpha[j]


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


@inline
def add_counts(
    adjoint: Doubles,
    transition: TransitionCells,
    size: int,
    in_logs: bool,
    matrix: Doubles,
    counts: Doubles,
) -> None:
    """The adjoint of log A[j, k] is the expected number of moves from j to k."""
    d_logs = at(adjoint, transition.logs)
    from_stride, to_stride = transition.from_stride, transition.to_stride
    length = row_length(size)
    for j in range(size):
        for k in range(size):
            factor = 1.0 if in_logs else matrix[j * length + k]
            d_logs[j * from_stride + k * to_stride] += factor * counts[j * length + k]


def end_block(state: Doubles, adjoint: Doubles, chains: HiddenChains, first: int) -> None:
    """Pass on the probabilities of one of several blocks, and clear them for the next."""
    size, block = chains.states, chains.block
    probabilities = at(state, chains.probabilities)
    if chains.keeps_marginals:
        marginals = at(adjoint, chains.filtered + first * size)
        for t in range(min(block, chains.steps - first)):
            for k in range(size):
                marginals[t * size + k] = probabilities[k * block + t]
    if chains.emissions.unknown_count:
        pull_back_block(state, adjoint, chains.emissions, first)
    for k in range(size * block):
        probabilities[k] = 0.0


@inline
def smooth(
    state: Doubles,
    adjoint: Doubles,
    chains: HiddenChains,
    size: int,
    in_logs: bool,
    scratch: Doubles,
) -> None:
    length = row_length(size)
    later, smoothed, work = scratch, at(scratch, length), at(scratch, 2 * length)
    matrix = at(scratch, 3 * length)
    into = at(matrix, size * length)
    counts = at(into, size * length)
    steps, block = chains.steps, chains.block
    transition_into = chains.transition_into
    filtered = at(state, chains.filtered)
    d_logs = at(state, chains.probabilities) if block < steps else at(adjoint, chains.logs)

    loaded = NO_TRANSITION
    move = NO_TRANSITION  # out of step t
    for first in range((steps - 1) // block * block, -1, -block):
        for t in range(min(first + block, steps) - 1, first - 1, -1):
            alpha = at(filtered, t * size)
            if move >= 0 and move != loaded:
                if loaded >= 0:
                    add_counts(adjoint, chains.transitions[loaded], size, in_logs, matrix, counts)
                load_transition(state, chains.transitions[move], in_logs, False, size, matrix)
                load_transition(state, chains.transitions[move], in_logs, True, size, into)
                for k in range(size * length):
                    counts[k] = 0.0
                loaded = move
            if move < 0:
                scale = 1 / weights_given(-1, alpha, into, size, in_logs, smoothed)
                for j in range(size):
                    smoothed[j] *= scale
            elif in_logs:
                step_back_in_logs(alpha, into, later, size, smoothed, counts, work)
            else:
                step_back(alpha, matrix, into, later, size, smoothed, counts, work)
            for j in range(size):
                later[j] = smoothed[j]
                d_logs[j * block + t - first] += smoothed[j]
            move = transition_into[t]
        if block < steps:
            end_block(state, adjoint, chains, first)
    if loaded >= 0:
        add_counts(adjoint, chains.transitions[loaded], size, in_logs, matrix, counts)


@routine
def backward(state: Doubles, adjoint: Doubles, rng: int, chains: HiddenChains) -> float:
    """After `forward`: add the posterior probabilities to the adjoints of the log weights."""
    size = chains.states
    in_logs = state[chains.in_logs] != 0
    if size == 2 and not in_logs:
        smooth(state, adjoint, chains, 2, False, stack_doubles(SMALL_SCRATCH))
    elif size == 3 and not in_logs:
        smooth(state, adjoint, chains, 3, False, stack_doubles(SMALL_SCRATCH))
    else:
        smooth(state, adjoint, chains, size, in_logs, at(state, chains.scratch))
    return 0.0


@inline
def best_given(following: int, log_alpha: Doubles, into: Doubles, size: int) -> int:
    """The first state of a step that is most probable, given the one that follows (or -1)."""
    moves = at(into, following * row_length(size))
    maximum = -inf
    best = 0
    for j in range(size):
        value = log_alpha[j] + (moves[j] if following >= 0 else 0.0)
        if value > maximum:
            maximum = value
            best = j
    return best


@inline
def sample_back(
    state: Doubles, rng: int, chains: HiddenChains, size: int, in_logs: bool, scratch: Doubles
) -> float:
    weights, into = scratch, at(scratch, 3 * row_length(size))
    transition_into, cells, lows = chains.transition_into, chains.cells, chains.lows
    filtered = at(state, chains.filtered)
    maximise = in_logs and chains.maximise
    log_probability = 0.0
    product = 1.0  # of the probabilities that are not yet in the log
    loaded = NO_TRANSITION
    move = NO_TRANSITION  # out of step t
    chosen = 0
    for t in range(chains.steps - 1, -1, -1):
        if move >= 0 and move != loaded:
            load_transition(state, chains.transitions[move], in_logs, True, size, into)
            loaded = move
        alpha = at(filtered, t * size)
        following = chosen if move >= 0 else -1
        if maximise:
            chosen = best_given(following, alpha, into, size)
        else:
            total = weights_given(following, alpha, into, size, in_logs, weights)
            # Most chains stay in their state, so trying that first saves a search.
            if following < 0:
                chosen = pick(weights, size, rng)
            elif random_standard_uniform(rng) * total >= weights[following]:
                weights[following] = 0.0
                chosen = pick(weights, size, rng)
            product *= weights[chosen] / total
        state[cells[t]] = lows[t] + chosen
        if product < MIN_PRODUCT:
            log_probability += log(product)
            product = 1.0
        move = transition_into[t]
    return log_probability + log(product)


@routine
def draw(state: Doubles, adjoint: Doubles, rng: int, chains: HiddenChains) -> float:
    """After `forward`: sample backwards, or trace the most probable path.

    Returns the log probability of the draw.
    """
    size = chains.states
    in_logs = state[chains.in_logs] != 0
    scratch = at(state, chains.scratch)
    if size == 3:
        return sample_back(state, rng, chains, 3, in_logs, scratch)
    return sample_back(state, rng, chains, size, in_logs, scratch)
