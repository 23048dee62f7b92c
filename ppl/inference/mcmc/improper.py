"""Tests for faults that chains can agree on: an improper posterior, and values that never move."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppl.distributions.transforms import Transform
from ppl.inference.mcmc.modes import Peak, optimise
from ppl.inference.mcmc.sampler import Sampler
from ppl.native.library import native
from ppl.plan.plan import Plan, Update
from ppl.plan.planner import plan_chain
from ppl.routines import lbfgs

LOG_REACHES = 10.0, 25.0, 60.0  # of a step, where the coordinate is a log
RIDGE_REACHES = 10.0, 100.0, 1e4, 1e5  # in units of an unknown's size; each climb starts the next
MAX_RIDGE_DIMENSIONS = 12  # in more, a short climb does not find the top of a ridge
LEVEL = 0.1  # in log density, over the last of those reaches


def improper_tails(sampler: Sampler, kept: np.ndarray) -> Iterator[str]:
    """Under an improper prior or a factor, the density must go on falling, faster than 1 /
    distance."""
    joint = sampler.plan.full
    if sampler.plan.update is not Update.NUTS and any(r.draw is None for r in joint.randoms):
        yield from _as_auto_sees_it(sampler, kept)
    factors = [table for table in joint.terms if table.origin.role == "factor"]
    factored = joint.ancestors(factors) if factors else joint.cells.mask()
    for random in sampler.plan.reduced.randoms:
        if not (
            random.draw is None or (random.geometry == "interval" and factored[random.target].any())
        ):
            continue
        values = kept[..., np.searchsorted(sampler.state_cells, random.target)]
        with np.errstate(all="ignore"):
            centre, spread = values.mean((0, 1)), values.std((0, 1))
        transforms = [transform for transform in sampler.plan.block if transform.random is random]
        if not spread.max() < 1e40 or any(
            _is_unbounded(sampler, transform, centre, spread)
            or _has_a_level_ridge(sampler, transform, abs(centre) + spread)
            for transform in transforms
        ):
            name = random.origin.name
            yield (
                f"the posterior of `{name}` is improper: the data do not bound it, "
                f"so give `{name}` a proper prior"
            )


def _as_auto_sees_it(sampler: Sampler, kept: np.ndarray) -> Iterator[str]:
    """A plateau may show only once a variable's children are integrated out, or follow their
    scale."""
    plan = plan_chain(sampler.plan.bound, "auto", ("sum_out", "conjugate"))
    other = Sampler(plan, replace(sampler.settings, chains=1))
    sampler.constrain(sampler.chains[0])
    cells = np.flatnonzero(plan.full.mask(plan.full.randoms))
    other.chains[0].state[cells] = sampler.chains[0].state[cells]
    other.unconstrain(other.chains[0])
    columns = np.searchsorted(sampler.state_cells, other.state_cells)
    yield from improper_tails(other, kept[..., np.minimum(columns, len(sampler.state_cells) - 1)])


def _is_free(transform: Transform) -> bool:
    return math.isinf(transform.random.lower.low) and math.isinf(transform.random.upper.high)


def _is_unbounded(
    sampler: Sampler, transform: Transform, centre: np.ndarray, spread: np.ndarray
) -> bool:
    count = len(transform.coordinates)
    directions = [*np.eye(min(count, 8), count), *([np.sign(centre)] if count > 1 else [])]
    # A plateau of any height is improper; but under a proper prior, only a rise can be.
    depth = math.inf if transform.random.draw is None else 30.0
    if _is_free(transform):
        steps = [reach * spread * d for d in directions for reach in (10, 30, 1e3, 1e6)]
        return _levels_off(sampler, transform.coordinates, steps, depth, least_fall=0.7)
    steps = [reach * direction for direction in directions for reach in LOG_REACHES]
    if _levels_off(sampler, transform.coordinates, steps, depth):
        return True
    # Scales may also grow together, as a Beta's two shapes do.
    scales = [c for c in sampler.plan.block if c.random.draw is None and not _is_free(c)]
    if len(scales) < 2 or transform is not scales[0]:
        return False
    cells = np.concatenate([scale.coordinates for scale in scales])
    return _levels_off(sampler, cells, [np.full(len(cells), r) for r in LOG_REACHES], depth)


def _has_a_level_ridge(sampler: Sampler, transform: Transform, size: np.ndarray) -> bool:
    """Whether other unknowns can make up for this one however far it goes, as the slope does for
    the threshold in a (x - b), or the plateau for the half-way point of a saturating curve.

    The marginal density is about the highest density given this unknown, times the width of the
    others there (Tierney & Kadane 1986). On a level ridge, it falls only as the width does.
    """
    is_flat_scalar = transform.random.draw is None and transform.random.count == 1
    if not (is_flat_scalar and sampler.by_gradient and 1 < sampler.size <= MAX_RIDGE_DIMENSIONS):
        return False
    chain, held = sampler.chains[0], int(transform.coordinates[0]) - sampler.first
    here = chain.state[sampler.coordinates]
    saved = chain.state.copy()

    def is_level(sign: int) -> bool:
        chain.state[sampler.coordinates] = here
        peaks = []
        for reach in RIDGE_REACHES:
            step = reach * size[0] if _is_free(transform) else math.log(reach)
            chain.state[transform.coordinates] = here[held] + sign * step
            peak = optimise(
                sampler.gradient, chain, sampler.first, sampler.size, 60, 1e-6, held=held
            )
            # With a free coordinate, d x = x d log x; a log has that Jacobian in its density.
            peaks.append((peak, peak.value - (0 if _is_free(transform) else sign * step)))
        (near, near_height), (far, far_height) = peaks[-2:]
        if not abs(near_height - far_height) < LEVEL:
            return False
        narrowing = _log_width(sampler, near, held) - _log_width(sampler, far, held)
        return narrowing < math.log(RIDGE_REACHES[-1] / RIDGE_REACHES[-2]) + LEVEL

    is_improper = is_level(1) or (_is_free(transform) and is_level(-1))
    chain.state[:] = saved
    return is_improper


def _log_width(sampler: Sampler, peak: Peak, held: int) -> float:
    """-log det(H) / 2, where H is the curvature in all coordinates but one; NaN if it has none."""
    chain, size = sampler.chains[0], sampler.size
    chain.state[sampler.coordinates] = peak.point
    hessian = np.empty((size + 1, size))
    native(lbfgs.curvature)(
        sampler.gradient.address, chain.address, sampler.first, size, peak.variances, hessian
    )
    others = np.delete(np.arange(size), held)
    with np.errstate(all="ignore"):
        sign, log_determinant = np.linalg.slogdet(hessian[np.ix_(others, others)])
    return -log_determinant / 2 if sign > 0 else math.nan


def _levels_off(
    sampler: Sampler,
    cells: np.ndarray,
    steps: Sequence[np.ndarray],
    depth: float,
    least_fall: float = 1e-3,
) -> bool:
    """Whether the log density hardly falls from one step out to two, within `depth` of here."""
    chain = sampler.chains[0]
    saved = chain.state.copy()
    sampler.constrain(chain)
    for centred in (other.centring for other in sampler.plan.block if other.centring is not None):
        chain.state[centred[0]], chain.state[centred[1]] = 1, 0  # so that groups follow their scale
        sampler.unconstrain(chain)
    here = chain.state[cells]

    def density(step: np.ndarray) -> float:
        chain.state[cells] = here + step
        return sampler.density(chain)

    floor = density(0 * here) - depth
    found = any(
        floor < (far := density(2 * sign * step)) < math.inf
        and -math.inf < density(sign * step) - far < least_fall
        for step, sign in itertools.product(steps, (1, -1))
    )
    chain.state[:] = saved
    return found


def never_moved(plan: Plan, frozen: Sequence[int]) -> Iterator[str]:
    drawn = [made.random for made in plan.conditionals]
    for random in plan.reduced.randoms if frozen else ():
        sampled = not random.discrete and random.width == 1 and random not in drawn
        if sampled and np.isin(random.target, frozen).any():
            yield f"`{random.origin.name}` never moved"
