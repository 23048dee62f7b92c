"""Elements, rows, slices and gathers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.errors import ModelError
from ppl.ir.arrays import Array, Indices, home_for
from ppl.ir.checks import Nature, Wording, number
from ppl.ir.expr import Expr, data, position
from ppl.ir.frames import Frame
from ppl.ir.loop_ranges import stays_within
from ppl.ir.maths import ONE, clamp, is_integer_valued
from ppl.ir.rounding import whole_if_near
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree
from ppl.variables import Axis


@dataclass(frozen=True)
class Subscript:
    """One index between brackets, as written and as evaluated."""

    node: tree.Expression
    value: Expr | Array | None  # None for `:`


def checked(frame: Frame, array: Array, axis: int, index: Expr, node: tree.Expression) -> Expr:
    """The index, once it is known or required to be in range."""
    sizes = array.sizes(frame)
    size = sizes[axis]
    if index.low >= 1 and index.high <= size.low and index.is_integer:
        return index
    if stays_within(frame, index, size):
        return index
    index = whole_if_near(index)

    def message(value: float, *shape: float) -> str:
        if not np.isnan(value) and not float(value).is_integer():
            return f"index {number(value)} of `{array.name}` is not a whole number"
        if value < 1 and shape[axis] == 0:
            return f"index {number(value)} of `{array.name}` is below 1"
        ranges = ", ".join(f"1..{number(length)}" for length in shape)
        return f"index {number(value)} is outside {array.name}[{ranges}]"

    hint = _index_hint(index, node)
    is_binary_unknown = index.op == "cell" and index.bounds == (0, 1, True)
    if is_binary_unknown and frame.taken.equals(1):  # the commonest mistake needs no draws
        note = f"`{node.span.text}` is 0 or 1"
        raise ModelError(message(0, *(each.high for each in sizes)), node.span, [note], hint)
    inside = (index >= 1) & (index <= size) & is_integer_valued(index)
    wording = Wording(f"an index of `{array.name}` must be a whole number in its range", message)
    frame.require(inside, node.span, wording, [index, *sizes], hint, nature=Nature.FATAL)
    # On a row whose branch is not taken, it must still not run into a neighbour's elements.
    return clamp(index, ONE, size) if size.varying and index.is_data else index


def _index_hint(index: Expr, node: tree.Expression) -> str | None:
    if not index.is_integer:
        return "round it, with round(...) or floor(...)"
    if index.low == 0 and isinstance(node, tree.Name | tree.Index):
        hint = f"indices start at 1; write {node.span.text} + 1"
        if index.is_data:
            hint += ", or declare the input with labels, as in `data x[N]: X`"
        return hint
    if index.low < 1:
        return "indices start at 1; start the loop later, or guard the first case with `if`"
    return None


def subscript(
    frame: Frame, array: Array, subscripts: Sequence[Subscript], node: tree.Index
) -> Expr | Array:
    """A number drops its axis, `:` or no index keeps it, and an array puts its own axes there."""
    rank = len(array.shape)
    if len(subscripts) > rank:
        takes = "1 index" if rank == 1 else f"{rank} indices"
        raise ModelError(f"`{node.base.span.text}` takes {takes}, not {len(subscripts)}", node.span)
    picks = [item.value for item in subscripts] + [None] * (rank - len(subscripts))
    for axis, pick in enumerate(picks):
        if isinstance(pick, Expr):
            picks[axis] = checked(frame, array, axis, pick, subscripts[axis].node)
    numbers = [pick for pick in picks if isinstance(pick, Expr)]
    if len(numbers) == rank:
        return array.at(frame, numbers)
    home = home_for(frame, [array, *picks])
    shape, axes = _shape_of_slice(home, array, picks)

    def element(at: Frame, indices: Indices) -> Expr:
        unused = iter(indices)
        into_array = []
        for axis, pick in enumerate(picks):
            if pick is None:
                into_array.append(next(unused))
            elif isinstance(pick, Expr):
                into_array.append(at.lift(pick, home))
            else:
                index = pick.at(at, [next(unused) for _ in pick.shape])
                into_array.append(checked(at, array, axis, index, subscripts[axis].node))
        return array.at(at, into_array)

    def is_simplex() -> bool:
        return picks[-1] is None and array.simplex()

    return Array(home, shape, element, node.span.text, is_simplex, axes)


def _shape_of_slice(
    home: Frame, array: Array, picks: Sequence[Expr | Array | None]
) -> tuple[tuple[Expr, ...], tuple[Axis | None, ...]]:
    sizes = list(array.sizes(home))
    row = picks[0]
    if array.row_lengths is not None and isinstance(row, Expr) and row.is_data:  # it is ragged
        rows = position(row.value, len(array.row_lengths))
        sizes[1] = data(np.asarray(array.row_lengths[rows]))
    shape: list[Expr] = []
    axes: list[Axis | None] = []
    for axis, pick in enumerate(picks):
        if pick is None:
            shape.append(sizes[axis])
            axes.append(array.axes[axis] if array.axes else None)
        elif isinstance(pick, Array):
            shape += pick.sizes(home)
            axes += pick.axes or [None] * len(pick.shape)
    return tuple(shape), tuple(axes)
