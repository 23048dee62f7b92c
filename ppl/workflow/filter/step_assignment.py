"""Which axis counts the steps, and the step of each element and of each row of evidence.

`time_axes` says which sizes, axes and loops count the same thing. One such counter is chosen for
time, and whatever runs along it takes its steps from it.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Observation, Reported
from ppl.bind.builtin_functions import is_reduction
from ppl.bind.problem import Problem
from ppl.errors import Span, UsageError, suggestion
from ppl.graph.symbol_table import Entry, SymbolTable, references
from ppl.ir.expr import Expr
from ppl.ir.rows import Rows
from ppl.ir.statements import Role, Table
from ppl.syntax import tree
from ppl.variables import Axis
from ppl.workflow.element_graph import descendants, name_graph
from ppl.workflow.filter.latest_reads import ObservationsRead, latest_read, passed_on
from ppl.workflow.filter.time_axes import Axes, AxisCount
from ppl.workflow.filter.timeline import Timeline, without_missing_cells

READ_THE_PAST = "let a step read only earlier observations; give a summary of them all as data"


class _CounterValues(NamedTuple):
    counter: Hashable
    values: np.ndarray  # on each row of a table


class _TimeAxis(NamedTuple):
    """A counter that could be that of the steps."""

    counter: Hashable
    axis: Axis


def _positions(rows: Rows) -> np.ndarray:
    """Each row's place, from 1, among those of its parent's row."""
    assert rows.owner is not None
    return np.arange(rows.count) - np.searchsorted(rows.owner, rows.owner) + 1


def _loop_counters(binder: Binder, axes: Axes, entry: Entry, rows: Rows) -> list[_CounterValues]:
    """Of the loops round a statement, outermost first."""
    counters = []
    for depth, block in enumerate(entry.context):
        if not isinstance(block, tree.For):
            continue
        loop = axes.loops[block]
        scope = binder.blocks.scope(entry.context[: depth + 1])
        variable = scope.names[block.name](scope)
        iteration = rows.within(scope.frame.rows)
        is_an_index = loop.over.index is not None or loop.lead is not None
        if is_an_index and isinstance(variable, Expr) and variable.is_data:
            values = variable.column(scope.frame.count).astype(np.int64)
            counters.append(_CounterValues(loop, values[iteration] + loop.shift))
        if loop.over.index is None:  # it runs over the values of a vector, so count their places
            along = loop.over.first_axis or AxisCount((loop, "position"))
            positions = _positions(scope.frame.rows)[iteration]
            counters.append(_CounterValues(along.counter, positions + along.offset))
    return counters


def _axis_counters(binder: Binder, axes: Axes, entry: Entry, rows: Rows) -> list[_CounterValues]:
    """Of the axes of a statement about whole arrays."""
    of_statement = binder.blocks.scope(entry.context).frame.rows
    levels: list[Rows] = []  # one for each axis
    level = rows
    while level is not of_statement and level.parent is not None:
        levels.insert(0, level)
        level = level.parent
    known = axes.of(entry).axes
    counters = []
    for place, level in enumerate(levels):
        count = known[place] if place < len(known) else None
        count = count or AxisCount((entry, place))
        positions = _positions(level)[rows.within(level)]
        counters.append(_CounterValues(count.counter, positions + count.offset))
    return counters


def _with_sources(symbols: SymbolTable, entry: Entry) -> list[Entry]:
    """A statement, and the `=` statements that it reads, directly or through others."""
    entries = [entry]
    for each in entries:
        for name in {read.name for read, _ in symbols.reads(each)}:
            sources = (x for x in symbols.defined.get(name, ()) if isinstance(x.node, tree.Assign))
            entries += [source for source in sources if source not in entries]
    return entries


def _inputs_behind(symbols: SymbolTable, entry: Entry) -> set[str]:
    """The inputs that a statement reads, directly or through `=`."""
    reads = (read for each in _with_sources(symbols, entry) for read, _ in symbols.reads(each))
    return {read.name for read in reads} & symbols.inputs.keys()


def _reduced_whole(symbols: SymbolTable, entry: Entry) -> set[str]:
    """The names that the right of a statement reduces with no index, as in `sd(log(y))`."""
    nodes = (node for each in _with_sources(symbols, entry) for node in each.value.walk())
    reads = (read for call in filter(is_reduction, nodes) for read in references(call))
    return {name.name for name, indices in reads if not indices}


class _StepAssigner:
    def __init__(self, problem: Problem, binder: Binder, along: str | None) -> None:
        self.binder = binder
        self.bound = bound = binder.bound
        self.axes = Axes(binder.symbols, bound)
        self.entries: dict[Span | None, Entry] = {
            entry.node.span: entry for entry in binder.symbols.entries
        }
        self.counter, self.axis = self._longest() if along is None else self._named(along)
        self.of_elements = {name: self._of_variable(name) for name in binder.random}
        self.of_cells = np.zeros(bound.builder.cells.size, np.int64)
        for name, steps in self.of_elements.items():
            stored = bound.variables[name]
            if stored.has_cells:
                self.of_cells[stored.first : stored.first + len(steps)] = steps
        self.observations_read = ObservationsRead.of(problem, bound, self.of_elements)

    def _counters(self, table: Table) -> list[_CounterValues]:
        """What a statement's rows run over. Nothing, if they are the elements of a variable."""
        origin = table.origin
        entry = self.entries.get(origin.span)
        observes_a_variable = origin.role == Role.OBSERVATION and origin.name in self.binder.random
        if entry is None or entry.name is not None or observes_a_variable:
            return []
        assert origin.rows is not None
        return [
            *_loop_counters(self.binder, self.axes, entry, origin.rows),
            *_axis_counters(self.binder, self.axes, entry, origin.rows),
        ]

    def _labelled(self, counter: Hashable, values: np.ndarray) -> _TimeAxis:
        """With the name and labels of an axis that counts the same, if there is one."""
        size = max(int(values.max()), 1)
        for name, stored in self.bound.variables.items():
            for place, axis in enumerate(stored.axes):
                if axis.name and axis.size == size and self.axes.same((name, place), counter):
                    return _TimeAxis(counter, axis)
        return _TimeAxis(counter, Axis(size))

    def _candidates(self, arrays: Iterable[str], tables: Iterable[Table]) -> list[list[_TimeAxis]]:
        """The axes of each array and the counters of each statement, outermost first."""
        candidates = []
        for name in arrays:
            axes = self.bound.variables[name].axes
            candidates.append([_TimeAxis((name, place), axis) for place, axis in enumerate(axes)])
        for table in tables:
            candidates.append([self._labelled(*counted) for counted in self._counters(table)])
        return [axes for axes in candidates if axes]

    def _of_observations(self) -> list[list[_TimeAxis]]:
        tables = (observation.table for observation in self.bound.observations)
        return self._candidates(self.bound.observed, tables)

    def _of_conditions(self) -> list[list[_TimeAxis]]:
        """And of factors, and of observed arrays that are defined by `=`."""
        arrays = []
        for table in self.bound.constraints:
            entry = self.entries.get(table.origin.span)
            if entry and entry.name and isinstance(entry.node, tree.Observe):
                arrays.append(entry.name)
        return self._candidates(arrays, self.bound.constraints)

    def _longest(self) -> _TimeAxis:
        """Conditions count the steps only if no observations do."""
        candidates = self._of_observations() or self._of_conditions()
        if not candidates:
            hint = "observe an array, such as `data x[T]`; its index counts the steps"
            raise UsageError("filtering needs a sequence of observations", hint=hint)
        return max((axes[0] for axes in candidates), key=lambda outermost: outermost.axis.size)

    def _named(self, along: str) -> _TimeAxis:
        named: dict[str, _TimeAxis] = {}
        for candidate in itertools.chain(*self._of_observations(), *self._of_conditions()):
            if candidate.axis.name:
                named.setdefault(candidate.axis.name, candidate)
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
    def _of_computed_cells(self) -> np.ndarray:
        return passed_on(self.of_cells, self.bound.builder.definitions)

    def of_statement(self, table: Table) -> np.ndarray:
        """Each row's step: by its counter, or else the last step that it reads.

        It is never before that of an observation that it reads.
        """
        if table.origin.role == Role.ORDER:  # part of the prior
            return np.zeros(table.count, np.int64)
        for counter, values in self._counters(table):
            if self.axes.same(counter, self.counter):
                steps = np.maximum(values, 1)
                break
        else:
            steps = latest_read(table, self._of_computed_cells)
        read = self.observations_read.of_statements.get(table.origin.span)
        if read is not None and len(read) == table.count:
            steps = np.maximum(steps, read)
        if not steps.all():
            self._require_no_series_read(table)
        return np.minimum(steps, self.axis.size)

    def _require_no_series_read(self, table: Table) -> None:
        """Of evidence that would count from the start. An input along the steps may be the design,
        which is known by then, or what happened at each step, which is not."""
        entry = self.entries.get(table.origin.span)
        for name in sorted(_inputs_behind(self.binder.symbols, entry)) if entry else ():
            if name not in self.binder.random and self._of_variable(name).any():
                raise UsageError(
                    f"this reads `{name}`, which runs along the steps, but has no step of its own",
                    table.origin.span,
                    ["counted from the start, it would let early steps see later data"],
                    "write it in a loop over the steps; or, if it is known beforehand, make what "
                    f"it reads an input, as in `data top = max({name})`",
                )

    def _require_no_summary_of_itself(self, entry: Entry) -> None:
        """Of `log(y) ~ ...`, whose `y` is a constant to all else that reads it."""
        assert entry.target is not None
        on_the_left = {name.name for name, _ in references(entry.target)}
        for name in sorted(on_the_left & _reduced_whole(self.binder.symbols, entry)):
            if name in self.bound.variables and self._of_variable(name).any():
                message = f"this depends on a summary of all `{name}`, later steps included"
                raise UsageError(message, entry.node.span, hint=READ_THE_PAST)

    def of_observation(self, observation: Observation) -> np.ndarray:
        name, span = observation.table.origin.name, observation.table.origin.span
        offsets = observation.offsets
        if name in self.of_elements:
            steps = np.minimum(self.of_elements[name][offsets], self.axis.size)
        else:
            steps = self.of_statement(observation.table)
            self._require_no_summary_of_itself(self.entries[span])
        in_one_vector = np.diff(observation.group) == 0
        if observation.joint and np.diff(steps)[in_one_vector].any():
            message = f"`{name}` is observed as one vector, not step by step"
            raise UsageError(message, span, hint="name the steps with --along")
        return self._after_its_parents(name, offsets, steps, span)

    def require_no_later_reads(self, reported: Reported) -> None:
        name, offsets = reported.variable.name, reported.variable.elements
        if name in self.of_elements and name not in self.bound.observed:
            span = self.binder.symbols.defined[name][0].node.span
            self._after_its_parents(name, offsets, self.of_elements[name][offsets], span)

    def _after_its_parents(
        self, name: str, offsets: np.ndarray, steps: np.ndarray, span: Span | None
    ) -> np.ndarray:
        """The steps of some elements. One that has none takes that of what it reads."""
        if name not in self.observations_read.of_elements:
            return steps
        read = np.minimum(self.observations_read.of_elements[name][offsets], self.axis.size)
        reads_ahead = (read > steps) & (steps > 0)
        if reads_ahead.any():
            row = reads_ahead.argmax()
            element = self.bound.variables[name].element_name(offsets[row])
            message = f"`{element}` depends on an observation of step {read[row]}, a later one"
            raise UsageError(message, span, hint=READ_THE_PAST)
        return np.maximum(steps, read)


