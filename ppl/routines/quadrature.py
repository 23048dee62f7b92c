"""Adaptive quadrature of a function over a list of points, between which it should be smooth.

The range is cut into pieces, and the piece with the largest error is split until the errors sum to
the tolerance. Each piece is measured from the nearer point, its anchor, at distances d:

- From 0, by the Clenshaw-Curtis rule in d. Its nodes include the ends, so it sees any step.
- Further out, by that rule in log d, in which a singular end and a long tail are both smooth.
- Where the doubles run out, next to the anchor or towards infinity, as a power of d.
"""

from __future__ import annotations

from math import exp, inf, isfinite, isnan, log, sqrt

import numpy as np

from ppl.routines.abi import Doubles, at, inline, stack_doubles
from ppl.routines.breakpoints import RUNG_RATIO, RUNGS, margin, position
from ppl.routines.functions import SOLVED, CompiledFunction, evaluate_at
from ppl.routines.structs import Struct
from ppl.routines.vectors import copy, dot

STRICT_ARITHMETIC = True

UNDEFINED = 1.0
DIVERGES = 2.0
TOO_ROUGH = 3.0

# Errors are relative to the integral of |f|.
TOLERANCE = 1e-8
ACCEPTABLE = 1e-6  # where rounding, or the number of pieces, allows no better
UNDERFLOW = 1e-300  # an absolute error; smaller values have lost their digits

NODES = 17
TAIL_TERMS = 3  # the last Chebyshev coefficients of a piece, whose sizes are its error

# The least distance that a rule resolves. Beside an anchor at c, x keeps 7 digits of it.
FLOOR = 2.0**-30  # times |c|
FLOOR_AT_ZERO = 1e-100
CEILING = 1e30  # the greatest, at which the tenth power of x is still a double
MIN_EXPONENT = 1e-3  # of d f(d); an end that falls more slowly cannot be told from 1 / d

# A split cuts an end piece to a quarter, and then by ever more.
END_SHARE = 0.25
MIN_END_SHARE = 2.0**-10  # if f has no value at the end, and so may be rounding noise near it
WIDE = 256.0  # a longer side begins with a piece for the features of unit size
NEGLIGIBLE = 1e-10  # of d f(d) along an infinite side, beside its peak
CLIFF = 1e-4  # the relative width in which only an overflow takes a tail to exactly 0

# The fields of a piece. It lies at distances NEAR to FAR from a point, in a DIRECTION of 1 or -1.
# REACH is the length of the first piece at that end, and SIZE the integral of |f|.
ANCHOR, DIRECTION, NEAR, FAR, REACH, VALUE, SIZE, ERROR, IS_POWER, IS_FINAL, PIECE = range(11)
# The offsets of the lists in a piece's samples. Its integral is the sum of weights times values.
XS, WEIGHTS, FS, SAMPLES = range(0, 4 * NODES, NODES)


class Quadrature(Struct):
    nodes: Doubles  # from 1 down to 0
    weights: Doubles
    tail: Doubles  # TAIL_TERMS rows, which take the values at the nodes to those coefficients
    capacity: int  # in pieces


def clenshaw_curtis(capacity: int) -> Quadrature:
    """The rule integrates the polynomial through the Chebyshev points."""
    degrees = np.arange(NODES)
    angles = np.pi * degrees / (NODES - 1)
    to_coefficients = np.linalg.inv(np.cos(np.outer(angles, degrees)))
    means = 1 / (1 - degrees[::2] ** 2)  # of the even Chebyshev polynomials; the odd have none
    return Quadrature(
        nodes=(1 + np.cos(angles)) / 2,
        weights=means @ to_coefficients[::2],
        tail=to_coefficients[-TAIL_TERMS:],
        capacity=capacity,
    )


@inline
def floor_at(anchor: float) -> float:
    return max(FLOOR * abs(anchor), FLOOR_AT_ZERO)


@inline
def unit_at(anchor: float) -> float:
    return max(1.0, sqrt(FLOOR) * abs(anchor))


@inline
def anchor_of(piece: Doubles, points: Doubles) -> float:
    return position(points, int(piece[ANCHOR]))


def can_split(piece: Doubles, anchor: float) -> bool:
    if piece[FAR] == inf:
        return piece[NEAR] < CEILING * unit_at(anchor)
    if piece[NEAR] == 0:
        return piece[FAR] > floor_at(anchor)
    return piece[FAR] - piece[NEAR] > NODES * margin(abs(anchor) + piece[FAR])


