"""Warm-up may put independence Metropolis in the place of NUTS, if a trial shows that it pays."""

from __future__ import annotations

from dataclasses import replace

from ppl.plan.plan import Plan
from ppl.plan.rule import Declined, Rule


def _allow_jumps(plan: Plan) -> Plan | Declined:
    if not plan.continuous:
        return Declined("no continuous variable is left to sample")
    if not plan.alone:
        return Declined("other updates change the distribution of what NUTS moves")
    return replace(plan, may_jump=True)


RULE = Rule("jump", _allow_jumps)
