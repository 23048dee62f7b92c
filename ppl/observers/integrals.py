"""Integrals over an inner model's continuous unknowns, by the planner's proofs, as expressions."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from ppl.distributions.built import Affine
from ppl.distributions.continuous import Beta, LogNormal, Normal
from ppl.distributions.law import Law, Site
from ppl.ir.algebra import linear_form, monomial, terms
from ppl.ir.expr import Expr, make
from ppl.ir.maths import (
    INF,
    LOG_2PI,
    MINUS_INF,
    ONE,
    ZERO,
    exp,
    gauss,
    lgamma,
    log,
    maximum,
    select,
    sqrt,
    total,
    weigh,
)
from ppl.ir.ops import TINY
from ppl.ir.walk import containing, nodes, substitute
from ppl.observers.unrolling import Unknown
from ppl.plan.conjugate import NotConjugate, family_of, statistics


class Unsolved(Exception):
    """The unknown that is in the way."""


def _times(a: Expr, b: Expr) -> Expr:
    return ZERO if a.equals(0) or b.equals(0) else a * b


def _rotate(
    held: Expr, pivot: dict[int, Expr], weight: Expr, a: Expr, row: dict[int, Expr]
) -> tuple[Expr, Expr]:
    """W (x + p)^2 + w (a x + r)^2 = W' (x + p + w a (r - a p) / W')^2 + w W / W' (r - a p)^2,
    for W' = W + w a^2. Updates p and r in place, and returns W' and the leftover's weight."""
    joined = held + weight * (a * a)
    if (
        held.equals(0)
        and (a.equals(1) or a.equals(-1))
        and weight.op != "weigh"
        and not (weight.is_data and weight.low == 0)
    ):
        gain, left = a, ZERO
    else:
        gain, left = weight * a / joined, weigh(held, weight / joined)
        gain, left = select(joined > 0, gain, ZERO), select(joined > 0, left, weight)
    for j in {*row, *pivot}:
        row[j] = row.get(j, ZERO) - _times(a, pivot.get(j, ZERO))
        pivot[j] = pivot.get(j, ZERO) + _times(gain, row[j])
    return joined, left


