"""The modes of the continuous block, each with the Gaussian that its curvature gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.initialise import Starter
from ppl.inference.mcmc.sampler import NO_CELLS, Sampler
from ppl.native.kernel import Kernel
from ppl.native.library import Chain, native
from ppl.routines import lbfgs

MAX_DIMENSIONS = 120  # for a Hessian
NEGLIGIBLE = 12.0  # a mode with less than e^-12 of the main one's mass is dropped
MAX_MODES = 48
MAX_FAILURES = 4  # of Newton's method; the remaining peaks are left to scouts
FEW_DIMENSIONS = 3
FAINT = 1e-6  # the power of a prior that is all but left out
SEARCH_WORK = 5e8  # for the peaks of a rugged density
RUNAWAY = 3.0  # e-folds by which a scale may shrink in a climb before a pole is suspected


@dataclass(frozen=True, eq=False)
class Peak:
    """Where a climb ended."""

    value: float
    point: np.ndarray
    variances: np.ndarray  # roughly


@dataclass(frozen=True, eq=False)
class Mode:
    value: float
    centre: np.ndarray
    factor: np.ndarray  # covariance = factor @ factor.T
    inverse: np.ndarray

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1])

    @property
    def log_mass(self) -> float:
        return self.value + self.log_volume

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.square((points - self.centre) @ self.inverse.T).sum(-1) < 1

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Of the posterior, as this Gaussian has it."""
        return self.value - np.square((points - self.centre) @ self.inverse.T).sum(-1) / 2

    def explains(self, value: float, point: np.ndarray) -> bool:
        """Whether a peak is this mode, and not a spike that stands on it."""
        return value < self.value + 1 and bool(self.holds(point))

    @property
    def scale(self) -> np.ndarray:
        return np.sqrt(np.square(self.factor).sum(1))

    def with_mass(self, log_mass: float) -> Mode:
        return replace(self, value=log_mass - self.log_volume)


def optimise(
    gradient: Kernel,
    chain: Chain,
    first: int,
    size: int,
    rounds: int = 400,
    tolerance: float = 1e-3,
    goal: float = inf,
    held: int = -1,
) -> Peak:
    work = np.empty(lbfgs.WORK_VECTORS * size + 2 * lbfgs.MEMORY)
    value = native(lbfgs.climb)(
        gradient.address, chain.address, first, size, rounds, tolerance, goal, held, work
    )
    return Peak(value, chain.state[first : first + size].copy(), work[:size].copy())


def climb_to_the_data(sampler: Sampler, chain: Chain) -> None:
    """Climb with the priors all but left out. Where a prior and the data conflict, each may have a
    mode, and no draw from the prior leads to that of the data."""
    start = chain.state[sampler.coordinates]
    chain.state[sampler.prior_power] = FAINT
    try:
        optimise(sampler.gradient, chain, sampler.first, sampler.size, 60, tolerance=1e-9)
    finally:
        chain.state[sampler.prior_power] = 1
    if not -inf < sampler.gradient(chain) < inf:
        chain.state[sampler.coordinates] = start


def mode_at(
    gradient: Kernel, chain: Chain, first: int, peak: Peak, tolerance: float = 0.02
) -> Mode | None:
    """Finish by Newton's method. None if there is no smooth maximum there."""
    size, point, variances = len(peak.point), peak.point, peak.variances
    state, out = chain.state[first : first + size], np.empty((size + 1, size))
    for _ in range(12):
        state[:] = point
        value = native(lbfgs.curvature)(
            gradient.address, chain.address, first, size, variances, out
        )
        if not (np.isfinite(out).all() and (out.diagonal() > 0).all()):
            return None
        variances = 1 / out.diagonal()
        scale = np.sqrt(variances)
        curvatures, axes = np.linalg.eigh((out[:size] + out[:size].T) / 2 * scale * scale[:, None])
        roots = np.sqrt(np.maximum(abs(curvatures), 1e-12))
        factor = scale[:, None] * axes / roots
        pull = out[size] @ factor
        if pull @ pull < tolerance:
            found = Mode(
                value + pull @ pull / 2, point + factor @ pull, factor, (axes * roots).T / scale
            )
            return found if curvatures[0] > 1e-10 else None
        for shrink in 0.25 ** np.arange(8):
            state[:] = point + shrink * (factor @ pull)
            if value < gradient(chain) < inf:
                point = state.copy()
                break
        else:
            return None
    return None


