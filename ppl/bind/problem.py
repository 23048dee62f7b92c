"""A program with its data, evidence and queries: one question, ready to bind and answer."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.bind import call_options
from ppl.bind.binder import Binder
from ppl.bind.name_checks import review
from ppl.bind.queries import Quantity
from ppl.bind.reporting import report
from ppl.bind.shared_headers import with_shared_headers
from ppl.bind.targets import Target
from ppl.data import Dataset, gather
from ppl.errors import Source
from ppl.graph.statement_graph import binding_order, statement_graph
from ppl.graph.symbol_table import SymbolTable, symbol_table_of
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False)
class Structure:
    """What is known of a program before any data are seen."""

    source: Source
    statements: tuple[tree.Statement, ...]

    @cached_property
    def symbols(self) -> SymbolTable:
        symbols = symbol_table_of(self.statements)
        review(symbols, self.statements)
        return symbols

    @cached_property
    def graph(self) -> nx.DiGraph:
        return statement_graph(self.symbols)

    @cached_property
    def order(self) -> list[list[str]]:
        """The variables, parents first; those that read each other share a group."""
        return binding_order(self.graph)

    def plus(self, extra: Sequence[tree.Statement]) -> Structure:
        return Structure(self.source, (*self.statements, *extra)) if extra else self

    def without(self, *kinds: type) -> Structure:
        """The program less these kinds of statement."""

        def kept(node: tree.Statement) -> tree.Statement | None:
            return None if isinstance(node, kinds) else node

        return Structure(self.source, call_options.rewritten(self.statements, kept))


class ModelCall(NamedTuple):
    """What makes a problem again from its text and its data, in JSON's types."""

    language: str
    own_data: list[str]  # the inputs that the text supplies, and `set` did not replace
    options: dict[str, Any]  # of `Model.problem`


@dataclass(frozen=True, eq=False)
class Problem:
    """Evidence and interventions that options give are among the statements of `structure`."""

    structure: Structure
    dataset: Dataset
    queries: tuple[tree.Expression, ...] = ()  # in place of the program's own
    drawn: bool = False  # are data that `~` defines simulated, not observed?
    seed: int | None = None  # of the draws of observers who simulate
    call: ModelCall | None = None  # unless it was derived from another, as a prediction is

    def having(self, call: ModelCall | None = None, **changes: Any) -> Problem:
        return dataclasses.replace(self, call=call, **changes)

    def asking(self, quantities: Sequence[Quantity]) -> Problem:
        """With these reported, and a statement for each that is new."""
        definitions = [quantity.definition for quantity in quantities if quantity.is_new]
        queries = tuple(quantity.target for quantity in quantities)
        return self.having(structure=self.structure.plus(definitions), queries=queries)

    def seeded(self, seed: int) -> Problem:
        """The first seed stays, so that a refit under another has the same observers."""
        return self if self.seed is not None else self.having(seed=seed, call=self.call)

    def reading(self, data: Any) -> Dataset:
        """Further data, read as this problem's own were."""
        return with_shared_headers(self.structure.symbols, gather(data))

    def binder(self) -> Binder:
        """One that has bound nothing yet."""
        return Binder(self.structure.symbols, self.structure.order, self.dataset, self.drawn)

    def bind(self) -> Binder:
        """Its bound model is sealed: whatever plans or fits it takes a branch."""
        binder = self.binder()
        binder.evaluator.seed = self.seed or 0
        bound = binder.bind()
        bound.warnings.extend(self.dataset.warnings)
        report(binder, self.queries or binder.symbols.queries)
        bound.warnings.extend(_unused_values(binder))
        bound.builder.cells.seal()
        return binder


def _set_by_do(binder: Binder, name: str) -> Iterator[int]:
    """The offsets of a variable's elements that an intervention replaces."""
    for entry in binder.symbols.about.get(name, ()):
        if isinstance(entry.node, tree.Do):
            scope = binder.blocks.scope(entry.context)
            if scope.frame.count:
                target = Target(entry.node.target, scope, binder.evaluator)
                yield from target.place(binder.bound.variables[name]).offsets


def _unused_values(binder: Binder) -> Iterator[str]:
    """Supplied values of an observed input that no `~` covers and no statement can read."""
    symbols = binder.symbols
    for name, (variable, values) in binder.bound.observed.items():
        is_unused = ~np.isnan(values).ravel()
        present = np.count_nonzero(is_unused)
        if name not in symbols.inputs or present <= len(variable.elements):
            continue
        is_unused[variable.elements] = False
        is_unused[list(_set_by_do(binder, name))] = False
        unused = np.count_nonzero(is_unused)
        reads = (read for entry in symbols.entries for read, _ in symbols.reads(entry))
        is_read = any(read.name == name for read in reads)
        is_only_drawn = all(isinstance(e.node, tree.Sample) for e in symbols.defined[name])
        if unused and is_only_drawn and not is_read:
            yield (
                f"no `~` covers {unused:,} of the {present:,} values of `{name}`, so the "
                "fit ignores that much of the data: check the loop's range"
            )
