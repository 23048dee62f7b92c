"""Least squares by Givens rotations: the rows of A x = b are rotated into a triangle R x = z.

R' R is the precision A' A. That is never formed, so its condition number is never squared. Rows
come in order of their first column, and each is rotated into the rows of R that are open by then
(George & Heath 1980).

R[i, j] is kept where a `SkylineFactor` keeps L[j, i], and z in its vector. The front of column i
lists i itself, and the later columns that row i of R can fill.

A row may be an equation, which holds exactly. It has the entry 1 in its first column, and is the
last row to start there. It takes the place of that row of R, which goes on with the variable
substituted out: the limit of a rotation as the row's weight grows without bound.
"""

from __future__ import annotations

from math import log, nan, pi, sqrt

from ppl.routines.abi import Doubles, Ints, at, inline, routine
from ppl.routines.skyline import SkylineFactor, place_mean
from ppl.routines.structs import Struct

MIN_PIVOT = 1e-13  # as a part of its column's length in A; anything less is rounding error
MIN_DIFFERENCE = 1e-14  # as a part of its terms; anything less is rounding error
MIN_ENTRY = 1e-153  # its square would underflow, as when a coefficient decays over many steps
OF_A_STATE = -1.0  # in place of the squared length of a column that an equation defines
NO_PIVOT = 2.0  # in place of a cosine, where both entries were zero


class LeastSquares(Struct):
    factor: SkylineFactor
    count: int  # of the rows of A
    starts: Ints  # row r has the entries starts[r]..starts[r + 1]
    columns: Ints  # of each entry
    leads: Ints  # each row's first column
    is_equation: Ints  # for each row
    front_starts: Ints  # the front of column i is fronts[front_starts[i]..front_starts[i + 1]]
    fronts: Ints
    # The first cells of:
    entries: int
    right_sides: int
    scratch: int  # two vectors
    # For the adjoint, or 0 if that is not wanted. It has two cells for each column of a row's
    # front: the cosines and sines, or what an equation has left of the row that it replaced.
    tape: int


@inline
def rotate(
    state: Doubles,
    factor: SkylineFactor,
    front: Ints,
    width: int,
    row: Doubles,
    side: float,
    exact_zeros: bool,
) -> tuple[float, float, float]:
    """Zero row[i], for i = front[0], by a rotation with row i of R.

    Returns the cosine, the sine and what is left of the row's right side. With `exact_zeros`, an
    entry that cancels is set to zero, so that rounding cannot pass for information.
    """
    rows = factor.rows
    matrix = at(state, factor.matrix)
    vector = at(state, factor.vector)
    i = front[0]
    pivot = matrix[rows[i] + i]
    length = sqrt(pivot * pivot + row[i] * row[i])
    cosine = pivot / length
    sine = row[i] / length
    matrix[rows[i] + i] = length
    row[i] = 0.0
    for place in range(1, width):
        j = front[place]
        upper, lower = matrix[rows[j] + i], row[j]
        matrix[rows[j] + i] = cosine * upper + sine * lower
        remainder = cosine * lower - sine * upper
        cancels = exact_zeros and abs(remainder) < MIN_DIFFERENCE * abs(cosine * lower)
        row[j] = 0.0 if cancels else remainder
    upper = vector[i]
    vector[i] = cosine * upper + sine * side
    return cosine, sine, cosine * side - sine * upper


@inline
def divide_by_pivot(state: Doubles, factor: SkylineFactor, front: Ints, width: int) -> None:
    """Bring row i = front[0] to the form L D L': L[j, i] = R[i, j] / R[i, i], D[i] = R[i, i]^2."""
    rows = factor.rows
    matrix = at(state, factor.matrix)
    i = front[0]
    pivot = matrix[rows[i] + i]
    for place in range(1, width):
        matrix[rows[front[place]] + i] /= pivot
    state[factor.vector + i] /= pivot
    matrix[rows[i] + i] = 1 / (pivot * pivot)


@inline
def front_of(system: LeastSquares, column: int) -> Ints:
    return at(system.fronts, system.front_starts[column])


@inline
def front_width(system: LeastSquares, column: int) -> int:
    return system.front_starts[column + 1] - system.front_starts[column]


