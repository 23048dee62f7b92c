"""The step at which each piece of evidence arrives, and which variables run along the steps."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Bound, Observation, Reported, Use
from ppl.bind.problem import Problem
from ppl.errors import Span, UsageError, suggestion
from ppl.graph.symbol_table import Entry
from ppl.ir.expr import Expr
from ppl.ir.rows import Rows
from ppl.ir.schedule import Flow, mark
from ppl.ir.statements import Table, where
from ppl.syntax import tree
from ppl.variables import Axis
from ppl.workflow.element_graph import descendants, name_graph
from ppl.workflow.filter.latest_reads import ObservationsRead, latest_read, passed_on
from ppl.workflow.filter.time_axes import Axes, AxisCount


def without_missing_cells(binder: Binder, asked: bool) -> list[Reported]:
    """What is reported; unless it was `asked` for by name, not the gaps in observed arrays."""
    bound = binder.bound
    latent = [item for item in bound.reported if item.variable.name not in bound.observed]
    inputs = binder.symbols.inputs
    kept = [i for i in bound.reported if i in latent or i.variable.name not in inputs]
    return bound.reported if asked or not kept else kept


def some_of(item: Reported, rows: np.ndarray) -> Reported:
    variable = dataclasses.replace(item.variable, elements=item.variable.elements[rows])
    return Reported(variable, item.cells[rows])


@dataclass(frozen=True, eq=False)
class Timeline:
    """Steps count from 1. Step 0 is that of a static variable, or of evidence known beforehand."""

    bound: Bound
    axis: Axis
    of_cells: np.ndarray
    observations: Sequence[tuple[Observation, np.ndarray]]  # each with its rows' steps
    constraints: Sequence[tuple[Table, np.ndarray]]

    @property
    def evidence(self) -> list[tuple[Table, np.ndarray]]:
        return [*((item.table, steps) for item, steps in self.observations), *self.constraints]

    def is_static(self, item: Reported) -> bool:
        return not self.of_cells[item.cells].any()

    def until(self, step: int) -> Bound:
        """The model with the evidence so far, reporting what is believed at this step."""
        builder = copy.copy(self.bound.builder)
        builder.cells = builder.cells.branch()  # what one fit allocates, the next can reuse
        builder.definitions = list(builder.definitions)
        reported = []
        for item in self.bound.reported:
            due = self.due(item, step)
            if due.any():
                reported.append(some_of(item, due))
        observations = []
        for whole, steps in self.observations:
            seen = steps <= step
            for table in where(whole.table, seen):
                part = dataclasses.replace(
                    whole,
                    offsets=whole.offsets[seen],
                    group=whole.group[seen],
                    masses=whole.masses[seen],
                )
                observations.append(dataclasses.replace(part, table=table))
        bound = dataclasses.replace(
            self.bound,
            builder=builder,
            observations=observations,
            constraints=[p for t, steps in self.constraints for p in where(t, steps <= step)],
            uses=self._uses_until(step),
            reported=reported,
        )
        self._drop_later_improper(bound, step)
        return bound

    def due(self, item: Reported, step: int) -> np.ndarray:
        """Which of its elements a step reports. The last step also reports the forecasts."""
        own = np.minimum(self.of_cells[item.cells], self.axis.size)
        return (own == step) | (own == 0)

    def _uses_until(self, step: int) -> list[Use]:
        """The checks on later evidence are set aside with it."""
        steps = {(t.origin.span, t.origin.rows): own for t, own in self.evidence}
        uses = []
        for use in self.bound.uses:
            if use.target is None:
                _, span = cast(tuple[str, Span], use.statement)
                use = dataclasses.replace(use, seen=steps[span, use.rows] <= step)
            uses.append(use)
        return uses

    def _drop_later_improper(self, bound: Bound, step: int) -> None:
        """A later element with a flat prior does not integrate to one, so pruning would keep it."""
        cells = bound.builder.cells
        later = cells.mask(r.target for r in bound.randoms if r.draw is None)
        later[: len(self.of_cells)] &= self.of_cells > step
        if not later.any():
            return
        priors = [dataclasses.replace(r.density, target=r.target) for r in bound.randoms]
        flow = Flow([*bound.builder.definitions, *priors], cells.size)
        reads = (read for table in bound.evidence for read in table.reads)
        later &= ~flow.upstream(mark(cells.mask([bound.reported_cells]), reads))[0]
        absent = flow.downstream(later)
        bound.randoms = [part for r in bound.randoms for part in where(r, ~absent[r.target])]


Counted = tuple[Hashable, np.ndarray]  # a counter, and its value on each row of a table
Candidate = tuple[Hashable, Axis]  # a counter that could be that of the steps


def _counters(binder: Binder, axes: Axes, entry: Entry, table: Table) -> list[Counted]:
    """What the rows of a statement run over: its loops, outermost first, and then its axes."""
    rows = table.origin.rows
    assert rows is not None
    found: list[Counted] = []
    for depth, item in enumerate(entry.context):
        if isinstance(item, tree.For):
            loop = axes.loops[item]
            scope = binder.blocks.scope(entry.context[: depth + 1])
            value = scope.names[item.name](scope)
            own = rows.within(scope.frame.rows)
            is_index = loop.over.index is not None or loop.lead is not None
            if is_index and isinstance(value, Expr) and value.is_data:
                values = value.column(scope.frame.count).astype(np.int64)
                found.append((loop, values[own] + loop.shift))
            if loop.over.index is None:  # over the values of a vector
                along = loop.over.axes[0] if loop.over.axes else None
                along = along or AxisCount((loop, "position"))
                found.append((along.counter, _positions(scope.frame.rows)[own] + along.offset))
    statement = binder.blocks.scope(entry.context).frame.rows
    levels = [rows]
    while levels[0] is not statement and levels[0].parent is not None:
        levels.insert(0, levels[0].parent)
    counts = axes.of(entry).axes
    for place, level in enumerate(levels[1:]):
        count = counts[place] if place < len(counts) else None
        count = count or AxisCount((entry, place))
        found.append((count.counter, _positions(level)[rows.within(level)] + count.offset))
    return found


def _positions(rows: Rows) -> np.ndarray:
    """Each row's place, from 1, among those of its parent's row."""
    assert rows.owner is not None
    return np.arange(rows.count) - np.searchsorted(rows.owner, rows.owner) + 1


class _Steps:
    """Finds the counter of the steps, and places elements and evidence along it."""

    def __init__(self, problem: Problem, binder: Binder, along: str | None) -> None:
        self.binder = binder
        self.bound = bound = binder.bound
        self.axes = Axes(binder.symbols, bound)
        self.entries: dict[Span | None, Entry] = {e.node.span: e for e in binder.symbols.entries}
        self.counter, self.axis = self._longest() if along is None else self._named(along)
        self.of_elements = {name: self._of_variable(name) for name in binder.random}
        self.of_cells = np.zeros(bound.builder.cells.size, np.int64)
        for name, steps in self.of_elements.items():
            stored = bound.variables[name]
            if stored.has_cells:
                self.of_cells[stored.first : stored.first + len(steps)] = steps
        self.read = ObservationsRead.of(problem, bound, self.of_elements)

    def _runs_over(self, table: Table) -> list[Counted]:
        """Nothing, for a table that speaks of a variable's elements."""
        entry = self.entries.get(table.origin.span)
        of_variable = table.origin.role == "observation" and table.origin.name in self.binder.random
        if entry is None or entry.name is not None or of_variable:
            return []
        return _counters(self.binder, self.axes, entry, table)

    def _sequences(self, names: Iterable[str], tables: Iterable[Table]) -> list[list[Candidate]]:
        """The axes of each observed array, and the counters of each statement."""
        found: list[list[Candidate]] = [
            [((name, place), axis) for place, axis in enumerate(self.bound.variables[name].axes)]
            for name in names
        ]
        for table in tables:
            counters = self._runs_over(table)
            found.append([(counter, self._axis(counter, own)) for counter, own in counters])
        return [own for own in found if own]

    def _axis(self, counter: Hashable, steps: np.ndarray) -> Axis:
        """With the name and labels of an axis that counts the same, if there is one."""
        size = max(int(steps.max()), 1)
        for name, stored in self.bound.variables.items():
            for place, axis in enumerate(stored.axes):
                if axis.name and axis.size == size and self.axes.same((name, place), counter):
                    return axis
        return Axis(size)

    def _evidence(self) -> list[list[list[Candidate]]]:
        """Observations; and conditions, which count the steps only if nothing else does."""
        bound = self.bound
        entries = [self.entries.get(table.origin.span) for table in bound.constraints]
        computed = [e.name for e in entries if e and e.name and isinstance(e.node, tree.Observe)]
        return [
            self._sequences(bound.observed, (item.table for item in bound.observations)),
            self._sequences(computed, bound.constraints),
        ]

    def _longest(self) -> Candidate:
        observed, conditions = self._evidence()
        if not observed and not conditions:
            hint = "observe an array, such as `data x[T]`; its index counts the steps"
            raise UsageError("filtering needs a sequence of observations", hint=hint)
        return max((own[0] for own in observed or conditions), key=lambda item: item[1].size)

    def _named(self, along: str) -> Candidate:
        observed, conditions = self._evidence()
        named: dict[str, Candidate] = {}
        for counter, axis in itertools.chain(*observed, *conditions):
            if axis.name:
                named.setdefault(axis.name, (counter, axis))
        if along not in named:
            hint = suggestion(along, named) or f"their sizes are {', '.join(named) or 'unnamed'}"
            raise UsageError(f"no observed array runs along `{along}`", hint=hint)
        return named[along]

    def _of_variable(self, name: str) -> np.ndarray:
        """Each element's index along the steps, or 0 if the variable has no such axis."""
        stored = self.bound.variables[name]
        for place in range(len(stored.axes)):
            if self.axes.same((name, place), self.counter):
                return np.unravel_index(np.arange(len(stored.known)), stored.shape)[place] + 1
        return np.zeros(len(stored.known), np.int64)

    @cached_property
    def _computed(self) -> np.ndarray:
        return passed_on(self.of_cells, self.bound.builder.definitions)

    def of_statement(self, table: Table) -> np.ndarray:
        """By its counter, or else at the last step that it reads; never before an observation
        that it reads."""
        if table.origin.role == "order":
            return np.zeros(table.count, np.int64)
        counted = (own for c, own in self._runs_over(table) if self.axes.same(c, self.counter))
        steps = next(counted, None)
        steps = latest_read(table, self._computed) if steps is None else np.maximum(steps, 1)
        read = self.read.of_statements.get(table.origin.span)
        if read is not None and len(read) == table.count:
            steps = np.maximum(steps, read)
        return np.minimum(steps, self.axis.size)

    def of_observation(self, item: Observation) -> np.ndarray:
        name, span = item.table.origin.name, item.table.origin.span
        if name not in self.of_elements:
            steps = self.of_statement(item.table)
        else:
            steps = np.minimum(self.of_elements[name][item.offsets], self.axis.size)
        if item.joint and (np.diff(steps) != 0)[np.diff(item.group) == 0].any():
            message = f"`{name}` is observed as one vector, not step by step"
            raise UsageError(message, span, hint="name the steps with --along")
        if name not in self.read.of_elements:
            return steps
        read = np.minimum(self.read.of_elements[name][item.offsets], self.axis.size)
        if len(ahead := np.flatnonzero((read > steps) & (steps > 0))):
            element = self.bound.variables[name].element_name(item.offsets[ahead[0]])
            message = f"`{element}` depends on an observation of step {read[ahead[0]]}, a later one"
            hint = "let a step read only earlier observations; give a summary of them all as data"
            raise UsageError(message, span, hint=hint)
        return np.maximum(steps, read)


def _filterable(
    problem: Problem, binder: Binder, steps: Mapping[str, np.ndarray]
) -> list[Reported]:
    """Observed values are constants to what reads them, so a static variable that does would see
    them ahead of time."""
    asked = bool(problem.queries or binder.symbols.queries)
    stepped = [name for name in binder.bound.observed if steps[name].any()]
    informed = descendants(name_graph(binder.symbols), stepped)
    reported = []
    for item in without_missing_cells(binder, asked):
        name = item.variable.name
        if name not in informed or (name in steps and steps[name].any()):
            reported.append(item)
        elif asked:
            message = f"`{name}` reads the observations themselves, so it has no belief by step"
            raise UsageError(message, hint="leave it out of the query")
    if not reported:
        raise UsageError("there is no unknown variable to filter")
    return reported


def timeline(problem: Problem, binder: Binder, along: str | None) -> Timeline:
    bound = binder.bound
    steps = _Steps(problem, binder, along)
    observations = [(item, steps.of_observation(item)) for item in bound.observations]
    constraints = [(table, steps.of_statement(table)) for table in bound.constraints]
    bound.reported = _filterable(problem, binder, steps.of_elements)
    return Timeline(bound, steps.axis, steps.of_cells, observations, constraints)