def _climb_safely(sampler: Sampler, chain: Chain, rounds: int) -> Peak:
    """In a funnel the density rises for ever as a scale shrinks; then a short climb must do."""
    arguments, start = (sampler.gradient, chain, sampler.first), chain.state[sampler.coordinates]
    peak = optimise(*arguments, sampler.size, rounds)
    if not abs(peak.point - start)[sampler.bounded].max(initial=0) > RUNAWAY:
        return peak
    chain.state[sampler.coordinates] = start
    short = optimise(*arguments, sampler.size, 8)
    ran_on = abs(peak.point - short.point)[sampler.bounded].max() > RUNAWAY
    if ran_on and (sampler.size > MAX_DIMENSIONS or mode_at(*arguments, peak) is None):
        peak = short
    chain.state[sampler.coordinates] = peak.point
    return peak


def climb_from_many(
    sampler: Sampler, starter: Starter, rounds: int, away_from: np.ndarray | None = None
) -> list[list[Peak]]:
    """For each chain, the ends of its climbs, best first. Cheap densities get more starts."""
    plan, work = sampler.plan, 50 * sampler.gradient.work
    total = np.clip((3e7 if plan.has_switches else 1e6) / (work + 20_000), 8, 32)
    count = -(-int(total) // len(sampler.chains))

    def climbs(number: int) -> list[Peak]:
        chain, peaks = sampler.chains[number], []
        for attempt in range(count):
            if (attempt == 0 and away_from is None) or starter.start(
                chain, number + attempt, search=False, far=attempt > 0
            ) > -inf:
                if away_from is not None and attempt % 3:  # modes in the prior's tails matter too
                    offset = chain.state[sampler.coordinates] - away_from
                    chain.state[sampler.coordinates] += chain.rng.uniform(0, 2.5) * offset
                peaks.append(_climb_safely(sampler, chain, rounds))
        if number < 2 and starter.start(chain, number, search=False) > -inf:
            climb_to_the_data(sampler, chain)
            peaks.append(_climb_safely(sampler, chain, rounds))
        return sorted(peaks, key=lambda peak: -peak.value)

    return sampler.each(climbs, count * work)


def is_rugged(peaks: Sequence[Peak], modes: Sequence[Mode]) -> bool:
    """Whether a few climbs have ended in so many places that there may well be more."""
    places = len(modes)
    if len(peaks[0].point) <= FEW_DIMENSIONS:  # climbs then converge, so heights tell them apart
        places = max(places, 1 + int((np.diff(np.sort([p.value for p in peaks])) > 0.1).sum()))
    return places > 2


def highest_modes(
    sampler: Sampler, starter: Starter, peaks: list[Peak], modes: list[Mode]
) -> list[Mode]:
    """Search a rugged density, such as that of an unknown period. Its best basin may be tiny, so
    the climbs set out from the highest of very many starts."""
    chain, gradient = sampler.chains[0], sampler.gradient
    work = gradient.work + starter.kernel.work + 30 * sampler.size
    count = int(np.clip(SEARCH_WORK / (8 * work), 32, 4000))
    for _ in range(4):
        points = starter.scattered(chain, count, sampler.coordinates)
        heights = replay(gradient, chain, sampler.coordinates, points, NO_CELLS)[0]
        order = np.argsort(-np.nan_to_num(heights, nan=-inf), kind="stable")
        more = []
        # Half are the highest starts and half any, since a poor scale can hide a good period.
        for point in (*points[order[: count // 64 + 4]], *points[: count // 64 + 4]):
            chain.state[sampler.coordinates] = point
            more.append(optimise(gradient, chain, sampler.first, sampler.size, 60))
        least = max(peak.value for peak in (*peaks, *more)) - NEGLIGIBLE - 6
        peaks += (high := [peak for peak in more if least < peak.value < inf])
        modes = distinct_modes(sampler, high, weighty(modes, 2 * NEGLIGIBLE))
    return modes


def all_modes(
    sampler: Sampler, starter: Starter, peaks: list[Peak], modes: list[Mode]
) -> tuple[list[Mode], bool]:
    """Climb on until each mode that matters has been reached a few times, since the share of climbs
    that end at a mode reached only once estimates the chance of a new one (Good 1953)."""
    batches = int(np.clip(2e6 / sampler.gradient.work, 5, 60))
    for batch in range(batches):
        heavy = weighty(modes, 7)
        if len(weighty(modes)) > MAX_MODES:
            break
        points = np.array([peak.point for peak in peaks])
        searched = batch >= min(2 * len(heavy) - 2, batches // 2)
        if searched and min(mode.holds(points).sum() for mode in heavy) >= 3:
            return modes, True
        middle = np.mean([mode.centre for mode in heavy], 0)
        more = [peak for own in climb_from_many(sampler, starter, 300, middle) for peak in own]
        peaks += more
        modes = distinct_modes(sampler, more, modes)
    return modes, False


def distinct_modes(
    sampler: Sampler, peaks: Sequence[Peak], known: Sequence[Mode] = ()
) -> list[Mode]:
    """The modes by falling mass; none if the highest peak is not a smooth mode.

    A low peak is tried like any other, since it may be wide enough to hold the most.
    """
    modes, failures = list(known), 0
    for peak in sorted(peaks, key=lambda peak: -peak.value):
        if len(modes) > 3 * MAX_MODES or failures > MAX_FAILURES:
            break
        if any(mode.explains(peak.value, peak.point) for mode in modes):
            continue
        found = mode_at(sampler.gradient, sampler.chains[0], sampler.first, peak)
        if found is None and not modes:
            return []
        failures += found is None
        if found is not None and not any(m.explains(found.value, found.centre) for m in modes):
            modes.append(found)
    return sorted(modes, key=lambda mode: -mode.log_mass)


def widened(sampler: Sampler, mode: Mode) -> Mode:
    """A slight bump on a broad mode sets its curvature, as where a switch leaves a coefficient to
    its prior. So along each coordinate, see how far the log density really takes to fall by 2."""
    chain, cells = sampler.chains[0], sampler.coordinates
    scales, reaches = 1 / np.linalg.norm(mode.inverse, axis=0), 3 * 1.5 ** np.arange(40)

    def falls(steps: np.ndarray) -> np.ndarray:
        """The greater fall of the two sides."""
        points = mode.centre + np.concatenate([steps, -steps])
        heights = replay(sampler.gradient, chain, cells, points, NO_CELLS)[0]
        return mode.value - np.nan_to_num(heights, nan=-inf).reshape(2, -1).min(0)

    added = np.zeros(len(scales))
    for k in np.flatnonzero(falls(reaches[0] * np.diag(scales)) < 1):
        steps = np.outer(reaches * scales[k], np.eye(len(scales))[k])
        added[k] = scales[k] * reaches[np.argmax(falls(steps) > 2)] / 2.5
    if not added.any():
        return mode
    factor = np.linalg.qr(np.concatenate([mode.factor.T, np.diag(added)])).R.T
    return Mode(mode.value, mode.centre, factor, np.linalg.inv(factor))


def weighty(modes: Sequence[Mode], margin: float = NEGLIGIBLE) -> list[Mode]:
    """Of modes in order of falling mass, those with at least e^-margin of the first one's."""
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - margin]
