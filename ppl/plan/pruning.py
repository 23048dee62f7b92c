"""The first rule: set aside what no evidence bears on.

A variable with no evidence on or below it is a barren node (Shachter 1986). Such variables
integrate to one, leaves first, so leaving them out changes no posterior.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.guards import guards_in_force
from ppl.ir.consecutive import selected
from ppl.ir.geometry import Geometry
from ppl.ir.schedule import Flow, mark
from ppl.ir.statements import Random, Table, where
from ppl.passes.joint import Joint
from ppl.passes.table_fusion import (
    merge_if_many,
    merge_many_definitions,
    merge_many_randoms,
)


def prune(
    bound: Bound, enabled: bool = True, also: np.ndarray | None = None
) -> tuple[Joint, list[Random]]:
    """The joint of what the evidence depends on, and the unknowns that can be drawn afterwards.

    `also` is a mask of cells to keep as if they were evidence.
    """
    cells = bound.builder.cells
    definitions = merge_many_definitions(bound.builder.definitions)
    randoms = merge_many_randoms(bound.randoms)
    evidence = merge_if_many(bound.evidence)
    flow = Flow([*definitions, *map(_link_to_parents, randoms)], cells.size)
    wanted = mark(cells.mask(), (read for table in evidence for read in table.reads))
    wanted |= cells.mask(r.target for r in randoms if _is_unnormalised(bound, r))
    if also is not None:
        wanted |= also
    wanted, guards = _closure(bound, flow, randoms, wanted)
    if not enabled:
        wanted |= _safe_to_add(bound, flow, randoms, wanted)
        wanted, guards = _closure(bound, flow, randoms, wanted)
    kept, predicted = [], []
    for random in randoms:
        is_wanted = selected(wanted, random.target)
        kept += where(random, is_wanted)
        predicted += where(random, ~is_wanted)
    terms = [*evidence, *merge_if_many(guards), *(random.density for random in kept)]
    return Joint(cells, definitions, kept, terms, guards), predicted


def _link_to_parents(random: Random) -> Table:
    """A table that writes the variable and reads its parents. It is followed, and never run."""
    return replace(random.density, target=random.target) if random.draw is None else random.drawing


def _is_unnormalised(bound: Bound, random: Random) -> bool:
    """Whether its density fails to integrate to one, so that it cannot be left out. That is so of
    an improper prior, and of the missing elements of an ordered vector that is partly observed."""
    if random.draw is None:
        return True
    observed = (each.table.origin.name for each in bound.observations if each.joint)
    return random.geometry == Geometry.ORDERED and random.origin.name in observed


def _closure(
    bound: Bound, flow: Flow, randoms: Sequence[Random], wanted: np.ndarray
) -> tuple[np.ndarray, list[Table]]:
    """The wanted cells with all that they rely on, and the guards that this puts in force."""
    while True:
        wanted, _ = flow.upstream(wanted)
        count = np.count_nonzero(wanted)
        for random in randoms:
            _want_whole_vectors(random, wanted)
        # A simulation is of the model that a fit would see, in which the data are evidence.
        guards = guards_in_force(bound, wanted | bound.simulating)
        mark(wanted, (read for guard in guards for read in guard.reads))
        if np.count_nonzero(wanted) == count:
            return wanted, guards


def _want_whole_vectors(random: Random, wanted: np.ndarray) -> None:
    """A vector or matrix that is drawn as one is kept as one: an element's share of its density is
    no conditional density."""
    if random.width > 1:
        vectors = random.target.reshape(-1, random.width)
    elif random.geometry == Geometry.ORDERED:
        vectors = random.target.reshape(1, -1)
    else:
        return
    wanted[vectors[wanted[vectors].any(1)]] = True


def _safe_to_add(
    bound: Bound, flow: Flow, randoms: Sequence[Random], wanted: np.ndarray
) -> np.ndarray:
    """The random cells that rely on no further guard, which would cut the posterior. Nor on a time
    beyond a deadline, whose maximum would put a density in place of the mass that lies there;
    nor on a choice between a mass and a density, which has no maximum."""
    cells = bound.builder.cells
    guarded = {guard.statement for guard in bound.builder.guards}
    risky = cells.mask(
        use.target for use in bound.uses if use.target is not None and use.statement in guarded
    )
    risky |= cells.mask(random.target for random in bound.cut_off) | bound.without_a_mode
    return cells.mask(random.target for random in randoms) & ~flow.downstream(risky & ~wanted)
