"""The Kalman filter in information form, on a window of the cells that later steps may read.

The window's density is exp(h'x - x'Qx / 2). A term -w (a . x + r)^2 / 2 adds w a a' to Q and
-w r a to h. Sweeping a pivot (Goodnight's operator) integrates its cell out of the other rows;
sweeping all of them leaves -Cov in Q and the mean in h.
"""

from __future__ import annotations

from ppl.routines.abi import Doubles, Ints, at, routine
from ppl.routines.vectors import copy

# The window has SIZE slots: STATIC that stay, then LAYERS of one width that the steps use in turn.
SIZE, STATIC, LAYERS, STEPS, READS = range(5)


def sweep(window: Doubles, size: int, pivot: int) -> None:
    """The window has `size` rows of Q, and then h."""
    row, inverse = at(window, pivot * size), 1 / window[pivot * size + pivot]
    for i in range(size + 1):
        other = at(window, i * size)
        factor = other[pivot] * inverse
        if i != pivot and factor != 0:
            for j in range(size):
                other[j] -= factor * row[j]
            other[pivot] = factor
    for j in range(size):
        row[j] *= inverse
    row[pivot] = -inverse


@routine
def run(
    shape: Ints, ends: Ints, slots: Ints, terms: Doubles, window: Doubles, moments: Doubles
) -> int:
    """Leave each slot's mean and variance in moments[step]. Returns 0 if a belief is improper.

    A row of `terms` is w, r and the weights of the READS `slots`; step t's rows end at ends[t].
    """
    size, reads, term = shape[SIZE], shape[READS], 0
    width, swept = (size - shape[STATIC]) // shape[LAYERS], at(window, size * (size + 1))
    for t in range(shape[STEPS]):
        oldest = shape[STATIC] + t % shape[LAYERS] * width
        for k in range(oldest, oldest + width):
            if window[k * size + k] > 0:
                sweep(window, size, k)
            for i in range(size):
                window[k * size + i] = window[i * size + k] = 0.0
            window[size * size + k] = 0.0
        while term < ends[t]:
            row, where = at(terms, term * (2 + reads)), at(slots, term * reads)
            for i in range(reads):
                window[size * size + where[i]] -= row[0] * row[1] * row[2 + i]
                for j in range(reads):
                    window[where[i] * size + where[j]] += row[0] * row[2 + i] * row[2 + j]
            term += 1
        copy(swept, window, size * (size + 1))
        for k in range(size):
            if window[k * size + k] > 0:
                if not swept[k * size + k] > 1e-14 * window[k * size + k]:
                    return 0
                sweep(swept, size, k)
        for k in range(size):
            moments[2 * (t * size + k)] = swept[size * size + k]
            moments[2 * (t * size + k) + 1] = -swept[k * size + k]
    return 1
