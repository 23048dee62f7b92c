"""Exact marginal distributions, one for each row, and their summaries."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.numeric import NumericLaw, NumericNormal, PointMass
from ppl.ir.interpreter import least_double
from ppl.native.library import native
from ppl.quick_dataclass import dataclass
from ppl.routines.discrete_summaries import DiscreteRows, summarise_rows
from ppl.variables import Marginals

MAX_NAMED_ROWS = 1000  # of a variable whose elements are each named, as in "Beta(3, 5)"
MIN_WEIGHT = 1e-300  # the values next to one with a smaller weight may have underflowed
MAX_UNDERFLOWING_SHARE = 1e-9  # of a variance, that such values may hold
LEVEL_ROUNDING = 1e-12  # a sum of masses that falls this far short of a level has reached it
MIN_COMPILED_ROWS = 10_000  # for fewer, loading a routine takes longer than NumPy's passes

POINT_MASS = PointMass()
STANDARD_NORMAL = NumericNormal(mean=0.0, precision=1.0)


class NotExact(Exception):
    """Why there is no exact answer."""

    variable = ""  # the one that has no closed form, if that is the reason
    of_posterior = False  # true if the fault is known to lie there, and not in what is asked of it
    uncertified = False  # true if there was an answer, and the model as written refuted it


@dataclass(frozen=True, eq=False)
class Marginal:
    """On each row, the distribution of shift + scale * X, for X drawn from `law`."""

    law: NumericLaw
    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def point(cls, values: np.ndarray) -> Marginal:
        return cls(POINT_MASS, values, np.broadcast_to(0.0, len(values)))

    @classmethod
    def normal(cls, mean: np.ndarray, sd: np.ndarray) -> Marginal:
        """The sd may be zero."""
        return cls(STANDARD_NORMAL, mean, sd)

    @classmethod
    def of(cls, law: NumericLaw) -> Marginal:
        """X itself."""
        if isinstance(law, NumericNormal):
            return cls.normal(law.mean, law.sd)
        count = len(law.parameters[0])
        return cls(law.marginals(), np.zeros(count), np.ones(count))

    @property
    def is_point(self) -> bool:
        return isinstance(self.law, PointMass)

    def take(self, rows: Any) -> Marginal:
        return Marginal(self.law.take(rows), self.shift[rows], self.scale[rows])

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance."""
        if self.is_point:
            return self.shift, self.scale
        constant = self.scale == 0  # even if X has no moments
        with np.errstate(all="ignore"):
            mean, variance = self.law.moments()
            mean = self.shift + np.where(constant, 0, self.scale * mean)
            return mean, np.where(constant, 0, self.scale**2 * variance)

    def has_heavy_tails(self) -> np.ndarray:
        """On each row, whether the variance is truly infinite, and has not merely overflowed."""
        with np.errstate(all="ignore"):
            return (self.scale != 0) & (self.law.moments()[1] == np.inf)

    def cdf(self, x: Any, strict: bool = False) -> np.ndarray:
        """P(value <= x), or P(value < x) if `strict`."""
        if_constant = self.shift < x if strict else self.shift <= x
        if self.is_point:
            return if_constant.astype(float)
        with np.errstate(all="ignore"):
            standard = (x - self.shift) / self.scale
            below = self.law.cdf(standard)
            if (self.scale < 0).any():
                below = np.where(self.scale < 0, self.law.sf(standard), below)
        return np.where(self.scale == 0, if_constant, below)

    def sf(self, x: Any, strict: bool = False) -> np.ndarray:
        """1 - cdf(x, strict), with its digits where that is tiny."""
        return Marginal(self.law, -self.shift, -self.scale).cdf(-x, not strict)

    def quantile(self, level: Any) -> np.ndarray:
        with np.errstate(all="ignore"):
            x = np.where(self.scale > 0, self.law.quantile(level), 0.0)
            if (self.scale < 0).any():
                x = np.where(self.scale < 0, self.law.quantile(1 - level), x)
            return self.shift + self.scale * x

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """As [draw, row], with each row drawn on its own."""
        shape = (count, len(self.shift))
        if self.law is STANDARD_NORMAL:
            return rng.normal(self.shift, self.scale, shape)
        return self.quantile(rng.random(shape))

    def form(self, row: int) -> str:
        """A row's distribution as the language writes it, or "" if it is of no family."""
        shift, scale = float(self.shift[row]), float(self.scale[row])
        parameters = self.law.take(row).affine_parameters(shift, scale) if scale else None
        if parameters is None:
            return ""
        return f"{self.law.name}({', '.join(f'{p:.6g}' for p in parameters)})"


