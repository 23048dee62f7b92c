"""Finding the units of leave-one-out (`units.py`) that alone rule out a distant mode.

One sensor off a line rules out the mirror image of a position. To find such a mode, the density is
maximised from far off over a few unknowns, with its worst-fitting unit forgiven. The mode is then
weighed against the posterior's by quadrature. One outlier may also rule out a hypothesis, whose
parameters lie elsewhere, so some searches first change a discrete unknown.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.inference.pointwise.adaptive_quadrature import UnitPeak, find_peak, integrate
from ppl.inference.pointwise.unit_integrals import MIN_PEAK_DISTANCE
from ppl.inference.pointwise.unit_totals import UnitTotals
from ppl.ir.maths import LOG_2PI

FORBIDDING_DROP = 7.0  # in a unit's log likelihood; no draw in 1,000 would make it
MAX_MOVED = 4  # unknowns at once; the cost of a Hessian grows with their square
MIN_SEARCHES = 4  # however many units there are
MAX_SEARCHES = 64  # bounds their cost in Python, however few the units
UNIT_BUDGET = 30_000  # summed over the searches, each of which reads every unit about 500 times
STEP_RANGE = (5.0, 500.0)  # standard deviations, for a start that is not drawn from the prior
PRIOR_SHARE = 0.5  # of the starts; a prior may be flat or far too vague, so the others are steps
SWITCHED_SHARE = 0.5  # of the searches, if there is a discrete unknown to change
MODE_NODES = 32  # that weigh a mode
MAX_GAIN_ON_LAPLACE = 5.0  # in the log of that mass; a skewed or flat-topped mode gains less
MIN_MODE_MASS = 0.05  # over the posterior's, which is about the error in the unit's elpd

Move = Callable[[np.ndarray, np.ndarray], np.ndarray]  # a new value for one column of each draw


class Objections(NamedTuple):
    """Moves of draws that all the other terms accept, each with the one unit that forbids it."""

    units: np.ndarray
    before: np.ndarray  # (moves, cells)
    after: np.ndarray


class _SlicedDensity:
    """The density along a few columns of each of some states, in the form that `find_peak` takes.

    `usual` is the draw that each state came from.
    """

    def __init__(
        self,
        totals: UnitTotals,
        values: np.ndarray,
        usual: np.ndarray,
        columns: np.ndarray,
        support: np.ndarray,
    ) -> None:
        self.totals = totals
        self.values = values  # (draws, cells)
        self.columns = columns  # (moved unknowns, draws)
        self.rows = np.arange(len(values))
        self.low, self.high = support[:, columns, None]
        self.at_draws = values[self.rows, columns][..., None]
        self.usual_totals = totals(usual)[:, :-1]

    def states_at(self, points: np.ndarray) -> np.ndarray:
        moved = self.values.copy()
        moved[self.rows, self.columns] = points[..., 0]
        return moved

    def _totals_at(self, points: np.ndarray) -> np.ndarray:
        inside = ((self.low <= points) & (points <= self.high)).all(0)
        totals = self.totals(self.states_at(np.where(inside, points, self.at_draws)))
        return np.where((totals < np.inf) & inside, totals, -np.inf)

    def drops(self, points: np.ndarray) -> np.ndarray:
        """Of each unit's log likelihood, from its value at the draw."""
        return self.usual_totals - self._totals_at(points)[:, :-1]

    def posterior(self, points: np.ndarray) -> np.ndarray:
        return self._totals_at(points).sum(1, keepdims=True)

    def forgiving(self, points: np.ndarray) -> np.ndarray:
        """The unit that drops furthest keeps its value at the draw."""
        totals = self._totals_at(points)
        worst = self.rows, (self.usual_totals - totals[:, :-1]).argmax(1)
        totals[worst] = np.maximum(totals[worst], self.usual_totals[worst])
        return totals.sum(1, keepdims=True)


