"""The functions of BLAS and LAPACK that routines call. Loading such a routine imports SciPy.

Numbers are given by value, and `native.primitives` passes Fortran a pointer to each. A function
of LAPACK returns its `info`. Fortran stores a matrix by columns, so it sees the transpose of one
that is stored by rows: a lower triangle is its UPPER one, and products come in reverse order.
"""

from __future__ import annotations

from collections.abc import Callable

from ppl.routines.abi import Doubles, Function, primitive

Letter = int  # an option, as the code of a character

PLAIN, TRANSPOSED = ord("N"), ord("T")
UPPER = ord("U")
LEFT, RIGHT = ord("L"), ord("R")
ANY_DIAGONAL = ord("N")  # as against one that is taken to hold ones


def _fortran(library: str) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        function.fortran_library = library  # type: ignore[attr-defined]
        return function

    return declare


# The formatter would give each argument a line.
# fmt: off


@_fortran("blas")
def dgemm(
    op_a: Letter, op_b: Letter, m: int, n: int, k: int,
    alpha: float, a: Doubles, lda: int, b: Doubles, ldb: int, beta: float, c: Doubles, ldc: int,
) -> None:
    """C = alpha op(A) op(B) + beta C, where C is m x n"""
    primitive()


@_fortran("blas")
def dsymm(
    side: Letter, triangle: Letter, m: int, n: int,
    alpha: float, a: Doubles, lda: int, b: Doubles, ldb: int, beta: float, c: Doubles, ldc: int,
) -> None:
    """C = alpha A B + beta C, or with A on the right. A is symmetric."""
    primitive()


@_fortran("blas")
def dsyr2k(
    triangle: Letter, op: Letter, n: int, k: int,
    alpha: float, a: Doubles, lda: int, b: Doubles, ldb: int, beta: float, c: Doubles, ldc: int,
) -> None:
    """C = alpha (A B' + B A') + beta C, in one triangle"""
    primitive()


@_fortran("blas")
def dtrmm(
    side: Letter, triangle: Letter, op: Letter, diagonal: Letter, m: int, n: int,
    alpha: float, a: Doubles, lda: int, b: Doubles, ldb: int,
) -> None:
    """B = alpha op(A) B, or with A on the right. A is triangular."""
    primitive()


@_fortran("blas")
def dtrsm(
    side: Letter, triangle: Letter, op: Letter, diagonal: Letter, m: int, n: int,
    alpha: float, a: Doubles, lda: int, b: Doubles, ldb: int,
) -> None:
    """The same, with the inverse of op(A)."""
    primitive()


# fmt: on


@_fortran("lapack")
def dpotrf(triangle: Letter, n: int, a: Doubles, lda: int) -> int:
    """A triangle of A becomes its Cholesky factor. Nonzero if A is not positive definite."""
    return primitive()


@_fortran("lapack")
def dpotri(triangle: Letter, n: int, a: Doubles, lda: int) -> int:
    """A Cholesky factor becomes a triangle of the inverse of its matrix."""
    return primitive()


@_fortran("lapack")
def dtrtri(triangle: Letter, diagonal: Letter, n: int, a: Doubles, lda: int) -> int:
    """A triangle becomes its inverse. Nonzero if it has none."""
    return primitive()


@_fortran("lapack")
def dgetrf(m: int, n: int, a: Doubles, lda: int, pivots: Doubles) -> int:
    """A becomes L and U, with A = P L U. Nonzero if a pivot is 0. See `abi.fortran_int`."""
    return primitive()


@_fortran("lapack")
def dgetrs(
    op: Letter, n: int, count: int, lu: Doubles, lda: int, pivots: Doubles, b: Doubles, ldb: int
) -> int:
    """B = op(A)^-1 B"""
    return primitive()


@_fortran("lapack")
def dgetri(n: int, lu: Doubles, lda: int, pivots: Doubles, work: Doubles, work_size: int) -> int:
    """L and U become the inverse of A."""
    return primitive()
