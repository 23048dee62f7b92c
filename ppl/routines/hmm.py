"""Sums over discrete chains: the forward algorithm, its adjoint, and backward sampling.

With e[t, k] the weight of state k at step t, and A[j, k] that of a move from j to k,

    alpha[t, k] = e[t, k] * sum over j of alpha[t-1, j] A[j, k].

The adjoint of a log weight is its posterior probability, so the adjoint pass is the smoother. With
max in place of sum this is Viterbi's algorithm.

Chains lie end to end, and a lone label is a chain of one step. The forward pass multiplies plain
weights while every transition weight is moderate, since nothing lost to underflow can then matter
later; otherwise it starts again in logs.

The number of states is an argument of the inlined helpers. Where it is the constant 2 or 3, their
loops unroll and their vectors stay in registers.
"""

from __future__ import annotations

from math import inf, log

from ppl.routines.abi import Doubles, Ints, at, inline, routine, stack_doubles
from ppl.routines.log_sum_exp import exponentiate
from ppl.routines.structs import Struct, Structs
from ppl.routines.vectors import pick

NO_TRANSITION = -1  # into the first step of a chain
# Within these ranges, the product of a mass and a few transition weights is far from overflow.
MIN_TRANSITION = 1e-60
MAX_TRANSITION = 1e60
MIN_MASS = 1e-50
MAX_MASS = 1e50
MIN_PRODUCT = 1e-200  # probabilities are multiplied down to this, to save a log at every step


class TransitionCells(Struct):
    """A[j, k] is the cell weights + j * from_stride + k * to_stride; likewise its log."""

    logs: int
    weights: int
    from_stride: int
    to_stride: int


class HiddenChains(Struct):
    states: int
    steps: int
    transitions: Structs[TransitionCells]
    transition_into: Ints  # for each step: a row of `transitions`, or NO_TRANSITION
    cells: Ints  # of each step's variable
    lows: Doubles  # the value of each step's first state
    # The first cells of:
    logs: int  # log e, as [state][step]
    maxima: int  # each step's greatest log e
    weights: int  # exp(log e - maximum), as [state][step]
    filtered: int  # alpha up to a factor for each step, as [step][state]
    in_logs: int  # one flag: does `filtered` hold logs?
    scratch: int  # three vectors, then two matrices
    maximise: bool = False


def scratch_size(states: int) -> int:
    return 3 * states + 2 * states * states


@inline
def load_transition(
    state: Doubles, transition: TransitionCells, in_logs: bool, size: int, matrix: Doubles
) -> bool:
    """Copy a transition matrix. Returns whether all its entries are moderate weights."""
    entries = at(state, transition.logs if in_logs else transition.weights)
    from_stride, to_stride = transition.from_stride, transition.to_stride
    moderate = True
    for j in range(size):
        for k in range(size):
            value = entries[j * from_stride + k * to_stride]
            matrix[j * size + k] = value
            moderate &= (value > MIN_TRANSITION) & (value < MAX_TRANSITION)
    return moderate


@inline
def scaled_forward(
    state: Doubles,
    chains: HiddenChains,
    size: int,
    matrix: Doubles,
    alpha: Doubles,
    predicted: Doubles,
) -> float:
    """The log of the sum, or +inf if it must be done in logs."""
    steps = chains.steps
    transition_into = chains.transition_into
    weights = at(state, chains.weights)
    filtered = at(state, chains.filtered)
    log_scale = 0.0
    for t in range(steps):
        log_scale += state[chains.maxima + t]
    for k in range(size):
        alpha[k] = 0.0

    mass = 1.0
    loaded = NO_TRANSITION
    for t in range(steps):
        move = transition_into[t]
        for k in range(size):
            predicted[k] = mass if move < 0 else 0.0  # a new chain inherits the mass so far
        if move >= 0:
            if move != loaded:
                if not load_transition(state, chains.transitions[move], False, size, matrix):
                    return inf
                loaded = move
            for j in range(size):
                for k in range(size):
                    predicted[k] += alpha[j] * matrix[j * size + k]
        mass = 0.0
        for k in range(size):
            alpha[k] = predicted[k] * weights[k * steps + t]
            filtered[t * size + k] = alpha[k]
            mass += alpha[k]
        if not MIN_MASS < mass < MAX_MASS:
            if not mass > 0:
                return -inf
            for k in range(size):
                alpha[k] /= mass
            log_scale += log(mass)
            mass = 1.0
    return log_scale + log(mass)


