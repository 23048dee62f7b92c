"""Where the marginal density of x may change quickly, once y has been integrated out."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ppl.ir.algebra import from_terms, terms
from ppl.ir.expr import Expr
from ppl.ir.maths import INF, MINUS_INF, ZERO, absolute
from ppl.ir.walk import substitute
from ppl.passes.density_features import (
    Factors,
    Mark,
    Window,
    factors_of,
    marks_in,
    may_lie_within,
    with_same_zeros,
)
from ppl.passes.inversion import Link, reading, turns, zeros


def marginal_bound(factors: Factors, y: Expr) -> tuple[Expr, float]:
    """An expression in x and a number, whose sum is at least its log. The number is infinite unless
    y has a bell and the rest is bounded."""
    if factors.bell is not None and factors.bell.is_sure:
        return factors.bell.log_mass, factors.headroom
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
            found.append(mark if is_unit_known else Mark(mark.level))

    stations = [Window(bound, ZERO) for bound in bounds if bound not in (INF, MINUS_INF)]
    if (bell := factors.bell) is not None:
        stations.append(Window(bell.centre, bell.sd))
        for station in stations[:-1]:
            found.append(Mark(station.centre - bell.centre, False, bell.sd))
    chains = {mark: mark.chain(y) for mark in marks_in(exprs, y)}
    for mark, links in chains.items():
        if links is None and mark.is_scale_free:
            continue
        places = [] if links is None else turns(links)
        for other, other_links in chains.items():
            if other.is_sharp and other_links is not None and not _are_parallel(links, other_links):
                places += [point for point in zeros(other_links) if may_lie_within(point, y)]
        found += [_held(mark, y, at) for at in [*stations, *(Window(at, ZERO) for at in places)]]
    return [mark for mark in dict.fromkeys(found) if x in reading(mark.level, x)]


def _are_parallel(one: list[Link] | None, other: list[Link]) -> bool:
    """Whether they are levels of one function of several terms, whose zeros cannot cross."""
    return one is not None and (
        one == other or any(link in one for link in other if _is_wide(link))
    )


def _is_wide(link: Link) -> bool:
    return link.input not in link.output.args


def _held(mark: Mark, y: Expr, station: Window) -> Mark:
    if mark.unit is None:
        mark = Mark(with_same_zeros(mark.level, y))
    level = substitute(mark.level, {y: station.centre})
    if station.width is ZERO and mark.is_sharp:
        return Mark(level)
    unit = ZERO if mark.unit is None else substitute(mark.unit, {y: station.centre})
    if station.width is not ZERO:
        unit += absolute(substitute(mark.level, {y: station.centre + station.width}) - level)
    return Mark(level, False, unit)
