"""A variable whose full conditional is a known family is drawn from that family."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ppl.distributions.transforms import dimension
from ppl.ir.statements import Random, Role
from ppl.passes.full_conditionals import FullConditional, conditional
from ppl.passes.joint import Joint
from ppl.plan.plan import Plan
from ppl.plan.rule import Declined, Rule

MAX_COLLAPSED_PARAMETERS = 60  # past this, conjugate draws given the labels beat NUTS without them
MOSTLY_CONJUGATE = 0.7  # of the parameters; with fewer, NUTS would still do most of the work

NONE_CONJUGATE = Declined("no full conditional is of a known family")


def _everywhere(plan: Plan) -> Plan | Declined:
    conditionals = _conditionals(plan.full, plan.continuous)
    return replace(plan, conditionals=conditionals) if conditionals else NONE_CONJUGATE


def _where_faster(plan: Plan) -> Plan | Declined:
    """Only beside discrete updates: alone, NUTS moves all the parameters together."""
    continuous = plan.continuous
    if plan.marginalised:
        may_pay = sum(map(dimension, continuous)) > MAX_COLLAPSED_PARAMETERS
    else:
        may_pay = bool(plan.discrete)
    if not may_pay:
        return Declined("NUTS moves the continuous variables together, which mixes better")
    conditionals = _conditionals(plan.full, _outside_hierarchies(plan.full, continuous))
    if not conditionals:
        return Declined("no full conditional outside a hierarchy is of a known family")
    if plan.marginalised is None:
        return replace(plan, conditionals=conditionals)
    conjugate = sum(each.random.count for each in conditionals)
    if conjugate < MOSTLY_CONJUGATE * sum(random.count for random in continuous):
        return Declined("too few parameters are conjugate to be worth sampling the labels")
    return replace(plan, conditionals=conditionals, collapsed=False)


def _outside_hierarchies(joint: Joint, randoms: Sequence[Random]) -> list[Random]:
    """Alternating between the levels of a hierarchy mixes badly, so those are left to NUTS."""
    parents = {random: joint.ancestors([random.density]) for random in randoms}

    def are_linked(one: Random, other: Random) -> bool:
        return bool(parents[one][other.target].any() or parents[other][one.target].any())

    return [
        random
        for random in randoms
        if not any(are_linked(random, other) for other in randoms if other is not random)
    ]


def _conditionals(joint: Joint, randoms: Sequence[Random]) -> list[FullConditional]:
    # A factor could make a conditional improper, which a closed-form draw would not notice.
    factors = [table for table in joint.terms if table.origin.role == Role.FACTOR]
    factored = joint.ancestors(factors)
    candidates = (random for random in randoms if not factored[random.target].any())
    conditionals = (conditional(joint, random) for random in candidates)
    return [each for each in conditionals if each is not None]


EVERYWHERE = Rule("conjugate", _everywhere)
WHERE_FASTER = Rule("conjugate", _where_faster)
