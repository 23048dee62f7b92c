"""The way back along chains that keep alpha only between blocks: each is gone through again.

These have a module of their own, so that only a model that needs them waits for them to compile.
"""

from __future__ import annotations

from ppl.routines.abi import Doubles, routine
from ppl.routines.hmm import HiddenChains, last_block
from ppl.routines.hmm_forward import forward_over
from ppl.routines.hmm_sampling import draw_block
from ppl.routines.hmm_smoothing import smooth_block


@routine
def backward(state: Doubles, adjoint: Doubles, rng: int, chains: HiddenChains) -> float:
    for first in range(last_block(chains), -1, -chains.block):
        forward_over(state, adjoint, chains, first, first + 1)
        smooth_block(state, adjoint, chains, first)
    return 0.0


@routine
def draw(state: Doubles, adjoint: Doubles, rng: int, chains: HiddenChains) -> float:
    log_probability = 0.0
    for first in range(last_block(chains), -1, -chains.block):
        forward_over(state, adjoint, chains, first, first + 1)
        log_probability += draw_block(state, rng, chains, first)
    return log_probability
