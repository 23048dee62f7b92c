"""Where a density of one symbol may step, bend or change quickly, as far as algebra can say.

Each operation of its formula has landmarks (`landmarks`). Those that `inversion` can solve become
sharp points, or windows with a centre and a width. The rest are left for a search at run time.
Terms of the log density that are quadratic are taken together, as one bell.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ppl.ir.algebra import from_terms, terms
from ppl.ir.expr import LOOPS, Expr
from ppl.ir.maths import INF, LOG_2PI, MINUS_INF, ONE, ZERO, absolute, exp, log, sigmoid, sqrt
from ppl.ir.walk import nodes, rewrite, substitute
from ppl.passes.inversion import (
    Link,
    chain_of,
    chain_with_zeros_of,
    quadratic_in,
    reading,
    turns,
    width_at,
    zeros,
)
from ppl.passes.landmarks import Feature, landmarks_at


class Mark(NamedTuple):
    level: Expr
    is_sharp: bool  # at the level's zeros
    unit: Expr | None  # a change in the level that matters, about its turns and smooth zeros
    shown: Expr  # an expression in which a search would find it


class Window(NamedTuple):
    centre: Expr
    width: Expr


class Bell(NamedTuple):
    """exp(quadratic) = exp(log_mass) Normal(x | centre, sd). They are NaN if it has no peak."""

    centre: Expr
    sd: Expr
    log_mass: Expr
    is_sure: bool  # to have a peak


class Factors(NamedTuple):
    """log density = quadratic + rest, where the first holds all that does not read x."""

    quadratic: Expr
    rest: Expr
    bell: Bell | None


class Features(NamedTuple):
    points: list[Expr]
    windows: list[Window]
    unsolved: list[Expr]  # the expressions to search


def factors_of(log_density: Expr, x: Expr) -> Factors:
    parts = terms(log_density)
    is_quadratic = {core: quadratic_in(core, x) is not None for core in parts}
    quadratic = from_terms(part for part in parts.items() if is_quadratic[part[0]])
    rest = from_terms(part for part in parts.items() if not is_quadratic[part[0]])
    form = quadratic_in(quadratic, x)
    if form is None or form.degree < 2:
        return Factors(quadratic, rest, None)
    precision = -form.curvature
    log_mass = substitute(quadratic, {x: form.vertex}) + 0.5 * (LOG_2PI - log(precision))
    return Factors(
        quadratic, rest, Bell(form.vertex, 1 / sqrt(precision), log_mass, precision.low > 0)
    )


def marks_in(exprs: Sequence[Expr], x: Expr) -> list[Mark]:
    """The shift of a logsumexp cancels, so it is passed over."""
    exprs = rewrite(exprs, lambda part: ZERO if _is_shift(part, x) else None)
    inside = set().union(*(reading(expr, x) for expr in exprs))
    found = []
    for part in nodes(exprs, lambda part: part in inside and part.op not in LOOPS):
        if part in inside:
            found += [mark for mark in _marks_at(part) if not mark.level.is_integer]
    return [mark for mark in dict.fromkeys(found) if x in reading(mark.level, x)]


def _is_shift(part: Expr, x: Expr) -> bool:
    return part.op == "stop_gradient" and x in reading(part, x)


def _marks_at(part: Expr) -> Iterator[Mark]:
    if part.op in LOOPS:
        yield Mark(part, False, ONE, part)
    if part.op == "log1p":
        yield Mark(1 + part.args[0], part.args[0].low <= -1, absolute(1 + part.args[0]), part)
    for feature, level in landmarks_at(part):
        can_be_zero = level.low <= 0 <= level.high
        match feature:
            case Feature.STAIRS:
                yield Mark(part + 0.5, True, None, part)  # no chain has such a link
            case Feature.STEP | Feature.KINK:
                yield Mark(level, True, None, part)
            case Feature.POLE | Feature.TURN:  # as in 1 / (x^2 + 1e-8), it may also nearly be zero
                yield Mark(level, can_be_zero, absolute(level), part)
            case Feature.CENTRE if part.op == "gauss":
                yield Mark(level, False, 1 / sqrt(part.args[1]), absolute(level))
            case Feature.FRONT | Feature.EXPONENT:
                yield Mark(level, False, ONE, part)


def _is_scale_free(mark: Mark) -> bool:
    return mark.unit is absolute(mark.level)


def _chain(mark: Mark, x: Expr) -> list[Link] | None:
    return chain_with_zeros_of(mark.level, x) if mark.unit is None else chain_of(mark.level, x)


def _windows(mark: Mark, links: list[Link], x: Expr) -> list[Window]:
    if mark.unit is None:
        return []
    centres = turns(links) + ([] if mark.is_sharp or _is_scale_free(mark) else zeros(links))
    return [
        Window(centre, width_at(links, x, centre, substitute(mark.unit, {x: centre})))
        for centre in centres
    ]


def features_of(marks: Iterable[Mark], x: Expr, bell: Bell | None = None) -> Features:
    found = Features([], [] if bell is None else [Window(bell.centre, bell.sd)], [])
    for mark in marks:
        if (links := _chain(mark, x)) is not None:
            found.points.extend(zeros(links) if mark.is_sharp else [])
            found.windows.extend(_windows(mark, links, x))
        elif _is_scale_free(mark) and mark.level.low >= 0:
            # It is small only where its terms are. Exponentials have marks of their own.
            squares = [absolute(base) for base in _squared_in(mark.level)]
            for mine, more in zip(found, features_of(marks_in(squares, x), x)):
                mine.extend(more)  # type: ignore[attr-defined]
        else:
            found.unsolved.append(mark.shown)
    points = [point for point in dict.fromkeys(found.points) if _may_lie_within(point, x)]
    windows = [window for window in dict.fromkeys(found.windows) if window.width is not ZERO]
    return Features(points, windows, list(dict.fromkeys(found.unsolved)))


def _squared_in(level: Expr) -> list[Expr]:
    parts = nodes([level], lambda part: part.op in ("add", "mul", "weigh", "div"))
    return [part.args[0] for part in parts if part.op == "mul" and part.args[0] is part.args[1]]


def _may_lie_within(point: Expr, x: Expr) -> bool:
    return point.high > x.low and point.low < x.high


# The marginal density of x, once y has been integrated out


def marginal_bound(factors: Factors, y: Expr) -> tuple[Expr, float]:
    """An expression in x and a number, whose sum is at least its log. The number is infinite unless
    y has a bell and the rest is bounded."""
    if factors.bell is not None and factors.bell.is_sure:
        return factors.bell.log_mass, factors.rest.high
    parts = terms(factors.quadratic).items()
    return from_terms(part for part in parts if not reading(part[0], y)), math.inf


def marginal_marks(
    factors: Factors, quantities: Sequence[Expr], x: Expr, y: Expr, bounds: Sequence[Expr]
) -> list[Mark]:
    """It changes quickly where a landmark of y meets a bound, the bell, a sharp point, or a turn of
    its own. So each landmark, with y held at such a station, is a landmark of x."""
    exprs = [factors.rest, *quantities]
    found = []
    others = factors_of(factors.quadratic, x).rest, absolute(bounds[1] - bounds[0])
    for mark in marks_in([*exprs, *bounds, *others], x):
        if y not in reading(mark.level, y):
            is_unit_known = mark.unit is None or y not in reading(mark.unit, y)
            found.append(mark if is_unit_known else _kink(mark.level))

    stations = [Window(bound, ZERO) for bound in bounds if bound not in (INF, MINUS_INF)]
    if (bell := factors.bell) is not None:
        stations.append(Window(bell.centre, bell.sd))
        for station in stations[:-1]:
            z = (station.centre - bell.centre) / bell.sd
            found.append(Mark(station.centre - bell.centre, False, bell.sd, sigmoid(z)))
    chains = {mark: _chain(mark, y) for mark in marks_in(exprs, y)}
    for mark, links in chains.items():
        if links is None and _is_scale_free(mark):
            continue
        places = [] if links is None else turns(links)
        for other, other_links in chains.items():
            if other.is_sharp and other_links is not None and not _are_parallel(links, other_links):
                places += [point for point in zeros(other_links) if _may_lie_within(point, y)]
        found += [_held(mark, y, at) for at in [*stations, *(Window(at, ZERO) for at in places)]]
    return [mark for mark in dict.fromkeys(found) if x in reading(mark.level, x)]


def _kink(level: Expr) -> Mark:
    return Mark(level, True, None, absolute(level))


def _are_parallel(one: list[Link] | None, other: list[Link]) -> bool:
    """Whether they are levels of one function of several terms, whose zeros cannot cross."""
    return one is not None and (
        one == other or any(link in one for link in other if _is_wide(link))
    )


def _is_wide(link: Link) -> bool:
    return link.input not in link.output.args


def _held(mark: Mark, y: Expr, station: Window) -> Mark:
    level = substitute(mark.level, {y: station.centre})
    if station.width is ZERO and mark.is_sharp:
        return _kink(level)
    unit = ZERO if mark.unit is None else substitute(mark.unit, {y: station.centre})
    if station.width is not ZERO:
        unit += absolute(substitute(mark.level, {y: station.centre + station.width}) - level)
    is_exponent = mark.shown.op in ("exp", "expm1")
    return Mark(level, False, unit, exp(level) if is_exponent else absolute(level))
