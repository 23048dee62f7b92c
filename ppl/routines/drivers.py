"""Loops that run kernels many times without returning to Python."""

from __future__ import annotations

from math import inf

from ppl.routines.abi import (
    ADJOINT,
    RNG,
    STATE,
    Doubles,
    Ints,
    at,
    call,
    doubles,
    ints,
    random_standard_exponential,
    routine,
)
from ppl.routines.vectors import log_density


def gather(to: Doubles, source: Doubles, cells: Ints, count: int) -> None:
    for k in range(count):
        to[k] = source[cells[k]]


@routine
def sweep(steps: Ints, count: int, chain: Ints, first: int, last: int, adapting: int) -> None:
    """Sweeps first+1..last. Each step is a row (handle, period); a period of 0 turns it off."""
    for number in range(first + 1, last + 1):
        for k in range(count):
            period = steps[2 * k + 1]
            if period == 1 or (period > 0 and number % period == 0):
                call(steps[2 * k], chain, adapting)


@routine
def record(handle: Ints, chain: Ints, site: int) -> float:
    """Arguments: cells, their count, and the address at which to write the next row."""
    gather(doubles(handle[3]), doubles(chain[STATE]), ints(handle[1]), handle[2])
    handle[3] += 8 * handle[2]
    return 0.0


@routine
def accept_draws(propose: int, recorder: int, chain: Ints, bound: float, counts: Ints) -> None:
    """Rejection sampling. `counts` holds the draws and the tries still allowed, and is run down."""
    while counts[0] > 0 and counts[1] > 0:
        counts[1] -= 1
        gap = bound - log_density(propose, chain, 0)
        if gap <= 0 or (gap < inf and gap < random_standard_exponential(chain[RNG])):
            call(recorder, chain, 0)
            counts[0] -= 1


@routine
def replay(handle: Ints, chain: Ints, rows: int) -> float:
    """For each row: set some cells, run a kernel, and keep its value and other cells.

    Arguments: kernel; input cells, their count, their values; output cells, their count, room for
    them; room for the kernel's values; whether the outputs are read from the adjoints.
    """
    state, inputs, outputs = doubles(chain[STATE]), ints(handle[2]), ints(handle[5])
    source = doubles(chain[ADJOINT]) if handle[9] else state
    for row in range(rows):
        values = at(doubles(handle[4]), row * handle[3])
        for k in range(handle[3]):
            state[inputs[k]] = values[k]
        doubles(handle[8])[row] = call(handle[1], chain, 0)
        gather(at(doubles(handle[7]), row * handle[6]), source, outputs, handle[6])
    return 0.0
