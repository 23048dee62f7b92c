"""The integral of a normal density times a step function, by normal CDFs at the steps.

If g(x) = g[k] between the steps s[k] and s[k + 1], and z = (s - mean) / sd, then

    integral of Normal(x | mean, sd) g(x) dx = sum of g[k] (Phi(z[k + 1]) - Phi(z[k]))

An observer's chance of a response has this form, where a noisy measurement meets a criterion.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ppl.ir.expr import LOOPS, Expr, data
from ppl.ir.maths import (
    INF,
    MINUS_INF,
    ZERO,
    absolute,
    as_product,
    clamp,
    exp,
    expm1,
    log,
    log1p,
    log_ndtr,
    logsumexp,
    maximum,
    minimum,
    not_nan,
    select,
    smaller_tail,
    stop_gradient,
    total,
    weigh,
)
from ppl.ir.walk import nodes, rewrite
from ppl.passes.density_features import Bell, features_of, step_marks, tests_in
from ppl.passes.inversion import reading

MAX_STEPS = 8  # the formula grows as their square, and beyond this quadrature is as quick
MAX_SEARCHED_TESTS = 3  # the bound on what a search leaves out takes a term for each outcome
MIN_LOG_FACTOR = -200  # so that a mass that underflows is negligible beside the least weight


class Averages(NamedTuple):
    log_mass: Expr
    means: list[Expr]


class SteppedBell(NamedTuple):
    """A density whose other factor, and each quantity, reads x only within comparisons."""

    x: Expr
    bell: Bell
    stepped: list[Expr]  # the log of that factor, and then the quantities
    steps: list[Expr]  # those that have a closed form
    levels: list[Expr]  # whose zeros are the rest

    def averages(self, lower: Expr, upper: Expr, searched: Sequence[Expr] = ()) -> Averages:
        """`searched` are the zeros of the levels. A step that is NaN does not exist."""
        bell, upper = self.bell, maximum(lower, upper)
        steps = [select(not_nan(step), step, INF) for step in (*self.steps, *searched)]
        steps = _sorted([clamp(step, lower, upper) for step in steps])
        edges = [_standardised(edge, bell.centre, bell.sd) for edge in (lower, *steps, upper)]
        pieces = list(itertools.pairwise(edges))
        rests, *values = zip(*(self._between(a, b) for a, b in pieces))
        if lower is MINUS_INF and upper is INF and self._has_moderate_factor():
            masses = [_normal_mass(a, b) for a, b in pieces]
            weights = [weigh(mass, as_product(rest)) for mass, rest in zip(masses, rests)]
            log_total = log(total(weights))
            shares = [weight / total(weights) for weight in weights]
        else:
            logs = [
                select(b <= a, MINUS_INF, _log_normal_mass(a, b) + rest)
                for (a, b), rest in zip(pieces, rests)
            ]
            log_total = logsumexp(logs)
            shares = [exp(term - log_total) for term in logs]
        means = [total(map(weigh, shares, by_piece)) for by_piece in values]
        return Averages(bell.log_mass + log_total, means)

    def _between(self, a: Expr, b: Expr) -> list[Expr]:
        """The factor's log and the quantities, between two standardised steps."""
        inset = minimum((b - a) / 2, 1)
        within = self.bell.centre + self.bell.sd * clamp(ZERO, a + inset, b - inset)
        return rewrite(self.stepped, {self.x: stop_gradient(within)}.get)

    def _by_outcome(self) -> Iterator[list[Expr]]:
        """The factor's log and the quantities, for each way that the comparisons may come out."""
        tests = tests_in(self.stepped, self.x)
        for outcome in itertools.product([data(0.0), data(1.0)], repeat=len(tests)):
            yield rewrite(self.stepped, dict(zip(tests, outcome)).get)

    def _has_moderate_factor(self) -> bool:
        """Whether it is a product of probabilities, none of which data make zero, as under a lapse.

        On the whole line the pieces' masses then need no logs, which halves their cost. One
        underflows 38 sd out, and that matters only if all the others have next to no weight.
        """
        if len(tests_in(self.stepped, self.x)) > MAX_SEARCHED_TESTS:
            return False
        for rest, *_ in self._by_outcome():
            in_logs = set(nodes([rest]))
            if any(x.op == "exp" and x not in in_logs for x in nodes([as_product(rest)])):
                return False
            if any(x.is_data and x.low < MIN_LOG_FACTOR for x in (rest, *rest.args)):
                return False
        return self.stepped[0].high <= 0

    def log_reaches(self) -> list[Expr]:
        """The most that the factor can be, and its product with each quantity, in size."""
        by_outcome = [
            [rest, *(rest + log(absolute(value)) for value in values)]
            for rest, *values in self._by_outcome()
        ]
        return [functools.reduce(maximum, logs) for logs in zip(*by_outcome)]


def stepped_bell(
    bell: Bell | None, stepped: list[Expr], x: Expr, zeros_per_level: int
) -> SteppedBell | None:
    """None if the density has another form, or too many steps."""
    if bell is None or not bell.is_sure or not only_steps(stepped, x):
        return None
    tests = tests_in(stepped, x)
    if any(arg.is_integer and reading(arg, x) for test in tests for arg in test.args):
        return None  # as in floor(x) < 3, it may stay at 0
    features = features_of(step_marks(tests), x)
    if len(features.points) + zeros_per_level * len(features.sharp) > MAX_STEPS:
        return None
    if features.sharp and len(tests) > MAX_SEARCHED_TESTS:
        return None
    return SteppedBell(x, bell, stepped, features.points, features.sharp)


def only_steps(exprs: Sequence[Expr], x: Expr) -> bool:
    """Whether they read x only within comparisons, and those are outside all loops."""
    tests = tests_in(exprs, x)
    inside = set().union(*(reading(expr, x) for expr in exprs))
    reached = nodes(exprs, lambda part: part in inside and part not in tests)
    return not any(part is x or (part.op in LOOPS and part in inside) for part in reached)


def _standardised(edge: Expr, centre: Expr, sd: Expr) -> Expr:
    return edge if edge in (INF, MINUS_INF) else (edge - centre) / sd


def _sorted(values: Sequence[Expr]) -> list[Expr]:
    """By insertion, with min and max for each exchange."""
    ordered: list[Expr] = []
    for value in values:
        for k, other in enumerate(ordered):
            ordered[k], value = minimum(other, value), maximum(other, value)
        ordered.append(value)
    return ordered


def _normal_mass(a: Expr, b: Expr) -> Expr:
    """Phi(b) - Phi(a), from the smaller tail at each."""
    tail_a, tail_b = smaller_tail(a), smaller_tail(b)
    on_one_side = select(a < 0, tail_b - tail_a, tail_a - tail_b)
    return select(b <= a, ZERO, select((a < 0) & (b >= 0), 1 - (tail_a + tail_b), on_one_side))


def _log_normal_mass(a: Expr, b: Expr) -> Expr:
    """Its log, from the logs of those tails, so that a far interval keeps its digits."""
    if a is MINUS_INF and b is INF:
        return ZERO
    tail_a, tail_b = (log_ndtr(select(z < 0, z, -z)) for z in (a, b))
    larger, smaller = select(a < 0, tail_b, tail_a), select(a < 0, tail_a, tail_b)
    on_one_side = larger + log(-expm1(minimum(smaller - larger, ZERO)))
    return select((a < 0) & (b >= 0), log1p(-(exp(tail_a) + exp(tail_b))), on_one_side)
