"""The square-root information filter (Bierman 1977), on the variables that later steps may read.

Their density is exp(-|R x - z|^2 / 2), with R upper triangular and stored as in `givens`. A term
-(a . x - b)^2 / 2 is one more row [a b], which is rotated into [R z]. Dropping the first rows and
columns integrates their variables out.

The window has a slot for each variable: those of the last few steps, oldest first, and then the
static ones. The current slots are the newest step's and the static ones.
"""

from __future__ import annotations

from math import inf, sqrt

from ppl.routines.abi import Doubles, Ints, at, routine
from ppl.routines.givens import divide_by_pivot, rotate
from ppl.routines.skyline import SkylineFactor, back_substitute
from ppl.routines.structs import Struct


class InformationFilter(Struct):
    window: SkylineFactor  # R and z; dense
    current: SkylineFactor  # room for the factor of the current slots; dense
    slots_per_step: int
    all_slots: Ints  # 0, 1, 2, ...: any tail of this is the front of a dense row
    scratch: Doubles  # a zero for each slot
    steps: int
    ends: Ints  # the terms of step t end at ends[t]
    reads: int  # slots that each term reads
    slots: Ints  # [term][read]
    coefficients: Doubles  # a, as [term][read]
    right_sides: Doubles  # b
    means: Doubles  # [step][current slot]
    sds: Doubles  # [step][current slot]


def advance(state: Doubles, job: InformationFilter) -> None:
    """Drop the oldest step, and leave empty slots for a new one."""
    window = job.window
    matrix = at(state, window.matrix)
    vector = at(state, window.vector)
    shift = job.slots_per_step
    first_new = window.size - job.current.size
    first_static = first_new + shift
    for j in range(window.size):
        column = at(matrix, window.rows[j])
        is_new = first_new <= j < first_static
        source = at(matrix, window.rows[j + shift]) if j < first_new else column
        for i in range(min(j + 1, first_static)):
            column[i] = 0.0 if is_new or i >= first_new else source[i + shift]
    for i in range(first_static):
        vector[i] = vector[i + shift] if i < first_new else 0.0


def add_term(state: Doubles, job: InformationFilter, term: int) -> None:
    size = job.window.size
    row = job.scratch
    for k in range(term * job.reads, (term + 1) * job.reads):
        row[job.slots[k]] += job.coefficients[k]
    side = job.right_sides[term]
    for i in range(size):
        if row[i] != 0:
            _, _, side = rotate(state, job.window, at(job.all_slots, i), size - i, row, side, True)


def factor_current(state: Doubles, job: InformationFilter) -> bool:
    """The last rows of [R z] are the current slots' marginal. Returns whether that is proper."""
    window, current = job.window, job.current
    first = window.size - current.size
    for j in range(current.size):
        source = at(state, window.matrix + window.rows[first + j] + first)
        column = at(state, current.matrix + current.rows[j])
        for i in range(j + 1):
            if source[j] == 0 and source[i] != 0:
                return False
            column[i] = source[i]
        if source[j] == 0:  # no term has read this slot, so pin it at zero
            column[j] = inf
        state[current.vector + j] = state[window.vector + first + j]
    for i in range(current.size):
        divide_by_pivot(state, current, at(job.all_slots, i), current.size - i)
    return True


def summarise(state: Doubles, job: InformationFilter, step: int) -> None:
    """The covariance is the sum over j of y y' / D[j], where y is column j of L'^-1."""
    factor = job.current
    size = factor.size
    means = at(job.means, step * size)
    sds = at(job.sds, step * size)
    y = job.scratch
    for j in range(size):
        means[j] = state[factor.vector + j]
        sds[j] = 0.0
        y[j] = 1.0
        back_substitute(state, factor, j + 1, y)
        inverse_pivot = state[factor.matrix + factor.rows[j] + j]
        for i in range(j + 1):
            sds[i] += y[i] * y[i] * inverse_pivot
            y[i] = 0.0
    back_substitute(state, factor, size, means)
    for j in range(size):
        sds[j] = sqrt(sds[j])


@routine
def run(state: Doubles, job: InformationFilter) -> int:
    """Fill in the means and sds. Returns 0 if the posterior after some step is improper.

    A slot that no term has read gets an sd of 0.
    """
    term = 0
    for step in range(job.steps):
        advance(state, job)
        while term < job.ends[step]:
            add_term(state, job, term)
            term += 1
        if not factor_current(state, job):
            return 0
        summarise(state, job, step)
    return 1
