"""The code of a whole matrix product: calls to BLAS's dgemm.

For C = A B the adjoints are dA += dC B' and dB += A' dC (Giles 2008, section 2.2.2).

Elements of C in a branch that is not taken have a zero adjoint, and may be NaN. BLAS would spread
that over the gradient, so where C is not finite the adjoints go by the table's own loops.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.ir.dense_products import DenseMatrix, DenseProduct
from ppl.ir.statements import Table
from ppl.native.blas import scipy_symbol
from ppl.native.llvm_writer import Writer
from ppl.native.table_code import KernelPass, TableCode


class _Placed(NamedTuple):
    memory: str  # the pointer from which the matrix's addresses count
    matrix: DenseMatrix

    def transposed(self) -> _Placed:
        return _Placed(self.memory, self.matrix.transposed())


def write_product(kernel_pass: KernelPass, table: Table, product: DenseProduct) -> None:
    w = kernel_pass.writer
    a, b, c = (
        _Placed(w.state if matrix.table is None else w.argument(matrix.table.array), matrix)
        for matrix in product
    )
    if not kernel_pass.backward:
        _multiply(w, a, b, c, adds=False)
        return

    def is_active(matrix: DenseMatrix) -> bool:
        active_cells = kernel_pass.active_cells
        assert active_cells is not None
        return matrix.table is None and bool(matrix.values(active_cells).any())

    d_a, d_b, d_c = (_Placed(w.adjoint, matrix) for matrix in product)
    is_finite = _is_finite(w, c)  # then so are A and B
    with w.only_if(is_finite):
        if is_active(product.left):
            _multiply(w, d_c, b.transposed(), d_a, adds=True)
        if is_active(product.right):
            _multiply(w, a.transposed(), d_c, d_b, adds=True)
    with w.only_if(w.mask_op("xor", is_finite, w.true())):
        TableCode(kernel_pass, table).all_runs()


def _by_pointer(w: Writer, number: float, kind: str) -> str:
    word = np.zeros(1, np.int64)
    word.view(kind)[0] = number
    return w.argument(word)


def _is_finite(w: Writer, x: _Placed) -> str:
    """Whether the absolute values of a matrix in consecutive cells have a finite sum."""
    count = _by_pointer(w, x.matrix.rows * x.matrix.columns, "int32")
    pointers = [count, w.offset(x.memory, w.argument(x.matrix.first)), _by_pointer(w, 1, "int32")]
    total = w.call(scipy_symbol("blas", "dasum"), [("ptr", pointer) for pointer in pointers])
    return w.compare("olt", total, w.double(math.inf))


def _multiply(w: Writer, a: _Placed, b: _Placed, c: _Placed, adds: bool) -> None:
    """C = A B, or C += A B."""
    if c.matrix.is_by_rows:  # BLAS writes by columns, and C' = B' A'
        a, b, c = b.transposed(), a.transposed(), c.transposed()

    by_pointer = partial(_by_pointer, w)

    def transposition(x: _Placed) -> str:
        return by_pointer(ord("T" if x.matrix.is_by_rows else "N"), "uint8")

    def start_and_leading_step(x: _Placed) -> list[str]:
        step = max(x.matrix.row_step, x.matrix.column_step)
        return [w.offset(x.memory, w.argument(x.matrix.first)), by_pointer(step, "int32")]

    sizes = (c.matrix.rows, c.matrix.columns, a.matrix.columns)
    pointers = [
        transposition(a),
        transposition(b),
        *(by_pointer(size, "int32") for size in sizes),
        by_pointer(1.0, "float64"),  # alpha
        *start_and_leading_step(a),
        *start_and_leading_step(b),
        by_pointer(float(adds), "float64"),  # beta
        *start_and_leading_step(c),
    ]
    w.call_procedure(scipy_symbol("blas", "dgemm"), [("ptr", pointer) for pointer in pointers])
