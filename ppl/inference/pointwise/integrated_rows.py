"""The model as its sampler saw it, where the planner integrated out each row's own unknowns u.

    p(y_i | x) = integral of p(y_i | u_i, x) p(u_i | x) du_i

Those integrals are shared by rows that are alike, and are accurate across steps. So they become the
observations' densities, and no u need be drawn back.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound, Observation
from ppl.inference.answer import Draws
from ppl.inference.pointwise.ownership import NONE, UnitGraph
from ppl.inference.pointwise.units import Units
from ppl.ir.checks import Guard
from ppl.ir.expr import data, fault
from ppl.ir.maths import select
from ppl.ir.schedule import Flow
from ppl.ir.statements import grouped, rows_reading
from ppl.ir.walk import take
from ppl.plan.row_integrals import RowIntegrals


def with_rows_integrated(bound: Bound, draws: Draws, block: RowIntegrals) -> tuple[Bound, Draws]:
    """The same two, unless each integral stands for exactly one observation."""
    integrated = bound.builder.cells.mask(random.target for random in block.randoms)
    affected = Flow(bound.builder.definitions, len(integrated)).downstream(integrated)
    units = Units(bound.observations)
    owner = UnitGraph(bound, units).sole_unit
    vectors = (observation.table for observation in bound.observations if observation.joint)
    others = [*bound.constraints, *vectors, *(random.density for random in block.joint.randoms)]
    holds_more = any(rows_reading(table, affected).any() for table in others)
    if holds_more or not _is_one_to_one(block, owner):
        return bound, draws

    is_kept = bound.builder.cells.mask(random.target for random in block.joint.randoms)
    marginal = replace(
        bound.branch(),
        randoms=list(block.joint.randoms),
        observations=[_marginal(o, units, block, owner) for o in bound.observations],
        reported=[item for item in bound.reported if is_kept[item.cells].all()],
    )
    marginal.builder.definitions = list(block.joint.definitions)
    marginal.builder.guards = list(_outside_integrals(bound.builder.guards, affected))
    redraws = [redraw for redraw in draws.redraws if redraw[0] is not block.randoms]
    return marginal, replace(draws, redraws=redraws)


def _is_one_to_one(block: RowIntegrals, owner: np.ndarray) -> bool:
    """Whether just one observed unit reads the unknowns of each integral."""
    owners = [owner[each.integrand.cells] for each in block.shared]
    return all((units != NONE).all() and (units == units[0]).all() for units in owners)


def _outside_integrals(guards: list[Guard], affected: np.ndarray) -> Iterator[Guard]:
    for shared in grouped(guards, lambda guard: guard.table):
        table = shared[0].table
        is_inside = rows_reading(table, affected)
        if is_inside.any():
            table = table.having(fault(table.expr.args[0] & data(~is_inside), table.expr.value))
        if not is_inside.all():
            yield from (replace(guard, table=table) for guard in shared)


def _marginal(
    observation: Observation, units: Units, block: RowIntegrals, owner: np.ndarray
) -> Observation:
    """With an integral in place of each row's density that has one."""
    table = observation.table
    for each, log_total in zip(block.shared, block.log_totals):
        kind_of_unit = np.full(units.count, NONE)
        kind_of_unit[owner[each.integrand.cells[0]]] = each.kinds
        kinds = kind_of_unit[units.of_rows[observation]]
        if (kinds != NONE).any():
            integral = take(log_total, np.maximum(kinds, 0))
            table = table.having(select(data(kinds != NONE), integral, table.expr))
    return replace(observation, table=table)