def by_rule(
    rule: Quadrature,
    f: CompiledFunction,
    state: Doubles,
    adjoint: Doubles,
    piece: Doubles,
    anchor: float,
    samples: Doubles,
) -> None:
    near, far = piece[NEAR], piece[FAR]
    span = log(far / near) if near > 0 else 0.0
    scaled = stack_doubles(NODES)  # f dx / dt, for t from 0 to 1
    piece[VALUE] = piece[SIZE] = piece[ERROR] = piece[IS_POWER] = 0.0
    for k in range(NODES):
        if near > 0:
            distance = near * exp(span * rule.nodes[k]) if k else far
            stretch = span * distance
        else:  # on this side of any step at the anchor
            distance = max(far * rule.nodes[k], min(margin(anchor), far / 2))
            stretch = far
        samples[XS + k] = anchor + piece[DIRECTION] * distance
        samples[WEIGHTS + k] = stretch * rule.weights[k]
        samples[FS + k] = evaluate_at(f, state, adjoint, samples[XS + k])
        scaled[k] = stretch * samples[FS + k]
        piece[VALUE] += rule.weights[k] * scaled[k]
        piece[SIZE] += rule.weights[k] * abs(scaled[k])
    for term in range(TAIL_TERMS):
        piece[ERROR] += abs(dot(at(rule.tail, term * NODES), scaled, NODES))


def by_power(
    f: CompiledFunction,
    state: Doubles,
    adjoint: Doubles,
    piece: Doubles,
    anchor: float,
    samples: Doubles,
) -> None:
    """An end, from g = d f(d) at three distances that lead into it.

    If g falls as exp(-p s) in s = |log d|, what lies beyond a point is g / p. So the end holds
    (g0 - g1) / p01 + g1 / p12. That is trusted only where no rule can go.
    """
    is_final = piece[IS_FINAL] != 0
    stride = 64.0 if is_final else 2.0
    distance, ratio = (piece[NEAR], stride) if piece[FAR] == inf else (piece[FAR], 1 / stride)
    d, g = stack_doubles(3), stack_doubles(3)
    for k in range(NODES):
        samples[WEIGHTS + k] = 0.0
    for k in range(3):
        samples[XS + k] = anchor + piece[DIRECTION] * distance * ratio**k
        samples[FS + k] = evaluate_at(f, state, adjoint, samples[XS + k])
        d[k] = abs(samples[XS + k] - anchor)  # as it was rounded
        g[k] = d[k] * samples[FS + k]
        if k and not is_final and not isfinite(g[k]):  # it matters only if g0 does
            g[k] = 0.0

    piece[IS_POWER] = 1.0
    piece[VALUE] = piece[SIZE] = 0.0 if isfinite(g[0]) else abs(g[0])
    piece[ERROR] = inf
    if abs(g[2]) <= NEGLIGIBLE * abs(g[1]) <= NEGLIGIBLE * abs(g[0]):  # faster than any power
        piece[ERROR] = abs(g[0])
        return
    s01, s12 = abs(log(d[1] / d[0])), abs(log(d[2] / d[1]))
    p01, p12 = log(g[0] / g[1]) / s01, log(g[1] / g[2]) / s12
    if not (MIN_EXPONENT < p01 < inf and MIN_EXPONENT < p12 < inf):
        return

    # The weights are the derivatives of that formula. It is homogeneous, so they also give it.
    through_p01 = (g[0] - g[1]) / (p01 * p01 * s01)
    through_p12 = g[1] / (p12 * p12 * s12)
    samples[WEIGHTS] = d[0] * (1 / p01 - through_p01 / g[0])
    samples[WEIGHTS + 1] = d[1] * (1 / p12 - 1 / p01 + (through_p01 - through_p12) / g[1])
    samples[WEIGHTS + 2] = d[2] * (through_p12 / g[2])
    piece[VALUE] = (g[0] - g[1]) / p01 + g[1] / p12
    piece[SIZE] = abs(piece[VALUE])
    piece[ERROR] = abs(g[1] / p12 - g[1] / p01) if is_final else piece[SIZE]


def measure(
    rule: Quadrature,
    f: CompiledFunction,
    state: Doubles,
    adjoint: Doubles,
    piece: Doubles,
    points: Doubles,
    samples: Doubles,
) -> None:
    """Fill in a piece's value, size and error, and its samples. The first is at its open end."""
    anchor = anchor_of(piece, points)
    piece[IS_FINAL] = not can_split(piece, anchor)
    if piece[FAR] == inf:
        by_power(f, state, adjoint, piece, anchor, samples)
        return
    by_rule(rule, f, state, adjoint, piece, anchor, samples)
    if piece[NEAR] > 0:
        is_endless = not isfinite(position(points, int(piece[ANCHOR] + piece[DIRECTION])))
        is_cliff = samples[FS] == 0 and piece[FAR] < (1 + CLIFF) * piece[NEAR]
        if is_endless and is_cliff and piece[SIZE] > 0:  # as 1 / log(1 + exp(x)) does at 709
            piece[ERROR] = inf
    elif not isfinite(samples[FS + NODES - 1]):
        by_power(f, state, adjoint, piece, anchor, samples)
    elif piece[IS_FINAL]:
        rule_error = piece[ERROR]
        by_power(f, state, adjoint, piece, anchor, samples)
        if not (piece[SIZE] > 0 and piece[ERROR] < rule_error):
            by_rule(rule, f, state, adjoint, piece, anchor, samples)


