"""The mean or the law of a quantity, as a mixture over the settings z of the discrete unknowns.

E[f | y] = sum_z p(z | y) E[f | z, y], and likewise for the distribution function.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ppl.bind.inner.unknowns import Unsolved, among, blaming
from ppl.bind.inner.variable_elimination import DiscreteCase, Solver, Weight, size_of, summed
from ppl.bind.ties import tied_log_weights
from ppl.distributions.discrete import Bernoulli, DiscreteUniform
from ppl.distributions.law import Law, Site
from ppl.distributions.mixtures import Blend
from ppl.ir.algebra import from_terms, terms
from ppl.ir.expr import Expr, make
from ppl.ir.maths import (
    MINUS_INF,
    ONE,
    ZERO,
    absolute,
    clamp,
    exp,
    log,
    logsumexp,
    maximum,
    minimum,
    select,
    shift_for,
    sigmoid,
    total,
    weigh,
)
from ppl.ir.ops import MIN_NORMAL
from ppl.ir.statements import grouped
from ppl.ir.walk import nodes

MAX_JOINT_SETTINGS = 64  # past this, the expectation of a sum is taken term by term
RANGE_ROUNDING = 1e-6  # relative; a mean further than this outside its range truly lies there
_LINKS = ("ndtr", "sigmoid", "exp")  # a probability in these forms has an accurate complement
NO_LAW = "posterior(...) takes a continuous or a whole-valued quantity"


def _probabilities(logs: Sequence[Expr]) -> list[Expr]:
    """From log weights. Two are given by their log odds, which `logit` and `log` can recover."""
    if len(logs) < 2:
        return [ONE]
    logs = tied_log_weights(logs)
    if len(logs) > 2:
        log_total = logsumexp(logs)
        return [exp(log_weight - log_total) for log_weight in logs]
    odds = logs[1] - logs[0]
    if any(x.op == "gauss" for x in nodes([odds])):
        parts = sorted(terms(odds).items(), key=lambda part: part[0].op == "gauss")
        odds = from_terms(parts)  # what both share cancels, and what is costly comes last
    return [1 - sigmoid(odds), sigmoid(odds)]


def _share(case: DiscreteCase, probability: Expr) -> Expr:
    """probability * mean, where the mean of an impossible case may be NaN."""
    mean = case.posterior.expectation(case.quantity)
    if mean.is_data and np.isfinite(mean.value).all():
        return probability * mean
    return weigh(probability, select(case.weight.is_zero, ZERO, mean))


def _is_truth(x: Expr) -> bool:
    return x.is_integer and x.low >= 0 and x.high <= 1


def _is_event(cases: Sequence[DiscreteCase]) -> bool:
    """Whether data say in which cases the quantity holds, and those must be summed."""
    outcomes = [case.quantity for case in cases]
    if not all(x.is_data and _is_truth(x) for x in outcomes):
        return False
    varies = any(x.varying for x in outcomes)
    return len(set(outcomes)) > 1 and (len(cases) > 2 or varies)


def _probability_of_event(cases: Sequence[DiscreteCase]) -> Expr:
    """The cases for and against are summed apart, each on its own scale. So neither the
    probability nor its complement is lost to rounding."""

    def shift(side: Callable[[Expr], Expr]) -> Expr:
        logs = (select(side(case.quantity), case.weight.log, MINUS_INF) for case in cases)
        return shift_for(functools.reduce(maximum, logs))

    shift_true = shift(lambda holds: holds)
    shift_false = shift(lambda holds: ~holds)
    sum_true = ZERO
    sum_false = ZERO
    for case in cases:
        weight = exp(case.weight.log - select(case.quantity, shift_true, shift_false))
        sum_true += select(case.quantity, weight, ZERO)
        sum_false += select(case.quantity, ZERO, weight)
    _, probability = _probabilities([shift_false + log(sum_false), shift_true + log(sum_true)])
    return probability


def _normal_tails(z: Expr) -> tuple[Expr, Expr]:
    """Phi(-z) and Phi(z), for the cost of the smaller."""
    # The bound changes no value, but keeps 1 - smaller from being simplified to a second Phi.
    smaller = minimum(make("ndtr", select(z > 0, -z, z)), 0.5)
    larger = 1 - smaller
    return select(z > 0, smaller, larger), select(z > 0, larger, smaller)


def _chances(case: DiscreteCase) -> tuple[Expr, Expr]:
    """The probabilities, in one case, that the quantity fails and that it holds."""
    holds = case.posterior.expectation(case.quantity)
    if holds.op == "ndtr":
        fails, holds = _normal_tails(*holds.args)
    else:
        try:
            fails = case.posterior.expectation(~case.quantity)
        except Unsolved:
            fails = 1 - holds
    return select(case.weight.is_zero, ZERO, fails), select(case.weight.is_zero, ZERO, holds)


def _probability_from_sums(cases: Sequence[DiscreteCase]) -> Expr:
    """The same for any event, with both sums on one scale. The elements of an array can then share
    their weights in a kernel, and the odds keep their digits until a sum underflows."""
    weights = _probabilities([case.weight.log for case in cases])
    sums = (total(map(weigh, weights, side)) for side in zip(*map(_chances, cases)))
    return _probabilities([select(x < MIN_NORMAL, MINUS_INF, log(x)) for x in sums])[1]


def _mixed_mean(cases: Sequence[DiscreteCase], alone: bool) -> Expr:
    logs = tied_log_weights([case.weight.log for case in cases])
    cases = [
        case if tied is case.weight.log else replace(case, weight=replace(case.weight, log=tied))
        for case, tied in zip(cases, logs)
    ]
    if _is_event(cases):
        if alone or all(log_weight.is_data for log_weight in logs):
            return _probability_of_event(cases)
        return _probability_from_sums(cases)
    mean = total(map(_share, cases, _probabilities(logs)))
    is_continuous_event = all(_is_truth(case.quantity) for case in cases) and any(
        among(case.posterior.unknowns, case.quantity) for case in cases
    )
    if is_continuous_event and mean.op not in _LINKS:
        return _probability_from_sums(cases)
    return mean


def expectation(solver: Solver, quantity: Expr, alone: bool = True) -> Expr:
    """`alone` is false for an element of an array, which is asked about with the others."""
    parts = {quantity: ONE}
    if size_of(solver.scope([quantity])) > MAX_JOINT_SETTINGS and not solver.is_entangled(quantity):
        parts = terms(quantity)
    result = ZERO
    for core, scale in parts.items():
        result += weigh(scale, _mixed_mean(solver.cases(core), alone and len(parts) == 1))
    return _within_range(result, quantity)


def _within_range(mean: Expr, quantity: Expr) -> Expr:
    """Rounding aside a mean lies in the quantity's range; saying so spares its readers a check."""
    if not math.isfinite(quantity.high - quantity.low):
        return mean
    clamped = clamp(mean, quantity.low, quantity.high)
    if mean.is_data:  # the range is that of doubles, and the mean of a log may lie beyond it
        is_outside = absolute(mean - clamped) > RANGE_ROUNDING * (1 + absolute(clamped))
        return select(is_outside, mean, clamped)
    return clamped


