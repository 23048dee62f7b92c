"""Distributions built from others."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.distributions.discrete import probabilities
from ppl.distributions.law import (
    Distribution,
    Law,
    Site,
    array_family,
    common_home,
    common_shape,
    family,
)
from ppl.ir.arrays import Array, Indices, over
from ppl.ir.expr import Expr, data, variate
from ppl.ir.frames import Frame
from ppl.ir.maths import (
    INF,
    LOG_2,
    MINUS_INF,
    ONE,
    ZERO,
    absolute,
    clamp,
    equal,
    exp,
    floor,
    lgamma,
    log,
    log_difference,
    logsumexp,
    maximum,
    minimum,
    select,
    total,
)


class Compound(Law):
    """A law that blends the same formula of each of its parts."""

    rivals = True  # is it unknown which part applies?

    def __init__(self, site: Site, parts: Sequence[Law]) -> None:
        self.site, self.parts = site, parts
        shapes = {(part.discrete, part.width) for part in parts}
        circles = {part.geometry == "circle" for part in parts}
        self.mixed = len(shapes) > 1 or any(part.mixed for part in parts)
        self.partly_circular = len(circles) > 1
        self.discrete = all(part.discrete for part in parts)
        self.boolean = all(part.boolean for part in parts)
        self.proper = all(part.proper for part in parts)
        if len({part.geometry for part in parts}) == 1:
            self.geometry, self.width = parts[0].geometry, parts[0].width

    def blend(self, formula: Callable[[Law], Expr]) -> Expr:
        raise NotImplementedError

    def atom(self, x: Expr) -> Expr:
        return functools.reduce(Expr.__or__, [part.atom(x) for part in self.parts])

    def logpdf(self, x: Expr) -> Expr:
        def density(part: Law) -> Expr:
            value = part.density(x)
            if self.partly_circular and not x.is_data:  # an unknown lies on one turn of the circle
                value = select(Law.contains(part, x), value, MINUS_INF)
            if self.mixed and self.rivals:  # beside a mass, a mere density counts for nothing
                value = select(self.atom(x) & ~part.atom(x), MINUS_INF, value)
            return value

        return self.blend(density)

    def density(self, x: Expr) -> Expr:
        return self.logpdf(x)

    def log_cdf(self, x: Expr) -> Expr:
        return self.blend(lambda part: part.log_below(x))

    def log_sf(self, x: Expr) -> Expr:
        return self.blend(lambda part: part.log_above(x))


class Either(Compound):
    """`first if condition else second`"""

    def __init__(self, site: Site, condition: Expr, first: Law, second: Law) -> None:
        super().__init__(site, [first, second])
        self.condition, self.rivals = condition, not condition.is_data
        self.lower, self.upper = self.blend(lambda p: p.lower), self.blend(lambda p: p.upper)

    def blend(self, formula: Callable[[Law], Expr]) -> Expr:
        return select(self.condition, *map(formula, self.parts))

    def contains(self, x: Expr) -> Expr:
        return self.blend(lambda part: part.contains(x))

    def draw(self) -> Expr:
        return self.blend(lambda part: part.draw())

    def moments(self) -> tuple[Expr, ...]:
        return tuple(
            select(self.condition, *pair) for pair in zip(*(p.moments() for p in self.parts))
        )


class Blend(Compound):
    """A mixture, by the logs of its weights."""

    def __init__(self, site: Site, log_weights: Sequence[Expr], parts: Sequence[Law]) -> None:
        super().__init__(site, parts)
        self.log_weights = log_weights
        self.choice: Callable[[], tuple[Expr, Sequence[Expr]]] = lambda: (
            variate("uniform"),
            log_weights,
        )
        self.lower = functools.reduce(minimum, [part.lower for part in parts])
        self.upper = functools.reduce(maximum, [part.upper for part in parts])

    def blend(self, formula: Callable[[Law], Expr]) -> Expr:
        logs = [w + formula(part) for w, part in zip(self.log_weights, self.parts)]
        self.site.frame.note_mixture(logs)
        return logsumexp(logs)

    def contains(self, x: Expr) -> Expr:
        return functools.reduce(Expr.__or__, [part.contains(x) for part in self.parts])

    def draw(self) -> Expr:
        (u, logs), drawn = self.choice(), self.parts[-1].draw()
        for k in range(len(self.parts) - 1, 0, -1):
            drawn = select(u < total(map(exp, logs[:k])), self.parts[k - 1].draw(), drawn)
        return drawn


@array_family("Mixture")
def mixture(site: Site, weights: Any, components: Any) -> Distribution:
    if not isinstance(components, list):
        hint = "write Mixture([0.3, 0.7], [Normal(0, 1), Normal(5, 1)])"
        raise site.error("Mixture takes a list of distributions", "components", hint)
    p = probabilities(site, "weights", weights)
    if p.fixed_shape() != (len(components),):
        found = f"{p.fixed_shape()[0]} weights for {len(components)} distributions"
        raise site.error(f"Mixture has {found}", "weights")
    home = common_home(site.frame, [p, *components])
    shape, joint = common_shape(home, components), any(d.joint for d in components)
    if joint and len(shape) != 1:
        raise site.error("Mixture takes distributions of numbers or of vectors", "components")

    @functools.cache
    def shared(value: Array) -> Expr:
        return value.home.stored(variate("uniform"))

    def law(frame: Frame, indices: Indices, value: Any) -> Law:
        logs = prior = [log(p.at(frame, [data(k + 1)])) for k in range(len(components))]
        if joint:  # the elements before this one have already weighed the components

            def earlier(d: Distribution) -> Callable[[Frame, Expr], Expr]:
                return lambda at, j: d.at(at, [j], value).density(value.at(at, [j]))

            logs = [
                w + over("add", frame, indices[0] - 1, earlier(d)) for w, d in zip(logs, components)
            ]
            logs = [w - logsumexp(logs) for w in logs]
        blend = Blend(site.on(frame), logs, [d.at(frame, indices, value) for d in components])
        if blend.width > 1:  # a simplex is drawn whole, so all its elements need one choice
            blend.choice = lambda: (frame.lift(shared(value), value.home), prior)
        return blend

    return Distribution(home, shape, law, joint)


def _plain(site: Site, d: Law) -> Law:
    if d.mixed:
        message = f"{site.family} cannot take a distribution that has both masses and a density"
        raise site.error(message, "d", "put Censored or Mixture outermost")
    return d


@family
class Affine(Law):
    def __init__(self, site: Site, d: Law, shift: Expr, scale: Expr) -> None:
        self.base, self.shift = _plain(site, d), site.real("shift", shift)
        self.scale = site.require("scale", scale, ~equal(site.real("scale", scale), 0), "nonzero")
        self.rising, self.proper, self.discrete = scale > 0, d.proper, d.discrete
        if d.discrete:
            site.integer("shift", shift), site.integer("scale", scale)
        ends = [self._forward(end) for end in (d.lower, d.upper)]
        self.lower, self.upper = select(self.rising, *ends), select(self.rising, *ends[::-1])

    def _forward(self, x: Expr) -> Expr:
        if x.equals(math.inf) or x.equals(-math.inf):
            return select(self.rising, x, -x)
        return self.shift + self.scale * x

    def _back(self, x: Expr) -> Expr:
        return (x - self.shift) / self.scale

    def contains(self, x: Expr) -> Expr:
        return self.base.contains(self._back(x))

    def logpdf(self, x: Expr) -> Expr:
        stretch = ZERO if self.discrete else log(absolute(self.scale))
        return self.base.logpdf(self._back(x)) - stretch

    def log_cdf(self, x: Expr) -> Expr:
        base, z = self.base, self._back(x)
        return select(self.rising, base.log_below(z), base.log_above(base.just_before(z)))

    def log_sf(self, x: Expr) -> Expr:
        base, z = self.base, self._back(x)
        return select(self.rising, base.log_above(z), base.log_below(base.just_before(z)))

    def draw(self) -> Expr:
        return self._forward(self.base.draw())


class Bounded(Law):
    def __init__(self, site: Site, d: Law, lower: Expr = MINUS_INF, upper: Expr = INF) -> None:
        self.base, self.discrete, self.proper = _plain(site, d), d.discrete, d.proper
        if d.geometry == "circle" and (
            -math.inf < lower.low < -math.pi - 1e-9 or math.pi + 1e-9 < upper.high < math.inf
        ):
            raise site.error("the bounds on an angle must lie between -pi and pi")
        if not (lower.equals(-math.inf) or upper.equals(math.inf)):
            site.require(
                "upper", upper, lower <= upper if d.discrete else lower < upper, "above `lower`"
            )
        if d.discrete:
            lower, upper = -floor(-lower), floor(upper)
        self.restrict(lower, upper)

    def restrict(self, lower: Expr, upper: Expr) -> None:
        self.lower, self.upper = maximum(lower, self.base.lower), minimum(upper, self.base.upper)


@family
class Truncated(Bounded):
    def _log_mass(self, after: Expr, through: Expr) -> Expr:
        """log P(after < X <= through) under the base, from whichever tail is the smaller."""
        base = self.base
        below, above = base.log_below(after), base.log_above(through)
        if below.equals(-math.inf) or above.equals(-math.inf):
            return base.log_below(through) if below.equals(-math.inf) else base.log_above(after)
        left = log_difference(base.log_below(through), below)
        return select(below < -LOG_2, left, log_difference(base.log_above(after), above))

    @functools.cached_property
    def log_total(self) -> Expr:
        if not self.proper:
            return ZERO
        mass = self._log_mass(self.just_before(self.lower), self.upper)
        has_gaps = self.discrete or isinstance(self.base, Compound | Affine)
        some_left = mass > MINUS_INF if has_gaps or mass.is_data else self.lower < self.upper
        message = "the bounds of Truncated leave no probability"
        self.site.frame.require(some_left, self.site.span, lambda: message)
        return mass

    def contains(self, x: Expr) -> Expr:
        return super().contains(x) & self.base.contains(x)

    def logpdf(self, x: Expr) -> Expr:
        return self.base.logpdf(x) - self.log_total

    def log_cdf(self, x: Expr) -> Expr:
        return self._log_mass(self.just_before(self.lower), x) - self.log_total

    def log_sf(self, x: Expr) -> Expr:
        return self._log_mass(x, self.upper) - self.log_total

    def draw(self) -> Expr:
        """A draw from the base if it lands inside, else by the inverse CDF: both have this law."""
        first, u = self.base.draw(), log(variate("uniform"))
        inside = (self.lower <= first) & (first <= self.upper)
        return select(inside, first, self.least(lambda x: self.log_below(x) >= u, ~inside))


@family
class Censored(Bounded):
    """A value at a bound carries the mass of the tail beyond it."""

    @property
    def mixed(self) -> bool:  # type: ignore[override]
        return not self.discrete

    def restrict(self, lower: Expr, upper: Expr) -> None:
        super().restrict(lower, upper)
        self.cuts = {"lower": lower} if self.lower is not self.base.lower else {}
        self.cuts |= {"upper": upper} if self.upper is not self.base.upper else {}
        # If the whole base lies beyond a bound, that bound is certain.
        self.lower, self.upper = minimum(self.lower, upper), maximum(self.upper, lower)

    def atom(self, x: Expr) -> Expr:
        at_cuts = (equal(x, end) for end in self.cuts.values())
        return functools.reduce(Expr.__or__, at_cuts, Law.atom(self, x))

    def contains(self, x: Expr) -> Expr:
        return Law.contains(self, x)

    def logpdf(self, x: Expr) -> Expr:
        base, lower, upper = self.base, self.cuts.get("lower"), self.cuts.get("upper")
        value = base.density(x) if self.discrete else base.logpdf(x)  # a lattice may have gaps
        if x.is_data and not self.discrete:
            self._require_off_unknown_bounds(x)
        if upper is not None:
            value = select(x >= upper, base.log_above(base.just_before(upper)), value)
        if lower is not None:
            value = select(x <= lower, base.log_below(lower), value)
        if self.discrete and lower is not None and upper is not None:
            value = select(lower < upper, value, ZERO)
        return value

    def _require_off_unknown_bounds(self, x: Expr) -> None:
        """Otherwise x has a mass in some states and a density in others, which do not compare."""
        for name, end in self.cuts.items():
            if not end.is_data and ((end.low <= x.value) & (x.value <= end.high)).any():
                message = f"`{name}` of Censored is unknown, and an observed value may lie on it"
                hint = "give the bound as data; or if no value was cut, use `condition` to say so"
                raise self.site.error(message, name, hint)

    def log_below(self, x: Expr) -> Expr:
        return select(
            x < self.lower, MINUS_INF, select(x >= self.upper, ZERO, self.base.log_below(x))
        )

    def log_above(self, x: Expr) -> Expr:
        return select(
            x < self.lower, ZERO, select(x >= self.upper, MINUS_INF, self.base.log_above(x))
        )

    def draw(self) -> Expr:
        return clamp(self.base.draw(), self.lower, self.upper)


class Following(Law):
    """An element of an increasing vector, given the element before it."""

    geometry = "ordered"

    def __init__(self, site: Site, base: Law, before: Expr, left: Expr, share: Expr, alike: bool):
        self.site, self.base, self.before, self.left, self.share = site, base, before, left, share
        self.lower, self.upper = maximum(base.lower, before), base.upper
        self.proper, self.alike = base.proper, alike

    def logpdf(self, x: Expr) -> Expr:
        return self.base.logpdf(x) + self.share

    def draw(self) -> Expr:
        if not self.alike:
            return self.base.draw()  # and kept only if the vector increases
        # The least of n draws above b has P(X > x) = (S(x) / S(b))^n.
        wanted = self.base.log_above(self.before) - variate("exponential") / self.left
        return self.least(lambda x: self.base.log_above(x) <= wanted)


@array_family("Ordered")
def ordered(site: Site, d: Any) -> Distribution:
    if not isinstance(d, Distribution) or d.joint or len(d.shape) > 1:
        raise site.error("Ordered takes a distribution of numbers, such as Ordered(Normal(0, 1))")

    def law(frame: Frame, indices: Indices, value: Any) -> Law:
        if not isinstance(value, Array) or len(value.shape) != 1:
            raise site.error(
                "Ordered is a distribution of vectors", hint="write mu[1..K] ~ Ordered(...)"
            )
        (k,), (size,) = indices, value.sizes(frame)
        base = _plain(site, d.at(frame, indices, value))
        if base.discrete:
            raise site.error("Ordered takes a continuous distribution", "d")
        before = select(k > 1, value.at(frame, [maximum(k - 1, ONE)]), MINUS_INF)
        log_chance = -lgamma(size + 1)
        if d.shape and base.proper:
            log_chance = frame.lift(_log_chance_in_order(site, d), d.home)
        share = -log_chance / size if base.proper else ZERO
        return Following(
            site.on(frame),
            base,
            before,
            size - k + 1,
            share,
            not d.shape and not value.partly_known,
        )

    return Distribution(d.home, d.shape, law, joint=True)


def _log_chance_in_order(site: Site, d: Distribution) -> Expr:
    """log P(X1 < X2 < ...) for independent elements, by G_k(x) = integral to x of G_(k-1) dF_k."""
    count, chances = int(d.shape[0].high), []

    def cdf(row: int, k: int, x: np.ndarray) -> np.ndarray:
        frame = d.home.subset(np.full(len(x), row))
        value = d.at(frame, [data(k + 1)], None).log_below(data(x))
        if not value.is_data:
            hint = "give every element the same distribution, or fix the parameters as data"
            raise site.error("the vector parameters inside Ordered must be data", "d", hint)
        return np.exp(value.column(len(x)))

    for row in range(d.home.count):
        grid = np.sinh(np.linspace(-40, 40, 401))
        for points in (401, 401, 4001):  # crowd the grid where the elements' mass lies
            mass = sum(cdf(row, k, grid) for k in range(count)) + np.linspace(0, 0.02, len(grid))
            grid = np.interp(np.linspace(mass[0], mass[-1], points), mass, grid)
        cdfs = [cdf(row, k, grid) for k in range(count)]
        estimates = []
        for step in (1, 2):
            below = cdfs[0][::step]
            for own in cdfs[1:]:
                below = np.append(0, np.cumsum((below[1:] + below[:-1]) / 2 * np.diff(own[::step])))
            estimates.append(below[-1])
        chances.append(max((4 * estimates[0] - estimates[1]) / 3, 1e-300))  # Richardson
    return data(np.log(chances))
