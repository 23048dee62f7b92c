"""Binding a program to data, variable by variable in the graph's order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ppl.bind.block_scopes import Blocks
from ppl.bind.bound import Bound, Observation
from ppl.bind.definer import Definer, condition, observation
from ppl.bind.enums import enum_labels
from ppl.bind.evaluator import Evaluator
from ppl.bind.guards import drop_needless_number_checks
from ppl.bind.inputs import Inputs
from ppl.bind.name_checks import MISSING_CELL
from ppl.bind.scope import Scope, Value, fixed
from ppl.bind.soundness import check_soundness, cycle_error
from ppl.bind.stored import Stored, hull
from ppl.bind.targets import require_same_shape
from ppl.data import Dataset
from ppl.distributions.law import Distribution
from ppl.errors import DataError, Error, InferenceError, LimitError, ModelError, raise_together
from ppl.graph.symbol_table import Entry, SymbolTable
from ppl.ir.arrays import Array, span_out
from ppl.ir.expr import UNBOUNDED, Bounds, Expr, data, truth
from ppl.ir.frames import Builder
from ppl.ir.interpreter import interpret
from ppl.ir.maths import equal, finite
from ppl.ir.ops import TINY
from ppl.ir.schedule import Cycle, mark, schedule
from ppl.ir.statements import Origin, Table
from ppl.syntax import tree
from ppl.variables import Axis

LONGEST_FOLDED_RECURRENCE = 20_000  # rows; a longer one on data alone is left to native code
Guess = tuple[tuple[Axis, ...], Bounds | None]


def _inquire(evaluator: Evaluator, node: tree.Inquiry, scope: Scope, warnings: list[str]) -> Value:
    from ppl.bind.inner.inquiry import (
        inquire,  # it loads the planner, which most models' checks can skip
    )

    return inquire(evaluator, node, scope, warnings)


class _ParentFailed(Exception):
    """A variable cannot be bound because of a fault that is already reported."""


class Binder:
    def __init__(
        self, symbols: SymbolTable, groups: Sequence[list[str]], dataset: Dataset, drawn: bool
    ) -> None:
        """With `drawn`, data that `~` defines are to be simulated, not observed."""
        self.symbols, self.groups, self.dataset, self.drawn = symbols, groups, dataset, drawn
        self.bound = Bound(Builder(), simulating=drawn)
        self.builder = self.bound.builder
        self.enums = enum_labels(symbols, dataset, self.bound.warnings)
        inquire = partial(_inquire, warnings=self.bound.warnings)
        self.evaluator = Evaluator(symbols, self.enums, inquire)
        self.top = Scope(self.builder.root(), {}, self._lookup)
        self.blocks = Blocks(symbols, self.evaluator, self.top)
        self.inputs = Inputs(self.evaluator.rules, dataset, self.bound, self.default)
        self.group_of = {name: group for group in groups for name in group}
        self.random: dict[str, np.ndarray] = {}  # which elements of each variable `~` defines
        self.given: dict[str, Stored | None] = {}
        self.started: set[str] = set()
        self.failed: set[str] = set()
        self.recurrent = False

    def bind(self) -> Bound:
        errors: list[Error] = list(self._undeclared())
        for group in self.groups:
            if group[0] in self.symbols.about:
                with self._collecting(errors):
                    self.variable(group[0], None)
        for entry in self.symbols.entries:
            if entry.name is None:
                with self._collecting(errors):
                    self._evidence(entry)
        raise_together(errors)
        check_soundness(self.bound, self.recurrent)
        drop_needless_number_checks(self.bound)
        return self.bound

    @contextmanager
    def _collecting(self, errors: list[Error]) -> Iterator[None]:
        try:
            yield
        except LimitError:
            raise
        except Error as error:
            errors.append(error)
        except _ParentFailed:
            pass
        except RecursionError:
            hint = "name some of its parts with `=`, or write it as a sum over an array"
            raise LimitError(
                "this is nested too deeply", self.builder.origin.span, hint=hint
            ) from None

    def _undeclared(self) -> Iterator[Error]:
        for name in {*self.dataset.names(), *self.symbols.defined} - set(self.symbols.inputs):
            if self.symbols.is_random(name) and (found := self.dataset.find(name)) is not None:
                entry = self.symbols.defined[name][0]
                hint = (
                    f"to observe it, add `data {name}{'[N]' * bool(found.shape)}`; "
                    "otherwise rename one"
                )
                message = f"`{name}` is supplied in {found.origin}, but is not declared as data"
                yield DataError(message, entry.node.span, hint=hint)

    def _lookup(self, node: tree.Name, scope: Scope) -> Value | None:
        if node.name not in self.symbols.names:
            return None
        return self.variable(node.name, node).value(scope.frame, node.span)

    def default(self, node: tree.Expression) -> np.ndarray:
        """The value of an input's default, in which NA is a missing cell unless it has a use."""
        labelled = any(labels.number(MISSING_CELL) for labels in self.enums.values())
        if labelled or MISSING_CELL in self.symbols.names:
            return self.numbers(node)
        return self.numbers(node, self.top.having({MISSING_CELL: lambda _: data(math.nan)}))

    def numbers(self, node: tree.Expression, scope: Scope | None = None) -> np.ndarray:
        """The value of an expression of data."""
        value = self.evaluator.numeric(node, scope or self.top)
        frame, flat = value.flat() if isinstance(value, Array) else (self.top.frame, value)
        shape = value.fixed_shape() if isinstance(value, Array) else ()
        return fixed(flat, node, "this").column(frame.count).reshape(shape)

    def variable(self, name: str, asked: tree.Node | None) -> Stored:
        variables = self.bound.variables
        if name in self.failed:
            raise _ParentFailed
        if name not in variables:
            if self.given.get(name) is not None:  # a loop over its own size needs only the input
                return self.given[name]  # type: ignore[return-value]
            if name in self.started:
                message = f"`{name}` is needed here to work out its own size or indices"
                raise ModelError(message, asked.span if asked else None)
            group = self.group_of[name] if name in self.symbols.about else [name]
            self.started.update(group)
            origin = self.builder.origin
            try:
                if name in self.symbols.about:
                    self._define(group)
                else:
                    variables[name] = self.inputs.bind(name, optional=False, drawn=False)
            except (Error, _ParentFailed):
                self.failed.update(group)
                raise
            self.builder.origin = origin
        return variables[name]

    def _given(self, name: str) -> Stored | None:
        if name not in self.symbols.inputs and name not in self.symbols.sizes:
            return None
        drawn = self.drawn and self.symbols.is_random(name)
        settled = any(not isinstance(e.node, tree.Sample) for e in self.symbols.about[name])
        given = self.inputs.bind(name, drawn or settled, drawn)
        shapeless = name in self.symbols.inputs and self.symbols.inputs[name].shape is None
        return (
            None
            if shapeless
            and not given.defined.any()
            and given.supplied is None
            and name in self.symbols.defined
            else given
        )

    def _define(self, group: list[str]) -> None:
        """A recurrence reads its own shape and bounds: guess them, and repeat until they hold."""
        inside = set(group)
        reads = {
            entry: {name.name for name, _ in self.symbols.reads(entry)} & self.symbols.names
            for name in group
            for entry in self.symbols.about[name]
        }
        recursive = {entry for entry, names in reads.items() if names & inside}
        self.recurrent |= bool(recursive)
        for name in sorted(set().union(*reads.values()) - inside if recursive else ()):
            if name in self.symbols.about:
                self.variable(name, None)  # now, so that a repeat does not undo it
        given = {name: self._given(name) for name in group}
        self.given |= given
        lists: tuple[list[Any], ...] = (
            self.builder.definitions,
            self.builder.guards,
            self.builder.mixtures,
            self.bound.randoms,
            self.bound.observations,
            self.bound.constraints,
            self.bound.uses,
        )
        lengths = list(map(len, lists))
        guesses: dict[str, Guess] = {}
        for attempt in range(12):
            definers = [Definer(name, self.blocks, self.bound, given[name]) for name in group]
            faults = self._attempt(definers, recursive, guesses)
            revised = {d.name: _revised(d, attempt, bool(faults)) for d in definers}
            if not any(revised.values()):
                break
            guesses = {
                d.name: revised[d.name] or (d.stored.axes, d.stored.bounds) for d in definers
            }
            for items, length in zip(lists, lengths):
                del items[length:]
            self.blocks.values.clear()
            for name in group:
                del self.bound.variables[name]
        else:
            raise ModelError(
                f"the shape of `{group[0]}` depends on itself", self.builder.origin.span
            )
        raise_together(faults)
        if recursive:
            self._fold(definers, lengths[0])
        for definer in definers:
            definer.finish()
            self.random[definer.name] = definer.random

    def _attempt(
        self, definers: list[Definer], recursive: set[Entry], guesses: dict[str, Guess]
    ) -> list[Error]:
        for definer in definers:
            for part in definer.definitions():
                if part.entry not in recursive:
                    definer.evaluate(part)
            axes, bounds = guesses.get(definer.name, (definer.axes(), None))
            stored = self.bound.variables[definer.name] = definer.lay_out(axes, self.drawn)
            stored.bounds = bounds
        faults = []
        pending = [(definer, part) for definer in definers for part in definer.definitions()]
        for definer, part in sorted(pending, key=lambda item: item[1].entry in recursive):
            try:
                definer.define(part)
            except Error as error:
                faults.append(error)
            except _ParentFailed:
                raise_together(faults)
                raise
        return faults

    def _fold(self, definers: list[Definer], start: int) -> None:
        """A recurrence on data alone is data."""
        tables, cells = self.builder.definitions[start:], self.builder.cells
        if not tables or sum(table.count for table in tables) > LONGEST_FOLDED_RECURRENCE:
            return
        stores = [stored for stored in self.bound.variables.values() if stored.has_cells]
        state = cells.state()
        available = cells.mask(table.writes for table in tables)
        for stored in stores:
            place = slice(stored.first, stored.first + len(stored.known))
            state[place] = stored.known
            available[place] |= ~np.isnan(stored.known) | ~stored.defined
        needed = mark(cells.mask(), (read for table in tables for read in table.reads))
        if (needed & ~available).any() or any(definer.random.any() for definer in definers):
            return
        try:
            interpret(schedule(tables, cells.size), state)
        except Cycle as cycle:
            raise cycle_error(self.bound, cycle) from None
        for stored in (definer.stored for definer in definers):
            offsets = np.flatnonzero(stored.defined)
            stored.learn(offsets, state[stored.first + offsets])

    def _evidence(self, entry: Entry) -> None:
        """A condition, a factor, or an observed function of data."""
        span = entry.node.span
        self.builder.origin = Origin((entry.target or entry.node).span.text, span)
        scope = self.blocks.scope(entry.context)
        if not scope.frame.count or (self.drawn and entry.target is not None):
            return
        value = self.evaluator.numeric(entry.target or entry.value, scope)
        frame, indices = span_out(
            scope.frame, value.sizes(scope.frame) if isinstance(value, Array) else ()
        )
        if not frame.count:
            return
        self.bound.use(frame.rows)
        flat: Expr = value.at(frame, indices) if isinstance(value, Array) else value
        if isinstance(entry.node, tree.Condition):
            if not flat.is_integer:
                hint = f"compare it with something, as in `condition {entry.value.span.text} > 0`"
                raise ModelError("a condition must be true or false", entry.value.span, hint=hint)
            self.bound.constraints.append(condition(entry, frame, truth(flat)))
        elif entry.target is None:
            if not flat.is_data:
                frame.require_number(flat, span, "a factor")
            else:
                message = "the evidence is impossible: this factor is -inf"
                frame.require(~equal(flat, -math.inf), span, lambda: message, kind=InferenceError)
                frame.require(
                    finite(flat),
                    span,
                    lambda x: f"a factor must be a finite number, not {x}",
                    [flat],
                )
            self.bound.constraints.append(
                Table(frame.count, flat, Origin(span.text, span, frame.rows, "factor"))
            )
        else:
            hint = (
                "to give a function of a random variable a distribution, draw it and then transform"
            )
            x = fixed(flat, entry.target, "a function on the left of `~`", hint)
            d = self.evaluator.value(entry.value, scope)
            if not isinstance(d, Distribution):
                raise ModelError("`~` needs a distribution", entry.value.span)
            require_same_shape(scope.frame, value, entry.target, d, entry.value)
            own = (
                Array(scope.frame, value.sizes(scope.frame), value.element)
                if isinstance(value, Array)
                else value
            )
            law, rows, text = (
                d.at(frame, indices, own),
                np.arange(frame.count),
                entry.target.span.text,
            )
            table = observation(entry, frame, law, x, lambda row: text, rows)
            group = frame.rows.within(scope.frame.rows)
            masses = law.masses(x, frame.count)
            self.bound.observations.append(
                Observation(
                    table, rows, law.discrete, d.joint, group, masses, law.geometry, law.width
                )
            )


def _revised(definer: Definer, attempt: int, faulty: bool) -> Guess | None:
    """A better guess of a variable's axes and bounds, unless the one that was used holds."""
    stored, axes = definer.stored, definer.axes()
    if tuple(axis.size for axis in axes) != stored.shape:
        return axes, None
    assumed, found = stored.assumed, stored.bounds
    if faulty or assumed is None or found is None:
        return None
    if hull(assumed, found) != assumed:
        low = (
            found[0]
            if found[0] >= assumed[0]
            else max(x for x in (TINY, 0.0, -math.inf) if x <= found[0])
        )
        high = (
            found[1] if found[1] <= assumed[1] else min(x for x in (1.0, math.inf) if x >= found[1])
        )
        # The first guess came from the base case alone, so the full range may simply be wider.
        return axes, found if attempt == 0 and found[2] else (low, high, found[2])
    return (axes, found) if attempt == 0 and assumed == UNBOUNDED != found else None
