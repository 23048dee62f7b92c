"""Cholesky factors of large matrices by LAPACK, what is made from them, and their adjoints.

As in `dense_cholesky`, only the lower triangle of a matrix is read, and only it gets a gradient.
"""

from __future__ import annotations

from math import log, nan

from ppl.routines.abi import Doubles, at, routine
from ppl.routines.dense_cholesky import reverse_factorisation
from ppl.routines.lapack import (
    ANY_DIAGONAL,
    LEFT,
    PLAIN,
    RIGHT,
    TRANSPOSED,
    UPPER,
    dgemm,
    dpotrf,
    dpotri,
    dsymm,
    dsyr2k,
    dtrmm,
    dtrsm,
    dtrtri,
)
from ppl.routines.matrix_cells import (
    MatrixCells,
    add_lower,
    copy_lower,
    fill,
    fill_lower,
    is_unused,
)
from ppl.routines.vectors import add_multiple, copy, dot

BLOCK = 32  # rows that an adjoint takes at a time: enough for BLAS to run near its best


def factorise(factor: Doubles, matrix: Doubles, n: int) -> bool:
    """Returns whether the matrix is positive definite. A NaN in it reaches the last pivot."""
    copy_lower(factor, matrix, n)
    return dpotrf(UPPER, n, factor, n) == 0 and factor[n * n - 1] > 0


