"""The step at which each piece of evidence arrives, and which variables run along the steps."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from ppl.errors import UsageError, suggestion
from ppl.graph.binding import Binder
from ppl.graph.bound import Bound, Observation, Reported
from ppl.graph.stored import Stored
from ppl.ir.tables import Table, where
from ppl.results.variable import Axis


def without_missing_cells(binder: Binder, asked: bool) -> list[Reported]:
    """What is reported; unless it was `asked` for by name, not the gaps in observed arrays."""
    bound = binder.bound
    latent = [item for item in bound.reported if item.variable.name not in bound.observed]
    inputs = binder.outline.inputs
    kept = [i for i in bound.reported if i in latent or i.variable.name not in inputs]
    return bound.reported if asked or not kept else kept


def some_of(item: Reported, rows: np.ndarray) -> Reported:
    variable = dataclasses.replace(item.variable, elements=item.variable.elements[rows])
    return Reported(variable, item.cells[rows])


def latest_read(table: Table, steps: np.ndarray) -> np.ndarray:
    """For each row, the greatest step among the cells that it reads."""
    latest = np.zeros(table.count, np.int64)
    for read in table.reads:
        rows, cells = read.pairs(table.count)
        np.maximum.at(latest, rows, steps[cells])
    return latest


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
        builder, reported = copy.copy(self.bound.builder), []
        builder.cells = copy.deepcopy(builder.cells)  # what one fit allocates, the next can reuse
        for item in self.bound.reported:
            own = np.minimum(self.of_cells[item.cells], self.axis.size)
            if (due := (own == step) | (own == 0)).any():
                reported.append(some_of(item, due))
        observations = [
            dataclasses.replace(o, table=table, offsets=o.offsets[seen], group=o.group[seen])
            for o, steps in self.observations
            for seen in [steps <= step]
            for table in where(o.table, seen)
        ]
        return dataclasses.replace(
            self.bound,
            builder=builder,
            observations=observations,
            constraints=[p for t, steps in self.constraints for p in where(t, steps <= step)],
            reported=reported,
            simplified={},
        )


def _step_axis(bound: Bound, along: str | None) -> Axis:
    arrays = [variable.axes for variable, _ in bound.observed.values() if variable.axes]
    if along is not None:
        named = {axis.name: axis for axes in arrays for axis in axes if axis.name}
        if along not in named:
            hint = suggestion(along, named) or f"their sizes are {', '.join(named) or 'unnamed'}"
            raise UsageError(f"no observed array runs along `{along}`", hint=hint)
        return named[along]
    rows = [Axis(table.count) for table in bound.constraints if table.count > 1]
    if not arrays and not rows:
        hint = "observe an array, such as `data x[T]`; its index counts the steps"
        raise UsageError("filtering needs a sequence of observations", hint=hint)
    return max([axes[0] for axes in arrays] or rows, key=lambda axis: axis.size)


def _steps_of(stored: Stored, axis: Axis, recurrent: bool) -> np.ndarray:
    """Each element's index along the steps, or 0 if the variable has no such axis."""

    def resembles(own: Axis) -> bool:
        unnamed = own.name is None or axis.name is None
        return own.size >= axis.size if recurrent else own.size == axis.size and unnamed

    places = [k for k, own in enumerate(stored.axes) if axis.name and own.name == axis.name]
    places = places or [k for k, own in enumerate(stored.axes) if resembles(own)]
    if not places:
        return np.zeros(len(stored.known), np.int64)
    return np.unravel_index(np.arange(len(stored.known)), stored.shape)[places[0]] + 1


def timeline(binder: Binder, statements: nx.DiGraph, along: str | None, asked: bool) -> Timeline:
    bound, graph, names = binder.bound, nx.DiGraph(), dict(statements.nodes(data="name"))
    graph.add_nodes_from(binder.random)
    graph.add_edges_from((names[a], names[b]) for a, b in statements.edges if names[b])
    axis, cells = _step_axis(bound, along), bound.builder.cells
    recurrent = {name for group in binder.groups if len(group) > 1 for name in group}
    recurrent |= set(nx.nodes_with_selfloops(graph))
    of_cells, of_elements = np.zeros(cells.size, np.int64), {}
    for name in binder.random:
        stored = bound.variables[name]
        of_elements[name] = steps = _steps_of(stored, axis, name in recurrent)
        if stored.has_cells:
            of_cells[stored.first : stored.first + len(steps)] = steps

    def by_reads(table: Table) -> np.ndarray:
        """For evidence that is no element: a step a row, or else the last step that it reads."""
        if table.count == axis.size:
            return np.arange(1, axis.size + 1)
        return np.minimum(latest_read(table, of_cells), axis.size)

    observations = []
    for item in bound.observations:
        own = of_elements.get(item.table.origin.name)
        steps = by_reads(item.table) if own is None else np.minimum(own[item.offsets], axis.size)
        if item.joint and (np.diff(steps) != 0)[np.diff(item.group) == 0].any():
            message = f"`{item.table.origin.name}` is observed as one vector, not step by step"
            raise UsageError(message, item.table.origin.span, hint="name the steps with --along")
        observations.append((item, steps))
    constraints = [
        (
            table,
            np.zeros(table.count, np.int64) if table.origin.role == "order" else by_reads(table),
        )
        for table in bound.constraints
    ]
    # Observed values are constants to what reads them, so this would see them ahead of time.
    stepped = [name for name in bound.observed if of_elements[name].any()]
    informed = {name for source in stepped for name in nx.descendants(graph, source)}
    reported = []
    for one in without_missing_cells(binder, asked):
        name = one.variable.name
        if name not in informed or of_elements[name].any():
            reported.append(one)
        elif asked:
            message = f"`{name}` reads the observations themselves, so it has no belief by step"
            raise UsageError(message, hint="leave it out of the query")
    bound.reported = reported
    if not reported:
        raise UsageError("there is no unknown variable to filter")
    return Timeline(bound, axis, of_cells, observations, constraints)
