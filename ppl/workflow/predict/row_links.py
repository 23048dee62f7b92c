"""Ways in which a program means one row to read others, which the checks on new rows allow for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import networkx as nx

from ppl.bind.builtin_solvers import is_solver_call
from ppl.graph.symbol_table import Entry
from ppl.syntax import tree
from ppl.workflow.predict.name_dependencies import with_ancestors, with_descendants
from ppl.workflow.predict.program_axes import CORRELATED, VECTOR_FAMILIES, Dim
from ppl.workflow.predict.reduction_analysis import Clock, ReductionAnalysis
from ppl.workflow.predict.syntax_edits import conditions_around, is_call_of


class RowLinks:
    def __init__(self, reducing: ReductionAnalysis) -> None:
        self.reducing = reducing
        self.shapes = reducing.shapes
        self.symbols = reducing.symbols

    def tests_the_end(self, axis: Dim) -> bool:
        """Whether the last row is told from the others, as by `t < T`."""
        counts = self.shapes.following([axis])
        for _, part in self._parts():
            is_test = isinstance(part, tree.Binary) and self.reducing.tests_a_place(part)
            if is_test and not self.shapes.of[part] and self.shapes.names_in(part) & counts:  # type: ignore[index]
                return True
        return False

    def has_history(self, axis: Dim) -> bool:
        """Whether a row is meant to read others: by a lag, a sum, or a column of row numbers."""
        shapes = self.shapes
        along = self.shapes.following([axis])
        reduced_axes = (
            self.reducing.reduced_over_new(e.value)
            for e in self.symbols.entries
            if e.name not in self.reducing.queries.summaries
        )
        linked = self.reducing.stepped.union(*reduced_axes)
        for _, part in self._parts():
            if isinstance(part, tree.Range):
                linked.update(shapes.ranges_of(shapes.loops_in(part)))
            elif isinstance(part, tree.Index) and part in shapes.of:
                picks = zip(shapes.of[part.base], part.indices)
                linked.update(dim for dim, index in picks if self._is_another_row(index, along))
        return not along.isdisjoint(linked)

    def is_taken_whole(self, axis: Dim) -> bool:
        """Whether each row reduces this further axis, or draws a vector along it."""
        summaries = self.reducing.queries.summaries
        consumed: set[Dim] = set()
        for entry, part in self._parts():
            if is_call_of(part, *VECTOR_FAMILIES):
                consumed.update(self.shapes.of.get(part, ()))
            elif entry.name not in summaries and not self.reducing.is_held(part):
                consumed |= self.reducing.reduced_axes(part)
        return not consumed.isdisjoint(self.shapes.following([axis]))

    def across_rows(self, axis: Dim) -> set[Any]:
        """What may read later rows: shares of one total."""
        shapes = self.shapes
        along = self.shapes.following([axis])
        readers = set[Any]()
        for entry, part in self._parts():
            if along & self.reducing.shares.get(part, set()):
                readers.add(entry.name or entry.target)
        # A change point `z ~ Categorical(ones(N) / N)` is one draw, whichever rows there are.
        drawn = filter(self.symbols.is_random, self.symbols.defined)
        without_rows = [name for name in drawn if along.isdisjoint(shapes.dims(name))]
        graph = nx.restricted_view(self.reducing.graph, without_rows, [])
        exempt = with_descendants(graph, filter(graph.has_node, readers))
        transformed = [node for node in exempt if not isinstance(node, str)]  # such as `log(y)`
        return exempt.union(*map(shapes.names_in, transformed))

    def shared_totals(self, axis: Dim, within_rows: bool) -> set[tree.Node]:
        """Those of probabilities. Within a row, so is any sum or covariance over the whole axis."""
        reducing = self.reducing
        shapes = self.shapes
        along = shapes.following([axis])
        totals = set[tree.Node]()
        for _, part in self._parts():
            if within_rows and is_call_of(part, *CORRELATED) and along & set(shapes.of[part]):
                totals.add(part)
            if along.isdisjoint(reducing.reduced_axes(part)) or reducing.is_held(part):
                continue
            if isinstance(part, tree.Binary) and shapes.of[part]:  # a matrix times a vector
                continue
            is_whole = along.isdisjoint(shapes.ranges_of(shapes.loops_in(part)))
            if along & reducing.shares.get(part, set()) or (within_rows and is_whole):
                totals.add(part)
        return totals

    def solvers_given_whole(self, axis: Dim) -> Iterator[tuple[tree.Call, tree.Expression]]:
        """Calls with an argument that runs along the axis, and is the same for every case."""
        along = self.shapes.following([axis])
        for _, part in self._parts():
            if isinstance(part, tree.Call) and is_solver_call(part, self.symbols):
                for argument in part.args:
                    is_whole = not along.isdisjoint(self.shapes.of.get(argument, ()))
                    if is_whole and not self.shapes.loops_in(argument):
                        yield part, argument

    def clocks(self, axis: Dim) -> list[Clock]:
        """The columns that order a series along this axis."""
        same = self.shapes.same(axis)
        return sorted((x for x in self.reducing.clocks if x.axis in same), key=lambda x: x.name)

    def pointers(self, axis: Dim) -> set[str]:
        """The columns that name another row, as `partner` does in x[partner[i]]."""
        same = self.shapes.same(axis)
        gathers = (gather for gather in self.shapes.gathers if gather.axis in same)
        return {column for _, column in gathers if self.shapes.dims(column)[0] in same}

    def rank_or_history(self, name: str) -> tree.Binary | None:
        """A test such as x[k] < x[i] that a variable rests on, and that could mean either."""
        reducing = self.reducing
        ancestors = with_ancestors(reducing.graph, [name])
        clocks = {clock.name for clock in reducing.clocks}
        for entry, part in self._parts():
            is_upstream = entry.name is None or entry.name in ancestors
            if is_upstream and not reducing.is_held(part):
                for test in reducing.orderings(part):
                    if clocks.isdisjoint(self.shapes.names_in(test)):
                        return test
        return None

    def _is_another_row(self, index: tree.Expression, along: set[Dim]) -> bool:
        """Whether it goes with the row without being it, as `max(t - 1, 1)` and `1..T - 1` do."""
        shapes = self.shapes
        if index in shapes.loop or isinstance(index, tree.Everything):
            return False
        looped = shapes.ranges_of(shapes.loops_in(index))
        return not (along | self.reducing.written).isdisjoint([*shapes.of[index], *looped])

    def _parts(self) -> Iterator[tuple[Entry, tree.Node]]:
        for entry in self.symbols.entries:
            for root in (entry.value, *conditions_around(entry)):
                yield from ((entry, part) for part in self.shapes.parts(root))
