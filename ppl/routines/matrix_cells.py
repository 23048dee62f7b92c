"""The arguments of a routine on a dense matrix, and loops over one. Matrices are stored by rows."""

from __future__ import annotations

from ppl.routines.abi import Doubles, at
from ppl.routines.structs import Struct
from ppl.routines.vectors import add_multiple, copy


class MatrixCells(Struct):
    """Where the parts of one call lie: the first cell of each."""

    matrix: int  # n x n
    vectors: int  # `count` of length n, end to end
    result: int
    sign: int  # one cell, in which some routines say how their factorisation went
    kept: int  # what a routine leaves for its adjoint, which may use it up
    scratch: int  # shared by all rows
    n: int
    count: int
    lower: bool  # is the matrix lower triangular? Only an inverse asks


def fill(to: Doubles, value: float, count: int) -> None:
    for k in range(count):
        to[k] = value


def is_unused(adjoint: Doubles, count: int) -> bool:
    """Whether no gradient has reached a result. It may then hold NaN, which BLAS would spread."""
    for k in range(count):  # noqa: SIM110, since Numba has no generators
        if adjoint[k] != 0:
            return False
    return True


def fill_lower(to: Doubles, value: float, n: int) -> None:
    for i in range(n):
        fill(at(to, i * n), value, i + 1)


def copy_lower(to: Doubles, source: Doubles, n: int) -> None:
    for i in range(n):
        copy(at(to, i * n), at(source, i * n), i + 1)


def add_lower(to: Doubles, source: Doubles, n: int) -> None:
    for i in range(n):
        add_multiple(at(to, i * n), at(source, i * n), 1.0, i + 1)
