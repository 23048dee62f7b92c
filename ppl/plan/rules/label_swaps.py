"""The labels of a mixture or a chain: put in order if they are exchangeable, else swapped."""

from __future__ import annotations

from dataclasses import replace

from ppl.plan.label_symmetry import labelling_of
from ppl.plan.plan import Plan
from ppl.plan.rule import Declined, Rule


def _find_labels(plan: Plan) -> Plan | Declined:
    labelling = labelling_of(plan.bound, plan.written)
    if labelling is None:
        return Declined("there are no components that could trade places")
    return replace(plan, labelling=labelling)


RULE = Rule("labels", _find_labels)