class Integral:
    """The log of the integral of exp(sum of terms), and the normalised result."""

    def __init__(
        self, log_terms: Sequence[Expr], unknowns: Mapping[Expr, Unknown], site: Site
    ) -> None:
        self.unknowns, self.site = unknowns, site
        self.order = [
            x for x, u in unknowns.items() if (u.law.lower, u.law.upper) == (MINUS_INF, INF)
        ]
        self.means: dict[Expr, Expr] = {}
        self.laws: dict[Expr, Law] = {}
        self.value = self._gaussians(total(log_terms))
        others = [x for x in unknowns if x not in self.means]
        for x in others:
            if x not in self.laws:
                family = unknowns[x].family
                self._conjugate(
                    [y for y in others if unknowns[y].family is family]
                    if unknowns[x].law.width > 1
                    else [x]
                )

    def _gaussians(self, density: Expr) -> Expr:
        """Rewrite the squares as one for each unknown, W (x + later unknowns + r)^2, and leftovers.

        Each square is rotated into the pivots in turn (Gentleman 1973), which on a chain is the
        Kalman filter. The leftovers are the innovations, as one would write them by hand.
        """
        place = {x: k for k, x in enumerate(self.order)}
        weights, pivots = [ZERO] * len(place), [dict[int, Expr]() for _ in place]
        parts, value = terms(density), ZERO
        inside = containing(parts, place.__contains__)
        position = {x: k for k, x in enumerate(nodes([density]))}
        for core in sorted(parts, key=lambda core: position.get(core, -1)):
            if core not in inside:
                value += weigh(parts[core], core)
                continue
            plain = core.op == "gauss" and core.args[1] not in inside
            form = linear_form(core.args[0], place.__contains__) if plain else None
            if form is None:
                raise Unsolved(next(self.unknowns[x].name for x in nodes([core]) if x in place))
            # Key len(place) holds the constant. Rows that data switch off may hold anything.
            row = {place.get(x, len(place)): select(parts[core], a, ZERO) for x, a in form.items()}
            weight = weigh(parts[core], core.args[1])
            while (i := min(row)) < len(place) and not weight.equals(0):
                weights[i], weight = _rotate(weights[i], pivots[i], weight, row.pop(i), row)
            value += ZERO if weight.equals(0) else gauss(row[len(place)], weight)
        for x, weight in zip(self.order, weights):
            if weight.equals(0):
                raise Unsolved(self.unknowns[x].name)
            value += 0.5 * (LOG_2PI - log(weight))
        offsets = [pivot.pop(len(place)) for pivot in pivots]
        self.variances, self.factor = [1 / weight for weight in weights], pivots
        for i in reversed(range(len(place))):
            later = total(entry * self.means[self.order[j]] for j, entry in pivots[i].items())
            self.means[self.order[i]] = -offsets[i] - later
        return value

    def _conjugate(self, group: Sequence[Expr]) -> None:
        """By Bayes' rule at the mean: p(y) = p(x, y) / p(x | y)."""
        name, law = self.unknowns[group[0]].name, self.unknowns[group[0]].law
        try:
            found = statistics(self.value, lambda x: any(x is y for y in group))
        except NotConjugate:
            raise Unsolved(name) from None
        family = family_of(law, {statistic for _, statistic, _ in found})
        if family is None or any(x in self.unknowns for x in nodes(c for _, _, c in found)):
            raise Unsolved(name)
        sums = [
            [total(c for y, own, c in found if y is x and own == s) for s in family.statistics]
            for x in group
        ]
        parameters = [
            {key: maximum(p, TINY) for key, p in family.parameters(*own).items()} for own in sums
        ]
        if family.law is not None:
            self.laws[group[0]] = posterior = family.law(self.site, **parameters[0])
            point = {group[0]: posterior.moments()[0] if family.name != "InverseGamma" else ONE}
            self.value = substitute(self.value, point) - posterior.logpdf(point[group[0]])
            return
        alphas = [own["alpha"] for own in parameters]
        whole = total(alphas)
        self.value = substitute(self.value, {x: a / whole for x, a in zip(group, alphas)}) - lgamma(
            whole
        )
        self.value -= total((a - 1) * log(a / whole) - lgamma(a) for a in alphas)
        self.laws |= {x: Beta(self.site, a, whole - a) for x, a in zip(group, alphas)}

    def covariance(self, a: Mapping[Expr, Expr], b: Mapping[Expr, Expr]) -> Expr:
        """a' Q^-1 b = sum_i u_i v_i / D_i, where L u = a and L v = b."""
        u, v = ([form.get(x, ZERO) for x in self.order] for form in (a, b))
        for solved in (u, v):
            for i, row in enumerate(self.factor):
                for j, entry in row.items() if not solved[i].equals(0) else ():
                    solved[j] -= entry * solved[i]
        return total(
            x * y * d for x, y, d in zip(u, v, self.variances) if not (x.equals(0) or y.equals(0))
        )