Mixture = list[tuple[np.ndarray, Marginal]]  # each part with its weight on every row


class SharedPoints(NamedTuple):
    """Discrete distributions whose rows all have the same possible values."""

    points: np.ndarray
    probabilities: np.ndarray  # as [row, point]

    def mixture(self) -> Mixture:
        count = len(self.probabilities)
        return [
            (weight, Marginal.point(np.broadcast_to(point, count)))
            for weight, point in zip(self.probabilities.T, self.points)
        ]

    def compiled_summary(self, values: range | None, levels: np.ndarray) -> Marginals | None:
        """If there are many rows, and the points are the values that the variable lists."""
        count = len(self.probabilities)
        if count < MIN_COMPILED_ROWS or values is None or self.points.tolist() != list(values):
            return None
        return _ManyDiscreteMarginals(self.points, self.probabilities, levels)


class _ManyDiscreteMarginals(Marginals):
    """Their moments and quantiles take more room than they do, so those wait until asked for."""

    points: np.ndarray
    probabilities: np.ndarray
    levels: np.ndarray

    def __init__(self, points: np.ndarray, probabilities: np.ndarray, levels: np.ndarray) -> None:
        # It is frozen.
        vars(self).update(points=points, probabilities=probabilities, levels=levels)

    @property
    def mean(self) -> np.ndarray:
        return self._summaries[0]

    @property
    def sd(self) -> np.ndarray:
        return self._summaries[1]

    @property
    def quantiles(self) -> np.ndarray:
        return self._summaries[2]

    @cached_property
    def _summaries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count, size = self.probabilities.shape
        rows = DiscreteRows(
            count=count,
            size=size,
            points=self.points,
            probabilities=self.probabilities,
            levels=self.levels - LEVEL_ROUNDING,
            means=np.empty(count),
            sds=np.empty(count),
            quantiles=np.empty((count, len(self.levels))),
        )
        native(summarise_rows)(rows)
        return rows.means, rows.sds, rows.quantiles


def summarise(parts: Mixture, values: range | None, levels: np.ndarray) -> Marginals:
    """`values` are those of a discrete variable whose probabilities are to be listed."""
    count = len(parts[0][0])
    mean, sd = _mean_and_sd(parts)
    forms = None
    if all(part.is_point for _, part in parts):
        weights = [weight for weight, _ in parts]
        quantiles = _discrete_quantiles(weights, [part.shift for _, part in parts], levels)
    else:
        quantiles = _quantiles(parts, levels)
        if len(parts) == 1 and count <= MAX_NAMED_ROWS:
            forms = tuple(map(parts[0][1].form, range(count)))
    probabilities = None if values is None else _probabilities(parts, values)
    return Marginals(mean, sd, quantiles, probabilities, forms)


