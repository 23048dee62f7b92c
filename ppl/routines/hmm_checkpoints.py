"""The way back along chains that keep alpha only between blocks: each is gone through again.

These are apart from `hmm`, so that only a model that needs them waits for them to compile.
"""

from __future__ import annotations

from ppl.routines.abi import Doubles, routine
from ppl.routines.hmm import HiddenChains, draw_block, forward_over, last_block, smooth_block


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
