"""The twin network (Balke and Pearl 1994): an imagined world, bound beside the actual one.

The worlds share one vector of cells, and every variable that is not downstream of the change. Each
other random element is a function of its actual value and of its law in the two worlds.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.block_scopes import Blocks
from ppl.bind.bound import Bound
from ppl.bind.definer import Definer
from ppl.bind.element_layout import Part
from ppl.bind.functions_of_data import function_values
from ppl.bind.problem import Problem
from ppl.bind.recurrences import Guess
from ppl.bind.stored import Stored, hull
from ppl.bind.targets import Placed, Target
from ppl.distributions.law import Distribution, Law, support_bounds
from ppl.errors import Error, Span, UsageError
from ppl.graph.symbol_table import Entry
from ppl.ir.arrays import Array
from ppl.ir.checks import Nature
from ppl.ir.expr import Expr, cell, data
from ppl.ir.frames import Frame
from ppl.ir.geometry import Geometry
from ppl.ir.maths import ZERO, select
from ppl.ir.statements import Origin, Random, Role
from ppl.syntax import tree
from ppl.workflow.counterfactual.data_dependent_priors import ImaginingBinder, Priors
from ppl.workflow.counterfactual.law_comparison import LawCalls, RecordingEvaluator, same_law
from ppl.workflow.counterfactual.mechanisms import Coupling, CouplingRule


def changes_structure(span: Span | None) -> UsageError:
    message = "--what-if cannot change a value that decides which random variables there are"
    hint = "keep every `~`, and choose with an expression, `a if c else b`; or simulate with --set"
    return UsageError(message, span, hint=hint)


class TwinBinder(ImaginingBinder):
    """Binds the variables that are `downstream` again, and takes the others from `actual`."""

    def __init__(
        self, problem: Problem, actual: Binder, downstream: Collection[str], priors: Priors
    ) -> None:
        super().__init__(problem, actual, priors)
        # A check that fails in this world is no evidence, as it would be in a simulation.
        self.bound = dataclasses.replace(self.bound, simulating=False)
        self.builder.cells = self.inputs.cells = actual.builder.cells
        self.builder.definitions += actual.builder.definitions
        for name in actual.bound.variables.keys() - downstream:
            self.bound.variables[name] = actual.bound.variables[name]
        self.law_calls: LawCalls = {}
        self.evaluator = RecordingEvaluator(self.evaluator, self.law_calls)
        self.evaluator.settled += actual.evaluator.settled
        self.evaluator.ties.asking |= actual.evaluator.ties.asking
        self.blocks = Blocks(self.symbols, self.evaluator, self.top)
        recording = RecordingEvaluator(actual.evaluator, self.law_calls)
        self.actual_blocks = Blocks(actual.symbols, recording, actual.top)
        # For each variable, the rules by which its random elements get their values.
        self.rules: dict[str, set[CouplingRule]] = {
            name: {CouplingRule.HELD} for name, random in actual.random.items() if random.any()
        }

    def bind(self) -> Bound:
        """The two worlds as one model."""
        actual = self.actual.bound
        shared = len(actual.builder.definitions)
        guards = list(actual.builder.guards)  # building its laws again would repeat them
        super().bind()
        self.builder.definitions += actual.builder.definitions[shared:]
        self.builder.checks |= actual.builder.checks
        self.builder.guards += guards
        self.bound.uses.extend(use for use in actual.uses if use.target is not None)
        self.bound.randoms.extend(actual.randoms)
        actual.preset_known()
        return self.bound

    def _attempt(
        self, definers: list[Definer], recursive: set[Entry], guesses: dict[str, Guess]
    ) -> list[Error]:
        definers[:] = [_TwinDefiner(plain, self) for plain in definers]
        return super()._attempt(definers, recursive, guesses)

    def actual_laws(self, name: str, offsets: np.ndarray) -> Iterator[tuple[np.ndarray, Law]]:
        """For each `~` that defines some of these elements: which ones, and its law on a row for
        every element. The other rows repeat one of its own."""
        blocks = self.actual_blocks
        stored = self.actual.bound.variables[name]
        for entry in self.actual.symbols.defined[name]:
            scope = blocks.scope(entry.context)
            if not isinstance(entry.node, tree.Sample) or not scope.frame.count:
                continue
            target = Target(entry.node.target, scope, blocks.evaluator)
            placed = target.place(stored)
            row_of = np.full(len(stored.known), -1)
            row_of[placed.offsets] = np.arange(len(placed.offsets))
            rows = row_of[offsets]
            is_covered = rows >= 0
            if not is_covered.any():
                continue
            distribution = blocks.evaluator.value(entry.value, scope)
            assert isinstance(distribution, Distribution)
            frame = placed.frame.subset(np.where(is_covered, rows, rows.max()))
            indices = [frame.lift(index, placed.frame) for index in placed.indices]
            vector = _vector(target, stored) if distribution.joint else None
            yield is_covered, distribution.at(frame, indices, vector)

    def require_same_law(self, entry: Entry, message: str, hint: str) -> None:
        """Of a function of data on the left of `~`, which the imagined world does not draw."""
        shared = len(self.actual.builder.definitions)
        old_frame, old = _law_of_data(self.actual_blocks, entry)
        frame, new = _law_of_data(self.blocks, entry)
        same = data(old_frame.count == frame.count)
        if old is not None and new is not None and same.equals(1):
            same = same_law(self.law_calls, old, new)
        self.builder.definitions += self.actual.builder.definitions[shared:]
        self.actual.bound.preset_known()
        blamed = frame if frame.count else frame.top
        blamed.require(
            same, entry.node.span, message, hint=hint, kind=UsageError, nature=Nature.FATAL
        )


def _law_of_data(blocks: Blocks, entry: Entry) -> tuple[Frame, Law | None]:
    """A row for each value of a function of data, and its law if there are any."""
    scope = blocks.scope(entry.context)
    is_function = scope.frame.count and entry.target is not None
    values = function_values(entry, scope, blocks.evaluator) if is_function else None
    return (scope.frame, None) if values is None else (values.frame, values.law)


def _vector(target: Target, stored: Stored) -> Any:
    """The value of a joint distribution, read from cells: each element then gets its law given
    the earlier ones, whether or not it was observed."""
    blank = np.full(len(stored.known), np.nan)
    unknown = dataclasses.replace(stored, known=blank, bounds=None, _first=stored.first)
    view = target.view(unknown, lambda at, indices: unknown.read(at, indices, None))
    if not isinstance(view, Array):
        return view
    return Array(target.frame, view.sizes(target.frame), view.element)


class _TwinDefiner(Definer):
    """Gives each random element its value in the imagined world, in place of a prior."""

    def __init__(self, plain: Definer, twin: TwinBinder) -> None:
        super().__init__(plain.name, plain.blocks, plain.bound, plain.given)
        for entry in self.blocks.symbols.about[self.name]:
            if entry.pair is not None:
                message = "--what-if cannot change the distribution of a pair"
                raise UsageError(message, entry.pair.span, hint="predict at the new inputs instead")
        self.twin = twin
        self.actual = twin.actual.bound.variables.get(self.name)
        self.was_random = twin.actual.random.get(self.name, np.zeros(0, bool))
        self.rules = twin.rules[self.name] = set()

    def _require_same_structure(self) -> None:
        if not (self.random.any() or self.was_random.any()):
            return
        same_shape = self.actual is not None and self.actual.shape == self.stored.shape
        if not same_shape or ((self.was_random & ~self.intervened) != self.random).any():
            raise changes_structure(self.blocks.symbols.about[self.name][0].node.span)

    def _unobserved(self, part: Part, placed: Placed, law: Law, joint: bool) -> None:
        self._require_same_structure()
        assert self.actual is not None
        known = self.actual.known[placed.offsets]
        x = cell(self.actual.first + placed.offsets) if np.isnan(known).any() else data(known)
        coupling = Coupling(self.twin.law_calls, placed.frame)
        value: Expr | None = None
        for is_covered, old in self.twin.actual_laws(self.name, placed.offsets):
            carried = coupling.carried(old, law, x)
            value = carried if value is None else select(data(is_covered), carried, value)
        assert value is not None
        self.rules |= coupling.rules or {CouplingRule.HELD}
        if value.is_data:
            self.stored.learn(placed.offsets, value.value)
        else:
            self._draw(placed, law, value, known)

    def _draw(self, placed: Placed, law: Law, value: Expr, known: np.ndarray) -> None:
        stored = self.stored
        bounds = support_bounds(law)
        if not law.discrete and not np.isnan(known).all():  # data may lie on the support's edge
            bounds = hull(bounds, data(known[~np.isnan(known)]).bounds)
        stored.bounds = hull(stored.bounds, bounds)
        if law.geometry == Geometry.SIMPLEX:
            stored.note_simplexes(placed.offsets.reshape(-1, law.width))
        target = stored.first + placed.offsets
        self.bound.use(placed.frame.rows, target)
        origin = Origin(self.name, self.builder.origin.span, placed.frame.rows, Role.PRIOR)
        self.bound.randoms.append(
            Random(
                target,
                origin,
                cell(target, bounds),
                ZERO,
                law.lower,
                law.upper,
                value,
                law.discrete,
            )
        )

    def finish(self) -> None:
        self._require_same_structure()
        super().finish()
        self.random[:] = False  # nothing is observed in this world, even where it is certain
