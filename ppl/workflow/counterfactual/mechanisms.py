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

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from ppl.bind.call_arguments import arguments
from ppl.bind.evaluator import Evaluator
from ppl.bind.inner.inquiry import Moved
from ppl.bind.scope import Scope, Value
from ppl.distributions import FAMILIES
from ppl.distributions.combinators import Affine, Censored
from ppl.distributions.continuous import Uniform
from ppl.distributions.law import Distribution, Law
from ppl.distributions.mixtures import Blend, Either
from ppl.distributions.ordered import Following
from ppl.ir.arrays import Array, Indices, element_of, fold
from ppl.ir.expr import Expr, data, variate
from ppl.ir.frames import Frame
from ppl.ir.maths import LOG_2, ONE, ZERO, absolute, clamp, equal, exp, minimum, select, total
from ppl.syntax import tree

MAX_VALUES = 100  # of a discrete variable whose quantile is kept
ROUNDING = 1e-12  # one world may find a parameter by NumPy, and the other by native code


class CouplingRule(Enum):
    """How a value is carried to the imagined world; see the table above."""

    HELD = auto()
    RESIDUAL = auto()
    QUANTILE = auto()
    FRESH = auto()


@dataclass(frozen=True)
class LawCall:
    """The call that made a law."""

    family: str
    arguments: dict[str, Value]
    home: Frame  # of the call
    frame: Frame  # of the law
    indices: Indices
    elementwise: bool  # does an element's law read only that element of each array?

    def argument(self, name: str) -> Value:
        value = self.arguments[name]
        if isinstance(value, Expr) or (isinstance(value, Array) and self.elementwise):
            return element_of(value, self.home, self.frame, self.indices)
        return value


class RecordingEvaluator(Evaluator):
    """Keeps the arguments of each law, so that laws can be compared between worlds."""

    def __init__(self, plain: Evaluator, written: dict[Law, LawCall]) -> None:
        super().__init__(plain.symbols, plain.enums, plain.inquire)
        self.written = written
        self.latest: dict[tree.Expression, Value] = {}

    def value(self, node: tree.Expression, scope: Scope) -> Value:
        self.latest[node] = super().value(node, scope)
        return self.latest[node]

    def _distribution(self, node: tree.Call, scope: Scope) -> Distribution:
        distribution = super()._distribution(node, scope)
        family = FAMILIES[node.name]
        given = arguments(node, family.required, family.optional, family.alternatives)
        values = {name: self.latest[argument] for name, argument in given.items()}

        def law(frame: Frame, indices: Indices, vector: Any) -> Law:
            built = distribution.law(frame, indices, vector)
            elementwise = family.elementwise and vector is None
            self.written[built] = LawCall(
                node.name, values, scope.frame, frame, indices, elementwise
            )
            return built

        return dataclasses.replace(distribution, law=law)


