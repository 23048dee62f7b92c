"""Pareto-smoothed importance sampling, and leave-one-out cross-validation by it.

Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling".
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import field

import numpy as np

from ppl.diagnostics.chunks import blocks
from ppl.diagnostics.log_likelihood import Pointwise
from ppl.errors import UsageError
from ppl.quick_dataclass import dataclass

MIN_TAIL_LENGTH = 5  # fewer weights cannot be fitted
MIN_LOG_RANGE = 0.05  # log weights that all lie within this have no tail, whatever its shape
MAX_K = 0.7  # the paper's limit, however many draws there are
# The estimate of k has an sd of 0.1 or more, so one above this may truly be past the limit.
SUSPECT_K = 0.5
# That matters for an observation with more p_loo than this, which is worth a whole parameter.
INFLUENTIAL_P_LOO = 1.0
MIN_GRID_POINTS = 30  # of the generalised Pareto fit
# The paper's weak prior on k: as much as this many more weights, at this shape.
PRIOR_WEIGHTS = 10
PRIOR_K = 0.5
LOG_TINY = math.log(np.finfo(float).tiny)


@dataclass(frozen=True, repr=False)
class Loo:
    """The expected log predictive density of new data, estimated by leaving each point out."""

    pointwise: np.ndarray
    k: np.ndarray  # each point's Pareto shape; inf if it is unreliable for another reason
    k_limit: float  # a point with a larger k is not estimated reliably
    fitted: np.ndarray  # each point's log predictive density when it is not left out
    places: Mapping[str, slice] = field(default_factory=dict)  # of each variable's points
    units: Mapping[str, np.ndarray] = field(default_factory=dict)  # where known: see Pointwise
    groups: tuple[str, ...] = ()  # the label of each point, if those are whole groups
    kept: tuple[str, ...] = ()  # observed arrays that belong to no group, and so were not left out

    @property
    def elpd(self) -> float:
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        return math.sqrt(len(self.pointwise) * self.pointwise.var())

    @property
    def p_loo(self) -> float:
        """The effective number of parameters."""
        return float((self.fitted - self.pointwise).sum())

    @property
    def is_unreliable(self) -> np.ndarray:
        """For each point."""
        is_influential = self.fitted - self.pointwise > INFLUENTIAL_P_LOO
        return (self.k > self.k_limit) | ((self.k > SUSPECT_K) & is_influential)

    @property
    def unreliable(self) -> int:
        return int(self.is_unreliable.sum())

    @property
    def warning(self) -> str | None:
        if not self.unreliable:
            return None
        limit = self.k_limit if (self.k[self.is_unreliable] > self.k_limit).all() else SUSPECT_K
        points = "groups" if self.groups else "observations"
        return (
            f"{self.unreliable} of {len(self.k)} {points} have Pareto k above "
            f"{limit:.2f}, so the estimate may be too high"
        )

    @property
    def cautions(self) -> list[str]:
        """What a reader should know, though the estimate is sound."""
        return [f"`{name}` belongs to no group, so it is never left out" for name in self.kept]

    def __repr__(self) -> str:
        text = f"elpd_loo {self.elpd:.2f} ± {self.se:.2f}, p_loo {self.p_loo:.2f}"
        warnings = filter(None, (self.warning, *self.cautions))
        return "\nwarning: ".join([text, *warnings])


def pareto_smooth(log_weights: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, float]:
    """Log weights with the largest replaced by quantiles of a fitted tail, and its shape k.

    The weights keep their scale: they are not normalised. `efficiency` is ESS / draws.
    k is inf if the tail is too short to fit, and -inf if the largest weights are all equal:
    those are bounded, which is the best case (ArviZ reports inf for both).
    """
    weights = np.array(log_weights, dtype=np.float64)
    count = weights.size
    length = math.ceil(min(count / 5, 3 * math.sqrt(count / efficiency)))
    peak = weights.max(initial=-np.inf)
    if length < MIN_TAIL_LENGTH or not np.isfinite(peak):
        return weights, math.inf
    shifted = weights.ravel() - peak
    largest = np.argpartition(shifted, -length - 1)[-length - 1 :]
    largest = largest[shifted[largest].argsort()]
    cutoff = max(shifted[largest[0]], LOG_TINY)
    tail = largest[shifted[largest] > cutoff]
    excess = np.exp(shifted[tail]) - math.exp(cutoff)
    if not excess.any():
        return weights, -math.inf
    if len(tail) < MIN_TAIL_LENGTH:
        return weights, math.inf
    k, sigma = _fit_generalised_pareto(excess)
    if not (math.isfinite(k) and sigma > 0):
        return weights, math.inf
    # F^-1(p) = sigma ((1 - p)^-k - 1) / k
    exponential = -np.log1p(-(np.arange(len(tail)) + 0.5) / len(tail))
    with np.errstate(over="ignore"):
        quantiles = sigma * (np.expm1(k * exponential) / k if k else exponential)
    weights.flat[tail] = peak + np.minimum(np.log(quantiles + math.exp(cutoff)), 0)
    return weights, k


def _fit_generalised_pareto(ascending: np.ndarray) -> tuple[float, float]:
    """The shape k and the scale sigma."""
    # Zhang and Stephens (2009): average theta = -k / sigma over a grid, weighted by its profile
    # likelihood n (log(-theta / k) - k - 1), where k(theta) = mean(log(1 - theta x)).
    n = len(ascending)
    points = MIN_GRID_POINTS + math.isqrt(n)
    quartile = ascending[(n + 2) // 4 - 1]
    with np.errstate(all="ignore"):
        spread = 1 - np.sqrt(points / (np.arange(points) + 0.5))
        grid = 1 / ascending[-1] + spread / (3 * quartile)
        shapes = np.log1p(-np.outer(grid, ascending)).mean(axis=1)
        profile = n * (np.log(-grid / shapes) - shapes - 1)
        profile[np.isnan(profile)] = -np.inf  # 0 / 0, where the grid meets theta = 0
        theta = grid @ np.exp(profile - _log_sum_exp(profile))
        k = np.log1p(-theta * ascending).mean()
        sigma = -k / theta
        return float((n * k + PRIOR_WEIGHTS * PRIOR_K) / (n + PRIOR_WEIGHTS)), float(sigma)


def _log_sum_exp(values: np.ndarray) -> float:
    peak = float(values.max())
    return peak + math.log(np.exp(values - peak).sum()) if math.isfinite(peak) else peak


def leave_one_out(log_likelihood: np.ndarray, efficiency: float = 1.0, first: int = 0) -> Loo:
    """PSIS-LOO from a pointwise log likelihood shaped (chain, draw, observations).

    A message numbers the observations from `first` + 1.
    """
    chains, length, count = log_likelihood.shape
    draws = chains * length
    if count == 0 or draws < 2:
        raise UsageError(
            f"leave-one-out needs observations and draws; there are {count} and {draws}"
        )
    pointwise, fitted, k = np.empty((3, count))
    for place, rows in blocks(log_likelihood):
        for point, row in enumerate(rows, place.start):
            if not np.isfinite(row).all():
                number = first + point + 1
                raise UsageError(f"the log likelihood of observation {number} is not finite")
            pointwise[point], k[point] = _left_out(row, efficiency)
            fitted[point] = _log_sum_exp(row) - math.log(draws)
    k_limit = min(1 - 1 / math.log10(draws), MAX_K)
    return Loo(pointwise, k, k_limit, fitted)


def leave_one_out_of(terms: Pointwise, names: Sequence[str], efficiency: float) -> Loo:
    """PSIS-LOO over the observations of some variables, in that order."""
    if terms.stride > 1:
        efficiency = min(1.0, efficiency * terms.stride)
    parts = []
    places = {}
    count = 0
    for name in names:
        first = count
        for piece in terms.thinned_pieces(name):
            parts.append(leave_one_out(piece, efficiency, count))
            count += piece.shape[2]
        places[name] = slice(first, count)
    pointwise, k, fitted = np.concatenate([[x.pointwise, x.k, x.fitted] for x in parts], axis=1)
    loo = Loo(pointwise, k, parts[0].k_limit, fitted, places, terms.units)
    for name in terms.doubtful.keys() & places.keys():
        loo.k[places[name]][terms.doubtful[name]] = math.inf
    for name in terms.fitted.keys() & places.keys():
        loo.fitted[places[name]] = terms.fitted[name]
    return loo


def _left_out(log_likelihood: np.ndarray, efficiency: float) -> tuple[float, float]:
    """One observation's elpd, and the Pareto k of its weights."""
    # elpd = log(sum_s w_s p(y | theta_s) / sum_s w_s), w_s ~ 1 / p(y | theta_s)
    weights, k = pareto_smooth(-log_likelihood, efficiency)
    if np.ptp(log_likelihood) < MIN_LOG_RANGE:
        k = -math.inf
    return _log_sum_exp(weights + log_likelihood) - _log_sum_exp(weights), k
