"""Unconstrained coordinates for continuous variables. The transform follows from the support."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

import numpy as np

from ppl.ir import linear_algebra
from ppl.ir.arrays import Array, Indices, listed, over, running_total, span_out
from ppl.ir.expr import Expr, cell, data, variate
from ppl.ir.frames import Builder, Frame
from ppl.ir.grouping import components
from ppl.ir.maths import (
    LOG_2,
    LOG_2PI,
    ONE,
    ZERO,
    absolute,
    atan2,
    cos,
    equal,
    exp,
    gauss,
    log,
    log1p,
    minimum,
    select,
    sigmoid,
    sin,
    softplus,
    sqrt,
    tanh,
)
from ppl.ir.rows import Rows
from ppl.ir.statements import Cells, Random, Statement, Table, reads_any, reads_in
from ppl.ir.walk import take

RING_WIDTH = 0.25  # an angle is the direction of a point whose log radius has this sd


@dataclass(eq=False)
class Transform:
    random: Random
    coordinates: np.ndarray  # cells
    constrain: list[Statement] = field(default_factory=list)  # coordinates to the variable
    unconstrain: list[Statement] = field(default_factory=list)  # and back
    jacobian: list[Table] = field(default_factory=list)
    centring: np.ndarray | None = (
        None  # cells (4, rows): weight, shift, then the last location and scale
    )


def dimension(random: Random) -> int:
    groups, order = random.count // random.width, math.isqrt(random.width)
    sizes = {"circle": 2, "simplex": random.width - 1}
    sizes |= {"covariance": order * (order + 1) // 2, "correlation": order * (order - 1) // 2}
    return groups * sizes.get(random.geometry, 1)


def transforms_for(
    cells: Cells, randoms: Sequence[Random], unusable: np.ndarray, non_centred: Sequence[Random]
) -> list[Transform]:
    """Coordinates are consecutive cells. No transform reads an `unusable` cell."""
    sizes = [dimension(random) for random in randoms]
    pieces = np.split(cells.allocate(sum(sizes)), np.cumsum(sizes)[:-1])
    transforms = []
    for random, coordinates in zip(randoms, pieces):
        transform = Transform(random, coordinates)
        if random.geometry in _SHAPED:
            _SHAPED[random.geometry](transform, cells)
        elif random in non_centred:
            _non_centred(transform, cells)
        elif reads_any(unusable, random.lower, random.upper):
            _interval(transform, data(random.lower.low), data(random.upper.high))
        else:
            _interval(transform, random.lower, random.upper)
        transforms.append(transform)
    return transforms


def _scalar(transform: Transform, x: Expr, u: Expr, log_jacobian: Expr) -> None:
    random = transform.random
    transform.constrain.append(Table(random.count, x, random.origin, random.target))
    transform.unconstrain.append(Table(random.count, u, random.origin, transform.coordinates))
    if not log_jacobian.equals(0):
        transform.jacobian.append(Table(random.count, log_jacobian, random.origin))


def _interval(transform: Transform, lower: Expr, upper: Expr) -> None:
    u, x = cell(transform.coordinates), cell(transform.random.target)
    below, above = _is_bounded(lower, -inf), _is_bounded(upper, inf)

    def by_case(both: Expr, low: Expr, high: Expr, free: Expr) -> Expr:
        return select(below, select(above, both, low), select(above, high, free))

    width = upper - lower
    _scalar(
        transform,
        by_case(lower + width * sigmoid(u), lower + exp(u), upper - exp(u), u),
        by_case(log(x - lower) - log(upper - x), log(x - lower), log(upper - x), x),
        by_case(log(width) - u - 2 * softplus(-u), u, u, ZERO),
    )


def _is_bounded(end: Expr, infinity: float) -> Expr:
    """Whether the bound is finite: decided here if its range allows, else in each state."""
    if math.isfinite(end.high if infinity > 0 else end.low):
        return ONE
    if end.op == "select":
        return select(end.args[0], *(_is_bounded(side, infinity) for side in end.args[1:]))
    if end.op in ("min", "max"):
        a, b = (_is_bounded(side, infinity) for side in end.args)
        return a | b if (end.op == "min") == (infinity > 0) else a & b
    return ~equal(end, infinity)


def _non_centred(transform: Transform, cells: Cells) -> None:
    """x = shift + w location + scale^w u: non-centred at w = 1 and centred at w = 0.

    When data give x a precision L, its conditional mean and sd move with location and scale as
    this form does for w = 1 / (1 + L scale^2). Warm-up measures that for each element.
    """
    random = transform.random
    transform.centring = cells.allocate(4 * random.count).reshape(4, -1)
    if _longest_chain(random) > 32:
        transform.centring[0] = transform.centring[0, 0]  # a chain is centred or not as a whole
    cells.preset(transform.centring[0], 1.0)
    (location, scale), (weight, shift) = random.location_scale, map(cell, transform.centring[:2])
    centre, stretch = shift + weight * location, weight * log(scale)
    x, u = cell(random.target), cell(transform.coordinates)
    _scalar(transform, centre + exp(stretch) * u, (x - centre) * exp(-stretch), stretch)
    kept = zip(random.location_scale, transform.centring[2:])
    transform.constrain += [
        Table(random.count, expr, random.origin, target) for expr, target in kept
    ]


def _longest_chain(random: Random) -> int:
    """The most elements that are linked by reading one another."""
    size, links = int(random.target.max()) + 1, [np.empty((2, 0), np.int64)]
    for read in reads_in(*random.location_scale):
        rows, cells = read.pairs(random.count)
        own = np.isin(cells, random.target)
        links.append(np.array([random.target[rows[own]], cells[own]]))
    return int(np.bincount(components(size, *np.concatenate(links, 1))[random.target]).max())


def _circle(transform: Transform, cells: Cells) -> None:
    """A point in the plane has no seam. The radius's density integrates to one."""
    random, (across, up) = transform.random, transform.coordinates.reshape(2, -1)
    a, b, x = cell(across), cell(up), cell(random.target)
    log_radius = 0.5 * log(a * a + b * b)
    transform.constrain.append(Table(random.count, atan2(b, a), random.origin, random.target))
    transform.unconstrain += [
        Table(random.count, f(x), random.origin, t) for f, t in ((cos, across), (sin, up))
    ]
    radial = gauss(log_radius, RING_WIDTH**-2) - 2 * log_radius - math.log(RING_WIDTH) - LOG_2PI / 2
    transform.jacobian.append(Table(random.count, radial, random.origin))