class Coupling:
    """Carries values from actual laws to imagined ones, on the rows of an imagined frame."""

    def __init__(self, written: dict[Law, LawCall], frame: Frame) -> None:
        self.written = written
        self.frame = frame
        self.rules: set[CouplingRule] = set()  # those that some row may need

    def same(self, old: Law, new: Law) -> Expr:
        """Whether two laws are of one family, with the same parameters."""
        if isinstance(old, Either):
            return old.blend(lambda side: self.same(side, new))
        if isinstance(new, Either):
            return new.blend(lambda side: self.same(old, side))
        if old not in self.written or new not in self.written:
            return self._same_parameters(_plain(old), _plain(new))
        first, second = self.written[old], self.written[new]
        if first.family != second.family or first.arguments.keys() != second.arguments.keys():
            return ZERO
        if len(_inner(old)) != len(_inner(new)):
            return ZERO
        numbers = (_same_argument(first, second, name) for name in first.arguments)
        return _all([*numbers, *map(self.same, _inner(old), _inner(new))])

    def _same_parameters(self, old: Any, new: Any) -> Expr:
        """For the solution of an inner model, which no call has made."""
        if isinstance(old, Expr) and isinstance(new, Expr):
            return _close(old, new) | ~(equal(old, old) | equal(new, new))  # NaN has no weight
        if type(old) is not type(new):
            return ZERO
        if isinstance(old, Law):
            first, second = vars(old), vars(new)
            return _all(self._same_parameters(first[k], second[k]) for k in first if k in second)
        if isinstance(old, list | tuple):
            return _all([data(len(old) == len(new)), *map(self._same_parameters, old, new)])
        return ONE

    def carried(self, old: Law, new: Law, x: Expr) -> Expr:
        old, new = _plain(old), _plain(new)
        if isinstance(old, Either):
            return _lazily(old.condition, *(self._later(side, new, x) for side in old.parts))
        if isinstance(new, Either):
            return _lazily(new.condition, *(self._later(old, side, x) for side in new.parts))
        if _location_scale(old) and _location_scale(new):
            return self._by_residual(old, new, x)
        same = self.same(old, new)
        if not new.proper or (isinstance(new, Following) and not new.alike):
            name = self.frame.builder.origin.name
            message = f"--what-if changes the distribution of `{name}`, which cannot be drawn from"
            hint = "give it a proper prior; inside Ordered, give all elements one distribution"
            span = self.frame.builder.origin.span
            new.site.frame.require(same, span, lambda: message, hint=hint, nature="fatal")
            return x
        return _lazily(same, lambda: x, lambda: self._changed(old, new, x))

    def _later(self, old: Law, new: Law, x: Expr) -> Callable[[], Expr]:
        return lambda: self.carried(old, new, x)

    def _changed(self, old: Law, new: Law, x: Expr) -> Expr:
        return _lazily(
            _has_few_values(old) & _has_few_values(new),
            lambda: self._by_discrete_quantile(old, new, x),
            lambda: self._by_hidden_value(old, new, x),
        )

    def _by_hidden_value(self, old: Law, new: Law, x: Expr) -> Expr:
        if isinstance(new, Censored):
            return clamp(self.carried(old, new.base, x), new.lower, new.upper)
        if isinstance(old, Censored):
            hidden = _uncensored(old, x)
            return self.carried(old.base, new, x if hidden is x else self.frame.stored(hidden))
        if isinstance(new, Affine):
            return new.shift + new.scale * self.carried(old, new.base, x)
        if isinstance(old, Affine):
            return self.carried(old.base, new, (x - old.shift) / old.scale)
        self.rules.add(CouplingRule.FRESH)
        return new.draw()

    def _by_residual(self, old: Law, new: Law, x: Expr) -> Expr:
        (loc, scale), (new_loc, new_scale) = _location_scale(old), _location_scale(new)

        def shifted() -> Expr:
            self.rules.add(CouplingRule.RESIDUAL)
            return new_loc + new_scale * ((x - loc) / scale)

        def of_one_shape() -> Expr:
            return _lazily(_close(loc, new_loc) & _close(scale, new_scale), lambda: x, shifted)

        return _lazily(_same_shape(old, new), of_one_shape, lambda: self._by_quantile(old, new, x))

    def _by_quantile(self, old: Law, new: Law, x: Expr) -> Expr:
        """G^-1(F(x)), by whichever tail is the smaller, which does not round to one."""
        self.rules.add(CouplingRule.QUANTILE)
        below = old.log_below(x)
        above = old.log_above(x)
        return new.least(
            lambda y: select(below < -LOG_2, new.log_below(y) >= below, new.log_above(y) <= above)
        )

    def _by_discrete_quantile(self, old: Law, new: Law, x: Expr) -> Expr:
        """Count the values that u has passed, from whichever end is the nearer."""
        self.rules.add(CouplingRule.QUANTILE)
        share = variate("uniform")
        masses = _masses(old)
        below = total(mass * select(k < x, ONE, equal(k, x) * share) for k, mass in masses)
        above = total(mass * select(k > x, ONE, equal(k, x) * (1 - share)) for k, mass in masses)
        values, chances = zip(*_masses(new))
        from_first = values[0] + _count_within(chances[:-1], below)
        from_last = values[-1] - _count_within(chances[:0:-1], above)
        return select(below < above, from_first, from_last)