def may_be_undefined(mean: Expr) -> bool:
    """A moment that may not exist is a choice between its formula and infinity or NaN."""
    others = (x.args[2] for x in nodes([mean]) if x.op == "select")
    return mean.is_data or any(x.is_data and not x.varying and x.high == math.inf for x in others)


class _Cases(Blend):
    """A mixture whose parts may be invalid where they have no weight."""

    def __init__(self, site: Site, weights: Sequence[Weight], parts: Sequence[Law]) -> None:
        log_total = summed(weights).log
        super().__init__(site, [weight.log - log_total for weight in weights], parts)
        self.absent = [weight.is_zero for weight in weights]

    def blend(self, formula: Callable[[Law], Expr]) -> Expr:
        logs = [
            select(absent, MINUS_INF, log_weight + formula(part))
            for absent, log_weight, part in zip(self.absent, self.log_weights, self.parts)
        ]
        return logsumexp(logs)


def law_of(solver: Solver, quantity: Expr, site: Site) -> tuple[Law, Expr]:
    """The law, and whether it is one: a continuous quantity must have no atom."""
    cases = solver.cases(quantity)
    is_boolean = quantity.is_integer and quantity.low == 0 and quantity.high == 1
    if not cases or is_boolean:
        return Bernoulli(site, expectation(solver, quantity)), ONE
    if quantity.is_integer:
        return _law_of_integer(cases, site), ONE
    laws = []
    has_density = ONE
    for case in cases:
        if not among(case.posterior.unknowns, case.quantity):
            raise site.error(NO_LAW)
        law, varies = case.posterior.law_of(case.quantity)
        laws.append(law)
        has_density &= varies | case.weight.is_zero
    if len(laws) == 1:
        return laws[0], has_density
    return _Cases(site, [case.weight for case in cases], laws), has_density


def _law_of_integer(cases: Sequence[DiscreteCase], site: Site) -> Law:
    for case in cases:
        unknowns = case.posterior.unknowns
        if among(unknowns, case.quantity):
            raise blaming(unknowns, case.quantity)
    groups = list(grouped(cases, lambda case: case.quantity))
    weights = [summed(case.weight for case in group) for group in groups]
    points = [DiscreteUniform(site, group[0].quantity, group[0].quantity) for group in groups]
    return _Cases(site, weights, points)
