"""Loops that run kernels many times without returning to Python."""

from __future__ import annotations

from math import inf

from ppl.routines.abi import (
    Callee,
    ChainMemory,
    Closure,
    Doubles,
    Ints,
    at,
    call,
    random_standard_exponential,
    routine,
)
from ppl.routines.structs import Struct, Structs
from ppl.routines.vectors import log_density


def gather(to: Doubles, source: Doubles, cells: Ints, count: int) -> None:
    for k in range(count):
        to[k] = source[cells[k]]


class ScheduledStep(Struct):
    """Python may pass an array of these as a matrix of integers, with rows (address, period)."""

    step: Callee
    period: int  # in sweeps; 0 turns the step off


@routine
def sweep(
    schedule: Structs[ScheduledStep],
    count: int,
    chain: ChainMemory,
    first: int,
    last: int,
    adapting: int,
) -> None:
    """Run the sweeps numbered first + 1 to last, each of which takes the steps that are due."""
    for number in range(first + 1, last + 1):
        for k in range(count):
            period = schedule[k].period
            if period == 1 or (period > 0 and number % period == 0):
                call(schedule[k].step, chain, adapting)


class Recorder(Closure):
    cells: Ints
    count: int  # of the cells
    draws: Doubles  # [draw][cell]
    recorded: int = 0  # draws so far


@routine
def record(recorder: Recorder, chain: ChainMemory, site: int) -> float:
    """A step that copies some cells to the next row of the draws."""
    row = at(recorder.draws, recorder.recorded * recorder.count)
    gather(row, chain.state, recorder.cells, recorder.count)
    recorder.recorded += 1
    return 0.0


class Quota(Struct):
    """What rejection sampling may still do. Both counts are run down."""

    draws: int
    tries: int


@routine
def accept_draws(
    propose: Callee, recorder: Callee, chain: ChainMemory, log_bound: float, quota: Quota
) -> None:
    """Rejection sampling: a proposal is kept with probability weight / bound.

    That is the chance that a standard exponential variate exceeds log bound - log weight.
    """
    while quota.draws > 0 and quota.tries > 0:
        quota.tries -= 1
        gap = log_bound - log_density(propose, chain, 0)
        if gap <= 0 or (gap < inf and gap < random_standard_exponential(chain.rng)):
            call(recorder, chain, 0)
            quota.draws -= 1


class Replay(Struct):
    """A kernel to run once for each row of a table of inputs, such as stored draws."""

    kernel: Callee
    input_cells: Ints
    input_count: int
    inputs: Doubles  # [row][input]
    output_cells: Ints
    output_count: int
    outputs: Doubles  # [row][output]
    of_adjoints: bool  # are the outputs the adjoints of their cells?
    results: Doubles  # the kernel's, one for each row


@routine
def replay(job: Replay, chain: ChainMemory, rows: int) -> None:
    """For each row: set the inputs, run the kernel, and keep its result and the outputs."""
    state = chain.state
    source = chain.adjoint if job.of_adjoints else state
    for row in range(rows):
        inputs = at(job.inputs, row * job.input_count)
        for k in range(job.input_count):
            state[job.input_cells[k]] = inputs[k]
        job.results[row] = call(job.kernel, chain, 0)
        outputs = at(job.outputs, row * job.output_count)
        gather(outputs, source, job.output_cells, job.output_count)
