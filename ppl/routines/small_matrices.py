"""Products with the small square matrix of a chain, which a recursion needs at every step.

A compiler vectorises a loop only when it is far longer than these. So the rows of a matrix are
padded to whole panels of `LANES` columns, which are done by explicit vectors. What the padding
holds is never read. Up to `MAX_UNROLLED`, callers pass the size as a constant, so that plain loops
unroll and their vectors stay in registers.
"""

from __future__ import annotations

from math import inf

from ppl.routines.abi import (
    LANES,
    Doubles,
    at,
    inline,
    lanes_add_multiple,
    lanes_max_plus,
    stack_doubles,
)

MAX_UNROLLED = 3


def row_length(size: int) -> int:
    """Of a matrix, and of any vector that these functions write or that is a row."""
    return size if size <= MAX_UNROLLED else (size + LANES - 1) // LANES * LANES


@inline
def times_matrix(vector: Doubles, matrix: Doubles, size: int, out: Doubles) -> None:
    """out[k] = sum over j of vector[j] matrix[j, k]"""
    if size <= MAX_UNROLLED:
        for k in range(size):
            out[k] = vector[0] * matrix[k]
        for j in range(1, size):
            for k in range(size):
                out[k] += vector[j] * matrix[j * size + k]
    else:
        by_panels(vector, matrix, size, False, out)


@inline
def max_plus_matrix(vector: Doubles, matrix: Doubles, size: int, out: Doubles) -> None:
    """out[k] = max over j of vector[j] + matrix[j, k], passing over NaN."""
    if size <= MAX_UNROLLED:
        for k in range(size):
            out[k] = -inf
            for j in range(size):
                candidate = vector[j] + matrix[j * size + k]
                out[k] = candidate if candidate > out[k] else out[k]
    else:
        by_panels(vector, matrix, size, True, out)


def by_panels(vector: Doubles, matrix: Doubles, size: int, maximise: bool, out: Doubles) -> None:
    length = row_length(size)
    panel = stack_doubles(LANES)  # which becomes a register
    for first in range(0, length, LANES):
        for k in range(LANES):
            panel[k] = -inf if maximise else 0.0
        for j in range(size):
            if maximise:
                lanes_max_plus(panel, at(matrix, j * length + first), vector[j])
            else:
                lanes_add_multiple(panel, at(matrix, j * length + first), vector[j])
        for k in range(LANES):
            out[first + k] = panel[k]


@inline
def add_outer_product(matrix: Doubles, column: Doubles, row: Doubles, size: int) -> None:
    """matrix[j, k] += column[j] row[k]"""
    if size <= MAX_UNROLLED:
        for j in range(size):
            for k in range(size):
                matrix[j * size + k] += column[j] * row[k]
    else:
        add_outer_product_by_panels(matrix, column, row, size)


def add_outer_product_by_panels(matrix: Doubles, column: Doubles, row: Doubles, size: int) -> None:
    length = row_length(size)
    for first in range(0, length, LANES):
        for j in range(size):
            lanes_add_multiple(at(matrix, j * length + first), at(row, first), column[j])
