"""The density as written and as simplified, which all the methods tried on a model share."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ppl.bind.bound import Bound
from ppl.ir.expr import data
from ppl.ir.statements import Origin, Random, Role, Table, rows_reading
from ppl.ir.sum_loops import is_loop
from ppl.passes.inlining import Inliner
from ppl.passes.joint import Joint
from ppl.passes.stable_links import with_stable_links, without_round_trips
from ppl.passes.sufficient_statistics import MIN_SHARED_ROWS, compress, with_shared_rows
from ppl.passes.table_fusion import with_guards_joined
from ppl.plan.pruning import prune
from ppl.plan.steps import PlanStep, SummedOnce


class Simplified(NamedTuple):
    joint: Joint  # what the evidence bears on
    predicted: list[Random]  # the rest
    steps: tuple[PlanStep, ...] = ()


# A run may try several methods, and each would otherwise pass over all the data again. These are
# kept for each bound model, by the rules that were in force.
_written: WeakKeyDictionary[Bound, dict[bool, Simplified]] = WeakKeyDictionary()
_simplified: WeakKeyDictionary[Bound, dict[tuple[bool, bool], Simplified]] = WeakKeyDictionary()


def as_written(bound: Bound, off: Collection[str] = ()) -> Simplified:
    """The joint that evidence bears on, before any rule rewrites it."""
    pruning = "prune" not in off
    cache = _written.setdefault(bound, {})
    if pruning not in cache:
        joint, predicted = prune(bound, pruning)
        joint = with_stable_links(joint, partial(_known_neighbours, bound))
        cache[pruning] = Simplified(joint, predicted)
    return cache[pruning]


def simplified(bound: Bound, off: Collection[str] = ()) -> Simplified:
    """The same, with cheap definitions inlined and data reduced to sufficient statistics."""
    pruning = "prune" not in off
    summing = "sums" not in off
    cache = _simplified.setdefault(bound, {})
    if (pruning, summing) not in cache:
        written = as_written(bound, off)
        joint, steps = simplify(written.joint, off)
        cache[pruning, summing] = Simplified(joint, written.predicted, steps)
    return cache[pruning, summing]


def simplify(joint: Joint, off: Collection[str]) -> tuple[Joint, tuple[PlanStep, ...]]:
    summing = "sums" not in off
    inliner = Inliner(joint.definitions, joint.cells.size, thorough=False)
    tables = [table.having(inliner.inline(table.expr, table.count)) for table in joint.terms]
    if summing and any(statement.count >= MIN_SHARED_ROWS for statement in joint.definitions):
        definitions, tables = with_shared_rows(joint.definitions, tables, joint.cells.size)
        joint = joint.having(definitions=definitions)

    loops = Inliner(list(filter(is_loop, joint.definitions)), joint.cells.size, thorough=True)
    terms = []
    steps = []
    for table in with_guards_joined(list(map(without_round_trips, tables))):
        is_summed = summing and table.origin.role != Role.PRIOR
        parts = _compressed(table, loops) if is_summed else [table]
        terms += parts
        rows = max(part.count for part in parts)
        if rows < table.count:
            steps.append(SummedOnce((table.origin.name,), rows, table.count))
    return joint.having(terms=terms), tuple(steps)


def _compressed(table: Table, loops: Inliner) -> list[Table]:
    """A loop hides its columns of data, so it is written out if that leaves less work."""
    plain = compress(table)
    if loops.tables and rows_reading(table, loops.defined_cells).any():
        unrolled = table.having(loops.inline(table.expr, table.count))
        parts = compress(unrolled)
        if max(part.count for part in parts) < max(part.count for part in plain):
            return parts
    return plain


def _known_neighbours(bound: Bound, linked: np.ndarray) -> list[Table]:
    """The constants in an array of cumulative probabilities, such as the 0 and 1 at its ends."""
    tables = []
    for name in bound.names_of(linked):
        stored = bound.variables[name]
        known = np.flatnonzero(~np.isnan(stored.known))
        if len(known):
            values = data(stored.known[known])
            tables.append(Table(len(known), values, Origin(name), stored.first + known))
    return tables
