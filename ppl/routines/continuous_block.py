"""What the steps that move all the continuous coordinates at once have in common."""

from __future__ import annotations

from ppl.routines.abi import ChainMemory, Doubles, at
from ppl.routines.structs import Struct

# A step leaves its statistics in consecutive cells, in this order, to be recorded with the draw.
LP, DIVERGING, TREE_DEPTH, N_STEPS, STEP_SIZE, ENERGY, GRADIENT = range(7)


class EvaluatedPoint(Struct):
    """A position, with what the density's kernel gave there."""

    position: Doubles
    gradient: Doubles
    log_density: float = 0.0
    has_gradient: bool = False


class ContinuousBlock(Struct):
    """One chain's view of the block."""

    first: int  # the cell of the first coordinate
    size: int
    alone: bool  # is the block all that the chain moves?
    current: EvaluatedPoint  # where the last step left the chain, which saves an evaluation
    stats: int  # the first cell of the statistics


def is_current(block: ContinuousBlock, chain: ChainMemory) -> bool:
    """Whether `block.current` still describes the chain."""
    position = at(chain.state, block.first)
    remembered = block.current.position
    same = block.alone
    for k in range(block.size):
        same &= position[k] == remembered[k]
    return same
