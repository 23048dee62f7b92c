"""What a built-in function is, and what it is given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ppl.bind.scope import describe, match_shapes, numbers_only, numeric, scalar
from ppl.bind.ties import Ties
from ppl.errors import ModelError
from ppl.ir.arrays import Array, mapped
from ppl.ir.checks import Wording, actual_value
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.ir.maths import is_integer_valued
from ppl.ir.rounding import whole_if_near
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree


@dataclass(frozen=True)
class Invocation:
    """One call, with its arguments evaluated."""

    frame: Frame
    node: tree.Call
    args: list[Any]
    ties: Ties

    def array(self, position: int = 0, rank: int | None = None) -> Array:
        """An argument that must be an array, of this rank if one is given."""
        value = self.args[position]
        if isinstance(value, Array) and rank in (None, len(value.shape)):
            return value
        span = self.node.args[position].span
        wanted = {None: "an array", 1: "a vector", 2: "a matrix"}[rank]
        given = f"`{span.text}` is {describe(value, self.frame)}"
        raise ModelError(f"{self.node.name} takes {wanted}, but {given}", span)

    def number(self, position: int) -> Expr:
        """An argument that must be one number."""
        return scalar(self.args[position], self.node.args[position], self.frame)

    def length(self, position: int) -> Expr:
        """An argument that must be a count, fixed by data."""
        written = self.node.args[position]
        value = whole_if_near(self.number(position))
        if not value.is_data:
            raise ModelError(f"the size in {self.node.name} must be fixed by data", written.span)
        self.frame.require(
            (value >= 0) & is_integer_valued(value),
            written.span,
            Wording.but("a size must be a whole number", actual_value),
            [value],
        )
        return value


@dataclass(frozen=True)
class Builtin:
    """A built-in function: how to apply it, and what the binder must know of it."""

    apply: Callable[[Invocation], Any]
    min_args: int = 1
    max_args: int | None = None  # if it may take more
    reduces: bool = False  # does it take a whole array to one number?
    identity: float | None = None  # of a reduction: what stands for a term that a filter drops
    op: str | None = None  # of a reduction that combines its terms by one operation
    needs_values: bool = False  # of a reduction: is an empty array an error?
    boolean: bool = False
    is_routine: bool = False  # has it no formula, however small its arguments are?

    @property
    def arities(self) -> range:
        return range(self.min_args, (self.max_args or self.min_args) + 1)


def elementwise(formula: Callable[..., Expr], count: int = 1, hides_nan: bool = False) -> Builtin:
    """A formula of `count` numbers, applied to arrays element by element.

    One that `hides_nan` gives an integer whatever it is given, so its arguments are checked.
    """

    def apply(call: Invocation) -> Any:
        parts = [(numeric(value, node), node) for value, node in zip(call.args, call.node.args)]
        match_shapes(call.frame, parts, call.node)
        args = call.args
        if hides_nan:
            args = [numbers_only(value, call.frame, node) for value, node in parts]
        return mapped(formula, call.frame, args)

    return Builtin(apply, count)
