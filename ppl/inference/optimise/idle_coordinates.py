"""Hidden coordinates that bear on nothing, such as the level of an `ICAR`.

Their priors integrate to 1, so they leave a posterior alone. But a maximum takes each prior's peak,
which may turn on an unknown scale. So a point estimate divides by it.
"""

from __future__ import annotations

from dataclasses import replace

from ppl.bind.bound import Bound
from ppl.ir.statements import Table, where
from ppl.plan.pruning import prune


def idle_peaks(bound: Bound, pruned: bool) -> list[Table]:
    """A row for each such coordinate, or if `pruned` for each that evidence keeps in the model."""
    tables = [table for each in bound.indirect for table in each.idle]
    if not tables:
        return []
    joint, _ = prune(bound, pruned)
    is_kept = joint.mask(joint.randoms)
    return [kept for table in tables for kept in where(table, is_kept[table.target])]


def without_idle_peaks(bound: Bound, pruned: bool) -> Bound:
    divisors = [Table(x.count, -x.expr, x.origin) for x in idle_peaks(bound, pruned)]
    return replace(bound, constraints=[*bound.constraints, *divisors]) if divisors else bound
