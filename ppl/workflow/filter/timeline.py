"""A bound model with a step for each cell and each row of evidence, and that model at any step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Bound, Observation, Reported, Use
from ppl.errors import Span
from ppl.ir.schedule import Flow, mark
from ppl.ir.statements import Table, where
from ppl.quick_dataclass import dataclass
from ppl.variables import Axis


def without_missing_cells(binder: Binder, is_queried: bool) -> list[Reported]:
    """What is reported, less the gaps in observed arrays, unless they are queried or alone."""
    bound = binder.bound
    with_gaps = bound.observed.keys() & binder.symbols.inputs.keys()
    others = [reported for reported in bound.reported if reported.variable.name not in with_gaps]
    return bound.reported if is_queried or not others else others


def some_of(reported: Reported, rows: np.ndarray) -> Reported:
    if rows.all():
        return reported
    variable = replace(reported.variable, elements=reported.variable.elements[rows])
    return Reported(variable, reported.cells[rows])


@dataclass(frozen=True, eq=False)
class Timeline:
    """Steps count from 1. Step 0 is that of a static variable, or of evidence known beforehand."""

    bound: Bound
    axis: Axis
    of_cells: np.ndarray  # each cell's step
    observations: Sequence[tuple[Observation, np.ndarray]]  # each with its rows' steps
    constraints: Sequence[tuple[Table, np.ndarray]]

    @property
    def evidence(self) -> list[tuple[Table, np.ndarray]]:
        observed = [(observation.table, steps) for observation, steps in self.observations]
        return [*observed, *self.constraints]

    def is_static(self, reported: Reported) -> bool:
        return not self.of_cells[reported.cells].any()

    def reporting_steps(self, reported: Reported) -> np.ndarray:
        """Of each element. The last step also reports the forecasts."""
        return np.minimum(self.of_cells[reported.cells], self.axis.size)

    def due(self, reported: Reported, step: int) -> np.ndarray:
        """A mask of the elements that a step reports."""
        steps = self.reporting_steps(reported)
        return (steps == step) | (steps == 0)

    def until(self, step: int) -> Bound:
        """The model with the evidence so far, reporting the elements that are due at this step."""
        bound = replace(
            self.bound.branch(),  # what one fit allocates, the next can reuse
            observations=self._observations_until(step),
            constraints=[
                part for table, steps in self.constraints for part in where(table, steps <= step)
            ],
            uses=self._uses_until(step),
            reported=self._reported_at(step),
        )
        return self._without_later_improper(bound, step)

    def _reported_at(self, step: int) -> list[Reported]:
        parts = []
        for reported in self.bound.reported:
            due = self.due(reported, step)
            if due.any():
                parts.append(some_of(reported, due))
        return parts

    def _observations_until(self, step: int) -> list[Observation]:
        parts = []
        for observation, steps in self.observations:
            seen = steps <= step
            for table in where(observation.table, seen):
                part = replace(
                    observation,
                    table=table,
                    offsets=observation.offsets[seen],
                    group=observation.group[seen],
                    masses=observation.masses[seen],
                )
                parts.append(part)
        return parts

    def _uses_until(self, step: int) -> list[Use]:
        """The checks on later evidence are set aside with it."""
        steps_of = {(table.origin.span, table.origin.rows): steps for table, steps in self.evidence}
        uses = []
        for use in self.bound.uses:
            if use.target is None:
                _, span = cast(tuple[str, Span], use.statement)
                use = replace(use, seen=steps_of[span, use.rows] <= step)
            uses.append(use)
        return uses

    def _without_later_improper(self, bound: Bound, step: int) -> Bound:
        """A later element with a flat prior does not integrate to one, so pruning would keep it.

        It goes, with its descendants, unless the evidence or the report depends on it.
        """
        cells = bound.builder.cells
        later = cells.mask(random.target for random in bound.randoms if random.draw is None)
        later[: len(self.of_cells)] &= self.of_cells > step
        if not later.any():
            return bound
        priors = [replace(random.density, target=random.target) for random in bound.randoms]
        flow = Flow([*bound.builder.definitions, *priors], cells.size)
        reads = (read for table in bound.evidence for read in table.reads)
        needed = flow.upstream(mark(cells.mask([bound.reported_cells]), reads))[0]
        dropped = flow.downstream(later & ~needed)
        randoms = [
            part for random in bound.randoms for part in where(random, ~dropped[random.target])
        ]
        return replace(bound, randoms=randoms)
