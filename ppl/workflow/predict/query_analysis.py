"""Which parts of the queries describe the new rows, and so are not held at their fitted values.

A *figure* is a reduction over the rows, a picked row or a count of rows: `mean(x)`, `y[1]`, `N`.
A *summary* is a variable that no row's distribution reads, and that takes a figure of random
values. So is what it is computed from, and what is computed from it, unless a distribution reads
that. All the figures of a summary are of the new rows, except where it repeats the model:

    (mu[N] - mu[1]) / (x[N] - x[1])       all four rows are new ones
    mean(y) / mean(x)                     both means are of the new rows
    mean(a + b * (x - mean(x)))           the inner mean is the model's centre, if it has one
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Protocol

import networkx as nx

from ppl.graph.symbol_table import Entry
from ppl.syntax import tree
from ppl.workflow.predict.name_dependencies import with_ancestors, with_descendants
from ppl.workflow.predict.new_inputs import NewInputs
from ppl.workflow.predict.program_axes import Dim
from ppl.workflow.predict.syntax_edits import expressions_of, is_call_of


class Reductions(Protocol):
    """What this analysis needs of the `ReductionAnalysis` that it serves."""

    inputs: NewInputs
    graph: nx.DiGraph
    observed_axes: set[Dim]
    feeding: set[Hashable]

    def reduced_axes(self, node: tree.Node) -> set[Dim]: ...

    def is_fixed(self, index: tree.Expression, rows: set[Dim]) -> bool: ...


class QueryAnalysis:
    """`summaries` names the variables, and `of_new_rows` holds the parts that follow the rows."""

    def __init__(self, reducing: Reductions) -> None:
        self.reducing = reducing
        self.shapes = reducing.inputs.shapes
        self.symbols = reducing.inputs.symbols
        self.axes = reducing.observed_axes
        graph = reducing.graph
        drawn = set(filter(self.symbols.is_random, self.symbols.defined))
        self.random = with_descendants(graph, drawn)
        with_rows = set(filter(self._has_rows, self.symbols.names))
        self.columns = with_rows.intersection([*self.symbols.inputs, *reducing.inputs.outcomes])
        # As `y` and `mu` are, but not a parameter that each row has.
        self.predicted = with_rows & self.random & with_descendants(graph, self.columns)

        # What the rows' distributions rest on. Any other variable is a query.
        self.modelled = reducing.feeding | with_ancestors(graph, drawn & with_rows)
        priors = drawn - with_rows - set(reducing.inputs.outcomes)
        # The keys of the model's own figures, such as the mean that centres a predictor.
        self.constants = {key for _, key in self._figures(self._parts(self.modelled - priors))}

        queried = self.symbols.defined.keys() - self.modelled
        describing = filter(self._random_figures, queried)
        self.summaries = with_ancestors(graph, with_descendants(graph, describing)) & queried
        self.predicted |= with_descendants(graph, filter(self._is_statistic, self.summaries))
        self.repeated = set[tree.Node]().union(*map(self._repeated, self.summaries))
        own = self._parts(self.summaries) - self._parts(self.modelled) - self.repeated
        self.of_new_rows = set(filter(self._is_of_rows, own))

    def resting_on(self, span: tree.Span | None) -> set[str]:
        """The summaries in whose statements a place lies, and all that is computed from them."""
        if any(part.span == span for part in self._parts(self.modelled)):
            return set()
        found = (x for x in self.summaries if any(part.span == span for part in self._parts([x])))
        return with_descendants(self.reducing.graph, found)

    def _has_rows(self, name: str) -> bool:
        return not self.axes.isdisjoint(self.shapes.dims(name))

    def _entries(self, names: Iterable[Hashable]) -> list[Entry]:
        chosen = set(names)
        return [entry for entry in self.symbols.entries if (entry.name or entry.target) in chosen]

    def _parts(self, names: Iterable[Hashable]) -> set[tree.Node]:
        """Every part of the statements that define some variables."""
        roots = (root for entry in self._entries(names) for root in expressions_of(entry))
        return {part for root in roots for part in self.shapes.parts(root)}

    def _spans_rows(self, node: tree.Node) -> bool:
        """Whether it reduces the rows, or picks some by their places."""
        reducing = self.reducing
        if not isinstance(node, tree.Index) or node not in self.shapes.of:
            return not self.axes.isdisjoint(reducing.reduced_axes(node))
        picks = zip(self.shapes.of[node.base], node.indices)
        return any(dim in self.axes and reducing.is_fixed(x, self.axes) for dim, x in picks)

    def _counts_rows(self, node: tree.Node) -> bool:
        if is_call_of(node, "size") and node in self.shapes.of:
            return not self.axes.isdisjoint(self.shapes.counted(node))
        return isinstance(node, tree.Name) and node.name in self.axes

    def _random_figures(self, name: str) -> list[set[str]]:
        """For each of a variable's figures of random values, the names that it reads."""
        reads = map(self.shapes.names_in, filter(self._spans_rows, self._parts([name])))
        return [read for read in reads if read & self.random]

    def _is_statistic(self, name: str) -> bool:
        """True of `mean(y)` and `mean(b * x)`, but not of a mean of the rows' own parameters."""
        return any(read & (self.predicted | self.columns) for read in self._random_figures(name))

    def _is_of_rows(self, node: tree.Node) -> bool:
        """The `mean(a)` of group effects is not, but a mean of each group's predictions is."""
        if self._spans_rows(node) or self._counts_rows(node):
            return True
        is_reduction = bool(self.reducing.reduced_axes(node))
        return is_reduction and not self.predicted.isdisjoint(self.shapes.names_in(node))

    def _figures(self, parts: Iterable[tree.Node]) -> Iterator[tuple[tree.Node, Hashable]]:
        """Each figure, with a key that its other spellings share: the arrays that it reads.

        A count reads none, so it goes by its use, as in `t / T`.
        """
        names_in = self.shapes.names_in
        for part in parts:
            if self._spans_rows(part):
                yield part, frozenset(filter(self.shapes.dims, names_in(part)))
            if isinstance(part, tree.Binary):
                for count in filter(self._counts_rows, part.children()):
                    yield count, (part.op, frozenset(names_in(part)))

    def _repeated(self, name: str) -> set[tree.Node]:
        """The model's constants in a summary, and in the variables that its terms read."""
        found = set[tree.Node]()
        for term in self._terms(name):
            read = with_ancestors(self.reducing.graph, self.shapes.names_in(term)) - self.modelled
            parts = self._parts(read).union(self.shapes.parts(term))
            for node, key in self._figures(parts):
                if key in self.constants and self.random.isdisjoint(self.shapes.names_in(node)):
                    found.add(node)
        if self._has_rows(name):  # as in `mean(y) + sd(y) * eta`, which undoes a standardising
            reductions = filter(self.reducing.reduced_axes, self._parts([name]))
            for node, key in self._figures(reductions):
                if key in self.constants and self.shapes.names_in(node) & self.predicted:
                    found.add(node)
        return found

    def _terms(self, name: str) -> Iterator[tree.Node]:
        """What is made of parameters and inputs alone: a row's value, or a whole definition."""
        shapes = self.shapes
        whole = {entry.value for entry in self._entries({name} - self.predicted)}
        for part in shapes.of.keys() & self._parts([name]):
            along = [*shapes.of[part], *shapes.ranges_of(shapes.loops_in(part))]
            if part in whole or not self.axes.isdisjoint(along):
                read = shapes.names_in(part)
                if read & self.random and read.isdisjoint(self.predicted):
                    yield part
