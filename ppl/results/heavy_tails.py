"""Draws whose tail is too heavy for a mean or a standard deviation.

If P(|x| > t) falls as t^(-1/k), there is no variance from k = 1/2 and no mean from k = 1, as with a
Cauchy or a ratio of Gaussians. Draws still have both, and their standard error looks small.

k is found by Hill's estimator from the m largest distances to the median, d_1 >= ... >= d_m:

    k_m = mean(log(d_i / d_(m+1))),  and for a Pareto tail  m k_m / k ~ Gamma(m, 1).

A large k_m proves little. A power of a Gaussian, a rare slab and a horseshoe weight all look steep
over some range, and have every moment. So a figure is questioned only if the draws themselves
estimate it badly, and a mean is withheld only if the tail fits k >= 1 all the way to its end.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from ppl.data.element_names import element_names
from ppl.diagnostics.chunks import blocks, moments, standardise
from ppl.results.digits import abridged
from ppl.results.record import Record

NO_VARIANCE_SHAPE = 0.5  # a Pareto tail of shape k has only the moments below 1 / k
NO_MEAN_SHAPE = 1.0
TAIL_SHARE = 0.2  # of the draws, at most; the tail's length is that of Pareto smoothing
MIN_TAIL_LENGTH = 40  # a shorter tail cannot tell the two shapes apart
TOP_LENGTHS = (10, 20, 50)  # the ends of the tail in which to look for flattening
# A tail that is far steeper than a Cauchy's may flatten and still fit k = 1, as a Gamma of tiny
# shape does. The top 20 of a Pareto tail show under half of its shape once in 300 times.
FLAT_TOP_LENGTH = 20
FLAT_TOP_RATIO = 0.5
Z_SCORE = 2.6  # the one-sided 0.5% point, for each test of a shape
# Standard errors below which the draws estimate a figure well, whatever their tail looks like.
# A Cauchy's draws seldom get below either.
GOOD_SD_ERROR = 0.12  # relative to the sd
GOOD_MEAN_ERROR = 0.07  # relative to the mean distance from the median
MAX_NAMED = 5  # elements in a caution


class TailWeight(IntEnum):
    LIGHT = 0
    DOUBTFUL_SD = 1
    NO_MEAN = 2


VERDICTS = {
    TailWeight.NO_MEAN: "for a mean or sd to be estimated",
    TailWeight.DOUBTFUL_SD: "to trust its sd or the standard error of its mean",
}


def judge_tails(rows: np.ndarray) -> np.ndarray:
    """The TailWeight of each row of draws."""
    weights = np.full(len(rows), TailWeight.LIGHT)
    for row in np.flatnonzero(_has_noisy_sd(rows)):
        weights[row] = _judge_tail(rows[row])
    return weights


def _has_noisy_sd(rows: np.ndarray) -> np.ndarray:
    """With deviations d, the relative standard error of an sd is sqrt(sum d^4) / (2 sum d^2)."""
    squares = standardise(rows).scaled
    squares -= squares.mean(axis=1, keepdims=True)
    squares *= squares
    return np.sqrt(np.vecdot(squares, squares)) > 2 * GOOD_SD_ERROR * squares.sum(axis=1)


def _judge_tail(draws: np.ndarray) -> TailWeight:
    halves = draws / 2  # so that no difference overflows
    distances = np.abs(halves - np.median(halves))
    # Draws at the median do not count, so that a rare event of ordinary size passes.
    distances = np.sort(distances[distances > 0])[::-1]
    length = int(min(TAIL_SHARE * len(distances), 3 * math.sqrt(len(distances))))
    if length < MIN_TAIL_LENGTH:
        return TailWeight.LIGHT
    logs = np.log(distances[: length + 1])
    shape = _hill(logs, length)
    if shape < NO_VARIANCE_SHAPE * _hill_quantile(length, Z_SCORE):
        return TailWeight.LIGHT
    if _hill(logs, FLAT_TOP_LENGTH) < min(FLAT_TOP_RATIO * shape, NO_MEAN_SHAPE):
        return TailWeight.LIGHT
    if _fits_shape(logs, NO_MEAN_SHAPE) and _has_noisy_mean(distances):
        return TailWeight.NO_MEAN
    return TailWeight.DOUBTFUL_SD if _fits_shape(logs, NO_VARIANCE_SHAPE) else TailWeight.LIGHT


def _hill(descending_logs: np.ndarray, length: int) -> float:
    return float(descending_logs[:length].mean() - descending_logs[length])


def _hill_quantile(length: int, z: float) -> float:
    """The quantile of k_m / k at a normal score, by Wilson and Hilferty's cube-root rule."""
    variance = 1 / (9 * length)
    return (1 - variance + z * math.sqrt(variance)) ** 3


def _fits_shape(descending_logs: np.ndarray, shape: float) -> bool:
    """Whether neither the whole tail nor any end of it is clearly lighter than this shape."""
    whole = len(descending_logs) - 1
    lengths = [length for length in TOP_LENGTHS if length < whole] + [whole]
    return all(
        _hill(descending_logs, length) >= shape * _hill_quantile(length, -Z_SCORE)
        for length in lengths
    )


def _has_noisy_mean(descending: np.ndarray) -> bool:
    """A mean's standard error, over the mean distance d, is at most sqrt(sum d^2) / sum d."""
    relative = descending / descending[0]
    return bool(np.linalg.norm(relative) > GOOD_MEAN_ERROR * relative.sum())


def estimable_moments(
    rows: np.ndarray, may_lack_mean: np.ndarray | bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the sd of each row; NaN where its tail rules them out."""
    mean, sd = moments(rows)
    if not np.any(may_lack_mean):
        return mean, sd
    too_heavy = (judge_tails(rows) == TailWeight.NO_MEAN) & may_lack_mean
    return np.where(too_heavy, np.nan, mean), np.where(too_heavy, np.nan, sd)


def tail_cautions(record: Record) -> Iterator[str]:
    """Which figures of the summary are left out or in doubt, and why."""
    names: dict[TailWeight, list[str]] = {weight: [] for weight in VERDICTS}
    for variable in record.variables:
        draws = (record.draws or {}).get(variable.name)
        if draws is None or not draws.size or record.exact(variable) or not variable.unbounded:
            continue
        weights = np.concatenate([judge_tails(rows) for _, rows in blocks(draws)])
        has_mean = ~record.may_lack_mean(variable)
        weights[has_mean] = np.minimum(weights[has_mean], TailWeight.DOUBTFUL_SD)
        for weight in VERDICTS:
            names[weight] += element_names(variable, np.flatnonzero(weights == weight))
    for weight, verdict in VERDICTS.items():
        if names[weight]:
            listed = abridged([f"`{name}`" for name in names[weight]], MAX_NAMED)
            yield f"the tail of {listed} is too heavy {verdict}: report the median and quantiles"
