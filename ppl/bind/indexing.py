"""Elements, rows, slices and gathers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl.errors import ModelError
from ppl.ir.arrays import Array, Indices, home_for
from ppl.ir.expr import Expr, data, position
from ppl.ir.frames import Frame, number
from ppl.ir.maths import ONE, clamp, is_whole
from ppl.syntax import tree


@dataclass(frozen=True)
class Subscript:
    node: tree.Expression
    value: Expr | Array | None  # None for `:`


def checked(frame: Frame, array: Array, axis: int, index: Expr, node: tree.Expression) -> Expr:
    """The index, once it is known or required to be in range."""
    sizes = array.sizes(frame)
    size, written = sizes[axis], node.span.text
    if index.low >= 1 and index.high <= size.low and index.is_integer:
        return index

    def message(value: float, *shape: float) -> str:
        if value == value and not float(value).is_integer():
            return f"index {number(value)} of `{array.name}` is not a whole number"
        if value < 1 and shape[axis] == 0:
            return f"index {number(value)} of `{array.name}` is below 1"
        ranges = ", ".join(f"1..{number(length)}" for length in shape)
        return f"index {number(value)} is outside {array.name}[{ranges}]"

    hint = None
    if not index.is_integer:
        hint = "round it, with round(...) or floor(...)"
    elif index.low == 0 and isinstance(node, tree.Name | tree.Index):
        hint = f"indices start at 1; write {written} + 1"
        hint += ", or declare the input with labels, as in `data x[N]: X`" * index.is_data
    elif index.low < 1:
        hint = "indices start at 1; start the loop later, or guard the first case with `if`"
    if index.op == "cell" and index.bounds == (0, 1, True) and frame.taken.equals(1):
        note = f"`{written}` is 0 or 1"
        raise ModelError(message(0, *(s.high for s in sizes)), node.span, [note], hint)
    inside = (index >= 1) & (index <= size) & is_whole(index)
    frame.require(inside, node.span, message, [index, *sizes], hint, nature="fatal")
    return clamp(index, ONE, size) if size.varying and index.is_data else index


def subscript(
    frame: Frame, array: Array, subscripts: Sequence[Subscript], node: tree.Index
) -> Expr | Array:
    if len(subscripts) > len(array.shape):
        has = f"{len(array.shape)} ind{'ex' if len(array.shape) == 1 else 'ices'}"
        raise ModelError(f"`{node.base.span.text}` takes {has}, not {len(subscripts)}", node.span)
    values = [s.value for s in subscripts] + [None] * (len(array.shape) - len(subscripts))
    for axis, value in enumerate(values):
        if isinstance(value, Expr):
            values[axis] = checked(frame, array, axis, value, subscripts[axis].node)
    if all(isinstance(value, Expr) for value in values):
        return array.at(frame, values)  # type: ignore[arg-type]
    home = home_for(frame, [array, *values])
    sizes = list(array.sizes(home))
    if array.row_lengths is not None and isinstance(values[0], Expr) and values[0].is_data:
        rows = position(values[0].value, len(array.row_lengths))
        sizes[1] = data(np.asarray(array.row_lengths[rows]))
    shape, axes = [], []
    for axis, value in enumerate(values):
        if value is None:
            shape.append(sizes[axis])
            axes.append(array.axes[axis] if array.axes else None)
        elif isinstance(value, Array):
            shape += value.sizes(home)
            axes += value.axes or [None] * len(value.shape)

    def element(at: Frame, indices: Indices) -> Expr:
        rest, inner = list(indices), []
        for axis, value in enumerate(values):
            if isinstance(value, Array):
                picked = value.at(at, [rest.pop(0) for _ in value.shape])
                inner.append(checked(at, array, axis, picked, subscripts[axis].node))
            else:
                inner.append(rest.pop(0) if value is None else at.lift(value, home))
        return array.at(at, inner)

    def simplex() -> bool:
        return values[-1] is None and array.simplex()

    return Array(home, tuple(shape), element, node.span.text, simplex, tuple(axes))
