"""Linear algebra on arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ppl.errors import ModelError, Span
from ppl.ir.arrays import Array, Indices, constant, from_elements, home_for, over, read, span_out
from ppl.ir.expr import UNBOUNDED, Content, Expr
from ppl.ir.frames import Frame, number
from ppl.ir.maths import ONE, ZERO, absolute, equal, finite, select, sqrt, total
from ppl.ir.statements import RoutineCall
from ppl.routines import dense_cholesky
from ppl.routines.structs import Structs


def transpose(matrix: Array) -> Array:
    return Array(matrix.home, matrix.shape[::-1], lambda at, index: matrix.at(at, index[::-1]))


def _block(home: Frame, shape: tuple[int, ...], first: np.ndarray | Expr, like: Array) -> Array:
    """An array over consecutive cells from `first` on each row, or over a column of data."""
    size = int(np.prod(shape))
    table, bounds = None, UNBOUNDED
    if isinstance(first, Expr):
        table, bounds = Content(first.column(home.count * size)), first.bounds
        first = size * np.arange(home.count)

    def element(at: Frame, indices: Indices) -> Expr:
        return read(first[at.rows.within(home.rows)], shape, indices, bounds, table)

    return Array(home, like.shape, element)


def materialised(array: Array) -> Array:
    """The same array with its elements computed once, for when each is read many times."""
    if array.home.builder.symbolic or any(size.varying for size in array.shape):
        return array
    child, values = array.flat()
    if not values.args:
        return array
    shape = array.fixed_shape()
    return _block(array.home, shape, child.store(values)[:: int(np.prod(shape))], array)


def _numbers(array: Array) -> np.ndarray | None:
    if array.home.count != 1:
        return None
    child, values = array.flat()
    return values.column(child.count).reshape(array.fixed_shape()) if values.is_data else None


def matmul(frame: Frame, left: Array, right: Array) -> Array | Expr:
    home = home_for(frame, [left, right])
    if len(left.shape) == len(right.shape) == 2:
        a, b = _numbers(left), _numbers(right)
        if a is not None and b is not None:
            return constant(frame, a @ b)
    rows = len(left.shape) - 1
    left = materialised(left) if len(right.shape) == 2 else left
    right = materialised(right) if rows else right

    def element(at: Frame, indices: Indices) -> Expr:
        def product(child: Frame, k: Expr) -> Expr:
            lifted = [child.lift(index, at) for index in indices]
            return left.at(child, [*lifted[:rows], k]) * right.at(child, [k, *lifted[rows:]])

        return over("add", at, left.sizes(at)[-1], product)

    shape = (*left.sizes(home)[:-1], *right.sizes(home)[1:])
    return Array(home, shape, element) if shape else frame.lift(element(home, ()), home)


def _matrix_call(
    matrix: Array, routines: tuple[Callable, Callable], by_numpy: Callable, lower: bool = False
) -> Array:
    home, shape = matrix.home, matrix.fixed_shape()
    (child, values), n = matrix.flat(), shape[0]
    if values.is_data:
        stack = values.column(child.count).reshape(-1, n, n)
        results = np.full_like(stack, np.nan)
        for result, one in zip(results, stack):
            try:
                result[:] = by_numpy(one)
            except np.linalg.LinAlgError:
                continue  # the NaN fails the caller's check
        return _block(home, shape, ZERO + results.ravel(), matrix)
    if home.builder.symbolic and (lower or by_numpy is np.linalg.cholesky):
        return _written_out(matrix, lower)
    builder, inputs = home.builder, child.store(values).reshape(-1, n * n)
    outputs = builder.cells.allocate(child.count).reshape(-1, n * n)
    arguments = Structs(
        dense_cholesky.MatrixCells,
        home.count,
        matrix=inputs[:, 0],
        result=outputs[:, 0],
        scratch=builder.cells.reserve(n * n),
        n=n,
        lower=lower,
    )
    builder.definitions.append(
        RoutineCall(*routines, arguments, inputs, outputs, builder.origin, n**3 / 50 + 2 * n**2)
    )
    return _block(home, shape, outputs[:, 0], matrix)


def _written_out(matrix: Array, invert: bool) -> Array:
    """The Cholesky factor, or the inverse of a lower triangle, as scalars: inner models have no
    cells."""
    home, shape = matrix.home, matrix.fixed_shape()

    def given(i: int, j: int) -> Expr:
        return matrix.at(home, [ONE + i, ONE + j])

    @functools.cache
    def found(i: int, j: int) -> Expr:
        if j > i:
            return ZERO
        if invert:
            return ((i == j) - total(given(i, k) * found(k, j) for k in range(j, i))) / given(i, i)
        rest = given(i, j) - total(found(i, k) * found(j, k) for k in range(j))
        return sqrt(rest) if i == j else rest / found(j, j)

    result = from_elements(home, shape, lambda index: found(*index))
    assert isinstance(result, Array)
    return result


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
    matrix, home = materialised(require_square(matrix, what, span)), matrix.home
    if not sound:
        child, (i, j) = span_out(home, matrix.shape)
        a, b = matrix.at(child, [i, j]), matrix.at(child, [j, i])
        scale = sqrt(absolute(matrix.at(child, [i, i]) * matrix.at(child, [j, j])))
        child.require(
            absolute(a - b) <= 1e-8 * scale,
            span,
            lambda i, j, a, b: (
                f"{what} must be symmetric, but element [{i:.0f},{j:.0f}] is {number(a)} "
                f"and [{j:.0f},{i:.0f}] is {number(b)}"
            ),
            [i, j, a, b],
            nature="identity",
        )
    routines = (dense_cholesky.cholesky, dense_cholesky.cholesky_adjoint)
    factor = _matrix_call(_reversed(matrix) if upper else matrix, routines, np.linalg.cholesky)
    last = factor.at(home, matrix.shape)
    hint = "if it is only just singular, add a small number to its diagonal"
    if not sound:
        home.require(last > 0, span, lambda: f"{what} is not positive definite", hint=hint)
    return _reversed(factor) if upper else factor


def inverse(matrix: Array, what: str, span: Span | None) -> Array:
    result = _inverse(require_square(matrix, what, span), lower=False)
    corner = result.at(matrix.home, matrix.shape)
    matrix.home.require(finite(corner), span, lambda: f"{what} is singular, so it has no inverse")
    return result


def inverse_of_lower(matrix: Array) -> Array:
    return _inverse(matrix, lower=True)


def _inverse(matrix: Array, lower: bool) -> Array:
    def by_numpy(one: np.ndarray) -> np.ndarray:
        return np.tril(np.linalg.inv(one)) if lower else np.linalg.inv(one)

    return _matrix_call(
        matrix, (dense_cholesky.inverse, dense_cholesky.inverse_adjoint), by_numpy, lower
    )


def gram(factor: Array) -> Array:
    """L L'"""
    stored = materialised(factor)
    result = matmul(factor.home, stored, transpose(stored))
    assert isinstance(result, Array)
    return result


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
