"""The first rule: set aside what no evidence bears on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.guards import guards_in_force
from ppl.ir.schedule import Flow, mark
from ppl.ir.statements import Random, Table, merge_randoms, where
from ppl.passes.joint import MANY_TABLES, Joint, fewer, fewer_definitions


def prune(
    bound: Bound, enabled: bool = True, also: np.ndarray | None = None
) -> tuple[Joint, list[Random]]:
    """The joint of what evidence (or `also`) depends on, and the rest, which can be drawn
    afterwards.

    The rest integrates to one, leaves first, so leaving it out changes no posterior.
    """
    cells = bound.builder.cells
    definitions = fewer_definitions(bound.builder.definitions)
    randoms = merge_randoms(bound.randoms) if len(bound.randoms) > MANY_TABLES else bound.randoms
    evidence = fewer(bound.evidence)
    flow = Flow([*definitions, *map(_link_to_parents, randoms)], cells.size)
    wanted = mark(cells.mask(), (read for table in evidence for read in table.reads))
    wanted |= cells.mask(r.target for r in randoms if _is_no_conditional(bound, r))
    if also is not None:
        wanted |= also
    wanted, guards = _closure(bound, flow, randoms, wanted)
    if not enabled:
        wanted |= _safe_to_add(bound, flow, randoms, wanted)
        wanted, guards = _closure(bound, flow, randoms, wanted)
    kept = [part for random in randoms for part in where(random, wanted[random.target])]
    rest = [part for random in randoms for part in where(random, ~wanted[random.target])]
    terms = [*evidence, *fewer(guards), *(random.density for random in kept)]
    return Joint(cells, definitions, kept, terms, guards), rest


def _link_to_parents(random: Random) -> Table:
    return replace(random.density, target=random.target) if random.draw is None else random.drawing


def _is_no_conditional(bound: Bound, random: Random) -> bool:
    """Whether its density fails to integrate to one, so that it cannot be left out."""
    if random.geometry != "ordered":
        return random.draw is None
    observed = (o.table.origin.name for o in bound.observations if o.joint)
    return random.draw is None or random.origin.name in observed


def _closure(
    bound: Bound, flow: Flow, randoms: Sequence[Random], wanted: np.ndarray
) -> tuple[np.ndarray, list[Table]]:
    """The wanted cells with all that they rely on, and the guards that this puts in force."""
    while True:
        wanted = flow.upstream(wanted)[0]
        count = np.count_nonzero(wanted)
        for random in randoms:  # their elements' shares of the density are not conditionals
            if random.width > 1 or random.geometry == "ordered":
                width = random.width if random.width > 1 else random.count
                groups = random.target.reshape(-1, width)
                wanted[groups[wanted[groups].any(1)]] = True
        # A simulation is of the model that a fit would see, in which the data are evidence.
        guards = guards_in_force(bound, wanted | bound.simulating)
        mark(wanted, (read for guard in guards for read in guard.reads))
        if np.count_nonzero(wanted) == count:
            return wanted, guards


def _safe_to_add(
    bound: Bound, flow: Flow, randoms: Sequence[Random], wanted: np.ndarray
) -> np.ndarray:
    """The random cells that rely on no further guard, which would cut the posterior."""
    cells = bound.builder.cells
    guarded = {guard.statement for guard in bound.builder.guards}
    risky = cells.mask(
        use.target for use in bound.uses if use.target is not None and use.statement in guarded
    )
    return cells.mask(random.target for random in randoms) & ~flow.downstream(risky & ~wanted)
