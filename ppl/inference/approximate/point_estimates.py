"""What the methods that report one point share: climbs to the top, and checks that it is a mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.initialise import Starter
from ppl.inference.mcmc.modes import optimise
from ppl.inference.mcmc.relabel import LabelSwitching
from ppl.inference.mcmc.sampler import NO_CELLS, Sampler
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.plan.plan import Plan

AS_WRITTEN = frozenset({"integrate", "conjugate", "non_centre"})  # rules that would move a mode
PRECISE = 1e-14  # the gain, as a part of the height, at which a climb ends
CLIMB_WORK = 3e7  # between two returns to Python
MAX_CLIMBS = 100
SAME_HEIGHT = 0.01  # two ends this close are one mode: on a smooth peak, within 0.15 sd
EXTRA_STARTS = 3  # times the usual number, to confirm a mode that only one start has reached
MAX_POLISHED = 30  # coordinates
NEAR_A_BOUND = 12.0  # as a coordinate: within e^-12 of it
RETREATS = (1 / 4, 3 / 8, 1 / 2)  # the parts of such a coordinate by which it is moved back
MIN_SLOPE = 1e-3  # of the log density along the coordinate, at a pole


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where one start ended."""

    value: float
    state: np.ndarray
    unbounded: tuple[str, ...]  # the variables along which the density still rises
    settled: bool = True
    history: tuple[float, ...] = ()
    on_a_kink: bool = False


def without_jacobians(plan: Plan) -> Plan:
    """A circle's term stays: it holds the radius in place, and says nothing of the angle."""
    transforms = [
        c if c.random.geometry == "circle" else replace(c, jacobian=[]) for c in plan.transforms
    ]
    return replace(plan, transforms=transforms)


def ascend(
    sampler: Sampler, gradient: Kernel, chain: Chain, tolerance: float = PRECISE
) -> tuple[float, bool]:
    """Climb until a fresh climb gains nothing. Returns the height, and whether that happened."""
    value = gradient(chain)
    rounds = int(np.clip(CLIMB_WORK / gradient.work, 12, 1000))
    for _ in range(MAX_CLIMBS if sampler.size else 0):
        before, least = value, tolerance * (1 + abs(value))
        value = optimise(gradient, chain, sampler.first, sampler.size, rounds, least).value
        if not value - before > 100 * least:
            return value, True
    return value, not sampler.size


