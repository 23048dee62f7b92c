"""A fit's draws of every unknown at once, on which separate questions agree draw by draw."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import Error
from ppl.inference.answer import Draws, Settings
from ppl.inference.generated_quantities import USUAL_BYTES, complete_and_check, completing
from ppl.ir.cost import work_of
from ppl.ir.schedule import Flow
from ppl.passes.table_fusion import merge_many_definitions
from ppl.results.posterior import MAX_UNASKED_WORK

# For each variable, the offsets of some elements, and their draws as (chain, draw, element).
NamedDraws = Mapping[str, tuple[np.ndarray, np.ndarray]]


def random_cells(bound: Bound) -> np.ndarray:
    """As a mask."""
    return bound.builder.cells.mask(random.target for random in bound.randoms)


def _lacking(bound: Bound, draws: Draws) -> np.ndarray:
    return random_cells(bound) & ~bound.builder.cells.mask([draws.cells])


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


def offsets_by_name(bound: Bound, mask: np.ndarray) -> dict[str, np.ndarray]:
    """The elements of each variable whose cells are in a mask."""
    stored = (bound.variables[name] for name in bound.names_of(mask))
    return {x.name: np.flatnonzero(mask[x.first : x.first + len(x.known)]) for x in stored}


def placed(bound: Bound, named: NamedDraws, shape: tuple[int, ...]) -> Draws:
    """In the cells of another binding of their model. `shape` is (chains, draws)."""
    cells = [bound.variables[name].first + offsets for name, (offsets, _) in named.items()]
    values = [values for _, values in named.values()]
    return Draws(
        np.concatenate([np.empty(0, np.int64), *cells]),
        np.concatenate([np.empty((*shape, 0), np.int8), *values], 2),  # the narrowest type
        is_reported=True,
    )