def _filterable(
    problem: Problem, binder: Binder, steps: Mapping[str, np.ndarray]
) -> list[Reported]:
    """What can be reported by step.

    Observed values are constants to what reads them, so a static variable that does would see them
    ahead of time.
    """
    is_queried = bool(problem.queries or binder.symbols.queries)
    sequences = [name for name in binder.bound.observed if steps[name].any()]
    reads_observations = descendants(name_graph(binder.symbols), sequences)
    filterable = []
    for reported in without_missing_cells(binder, is_queried):
        name = reported.variable.name
        is_a_sequence = name in steps and steps[name].any()
        if is_a_sequence or name not in reads_observations:
            filterable.append(reported)
        elif is_queried:
            message = f"`{name}` reads the observations themselves, so it cannot be filtered"
            raise UsageError(message, hint="leave it out of the query")
    if not filterable:
        raise UsageError("there is no unknown variable to filter")
    return filterable


def timeline_of(problem: Problem, binder: Binder, along: str | None) -> Timeline:
    bound = binder.bound
    steps = _StepAssigner(problem, binder, along)
    observations = [(observed, steps.of_observation(observed)) for observed in bound.observations]
    constraints = [(table, steps.of_statement(table)) for table in bound.constraints]
    bound = replace(bound.branch(), reported=_filterable(problem, binder, steps.of_elements))
    for reported in bound.reported:
        steps.require_no_later_reads(reported)
    return Timeline(bound, steps.axis, steps.of_cells, observations, constraints)