def polish(sampler: Sampler, density: Kernel, chain: Chain) -> float:
    """Slide along a wall or a kink, where a climb stalls, and return the gain.

    A Gaussian is fitted again and again to its own best draws. Its covariance is taken about the
    old centre, so that it stretches along the way that it is going.
    """
    cells, size, count = sampler.coordinates, sampler.size, 40 + 10 * sampler.size
    best, start = chain.state[cells], density(chain)
    if not 0 < size <= MAX_POLISHED or abs(chain.adjoint[cells]).max() < 1e-3:
        return 0.0
    top, centre, factor = start, best, np.diag(0.01 * (abs(best) + 0.01))
    for _ in range(int(min(300, 30 * CLIMB_WORK / (count * density.work)))):
        points = centre + chain.rng.standard_normal((count, size)) @ factor
        values = replay(density, chain, cells, points, NO_CELLS)[0]
        values[~np.isfinite(values)] = -inf
        order = np.argsort(-values, kind="stable")[: count // 5]
        if values[order[0]] > top:
            top, best = float(values[order[0]]), points[order[0]]
        steps = (points[order] - centre) / len(order) ** 0.5
        factor = np.linalg.qr(np.concatenate([steps, factor]) / 2**0.5).R
        centre = points[order].mean(0)
    chain.state[cells] = best
    density(chain)
    return top - start


def unbounded(sampler: Sampler, gradient: Kernel, chain: Chain) -> tuple[str, ...]:
    """Variables that a climb drove against a bound, with no sign of the density levelling off.

    At a mode on a bound, a step back changes nothing. At a mode near one, the gradient is zero.
    From a pole the density falls all the way back. One fall is no proof: so near a bound, rounding
    can make the density rough or invalid, as when a matrix to be inverted is all but singular.
    """
    if not sampler.size:
        return ()
    top, point = gradient(chain), chain.state[sampler.coordinates]
    slope = abs(chain.adjoint[sampler.coordinates])
    if (slope * np.minimum(abs(point), 1)).max() < 0.01:
        return ()
    found = sampler.cells.mask()
    for transform in sampler.plan.block:
        random, u = transform.random, chain.state[transform.coordinates]
        free = random.lower.equals(-inf) and random.upper.equals(inf) and random.width == 1
        if not free and (far := abs(u) > NEAR_A_BOUND).any():
            step = np.maximum(1, abs(u) / 1000)  # far enough out, a step of 1 is lost in rounding
            backs, heights = [step, *(part * abs(u) for part in RETREATS)], []
            for back in backs:
                chain.state[transform.coordinates] = u - np.sign(u) * back * far
                heights.append(gradient(chain))
            level = abs(heights[0] - top) < MIN_SLOPE
            distances = [0.0, *(back[far].min() for back in backs[1:])]
            found[random.target] = not level and _falls_steadily([top, *heights[1:]], distances)
            chain.state[transform.coordinates] = u
    return sampler.plan.bound.names_of(found)


def _falls_steadily(heights: Sequence[float], distances: Sequence[float]) -> bool:
    """Places where the density is invalid say nothing."""
    tilted = np.array(heights) + MIN_SLOPE * np.array(distances)
    return not np.isfinite(heights[0]) or bool((np.diff(tilted[np.isfinite(tilted)]) < 0).all())


def adrift(sampler: Sampler, gradient: Kernel, chain: Chain) -> tuple[str, ...]:
    """Variables with flat priors that can go as far out again, and lose no density."""
    flat = [c for c in sampler.plan.block if c.random.draw is None]
    found, saved, top = sampler.cells.mask(), chain.state.copy(), gradient(chain)
    for transforms in [*([transform] for transform in flat), *([flat] if len(flat) > 1 else [])]:
        sampler.constrain(chain)
        cells = np.concatenate([transform.random.target for transform in transforms])
        before = chain.state[cells]
        for transform in transforms:
            chain.state[transform.coordinates] *= 2
        level = gradient(chain) > top - 1e-9
        sampler.constrain(chain)
        if level and not found.any():
            found[cells] = abs(chain.state[cells] - before) > 0.5
        chain.state[:] = saved
    return sampler.plan.bound.names_of(found)


def from_many_starts(
    sampler: Sampler, starter: Starter, work: float, search: Callable[[int], Optimum]
) -> tuple[Optimum, list[Optimum]]:
    """Search from the first chain, restarted as often as searches of this much work allow.

    A best end that no other start has reached suggests a better one, so the search then goes on.
    Returns the highest true mode (or the highest end, if none is one), and all ends.
    """
    chain, settings = sampler.chains[0], sampler.settings
    count = 1 if settings.init is not None else int(np.clip(2e9 / work, 4, 24))
    ends = [search(0)]
    for number in range(1, count * (1 + EXTRA_STARTS) if count > 1 else 1):
        if settings.progress:
            settings.progress("climbing", min(1, number / count))
        if number >= count and (_best(ends).unbounded or _is_confirmed(_best(ends), ends)):
            break
        if starter.start(chain, number, search=number < 4) > -inf:
            ends.append(search(number))
    return _best(ends), ends


def _best(ends: Sequence[Optimum]) -> Optimum:
    return max(ends, key=lambda end: (not end.unbounded, end.value))


def _is_confirmed(best: Optimum, ends: Sequence[Optimum]) -> bool:
    return tally(best, ends)["starts_agreeing"] > 1


def put_in_order(labels: LabelSwitching | None, chain: Chain) -> None:
    """Order exchangeable labels by their first parameter, unless `init` has named them."""
    if labels and labels.exchangeable and labels.sampler.settings.init is None:
        labels.set_pivot(chain)
        labels.aligned(chain)


def tally(best: Optimum, ends: Sequence[Optimum]) -> dict[str, int]:
    agreeing = sum(abs(end.value - best.value) < SAME_HEIGHT for end in ends)
    return {"starts": len(ends), "starts_agreeing": max(agreeing, 1)}


def listing(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(names))


def review(
    sampler: Sampler, gradient: Kernel, best: Optimum, ends: Sequence[Optimum]
) -> tuple[list[str], list[str]]:
    """Faults of the best end, which the first chain holds, and lesser warnings."""
    faults, warnings = [], []
    poles = [name for end in ends for name in end.unbounded]
    text = f"the density is unbounded as {listing(poles)} nears a bound"
    if best.unbounded:
        faults.append(f"{text}: use a prior that vanishes there, or auto for the posterior")
    elif names := adrift(sampler, gradient, sampler.chains[0]):
        faults.append(
            f"the data do not bound {listing(names)}, so there is no mode: give it a prior"
        )
    elif not best.settled:
        faults.append("the search ended while the density was still rising")
    elif sampler.settings.init is None and not _is_confirmed(best, ends):
        tried = f"of {len(ends)} starts" if len(ends) > 1 else "start was found, and it alone"
        faults.append(f"only one {tried} reached this mode: a higher one may exist")
    if poles and not best.unbounded:
        warnings.append(f"{text}: this is the best local mode")
    return faults, warnings
