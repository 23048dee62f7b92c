"""Discrete chains as the routines that sum over them see them, and the steps that those share.

With e[t, k] the weight of state k at step t, and A[j, k] that of a move from j to k,

    alpha[t, k] = e[t, k] * sum over j of alpha[t-1, j] A[j, k].

`hmm_forward` finds alpha. From it `hmm_smoothing` finds marginals and gradients, and `hmm_sampling`
a path.

Chains lie end to end, and a lone label is a chain of one step. The steps are taken in blocks. Short
chains are one block, whose emissions are in their cells before the call. Long ones have theirs
computed block by block, by `emission_blocks`. The longest may keep alpha only between blocks: see
`hmm_checkpoints`.

The number of states is an argument of the inlined helpers, and a constant where it is 2 or 3: see
`small_matrices`. They take the transpose of A, or of its log, as `into`.
"""

from __future__ import annotations

from ppl.routines.abi import Doubles, Ints, at, inline
from ppl.routines.emission_blocks import EmissionBlocks
from ppl.routines.log_sum_exp import exponentiate
from ppl.routines.small_matrices import row_length
from ppl.routines.structs import Struct, Structs

NO_TRANSITION = -1  # into the first step of a chain
NO_STATE = -1  # after its last
# Within this range, the product of a mass and a few transition weights is far from overflow.
MIN_TRANSITION = 1e-60
MAX_TRANSITION = 1e60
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


def last_block(chains: HiddenChains) -> int:
    """Its first step."""
    return (chains.steps - 1) // chains.block * chains.block


def filtered_of(state: Doubles, chains: HiddenChains, first: int) -> Doubles:
    """Such that alpha[t] is at t * states, for the steps of the block from `first` on."""
    return at(state, chains.filtered - (first * chains.states if chains.checkpoints else 0))


@inline
def join_logs(log_alpha: Doubles, into: Doubles, following: int, size: int, out: Doubles) -> None:
    """log(alpha[j] A[j, following]) for each j; or log alpha[j], if NO_STATE follows."""
    moves = at(into, following * row_length(size))
    for j in range(size):
        out[j] = log_alpha[j] + (moves[j] if following >= 0 else 0.0)


@inline
def weights_given(
    following: int, alpha: Doubles, into: Doubles, size: int, in_logs: bool, weights: Doubles
) -> float:
    """Weigh a step's states, given the one that follows (or NO_STATE). Returns their sum."""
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