@inline
def exchange(
    state: Doubles, system: LeastSquares, front: Ints, width: int, side: float
) -> tuple[float, float]:
    """Swap the equation c in the scratch vector with the row p of R, and leave p - p[i] c there.

    Returns p[i], for i = front[0], and the right side of what is left.
    """
    factor = system.factor
    rows = factor.rows
    matrix = at(state, factor.matrix)
    row = at(state, system.scratch)
    squared_lengths = at(row, factor.size)
    i = front[0]
    pivot = matrix[rows[i] + i]
    for place in range(width):
        j = front[place]
        substituted = pivot * row[j]
        squared_lengths[j] += substituted * substituted
        matrix[rows[j] + i], row[j] = row[j], matrix[rows[j] + i] - substituted
    row[i] = 0.0
    remainder = state[factor.vector + i] - pivot * side
    state[factor.vector + i] = side
    return pivot, remainder


def rotate_in(state: Doubles, system: LeastSquares, number: int, tape: Doubles) -> None:
    """Rotate a row of A, which has been spread out in the scratch vector, into R."""
    factor = system.factor
    row = at(state, system.scratch)
    side = state[system.right_sides + number]
    front = front_of(system, system.leads[number])
    width = front_width(system, system.leads[number])
    if system.is_equation[number]:
        pivot, side = exchange(state, system, front, width, side)
        if system.tape:
            tape[0] = pivot
            for place in range(1, width):
                tape[place] = row[front[place]]
            tape[width] = side
    for place in range(system.is_equation[number], width):
        i = front[place]
        if not abs(row[i]) < MIN_ENTRY:
            remaining = at(front, place)
            cosine, sine, side = rotate(state, factor, remaining, width - place, row, side, False)
        else:
            cosine = 1.0 if state[factor.matrix + factor.rows[i] + i] else NO_PIVOT
            sine = row[i] = 0.0
        if system.tape and not system.is_equation[number]:
            tape[2 * place] = cosine
            tape[2 * place + 1] = sine


@routine
def solve(state: Doubles, adjoint: Doubles, rng: int, system: LeastSquares) -> float:
    """Put the mean in the variables. Returns n/2 log(2 pi) - log det R, or NaN if R is singular."""
    factor = system.factor
    n, rows = factor.size, factor.rows
    starts, columns = system.starts, system.columns
    matrix = at(state, factor.matrix)
    vector = at(state, factor.vector)
    entries = at(state, system.entries)
    row = at(state, system.scratch)
    squared_lengths = at(row, n)  # of the columns of A
    for k in range(rows[n - 1] + n):
        matrix[k] = 0.0
    for i in range(n):
        vector[i] = row[i] = squared_lengths[i] = 0.0

    tape = at(state, system.tape)
    for number in range(system.count):
        for k in range(starts[number], starts[number + 1]):
            entry = entries[k]
            row[columns[k]] += entry
            if not system.is_equation[number]:
                squared_lengths[columns[k]] += entry * entry
        rotate_in(state, system, number, tape)
        tape = at(tape, 2 * front_width(system, system.leads[number]))

    for number in range(system.count):
        if system.is_equation[number]:
            squared_lengths[system.leads[number]] = OF_A_STATE

    total = 0.0
    for i in range(n):
        if squared_lengths[i] == OF_A_STATE:
            matrix[rows[i] + i] = 0.0  # its variance, given the later variables
            continue
        pivot = matrix[rows[i] + i]
        if not pivot > MIN_PIVOT * sqrt(squared_lengths[i]):
            return nan
        divide_by_pivot(state, factor, front_of(system, i), front_width(system, i))
        total += 0.5 * log(2 * pi) - log(pivot)
    place_mean(state, factor)
    return total


@inline
def covariance_with(
    factor: SkylineFactor, covariance: Doubles, j: int, columns: Ints, row: Doubles, count: int
) -> float:
    """Cov(x[j], row . x), where the row has entries in these columns."""
    total = 0.0
    for place in range(count):
        k = columns[place]
        total += row[place] * covariance[factor.rows[max(j, k)] + min(j, k)]
    return total


@routine
def covariances(state: Doubles, system: LeastSquares, covariance: Doubles) -> None:
    """Those within the envelope, laid out like the factor (Takahashi, Fagan & Chen 1973).

    Cov[j, i] = [i == j] / D[i] - sum over k > i of L[k, i] Cov[j, k]
    """
    factor = system.factor
    rows = factor.rows
    matrix = at(state, factor.matrix)
    column = at(state, system.scratch)  # of L
    for i in range(factor.size - 1, -1, -1):
        front, width = front_of(system, i), front_width(system, i)
        later = at(front, 1)
        for place in range(width - 1):
            column[place] = matrix[rows[later[place]] + i]
        for place in range(width - 1, -1, -1):
            j = front[place]
            spread = covariance_with(factor, covariance, j, later, column, width - 1)
            covariance[rows[j] + i] = -spread
        covariance[rows[i] + i] += matrix[rows[i] + i]


