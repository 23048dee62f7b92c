"""Factorisations, by NumPy on data and by a routine on unknowns. LAPACK takes the large ones.

`linear_algebra` checks what goes in and what comes out. A failure here gives NaN.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.ir.arrays import Array, in_block
from ppl.ir.expr import UNBOUNDED, Content, Expr, cell, data
from ppl.ir.frames import Frame
from ppl.ir.maths import ZERO
from ppl.ir.statements import Routine, RoutineCall
from ppl.routines import dense_cholesky, gauss_jordan, lapack_cholesky, lapack_lu, pivoted_lu
from ppl.routines.matrix_cells import MatrixCells
from ppl.routines.structs import Structs

# From this order on, what LAPACK saves in a run's gradients repays the import of SciPy.
MIN_LAPACK_ORDER = 32

# In the units of `cost`: a multiplication and an addition, which run on vectors.
LOOP_TERM = 0.12
LAPACK_TERM = 0.06

# NumPy's functions take matrices shaped (rows, n, n) and vectors shaped (rows, count, n).
# They return the results of each row, and its sign: see `Factored`.
Signed = tuple[np.ndarray, np.ndarray]


def _each(function: Callable[[np.ndarray], np.ndarray], matrices: np.ndarray) -> np.ndarray:
    results = np.full_like(matrices, np.nan)
    for result, matrix in zip(results, matrices):
        with contextlib.suppress(np.linalg.LinAlgError):
            result[:] = function(matrix)
    return results


def _unsigned(function: Callable[[np.ndarray], np.ndarray]) -> Callable[..., Signed]:
    return lambda matrices, vectors: (_each(function, matrices), np.ones(len(matrices)))


def _signs(matrices: np.ndarray) -> np.ndarray:
    """NumPy shows no pivots, so this takes another measure of how far rounding decides them.

    A[i,j] A^-1[j,i] is the relative change in the determinant for one in A[i,j].
    """
    is_finite = np.isfinite(matrices).all((1, 2))
    signs = np.linalg.slogdet(_or_identity(matrices, is_finite))[0]
    regular = _or_identity(matrices, is_finite & (signs != 0))
    sensitivity = np.abs(regular * np.linalg.inv(regular).swapaxes(1, 2)).sum(2).max(1)
    is_lost = ~(sensitivity * pivoted_lu.MIN_PIVOT_SHARE < 1)
    return np.select([~is_finite, is_lost], [np.nan, 0.0], signs)


def _or_identity(matrices: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    return np.where(is_kept[:, None, None], matrices, np.eye(matrices.shape[1]))


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> Signed:
    signs = _signs(matrices)
    is_regular = np.abs(signs) == 1
    solutions = np.linalg.solve(_or_identity(matrices, is_regular), vectors.swapaxes(1, 2))
    solutions[~is_regular] = np.nan
    return solutions.swapaxes(1, 2), signs


def _logdet(matrices: np.ndarray, vectors: np.ndarray) -> Signed:
    signs = _signs(matrices)
    logs = np.linalg.slogdet(_or_identity(matrices, signs > 0))[1]
    return np.where(signs > 0, logs, np.nan), signs


def _normal_density(matrices: np.ndarray, vectors: np.ndarray, is_precision: bool) -> Signed:
    """As `routines.lapack_cholesky` defines it."""
    factors = _each(np.linalg.cholesky, matrices)
    is_definite = factors[:, -1, -1] > 0
    factors = _or_identity(factors, is_definite)
    log_volumes = np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(1, keepdims=True)
    if is_precision:
        z, log_volumes = vectors @ factors, -log_volumes
    else:
        z = np.linalg.solve(factors, vectors.swapaxes(1, 2)).swapaxes(1, 2)
    densities = -0.5 * (z**2).sum(2) - log_volumes
    return np.where(is_definite[:, None], densities, np.nan), is_definite.astype(float)


class Factorisation(NamedTuple):
    """A function of a square matrix, and perhaps of some vectors, in each of its forms."""

    by_numpy: Callable[[np.ndarray, np.ndarray], Signed]
    by_loops: tuple[Routine, Routine] | None  # a routine and its adjoint
    by_lapack: tuple[Routine, Routine]
    cubic_terms: float  # multiplications, as a share of n^3
    keeps_factor: bool = False  # for its adjoint. Only such a routine writes a sign
    takes_lower: bool = False  # is the matrix lower triangular?


CHOLESKY = Factorisation(
    _unsigned(np.linalg.cholesky),
    (dense_cholesky.cholesky, dense_cholesky.cholesky_adjoint),
    (lapack_cholesky.cholesky, lapack_cholesky.cholesky_adjoint),
    cubic_terms=1 / 6,
)
INVERSE = Factorisation(
    _unsigned(np.linalg.inv),
    (gauss_jordan.inverse, gauss_jordan.inverse_adjoint),
    (lapack_lu.inverse, lapack_lu.inverse_adjoint),
    cubic_terms=1,
)
INVERSE_OF_LOWER = Factorisation(
    _unsigned(lambda lower: np.tril(np.linalg.inv(lower))),
    (gauss_jordan.inverse, gauss_jordan.inverse_adjoint),
    (lapack_cholesky.inverse_of_lower, lapack_cholesky.inverse_of_lower_adjoint),
    cubic_terms=1 / 6,
    takes_lower=True,
)
SOLVE = Factorisation(
    _solve,
    (pivoted_lu.solve, pivoted_lu.solve_adjoint),
    (lapack_lu.solve, lapack_lu.solve_adjoint),
    cubic_terms=1 / 3,
    keeps_factor=True,
)
LOGDET = Factorisation(
    _logdet,
    (pivoted_lu.logdet, pivoted_lu.logdet_adjoint),
    (lapack_lu.logdet, lapack_lu.logdet_adjoint),
    cubic_terms=1 / 3,
    keeps_factor=True,
)
GIVEN_COVARIANCE = Factorisation(
    functools.partial(_normal_density, is_precision=False),
    None,
    (lapack_cholesky.given_covariance, lapack_cholesky.given_covariance_adjoint),
    cubic_terms=1 / 6,
    keeps_factor=True,
)
GIVEN_PRECISION = GIVEN_COVARIANCE._replace(
    by_numpy=functools.partial(_normal_density, is_precision=True),
    by_lapack=(lapack_cholesky.given_precision, lapack_cholesky.given_precision_adjoint),
)


class Vectors(NamedTuple):
    """A `number` of them for each matrix, with an element on each row of the frame."""

    frame: Frame
    elements: Expr
    number: int


class Factored(NamedTuple):
    """On the matrix's home frame."""

    result: Expr | Array
    sign: Expr  # of the determinant; 0 if singular, or not positive definite where it must be
    matrix: Array  # as it was read, so that a check on it need not compute it again


