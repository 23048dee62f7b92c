"""The search for mass that the chains have missed, which no test of their own draws can see.

`home` says where the draws lie. `switches`, `axes` and `afar` choose starts for `scouts`, and
`exploring` weighs what they find. All of it only proposes: the hops between regions are exact.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.diagnostics.convergence import split_rhat
from ppl.inference.mcmc.missed_mass.axis_scan import AxisScan
from ppl.inference.mcmc.missed_mass.exploring import Explorer
from ppl.inference.mcmc.missed_mass.far_starts import FarStarts
from ppl.inference.mcmc.missed_mass.scouts import Scouts
from ppl.inference.mcmc.missed_mass.stuck_switches import StuckSwitches
from ppl.inference.mcmc.regions import Region
from ppl.inference.mcmc.warmup import Warmup

CROSSING = 600  # sweeps in which local steps may show that they cross between modes


def missed_regions(scouts: Scouts, visited: Sequence[np.ndarray]) -> list[Region]:
    """The regions that the draws lack and that matter. `visited` is from earlier runs."""
    with scouts.warmup.scouting():
        finds = [*StuckSwitches(scouts).finds(), *AxisScan(scouts).finds()]
        finds += FarStarts(scouts).finds(visited)
        return Explorer(scouts).weighty(finds)


def regions_around(scouts: Scouts, points: Sequence[np.ndarray]) -> list[Region]:
    """The same, with scouts only from the given points."""
    with scouts.warmup.scouting():
        return Explorer(scouts).weighty(list(scouts.from_points(points)))


def modes_are_joined(warmup: Warmup) -> bool:
    """Whether local steps alone take each chain to several modes, and make the chains agree."""
    with warmup.scouting(), warmup.locally():
        warmup.set_out()
        paths = warmup.sampler.trail(CROSSING, adapting=True)
    nearest = np.argmax([mode.log_density(paths) for mode in warmup.modes], 0)
    return all(len(np.unique(own)) > 2 for own in nearest) and split_rhat(paths).max() < 1.1
