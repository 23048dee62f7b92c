"""The left of a statement: which elements it speaks of."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ppl.bind.evaluator import Evaluator
from ppl.bind.indexing import Subscript, subscript
from ppl.bind.scope import Scope, Value, describe, fixed, match_shapes
from ppl.bind.stored import Stored
from ppl.distributions.law import Distribution
from ppl.errors import ModelError
from ppl.graph.symbol_table import indices_of
from ppl.ir.arrays import Array, Indices, span_out, strides
from ppl.ir.consecutive import as_type, selected, where_true
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import total
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree
from ppl.variables import Axis

MAX_EXTENT = 2.0**62  # an infinite index must become an integer, to be refused as too large


@dataclass(frozen=True)
class Placed:
    """A frame with a row for each element of a target."""

    frame: Frame
    indices: list[Expr]  # into the value on the right
    offsets: np.ndarray  # into the variable

    def subset(self, mask: np.ndarray) -> Placed:
        if mask.all():
            return self
        rows = where_true(mask)
        child = self.frame.subset(rows)
        indices = [child.lift(index, self.frame) for index in self.indices]
        return Placed(child, indices, selected(self.offsets, rows))


class Target:
    """`x`, `x[i]` or `x[2..T, :]`, on every iteration of the loops around its statement."""

    def __init__(
        self,
        node: tree.Expression,
        scope: Scope,
        evaluator: Evaluator,
        subscripts: list[Subscript] | None = None,
    ) -> None:
        self.node = node
        self.scope = scope
        self.frame = scope.frame
        self.evaluator = evaluator
        self.subscripts = subscripts or evaluator.subscripts(indices_of(node), scope)
        self.extents = [_highest_index(subscript, self.frame) for subscript in self.subscripts]

    def axes(self, value: Value | None, named: Sequence[Axis | None]) -> list[Axis]:
        """The least axes that hold these elements, given the value on the right if it is known.

        `named` gives a name and labels, or None, for each index.
        """
        sizes = value.sizes(self.frame) if isinstance(value, Array | Distribution) else ()
        value_names = getattr(value, "axes", ()) or [None] * len(sizes)
        of_value = iter([_resized(x, int(size.high)) for size, x in zip(sizes, value_names)])
        axes = []
        for index, extent, axis in zip(self.subscripts, self.extents, named):
            if index.value is None:  # `:` is as long as the value
                axes.append(next(of_value, Axis(0)))
                continue
            if isinstance(index.value, Array):  # a range uses up one of the value's axes
                next(of_value, None)
            axes.append(_resized(axis, extent))
        return [*axes, *of_value]

    def view(
        self, stored: Stored, element: Callable[[Frame, Indices], Expr] | None = None
    ) -> Expr | Array:
        """The variable's offsets (or what `element` reads) as the target selects them."""

        def offset(at: Frame, indices: Indices) -> Expr:
            return total((i - 1) * stride for i, stride in zip(indices, strides(stored.shape)))

        array = self._whole(stored, element or offset)
        if not isinstance(self.node, tree.Index):
            return array if array.shape else array.at(self.frame, ())
        if not array.shape:
            raise ModelError(f"`{stored.name}` is one number, so it takes no index", self.node.span)
        return subscript(self.frame, array, self._labelled(stored.axes), self.node)

    def _whole(self, stored: Stored, element: Callable[[Frame, Indices], Expr]) -> Array:
        """The variable, before any index is put on it."""
        shape = tuple(map(data, stored.shape))
        return Array(self.frame.top, shape, element, stored.name, row_lengths=stored.row_lengths)

    def _labelled(self, axes: Sequence[Axis]) -> list[Subscript]:
        """The indices. Where the axes have labels, those say what a number means."""
        if not any(axis.labels for axis in axes):
            return self.subscripts
        assert isinstance(self.node, tree.Index)
        return self.evaluator.subscripts(indices_of(self.node), self.scope, axes, self.node.base)

    def require_fit(self, stored: Stored, value: Value, written: tree.Node) -> None:
        """The right side must be one number, or have the shape of the left."""
        if getattr(value, "shape", ()):
            view = self.view(stored)
            if not _is_validly_longer(view, value):
                require_same_shape(self.frame, view, self.node, value, written)

    def place(self, stored: Stored) -> Placed:
        """The elements that it selects."""
        frame = self.frame
        view = self.view(stored)
        if isinstance(view, Expr):
            return Placed(frame, [], as_type(view.column(frame.count), np.int64))
        child, indices = span_out(frame, view.sizes(frame))
        offsets = view.at(child, indices).column(child.count) if child.count else np.empty(0)
        return Placed(child, indices, as_type(offsets, np.int64))


def _is_validly_longer(left: Expr | Array, right: Value) -> bool:
    if not (isinstance(right, Distribution) and right.may_be_longer and isinstance(left, Array)):
        return False
    return len(left.shape) == 1 and left.shape[0].low >= right.shape[0].high


def _highest_index(subscript: Subscript, frame: Frame) -> int:
    if subscript.value is None:
        return 0
    index = subscript.value
    if isinstance(index, Array):
        # Of a caller's `1..t` for each t, an inner model binds only the longest.
        _, index = index.flat(frame if 0 < frame.count < index.home.count else None)
    hint = "define every element in a loop, and choose with `if` on the right"
    highest = fixed(index, subscript.node, "an index on the left", hint).high
    return int(np.clip(np.nan_to_num(highest), 0, MAX_EXTENT))


def _resized(axis: Axis | None, size: int) -> Axis:
    return Axis(size) if axis is None else Axis(size, axis.name, axis.labels)


def require_same_shape(
    frame: Frame, left: Expr | Array, target: tree.Node, right: Value, written: tree.Node
) -> None:
    if isinstance(left, Expr) and isinstance(right, Array | Distribution) and right.shape:
        message = (
            f"`{target.span.text}` is one number, but the right side is {describe(right, frame)}"
        )
        raise ModelError(message, written.span, hint="index the arrays on the right too")
    match_shapes(frame, [(left, target), (right, written)], written)
