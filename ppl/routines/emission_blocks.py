"""The emissions of a long chain, computed a block of steps at a time as the recursion gets there.

Kernels on cells of their own compute one block. They read copies of the unknowns that all steps
share, and of the block's stretch of each column of data.
"""

from __future__ import annotations

from ppl.routines.abi import Callee, Doubles, Ints, at, run
from ppl.routines.structs import Struct
from ppl.routines.vectors import copy


class EmissionBlocks(Struct):
    steps: int  # of all blocks together
    length: int  # of a block
    logs: Callee  # it writes the log weights
    weights: Callee  # it goes on to their maxima and exponentials
    gradient: Callee  # of the log weights, each times its probability
    data: Doubles  # as [column][step]
    column_count: int
    unknowns: Ints  # their cells
    unknown_count: int
    # The first cells of:
    first: int  # those of the kernels, which count from here
    columns: int  # a block's data, as [column][step]
    copies: int  # of the unknowns


def run_on_block(
    kernel: Callee, state: Doubles, adjoint: Doubles, blocks: EmissionBlocks, first_step: int
) -> None:
    """A last block that is short ends with the data of some other."""
    for k in range(blocks.unknown_count):
        state[blocks.copies + k] = state[blocks.unknowns[k]]
    count = min(blocks.length, blocks.steps - first_step)
    for column in range(blocks.column_count):
        stretch = at(blocks.data, column * blocks.steps + first_step)
        copy(at(state, blocks.columns + column * blocks.length), stretch, count)
    run(kernel, at(state, blocks.first), at(adjoint, blocks.first))


def pull_back_block(
    state: Doubles, adjoint: Doubles, blocks: EmissionBlocks, first_step: int
) -> None:
    """Add a block's part of the gradient to the adjoints of the unknowns."""
    run_on_block(blocks.gradient, state, adjoint, blocks, first_step)
    for k in range(blocks.unknown_count):
        adjoint[blocks.unknowns[k]] += adjoint[blocks.copies + k]
