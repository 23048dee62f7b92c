"""The checks that are in force for the sake of one unit, and so are left out with it.

Under y[i] ~ Bernoulli(b * x[i]), the check that b * x[i] <= 1 is part of the likelihood of y[i]:
the other data allow a larger b, which then gives y[i] no probability. The same goes for a check on
a definition or a prior, if no other evidence lies below it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ppl.bind.bound import Bound, Observation, Use
from ppl.inference.pointwise.ownership import NONE, SEVERAL, UnitGraph
from ppl.inference.pointwise.units import Units
from ppl.ir.expr import data, fault
from ppl.ir.frames import Builder, Frame
from ppl.ir.maths import MINUS_INF, select
from ppl.ir.reductions import fold
from ppl.ir.rows import Rows
from ppl.ir.statements import Table, grouped
from ppl.quick_dataclass import dataclass


@dataclass(frozen=True, eq=False)
class BrokenChecks:
    """Rows that are 1 where a check is broken, and the unit that alone relies on each."""

    table: Table
    units: np.ndarray


def units_of_uses(bound: Bound, units: Units) -> dict[Use, np.ndarray]:
    """For the uses that are observations, the unit of each row."""
    observed = {
        (o.table.origin.span, o.table.origin.rows): units.of_rows[o] for o in bound.observations
    }
    by_use = {}
    for use in bound.uses:
        span = cast(tuple, use.statement)[1]
        if use.target is None and (span, use.rows) in observed:
            by_use[use] = observed[span, use.rows]
    return by_use


def with_checks_in_units(bound: Bound) -> Bound:
    """A copy with the same density, in which such checks have moved into the observations."""
    bound = bound.branch()
    builder = bound.builder
    if not builder.guards:
        return bound
    units = Units(bound.observations)
    below = UnitGraph(bound, units).unit_below
    observed = units_of_uses(bound, units)
    uses = {group[0].statement: group for group in grouped(bound.uses, lambda use: use.statement)}

    def served_by(use: Use) -> np.ndarray:
        """For each row of a statement, the one unit that needs it; or NONE, or SEVERAL."""
        if use.target is not None:
            return below[use.target]
        return np.where(use.seen, observed.get(use, np.full(use.rows.count, SEVERAL)), NONE)

    moved, remaining = [], []
    for shared in grouped(builder.guards, lambda guard: guard.table):
        table = shared[0].table
        relying = [use for guard in shared for use in uses.get(guard.statement, ())]
        owners = _owners(table, [(use.rows, served_by(use)) for use in relying])
        is_owned = (owners != NONE) & (owners != SEVERAL)
        broken = table.expr.args[0]  # a guard is fault(broken, message)
        if is_owned.any():
            rows = np.flatnonzero(is_owned)
            moved.append(BrokenChecks(table.having(broken).take(rows), owners[rows]))
            table = table.having(fault(broken & data(~is_owned), table.expr.value))
        if not is_owned.all():
            remaining += [replace(guard, table=table) for guard in shared]
    builder.guards = remaining
    observations = [_with_checks(o, units.of_rows[o], moved, builder) for o in bound.observations]
    return replace(bound, observations=observations)


def _owners(guard: Table, uses: Sequence[tuple[Rows, np.ndarray]]) -> np.ndarray:
    """For each row of a guard, the unit that is served in the same iteration of their loops."""
    rows = guard.origin.rows
    assert rows is not None
    lineage = list(rows.lineage())
    owners = np.full(guard.count, NONE)
    for used, served in uses:
        shared = next((outer for outer in used.lineage() if outer in lineage), None)
        if shared is None:
            units = np.repeat(
                _unit_of_places(served, np.zeros(used.count, np.int64), 1), rows.count
            )
        else:
            units = _unit_of_places(served, used.within(shared), shared.count)[rows.within(shared)]
        places = np.append(np.arange(guard.count), np.arange(rows.count) % guard.count)
        owners = _unit_of_places(np.append(owners, units), places, guard.count)
    return owners


def _unit_of_places(units: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` places, the one unit that falls there, or NONE, or SEVERAL."""
    units, places = units[units != NONE], places[units != NONE]
    merged = np.full(count, NONE)
    merged[places] = units
    merged[places[merged[places] != units]] = SEVERAL
    return merged


def _with_checks(
    observation: Observation, units: np.ndarray, moved: Sequence[BrokenChecks], builder: Builder
) -> Observation:
    """With no density on a unit's first row where one of the unit's checks is broken."""
    table = observation.table
    frame = Frame(builder, Rows(table.count))
    present, firsts = np.unique(units, return_index=True)
    for checks in moved:
        rows = np.flatnonzero(np.isin(checks.units, present))
        if not len(rows):
            continue
        places = firsts[np.searchsorted(present, checks.units[rows])]
        order = places.argsort(kind="stable")
        broken = checks.table.take(rows[order]).expr
        if not np.array_equal(places[order], np.arange(table.count)):
            broken = fold("add", frame, frame.subset(places[order]), broken) > 0
        table = table.having(select(broken, MINUS_INF, table.expr))
    return replace(observation, table=table)
