"""Mass that lies closer to a bound than any draw, on a plateau of the likelihood.

A prior such as Gamma(0.001, 0.001) has 98% of its mass below 1e-6. If the likelihood stops changing
as the variable nears its bound, as it does for the variance of a random effect, the posterior keeps
that spike. It may lie too near the bound for doubles, and can then be estimated but not sampled.

On the plateau the marginal density of the coordinate u falls as its prior does, at a slope s:

    P(beyond the farthest draw) = p(u0) exp(-s |farthest - u0|) / s

and p(u0) / p(typical u) is a ratio of two Laplace approximations over all the other coordinates.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ppl.distributions.transforms import Transform
from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.optimise.modes import curvature_at, optimise
from ppl.ir.geometry import Geometry

DEPTH = 20.0  # from typical u to u0: the value is then 2e-9 as far from its bound, yet has digits
MAX_SLOPE = 0.2  # a tail that falls faster has next to no mass where digits run out
MAX_MISSED_ODDS = 0.02  # of that mass to the draws'; 400 good draws leave 0.0025 beyond them
FALL_ACROSS = 5.0  # in log density, from u0 to where under 1% of the plateau is left
MAX_FALL_ERROR = 0.1  # in that, if the density keeps its digits all the way
MAX_ELEMENTS = 3  # of an array, that are weighed: those whose draws come nearest to the bound
MAX_HESSIAN_SIZE = 1500  # past this, the scales that the optimiser has learnt stand for it


class Plateau(NamedTuple):
    """One that holds mass which the draws lack."""

    name: str
    is_computable: bool  # if so, hops can weigh it

    @property
    def fault(self) -> str:
        return (
            f"the posterior of `{self.name}` has mass too near its bound to be sampled, since its "
            "prior has a spike there. Give it a prior with none, such as HalfNormal"
        )


def missed_plateaus(sampler: Sampler, trace: np.ndarray) -> list[Plateau]:
    if not (trace.size and sampler.by_gradient and sampler.bounded.any()):
        return []
    search = _PlateauSearch(sampler, np.concatenate(trace))
    with search.non_centred():
        return [plateau for transform in sampler.plan.block for plateau in search.of(transform)]


class _PlateauSearch:
    """A `side` is -1 towards a lower bound, or 1 towards an upper one."""

    def __init__(self, sampler: Sampler, points: np.ndarray) -> None:
        self.sampler = sampler
        self.chain = sampler.chains[0]
        self.points = points

    @contextmanager
    def non_centred(self) -> Iterator[None]:
        """Only in that form do effects shrink with their scale, so that the plateau is level."""
        state = self.chain.state
        saved = state[self.sampler.persistent_cells]
        for transform in self.sampler.plan.block:
            if transform.centring is not None:
                weights, shifts, *_ = transform.centring
                state[weights] = 1
                state[shifts] = 0
                state[transform.coordinates] = np.resize([1.0, -1.0], len(weights))
        try:
            yield
        finally:
            state[self.sampler.persistent_cells] = saved

    def of(self, transform: Transform) -> Iterator[Plateau]:
        cells = transform.coordinates
        columns = cells - self.sampler.first
        if transform.random.geometry != Geometry.INTERVAL or not self.sampler.bounded[columns[0]]:
            return
        for side in (-1, 1):
            # The elements of an array move together: given the rest, each one's slope is its own.
            _, (gradient,) = self._evaluate(cells, self.chain.state[cells] + side * DEPTH)
            level = columns[abs(gradient) < MAX_SLOPE]
            farthest = (side * self.points[:, level]).max(0)
            for column in level[np.argsort(-farthest, kind="stable")[:MAX_ELEMENTS]]:
                yield from self._if_missed(transform.random.origin.name, column, side)

    def _evaluate(self, cells: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density and its gradient along some coordinates, at each row of their values."""
        saved = self.chain.state[cells]
        rows = values.reshape(-1, len(cells))
        results = replay(self.sampler.gradient, self.chain, cells, rows, cells, adjoints=True)
        self.chain.state[cells] = saved
        return results

    def _if_missed(self, name: str, column: int, side: int) -> Iterator[Plateau]:
        outwards = np.sort(side * self.points[:, column])
        # The shortest span of a quarter of the draws gives a typical value, and the density there.
        quarter = len(outwards) // 4
        spans = outwards[quarter:] - outwards[: len(outwards) - quarter]
        first = int(np.argmin(spans))
        typical = outwards[first + quarter // 2]
        far = typical + DEPTH

        at_typical, _ = self._log_marginal(column, side * typical)
        at_far, gradient = self._log_marginal(column, side * far)
        slope = -side * gradient
        if not (0 < slope < MAX_SLOPE and spans[first] > 0):
            return
        log_density = math.log(0.25 / spans[first]) + at_far - at_typical
        log_odds = log_density - slope * max(outwards[-1] - far, 0) - math.log(slope)
        if log_odds > math.log(MAX_MISSED_ODDS):
            ends = side * np.array([far, far + FALL_ACROSS / slope])
            (near_end, far_end), _ = self._evaluate(self.sampler.coordinates[[column]], ends)
            fall = float(near_end) - float(far_end)
            yield Plateau(name, is_computable=abs(fall - FALL_ACROSS) < MAX_FALL_ERROR)

    def _log_marginal(self, column: int, value: float) -> tuple[float, float]:
        """Laplace's log density of one coordinate, but for a constant; and its slope."""
        sampler, chain = self.sampler, self.chain
        cell = sampler.coordinates[column]
        saved = chain.state[sampler.coordinates]
        chain.state[cell] = value
        optimum = optimise(sampler.gradient, chain, sampler.first, sampler.size, held=column)
        sampler.gradient(chain)
        gradient = float(chain.adjoint[cell])
        others = np.arange(sampler.size) != column
        with np.errstate(all="ignore"):
            log_volume = np.log(optimum.variances[others]).sum() / 2
            if sampler.size <= MAX_HESSIAN_SIZE:
                precision = curvature_at(sampler, chain, optimum.point, optimum.variances).precision
                log_volume = -np.linalg.slogdet(precision[others][:, others])[1] / 2
        chain.state[sampler.coordinates] = saved
        return optimum.value + float(log_volume), gradient