def split_distance(piece: Doubles, anchor: float) -> float:
    if piece[FAR] == inf:
        return piece[NEAR] / END_SHARE
    if piece[NEAR] > 0:
        return piece[NEAR] * sqrt(piece[FAR] / piece[NEAR])
    share = min(END_SHARE, piece[FAR] / piece[REACH])
    if piece[IS_POWER]:
        share = max(share, MIN_END_SHARE)
    return max(share * piece[FAR], floor_at(anchor))


def last_rung(
    f: CompiledFunction, state: Doubles, adjoint: Doubles, anchor: float, direction: float
) -> int:
    """Towards infinity, the last at which d f(d) is not both negligible and falling."""
    last = 0
    peak = previous = 0.0
    distance = unit_at(anchor)
    for rung in range(RUNGS):
        g = distance * abs(evaluate_at(f, state, adjoint, anchor + direction * distance))
        if 0 < g < inf:
            peak = max(peak, g)
            if g > min(NEGLIGIBLE * peak, previous / 2):
                last = rung
        previous = g
        distance *= RUNG_RATIO
    return last


def first_pieces(
    f: CompiledFunction,
    state: Doubles,
    adjoint: Doubles,
    points: Doubles,
    point_count: int,
    pieces: Doubles,
) -> int:
    """Each side of a point reaches halfway to the next. Returns the count of pieces."""
    count = 0
    for side in range(1, 2 * point_count - 1):
        point, direction = side // 2, 2 * (side % 2) - 1
        anchor = position(points, point)
        if not isfinite(anchor):
            continue
        length = abs(position(points, point + direction) / 2 - anchor / 2)
        reach = unit_at(anchor) if length > WIDE * unit_at(anchor) else length
        rungs = last_rung(f, state, adjoint, anchor, direction) if length == inf else 0
        near = 0.0
        for k in range(rungs + 1 + (reach < length)):
            piece = at(pieces, PIECE * count)
            piece[ANCHOR], piece[DIRECTION], piece[REACH] = point, direction, reach
            piece[NEAR], piece[FAR] = near, reach * RUNG_RATIO**k if k <= rungs else length
            near = piece[FAR]
            count += 1
    return count


def pieces_needed(point_count: int) -> int:
    """Before any is split."""
    return 4 * point_count + 2 * RUNGS


def integrate(
    rule: Quadrature,
    f: CompiledFunction,
    state: Doubles,
    adjoint: Doubles,
    points: Doubles,
    point_count: int,
    pieces: Doubles,
) -> int:
    """Make and measure pieces until splitting can do no more good. Returns their count."""
    samples = stack_doubles(SAMPLES)
    count = first_pieces(f, state, adjoint, points, point_count, pieces)
    for k in range(count):
        measure(rule, f, state, adjoint, at(pieces, PIECE * k), points, samples)

    while count < rule.capacity:
        size = error = worst_error = 0.0
        worst = pieces
        for k in range(count):
            piece = at(pieces, PIECE * k)
            if not isfinite(piece[VALUE]):
                return count
            size += piece[SIZE]
            if not piece[IS_FINAL]:
                error += piece[ERROR]
                if piece[ERROR] > worst_error:
                    worst, worst_error = piece, piece[ERROR]
            elif piece[ERROR] == inf:
                return count
        if not error > TOLERANCE * size + UNDERFLOW:
            break
        outer = at(pieces, PIECE * count)
        copy(outer, worst, PIECE)
        worst[FAR] = outer[NEAR] = split_distance(worst, anchor_of(worst, points))
        measure(rule, f, state, adjoint, worst, points, samples)
        measure(rule, f, state, adjoint, outer, points, samples)
        count += 1
    return count


def total(pieces: Doubles, count: int, field: int) -> float:
    result = 0.0
    for k in range(count):
        result += pieces[PIECE * k + field]
    return result


def status_of(rule: Quadrature, pieces: Doubles, count: int) -> float:
    size = total(pieces, count, SIZE)
    if size == inf:
        return DIVERGES
    if isnan(total(pieces, count, VALUE)):
        return UNDEFINED
    if total(pieces, count, ERROR) <= ACCEPTABLE * size + UNDERFLOW:
        return SOLVED
    return TOO_ROUGH if count == rule.capacity else DIVERGES
