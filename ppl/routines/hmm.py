"""Sums over discrete chains: the forward algorithm, its adjoint, and backward sampling.

With e[t, k] the weight of state k at step t, and A[j, k] that of a move from j to k,

    alpha[t, k] = e[t, k] * sum over j of alpha[t-1, j] A[j, k].

The adjoint of a log weight is its posterior probability, so the adjoint pass is the smoother. With
max in place of sum this is Viterbi's algorithm.

Chains lie end to end, and a lone label is a chain of one step. The forward pass multiplies plain
weights while every transition weight is moderate, since nothing lost to underflow can then matter
later; otherwise it starts again in logs.

The steps are taken in blocks. Short chains are one block, whose emissions are in their cells before
the call. Long ones have theirs computed block by block, by `emission_blocks`. The longest may
keep alpha only between blocks: see `hmm_checkpoints`.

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
from ppl.routines.vectors import dot, pick

NO_TRANSITION = -1  # into the first step of a chain
NO_VARIATE = -1.0  # in place of a uniform one that is yet to be drawn
# Within these ranges, the product of a mass and a few transition weights is far from overflow.
MIN_TRANSITION = 1e-60
MAX_TRANSITION = 1e60
MIN_MASS = 1e-50
MAX_MASS = 1e50
MAX_LOG_DRIFT = 100.0  # of the best path's log weight; to reset it at every step would be slow
MIN_PRODUCT = 1e-200  # probabilities are multiplied down to this, to save a log at every step
SMALL_SCRATCH = 3 * row_length(3)  # three vectors of three states, which become registers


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
    low_stride: int  # 0 if the steps share one
    # The first cells of one block's:
    logs: int  # log e, as [state][step]
    maxima: int  # each step's greatest log e
    weights: int  # exp(log e - maximum), as [state][step]
    probabilities: int  # those of the states, which the emissions' gradient reads; or 0
    # The first cells of:
    filtered: int  # alpha up to a factor for each step, as [step][state]
    checkpoints: int  # alpha before each block; or 0. With these, `filtered` holds one block
    in_logs: int  # one flag: does `filtered` hold logs?
    scratch: int  # three vectors, then three matrices
    forward_scratch: int  # the same again, since the way back may go forward
    only_marginals: bool = False  # in place of a gradient, in the adjoints of `filtered`
    maximise: bool = False


def scratch_size(states: int) -> int:
    return 3 * (1 + states) * row_length(states)


@inline
def copy_transition(
    state: Doubles, transition: TransitionCells, in_logs: bool, size: int, matrix: Doubles
) -> bool:
    """Copy a transition matrix, and after it its transpose. Returns whether they are moderate."""
    entries = at(state, transition.logs if in_logs else transition.weights)
    from_stride, to_stride = transition.from_stride, transition.to_stride
    length = row_length(size)
    moderate = True
    for j in range(size):
        for k in range(size):
            value = entries[j * from_stride + k * to_stride]
            matrix[j * length + k] = matrix[(size + k) * length + j] = value
            moderate &= (value > MIN_TRANSITION) & (value < MAX_TRANSITION)
    return moderate


def load_transition(
    state: Doubles, transition: TransitionCells, in_logs: bool, size: int, matrix: Doubles
) -> bool:
    """Transitions may differ at every step, so this too has its loops unrolled."""
    if size == 2:
        return copy_transition(state, transition, in_logs, 2, matrix)
    if size == 3:
        return copy_transition(state, transition, in_logs, 3, matrix)
    return copy_transition(state, transition, in_logs, size, matrix)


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


def filtered_of(state: Doubles, chains: HiddenChains, first: int) -> Doubles:
    """Such that alpha[t] is at t * states, for the steps of the block from `first` on."""
    return at(state, chains.filtered - (first * chains.states if chains.checkpoints else 0))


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
                join_logs(log_alpha, into, -1, size, terms)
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


def last_block(chains: HiddenChains) -> int:
    """Its first step."""
    return (chains.steps - 1) // chains.block * chains.block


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
    scale = 1 / weights_given(-1, alpha, alpha, size, in_logs, smoothed)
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


@inline
def best_given(following: int, log_alpha: Doubles, into: Doubles, size: int) -> int:
    """The first state of a step that is most probable, given the one that follows (or -1)."""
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
        following = chosen if move >= 0 else -1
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
    """After `forward`: sample backwards, or trace the most probable path.

    Returns the log probability of the draw.
    """
    log_probability = 0.0
    for first in range(last_block(chains), -1, -chains.block):
        log_probability += draw_block(state, rng, chains, first)
    return log_probability