def _plain(law: Law) -> Law:
    """The answer to `posterior(...)` follows the rule of the family that it turns out to have."""
    return law.in_its_family() if isinstance(law, Moved) else law


def _lazily(condition: Expr, then: Callable[[], Expr], otherwise: Callable[[], Expr]) -> Expr:
    """A `select` that does not build a side that no row takes."""
    if condition.equals(1):
        return then()
    return otherwise() if condition.equals(0) else select(condition, then(), otherwise())


def _all(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(Expr.__and__, conditions, ONE)


def _close(a: Expr, b: Expr) -> Expr:
    if a is b:
        return ONE
    return equal(a, b) | (absolute(a - b) <= ROUNDING * minimum(absolute(a), absolute(b)))


def _inner(law: Law) -> list[Law]:
    """The laws that were given to it as arguments."""
    if isinstance(law, Blend):
        return list(law.parts)
    base = getattr(law, "base", None)
    return [base] if isinstance(base, Law) else []


def _same_argument(first: LawCall, second: LawCall, name: str) -> Expr:
    old, new = first.argument(name), second.argument(name)
    if isinstance(old, Expr) and isinstance(new, Expr):
        return _close(old, new)
    if isinstance(old, Array) and isinstance(new, Array):
        if old.sizes(first.frame) != new.sizes(second.frame):
            return ZERO
        child, elements = new.flat(second.frame)
        agree = _close(old.flat(first.frame)[1], elements)
        return ONE if agree.equals(1) else fold("and", second.frame, child, agree)
    return data(isinstance(old, Distribution | list) and isinstance(new, Distribution | list))


def _location_scale(law: Law) -> tuple[Expr, ...]:
    if isinstance(law, Uniform):
        return law.lower, law.upper - law.lower
    return law.location_scale


def _same_shape(old: Law, new: Law) -> Expr:
    """Whether two location-scale laws have one standard form."""
    if type(old) is not type(new):
        return ZERO
    return _all(map(_close, old.shape_parameters(), new.shape_parameters()))


def _has_few_values(law: Law) -> Expr:
    if not law.discrete or law.upper.low == math.inf or law.lower.high == -math.inf:
        return ZERO
    return law.upper - law.lower < MAX_VALUES


def _masses(law: Law) -> list[tuple[Expr, Expr]]:
    """The values from the least up, each with its probability."""
    count = int(np.clip((law.upper - law.lower).high + 1, 1, MAX_VALUES))
    values = [law.lower + k for k in range(count)]
    return [(value, exp(law.density(value))) for value in values]


def _count_within(masses: Iterable[Expr], level: Expr) -> Expr:
    """How many of the running totals are at most `level`."""
    count = running = ZERO
    for mass in masses:
        running = running + mass
        count = count + (running <= level)
    return count


def _uncensored(law: Censored, x: Expr) -> Expr:
    """The hidden value: x inside the bounds, and at a bound a draw from the tail beyond it."""
    base = law.base
    log_share = -variate("exponential")
    at_lower = ZERO if law.lower is base.lower else x <= law.lower
    at_upper = ZERO if law.upper is base.upper else x >= law.upper

    def from_lower_tail() -> Expr:
        level = base.log_below(law.lower) + log_share
        return base.least(lambda y: base.log_below(y) >= level, at_lower)

    def from_upper_tail() -> Expr:
        level = base.log_above(base.just_before(law.upper)) + log_share
        return base.least(lambda y: base.log_above(y) <= level, at_upper)

    return _lazily(at_lower, from_lower_tail, lambda: _lazily(at_upper, from_upper_tail, lambda: x))
