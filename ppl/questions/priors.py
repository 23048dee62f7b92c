"""Priors that read the data which they help to explain, as `m ~ Normal(mean(y), 10)` does.

Such a statement is no mechanism by which y causes m, so what it reads of y is a constant of the
actual world. A state that reads earlier observations is a mechanism. Only the elements tell the two
apart: with the data drawn, the first runs in a circle.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping

import numpy as np

from ppl.errors import Error, Span
from ppl.graph.binding import Binder, Guess
from ppl.graph.blocks import Blocks
from ppl.graph.defining import Definer, Part
from ppl.graph.outline import Entry
from ppl.graph.scope import Scope, Value
from ppl.graph.targets import Target
from ppl.ir.schedule import Cycle, schedule
from ppl.problem import Problem
from ppl.syntax import tree

Priors = Mapping[Span, Collection[str]]  # for each statement, the names that are constants to it


class ImaginingBinder(Binder):
    """Binds a world in which the data are drawn, but `priors` read them from the actual one."""

    def __init__(self, problem: Problem, actual: Binder, priors: Priors) -> None:
        structure = problem.structure
        super().__init__(structure.outline, structure.order, problem.dataset, drawn=True)
        self.actual, self.priors = actual, priors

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
            if node.name in constants:
                return self.actual.bound.variables[node.name].value(scope.frame, node.span)
            return self._lookup(node, scope)

        blocks = Blocks(self.outline, self.evaluator, Scope(self.top.frame, {}, lookup))
        scope = blocks.scope(entry.context)
        return Part(entry, scope, Target(part.target.node, scope, self.evaluator))


def priors_on_data(problem: Problem, actual: Binder) -> Priors:
    """Of a problem without its evidence, which `actual` has bound with it."""
    outline, variables = actual.outline, actual.bound.variables
    suspects: dict[Span, set[str]] = {}
    owners = {}
    for name, entries in outline.defined.items():
        group = actual.group_of[name]
        known = {
            other
            for other in group
            if other in actual.bound.observed or not np.isnan(variables[other].known).any()
        }
        for entry in entries if np.isnan(variables[name].known).any() else ():
            read = {found.name for found, _ in outline.reads(entry)} & (known - {name})
            if read and isinstance(entry.node, tree.Sample):
                suspects[entry.node.span], owners[entry.node.span] = read, name
    priors = {}
    for span, read in suspects.items():
        others = {other: names for other, names in suspects.items() if other != span}
        if _runs_in_a_circle(ImaginingBinder(problem, actual, others), owners[span]):
            priors[span] = read
    return priors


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
