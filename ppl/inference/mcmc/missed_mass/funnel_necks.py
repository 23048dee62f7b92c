"""A bound on the mass in the neck of a funnel, where a centred chain sticks even if it has none.

A region's mass is log Z = E[log p] + entropy. In a neck the effects all follow their mean, so an
entropy that takes them as independent is far too high. Two bounds hold in any coordinates:

    entropy <= sum_i log(sd(x_i) sqrt(2 pi e)),
    entropy >= sum_i log(sqrt(2 pi e) / sd(g_i)),  for the gradient g (Stam 1959).

The first is close for a neck in non-centred coordinates. The second is taken of the run's draws.
"""

from __future__ import annotations

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.regions import MAX_CORRELATED, Region
from ppl.inference.mcmc.sampler import Sampler

MAX_GRADIENTS = 200  # give each sd to 5%


def log_mass_ceiling(sampler: Sampler, region: Region, main: Region) -> float:
    """On the scale on which `main` has its usual estimate; inf if there is no bound."""
    is_all_continuous = len(region.discrete) == sampler.size and sampler.by_gradient
    if not (sampler.hierarchies and is_all_continuous and sampler.size > MAX_CORRELATED):
        return np.inf
    with np.errstate(all="ignore"):
        saving = _saving_if_non_centred(sampler, region)
        ceiling = region.log_mass(len(region.points)) - saving + _greatest_excess(sampler, main)
    return float(ceiling) if np.isfinite(ceiling) else np.inf


def _saving_if_non_centred(sampler: Sampler, region: Region) -> float:
    """Of the upper bound, if each hierarchy takes the coordinates in which that is less."""
    cells = np.concatenate([transform.random.target for transform in sampler.plan.block])
    log_jacobians, values = sampler.at_points(sampler.constrain, region.points, cells)
    saving = 0.0
    for hierarchy in sampler.hierarchies:
        chain = sampler.scratch_chain()
        sampler.non_centre(chain.state, [hierarchy])
        new_jacobians, points = replay(
            sampler.unconstrain, chain, cells, values, hierarchy.coordinates
        )
        scale = region.scale[hierarchy.coordinates - sampler.first]
        gain = np.mean(log_jacobians - new_jacobians) + np.log(scale / points.std(0)).sum()
        saving += np.maximum(gain, 0)
    return saving


def _greatest_excess(sampler: Sampler, main: Region) -> float:
    """Of the upper bound over the lower."""
    points = main.points[:: 1 + len(main.points) // MAX_GRADIENTS]
    coordinates = sampler.coordinates
    _, gradients = replay(
        sampler.gradient, sampler.scratch_chain(), coordinates, points, coordinates, adjoints=True
    )
    return np.maximum(np.log(main.scale * gradients.std(0)), 0).sum()
