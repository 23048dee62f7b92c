"""The density as written and as simplified, which all the methods tried on a model share."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ppl.graph.bound import Bound
from ppl.ir.tables import Random
from ppl.plan.inlining import Inliner
from ppl.plan.joint import Joint, prune
from ppl.plan.links import with_stable_links
from ppl.plan.steps import PlanStep, SummedOnce
from ppl.plan.sums import FEWEST_SHARED_ROWS, compress, shared, with_guards_joined


class Simplified(NamedTuple):
    joint: Joint  # what the evidence bears on
    predicted: list[Random]  # the rest
    steps: tuple[PlanStep, ...] = ()


# A run may try several methods, and each would otherwise pass over all the data again.
_made: WeakKeyDictionary[Bound, dict[tuple[bool, ...], Simplified]] = WeakKeyDictionary()


def as_written(bound: Bound, off: Collection[str] = ()) -> Simplified:
    """The joint that evidence bears on, before any rule rewrites it."""
    pruning = "prune" not in off
    made = _made.setdefault(bound, {})
    if (pruning,) not in made:
        joint, predicted = prune(bound, pruning)
        definitions, terms = with_stable_links(bound, joint.definitions, joint.terms)
        made[pruning,] = Simplified(joint.having(definitions=definitions, terms=terms), predicted)
    return made[pruning,]


def simplified(bound: Bound, off: Collection[str] = ()) -> Simplified:
    """The same, with cheap definitions inlined and data reduced to sufficient statistics."""
    key = "prune" not in off, "sums" not in off
    made = _made.setdefault(bound, {})
    if key not in made:
        made[key] = _simplify(as_written(bound, off), summing="sums" not in off)
    return made[key]


def _simplify(written: Simplified, summing: bool) -> Simplified:
    joint = written.joint
    inliner = Inliner(joint.definitions, joint.cells.size, thorough=False)
    tables = [table.having(inliner.inline(table.expr, table.count)) for table in joint.terms]
    if summing and any(statement.count >= FEWEST_SHARED_ROWS for statement in joint.definitions):
        definitions, tables = shared(joint.definitions, tables, joint.cells.size)
        joint = joint.having(definitions=definitions)
    terms, steps = [], []
    for table in with_guards_joined(tables):
        parts = compress(table) if summing and table.origin.role != "prior" else [table]
        terms += parts
        rows = max(part.count for part in parts)
        if rows < table.count:
            steps.append(SummedOnce((table.origin.name,), rows, table.count))
    return Simplified(joint.having(terms=terms), written.predicted, tuple(steps))
