"""The latest step that each row of a statement reads."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.problem import Problem
from ppl.errors import Error, Span
from ppl.ir.statements import Statement, Table
from ppl.quick_dataclass import dataclass
from ppl.workflow.element_graph import unobserving


def latest_read(table: Table, steps: np.ndarray) -> np.ndarray:
    """For each row, the greatest step among the cells that it reads."""
    latest = np.zeros(table.count, np.int64)
    for read in table.reads:
        rows, cells = read.pairs(table.count)
        np.maximum.at(latest, rows, steps[cells])
    return latest


def _dependencies(statements: Sequence[Statement]) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a cell that is read and a cell that is written from it."""
    sources = [np.empty(0, np.int64)]
    targets = [np.empty(0, np.int64)]
    for statement in statements:
        for read in statement.reads:
            rows, cells = read.pairs(statement.count)
            sources.append(np.repeat(cells, statement.writes.shape[1]))
            targets.append(statement.writes[rows].ravel())
    return np.concatenate(sources), np.concatenate(targets)


def passed_on(steps: np.ndarray, statements: Sequence[Statement]) -> np.ndarray:
    """Give each cell that has no step the greatest one that it reads, through any statements."""
    source, target = _dependencies(statements)
    edges = np.flatnonzero(steps[target] == 0)
    edges = edges[np.argsort(source[edges], kind="stable")]
    source = source[edges]
    readers = target[edges].tolist()  # those of a cell run from starts[cell] to starts[cell + 1]
    starts = np.searchsorted(source, np.arange(len(steps) + 1)).tolist()

    # Searching from the latest step first reaches each cell once, with its final value.
    latest = steps.tolist()
    seeds = np.unique(source[steps[source] > 0])
    for seed in seeds[np.argsort(-steps[seeds])].tolist():
        pending = [seed]
        while pending:
            cell = pending.pop()
            for reader in readers[starts[cell] : starts[cell + 1]]:
                if not latest[reader]:
                    latest[reader] = latest[seed]
                    pending.append(reader)
    return np.array(latest)


@dataclass(frozen=True)
class ObservationsRead:
    """The latest observed step that evidence, or an element of a sequence, depends on.

    The bound model does not show this, since observed values are constants in it. So the model is
    bound again with nothing observed.
    """

    of_elements: Mapping[str, np.ndarray]  # of each variable with steps, and each observed one
    of_statements: Mapping[Span | None, np.ndarray]  # for each row

    @classmethod
    def of(
        cls, problem: Problem, bound: Bound, steps: Mapping[str, np.ndarray]
    ) -> ObservationsRead:
        symbols = problem.structure.symbols
        sequences = {name for name in bound.observed if steps[name].any()}
        read = {name.name for entry in symbols.entries for name, _ in symbols.reads(entry)}
        if not read & sequences:
            return cls({}, {})
        binder = unobserving(problem)
        with contextlib.suppress(Error):  # what needs a value as a constant stays unbound
            binder.bind()
        unobserved = binder.bound
        cells_of = {
            name: unobserved.variables[name].first + np.arange(len(steps[name]))
            for name, of_elements in steps.items()
            if name in bound.observed or of_elements.any()
            if name in binder.random and len(binder.random[name]) == len(of_elements)
        }
        observed_at = np.zeros(unobserved.builder.cells.size, np.int64)
        for name in cells_of.keys() & bound.observed.keys():
            variable, _ = bound.observed[name]
            seen = variable.elements
            observed_at[cells_of[name][seen]] = steps[name][seen]
        priors = [replace(random.density, target=random.target) for random in unobserved.randoms]
        latest = passed_on(observed_at, [*unobserved.builder.definitions, *priors])
        of_parents = np.zeros_like(latest)  # leaving out an observed cell's own step
        for table in (*priors, *unobserved.builder.definitions):
            if isinstance(table, Table):
                of_parents[table.target] = latest_read(table, latest)
        statements = [observation.table for observation in unobserved.observations]
        statements += unobserved.constraints
        return cls(
            {name: of_parents[cells] for name, cells in cells_of.items()},
            {table.origin.span: latest_read(table, latest) for table in statements},
        )
