"""The value that a variable would have had under another law, with its noise held fixed.

With x its value under the actual law F, its value under the imagined law G is

    G is F:               x
    location and scale:   loc' + scale' (x - loc) / scale, which is G^-1(F(x)) if the shapes agree
    few values:           G^-1(u), with u uniform between F(x - 1) and F(x)
    anything else:        a new draw from G

A choice takes the side that holds in each world. `Affine` and `Censored` are functions of a hidden
value, to which the rules apply. Under each rule, if x follows F then the result follows G.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import partial

import numpy as np

from ppl.distributions.combinators import Affine, Censored
from ppl.distributions.continuous import Uniform
from ppl.distributions.law import Law
from ppl.distributions.mixtures import Either
from ppl.distributions.ordered import Following
from ppl.ir.checks import Nature
from ppl.ir.expr import Expr, variate
from ppl.ir.frames import Frame
from ppl.ir.maths import LOG_2, ONE, ZERO, clamp, equal, exp, select, total
from ppl.workflow.counterfactual.law_comparison import (
    LawCalls,
    close,
    same_law,
    same_shape,
)

MAX_VALUES = 100  # of a discrete variable whose quantile is kept


class CouplingRule(Enum):
    """How a value is carried to the imagined world; see the table above."""

    HELD = auto()
    RESIDUAL = auto()
    QUANTILE = auto()
    FRESH = auto()


class Coupling:
    """Carries values from actual laws to imagined ones, on the rows of an imagined frame."""

    def __init__(self, calls: LawCalls, frame: Frame) -> None:
        self.law_calls = calls
        self.frame = frame
        self.rules: set[CouplingRule] = set()  # those that some row may need

    def carried(self, old: Law, new: Law, x: Expr) -> Expr:
        """The value under `new` of what is `x` under `old`."""
        if isinstance(old, Either):
            then, otherwise = (partial(self.carried, side, new, x) for side in old.parts)
            return _lazily(old.condition, then, otherwise)
        if isinstance(new, Either):
            then, otherwise = (partial(self.carried, old, side, x) for side in new.parts)
            return _lazily(new.condition, then, otherwise)
        if _location_scale(old) and _location_scale(new):
            return self._by_residual(old, new, x)
        same = same_law(self.law_calls, old, new)
        can_be_drawn = new.proper and not (isinstance(new, Following) and not new.alike)
        if not can_be_drawn:
            self._require_unchanged(new, same)
            return x
        return _lazily(same, lambda: x, lambda: self._changed(old, new, x))

    def _require_unchanged(self, new: Law, same: Expr) -> None:
        origin = self.frame.builder.origin
        message = (
            f"--what-if changes the distribution of `{origin.name}`, which cannot be drawn from"
        )
        hint = "give it a proper prior; inside Ordered, give all elements one distribution"
        new.site.frame.require(same, origin.span, message, hint=hint, nature=Nature.FATAL)

    def _changed(self, old: Law, new: Law, x: Expr) -> Expr:
        return _lazily(
            _has_few_values(old) & _has_few_values(new),
            lambda: self._by_discrete_quantile(old, new, x),
            lambda: self._by_hidden_value(old, new, x),
        )

    def _by_hidden_value(self, old: Law, new: Law, x: Expr) -> Expr:
        """Unwrap `Censored` and `Affine`, one at a time. With neither left, draw afresh."""
        if isinstance(new, Censored):
            return clamp(self.carried(old, new.base, x), new.lower, new.upper)
        if isinstance(old, Censored):
            hidden = _uncensored(old, x)
            if hidden is not x:
                hidden = self.frame.stored(hidden)  # so that every reader sees one draw
            return self.carried(old.base, new, hidden)
        if isinstance(new, Affine):
            return new.shift + new.scale * self.carried(old, new.base, x)
        if isinstance(old, Affine):
            return self.carried(old.base, new, (x - old.shift) / old.scale)
        self.rules.add(CouplingRule.FRESH)
        return new.draw()

    def _by_residual(self, old: Law, new: Law, x: Expr) -> Expr:
        loc, scale = _location_scale(old)
        new_loc, new_scale = _location_scale(new)

        def shifted() -> Expr:
            self.rules.add(CouplingRule.RESIDUAL)
            return new_loc + new_scale * ((x - loc) / scale)

        def of_one_shape() -> Expr:
            return _lazily(close(loc, new_loc) & close(scale, new_scale), lambda: x, shifted)

        return _lazily(same_shape(old, new), of_one_shape, lambda: self._by_quantile(old, new, x))

    def _by_quantile(self, old: Law, new: Law, x: Expr) -> Expr:
        """G^-1(F(x)), by whichever tail is the smaller, which does not round to one."""
        self.rules.add(CouplingRule.QUANTILE)
        below = old.log_below(x)
        above = old.log_above(x)
        return new.least(
            lambda y: select(below < -LOG_2, new.log_below(y) >= below, new.log_above(y) <= above)
        )

    def _by_discrete_quantile(self, old: Law, new: Law, x: Expr) -> Expr:
        """G^-1(u), where u = F(x - 1) + share * f(x) and `share` is uniform.

        `below` is u and `above` is 1 - u. Each is a sum of its own, and the smaller is used, so
        that a value far in either tail keeps its place.
        """
        self.rules.add(CouplingRule.QUANTILE)
        share = variate("uniform")
        masses = _masses(old)
        below = total(mass * select(k < x, ONE, equal(k, x) * share) for k, mass in masses)
        above = total(mass * select(k > x, ONE, equal(k, x) * (1 - share)) for k, mass in masses)
        values, new_masses = zip(*_masses(new))
        from_first = values[0] + _count_within(new_masses[:-1], below)
        from_last = values[-1] - _count_within(reversed(new_masses[1:]), above)
        return select(below < above, from_first, from_last)


def _lazily(condition: Expr, then: Callable[[], Expr], otherwise: Callable[[], Expr]) -> Expr:
    """A `select` that does not build a side that no row takes."""
    if condition.equals(1):
        return then()
    return otherwise() if condition.equals(0) else select(condition, then(), otherwise())


def _location_scale(law: Law) -> tuple[Expr, ...]:
    """Empty if the law is of no location-scale family."""
    if isinstance(law, Uniform):
        return law.lower, law.upper - law.lower
    return law.location_scale


def _has_few_values(law: Law) -> Expr:
    is_unbounded = law.upper.low == math.inf or law.lower.high == -math.inf
    if not law.discrete or is_unbounded:
        return ZERO
    return law.upper - law.lower < MAX_VALUES


def _masses(law: Law) -> list[tuple[Expr, Expr]]:
    """The values from the least up, each with its probability."""
    count = int(np.clip((law.upper - law.lower).high + 1, 1, MAX_VALUES))
    values = [law.lower + k for k in range(count)]
    return [(value, exp(law.density(value))) for value in values]


def _count_within(masses: Iterable[Expr], level: Expr) -> Expr:
    """How many of the running totals are at most `level`."""
    count = ZERO
    running = ZERO
    for mass in masses:
        running = running + mass
        count = count + (running <= level)
    return count


def _uncensored(law: Censored, x: Expr) -> Expr:
    """The hidden value: x inside the bounds, and at a bound a draw from the tail beyond it."""
    base = law.base
    log_share = -variate("exponential")  # the log of a uniform share of the tail's mass
    at_lower = ZERO if law.lower is base.lower else x <= law.lower
    at_upper = ZERO if law.upper is base.upper else x >= law.upper

    def from_lower_tail() -> Expr:
        level = base.log_below(law.lower) + log_share
        if base.inverter is not None:
            return base.inverse_draw(exp(level))
        return base.least(lambda y: base.log_below(y) >= level, at_lower)

    def from_upper_tail() -> Expr:
        level = base.log_above(base.just_before(law.upper)) + log_share
        if base.inverter is not None:
            return base.inverse_draw(1 - exp(level))
        return base.least(lambda y: base.log_above(y) <= level, at_upper)

    return _lazily(at_lower, from_lower_tail, lambda: _lazily(at_upper, from_upper_tail, lambda: x))
