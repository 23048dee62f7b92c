"""The unknowns that a predictive check draws afresh: those that each belong to one row.

A trial's unseen measurement is inferred from that trial's response. Held at its draws it would give
the response back, and any model would pass the check.
"""

from __future__ import annotations

from dataclasses import replace

from ppl.bind.binder import Binder
from ppl.inference.pointwise.ownership import NONE, UnitGraph
from ppl.inference.pointwise.units import Units
from ppl.workflow.predict.held_cells import random_cells


def row_noise(fit: Binder) -> list[str]:
    """The arrays whose every element has the evidence of one row at most."""
    # Outcomes at the same place, such as a trial's choice and its confidence, are one row.
    by_row = [replace(each, cluster=each.offsets) for each in fit.bound.observations]
    graph = UnitGraph(replace(fit.bound.branch(), observations=by_row), Units(by_row))

    def is_noise(name: str) -> bool:
        cells = random_cells(name, fit)
        owners = graph.owner[cells[graph.has_evidence[cells]]]
        return len(set(owners.tolist())) > 1 and NONE not in owners

    names = dict.fromkeys(random.origin.name for random in fit.bound.randoms)
    return [name for name in names if name not in fit.bound.observed and is_noise(name)]
