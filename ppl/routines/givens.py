"""A Gaussian block by Givens rotations of its weighted rows: A = Q R, so that R' R = A' A.

The precision A' A is never formed, so its condition number is never squared. Rows come in order of
their first column, and each is rotated into the rows of R that are open by then (George & Heath
1980). The factor is left in the form that `skyline` keeps.
"""

from __future__ import annotations

from math import log, nan, pi, sqrt

from ppl.routines.abi import Doubles, Ints, at, ints, routine
from ppl.routines.sparse_cholesky import MATRIX, ROWS, SIZE, VECTOR, back_substitute, place_in_cells

# Arguments, after those of `skyline`. Row r of A has the entries STARTS[r]..STARTS[r + 1], with
# columns in COLUMNS and values in the cells from ENTRIES; its right side is the cell SIDES + r, and
# its first column LEADS[r]. The front of column i is FRONTS[FRONT_STARTS[i]..FRONT_STARTS[i + 1]]:
# i itself, and the later columns that row i of R can fill. R[i, j] is kept where L[j, i] will be.
# WORK is two vectors of cells. TAPE, unless it is 0, has room for each rotation's cosine and sine.
COUNT, STARTS, COLUMNS, ENTRIES, SIDES, LEADS, FRONT_STARTS, FRONTS, WORK, TAPE = range(7, 17)
SINGULAR = 1e-13  # of a column's length: what is left of it is rounding error
NO_PIVOT = 2.0  # on the tape, in place of a cosine


def rotate_in(state: Doubles, arguments: Ints, lead: int, side: float, tape: Doubles) -> int:
    """Rotate the row in the work vector into R, and return the length of its front."""
    rows, starts = ints(arguments[ROWS]), ints(arguments[FRONT_STARTS])
    matrix, vector = at(state, arguments[MATRIX]), at(state, arguments[VECTOR])
    row = at(state, arguments[WORK])
    front = at(ints(arguments[FRONTS]), starts[lead])
    width = starts[lead + 1] - starts[lead]
    for place in range(width):
        i = front[place]
        pivot = matrix[rows[i] + i]
        cosine, sine = (1.0 if pivot else NO_PIVOT), 0.0
        if row[i] != 0:
            length = sqrt(pivot * pivot + row[i] * row[i])
            cosine, sine = pivot / length, row[i] / length
            matrix[rows[i] + i] = length
            row[i] = 0.0
            for later in range(place + 1, width):
                j = front[later]
                held = matrix[rows[j] + i]
                matrix[rows[j] + i] = cosine * held + sine * row[j]
                row[j] = cosine * row[j] - sine * held
            held = vector[i]
            vector[i] = cosine * held + sine * side
            side = cosine * side - sine * held
        if arguments[TAPE]:
            tape[2 * place], tape[2 * place + 1] = cosine, sine
    return width