def factored(
    how: Factorisation, matrix: Array, shape: tuple[int, ...], vectors: Vectors | None = None
) -> Factored:
    """Apply a factorisation to the matrix of each row. `shape` is that of the result."""
    home = matrix.home
    rows, n, size = home.count, matrix.fixed_shape()[0], math.prod(shape)
    grid, entries = matrix.flat()
    vectors = vectors or Vectors(home.subset(np.arange(0)), ZERO, 0)
    if not (entries.is_data and vectors.elements.is_data):
        return _by_routine(how, matrix, shape, grid, entries, vectors)

    with np.errstate(all="ignore"):
        results, signs = how.by_numpy(
            entries.column(grid.count).reshape(rows, n, n),
            vectors.elements.column(vectors.frame.count).reshape(rows, vectors.number, n),
        )
    values = data(results.ravel())
    table = Content(values.column(results.size))
    result = in_block(home, shape, size * np.arange(rows), values.bounds, table)
    return Factored(result, data(signs), matrix)


def _by_routine(
    how: Factorisation,
    matrix: Array,
    shape: tuple[int, ...],
    grid: Frame,
    entries: Expr,
    vectors: Vectors,
) -> Factored:
    """A row reads its matrix and vectors. It writes its result, then its sign and what it keeps."""
    home = matrix.home
    builder = home.builder
    rows, n, size = home.count, matrix.fixed_shape()[0], math.prod(shape)
    home.require_rows(entries)
    home.require_rows(vectors.elements)

    inputs = builder.cells.allocate(rows * (n + vectors.number) * n).reshape(rows, -1)
    grid.store(entries, inputs[:, : n * n].ravel())
    vectors.frame.store(vectors.elements, inputs[:, n * n :].ravel())
    sign_and_kept = 1 + (n + max(vectors.number, 1)) * n if how.keeps_factor else 0
    outputs = builder.cells.allocate(rows * (size + sign_and_kept)).reshape(rows, -1)
    signs = outputs[:, 0] + size
    arguments = Structs(
        MatrixCells,
        rows,
        matrix=inputs[:, 0],
        vectors=inputs[:, 0] + n * n,
        result=outputs[:, 0],
        sign=signs,
        kept=signs + 1,
        scratch=builder.cells.reserve(max(n, vectors.number) * n),
        n=n,
        count=vectors.number,
        lower=how.takes_lower,
    )

    if how.by_loops is None or n >= MIN_LAPACK_ORDER:
        (forward, backward), term = how.by_lapack, LAPACK_TERM
    else:
        (forward, backward), term = how.by_loops, LOOP_TERM
    work = term * (how.cubic_terms * n + vectors.number) * n**2 + 2 * n**2
    call = RoutineCall(
        forward,
        backward,
        arguments,
        inputs,
        outputs,
        builder.origin,
        work,
        interpreted=functools.partial(_interpreted, how),
    )
    builder.definitions.append(call)

    as_read = in_block(home, (n, n), inputs[:, 0], UNBOUNDED)
    assert isinstance(as_read, Array)
    sign = cell(signs) if how.keeps_factor else data(1)
    return Factored(in_block(home, shape, outputs[:, 0], UNBOUNDED), sign, as_read)


def _interpreted(
    how: Factorisation, state: np.ndarray, adjoint: np.ndarray, rng: int, cells: MatrixCells
) -> float:
    """What the routine does, by NumPy. It keeps nothing, since no adjoint follows."""
    n = cells.n
    matrix = state[cells.matrix :][: n * n].reshape(1, n, n)
    vectors = state[cells.vectors :][: cells.count * n].reshape(1, cells.count, n)
    results, signs = how.by_numpy(matrix, vectors)
    state[cells.result :][: results.size] = results.ravel()
    if how.keeps_factor:
        state[cells.sign] = signs[0]
    return 0.0
