"""Dense Cholesky factors and inverses, and their adjoints.

Arguments: the first cell of the input, of the output and of scratch space; the order n; and for
an inverse, whether the input is lower triangular.
"""

from __future__ import annotations

from math import nan, sqrt

from ppl.routines.abi import Doubles, Ints, at, routine
from ppl.routines.vectors import add_multiple, dot


@routine
def cholesky(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    matrix, factor, n = at(state, arguments[0]), at(state, arguments[1]), arguments[3]
    for i in range(n):
        row = at(factor, i * n)
        for j in range(i + 1):
            other = at(factor, j * n)
            rest = matrix[i * n + j] - dot(row, other, j)
            row[j] = rest / other[j] if j < i else sqrt(rest) if rest > 0 else nan
    return 0.0


@routine
def cholesky_adjoint(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    """The loop above, backwards."""
    factor, n = at(state, arguments[1]), arguments[3]
    d_matrix, d_factor = at(adjoint, arguments[0]), at(adjoint, arguments[1])
    for i in range(n - 1, -1, -1):
        for j in range(i, -1, -1):
            d_rest = d_factor[i * n + j] / factor[j * n + j] * (1.0 if j < i else 0.5)
            if j < i:
                d_factor[j * n + j] -= d_rest * factor[i * n + j]
            d_matrix[i * n + j] += d_rest
            add_multiple(at(d_factor, i * n), at(factor, j * n), -d_rest, j)
            add_multiple(at(d_factor, j * n), at(factor, i * n), -d_rest, j)
    return 0.0


@routine
def inverse(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    """Gauss-Jordan elimination, with partial pivoting unless the matrix is triangular."""
    matrix, result = at(state, arguments[0]), at(state, arguments[1])
    work, n, lower = at(state, arguments[2]), arguments[3], arguments[4]
    for k in range(n * n):
        work[k], result[k] = matrix[k], 0.0
    for k in range(n):
        result[k * n + k] = 1.0
    for j in range(n):
        best = j
        for i in range(j + 1, j if lower else n):
            best = i if abs(work[i * n + j]) > abs(work[best * n + j]) else best
        scale = 1 / work[best * n + j]
        for k in range(n):
            work[best * n + k], work[j * n + k] = work[j * n + k], work[best * n + k] * scale
            result[best * n + k], result[j * n + k] = (
                result[j * n + k],
                result[best * n + k] * scale,
            )
        for i in range(j + 1 if lower else 0, n):
            if i != j:
                factor = -work[i * n + j]
                add_multiple(at(work, i * n), at(work, j * n), factor, 0 if lower else n)
                add_multiple(at(result, i * n), at(result, j * n), factor, j + 1 if lower else n)
    return 0.0


@routine
def inverse_adjoint(state: Doubles, adjoint: Doubles, rng: int, arguments: Ints) -> float:
    """For Y = inverse(X): dX = -Y' dY Y'."""
    result, work = at(state, arguments[1]), at(state, arguments[2])
    d_matrix, d_result = at(adjoint, arguments[0]), at(adjoint, arguments[1])
    n, lower = arguments[3], arguments[4]
    for i in range(n):
        for j in range(i + 1 if lower else n):
            work[i * n + j] = dot(at(d_result, i * n), at(result, j * n), j + 1 if lower else n)
    for k in range(n):
        for i in range(k + 1 if lower else n):
            add_multiple(
                at(d_matrix, i * n), at(work, k * n), -result[k * n + i], i + 1 if lower else n
            )
    return 0.0
