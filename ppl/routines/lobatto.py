"""The Gauss-Lobatto rule, and the sums over its nodes, which may be taken in any order.

Its nodes include the ends of a panel, so it sees a peak or a pole there. It integrates the
polynomial through them, and the last Legendre coefficients of that polynomial are its error.
"""

from __future__ import annotations

import functools
from math import inf

import numpy as np

from ppl.routines.abi import LANES, Doubles, at, inline, lanes_max_plus, stack_doubles
from ppl.routines.structs import Struct

NODES = 40  # a whole number of vectors, and enough for a bell out to 6 standard deviations
LAST = NODES - 1
TAIL_TERMS = 3  # both an even and an odd one, since a symmetric function lacks the odd
EPSILON = 2.0**-52
MAX_GROWTH = 50.0  # of a change from one gap to the next; more is no polynomial's
CLEAR_RISE = 2.0  # of a log density between two nodes; a peak that the nodes resolve rises less


class LobattoRule(Struct):
    nodes: Doubles  # from 0 to 1
    weights: Doubles
    tail: Doubles  # TAIL_TERMS rows, which take the values at the nodes to those coefficients
    # The gap after each node, as a multiple of the gap before that one, and of the gap after it.
    over_previous: Doubles
    over_next: Doubles


class Integral(Struct):
    value: float
    size: float  # the integral of the absolute value
    error: float


@functools.cache
def lobatto_rule() -> LobattoRule:
    """Its inner nodes are the turns of the last Legendre polynomial."""
    from numpy.polynomial import legendre

    degrees = np.arange(1, NODES - 2)  # Golub and Welsch's matrix, for the weight 1 - x^2
    beside = np.sqrt(degrees * (degrees + 2) / ((2 * degrees + 1) * (2 * degrees + 3)))
    nodes = np.array([-1, *np.linalg.eigvalsh(np.diag(beside, -1)), 1])
    polynomials = legendre.legvander(nodes, LAST)
    weights = 1 / (NODES * LAST * polynomials[:, LAST] ** 2)
    last = polynomials[:, -TAIL_TERMS:].T
    gaps = np.diff(nodes)
    return LobattoRule(
        nodes=(1 + nodes) / 2,
        weights=weights,
        tail=last * weights / np.sqrt(last**2 @ weights)[:, None],  # each of unit mean square
        over_previous=gaps / np.roll(gaps, 1),
        over_next=gaps / np.roll(gaps, -1),
    )


def apply_rule(rule: LobattoRule, values: Doubles, stretches: Doubles, integral: Integral) -> None:
    """`stretches` are dx / dt at the nodes."""
    weights, tail = rule.weights, rule.tail
    value = size = first = second = third = 0.0
    for k in range(NODES):
        scaled = values[k] * stretches[k]
        value += weights[k] * scaled
        size += weights[k] * abs(scaled)
        first += tail[k] * scaled
        second += tail[NODES + k] * scaled
        third += tail[2 * NODES + k] * scaled
    integral.value, integral.size = value, size
    integral.error = abs(first) + abs(second) + abs(third)


def largest(values: Doubles) -> float:
    """Of one for each node, passing over NaN."""
    lanes = stack_doubles(LANES)
    for k in range(LANES):
        lanes[k] = -inf
    for k in range(0, NODES, LANES):
        lanes_max_plus(lanes, at(values, k), 0.0)
    top = lanes[0]
    for k in range(1, LANES):
        top = lanes[k] if lanes[k] > top else top
    return top


def rises_from_end(rule: LobattoRule, values: Doubles, sign: float, end: int, step: int) -> bool:
    """Whether the parabola through the three nodes at an end does, and they lie on a polynomial."""
    first = values[end + step] - values[end]
    second = values[end + 2 * step] - values[end + step]
    third = values[end + 3 * step] - values[end + 2 * step]
    ratio = rule.over_next[0]
    slope = first + (first - ratio * second) * ratio / (1 + ratio)
    return sign * slope > 0 and abs(third) < MAX_GROWTH * abs(second)


@inline
def chord_ceilings(rule: LobattoRule, values: Doubles, flips: bool, ceilings: Doubles) -> None:
    """How high a function may rise in the gap after each node; or, if it `flips` and is positive
    there, how high its negative may.

    Near a peak it is concave, so it lies below the chords to either side when they are extended.
    The gaps at the ends have only one such chord, which any steep fall would send too high.
    """
    over_previous, over_next = rule.over_previous, rule.over_next
    from_left, from_right = stack_doubles(NODES), stack_doubles(NODES)
    for k in range(1, LAST):
        from_left[k] = values[k] + over_previous[k] * (values[k] - values[k - 1])
        from_right[k - 1] = values[k] + over_next[k - 1] * (values[k] - values[k + 1])
    from_left[0], from_right[LAST - 1] = from_right[0], from_left[LAST - 1]
    for k in range(LAST):
        sign = -1.0 if flips & (values[k] > 0) else 1.0
        left, right = sign * from_left[k], sign * from_right[k]
        ceilings[k] = left if left < right else right
    if not rises_from_end(rule, values, -1.0 if flips & (values[0] > 0) else 1.0, 0, 1):
        ceilings[0] = -inf
    if not rises_from_end(rule, values, -1.0 if flips & (values[LAST] > 0) else 1.0, LAST, -1):
        ceilings[LAST - 1] = -inf


def hidden_peak(rule: LobattoRule, logs: Doubles) -> float:
    """How high a log density may rise between two nodes, if that is well above both. Else -inf."""
    peaks = stack_doubles(NODES)
    chord_ceilings(rule, logs, False, peaks)
    for k in range(LAST):
        is_clear = (peaks[k] > logs[k] + CLEAR_RISE) & (peaks[k] > logs[k + 1] + CLEAR_RISE)
        peaks[k] = peaks[k] if is_clear else -inf
    peaks[LAST] = -inf
    if largest(peaks) == -inf:
        return -inf
    for k in range(NODES):
        if logs[k] == -inf:  # a chord from there says nothing
            for gap in range(max(k - 2, 0), min(k + 2, LAST)):
                peaks[gap] = -inf
    return largest(peaks)
