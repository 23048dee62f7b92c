"""A `def` that is passed to a solver, with the further arguments that the solver passes on.

An argument that is data, and the same on every row, is built into the function. Any other becomes
parameters: cells that the solver fills for each row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.guards import drop_needless_number_checks
from ppl.bind.scope import Value, numeric
from ppl.errors import ModelError, counted
from ppl.ir.arrays import Array, constant, numbers_of, read
from ppl.ir.expr import UNBOUNDED, Bounds, Expr, cell, data
from ppl.ir.frames import Builder, Frame
from ppl.ir.maths import total, weigh
from ppl.ir.statements import ModelFunction, Table
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree

MAX_SEPARATE_OUTPUTS = 16  # each gets code of its own, which is quicker than a loop over so few

# The value of the body, on the top frame of a model of its own, given a value for each parameter.
Body = Callable[[Bound, Frame, Mapping[str, Expr | Array]], Value]


class FunctionVariable(NamedTuple):
    """An argument that the solver itself varies."""

    shape: tuple[int, ...] = ()
    bounds: Bounds = UNBOUNDED


class RowElements(NamedTuple):
    """A number or an array on each row of a frame, as one column of its elements."""

    elements: Expr  # row after row
    shape: tuple[int, ...]

    @classmethod
    def of(cls, value: Expr | Array, frame: Frame) -> RowElements:
        if isinstance(value, Expr):
            return cls(value, ())
        _, elements = value.flat(frame)
        return cls(elements, replace(value, shape=value.sizes(frame)).fixed_shape())

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Closed(NamedTuple):
    """A function, and the values of its parameters on each row of the call."""

    function: ModelFunction
    parameters: list[RowElements]
    shape: tuple[int, ...]  # of its value


def shape_in_words(shape: tuple[int, ...]) -> str:
    return f"an array of {' x '.join(map(str, shape))}" if shape else "one number"


@dataclass(frozen=True)
class FunctionArgument:
    definition: tree.Function
    call: tree.Call  # of the solver
    further: Sequence[Expr | Array]
    body: Body

    def close_between(
        self, frame: Frame, lower: Expr, upper: Expr, hint: str
    ) -> tuple[Closed, Bounds]:
        """As a function from one number to another, and the bounds of its argument.

        `hint` is for a function that gives an array.
        """
        between = (min(lower.low, upper.low), max(lower.high, upper.high), False)
        closed = self.close(frame, [FunctionVariable((), between)], "x")
        if closed.shape:
            message = f"`{self.definition.name}` must give one number for {self.call.name}"
            raise ModelError(message, self.call.span, hint=hint)
        return closed, between

    def close(self, frame: Frame, variables: Sequence[FunctionVariable], usage: str) -> Closed:
        """`usage` names the variables, as in "t, y"."""
        self._require_arity(len(variables), usage)
        model = Bound(Builder(origin=frame.builder.origin, is_within_solver=True))
        top = model.builder.root()
        cells = model.builder.cells
        names = self.definition.parameters

        values = {name: _in_new_cells(top, *x) for name, x in zip(names, variables)}
        variable_cells = range(1, cells.size)

        further = dict(zip(names[len(variables) :], self.further))
        passed: dict[str, RowElements] = {}
        for name, value in further.items():
            built_in = _as_constant(value, top)
            if built_in is None:
                passed[name] = RowElements.of(value, frame)
            else:
                values[name] = built_in
        # Unknowns go first, since only they have derivatives.
        in_order = sorted(passed, key=lambda name: passed[name].elements.is_data)
        for name in in_order:
            values[name] = _in_new_cells(top, passed[name].shape, passed[name].elements.bounds)
        parameter_cells = range(variable_cells.stop, cells.size)
        for name, value in further.items():
            values[name] = _named_like(value, values[name])

        value = numeric(self.body(model, top, values), self.definition.body)
        shape = value.fixed_shape() if isinstance(value, Array) else ()
        outputs, weights = (new_cells(top, math.prod(shape)) for _ in range(2))
        results, weighted_sum = _results(top, value, outputs, weights)
        drop_needless_number_checks(model)
        function = ModelFunction(
            self.definition.name,
            cells,
            variable_cells,
            parameter_cells,
            sum(x.size for x in passed.values() if not x.elements.is_data),
            outputs,
            weights,
            model.builder.definitions,
            list(dict.fromkeys(guard.table for guard in model.builder.guards)),
            results,
            weighted_sum,
        )
        return Closed(function, [passed[name] for name in in_order], shape)

    def _require_arity(self, variable_count: int, usage: str) -> None:
        name = self.definition.name
        parameters = self.definition.parameters
        given = variable_count + len(self.further)
        if len(parameters) != given:
            raise ModelError(
                f"`{name}` takes {counted(len(parameters), 'argument')}, "
                f"but {self.call.name} would give it {given}",
                self.call.span,
                [f"it is defined as {name}({', '.join(parameters)})"],
                f"{self.call.name} calls {name}({usage}, ...), and passes on its last arguments",
            )


def new_cells(top: Frame, count: int) -> range:
    first = top.builder.cells.reserve(count)
    return range(first, first + count)


def _in_new_cells(top: Frame, shape: tuple[int, ...], bounds: Bounds) -> Expr | Array:
    first = new_cells(top, math.prod(shape)).start
    if not shape:
        return cell(first, bounds)
    return Array(top, tuple(map(data, shape)), lambda at, index: read(first, shape, index, bounds))


def _as_constant(value: Expr | Array, top: Frame) -> Expr | Array | None:
    """The value within the function, if it is data and the same on every row."""
    if isinstance(value, Expr):
        return value if value.is_data and not value.varying else None
    numbers = numbers_of(value)
    return None if numbers is None else constant(top, numbers)


def _named_like(outer: Expr | Array, inner: Expr | Array) -> Expr | Array:
    """With the labels and the name that the argument has outside the function."""
    if isinstance(outer, Array) and isinstance(inner, Array):
        return replace(inner, name=outer.name, axes=outer.axes, row_lengths=outer.row_lengths)
    return inner


def _results(
    top: Frame, value: Expr | Array, outputs: range, weights: range
) -> tuple[list[Table], Table]:
    """The tables that write the outputs, and the one that sums them by their weights."""
    origin = top.builder.origin
    if isinstance(value, Array) and len(outputs) > MAX_SEPARATE_OUTPUTS:
        _, elements = value.flat(top)
        weighted = weigh(cell(np.array(weights)), elements)
        count = len(outputs)
        return [Table(count, elements, origin, np.array(outputs))], Table(count, weighted, origin)

    if isinstance(value, Expr):
        entries = [value]
    else:
        indices = np.ndindex(value.fixed_shape())
        entries = [value.at(top, [data(k + 1) for k in index]) for index in indices]
    results = [Table(1, x, origin, np.array([output])) for x, output in zip(entries, outputs)]
    weighted = total(weigh(cell(weight), x) for x, weight in zip(entries, weights))
    return results, Table(1, weighted, origin)
