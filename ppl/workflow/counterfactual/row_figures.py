"""A figure of all the rows, such as `mean(x)`, may be a constant or a mechanism.

In `y ~ Normal(a + b * (x - mean(x)), s)` it usually centres `x`, and must not move with it. It may
instead be what the neighbours earn. The two have one likelihood, so the user has to say which:

    data centre = mean(x)        an input keeps its actual value
    --what-if m=recomputed       `m = mean(x)` follows the change

The figures are those that a prediction holds at their fitted values.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import networkx as nx
import numpy as np

from ppl.bind.binder import Binder
from ppl.errors import UsageError
from ppl.graph.symbol_table import SymbolTable
from ppl.syntax import tree
from ppl.workflow.element_graph import descendants

if TYPE_CHECKING:
    from ppl.workflow.predict.reduction_analysis import ReductionAnalysis

RECOMPUTED = "recomputed"


class Figure(NamedTuple):
    owner: str | None  # the variable in whose statement or default it stands
    node: tree.Node
    columns: set[str]  # the known arrays that it reads, and that the change reaches


def recomputed_names(symbols: SymbolTable, changes: Mapping[str, Any]) -> list[str]:
    """The computed variables that are given as `m=recomputed`, which sets nothing."""
    return [
        name
        for name, value in changes.items()
        if isinstance(value, str)
        and value.strip() == RECOMPUTED
        and RECOMPUTED not in symbols.names
        and name in symbols.defined
        and not symbols.is_random(name)
    ]


class RowFigures:
    """The figures that a change to `targets` reaches.

    `graph` has an edge to each variable from those that it reads. `hold_inputs` removes some.
    """

    def __init__(self, actual: Binder, graph: nx.DiGraph, targets: Collection[str]) -> None:
        self.actual = actual
        self.graph = graph
        self.targets = targets
        variables = actual.bound.variables
        read = filter(graph.out_degree, descendants(graph, targets) & variables.keys())
        arrays = (name for name in read if variables[name].axes)
        self.columns = {name for name in arrays if not np.isnan(variables[name].known).all()}
        self.figures = list(self._figures()) if self.columns else []

    @cached_property
    def _reducing(self) -> ReductionAnalysis:
        from ppl.workflow.predict.new_inputs import NewInputs
        from ppl.workflow.predict.reduction_analysis import ReductionAnalysis

        inputs = NewInputs(self.actual, None)
        return ReductionAnalysis(inputs, inputs.cases())

    def _figures(self) -> Iterator[Figure]:
        reducing = self._reducing
        for owner, root in self._roots():
            for node in reducing.shapes.parts(root):
                if reducing.is_held(node) or reducing.picks_a_row(node):
                    read = reducing.shapes.names_in(node) & self.columns
                    if owner is not None:  # a prior that reads its own data is held already
                        read -= descendants(self.graph, [owner])
                    if read:
                        yield Figure(owner, node, read)

    def _roots(self) -> Iterator[tuple[str | None, tree.Node]]:
        """The defaults that are in use, and the statements that a row's outcome rests on."""
        from ppl.workflow.predict.name_dependencies import transformed_outcomes, with_ancestors
        from ppl.workflow.predict.syntax_edits import conditions_around

        reducing = self._reducing
        symbols = self.actual.symbols
        outcomes = filter(reducing.shapes.dims, reducing.inputs.outcomes)
        feeding = with_ancestors(reducing.graph, [*outcomes, *transformed_outcomes(reducing.graph)])
        for name, item in symbols.inputs.items():
            if item.default is None or self.actual.dataset.find(name) is not None:
                continue
            if self._is_constant(name) or descendants(self.graph, [name]) & feeding:
                yield name, item.default
        for entry in symbols.entries:
            if (entry.name or entry.target) in feeding:
                yield from ((entry.name, root) for root in (entry.value, *conditions_around(entry)))

    def hold_inputs(self) -> tuple[str, ...]:
        """Cut each input that is a figure from the arrays that it reads, and name those inputs."""
        held = []
        for owner, _, columns in self.figures:
            if owner and self._is_constant(owner) and owner not in self.targets:
                self.graph.remove_edges_from((column, owner) for column in columns)
                held.append(owner)
        downstream = descendants(self.graph, self.targets)
        return tuple(name for name in dict.fromkeys(held) if name not in downstream)

    def _is_constant(self, name: str) -> bool:
        """Whether it is an input with no axis of rows. `data z[N] = x - mean(x)` is not."""
        symbols = self.actual.symbols
        has_rows = not self._reducing.observed_axes.isdisjoint(self._reducing.shapes.dims(name))
        return name in symbols.inputs and name not in symbols.defined and not has_rows

    def require_meaning(self, twin: Binder, settled: Collection[str | None]) -> None:
        """Refuse a figure of changed values, unless its variable is among the `settled`."""
        for owner, node, columns in self.figures:
            changed = sorted(name for name in columns if self._differs(name, twin))
            if changed and owner not in settled:
                raise self._ambiguity(owner, node, changed[0])

    def _differs(self, name: str, twin: Binder) -> bool:
        before, after = (binder.bound.variables[name].known for binder in (self.actual, twin))
        return not np.array_equal(before, after, equal_nan=True)

    def _ambiguity(self, owner: str | None, node: tree.Node, column: str) -> UsageError:
        text = node.span.text
        match node:
            case tree.Call(args=(tree.Name(name=passed),)):  # in a `def`, what its caller passed
                text = f"{node.name}({passed})"
        text = " ".join(text.split())
        symbols = self.actual.symbols
        as_constant = f"make it an input, as in `data centre = {text}`"
        if self._reducing.shapes.loops_in(node):
            as_constant = "make its values an input, as in `data centre[J] = [... for j in 1..J]`"
        if owner in symbols.defined and not symbols.is_random(owner):
            as_mechanism = f"add --what-if {owner}={RECOMPUTED}"
        else:
            as_mechanism = f"name it, as in `m = {text}`, and add --what-if m={RECOMPUTED}"
        return UsageError(
            f"--what-if changes `{column}`, and the model does not say whether `{text}` follows",
            node.span,
            ["it may be a constant, such as a centre, or how the rows affect each other"],
            f"to keep its actual value, {as_constant}; to let it follow, {as_mechanism}",
        )
