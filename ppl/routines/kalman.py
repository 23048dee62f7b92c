"""The square-root information filter (Bierman 1977), on the cells that later steps may read.

Their density is exp(-|R x + z|^2 / 2), with R upper triangular. A term -w (a . x + r)^2 / 2 is one
more row, sqrt(w) [a r], which Givens rotations merge into [R z]. R'R is never formed, so the
condition number is not squared. Dropping the first rows and columns integrates their cells out.
"""

from __future__ import annotations

from math import sqrt

from ppl.routines.abi import Doubles, Ints, at, routine

# The window has SIZE slots: WIDTH for each of the last few steps, oldest first, then the static
# cells. The last CURRENT slots are the newest step's and the static ones.
SIZE, WIDTH, CURRENT, STEPS, READS = range(5)
CANCELLED = 1e-14  # a sum that is this small beside its terms is only rounding


def merge(window: Doubles, size: int, row: Doubles) -> None:
    """Rotate a row into the window, leaving zeros in it."""
    for k in range(size):
        if row[k] != 0:
            own = at(window, k * (size + 1))
            length = sqrt(own[k] * own[k] + row[k] * row[k])
            cosine = own[k] / length
            sine = row[k] / length
            for j in range(k + 1, size + 1):
                kept = cosine * row[j]
                left = kept - sine * own[j]
                own[j] = cosine * own[j] + sine * row[j]
                # Rounding must not pass for information on a cell that has none.
                row[j] = 0.0 if j < size and abs(left) < CANCELLED * abs(kept) else left
            own[k] = length
            row[k] = 0.0
    row[size] = 0.0


def advance(window: Doubles, size: int, width: int, current: int) -> None:
    """Drop the oldest step, and leave empty slots for a new one."""
    new = size - current
    static = new + width
    for i in range(static):
        row = at(window, i * (size + 1))
        for j in range(size + 1):
            empty = i >= new or new <= j < static
            row[j] = 0.0 if empty else row[width * (size + 1) + (j + width if j < new else j)]


def summarise(window: Doubles, size: int, first: int, column: Doubles, moments: Doubles) -> int:
    """The mean -R^-1 z and the lengths of the rows of R^-1, for the slots from `first` on.

    A slot that no term has read gets an sd of 0. Returns 0 if the others have no proper belief.
    """
    for k in range(2 * (size - first)):
        moments[k] = 0.0
    for j in range(first, size + 1):  # solve for a column of the identity, and lastly for -z
        used = j == size or window[j * (size + 2)] != 0
        last = min(j, size - 1)
        for i in range(last, first - 1, -1):
            row = at(window, i * (size + 1))
            if not used and row[j] != 0:
                return 0
            total = -row[size] if j == size else 1.0 if i == j else 0.0
            for k in range(i + 1, last + 1):
                total -= row[k] * column[k]
            column[i] = total / row[i] if row[i] != 0 else 0.0
            if j == size:
                moments[2 * (i - first)] = column[i]
                moments[2 * (i - first) + 1] = sqrt(moments[2 * (i - first) + 1])
            else:
                moments[2 * (i - first) + 1] += column[i] * column[i]
    for k in range(size):
        column[k] = 0.0
    return 1


@routine
def run(
    shape: Ints, ends: Ints, slots: Ints, terms: Doubles, window: Doubles, moments: Doubles
) -> int:
    """Leave each current slot's mean and sd in moments[step]. Returns 0 if a belief is improper.

    A row of `terms` is w, r and the weights of the READS `slots`; step t's rows end at ends[t].
    The window has `size` rows of [R z], and one more to work in.
    """
    size = shape[SIZE]
    reads = shape[READS]
    current = shape[CURRENT]
    row = at(window, size * (size + 1))
    term = 0
    for t in range(shape[STEPS]):
        advance(window, size, shape[WIDTH], current)
        while term < ends[t]:
            given = at(terms, term * (2 + reads))
            root = sqrt(given[0])
            row[size] = root * given[1]
            for i in range(reads):
                row[slots[term * reads + i]] += root * given[2 + i]
            merge(window, size, row)
            term += 1
        if not summarise(window, size, size - current, row, at(moments, 2 * t * current)):
            return 0
    return 1
