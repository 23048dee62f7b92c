"""The mean or the law of a subject, as a mixture over the settings z of the discrete unknowns.

E[f | y] = sum_z p(z | y) E[f | z, y], and likewise for the distribution function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ppl.bind.inner.unknowns import Unsolved, among
from ppl.bind.inner.variable_elimination import DiscreteCase, Solver, Weight, size_of, summed
from ppl.distributions.discrete import Bernoulli, DiscreteUniform
from ppl.distributions.law import Law, Site
from ppl.distributions.mixtures import Blend
from ppl.ir.algebra import from_terms, terms
from ppl.ir.expr import Expr
from ppl.ir.maths import (
    MINUS_INF,
    ONE,
    ZERO,
    absolute,
    clamp,
    exp,
    logsumexp,
    select,
    sigmoid,
    total,
    weigh,
)
from ppl.ir.statements import grouped
from ppl.ir.walk import nodes

MAX_JOINT_SETTINGS = 64  # past this, the expectation of a sum is taken term by term
NO_LAW = "posterior(...) takes a continuous or a whole-valued quantity"


def _probabilities(logs: Sequence[Expr]) -> list[Expr]:
    if len(logs) < 2:
        return [ONE]
    if len(logs) > 2:
        log_total = logsumexp(logs)
        return [exp(log - log_total) for log in logs]
    odds = logs[1] - logs[0]
    if any(x.op == "gauss" for x in nodes([odds])):
        parts = sorted(terms(odds).items(), key=lambda part: part[0].op == "gauss")
        odds = from_terms(parts)  # what both share cancels, and what is costly comes last
    return [1 - sigmoid(odds), sigmoid(odds)]


def _share(case: DiscreteCase, probability: Expr) -> Expr:
    mean = case.posterior.expectation(case.subject)
    if mean.is_data and np.isfinite(mean.value).all():
        return probability * mean
    return weigh(probability, select(case.weight.is_zero, ZERO, mean))


def expectation(solver: Solver, subject: Expr) -> Expr:
    parts = {subject: ONE}
    if size_of(solver.scope([subject])) > MAX_JOINT_SETTINGS and not solver.is_entangled(subject):
        parts = terms(subject)
    result = ZERO
    for core, scale in parts.items():
        cases = solver.cases(core)
        probabilities = _probabilities([case.weight.log for case in cases])
        result += weigh(scale, total(map(_share, cases, probabilities)))
    if not math.isfinite(subject.high - subject.low):
        return result
    # Rounding aside it lies in the subject's range; saying so spares its readers a check.
    clamped = clamp(result, subject.low, subject.high)
    if result.is_data:  # the range is that of doubles, and the mean of a log may lie beyond it
        return select(absolute(result - clamped) > 1e-6 * (1 + absolute(clamped)), result, clamped)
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
        parts = zip(self.absent, self.log_weights, self.parts)
        return logsumexp([select(no, MINUS_INF, log + formula(part)) for no, log, part in parts])


def law_of(solver: Solver, subject: Expr, site: Site) -> tuple[Law, Expr]:
    """The law, and whether it is one: a continuous quantity must have no atom."""
    cases = solver.cases(subject)
    if not cases or subject.bounds == (0, 1, True):
        return Bernoulli(site, expectation(solver, subject)), ONE
    if subject.is_integer:
        return _law_of_integer(cases, site), ONE
    laws = []
    has_density = ONE
    for case in cases:
        if not among(case.posterior.unknowns, case.subject):
            raise site.error(NO_LAW)
        law, varies = case.posterior.law_of(case.subject)
        laws.append(law)
        has_density &= varies | case.weight.is_zero
    if len(laws) == 1:
        return laws[0], has_density
    return _Cases(site, [case.weight for case in cases], laws), has_density


def _law_of_integer(cases: Sequence[DiscreteCase], site: Site) -> Law:
    for case in cases:
        unknowns = case.posterior.unknowns
        if continuous := among(unknowns, case.subject):
            raise Unsolved(unknowns[continuous[0]].name)
    groups = list(grouped(cases, lambda case: case.subject))
    weights = [summed(case.weight for case in group) for group in groups]
    points = [DiscreteUniform(site, group[0].subject, group[0].subject) for group in groups]
    return _Cases(site, weights, points)
