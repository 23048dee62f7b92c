"""The left of a statement: which elements it speaks of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ppl.bind.evaluator import Evaluator
from ppl.bind.indexing import Subscript, subscript
from ppl.bind.scope import Scope, Value, describe, fixed, match_shapes
from ppl.bind.stored import Stored
from ppl.distributions.law import Distribution
from ppl.errors import ModelError
from ppl.graph.symbol_table import indices_of
from ppl.ir.arrays import Array, Indices, span_out, strides
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import total
from ppl.syntax import tree
from ppl.variables import Axis


@dataclass(frozen=True)
class Placed:
    """A frame with a row for each element of a target."""

    frame: Frame
    indices: list[Expr]  # into the value on the right
    offsets: np.ndarray  # into the variable

    def subset(self, mask: np.ndarray) -> Placed:
        if mask.all():
            return self
        child = self.frame.subset(np.flatnonzero(mask))
        return Placed(child, [child.lift(i, self.frame) for i in self.indices], self.offsets[mask])


class Target:
    def __init__(self, node: tree.Expression, scope: Scope, evaluator: Evaluator) -> None:
        self.node, self.frame, self.scope, self.evaluator = node, scope.frame, scope, evaluator
        self.subscripts: list[Subscript] = evaluator.subscripts(indices_of(node), scope)
        self.extents: list[int] = []
        for item in self.subscripts:
            index = item.value.flat()[1] if isinstance(item.value, Array) else item.value
            hint = "define every element in a loop, and choose with `if` on the right"
            highest = (
                0 if index is None else fixed(index, item.node, "an index on the left", hint).high
            )
            self.extents.append(int(np.clip(np.nan_to_num(highest), 0, 2.0**62)))

    def axes(self, value: Value | None, labelled: Sequence[Axis | None]) -> list[Axis]:
        """The least axes that hold these elements, given the value on the right if it is known."""
        sizes = value.sizes(self.frame) if isinstance(value, Array | Distribution) else ()
        names = getattr(value, "axes", ()) or [None] * len(sizes)
        rest = [Axis(int(s.high), *((a.name, a.labels) if a else ())) for s, a in zip(sizes, names)]
        axes = []
        for item, extent, named in zip(self.subscripts, self.extents, labelled):
            taken = rest.pop(0) if rest and not isinstance(item.value, Expr) else Axis(0)
            own = Axis(extent, *((named.name, named.labels) if named else ()))
            axes.append(taken if item.value is None else own)
        return axes + rest

    def view(
        self, stored: Stored, element: Callable[[Frame, Indices], Expr] | None = None
    ) -> Expr | Array:
        """The variable's offsets (or what `element` reads) as the target selects them."""

        def offset(at: Frame, indices: Indices) -> Expr:
            return total((i - 1) * stride for i, stride in zip(indices, strides(stored.shape)))

        shape = tuple(map(data, stored.shape))
        whole = Array(self.frame.top, shape, element or offset, stored.name)
        whole.row_lengths = stored.row_lengths
        if not isinstance(self.node, tree.Index):
            return whole if shape else whole.at(self.frame, ())
        if not shape:
            raise ModelError(f"`{stored.name}` is one number, so it takes no index", self.node.span)
        subscripts = self.subscripts
        if any(axis.labels for axis in stored.axes):  # they say what a number in an index means
            nodes = indices_of(self.node)
            subscripts = self.evaluator.subscripts(nodes, self.scope, stored.axes, self.node.base)
        return subscript(self.frame, whole, subscripts, self.node)

    def require_fit(self, stored: Stored, value: Value, written: tree.Node) -> None:
        if getattr(value, "shape", ()):
            require_same_shape(self.frame, self.view(stored), self.node, value, written)

    def place(self, stored: Stored) -> Placed:
        frame, view = self.frame, self.view(stored)
        if isinstance(view, Expr):
            return Placed(frame, [], view.column(frame.count).astype(np.int64))
        child, indices = span_out(frame, view.sizes(frame))
        offsets = view.at(child, indices).column(child.count) if child.count else np.empty(0)
        return Placed(child, indices, offsets.astype(np.int64))


def require_same_shape(
    frame: Frame, left: Expr | Array, target: tree.Node, right: Value, written: tree.Node
) -> None:
    if isinstance(left, Expr) and isinstance(right, Array | Distribution) and right.shape:
        message = (
            f"`{target.span.text}` is one number, but the right side is {describe(right, frame)}"
        )
        raise ModelError(message, written.span, hint="index the arrays on the right too")
    match_shapes(frame, [(left, target), (right, written)], written)
