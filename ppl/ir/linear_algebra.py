"""Cholesky factors and inverses of arrays.

NumPy does the work on data, and a routine does it on unknowns. An inner model has no cells for a
routine to read, so there the formulas are written out in scalars.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.errors import ModelError, Span
from ppl.ir.arrays import (
    Array,
    Indices,
    from_elements,
    span_out,
)
from ppl.ir.checks import Nature, Wording, number
from ppl.ir.expr import Content, Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import ONE, ZERO, absolute, equal, finite, select, sqrt, total
from ppl.ir.products import block_like, gram, materialised
from ppl.ir.reductions import over
from ppl.ir.statements import Routine, RoutineCall
from ppl.routines import dense_cholesky
from ppl.routines.structs import Structs

SYMMETRY_TOLERANCE = 1e-8  # on a[i,j] - a[j,i], as a share of sqrt(a[i,i] a[j,j])


Entry = Callable[[int, int], Expr]  # of a matrix, by row and column from 0


def _cholesky_entry(a: Entry, factor: Entry, i: int, j: int) -> Expr:
    """L[i,j] = (A[i,j] - sum_{k<j} L[i,k] L[j,k]) / L[j,j]"""
    remainder = a(i, j) - total(factor(i, k) * factor(j, k) for k in range(j))
    return sqrt(remainder) if i == j else remainder / factor(j, j)


def _inverse_entry(lower: Entry, inverse: Entry, i: int, j: int) -> Expr:
    """By forward substitution: X[i,j] = (I[i,j] - sum_{j<=k<i} L[i,k] X[k,j]) / L[i,i]"""
    return ((i == j) - total(lower(i, k) * inverse(k, j) for k in range(j, i))) / lower(i, i)


class _MatrixFunction(NamedTuple):
    """A function from a square matrix to another, in each of its three forms."""

    by_numpy: Callable[[np.ndarray], np.ndarray]
    routine: Routine
    adjoint: Routine
    entry: Callable[[Entry, Entry, int, int], Expr] | None = None  # of a lower triangular result
    takes_lower: bool = False  # is the argument lower triangular?


_CHOLESKY = _MatrixFunction(
    np.linalg.cholesky, dense_cholesky.cholesky, dense_cholesky.cholesky_adjoint, _cholesky_entry
)
_INVERSE = _MatrixFunction(np.linalg.inv, dense_cholesky.inverse, dense_cholesky.inverse_adjoint)
_INVERSE_OF_LOWER = _INVERSE._replace(
    by_numpy=lambda lower: np.tril(np.linalg.inv(lower)), entry=_inverse_entry, takes_lower=True
)


def _apply(function: _MatrixFunction, matrix: Array) -> Array:
    n = matrix.fixed_shape()[0]
    child, values = matrix.flat()
    if values.is_data:
        return _by_numpy(function, matrix, values.column(child.count).reshape(-1, n, n))
    if matrix.home.builder.symbolic and function.entry is not None:
        return _in_scalars(function.entry, matrix)

    builder = matrix.home.builder
    inputs = child.store(values).reshape(-1, n * n)
    outputs = builder.cells.allocate(child.count).reshape(-1, n * n)
    arguments = Structs(
        dense_cholesky.MatrixCells,
        matrix.home.count,
        matrix=inputs[:, 0],
        result=outputs[:, 0],
        scratch=builder.cells.reserve(n * n),
        n=n,
        lower=function.takes_lower,
    )
    work = n**3 / 50 + 2 * n**2  # in the units of `cost`; the cubic part runs on vectors
    builder.definitions.append(
        RoutineCall(
            function.routine, function.adjoint, arguments, inputs, outputs, builder.origin, work
        )
    )
    return block_like(matrix, outputs[:, 0])


def _by_numpy(function: _MatrixFunction, like: Array, matrices: np.ndarray) -> Array:
    results = np.full_like(matrices, np.nan)
    for result, matrix in zip(results, matrices):
        try:
            result[:] = function.by_numpy(matrix)
        except np.linalg.LinAlgError:
            continue  # the NaN fails the caller's check
    values = data(results.ravel())
    first = math.prod(like.fixed_shape()) * np.arange(len(results))
    return block_like(like, first, values.bounds, Content(values.column(results.size)))


def _in_scalars(entry: Callable[[Entry, Entry, int, int], Expr], matrix: Array) -> Array:
    def given(i: int, j: int) -> Expr:
        return matrix.at(matrix.home, [data(i + 1), data(j + 1)])

    @functools.cache
    def result(i: int, j: int) -> Expr:
        return ZERO if j > i else entry(given, result, i, j)

    array = from_elements(matrix.home, matrix.fixed_shape(), lambda index: result(*index))
    assert isinstance(array, Array)
    return array


def require_square(matrix: object, what: str, span: Span | None) -> Array:
    if not isinstance(matrix, Array) or len(set(matrix.shape)) != 1 or len(matrix.shape) != 2:
        raise ModelError(f"{what} must be a square matrix", span)
    return matrix


def _reversed(matrix: Array) -> Array:
    """With its rows and its columns in the opposite order."""

    def element(at: Frame, ij: Indices) -> Expr:
        return matrix.at(at, [size + 1 - k for size, k in zip(matrix.sizes(at), ij)])

    return Array(matrix.home, matrix.shape, element)


def cholesky(
    matrix: Array, what: str, span: Span | None, sound: bool = False, upper: bool = False
) -> Array:
    """The lower, or `upper`, triangle F with F F' = matrix.

    The matrix is checked, unless it is `sound` by construction.
    """
    matrix = materialised(require_square(matrix, what, span))
    if not sound:
        _require_symmetric(matrix, what, span)
    factor = _apply(_CHOLESKY, _reversed(matrix) if upper else matrix)
    if not sound:
        last_pivot = factor.at(matrix.home, matrix.shape)  # a failure at any pivot reaches it
        hint = "if it is only just singular, add a small number to its diagonal"
        matrix.home.require(last_pivot > 0, span, f"{what} is not positive definite", hint=hint)
    return _reversed(factor) if upper else factor


def _require_symmetric(matrix: Array, what: str, span: Span | None) -> None:
    def finding(i: float, j: float, a: float, b: float) -> str:
        return f"element [{i:.0f},{j:.0f}] is {number(a)} and [{j:.0f},{i:.0f}] is {number(b)}"

    child, (i, j) = span_out(matrix.home, matrix.shape)
    a = matrix.at(child, [i, j])
    b = matrix.at(child, [j, i])
    scale = sqrt(absolute(matrix.at(child, [i, i]) * matrix.at(child, [j, j])))
    child.require(
        absolute(a - b) <= SYMMETRY_TOLERANCE * scale,
        span,
        Wording.but(f"{what} must be symmetric", finding),
        [i, j, a, b],
        nature=Nature.IDENTITY,
    )


def inverse(matrix: Array, what: str, span: Span | None) -> Array:
    result = _apply(_INVERSE, require_square(matrix, what, span))
    corner = result.at(matrix.home, matrix.shape)
    matrix.home.require(finite(corner), span, f"{what} is singular, so it has no inverse")
    return result


def inverse_of_lower(matrix: Array) -> Array:
    return _apply(_INVERSE_OF_LOWER, matrix)


def correlation_matrix(partial: Array) -> Array:
    """From partial correlations z below the diagonal (Lewandowski, Kurowicka & Joe 2009).

    Its Cholesky factor is L[i,j] = z[i,j] prod_{m<j} sqrt(1 - z[i,m]^2), with z[i,i] = 1.
    """

    def element(at: Frame, indices: Indices) -> Expr:
        i, j = indices

        def remaining(child: Frame, m: Expr) -> Expr:
            return sqrt(1 - partial.at(child, [child.lift(i, at), m]) ** 2)

        scale = over("mul", at, select(j <= i, j - 1, ZERO), remaining)
        return select(j < i, partial.at(at, indices), equal(i, j)) * scale

    full = gram(Array(partial.home, partial.shape, element))
    return Array(full.home, full.shape, lambda at, ij: select(equal(*ij), ONE, full.at(at, ij)))
