"""Priors that read the data which they help to explain, as `m ~ Normal(mean(y), 10)` does.

Such a statement is no mechanism by which y causes m, so what it reads of y is a constant of the
actual world. A state that reads earlier observations is a mechanism. Only the elements tell the two
apart: with the data drawn, the first runs in a circle. The same holds for a summary of the data in
their own distribution, as in `y ~ Normal(m, sd(y))`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.block_scopes import Blocks
from ppl.bind.builtin_functions import is_reduction
from ppl.bind.definer import Definer
from ppl.bind.element_layout import Part
from ppl.bind.problem import Problem
from ppl.bind.recurrences import Guess
from ppl.bind.scope import Scope, Value
from ppl.bind.targets import Target
from ppl.errors import Error, Span
from ppl.graph.symbol_table import Entry, SymbolTable
from ppl.ir.schedule import Cycle, schedule
from ppl.syntax import tree
from ppl.workflow.element_graph import descendants, name_graph

Priors = Mapping[Span, Collection[tree.Name]]  # for each statement, its reads of constants
Suspect = tuple[Entry, tree.Name]


class ImaginingBinder(Binder):
    """Binds a world in which the data are drawn, but `priors` read them from the actual one."""

    def __init__(self, problem: Problem, actual: Binder, priors: Priors) -> None:
        structure = problem.structure
        super().__init__(structure.symbols, structure.order, problem.dataset, drawn=True)
        self.evaluator.seed = actual.evaluator.seed
        self.actual = actual
        self.priors = priors

    def _attempt(
        self, definers: list[Definer], recursive: set[Entry], guesses: dict[str, Guess]
    ) -> list[Error]:
        for definer in definers:
            definer.parts = [self._with_constants(part) for part in definer.parts]
        return super()._attempt(definers, recursive, guesses)

    def _with_constants(self, part: Part) -> Part:
        entry = part.entry
        constants = self.priors.get(entry.node.span, ())
        if not constants:
            return part

        def lookup(node: tree.Name, scope: Scope) -> Value | None:
            if node in constants:
                return self.actual.bound.variables[node.name].value(scope.frame, node.span)
            return self._lookup(node, scope)

        blocks = Blocks(self.symbols, self.evaluator, replace(self.top, outer=lookup))
        scope = blocks.scope(entry.context)
        return Part(entry, scope, Target(part.target.node, scope, self.evaluator))


def priors_on_data(problem: Problem, actual: Binder, changed: Collection[str]) -> Priors:
    """Of a problem without its evidence, which `actual` has bound with it."""
    suspects = list(_suspects(actual, changed))

    def as_priors(chosen: Iterable[Suspect]) -> Priors:
        priors: dict[Span, set[tree.Name]] = {}
        for entry, read in chosen:
            priors.setdefault(entry.node.span, set()).add(read)
        return priors

    def is_circular(suspect: Suspect) -> bool:
        others = as_priors(other for other in suspects if other != suspect)
        return _runs_in_a_circle(ImaginingBinder(problem, actual, others), suspect[0].name or "")

    return as_priors(filter(is_circular, suspects))


def _suspects(actual: Binder, changed: Collection[str]) -> Iterator[Suspect]:
    """Where a `~` reads known values that it may help to explain."""
    symbols = actual.symbols
    variables = actual.bound.variables
    observed = actual.bound.observed
    graph = name_graph(symbols)
    graph.remove_nodes_from(observed)
    moved = descendants(graph, graph.nodes & changed)  # by the change itself, not through the data
    for name, entries in symbols.defined.items():
        known = {
            other
            for other in actual.group_of[name]
            if other in observed or not (np.isnan(variables[other].known).any() or other in moved)
        }
        is_data = name in observed
        for entry in (entry for entry in entries if isinstance(entry.node, tree.Sample)):
            reduced = _reduced(symbols, entry)
            for read in dict.fromkeys(read for read, _ in symbols.reads(entry)):
                if read.name not in known:
                    continue
                is_computed_number = read.name not in observed and not variables[read.name].axes
                is_summary = read in reduced or is_computed_number
                is_prior = read.name != name and np.isnan(variables[name].known).any()
                if is_prior or (is_data and is_summary):
                    yield entry, read


def _reduced(symbols: SymbolTable, entry: Entry) -> set[tree.Node]:
    """What stands within a reduction, in a statement or in the temporaries of its loops."""
    named = (symbols.locals.get(loop, {}).values() for loop in entry.loops)
    entries = [entry, *(local for some in named for branches in some for local in branches)]
    calls = (call for item in entries for call in item.value.walk() if is_reduction(call))
    return {part for call in calls for part in call.walk()}


def _runs_in_a_circle(binder: ImaginingBinder, name: str) -> bool:
    builder = binder.builder
    builder.cells = binder.inputs.cells = binder.actual.builder.cells.branch()
    with contextlib.suppress(Error):  # the imagined world will report it, if it is a fault there
        binder.variable(name, None)
    drawings = [random.drawing for random in binder.bound.randoms if random.draw is not None]
    try:
        schedule([*builder.definitions, *drawings], builder.cells.size)
    except Cycle:
        return True
    return False