def _mean_and_sd(parts: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """The variance is the mean of the parts' variances, plus the variance of their means."""
    moments = [(weight, *part.moments()) for weight, part in parts]

    def total(of: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """A part of weight zero may hold anything."""
        result = np.zeros(len(parts[0][0]))
        with np.errstate(invalid="ignore", over="ignore"):
            for weight, mean, variance in moments:
                np.add(result, of(weight, mean, variance), result, where=weight > 0)
        return result

    def spread(weight: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The weight comes first, so that a large value with little mass does not overflow."""
        return weight * (mean - overall) * (mean - overall)

    overall = total(lambda weight, mean, variance: weight * mean)
    within = total(lambda weight, mean, variance: weight * variance)
    variance = np.where(within == np.inf, np.inf, within + total(spread))
    if any(((weight > 0) & (weight < MIN_WEIGHT)).any() for weight, _ in parts):
        # If the least weights count, then so may those that have underflowed.
        at_edge = total(lambda weight, *of: np.where(weight < MIN_WEIGHT, spread(weight, *of), 0))
        variance[at_edge > MAX_UNDERFLOWING_SHARE * np.maximum(variance, 1)] = np.inf
    return overall, np.sqrt(variance)


def _probabilities(parts: Mixture, values: range) -> np.ndarray:
    """As [row, value], for a mixture of point masses."""
    count = len(parts[0][0])
    table = np.zeros((len(values), count))

    def position(value: np.ndarray) -> np.ndarray:
        return np.clip(np.nan_to_num(value) - values.start, 0, len(values) - 1).astype(np.int64)

    for weight, part in parts:
        value, _ = part.moments()
        if value.min() == value.max():  # the usual case, which needs no indexing by row
            table[position(value[0])] += weight
        else:
            table[position(value), np.arange(count)] += weight
    return table.T


def lacks_moments(parts: Mixture, summary: Marginals) -> np.ndarray:
    """The rows whose mean or sd is not finite, though no part's family has tails that heavy."""
    lacking = ~np.isfinite(summary.mean) | ~np.isfinite(summary.sd)
    if lacking.any():
        for weight, part in parts:
            lacking &= ~((weight > 0) & part.has_heavy_tails())
    return lacking


def _discrete_quantiles(
    weights: Sequence[np.ndarray], points: Sequence[np.ndarray], levels: np.ndarray
) -> np.ndarray:
    """As [row, level]: the least point at which the masses add up to the level."""
    if not all((a <= b).all() for a, b in itertools.pairwise(points)):
        order = np.argsort(points, 0)
        weights = list(np.take_along_axis(np.array(weights), order, 0))
        points = list(np.take_along_axis(np.array(points), order, 0))
    quantiles = np.tile(points[0], (len(levels), 1))
    below = np.zeros(len(points[0]))
    for weight, next_point in zip(weights, points[1:]):
        below += weight
        np.copyto(quantiles, next_point, where=below < levels[:, None] - LEVEL_ROUNDING)
    return quantiles.T


def _quantiles(parts: Mixture, levels: np.ndarray) -> np.ndarray:
    """As [row, level]."""
    if len(parts) == 1:
        ((_, only),) = parts
        return np.stack([only.quantile(level) for level in levels], 1)
    stacks = _stacked_by_family(parts)
    return np.stack([_quantile(stacks, level) for level in levels], 1)


def _quantile(stacks: Mixture, level: float) -> np.ndarray:
    """By bisection: a mixture's quantile lies between those of its parts."""
    present = np.concatenate([weight > 0 for weight, _ in stacks])
    of_parts = np.concatenate([part.quantile(level) for _, part in stacks])
    low = np.where(present, of_parts, np.inf).min(0)
    high = np.where(present, of_parts, -np.inf).max(0)
    if not (low < high).any():
        return high

    def is_reached(x: np.ndarray) -> np.ndarray:
        below = sum(np.where(weight > 0, weight * part.cdf(x), 0).sum(0) for weight, part in stacks)
        return np.greater_equal(below, level)

    return np.where(is_reached(low), low, least_double(is_reached, low, high))


def _stacked_by_family(parts: Mixture) -> Mixture:
    """With arrays as [part, row], so that thousands of parts take one call for each family."""
    shape = parts[0][0].shape

    def stacked(arrays: Sequence[Any]) -> np.ndarray:
        return np.stack([np.broadcast_to(array, shape) for array in arrays])

    families: dict[type[NumericLaw], Mixture] = {}
    for weight, part in parts:
        families.setdefault(type(part.law), []).append((weight, part))
    stacks = []
    for family, members in families.items():
        columns = zip(*((w, x.shift, x.scale, *x.law.parameters) for w, x in members))
        weights, shifts, scales, *parameters = map(stacked, columns)
        stacks.append((weights, Marginal(family(*parameters), shifts, scales)))
    return stacks
