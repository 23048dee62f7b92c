"""A variable whose scale is unknown is sampled in units of that scale, which opens the funnel
(Papaspiliopoulos, Roberts & Sköld 2007). Warm-up sets how far, for each element.

    x ~ Normal(m, s)   becomes   z ~ Normal(0, 1), x = m + s z
"""

from __future__ import annotations

from dataclasses import replace

from ppl.ir.geometry import Geometry
from ppl.ir.statements import Random, reads_any
from ppl.plan.plan import Plan
from ppl.plan.rule import Declined, Rule


def _non_centre(plan: Plan) -> Plan | Declined:
    joint = plan.full
    unusable = plan.unusable
    continuous = [random for random in joint.randoms if not random.discrete]
    uncertain = joint.flow.downstream(joint.mask(continuous))

    def has_a_funnel(random: Random) -> bool:
        is_on_a_line = random.geometry in (Geometry.INTERVAL, Geometry.ORDERED)
        if not (random.location_scale and is_on_a_line):
            return False
        location, scale = random.location_scale
        return reads_any(uncertain, scale) and not reads_any(unusable, location, scale)

    non_centred = list(filter(has_a_funnel, [*plan.continuous, *plan.conjugate]))
    if not non_centred:
        return Declined("no variable that NUTS moves has an unknown scale")
    return replace(plan, non_centred=non_centred)


RULE = Rule("non_centre", _non_centre)
