"""Draws whose tail is too heavy for a mean or a standard deviation.

If P(|x| > t) falls as t^(-1/k), there is no variance from k = 1/2 and no mean from k = 1, as with a
Cauchy or a ratio of Gaussians. Draws still have both, and their standard error looks small. From
k = 0.7 a mean of draws converges too slowly to be of use (Vehtari, Simpson, Gelman, Yao and Gabry
2024, "Pareto smoothed importance sampling").

k is found by Hill's estimator from the m largest distances to the median, d_1 >= ... >= d_m:

    k = mean(log(d_i / d_(m+1))),  with standard error k / sqrt(m).

That is half the error of the generalised Pareto fit, which could not tell a Cauchy from k = 0.7.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ppl.data.element_names import element_names
from ppl.diagnostics.chunks import blocks, moments, standardise
from ppl.results.record import Record

# Pareto shapes. Draws of the square of a skewed variable can pass the first, though it has
# every moment, so that one earns only a caution.
DOUBTFUL_SD, NO_MEAN = 0.5, 0.7
DOUBT = 2.0  # standard errors, by which a shape must pass those
SHORTEST_TAIL = 40  # draws
# Where there is a variance, the share of it that the furthest draw holds tends to 0.
MIN_SHARE = 0.03
# A rare slab or a sparse weight has a steep tail too, but it flattens towards the top. The few
# largest draws of a Pareto tail show under half of its shape once in 300 times.
TOP_DRAWS, FLATTENED = 20, 0.5
MAX_NAMED = 5  # elements in a caution


def least_shapes(rows: np.ndarray) -> np.ndarray:
    """For each row of draws, a Pareto shape that its tail has beyond doubt; 0 if it is light."""
    shapes = np.zeros(len(rows))
    squares = standardise(rows)[0]
    squares -= squares.mean(1, keepdims=True)
    squares *= squares
    for row in np.flatnonzero(squares.max(1) > MIN_SHARE * squares.sum(1)):
        shapes[row] = _least_shape(rows[row])
    return shapes


def _least_shape(draws: np.ndarray) -> float:
    """Draws at the median do not count, so that a rare event of ordinary size passes."""
    if len(draws) < 5 * SHORTEST_TAIL:
        return 0.0
    distances = np.abs(draws / 2 - np.median(draws / 2))  # halved, so that none overflows
    logs = np.log(np.sort(distances[distances > 0])[::-1])
    length = int(min(len(logs) / 5, 3 * math.sqrt(len(logs))))
    if length < SHORTEST_TAIL:
        return 0.0
    shape, top = (float(logs[:m].mean() - logs[m]) for m in (length, TOP_DRAWS))
    return 0.0 if top < min(FLATTENED * shape, 1) else shape / (1 + DOUBT / math.sqrt(length))


def tail_cautions(record: Record) -> Iterator[str]:
    """Which figures of the summary are left out or in doubt, and why."""
    no_mean, doubtful_sd = list[str](), list[str]()
    for variable in record.variables:
        draws = (record.draws or {}).get(variable.name)
        if draws is None or not draws.size or record.exact(variable) or not variable.unbounded:
            continue
        shapes = np.concatenate([least_shapes(rows) for _, rows in blocks(draws)])
        no_mean += element_names(variable, np.flatnonzero(shapes > NO_MEAN))
        doubtful = (shapes > DOUBTFUL_SD) & (shapes <= NO_MEAN)
        doubtful_sd += element_names(variable, np.flatnonzero(doubtful))
    verdicts = (no_mean, "for a mean or sd to be estimated"), (doubtful_sd, "to trust its sd")
    for names, verdict in verdicts:
        if names:
            listed = ", ".join(f"`{name}`" for name in names[:MAX_NAMED])
            rest = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
            advice = "report the median and quantiles"
            yield f"the tail of {listed}{rest} is too heavy {verdict}: {advice}"


def estimable_moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the sd of each row; NaN where its tail rules them out."""
    mean, sd = moments(rows)
    too_heavy = least_shapes(rows) > NO_MEAN
    return np.where(too_heavy, np.nan, mean), np.where(too_heavy, np.nan, sd)