def rotate_out(
    state: Doubles, adjoint: Doubles, system: LeastSquares, number: int, tape: Doubles
) -> None:
    """Undo `rotate_in`, on the values and on their adjoints alike.

    The determinant is the same at any angle, so with p the row of R and r the other,
    adjoint(p) . r = adjoint(r) . p. That gives the adjoint of the entry that was zeroed.
    """
    factor = system.factor
    rows = factor.rows
    matrix = at(state, factor.matrix)
    d_matrix = at(adjoint, factor.matrix)
    row = at(state, system.scratch)
    d_row = at(row, factor.size)
    front = front_of(system, system.leads[number])
    width = front_width(system, system.leads[number])
    for place in range(width - 1, -1, -1):
        i = front[place]
        row[i] = d_row[i] = 0.0
        cosine, sine = tape[2 * place], tape[2 * place + 1]
        if cosine == NO_PIVOT:
            continue
        for later in range(place + 1, width):
            j = front[later]
            d_row[i] += d_matrix[rows[j] + i] * row[j] - d_row[j] * matrix[rows[j] + i]
        d_row[i] /= matrix[rows[i] + i]
        for later in range(place, width):
            j = front[later]
            upper, d_upper = matrix[rows[j] + i], d_matrix[rows[j] + i]
            matrix[rows[j] + i] = cosine * upper - sine * row[j]
            row[j] = sine * upper + cosine * row[j]
            d_matrix[rows[j] + i] = cosine * d_upper - sine * d_row[j]
            d_row[j] = sine * d_upper + cosine * d_row[j]


@routine
def solve_adjoint(state: Doubles, adjoint: Doubles, rng: int, system: LeastSquares) -> float:
    """The gradient of -log det R in the entries of A. It uses the factor up."""
    factor = system.factor
    rows = factor.rows
    matrix = at(state, factor.matrix)
    d_matrix = at(adjoint, factor.matrix)
    for i in range(factor.size):  # back from L D L' to R
        pivot = 1 / sqrt(matrix[rows[i] + i])
        front = front_of(system, i)
        for place in range(1, front_width(system, i)):
            matrix[rows[front[place]] + i] *= pivot
            d_matrix[rows[front[place]] + i] = 0.0
        matrix[rows[i] + i] = pivot
        d_matrix[rows[i] + i] = -1 / pivot

    starts, columns = system.starts, system.columns
    d_entries = at(adjoint, system.entries)
    d_row = at(state, system.scratch + factor.size)
    tape = at(state, system.tape)
    for number in range(system.count):  # wind to its end
        tape = at(tape, 2 * front_width(system, system.leads[number]))
    for number in range(system.count - 1, -1, -1):
        tape = at(tape, -2 * front_width(system, system.leads[number]))
        rotate_out(state, adjoint, system, number, tape)
        for k in range(starts[number], starts[number + 1]):
            d_entries[k] += d_row[columns[k]]
    return 0.0


@routine
def adjoint_with_equations(
    state: Doubles, adjoint: Doubles, rng: int, system: LeastSquares
) -> float:
    """As `solve_adjoint`, but by covariances: the adjoint of any row a is -Cov a.

    Undoing the rotations would divide by the pivots that substitution has cancelled to nothing.
    An equation c . x = b changes only the row r = p - p[i] c. No term holds the equation, so its
    part in -residual^2 / 2 at the mean is added here: p[i] * residual is its Lagrange multiplier.
    """
    factor = system.factor
    starts, columns = system.starts, system.columns
    covariance = at(adjoint, factor.matrix)
    covariances(state, system, covariance)
    mean = at(state, factor.vector)
    entries = at(state, system.entries)
    d_entries = at(adjoint, system.entries)
    tape = at(state, system.tape)
    for number in range(system.count):
        first, last = starts[number], starts[number + 1]
        front = front_of(system, system.leads[number])
        width = front_width(system, system.leads[number])
        if system.is_equation[number]:
            pivot, residual = tape[0], -tape[width]
            used, row = at(front, 1), at(tape, 1)
            for place in range(width - 1):
                residual += row[place] * mean[used[place]]
            adjoint[system.right_sides + number] -= pivot * residual
            for k in range(first, last):
                spread = covariance_with(factor, covariance, columns[k], used, row, width - 1)
                d_entries[k] += pivot * (spread + residual * mean[columns[k]])
        else:
            used, row = at(columns, first), at(entries, first)
            for k in range(first, last):
                j = columns[k]
                d_entries[k] -= covariance_with(factor, covariance, j, used, row, last - first)
        tape = at(tape, 2 * width)
    return 0.0
