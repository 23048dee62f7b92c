"""A bound that the evidence puts on a variable becomes part of its support."""

from __future__ import annotations

from ppl.passes.count_bounds import with_bounds_on_counts
from ppl.passes.evidence_bounds import with_bounds_from_evidence
from ppl.plan.plan import Plan
from ppl.plan.rule import Declined, Rule
from ppl.plan.steps import CountBounded, KeptWithinBounds


def _narrow_supports(plan: Plan) -> Plan | Declined:
    joint, counts = with_bounds_on_counts(plan.full)
    joint, continuous = with_bounds_from_evidence(joint)
    if not counts and not continuous:
        return Declined("the evidence puts no fixed bound on any variable")
    return plan.rewritten(
        joint, CountBounded(plan.names(counts)), KeptWithinBounds(plan.names(continuous))
    )


RULE = Rule("bounds", _narrow_supports)
