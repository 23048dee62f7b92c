"""A bell in two unknowns, in coordinates of which the second runs across a step.

Along a step, the mass to one side of it changes slowly, and few lines across it just touch it. So
the outer integral needs fewer panels, whichever way the step lies in the model's own coordinates.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ppl.ir.algebra import terms
from ppl.ir.expr import Expr, symbol
from ppl.ir.maths import LOG_2PI, ONE, ZERO, atan2, finite, gauss, select, total
from ppl.ir.walk import substitute
from ppl.passes.density_features import factors_of, step_marks, tests_in, with_same_zeros
from ppl.passes.inversion import reading
from ppl.passes.stepped_bells import only_steps

PROBE_RADIUS = 2.0  # in standard deviations; most of the mass lies within it
PROBES = 6  # round a circle; fewer could not tell the direction of a ridge


class StandardBell(NamedTuple):
    """The density is exp(log_mass + rest) times that of two standard normals, p and q."""

    p: Expr
    q: Expr
    places: dict[Expr, Expr]  # the unknowns, in those
    log_mass: Expr
    rest: Expr  # of the unknowns

    def steepest_angle(self, level: Expr) -> Expr:
        """From the axis of p: the principal direction of the level's squared changes."""
        level = substitute(level, self.places)

        def at(radius: float, angle: float) -> Expr:
            p, q = (ONE * (radius * f(angle)) for f in (math.cos, math.sin))
            return substitute(level, {self.p: p, self.q: q})

        angles = [2 * math.pi * k / PROBES for k in range(PROBES)]
        squares = [(at(PROBE_RADIUS, angle) - at(0, 0)) ** 2 for angle in angles]
        parts = (
            total(f(2 * angle) * square for angle, square in zip(angles, squares))
            for f in (math.sin, math.cos)
        )
        doubled = atan2(*parts)
        return select(finite(doubled), doubled / 2, ZERO)

    def turned(self, cosine: Expr, sine: Expr) -> tuple[list[Expr], dict[Expr, Expr], Expr]:
        """Symbols along and across, the unknowns in those, and the log density in those."""
        along, across = symbol(), symbol()
        axes = {self.p: cosine * across - sine * along, self.q: sine * across + cosine * along}
        places = {x: substitute(place, axes) for x, place in self.places.items()}
        bell = gauss(along, ONE) + gauss(across, ONE) - LOG_2PI
        return [along, across], places, self.log_mass + bell + substitute(self.rest, places)


def standard_bell(log_density: Expr, x: Expr, y: Expr) -> StandardBell | None:
    """None unless its quadratic terms are sure to have a peak in both."""
    inner = factors_of(log_density, y)
    if inner.bell is None or not inner.bell.is_sure or reading(inner.bell.sd, x):
        return None
    outer = factors_of(inner.bell.log_mass, x)
    if outer.bell is None or not outer.bell.is_sure:
        return None
    p, q = symbol(), symbol()
    first = outer.bell.centre + outer.bell.sd * p
    second = substitute(inner.bell.centre, {x: first}) + inner.bell.sd * q
    return StandardBell(p, q, {x: first, y: second}, outer.bell.log_mass, inner.rest + outer.rest)


def common_level(exprs: Sequence[Expr], x: Expr, y: Expr) -> Expr | None:
    """If they are step functions of one function of both, a level of that.

    Other steps might come to lie exactly along the inner lines, where no gradient would see them.
    """
    tests = tests_in(exprs, x)
    if not (only_steps(exprs, x) and only_steps(exprs, y) and tests == tests_in(exprs, y)):
        return None
    levels = [
        mark.level for mark in step_marks(tests) if reading(mark.level, x) or reading(mark.level, y)
    ]
    shapes = {_shape(level, x, y) for level in levels}
    return with_same_zeros(levels[0], y) if len(shapes) == 1 else None


def _shape(level: Expr, x: Expr, y: Expr) -> frozenset[frozenset[tuple[Expr, Expr]]]:
    """The same for levels that differ in sign, or by what reads neither."""
    moving = [part for part in terms(level).items() if reading(part[0], x) or reading(part[0], y)]
    return frozenset(frozenset((core, sign * w) for core, w in moving) for sign in (-1, 1))
