"""Products of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ppl.ir.arrays import (
    Array,
    Indices,
    constant,
    home_for,
    in_block,
    numbers_of,
    span_out,
    stored_element,
)
from ppl.ir.dense_products import MIN_SIDE
from ppl.ir.expr import UNBOUNDED, Bounds, Content, Expr
from ppl.ir.frames import Frame
from ppl.ir.reductions import over, suits_a_tree
from ppl.ir.sum_loops import looped
from ppl.ir.symbolic_terms import MIN_SYMBOLIC_TERMS, SymbolicTerms, Term

MIN_SHARE_READ = 0.25  # of a product's elements, for all of them to be computed together


def transpose(matrix: Array) -> Array:
    return Array(matrix.home, matrix.shape[::-1], lambda at, index: matrix.at(at, index[::-1]))


def _block_like(
    like: Array, first: np.ndarray, bounds: Bounds = UNBOUNDED, table: Content | None = None
) -> Array:
    block = in_block(like.home, like.fixed_shape(), first, bounds, table)
    assert isinstance(block, Array)
    return block


def materialised(array: Array) -> Array:
    """The same array with its elements computed once, for when each is read many times."""
    if array.home.builder.needs_formulas or any(size.varying for size in array.shape):
        return array
    if stored_element(array) is not None:
        return array
    child, values = array.flat()
    if not values.args:
        return array
    size = math.prod(array.fixed_shape())
    return _block_like(array, child.store(values)[::size])


def matmul(frame: Frame, left: Array, right: Array) -> Array | Expr:
    """left @ right, of vectors or matrices."""
    if (numbers := _product_of_data(left, right)) is not None:
        return constant(frame, numbers)
    # Each element of one factor is read once for each row or column of the other.
    if len(right.shape) == 2:
        left = materialised(left)
    if len(left.shape) > 1:
        right = materialised(right)
    product = _Product(home_for(frame, [left, right]), left, right)
    if not product.shape:
        return frame.lift(product.element(product.home, ()), product.home)
    return Array(product.home, product.shape, product.element)


def _product_of_data(left: Array, right: Array) -> np.ndarray | None:
    """Of two matrices, or of a vector and a matrix that is a whole table. Any other product stays
    lazy, since a row that is never read may have gaps."""
    matrices = [factor for factor in (left, right) if len(factor.shape) == 2]
    if not matrices or (len(matrices) == 1 and not _is_table(*matrices)):
        return None
    b = numbers_of(right)
    a = None if b is None else numbers_of(left)
    with np.errstate(all="ignore"):
        return None if a is None or b is None else a @ b


def _is_table(array: Array) -> bool:
    stored = stored_element(array)
    return stored is not None and stored[0].op == "lookup"


class _Product:
    """An element is a sum of its own, unless many elements of a large matrix are asked for."""

    def __init__(self, home: Frame, left: Array, right: Array) -> None:
        self.home = home
        self.left = left
        self.right = right
        self.shape = (*left.sizes(home)[:-1], *right.sizes(home)[1:])
        self._built: dict[Any, Any] = {}

    def element(self, at: Frame, indices: Indices) -> Expr:
        if self._built or self._is_mostly_read(at):
            whole = at.builder.cached(self._built, "whole", self._whole)
            if whole is not None:
                return whole.at(at, indices)
        return over("add", at, self.left.sizes(at)[-1], _term(self.left, self.right, at, indices))

    def _is_mostly_read(self, at: Frame) -> bool:
        if self.home.count != 1 or len(self.shape) != 2 or at.builder.needs_formulas:
            return False
        rows, columns = (size.value for size in self.shape)
        term_count = rows * columns * self.right.shape[0].high
        is_large = min(rows, columns) >= MIN_SIDE and term_count >= MIN_SYMBOLIC_TERMS
        return is_large and at.count >= MIN_SHARE_READ * rows * columns

    def _whole(self) -> Array | None:
        """As one table of loops, in the form that `dense_products` looks for."""
        grid, indices = span_out(self.home, self.shape)
        term = _term(_tabulated(self.left), _tabulated(self.right), grid, indices)
        terms = SymbolicTerms.of(grid, self.right.sizes(grid)[0], term)
        if terms is None or suits_a_tree(terms) or grid.builder.recurrent:
            return None
        values = looped(terms)
        if values is None or values.op != "cell":
            return None
        like = Array(self.home, self.shape, self.element)
        return _block_like(like, values.value[:1], values.bounds)


def _term(left: Array, right: Array, at: Frame, indices: Indices) -> Term:
    """left[i, k] * right[k, j]"""
    left_axes = len(left.shape) - 1  # of the result's axes, how many come from the left

    def term(child: Frame, k: Expr) -> Expr:
        lifted = [child.lift(index, at) for index in indices]
        i, j = lifted[:left_axes], lifted[left_axes:]
        return left.at(child, [*i, k]) * right.at(child, [k, *j])

    return term


def _tabulated(matrix: Array) -> Array:
    """Data as a table, whatever formula or selection gave them."""
    values = None if stored_element(matrix) else numbers_of(matrix)
    return matrix if values is None else constant(matrix.home, values)


def gram(factor: Array) -> Array:
    """L L'"""
    stored = materialised(factor)
    result = matmul(factor.home, stored, transpose(stored))
    assert isinstance(result, Array)
    return result