@inline
def transition_out_of(chains: HiddenChains, t: int) -> int:
    return chains.transition_into[t + 1] if t + 1 < chains.steps else NO_TRANSITION


@inline
def join_logs(log_alpha: Doubles, matrix: Doubles, following: int, size: int, out: Doubles) -> None:
    """log(alpha[j] A[j, following]) for each j; or log alpha[j], if no state follows (-1)."""
    for j in range(size):
        out[j] = log_alpha[j] + (matrix[j * size + following] if following >= 0 else 0.0)


def forward_in_logs(state: Doubles, chains: HiddenChains) -> float:
    size, steps = chains.states, chains.steps
    maximise = chains.maximise
    logs = at(state, chains.logs)
    terms = at(state, chains.scratch)
    matrix = at(terms, 3 * size)
    log_scale = 0.0
    loaded = NO_TRANSITION
    for t in range(steps):
        log_alpha = at(state, chains.filtered + t * size)
        move = chains.transition_into[t]
        if move >= 0 and move != loaded:
            load_transition(state, chains.transitions[move], True, size, matrix)
            loaded = move
        maximum = -inf
        for k in range(size):
            log_alpha[k] = logs[k * steps + t]
            if move >= 0:
                join_logs(at(log_alpha, -size), matrix, k, size, terms)
                log_alpha[k] += exponentiate(terms, size, maximise)
            maximum = max(maximum, log_alpha[k])
        if maximum == -inf:
            return -inf
        for k in range(size):
            log_alpha[k] -= maximum
        log_scale += maximum
        if transition_out_of(chains, t) < 0:
            join_logs(log_alpha, matrix, -1, size, terms)
            log_scale += exponentiate(terms, size, maximise)
    return log_scale


@routine
def forward(state: Doubles, adjoint: Doubles, rng: int, chains: HiddenChains) -> float:
    """The log of the sum, or of the maximum, over all paths."""
    size = chains.states
    scratch = at(state, chains.scratch)
    matrix, alpha, predicted = stack_doubles(9), stack_doubles(3), stack_doubles(3)
    if chains.maximise:
        total = inf
    elif size == 2:
        total = scaled_forward(state, chains, 2, matrix, alpha, predicted)
    elif size == 3:
        total = scaled_forward(state, chains, 3, matrix, alpha, predicted)
    else:
        large_matrix = at(scratch, 3 * size)
        total = scaled_forward(state, chains, size, large_matrix, scratch, at(scratch, size))
    in_logs = total == inf
    state[chains.in_logs] = in_logs
    return forward_in_logs(state, chains) if in_logs else total


@inline
def weights_given(
    following: int,
    alpha: Doubles,
    matrix: Doubles,
    size: int,
    in_logs: bool,
    maximise: bool,
    weights: Doubles,
) -> float:
    """Weigh a step's states, given the state that follows (or -1). Returns the weights' sum."""
    if in_logs:
        join_logs(alpha, matrix, following, size, weights)
        exponentiate(weights, size, maximise)
    else:
        for j in range(size):
            weights[j] = alpha[j] * matrix[j * size + following] if following >= 0 else alpha[j]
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
    later: Doubles,
    size: int,
    smoothed: Doubles,
    counts: Doubles,
    ratios: Doubles,
) -> None:
    for k in range(size):
        ratios[k] = 0.0
    for j in range(size):
        for k in range(size):
            ratios[k] += alpha[j] * matrix[j * size + k]
    for k in range(size):
        ratios[k] = later[k] * (1 / ratios[k])  # the division then does not wait for `later`
    for j in range(size):
        total = 0.0
        for k in range(size):
            probability = alpha[j] * matrix[j * size + k] * ratios[k]
            counts[j * size + k] += probability
            total += probability
        smoothed[j] = total


