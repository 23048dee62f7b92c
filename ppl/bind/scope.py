"""What names mean at one place in a program, and checks on the kind of a value."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from ppl.distributions.law import Distribution
from ppl.errors import ModelError
from ppl.ir.arrays import Array, Indices
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.ir.maths import equal
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree

Value = Expr | Array | Distribution | list[Distribution]
Binding = Callable[["Scope"], Value]  # gives the value on the rows of the scope that asks


@dataclass(frozen=True)
class Scope:
    """What names mean at one place in a program."""

    frame: Frame  # has a row for each iteration of the enclosing loops
    names: Mapping[str, Binding] = field(default_factory=dict)  # indices, locals, parameters
    outer: Callable[[tree.Name, Scope], Value | None] | None = None  # the model's own variables
    blanks: Callable[[tree.Name, Scope], Value | None] | None = None  # of its inputs, for `missing`

    def on(self, frame: Frame) -> Scope:
        return replace(self, frame=frame)

    def having(self, names: Mapping[str, Binding]) -> Scope:
        return replace(self, names={**self.names, **names})


def bound(value: Value, home: Frame) -> Binding:
    """The binding of a name to a value that was built on `home`."""
    return lambda scope: scope.frame.lift(value, home) if isinstance(value, Expr) else value


def on_rows_of(frame: Frame, value: Expr | Array) -> Expr | Array:
    """An array as one for each row of a frame, even if those rows all share it."""
    return Array(frame, value.sizes(frame), value.element) if isinstance(value, Array) else value


def flattened(value: Expr | Array, top: Frame) -> tuple[Frame, Expr, tuple[int, ...]]:
    """Of a value outside any loop: a frame with a row an element, the elements, and the shape."""
    if isinstance(value, Expr):
        return top, value, ()
    frame, elements = value.flat()
    return frame, elements, value.fixed_shape()


def describe(value: Any, frame: Frame, row: int = 0) -> str:
    """A value's kind and shape, as a message puts it."""
    if isinstance(value, list):
        return "a list of distributions"
    sizes = () if isinstance(value, Expr) else value.sizes(frame)
    shape = ", ".join(f"{size.column(max(frame.count, 1))[row]:.0f}" for size in sizes)
    if isinstance(value, Distribution):
        return f"a distribution of shape [{shape}]" if sizes else "a distribution of one number"
    return f"an array of shape [{shape}]" if sizes else "one number"


def numeric(value: Value, node: tree.Node) -> Expr | Array:
    if isinstance(value, Expr | Array):
        return value
    hint = "draw from it with `~`, as in x ~ Normal(0, 1), and then use x"
    raise ModelError(f"`{node.span.text}` is a distribution, not a number", node.span, hint=hint)


def numbers_only(value: Expr | Array, frame: Frame, node: tree.Node) -> Expr | Array:
    """The value, with each element that is read required not to be NaN."""
    subject = f"`{node.span.text}`"
    if isinstance(value, Expr):
        return frame.require_number(value, node.span, subject)

    def element(at: Frame, indices: Indices) -> Expr:
        return at.require_number(value.at(at, indices), node.span, subject)

    return Array(value.home, value.shape, element, value.name, axes=value.axes)


def scalar(value: Value, node: tree.Node, frame: Frame, hint: str | None = None) -> Expr:
    value = numeric(value, node)
    if isinstance(value, Expr):
        return value
    message = f"expected one number, but `{node.span.text}` is {describe(value, frame)}"
    raise ModelError(message, node.span, hint=hint)


def fixed(value: Expr, node: tree.Node, what: str, hint: str | None = None) -> Expr:
    """The value, which must not be random."""
    if not value.is_data:
        message = f"{what} must be fixed by data, but `{node.span.text}` is random"
        raise ModelError(message, node.span, hint=hint)
    return value


def match_shapes(frame: Frame, parts: Sequence[tuple[Any, tree.Node]], node: tree.Node) -> None:
    """Only a scalar broadcasts: all arrays must have one shape."""
    shaped = [
        (value, written)
        for value, written in parts
        if isinstance(value, Array | Distribution) and value.shape
    ]
    for value, written in shaped[1:]:
        first, first_written = shaped[0]
        differs = np.full(frame.count, len(first.shape) != len(value.shape))
        for a, b in zip(first.sizes(frame), value.sizes(frame)):
            differs |= equal(a, b).column(frame.count) == 0
        if frame.taken.is_data:
            differs &= frame.taken.value != 0
        if differs.any():
            row = int(np.argmax(differs))
            raise ModelError(
                f"shapes differ: `{first_written.span.text}` is {describe(first, frame, row)}, "
                f"but `{written.span.text}` is {describe(value, frame, row)}",
                node.span,
                frame.rows.describe(row),
                "only a single number broadcasts; index the arrays, or use @ for a matrix product",
            )
