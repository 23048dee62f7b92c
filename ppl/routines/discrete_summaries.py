"""The summaries of many discrete distributions over the same points, in one pass."""

from __future__ import annotations

from math import sqrt

from ppl.routines.abi import Doubles, at, routine
from ppl.routines.structs import Struct


class DiscreteRows(Struct):
    count: int
    size: int
    points: Doubles  # increasing
    probabilities: Doubles  # as [row][point]
    levels: Doubles  # three
    # Filled in:
    means: Doubles
    sds: Doubles
    quantiles: Doubles  # as [row][level]: the least point at which the masses reach the level


@routine
def summarise_rows(rows: DiscreteRows) -> None:
    size, points = rows.size, rows.points
    low, middle, high = rows.levels[0], rows.levels[1], rows.levels[2]
    means, sds, quantiles = rows.means, rows.sds, rows.quantiles
    for row in range(rows.count):
        probabilities = at(rows.probabilities, row * size)
        mean = probabilities[size - 1] * points[size - 1]
        below = 0.0
        at_low = at_middle = at_high = 0
        for k in range(size - 1):
            mean += probabilities[k] * points[k]
            below += probabilities[k]
            at_low += below < low
            at_middle += below < middle
            at_high += below < high
        variance = 0.0
        for k in range(size):
            variance += probabilities[k] * (points[k] - mean) ** 2
        means[row] = mean
        sds[row] = sqrt(variance)
        quantiles[3 * row] = points[at_low]
        quantiles[3 * row + 1] = points[at_middle]
        quantiles[3 * row + 2] = points[at_high]