@routine
def cholesky(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    factor = at(state, cells.result)
    if not factorise(factor, at(state, cells.matrix), cells.n):
        fill_lower(factor, nan, cells.n)
    return 0.0


@routine
def cholesky_adjoint(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    """The blocked factorisation in reverse mode (Murray 2016). It uses up the factor's adjoint."""
    n = cells.n
    factor = at(state, cells.result)
    d_factor = at(adjoint, cells.result)
    if not factor[n * n - 1] > 0 or is_unused(d_factor, n * n):
        return 0.0
    for end in range(n, 0, -BLOCK):
        reverse_block(factor, d_factor, n, max(0, end - BLOCK), end)
    add_lower(at(adjoint, cells.matrix), d_factor, n)
    return 0.0


def reverse_block(factor: Doubles, d_factor: Doubles, n: int, start: int, end: int) -> None:
    """D is a block on the diagonal. R lies to its left, C below it, and B below R."""
    width, below = end - start, n - end
    r, d_r = at(factor, start * n), at(d_factor, start * n)
    b, d_b = at(factor, end * n), at(d_factor, end * n)
    d, d_d = at(r, start), at(d_r, start)
    c, d_c = at(b, start), at(d_b, start)

    # dC = dC D^-1;  dB -= dC R;  dD -= dC' C;  dR -= dC' B
    dtrsm(LEFT, UPPER, PLAIN, ANY_DIAGONAL, width, below, 1.0, d, n, d_c, n)
    dgemm(PLAIN, PLAIN, start, below, width, -1.0, r, n, d_c, n, 1.0, d_b, n)
    dgemm(PLAIN, TRANSPOSED, width, width, below, -1.0, c, n, d_c, n, 1.0, d_d, n)
    dgemm(PLAIN, TRANSPOSED, start, width, below, -1.0, b, n, d_c, n, 1.0, d_r, n)

    # dR -= (dD + dD') R, once dD is the adjoint of the block before it was factored
    reverse_factorisation(d, d_d, width, n)
    scale_diagonal(d_d, 2.0, width, n)
    dsymm(RIGHT, UPPER, start, width, -1.0, d_d, n, r, n, 1.0, d_r, n)
    scale_diagonal(d_d, 0.5, width, n)


def scale_diagonal(matrix: Doubles, scale: float, size: int, row_step: int) -> None:
    for k in range(size):
        matrix[k * row_step + k] *= scale


@routine
def inverse_of_lower(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    result = at(state, cells.result)
    copy_lower(result, at(state, cells.matrix), cells.n)
    if dtrtri(UPPER, ANY_DIAGONAL, cells.n, result, cells.n) != 0:
        fill_lower(result, nan, cells.n)
    return 0.0


@routine
def inverse_of_lower_adjoint(
    state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells
) -> float:
    """For W = inverse(L), dL is the lower triangle of -W' (dW W'). It uses up dW.

    Only the lower triangle of each product matters, so each is made by strips that cover no more.
    """
    n = cells.n
    w = at(state, cells.result)
    d_w = at(adjoint, cells.result)
    if not w[n * n - 1] > 0 or is_unused(d_w, n * n):
        return 0.0
    for start in range(0, n, BLOCK):
        end = min(start + BLOCK, n)
        rows = at(d_w, start * n)
        dtrmm(LEFT, UPPER, TRANSPOSED, ANY_DIAGONAL, end, end - start, 1.0, w, n, rows, n)
    for start in range(0, n, BLOCK):
        width = min(BLOCK, n - start)
        corner, columns = at(w, start * n + start), at(d_w, start * n + start)
        dtrmm(RIGHT, UPPER, TRANSPOSED, ANY_DIAGONAL, width, n - start, -1.0, corner, n, columns, n)
    add_lower(at(adjoint, cells.matrix), d_w, n)
    return 0.0


# The log density of each vector r under a normal with mean 0, less its constant. With A = L L',
#
#     A the covariance:  z = L^-1 r,  log p = -z'z / 2 - sum log L[k,k]
#     A the precision:   z = L' r,    log p = -z'z / 2 + sum log L[k,k]
#
# L and each z are kept. The sign is 1 if A is positive definite, and otherwise 0.


def normal_density(state: Doubles, cells: MatrixCells, is_precision: bool) -> None:
    n, count = cells.n, cells.count
    factor = at(state, cells.kept)
    z = at(factor, n * n)
    result = at(state, cells.result)
    is_definite = factorise(factor, at(state, cells.matrix), n)
    state[cells.sign] = 1.0 if is_definite else 0.0
    if not is_definite:
        fill(result, nan, count)
        return

    log_volume = 0.0
    for k in range(n):
        log_volume += log(factor[k * n + k])
    copy(z, at(state, cells.vectors), count * n)
    if is_precision:
        dtrmm(LEFT, UPPER, PLAIN, ANY_DIAGONAL, n, count, 1.0, factor, n, z, n)
        log_volume = -log_volume
    else:
        dtrsm(LEFT, UPPER, TRANSPOSED, ANY_DIAGONAL, n, count, 1.0, factor, n, z, n)
    for v in range(count):
        result[v] = -0.5 * dot(at(z, v * n), at(z, v * n), n) - log_volume


def normal_density_adjoint(
    state: Doubles, adjoint: Doubles, cells: MatrixCells, is_precision: bool
) -> None:
    """With s the precision times r, each vector adds these, times the adjoint of its density:

    dr = -s,    d(covariance) = (s s' - A^-1) / 2,    d(precision) = (A^-1 - r r') / 2
    """
    if state[cells.sign] == 0 or is_unused(at(adjoint, cells.result), cells.count):
        return
    n, count = cells.n, cells.count
    factor = at(state, cells.kept)
    s = at(factor, n * n)
    if is_precision:
        dtrmm(LEFT, UPPER, TRANSPOSED, ANY_DIAGONAL, n, count, 1.0, factor, n, s, n)
    else:
        dtrsm(LEFT, UPPER, PLAIN, ANY_DIAGONAL, n, count, 1.0, factor, n, s, n)

    weighted = at(state, cells.scratch)
    total_weight = 0.0
    for v in range(count):
        weight = adjoint[cells.result + v]
        total_weight += weight
        vector = at(s, v * n)
        add_multiple(at(adjoint, cells.vectors + v * n), vector, -weight, n)
        if is_precision:  # from here on, it is the vector of the outer product
            copy(vector, at(state, cells.vectors + v * n), n)
        for k in range(n):  # one that is not used may hold anything
            vector[k] = vector[k] if weight != 0 else 0.0
            weighted[v * n + k] = weight * vector[k]

    # An entry below the diagonal stands for two of A, and so takes twice the formula.
    sign = -1.0 if is_precision else 1.0
    dpotri(UPPER, n, factor, n)
    dsyr2k(UPPER, PLAIN, n, count, sign / 2, s, n, weighted, n, -sign * total_weight, factor, n)
    scale_diagonal(factor, 0.5, n, n)
    add_lower(at(adjoint, cells.matrix), factor, n)


@routine
def given_covariance(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    normal_density(state, cells, False)
    return 0.0


@routine
def given_covariance_adjoint(
    state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells
) -> float:
    normal_density_adjoint(state, adjoint, cells, False)
    return 0.0


@routine
def given_precision(state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells) -> float:
    normal_density(state, cells, True)
    return 0.0


@routine
def given_precision_adjoint(
    state: Doubles, adjoint: Doubles, rng: int, cells: MatrixCells
) -> float:
    normal_density_adjoint(state, adjoint, cells, True)
    return 0.0
