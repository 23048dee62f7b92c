"""Mass on a plateau of the likelihood, far beyond the draws.

A likelihood often stops changing as one unknown goes far out: a log rate that is added to another,
a logit beside a guessing rate, the log variance of a random effect. Under a vague prior such as
Normal(0, 100) or Gamma(0.001, 0.001) that plateau is low, but so wide that it holds real mass.

Along the coordinate u, from a point u0 on the plateau,

    P(beyond the draws) = p(u0) * integral of p(u) / p(u0) du,

where p(u0) / p(typical u) is a ratio of two Laplace approximations over all other coordinates.
Where the density runs out of digits, the prior alone gives p(u) / p(u0). Mass that lies there can
be estimated but not sampled. Any other plateau becomes a region to hop to, with no probe: one would
often slide back, down a slope that no chain climbs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.distributions.transforms import Transform
from ppl.inference.certificate import InterpretedProgram
from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.draw_coverage import shortest_quarter
from ppl.inference.mcmc.laplace_width import log_width
from ppl.inference.mcmc.missed_mass.reference_draws import MIN_DRAWS
from ppl.inference.mcmc.regions import ENTROPY_ALLOWANCE, Region, least_share_that_matters
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.optimise.mode_search import MAX_FALL_PER_DIMENSION, MAX_STARTING_FALL
from ppl.inference.optimise.modes import Optimum, curvature_at, optimise
from ppl.ir.geometry import Geometry
from ppl.ir.maths import LOG_2PI

QUARTER_WIDTH = 0.637  # of the middle quarter of a normal, in standard deviations
PEAK = 0.25 / QUARTER_WIDTH  # the draws' density at a typical value, per standard deviation
DEPTHS = 4 * 2.0 ** np.arange(8)  # from typical u, in standard deviations: where to look
MAX_LOG_SLOPE = 3.0  # of the density, by log depth; a normal's is 16 at the first depth
TAIL = 1.25 ** np.arange(64)  # multiples of the depth of u0, over which the tail is integrated
MAX_UNEVENNESS = 0.1  # of the log likelihood over the first of those steps; 1 / depth has 0.22
OVERFLOW = 300.0  # past this |u|, a density of zero may be only exp(2 u) leaving the doubles
MAX_ODDS_BEYOND_DRAWS = 0.02  # on a plateau that they reach; 400 good draws leave 0.0025
MAX_ELEMENTS = 4  # of an array, that are moved singly, and that are weighed
ENTROPY_MARGIN = 2.0  # by which a Gaussian may overstate the entropy of draws, in any dimension
MAX_ODDS = 1e300  # so that a sum of them is finite
REGION_DRAWS = 200  # that describe a plateau to the hops
MAX_HESSIAN_SIZE = 1500  # past this, the scales that the optimiser has learnt stand for it


class Plateau(NamedTuple):
    """A plateau that holds mass which the draws lack."""

    name: str
    odds: float  # of its part beyond the farthest draw, to all the draws
    region: Region | None  # None if the density cannot be computed there

    @property
    def fault(self) -> str:
        return (
            f"the posterior of `{self.name}` has mass too far out to be sampled, where the data no "
            "longer constrain it and its prior is vague. Give it a narrower prior"
        )


class _Ray(NamedTuple):
    """One coordinate, from a typical value outwards."""

    column: int
    typical: float
    scale: float  # a standard deviation of the draws there; negative for a ray that goes down

    def at(self, depths: np.ndarray | float) -> np.ndarray:
        return self.typical + self.scale * np.asarray(depths)


class _Tail(NamedTuple):
    """A plateau along a ray, in pieces."""

    depths: np.ndarray
    masses: np.ndarray  # of each piece, as a ratio to the mass of the draws
    is_lost: np.ndarray  # has the density run out of digits?
    optimum: Optimum  # of the other coordinates, at its start


def missed_plateaus(sampler: Sampler, trace: np.ndarray) -> list[Plateau]:
    if not (trace.size and sampler.size):
        return []
    search = _PlateauSearch(sampler, np.concatenate(trace))
    with np.errstate(all="ignore"):
        return [
            plateau
            for transform in sampler.plan.block
            if transform.random.geometry == Geometry.INTERVAL and transform.centring is None
            for plateau in search.of(transform)
        ]


class _PlateauSearch:
    """Follows one coordinate at a time outwards from the draws, in a chain of its own."""

    def __init__(self, sampler: Sampler, points: np.ndarray) -> None:
        self.sampler = sampler
        self.points = points
        self.chain = sampler.scratch_chain()
        sampler.non_centre(self.chain.state, sampler.hierarchies)
        for transform in sampler.hierarchies:  # each effect is one scale from its location
            cells = transform.coordinates
            self.chain.state[cells] = np.resize([1.0, -1.0], len(cells))

    def of(self, transform: Transform) -> Iterator[Plateau]:
        columns = transform.coordinates - self.sampler.first
        # The elements of a long array move together: given the rest, each one's slope is its own.
        for group in columns[:, None] if len(columns) <= MAX_ELEMENTS else [columns]:
            for ray, depths in self._level_rays(group):
                tails = (self._tail(transform, ray, depth) for depth in depths)
                if tail := next(filter(None, tails), None):
                    yield from self._if_missed(transform.random.origin.name, ray, tail)

    def _level_rays(self, columns: np.ndarray) -> Iterator[tuple[_Ray, np.ndarray]]:
        """The rays along which the density is nearly level somewhere, each with those depths."""
        typical, widths = shortest_quarter(np.sort(self.points[:, columns], 0))
        for scale in np.outer([-1, 1], widths / QUARTER_WIDTH):
            offsets = np.outer(DEPTHS, scale)
            _, gradients = self._evaluate(columns, typical + offsets)
            is_level = (abs(gradients * offsets) < MAX_LOG_SLOPE) & (scale != 0)
            level = np.flatnonzero(is_level.any(0))
            nearest_first = level[np.argsort(is_level.argmax(0)[level], kind="stable")]
            for k in nearest_first[:MAX_ELEMENTS]:
                yield _Ray(columns[k], typical[k], scale[k]), DEPTHS[is_level[:, k]]

    def _evaluate(self, columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density and its gradient along some coordinates, at each row of their values."""
        cells = self.sampler.coordinates[columns]
        saved = self.chain.state[cells]
        results = replay(self.sampler.gradient, self.chain, cells, rows, cells, adjoints=True)
        self.chain.state[cells] = saved
        return results

    def _tail(self, transform: Transform, ray: _Ray, depth: float) -> _Tail | None:
        """The plateau from this depth outwards; None if the likelihood is not level there."""
        depths = depth * TAIL
        values = ray.at(depths)
        column = np.array([ray.column])
        nearest, _ = self._evaluate(column, values[:2, None])
        first, second = nearest - self._log_priors(transform, ray.column, values[:2])
        if not abs(second - first) < MAX_UNEVENNESS:
            return None
        densities, _ = self._evaluate(column, values[:, None])
        priors = self._log_priors(transform, ray.column, values)
        likelihoods = densities - priors
        is_lost = self._lost_digits(values, likelihoods)
        last_level = likelihoods[np.count_nonzero(~is_lost) - 1]
        log_ratios = np.where(is_lost, priors + last_level, densities) - densities[0]

        at_typical, _ = self._log_marginal(ray.column, ray.typical)
        at_typical = np.fmax(at_typical, self._least_log_mass + math.log(PEAK / abs(ray.scale)))
        at_start, optimum = self._log_marginal(ray.column, values[0])
        if not np.isfinite(at_start - at_typical):
            return None
        masses = PEAK * np.exp(at_start - at_typical + log_ratios) * np.gradient(depths)
        return _Tail(depths, np.nan_to_num(masses, posinf=MAX_ODDS), is_lost, optimum)

    @cached_property
    def _least_log_mass(self) -> float:
        """A lower bound on the log mass of the draws, from their entropy.

        It is a floor for Laplace's estimate, which a poor curvature can put a hundred too low.
        """
        size = self.sampler.size
        region = self.sampler.region(self.points)
        block = replace(region, points=self.points[:, :size], discrete=region.discrete[:size])
        return block.log_mass(len(self.points)) - ENTROPY_MARGIN - 2 * ENTROPY_ALLOWANCE * size

    def _if_missed(self, name: str, ray: _Ray, tail: _Tail) -> Iterator[Plateau]:
        """The plateau, if the draws lack a part of it that matters, or visit it too seldom."""
        total = tail.masses.sum()
        drawn = (self.points[:, ray.column] - ray.typical) / ray.scale
        unreached = np.where(tail.depths > drawn.max(), tail.masses, 0)
        is_visited_enough = np.mean(drawn > tail.depths[0]) > total / 2
        if is_visited_enough:
            min_odds = MAX_ODDS_BEYOND_DRAWS
            missed = unreached.sum()
        else:
            middle = tail.depths[np.argmax(tail.masses.cumsum() >= total / 2)]
            is_near_a_bound = self.sampler.bounded[ray.column] and ray.scale < 0
            min_odds = least_share_that_matters(1 if is_near_a_bound else middle)
            missed = total
        if not missed > min_odds:
            return
        odds = float(unreached.sum())
        if unreached[tail.is_lost].sum() > min_odds:
            yield Plateau(name, odds, None)
            return
        cumulative = np.where(tail.is_lost, 0, tail.masses).cumsum()
        levels = cumulative[-1] * self.chain.rng.random(REGION_DRAWS)
        values = ray.at(np.interp(levels, cumulative, tail.depths))
        region = self._region(tail.optimum, ray.column, values)
        if region is not None:
            yield Plateau(name, odds, replace(region, isolated=odds > MAX_ODDS_BEYOND_DRAWS))

    def _lost_digits(self, values: np.ndarray, likelihoods: np.ndarray) -> np.ndarray:
        """For each point of a tail, whether the density has failed there or nearer."""
        has_failed = np.isnan(likelihoods) | ((abs(values) > OVERFLOW) & np.isinf(likelihoods))
        if self.sampler.hierarchies:  # an effect that rounds to its location has lost its own prior
            has_failed |= likelihoods > likelihoods[0] + 1
        return np.logical_or.accumulate(has_failed)

    def _log_priors(self, transform: Transform, column: int, values: np.ndarray) -> np.ndarray:
        """The log prior of one coordinate at each value, up to a constant."""
        plan = self.sampler.plan
        joint = plan.transformed(plan.full.having(terms=[transform.random.density]), [transform])
        prior = InterpretedProgram(joint.program(plan.in_coordinates(joint)))
        cell = self.sampler.coordinates[column]
        saved = self.chain.state[cell]
        logs = []
        for value in values:
            self.chain.state[cell] = value
            logs.append(prior(self.chain))
        self.chain.state[cell] = saved
        return np.array(logs)

    def _log_marginal(self, column: int, value: float) -> tuple[float, Optimum]:
        """Laplace's log density of one coordinate, unnormalised; and the others' optimum."""
        sampler, chain = self.sampler, self.chain
        saved = chain.state[sampler.coordinates]
        chain.state[sampler.coordinates[column]] = value
        optimum = optimise(sampler.gradient, chain, sampler.first, sampler.size, held=column)
        others = np.arange(sampler.size) != column
        log_volume = np.log(optimum.variances[others]).sum() / 2
        if sampler.size <= MAX_HESSIAN_SIZE:
            precision = curvature_at(sampler, chain, optimum.point, optimum.variances).precision
            by_curvature = log_width(precision, column)
            variances = np.where(others, 1 / precision.diagonal(), 1)
            # At a kink or a constraint there is no such curvature.
            if not math.isnan(by_curvature) and (variances > 0).all():
                log_volume = by_curvature
                optimum = replace(optimum, variances=variances)
        chain.state[sampler.coordinates] = saved
        return optimum.value + float(log_volume) + others.sum() * LOG_2PI / 2, optimum

    def _region(self, optimum: Optimum, column: int, values: np.ndarray) -> Region | None:
        """With these values of one coordinate, and the others scattered about their optimum.
        None if few such points are plausible: the probes are then left to find the region."""
        sampler = self.sampler
        noise = self.chain.rng.standard_normal((len(values), sampler.size))
        coordinates = optimum.point + np.sqrt(optimum.variances) * noise
        coordinates[:, column] = values
        if sampler.hierarchies:
            coordinates = self._centred_as_in_the_run(coordinates)
        points = np.tile(self.chain.state[sampler.position.cells], (len(values), 1))
        points[:, : sampler.size] = coordinates
        falls = optimum.value - sampler.log_densities(points)
        points = points[falls < MAX_STARTING_FALL + MAX_FALL_PER_DIMENSION * sampler.size]
        if len(points) < MIN_DRAWS:
            return None
        return replace(sampler.region(points), cellwise=True)  # so that hops keep it, however light

    def _centred_as_in_the_run(self, coordinates: np.ndarray) -> np.ndarray:
        """From this search's fully non-centred coordinates to those that the chains use."""
        sampler = self.sampler
        cells, value_cells = sampler.coordinates, sampler.state_cells
        saved = self.chain.state[cells]
        _, values = replay(sampler.constrain, self.chain, cells, coordinates, value_cells)
        self.chain.state[cells] = saved
        return replay(sampler.unconstrain, sampler.scratch_chain(), value_cells, values, cells)[1]