def step_back_in_logs(
    log_alpha: Doubles,
    matrix: Doubles,
    later: Doubles,
    size: int,
    smoothed: Doubles,
    counts: Doubles,
    weights: Doubles,
) -> None:
    for j in range(size):
        smoothed[j] = 0.0
    for k in range(size):
        scale = later[k] / weights_given(k, log_alpha, matrix, size, True, False, weights)
        for j in range(size):
            smoothed[j] += weights[j] * scale
            counts[j * size + k] += weights[j] * scale


@inline
def add_counts(adjoint: Doubles, transition: TransitionCells, size: int, counts: Doubles) -> None:
    """The adjoint of log A[j, k] is the expected number of moves from j to k."""
    d_logs = at(adjoint, transition.logs)
    from_stride, to_stride = transition.from_stride, transition.to_stride
    for j in range(size):
        for k in range(size):
            d_logs[j * from_stride + k * to_stride] += counts[j * size + k]


@inline
def smooth(
    state: Doubles,
    adjoint: Doubles,
    chains: HiddenChains,
    size: int,
    in_logs: bool,
    scratch: Doubles,
) -> None:
    later = scratch
    smoothed = at(scratch, size)
    work = at(scratch, 2 * size)
    matrix = at(scratch, 3 * size)
    counts = at(matrix, size * size)
    steps = chains.steps
    transition_into = chains.transition_into
    filtered = at(state, chains.filtered)
    d_logs = at(adjoint, chains.logs)

    loaded = NO_TRANSITION
    move = NO_TRANSITION  # out of step t
    for t in range(steps - 1, -1, -1):
        alpha = at(filtered, t * size)
        if move >= 0 and move != loaded:
            if loaded >= 0:
                add_counts(adjoint, chains.transitions[loaded], size, counts)
            load_transition(state, chains.transitions[move], in_logs, size, matrix)
            for k in range(size * size):
                counts[k] = 0.0
            loaded = move
        if move < 0:
            scale = 1 / weights_given(-1, alpha, matrix, size, in_logs, False, smoothed)
            for j in range(size):
                smoothed[j] *= scale
        elif in_logs:
            step_back_in_logs(alpha, matrix, later, size, smoothed, counts, work)
        else:
            step_back(alpha, matrix, later, size, smoothed, counts, work)
        for j in range(size):
            later[j] = smoothed[j]
            d_logs[j * steps + t] += smoothed[j]
        move = transition_into[t]
    if loaded >= 0:
        add_counts(adjoint, chains.transitions[loaded], size, counts)


@routine
def backward(state: Doubles, adjoint: Doubles, rng: int, chains: HiddenChains) -> float:
    """After `forward`: add the posterior probabilities to the adjoints of the log weights."""
    size = chains.states
    in_logs = state[chains.in_logs] != 0
    on_stack = stack_doubles(27)  # scratch_size(3)
    if size == 2 and not in_logs:
        smooth(state, adjoint, chains, 2, False, on_stack)
    elif size == 3 and not in_logs:
        smooth(state, adjoint, chains, 3, False, on_stack)
    else:
        smooth(state, adjoint, chains, size, in_logs, at(state, chains.scratch))
    return 0.0


@routine
def draw(state: Doubles, adjoint: Doubles, rng: int, chains: HiddenChains) -> float:
    """After `forward`: sample backwards, or trace the most probable path.

    Returns the log probability of the draw.
    """
    size = chains.states
    in_logs = state[chains.in_logs] != 0
    weights = at(state, chains.scratch)
    matrix = at(weights, 3 * size)
    log_probability = 0.0
    product = 1.0  # of the probabilities that are not yet in the log
    loaded = NO_TRANSITION
    chosen = 0
    for t in range(chains.steps - 1, -1, -1):
        move = transition_out_of(chains, t)
        if move >= 0 and move != loaded:
            load_transition(state, chains.transitions[move], in_logs, size, matrix)
            loaded = move
        alpha = at(state, chains.filtered + t * size)
        following = chosen if move >= 0 else -1
        total = weights_given(following, alpha, matrix, size, in_logs, chains.maximise, weights)
        chosen = pick(weights, size, rng)
        state[chains.cells[t]] = chains.lows[t] + chosen
        product *= weights[chosen] / total
        if product < MIN_PRODUCT:
            log_probability += log(product)
            product = 1.0
    return log_probability + log(product)
