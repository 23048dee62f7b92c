"""Which expressions reduce over the fitted cases, as opposed to one case or its history."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from ppl.bind.builtin_functions import is_reduction
from ppl.graph.symbol_table import indices_of
from ppl.syntax import tree
from ppl.workflow.predict.name_dependencies import (
    dependencies,
    transformed_outcomes,
    with_ancestors,
    with_descendants,
)
from ppl.workflow.predict.new_inputs import NewInputs
from ppl.workflow.predict.probability_shares import SCALINGS, shares_of_totals
from ppl.workflow.predict.program_axes import AxisStep, Dim, Loop
from ppl.workflow.predict.query_analysis import QueryAnalysis
from ppl.workflow.predict.syntax_edits import (
    base_of,
    conditions_around,
    expressions_of,
    is_call_of,
    operands,
)

ORDERS = ("<", "<=", ">", ">=")
_COMPARISONS = (*ORDERS, "==", "!=")


class AxisLevel(IntEnum):
    """A sum over a lower level, such as trials or groups, may lie within one case of a higher."""

    AS_FITTED = 0
    OTHER_CASES = 1
    ROWS = 2


class Clock(NamedTuple):
    """A column that puts the rows of a series in order, as `trial` in trial[k] < trial[i]."""

    name: str
    axis: Dim
    direction: int  # 1 if later rows have greater values, and -1 if they have smaller


class ReductionAnalysis:
    """Cases are rows, trials and groups: whatever a model treats alike, one by one."""

    def __init__(self, inputs: NewInputs, moving: set[Dim]) -> None:
        self.inputs = inputs
        self.shapes = inputs.shapes
        self.symbols = inputs.symbols
        self.moving = moving
        self.rows = self.shapes.following(inputs.first_axes)
        self.observed_axes = self.shapes.following(
            dim for name in inputs.outcomes for dim in self.shapes.dims(name)
        )
        self.graph = dependencies(self.symbols)
        self.redrawn = with_descendants(self.graph, inputs.fit.bound.observed)
        evidence = [*inputs.outcomes, *transformed_outcomes(self.graph)]
        self.feeding = with_ancestors(self.graph, evidence)
        self.shares = shares_of_totals(self.shapes)
        self.clocks = set(self._clocks())
        self.written = self._written()
        steps = list(filter(self._orders_cases, self.shapes.steps))
        self.stepped = {step.axis for step in steps}
        # A query such as `cumsum(y)` makes no series of the rows that it describes.
        self.feeding_parts = self._feeding_parts()
        self.series = {step.axis for step in steps if step.node in self.feeding_parts}
        self.queries = QueryAnalysis(self)

    def _orders_cases(self, step: AxisStep) -> bool:
        return step.over is None or self._is_over_cases(step.over)

    def _feeding_parts(self) -> set[tree.Node]:
        """Every part of the defaults, and of the statements that an outcome rests on."""
        roots = [item.default for item in self.symbols.inputs.values() if item.default]
        for entry in self.symbols.entries:
            if entry.target is not None and (entry.name or entry.target) in self.feeding:
                roots += expressions_of(entry)
        return {part for root in roots for part in self.shapes.parts(root)}

    def _written(self) -> set[Dim]:
        """The axes of the rows that statements define, as that of `k` in y[k] ~ Normal(x[k], 1)."""
        shapes = self.shapes
        written = set[Dim]()
        for entry in self.symbols.entries:
            if entry.target is None:
                continue
            dims = (dim for name in shapes.names_in(entry.target) for dim in shapes.dims(name))
            if not self.observed_axes.isdisjoint(dims):
                looped = shapes.ranges_of(shapes.loops_in(entry.target))
                written.update(*map(shapes.same, [*shapes.of[entry.target], *looped]))
        return written

    def _is_over_cases(self, over: tree.Expression) -> bool:
        """Whether a loop runs over cases, and not over such things as the knots of a spline."""
        cases = self.shapes.following(self.written) | self.moving
        return (
            not cases.isdisjoint(self.shapes.of[over])
            or not self.inputs.supplied.isdisjoint(self.shapes.columns_in(over))
            or any(self._is_over_cases(loop.over) for loop in self.shapes.loops_in(over))
        )

    def reduced_over_new(self, root: tree.Node) -> set[Dim]:
        """The axes that an expression reduces as they are in the new inputs."""
        reducing = (part for part in self.shapes.parts(root) if not self.is_held(part))
        return set().union(*map(self.reduced_axes, reducing))

    def summed_over_new(self, root: tree.Node) -> set[Dim]:
        """The same, less the totals of probabilities, which no count outside them goes with."""
        parts = (part for part in self.shapes.parts(root) if part not in self.shares)
        return set().union(*(self.reduced_axes(x) for x in parts if not self.is_held(x)))

    def reduced_axes(self, node: tree.Node) -> set[Dim]:
        """The axes that a reduction, a scaling or a product with @ runs over."""
        of = self.shapes.of
        if node not in of or node in self.shapes.meaning:
            return set()
        if isinstance(node, tree.Binary) and node.op == "@":
            return set(of[node.left][-1:])
        if not isinstance(node, tree.Call) or not (is_reduction(node) or node.name in SCALINGS):
            return set()
        return set(of[node.args[0]])

    def _level(self, dims: Iterable[Dim], moving: set[Dim]) -> AxisLevel:
        """The highest among some axes."""
        moved = moving.intersection(dims)
        if not moved:
            return AxisLevel.AS_FITTED
        return AxisLevel.ROWS if moved & self.rows else AxisLevel.OTHER_CASES

    def moving_for(self, node: tree.Node) -> set[Dim]:
        """Outcomes are drawn again, so they differ from the fit's even on the same rows."""
        is_redrawn = bool(self.shapes.names_in(node) & self.redrawn)
        moving = self.moving | self.observed_axes if is_redrawn else self.moving
        return moving - self.shapes.following(self.shares.get(node, ()))

    def is_held(self, node: tree.Node) -> bool:
        """Whether it reduces cases, and is neither within one case nor over its history."""
        if not self.reduced_axes(node) or node in self.queries.of_new_rows:
            return False
        shapes = self.shapes
        moving = self.moving_for(node)
        level = self._level(self.reduced_axes(node), moving)
        outer = shapes.loops_in(node)
        if is_call_of(node, *SCALINGS):  # over other axes, these share out a choice
            if level < AxisLevel.ROWS or outer:
                return False
        elif self._level(shapes.of[node], moving) >= level:  # type: ignore[index]
            return False
        if self.orderings(node) and not self._is_rank(node):
            return False
        parts = [part for part in shapes.parts(node) if part in shapes.of]
        return not any(
            self._belongs_to_case(part, outer, moving, level)
            or self._relates_places(part, outer, moving, level)
            for part in parts
        )

    def _belongs_to_case(
        self, node: tree.Node, outer: set[Loop], moving: set[Dim], level: AxisLevel
    ) -> bool:
        """Whether it belongs to the present case, as X[i, :] and 1..t do."""
        if isinstance(node, tree.Range):
            return bool(self.shapes.loops_in(node) & outer)
        if not isinstance(node, tree.Index):
            return False
        picked, others = (self._level(dims, moving) for dims in self.split(node, outer))
        return picked > level or (picked == level and others > AxisLevel.AS_FITTED)

    def split(self, node: tree.Index, outer: set[Loop]) -> tuple[list[Dim], list[Dim]]:
        """An array's axes: those at which an outer loop picks an element, and the others."""
        dims = self.shapes.of[base_of(node)]
        picks = zip(dims, indices_of(node))
        picked = [dim for dim, index in picks if self.shapes.loops_in(index) & outer]
        return picked, [dim for dim in dims if dim not in picked]

    def orderings(self, node: tree.Node) -> list[tree.Binary]:
        """A reduction's tests that order rows against the present one: trial[k] < trial[i]."""
        if not self.reduced_axes(node):
            return []
        parts = self.shapes.parts(node)
        tests = [part for part in parts if isinstance(part, tree.Binary) and part.op in ORDERS]
        return [test for test in tests if self._direction(test, node) and self._compared(test)]

    def _direction(self, test: tree.Binary, reduction: tree.Node) -> int:
        """1 if it picks values below the present row's, -1 if above, and 0 if it does neither."""
        outer = self.shapes.loops_in(reduction)
        left, right = (bool(self.shapes.loops_in(side) & outer) for side in test.children())
        return (right - left) * (1 if test.op in ("<", "<=") else -1)

    def _compared(self, test: tree.Binary) -> set[str]:
        """The variables that both sides read."""
        return self.shapes.names_in(test.left) & self.shapes.names_in(test.right)

    def _clocks(self) -> Iterator[Clock]:
        """A variable can read its own other rows only in sequence, so what picks them is time."""
        shapes = self.shapes
        for entry in self.symbols.entries:
            if entry.target is None:
                continue
            roots = (entry.value, *conditions_around(entry))
            defined = [entry.name] if entry.name else shapes.names_in(entry.target)
            for node in filter(self.orderings, (x for root in roots for x in shapes.parts(root))):
                if with_descendants(self.graph, defined).isdisjoint(shapes.names_in(node)):
                    continue
                along = set().union(*map(shapes.same, self._axes_of_rows(node)))
                for test in self.orderings(node):
                    for name in self._compared(test) - self.redrawn:
                        axes = along.intersection(shapes.dims(name))
                        yield from (Clock(name, x, self._direction(test, node)) for x in axes)

    def _axes_of_rows(self, reduction: tree.Node) -> set[Dim]:
        """Those that it runs along, before any filter shortens them."""
        clauses = (x for x in self.shapes.parts(reduction) if isinstance(x, tree.Clause))
        return self.reduced_axes(reduction).union(self.shapes.ranges_of(clauses))

    def _is_rank(self, node: tree.Node) -> bool:
        """Whether it only counts the rows on one side of the present one, by what is no clock.

        So do mean(x < x[i]) and sum(1 for k in 1..N if x[k] < x[i]).
        """
        shapes = self.shapes
        tests = self.orderings(node)
        if any(clock.name in self._compared(test) for clock in self.clocks for test in tests):
            return False
        if tests == [_term(node)]:  # perhaps among the rows that a filter picks
            return True
        within = {part for test in tests for part in shapes.parts(test)}
        others = (x for x in shapes.parts(node) if x not in within and x not in shapes.meaning)
        return not any(x in shapes.loop or (x in shapes.variables and shapes.of[x]) for x in others)

    def _relates_places(
        self, node: tree.Node, outer: set[Loop], moving: set[Dim], level: AxisLevel
    ) -> bool:
        """As `k < t` and `t - k` do, which mean nothing between a fitted row and a new one."""
        if not isinstance(node, tree.Binary) or node.op not in ("-", *_COMPARISONS):
            return False
        of = self.shapes.of
        places = self._places(node)
        present = self.shapes.ranges_of(places & outer)
        others = self.shapes.ranges_of(places - outer)
        return all(self._level(dims, moving) >= level for dims in (present, [*others, *of[node]]))

    def _places(self, node: tree.Expression) -> set[Loop]:
        """The loops whose index an expression counts from, as `t - 1` does."""
        node = self.shapes.meaning.get(node, node)
        if isinstance(node, tree.Binary):
            return set().union(*map(self._places, operands(node)))
        if isinstance(node, tree.Unary | tree.Call) and not is_reduction(node):
            return set().union(*map(self._places, node.children()))  # type: ignore[arg-type]
        return {self.shapes.loop[node]} if node in self.shapes.loop else set()

    def tests_a_place(self, node: tree.Node) -> bool:
        """As `t < T` and `t + 1 == T` do, but not `t > T / 2`."""
        if not isinstance(node, tree.Binary) or node.op not in _COMPARISONS:
            return False
        parts = [part for side in node.children() for part in self.shapes.parts(side)]
        is_offset = all(part.op in ("+", "-") for part in parts if isinstance(part, tree.Binary))
        sides = (self._places(node.left), self._places(node.right))
        return is_offset and any(sides)

    def picks_a_row(self, node: tree.Node) -> bool:
        """As the baselines `year[1]`, `x[[1, 3]]` and `mean(x[1..10])` do."""
        shapes = self.shapes
        if node in self.queries.of_new_rows:
            return False
        if isinstance(node, tree.Index):
            return self._picks(node) and not self._picks_new_rows(node)
        if not is_reduction(node) or shapes.loops_in(node):
            return False
        indexed = (part for part in shapes.parts(node) if isinstance(part, tree.Index))
        return any(self._picks(x) and isinstance(x.indices[0], tree.Range) for x in indexed)

    def _picks_new_rows(self, node: tree.Index) -> bool:
        """Whether it lists the rows that are predicted, or row numbers that the new data give."""
        shapes = self.shapes
        index = node.indices[0]
        numbers = set(shapes.columns_in(index)) - shapes.names_in(node.base)
        is_supplied = not self.inputs.supplied.isdisjoint(numbers)
        is_many = bool(shapes.of[index] or shapes.loops_in(index))
        return (is_many and is_supplied) or not self.written.isdisjoint(shapes.of[index])

    def _picks(self, node: tree.Index) -> bool:
        """Whether it reads fixed rows. In a series they are the new series' own start."""
        shapes = self.shapes
        if not shapes.of.get(node.base):
            return False
        first = shapes.of[node.base][0]
        rows = (self.moving & self.rows) - self.shares.get(node, set())
        is_series = not shapes.following([first]).isdisjoint(self.series)
        return first in rows and self.is_fixed(node.indices[0], rows) and not is_series

    def is_fixed(self, index: tree.Expression, rows: set[Dim]) -> bool:
        """Whether an index names particular rows, as `1` and `1..3` do, and not each in turn."""
        shapes = self.shapes
        return (
            not isinstance(index, tree.Everything)
            and rows.isdisjoint(shapes.of[index])
            and not any(self._is_over_cases(loop.over) for loop in shapes.loops_in(index))
        )


def _term(node: tree.Node) -> tree.Node:
    """What a reduction combines."""
    operand = next(node.children())
    return operand.element if isinstance(operand, tree.Comprehension) else operand
