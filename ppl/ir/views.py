"""Strided views: reads of base + (k - 1) * stride, where k is the symbol of a loop.

A view is a `gather` of cells or a `lookup` of data whose one index is that symbol. Its axis is as
long as the loop, so it is known to read those elements and no others.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.ir.algebra import linear_form
from ppl.ir.expr import Bounds, Content, Expr, address, node
from ppl.ir.maths import ONE, ZERO


def view(
    k: Expr, first: np.ndarray | int, stride: int, bounds: Bounds, table: Content | None
) -> Expr:
    """Of a table of data, or with none, of the cells."""
    axes = ((stride, int(k.high)),)
    return node("gather" if table is None else "lookup", (address(first), k), (axes, table), bounds)


def is_view(x: Expr) -> bool:
    if x.op not in ("gather", "lookup") or len(x.args) != 2:
        return False
    axes, _ = x.value
    ((_, size),) = axes
    _, index = x.args
    return index.op == "symbol" and index.high == size


def stride_of(x: Expr) -> int:
    axes, _ = x.value
    ((stride, _),) = axes
    return stride


def is_contiguous_view(x: Expr) -> bool:
    return is_view(x) and stride_of(x) == 1


class Strided(NamedTuple):
    """The addresses first + sum over the symbols of (symbol - 1) * step."""

    first: Any  # an address, or an array with one for each row
    steps: list[int]


def strided(x: Expr, symbols: Sequence[Expr]) -> Strided | None:
    """Of a read whose indices are linear in the symbols, and are sure to be in range."""
    if x.op not in ("gather", "lookup"):
        return None
    base, *indices = x.args
    axes, _ = x.value
    first = base.value
    steps = np.zeros(len(symbols), np.int64)
    for index, (stride, size) in zip(indices, axes):
        form = linear_form(index, lambda y: y in set(symbols))
        if form is None or not index.is_integer or index.low < 1 or index.high > size:
            return None
        slopes = [form.get(k, ZERO) for k in symbols]
        shift = form.get(ONE, ZERO)
        if not all(slope.is_data and not slope.varying for slope in slopes):
            return None
        if not shift.is_data or np.isnan(shift.value).any():
            return None
        first = first + stride * np.int64(shift.value + sum(s.value for s in slopes) - 1)
        steps += [stride * int(slope.value) for slope in slopes]
    return Strided(first, steps.tolist())


def as_view(x: Expr, k: Expr) -> Expr | None:
    place = strided(x, [k])
    if place is None:
        return None
    _, table = x.value
    (step,) = place.steps
    return view(k, place.first, step, x.bounds, table)


def window(
    source: np.ndarray, first: int, shape: Sequence[int], steps: Sequence[int]
) -> np.ndarray:
    """Such elements of a flat array, without a copy."""
    strides = [source.itemsize * step for step in steps]
    return np.lib.stride_tricks.as_strided(source[first:], shape, strides, writeable=False)