@routine
def solve(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    """Put the mean in the block's cells. Returns n/2 log(2 pi) - log det R."""
    n, rows = arguments[SIZE], ints(arguments[ROWS])
    starts, columns = ints(arguments[STARTS]), ints(arguments[COLUMNS])
    matrix, vector = at(state, arguments[MATRIX]), at(state, arguments[VECTOR])
    row, squares = at(state, arguments[WORK]), at(state, arguments[WORK] + n)
    for k in range(rows[n - 1] + n):
        matrix[k] = 0.0
    for i in range(n):
        vector[i] = row[i] = squares[i] = 0.0
    used = 0
    for r in range(arguments[COUNT]):
        for k in range(starts[r], starts[r + 1]):
            entry = state[arguments[ENTRIES] + k]
            row[columns[k]] += entry
            squares[columns[k]] += entry * entry
        lead, side = ints(arguments[LEADS])[r], state[arguments[SIDES] + r]
        used += 2 * rotate_in(state, arguments, lead, side, at(state, arguments[TAPE] + used))
    log_det = 0.0
    front_starts, fronts = ints(arguments[FRONT_STARTS]), ints(arguments[FRONTS])
    for i in range(n):  # L[j, i] = R[i, j] / R[i, i], and D[i] = R[i, i]^2
        pivot = matrix[rows[i] + i]
        if not pivot > SINGULAR * sqrt(squares[i]):
            return nan
        for k in range(front_starts[i] + 1, front_starts[i + 1]):
            matrix[rows[fronts[k]] + i] /= pivot
        vector[i] /= pivot
        matrix[rows[i] + i] = 1 / (pivot * pivot)
        log_det += log(pivot)
    back_substitute(state, arguments, vector)
    place_in_cells(state, arguments)
    return 0.5 * n * log(2 * pi) - log_det


def rotate_out(state: Doubles, adjoint: Doubles, arguments: Ints, lead: int, tape: Doubles) -> None:
    """Undo `rotate_in`, on the values and on their adjoints alike.

    The determinant is the same at any angle, so with p the row of R and r the other,
    adjoint(p) . r = adjoint(r) . p. That gives the adjoint of the entry that was zeroed.
    """
    rows, starts = ints(arguments[ROWS]), ints(arguments[FRONT_STARTS])
    matrix, bars = at(state, arguments[MATRIX]), at(adjoint, arguments[MATRIX])
    row, row_bar = at(state, arguments[WORK]), at(state, arguments[WORK] + arguments[SIZE])
    front = at(ints(arguments[FRONTS]), starts[lead])
    width = starts[lead + 1] - starts[lead]
    for place in range(width - 1, -1, -1):
        i = front[place]
        row[i] = row_bar[i] = 0.0
        cosine, sine = tape[2 * place], tape[2 * place + 1]
        if cosine == NO_PIVOT:
            continue
        for later in range(place + 1, width):
            j = front[later]
            row_bar[i] += bars[rows[j] + i] * row[j] - row_bar[j] * matrix[rows[j] + i]
        row_bar[i] /= matrix[rows[i] + i]
        for later in range(place, width):
            j = front[later]
            held, held_bar = matrix[rows[j] + i], bars[rows[j] + i]
            matrix[rows[j] + i] = cosine * held - sine * row[j]
            row[j] = sine * held + cosine * row[j]
            bars[rows[j] + i] = cosine * held_bar - sine * row_bar[j]
            row_bar[j] = sine * held_bar + cosine * row_bar[j]


@routine
def solve_adjoint(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    """The gradient of -log det R in the entries of A. It uses the factor up."""
    n, rows, leads = arguments[SIZE], ints(arguments[ROWS]), ints(arguments[LEADS])
    starts, columns = ints(arguments[STARTS]), ints(arguments[COLUMNS])
    front_starts, fronts = ints(arguments[FRONT_STARTS]), ints(arguments[FRONTS])
    matrix, bars = at(state, arguments[MATRIX]), at(adjoint, arguments[MATRIX])
    for i in range(n):
        pivot = 1 / sqrt(matrix[rows[i] + i])
        for k in range(front_starts[i] + 1, front_starts[i + 1]):
            matrix[rows[fronts[k]] + i] *= pivot
            bars[rows[fronts[k]] + i] = 0.0
        matrix[rows[i] + i] = pivot
        bars[rows[i] + i] = -1 / pivot
    used = 0
    for r in range(arguments[COUNT]):
        used += 2 * (front_starts[leads[r] + 1] - front_starts[leads[r]])
    for r in range(arguments[COUNT] - 1, -1, -1):
        used -= 2 * (front_starts[leads[r] + 1] - front_starts[leads[r]])
        rotate_out(state, adjoint, arguments, leads[r], at(state, arguments[TAPE] + used))
        for k in range(starts[r], starts[r + 1]):
            adjoint[arguments[ENTRIES] + k] += state[arguments[WORK] + n + columns[k]]
    return 0.0
