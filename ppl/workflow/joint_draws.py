"""A fit's draws of every unknown at once, on which separate questions agree draw by draw."""

from __future__ import annotations

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import Error
from ppl.inference.answer import Draws, Settings
from ppl.inference.generated_quantities import USUAL_BYTES, complete_and_check, completing
from ppl.ir.cost import work_of
from ppl.ir.schedule import Flow
from ppl.passes.table_fusion import merge_many_definitions
from ppl.results.engine import MAX_UNASKED_WORK


def _lacking(bound: Bound, draws: Draws) -> np.ndarray:
    cells = bound.builder.cells
    return cells.mask(random.target for random in bound.randoms) & ~cells.mask([draws.cells])


def needs_new_draws(bound: Bound, draws: Draws, wanted: np.ndarray) -> bool:
    """Whether these cells rest on an unknown that the draws do not hold."""
    lacking = _lacking(bound, draws)
    if not lacking.any():
        return False
    cells = bound.builder.cells
    flow = Flow(merge_many_definitions(bound.builder.definitions), cells.size)
    needed, _ = flow.upstream(cells.mask([wanted]))
    return bool((needed & lacking).any())


def with_every_unknown(bound: Bound, draws: Draws, settings: Settings) -> Draws | None:
    """None if that would take too much memory or work, or if some unknown cannot be drawn."""
    lacking = np.flatnonzero(_lacking(bound, draws))
    if not len(lacking):
        return draws
    if 8 * draws.count * len(lacking) > USUAL_BYTES:
        return None
    try:
        if draws.count * sum(map(work_of, completing(bound, draws, lacking))) > MAX_UNASKED_WORK:
            return None
        (values,), faults = complete_and_check(bound, draws, [lacking], settings)
    except Error:  # as for a flat prior that no evidence bears on
        return None
    if faults:
        return None
    cells = np.concatenate([draws.cells, lacking])
    return Draws(cells, np.concatenate([draws.values, values], 2), is_reported=True)
