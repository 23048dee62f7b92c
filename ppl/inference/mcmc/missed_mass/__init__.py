"""The search for mass that the chains have missed, which no test of their own draws can see.

1. `reference_draws` describes where the run's draws lie.
2. `stuck_switches`, `axis_scan` and `far_starts` choose starts elsewhere.
3. `probe_chains` run briefly from those. Where one stays away from the draws is a candidate.
4. `candidate_regions` samples around each candidate, and estimates the mass there. It sets
   aside `rounding_spikes`, and `funnel_necks` that hold next to nothing.

All of this only proposes. The run begins again with hops between the regions, which are exact.
Apart from these steps, `plateaus` finds regions by quadrature along single coordinates.

A `trace` here is the run's positions, shaped (chain, draw, column). Each function that returns
regions gives the known ones and the new ones together, or none at all.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.diagnostics.convergence import split_rhat
from ppl.inference.mcmc.missed_mass.axis_scan import AxisScan
from ppl.inference.mcmc.missed_mass.candidate_regions import regions_that_matter
from ppl.inference.mcmc.missed_mass.far_starts import FarStarts
from ppl.inference.mcmc.missed_mass.probe_chains import ProbeChains
from ppl.inference.mcmc.missed_mass.probe_moves import probing
from ppl.inference.mcmc.missed_mass.reference_draws import ReferenceDraws
from ppl.inference.mcmc.missed_mass.stuck_switches import StuckSwitches
from ppl.inference.mcmc.regions import Region
from ppl.inference.mcmc.warmup import Warmup

# Local steps join the modes if, in this many sweeps,
CROSSING_SWEEPS = 600
MIN_MODES_VISITED = 3  # each chain visits this many,
MAX_CROSSING_RHAT = 1.1  # and the chains roughly agree.


def search(
    warmup: Warmup,
    trace: np.ndarray,
    earlier_points: Sequence[np.ndarray],
    plateaus: Sequence[Region],
    run_work: float,
) -> list[Region]:
    """For regions that matter and that the draws lack."""
    if not trace.size:
        return []
    reference = ReferenceDraws(warmup, np.concatenate(trace))
    with probing(warmup) as moves:
        probes = ProbeChains(reference, moves, run_work)
        candidates = [
            *StuckSwitches(probes).candidates(),
            *AxisScan(probes).candidates(),
            *FarStarts(probes).candidates(earlier_points),
        ]
        # Those on a plateau that is known need no exploring.
        elsewhere = [
            candidate
            for candidate in candidates
            if not any(plateau.coverage.covers_path(candidate.path) for plateau in plateaus)
        ]
        missed = [*plateaus, *regions_that_matter(probes, elsewhere)]
    return [*reference.regions, *missed] if missed else []


def regions_of_chains(warmup: Warmup, trace: np.ndarray, run_work: float) -> list[Region]:
    """Of chains that disagree, if they stay in them. The reference is the chain of least density,
    so that no other is dismissed for being low."""
    sampler = warmup.sampler
    lowest = int(np.argmin([sampler.density(chain) for chain in sampler.chains]))
    reference = ReferenceDraws(warmup, trace[lowest, trace.shape[1] // 2 :])
    ends_of_others = list(np.delete(trace[:, -1], lowest, axis=0))
    with probing(warmup) as moves:
        probes = ProbeChains(reference, moves, run_work)
        others = regions_that_matter(probes, list(probes.from_points(ends_of_others)))
    return [*reference.regions, *others] if any(region.isolated for region in others) else []


def regions_seldom_crossed(warmup: Warmup, trace: np.ndarray) -> list[Region]:
    """That the chains visit, but cross between too seldom. Curvature may have given jumps a poor
    shape for a mode, and its draws give a better one."""
    if not trace.size:
        return []
    reference = ReferenceDraws(warmup, np.concatenate(trace))
    return reference.regions if len(reference.regions) > 1 else reference.split_by_slow_switch()


def local_steps_join_modes(warmup: Warmup) -> bool:
    with probing(warmup) as moves:
        moves.restart_step_size()
        paths = moves.trace(CROSSING_SWEEPS, local=True)
    nearest_modes = np.argmax([mode.log_density(paths) for mode in warmup.modes], 0)
    each_crosses = all(len(np.unique(modes)) >= MIN_MODES_VISITED for modes in nearest_modes)
    return each_crosses and split_rhat(paths).max() < MAX_CROSSING_RHAT