def _distant_starts(
    density: _SlicedDensity, sds: np.ndarray, redraw: Move, rng: np.random.Generator
) -> np.ndarray:
    """For each search, a draw from the prior or a long step."""
    count = len(density.values)
    shortest, longest = np.log(STEP_RANGE)
    lengths = np.exp(rng.uniform(shortest, longest, (count, 1)))
    stepped = density.at_draws + lengths * sds * rng.standard_normal(sds.shape)
    inside = (density.low < stepped) & (stepped < density.high)
    stepped = np.where(inside, stepped, density.at_draws)

    drawn = np.array([redraw(density.values, columns) for columns in density.columns])[..., None]
    from_prior = np.isfinite(drawn) & (rng.random((count, 1)) < PRIOR_SHARE)
    return np.where(from_prior, drawn, stepped)


def _switched(
    values: np.ndarray,
    chance: np.ndarray,
    support: np.ndarray,
    redraw: Move,
    rng: np.random.Generator,
) -> np.ndarray:
    """The draws, some with one discrete unknown changed: by a step, or by a draw from its prior."""
    if not chance.any():
        return values
    count = len(values)
    rows = np.arange(count)
    columns = rng.choice(len(chance), count, p=chance / chance.sum())
    old = values[rows, columns]
    drawn = redraw(values, columns)
    new = np.where(np.isfinite(drawn) & (drawn != old), drawn, old + rng.choice([-1, 1], count))
    low, high = support[:, columns]
    is_changed = (low <= new) & (new <= high) & (rng.random(count) < SWITCHED_SHARE)
    switched = values.copy()
    switched[rows, columns] = np.where(is_changed, new, old)
    return switched


def objections_to_modes(
    totals: UnitTotals,
    draws: np.ndarray,
    chance: np.ndarray,
    switching: np.ndarray,
    support: np.ndarray,
    redraw: Move,
    rng: np.random.Generator,
) -> list[Objections]:
    """The moves to distant modes that would matter without one unit.

    For each column of `draws`, `chance` is that of moving it, if it is continuous; `switching`
    weighs the discrete ones likewise; and `support` holds its two bounds.
    """
    count = int(np.clip(UNIT_BUDGET // len(totals.outputs), MIN_SEARCHES, MAX_SEARCHES))
    values = rng.choice(draws, count)
    size = min(MAX_MOVED, int(np.count_nonzero(chance)))
    columns = np.transpose([rng.choice(len(chance), size, replace=False, p=chance) for _ in values])
    switched = _switched(values, switching, support, redraw, rng)
    unswitched = _SlicedDensity(totals, values, values, columns, support)
    density = _SlicedDensity(totals, switched, values, columns, support)
    sds = draws.std(0)[columns, None]

    def guess(centre: np.ndarray) -> UnitPeak:
        standard = UnitPeak.at(centre, np.ones((size, 1)))
        return replace(standard, factor=standard.factor * sds)

    starts = _distant_starts(density, sds, redraw, rng)
    main = find_peak(unswitched.posterior, guess(density.at_draws))
    other = find_peak(density.forgiving, guess(starts))
    main_mass = integrate(unswitched.posterior, main, MODE_NODES, rng)[0]
    other_mass = integrate(density.forgiving, other, MODE_NODES, rng)[0]

    # Round a search that has stalled on a slope, the nodes reach the posterior and weigh that.
    near_peak = other.height + other.log_volume + size * LOG_2PI / 2
    other_mass = np.minimum(other_mass, near_peak + MAX_GAIN_ON_LAPLACE)

    matters = other_mass - main_mass > math.log(MIN_MODE_MASS)
    is_switched = (switched != values).any(1)
    # A switch may pin down an unknown that was free, so that no draw is near, however central.
    from_draw = is_switched[:, None] * other.distance_to(density.at_draws)
    distance = np.fmax(main.distance_to(other.centre), from_draw)
    is_distinct = np.isfinite(other.height) & (distance > MIN_PEAK_DISTANCE)
    drops = density.drops(other.centre)
    is_excluded = drops.max(1) > FORBIDDING_DROP
    found = (matters & is_distinct)[:, 0] & is_excluded
    at_modes = density.states_at(other.centre)
    return [Objections(drops.argmax(1)[found], values[found], at_modes[found])]