def _groups(transform: Transform, cells: Cells) -> Frame:
    return Frame(
        Builder(cells, origin=transform.random.origin),
        Rows(transform.random.count // transform.random.width),
    )


def _cells_as_array(groups: Frame, where: np.ndarray, *shape: int) -> Array:
    child = groups.expand(data(math.prod(shape)))[0]
    flat = listed(groups, child, cell(where))
    return Array(
        groups,
        tuple(map(data, shape)),
        lambda at, ij: flat.at(at, [(ij[0] - 1) * shape[1] + ij[1]]),
    )


def _simplex(transform: Transform, cells: Cells) -> None:
    """Stick-breaking, under which a Dirichlet's coordinates are independent: element k takes the
    share sigmoid(u[k] - log(K - k)) of what is left. The Jacobian is the product of the
    elements."""
    random, groups, size = transform.random, _groups(transform, cells), transform.random.width
    if size == 1:
        transform.constrain.append(Table(random.count, ONE, random.origin, random.target))
        return
    breaks, k = groups.expand(data(size - 1))
    odds = cell(transform.coordinates) - log(size - k)
    spent = running_total(listed(groups, breaks, breaks.stored(softplus(odds))))
    child, place = groups.expand(data(size))
    own = select(place < size, listed(groups, breaks, odds).at(child, [place]), ZERO)
    logs = own - spent.at(child, [minimum(place, size - 1)])
    transform.constrain += [
        *groups.builder.definitions,
        Table(random.count, exp(logs), random.origin, random.target),
    ]
    transform.jacobian.append(Table(random.count, logs, random.origin))
    groups, grid = _groups(transform, cells), random.target.reshape(-1, size)
    breaks, k = groups.expand(data(size - 1))
    later = running_total(listed(groups, breaks, cell(grid[:, :0:-1]))).at(breaks, [size - k])
    u = log(cell(grid[:, :-1])) - log(later) + log(size - k)
    transform.unconstrain += [
        *groups.builder.definitions,
        Table(breaks.count, u, random.origin, transform.coordinates),
    ]


def _triangle(
    transform: Transform, cells: Cells, diagonal: bool
) -> tuple[Frame, Array, np.ndarray]:
    """The coordinates as the lower triangle of a matrix, and which elements they are."""
    groups, order = _groups(transform, cells), math.isqrt(transform.random.width)
    used = np.tile(np.tri(order, k=0 if diagonal else -1, dtype=bool).ravel(), groups.count)
    where = np.zeros(len(used), np.int64) + (
        transform.coordinates[0] if len(transform.coordinates) else 0
    )
    where[used] = transform.coordinates
    return groups, _cells_as_array(groups, where, order, order), np.flatnonzero(used)


def _finish_matrix(
    transform: Transform, x: Array, jacobian: Expr, used: np.ndarray, back: object
) -> None:
    random, groups = transform.random, x.home
    values = x.flat()[1]
    transform.constrain += [
        *groups.builder.definitions,
        Table(random.count, values, random.origin, random.target),
    ]
    transform.jacobian.append(Table(random.count, jacobian, random.origin))
    groups = _groups(transform, groups.builder.cells)
    factor = linear_algebra.cholesky(
        _cells_as_array(groups, random.target, *x.fixed_shape()), "", None, sound=True
    )
    u = take(back(factor, *span_out(groups, x.shape)), used)  # type: ignore[operator]
    transform.unconstrain += [
        *groups.builder.definitions,
        Table(len(used), u, random.origin, transform.coordinates),
    ]


def _covariance(transform: Transform, cells: Cells) -> None:
    """X = L L' with log L[i,i] free; the Jacobian is 2^K prod L[i,i]^(K - i + 2)."""
    groups, u, used = _triangle(transform, cells, diagonal=True)

    def factor(at: Frame, ij: Indices) -> Expr:
        return select(equal(*ij), exp(u.at(at, ij)), select(ij[1] < ij[0], u.at(at, ij), ZERO))

    def back(factor: Array, at: Frame, ij: Indices) -> Expr:
        return select(equal(*ij), log(factor.at(at, ij)), factor.at(at, ij))

    child, (i, j) = span_out(groups, u.shape)
    jacobian = select(equal(i, j), LOG_2 + (u.shape[0] - i + 2) * u.at(child, [i, j]), ZERO)
    _finish_matrix(
        transform, linear_algebra.gram(Array(groups, u.shape, factor)), jacobian, used, back
    )


def _correlation(transform: Transform, cells: Cells) -> None:
    """Partial correlations z = tanh u; the Jacobian is prod (1 - z[i,j]^2)^((K - j + 1) / 2)."""
    groups, u, used = _triangle(transform, cells, diagonal=False)

    def back(factor: Array, at: Frame, ij: Indices) -> Expr:
        taken = over(
            "add", at, ij[1] - 1, lambda child, m: factor.at(child, [child.lift(ij[0], at), m]) ** 2
        )
        z = factor.at(at, ij) / sqrt(1 - taken)
        return 0.5 * (log1p(z) - log1p(-z))

    child, (i, j) = span_out(groups, u.shape)
    own = u.at(child, [i, j])
    jacobian = select(j < i, (u.shape[0] - j + 1) * (LOG_2 + own - softplus(2 * own)), ZERO)
    partial = Array(groups, u.shape, lambda at, ij: tanh(u.at(at, ij)))
    _finish_matrix(transform, linear_algebra.correlation_matrix(partial), jacobian, used, back)


_SHAPED = {
    "circle": _circle,
    "simplex": _simplex,
    "covariance": _covariance,
    "correlation": _correlation,
}


def scattered(transform: Transform, wide: Expr) -> Table:
    """A start for the coordinates: as they are, unless `wide` is set or they are out of all
    reason."""
    u, count = cell(transform.coordinates), len(transform.coordinates)
    free = (
        transform.random.lower.equals(-inf)
        and transform.random.upper.equals(inf)
        and transform.random.width == 1
    )
    keep = ~wide & (absolute(u) < (1e100 if free else 25))
    return Table(
        count,
        select(keep, u, 4 * variate("uniform") - 2),
        transform.random.origin,
        transform.coordinates,
    )