class Posterior:
    """Independent integrals, taken together."""

    def __init__(self, integrals: Sequence[Integral], site: Site) -> None:
        self.integrals, self.site = integrals, site
        self.unknowns = {x: u for part in integrals for x, u in part.unknowns.items()}
        self.means = {x: mean for part in integrals for x, mean in part.means.items()}
        self.laws = {x: law for part in integrals for x, law in part.laws.items()}

    def _inside(self, expr: Expr) -> list[Expr]:
        return [x for x in nodes([expr]) if x in self.unknowns]

    def _unsolved(self, expr: Expr) -> Unsolved:
        return Unsolved(self.unknowns[self._inside(expr)[0]].name)

    def _linear(self, expr: Expr) -> dict[Expr, Expr]:
        form = linear_form(expr, self.unknowns.__contains__)
        if form is None:
            raise self._unsolved(expr)
        return form

    def _covariance(self, a: Expr, b: Expr) -> Expr:
        forms = self._linear(a), self._linear(b)
        shared = [x for x in self.laws if x in forms[0] and x in forms[1]]
        if sum(self.unknowns[x].law.width > 1 for x in {*forms[0], *forms[1]} - {ONE}) > 1:
            raise self._unsolved(a)
        gaussian = self.expectation(total(part.covariance(*forms) for part in self.integrals))
        return gaussian + total(
            forms[0][x] * forms[1][x] * self.laws[x].moments()[1] for x in shared
        )

    def law_of(self, expr: Expr) -> Law:
        """Of a linear function of Gaussians, or of one conjugate unknown."""
        if expr.op == "exp" and isinstance(normal := self.law_of(expr.args[0]), Normal):
            return LogNormal(self.site, *normal.location_scale)
        form = self._linear(expr)
        offset = form.pop(ONE)
        if all(x in self.means for x in form):
            variance = total(part.covariance(form, form) for part in self.integrals)
            if not self._inside(variance):
                return Normal(self.site, self.expectation(expr), maximum(sqrt(variance), TINY))
        elif len(form) == 1:
            ((x, scale),) = form.items()
            return Affine(self.site, self.laws[x], offset, scale)
        raise self._unsolved(expr)

    def expectation(self, expr: Expr) -> Expr:
        if not self._inside(expr):
            return expr
        return total(weigh(weight, self._of_core(core)) for core, weight in terms(expr).items())

    def _of_core(self, x: Expr) -> Expr:
        inside = self._inside(x)
        if not inside:
            return x
        if x in self.means:
            return self.expectation(self.means[x])
        if len(inside) == 1 and inside[0] in self.laws and (power := monomial(x, inside[0])):
            mean, variance = self.laws[inside[0]].moments()
            if power[1] in (0, 1, 2):
                return power[0] * (ONE, mean, variance + mean * mean)[int(power[1])]
        a, b = x.args[0], x.args[-1]
        free_a, free_b, of = not self._inside(a), not self._inside(b), self.expectation
        if x.op in ("mul", "weigh", "and") and (free_a or free_b):
            return weigh(a, of(b)) if free_a else of(a) * b
        if x.op == "div" and free_b:
            return of(a) / b
        if x.op == "mul":
            return of(a) * of(b) + self._covariance(a, b)
        if x.op == "not":
            return 1 - of(a)
        if x.op in ("lt", "le") and ((a.op == "abs" and free_b) or (b.op == "abs" and free_a)):
            inner, limit = (a.args[0], b) if free_b else (b.args[0], a)
            within = maximum(of(inner < limit) - of(inner < -limit), ZERO)
            return within if free_b else 1 - within
        if x.op in ("lt", "le") and ((a.op == "exp" and free_b) or (b.op == "exp" and free_a)):
            return of(make(x.op, log(maximum(a, ZERO)), log(maximum(b, ZERO))))
        if x.op in ("lt", "le"):
            law = self.law_of(a - b)
            if not isinstance(law, Normal):
                return exp(law.log_below(ZERO))
            return select(
                law.scale > TINY, make("ndtr", -law.loc / law.scale), make(x.op, law.loc, ZERO)
            )
        if x.op in ("min", "max"):
            return of(a + b + (1 if x.op == "max" else -1) * make("abs", a - b)) / 2
        if x.op == "or":
            return 1 - of(_negated(a) & _negated(b))
        if x.op == "eq" and not (a.whole and b.whole):
            return ZERO
        if x.op == "select" and free_a:
            return select(a, of(x.args[1]), of(b))
        if x.op == "select" and free_b and not self._inside(x.args[1]):
            return b + of(a) * (x.args[1] - b)
        if (
            x.op == "and"
            and {a.op, b.op} <= {"lt", "le"}
            and (a.args[1] is b.args[0] or b.args[1] is a.args[0])
        ):
            (low, middle), high = (
                (a.args, b.args[1]) if a.args[1] is b.args[0] else (b.args, a.args[1])
            )
            if not self._inside(low + high):  # an interval
                return maximum(of(middle < high) - of(middle < low), ZERO)
        if x.op in ("exp", "abs", "ndtr") and isinstance(normal := self.law_of(a), Normal):
            return _of_a_normal(x.op, *normal.location_scale)
        raise self._unsolved(x)


def _negated(x: Expr) -> Expr:
    return make("lt" if x.op == "le" else "le", *x.args[::-1]) if x.op in ("lt", "le") else ~x


def _of_a_normal(op: str, mean: Expr, sd: Expr) -> Expr:
    ndtr = functools.partial(make, "ndtr")
    if op == "exp":
        return exp(mean + sd * sd / 2)
    if op == "ndtr":
        return ndtr(mean / sqrt(1 + sd * sd))
    return mean * (2 * ndtr(mean / sd) - 1) + 2 * sd * exp(-0.5 * ((mean / sd) ** 2 + LOG_2PI))
