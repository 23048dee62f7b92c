"""Whether the point at which a search ended is a mode: not a pole, a plateau, or one of many."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import inf

import numpy as np

from ppl.distributions.transforms import Transform
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.optimise.modes import Optimum
from ppl.inference.optimise.point_estimates import agreeing
from ppl.native.kernel import Kernel
from ppl.native.library import Chain

STATIONARY_SLOPE = 0.01  # with no steeper one, the point is an ordinary optimum
NEAR_A_BOUND = 12.0  # as a coordinate: within e^-12 of it
RETREATS = (1 / 4, 3 / 8, 1 / 2)  # the shares of such a coordinate by which it is moved back
UNIT_STEP_RANGE = 1000  # further out than this, a step of 1 is lost in rounding
MIN_POLE_SLOPE = 1e-3  # of the log density along the coordinate
ROUNDING = 1e-9  # a loss of log density that is none
MIN_DRIFT = 0.5  # a value that moves less was going to a bound, or was near zero


def unbounded(sampler: Sampler, gradient: Kernel, chain: Chain) -> tuple[str, ...]:
    """Variables that a search drove against a bound, with no sign of the density levelling off."""
    if not sampler.size:
        return ()
    value = gradient(chain)
    point = chain.state[sampler.coordinates]
    slopes = abs(chain.adjoint[sampler.coordinates])
    if (slopes * np.minimum(abs(point), 1)).max() < STATIONARY_SLOPE:
        return ()
    poles = sampler.cells.mask()
    for transform in sampler.plan.block:
        random = transform.random
        is_free = random.lower.equals(-inf) and random.upper.equals(inf) and random.width == 1
        if not is_free:
            poles[random.target] = _is_at_a_pole(gradient, chain, transform, value)
    return sampler.plan.bound.names_of(poles)


def _is_at_a_pole(gradient: Kernel, chain: Chain, transform: Transform, value: float) -> bool:
    """At a mode on a bound, a step back changes nothing. From a pole, the density falls all the way
    back. One fall is no proof: so near a bound, rounding can make the density rough or invalid, as
    when a matrix to be inverted is all but singular."""
    point = chain.state[transform.coordinates]
    at_a_bound = abs(point) > NEAR_A_BOUND
    if not at_a_bound.any():
        return False

    def value_after(retreat: np.ndarray) -> float:
        chain.state[transform.coordinates] = point - np.sign(point) * retreat * at_a_bound
        return gradient(chain)

    one_step_back = value_after(np.maximum(1, abs(point) / UNIT_STEP_RANGE))
    retreats = [share * abs(point) for share in RETREATS]
    values = [value, *map(value_after, retreats)]
    distances = [0.0, *(retreat[at_a_bound].min() for retreat in retreats)]
    chain.state[transform.coordinates] = point
    is_level = abs(one_step_back - value) < MIN_POLE_SLOPE
    return not is_level and _falls_steadily(values, distances)


def _falls_steadily(values: Sequence[float], distances: Sequence[float]) -> bool:
    """Places where the density is invalid say nothing, so at least two falls must be seen."""
    if not np.isfinite(values[0]):
        return True
    tilted = np.array(values) + MIN_POLE_SLOPE * np.array(distances)
    changes = np.diff(tilted[np.isfinite(tilted)])
    return len(changes) > 1 and bool((changes < 0).all())


def _on_a_plateau(sampler: Sampler, gradient: Kernel, chain: Chain) -> tuple[str, ...]:
    """Variables with flat priors that can go as far out again, and lose no density."""
    flat = [transform for transform in sampler.plan.block if transform.random.draw is None]
    groups = [[transform] for transform in flat]
    if len(flat) > 1:
        groups.append(flat)
    saved = chain.state.copy()
    value = gradient(chain)
    for group in groups:
        cells = np.concatenate([transform.random.target for transform in group])
        sampler.constrain(chain)
        before = chain.state[cells]
        for transform in group:
            chain.state[transform.coordinates] *= 2
        is_level = gradient(chain) > value - ROUNDING
        sampler.constrain(chain)
        drifted = cells[abs(chain.state[cells] - before) > MIN_DRIFT]
        chain.state[:] = saved
        if is_level and len(drifted):
            return sampler.plan.bound.names_of(sampler.cells.mask([drifted]))
    return ()


def _listing(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(names))


def review(
    sampler: Sampler, gradient: Kernel, best: Optimum, optima: Sequence[Optimum]
) -> tuple[list[str], list[str]]:
    """Faults of the best optimum, at which the first chain is; and warnings of poles elsewhere."""
    poles = [name for optimum in optima for name in optimum.unbounded]
    pole = f"the density is unbounded as {_listing(poles)} nears a bound"
    if best.unbounded:
        return [f"{pole}: use a prior that vanishes there, or auto for the posterior"], []

    faults = []
    if names := _on_a_plateau(sampler, gradient, sampler.chains[0]):
        faults.append(
            f"the data do not bound {_listing(names)}, so there is no mode: give it a prior"
        )
    elif not best.converged:
        faults.append("the search ended while the density was still rising")
    elif sampler.settings.init is None and agreeing(best, optima) == 1:
        tried = f"of {len(optima)} starts" if len(optima) > 1 else "start was found, and it alone"
        faults.append(f"only one {tried} reached this mode: a higher one may exist")
    return faults, [f"{pole}: this is the best local mode"] if poles else []
