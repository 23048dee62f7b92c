"""The latest step that each row of a statement reads."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.problem import Problem
from ppl.errors import Error, Span
from ppl.ir.statements import Statement, Table
from ppl.workflow.element_graph import unobserving


def latest_read(table: Table, steps: np.ndarray) -> np.ndarray:
    """For each row, the greatest step among the cells that it reads."""
    latest = np.zeros(table.count, np.int64)
    for read in table.reads:
        rows, cells = read.pairs(table.count)
        np.maximum.at(latest, rows, steps[cells])
    return latest


def passed_on(steps: np.ndarray, statements: Sequence[Statement]) -> np.ndarray:
    """Give each cell that has no step the greatest one that it reads, through any statements."""
    sources, targets = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for statement in statements:
        for read in statement.reads:
            rows, cells = read.pairs(statement.count)
            sources.append(np.repeat(cells, statement.writes.shape[1]))
            targets.append(statement.writes[rows].ravel())
    source, target = np.concatenate(sources), np.concatenate(targets)
    open_ = steps[target] == 0
    order = np.argsort(source[open_], kind="stable")
    source, target = source[open_][order], target[open_][order]
    # Searching from the latest step first reaches each cell once, with its final value.
    starts = np.searchsorted(source, np.arange(len(steps) + 1)).tolist()
    onward, latest = target.tolist(), steps.tolist()
    seeds = np.unique(source[steps[source] > 0])
    for seed in seeds[np.argsort(-steps[seeds])].tolist():
        pending = [seed]
        while pending:
            cell = pending.pop()
            for reader in onward[starts[cell] : starts[cell + 1]]:
                if not latest[reader]:
                    latest[reader] = latest[seed]
                    pending.append(reader)
    return np.array(latest)


@dataclass(frozen=True)
class ObservationsRead:
    """The latest observed step that evidence depends on. The bound model does not show this, since
    observed values are constants in it."""

    of_elements: Mapping[str, np.ndarray]
    of_statements: Mapping[Span | None, np.ndarray]  # for each row

    @classmethod
    def of(
        cls, problem: Problem, bound: Bound, steps: Mapping[str, np.ndarray]
    ) -> ObservationsRead:
        symbols = problem.structure.symbols
        stepped = {name for name in bound.observed if steps[name].any()}
        read = {name.name for entry in symbols.entries for name, _ in symbols.reads(entry)}
        if not read & stepped:
            return cls({}, {})
        binder = unobserving(problem)
        with contextlib.suppress(Error):  # what needs a value as a constant stays unbound
            binder.bind()
        free = binder.bound
        places = {
            name: free.variables[name].first + np.arange(len(steps[name]))
            for name in bound.observed
            if name in binder.random and len(binder.random[name]) == len(steps[name])
        }
        observed = np.zeros(free.builder.cells.size, np.int64)
        for name, cells in places.items():
            seen = bound.observed[name][0].elements
            observed[cells[seen]] = steps[name][seen]
        priors = [replace(random.density, target=random.target) for random in free.randoms]
        latest = passed_on(observed, [*free.builder.definitions, *priors])
        before = np.zeros_like(latest)  # an observed cell's own step aside
        for table in (*priors, *free.builder.definitions):
            if isinstance(table, Table):
                before[table.target] = latest_read(table, latest)
        statements = [*(item.table for item in free.observations), *free.constraints]
        return cls(
            {name: before[cells] for name, cells in places.items()},
            {table.origin.span: latest_read(table, latest) for table in statements},
        )
