"""Queries of a series that is predicted one step ahead: which reads take the predictions.

The model reads the record. A query describes what is printed beside it, so it reads the
predictions, except in the rows that come before the one that it is about:

    mean(y), y[T], y[t] == best[t]      the predictions
    y[t] == y[t - 1]                    the prediction of row t, and the record of row t - 1
    next ~ Normal(y[T], s)              the record, as in any other distribution
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ppl.bind.builtin_functions import is_reduction
from ppl.graph.symbol_table import Entry, indices_of
from ppl.syntax import tree
from ppl.syntax.tree import rebuilt
from ppl.workflow.predict.name_dependencies import with_ancestors, with_descendants
from ppl.workflow.predict.reduction_analysis import ORDERS, ReductionAnalysis
from ppl.workflow.predict.syntax_edits import base_of, rewriter

_FREE = "To take it from a simulated series, pass `free=True` or --free"


class _Step(NamedTuple):
    """The index `t - 1` is the step ("t", -1), and so is the end of the range `1..t - 1`."""

    origin: str
    offset: float


class _Read(NamedTuple):
    node: tree.Expression  # with its indices
    array: tree.Name
    steps: list[_Step]  # of the indices that run along the rows
    reduction: tree.Node | None  # the innermost that it stands in
    is_of_one_row: bool  # as `y[T]` is


class SeriesQueries:
    """`unclear` gives the queries that have no one meaning one step ahead, with the reason."""

    def __init__(self, reducing: ReductionAnalysis, recorded: Collection[str]) -> None:
        self.reducing = reducing
        self.shapes = reducing.shapes
        self.recorded = recorded
        symbols = reducing.symbols
        graph = reducing.graph
        drawn = set(filter(symbols.is_random, symbols.defined))
        modelled = reducing.queries.modelled | with_ancestors(graph, drawn)
        queries = graph.subgraph(symbols.defined.keys() - modelled)
        self.unknown = with_descendants(graph, drawn.difference(recorded)) & modelled
        self.unknown -= set(recorded)
        entries = [entry for entry in symbols.entries if entry.name in queries]

        self._current: dict[tree.Span, list[_Read]] = {}  # of the predictions, by statement
        for entry in entries:
            reads = list(self._reads(entry, recorded))
            current = [read for read in reads if not self._is_earlier(read, reads, entry)]
            self._current[entry.node.span] = current
        direct = (entry.name for entry in entries if self._current[entry.node.span])
        self.predicted = with_descendants(queries, direct)  # the queries of predictions
        self.unclear = {
            name: f"{doubt}. {_FREE}"
            for entry in entries
            if entry.name in self.predicted and (doubt := self._doubt(entry))
            for name in with_descendants(queries, [entry.name])
        }
        self.drawn_reads: set[tree.Name] = set()  # in the statements that `marked` has returned

    def marked(self, node: tree.Statement) -> tree.Statement:
        """The statement, in which each read of the predictions is a node of its own."""
        current = self._current.get(node.span)
        if not current or not isinstance(node, tree.Assign):
            return node

        @rewriter
        def changed(part: Any) -> Any:
            if (array := self._array_among(self.recorded, part)) is not None:
                # A read whose index was rewritten is a new node, and is known by its place.
                is_new = part not in self.shapes.of
                if any(x.node is part or (is_new and x.node.span == part.span) for x in current):
                    array = dataclasses.replace(array)
                    self.drawn_reads.add(array)
                indices = tuple(map(changed, indices_of(part)))
                return tree.Index(part.span, array, indices) if indices else array
            if part in self.shapes.meaning:  # the model may share a temporary or a `def`
                body = changed(self.shapes.meaning[part])
                return part if body is self.shapes.meaning[part] else body
            return rebuilt(part, changed)

        return dataclasses.replace(node, value=changed(node.value))

    def _reads(self, entry: Entry, names: Collection[str]) -> Iterator[_Read]:
        """Where the right side of a statement reads some variables."""
        shapes = self.shapes
        pending: list[tuple[Any, tree.Node | None]] = [(entry.value, None)]
        seen = set()
        while pending:
            node, reduction = item = pending.pop()
            if item in seen:
                continue
            seen.add(item)
            parts = [shapes.meaning[node]] if node in shapes.meaning else node.children()
            if (array := self._array_among(names, node)) is not None:
                parts = indices = indices_of(node)
                steps = [step for index in indices for step in self._steps(index)]
                is_of_one_row = any(not shapes.of.get(x) and self._is_fixed(x) for x in indices)
                yield _Read(node, array, steps, reduction, is_of_one_row)
            pending += [(part, node if is_reduction(node) else reduction) for part in parts]

    def _array_among(self, names: Collection[str], node: Any) -> tree.Name | None:
        """The `y` of `y` or of `y[t]`, if it is one of these variables."""
        array = base_of(node)
        is_variable = array in self.shapes.variables
        return (
            array if is_variable and isinstance(array, tree.Name) and array.name in names else None
        )

    def _is_fixed(self, index: tree.Expression) -> bool:
        return not isinstance(index, tree.Everything) and not self.shapes.loops_in(index)

    def _steps(self, index: tree.Expression) -> Iterator[_Step]:
        """Of an index that runs. That of a comprehension also goes as far as its range does."""
        shapes = self.shapes
        for run in shapes.runs(index):
            is_looped = not shapes.of[index]
            if is_looped:
                yield self._step(index)
            is_inner = all(isinstance(loop, tree.Clause) for loop in shapes.loops_in(index))
            if isinstance(run, tree.Range) and (is_inner or not is_looped):
                end = self._step(run.last)
                shift = self._step(index).offset
                if end.origin:
                    yield _Step(end.origin, end.offset + shift)

    def _step(self, node: tree.Expression) -> _Step:
        node = self.shapes.meaning.get(node, node)
        if isinstance(node, tree.Number):
            return _Step("", node.value)
        if isinstance(node, tree.Binary) and node.op in ("+", "-"):
            left, right = self._step(node.left), self._step(node.right)
            if node.op == "+" and not (left.origin and right.origin):
                return _Step(left.origin or right.origin, left.offset + right.offset)
            if not right.origin:
                return _Step(left.origin, left.offset - right.offset)
        return _Step(getattr(node, "name", node.span.text), 0)

    def _is_earlier(self, read: _Read, reads: list[_Read], entry: Entry) -> bool:
        """Than the row that the statement defines, or than another read in the same term."""
        assert entry.target is not None
        later = [step for index in indices_of(entry.target) for step in self._steps(index)]
        later += [step for x in reads if x.reduction is read.reduction for step in x.steps]
        return any(a.origin == b.origin and a.offset < b.offset for a in read.steps for b in later)

    def _doubt(self, entry: Entry) -> str | None:
        """Why a query of predictions could as well mean the record."""
        shapes = self.shapes
        others = self.predicted - {entry.name}
        reads = list(self._reads(entry, others.union(self.recorded)))
        for read in reads:
            name = read.array.name
            if name in others and self._is_earlier(read, reads, entry):
                return f"it joins rows of `{name}` that are each predicted from the record"
            if read.is_of_one_row and not self.unknown.isdisjoint(shapes.names_in(entry.value)):
                return (
                    f"it could read the record of `{name}`, as a forecast does, or its "
                    "prediction. Write a forecast with `~`, or add an empty row"
                )
        for part in shapes.parts(entry.value):
            is_order = isinstance(part, tree.Binary) and part.op in ORDERS
            if reads and is_order and len(shapes.loops_in(part)) > 1:
                return f"`{part.span.text}` could pick the recorded rows or the predicted ones"
        return None
