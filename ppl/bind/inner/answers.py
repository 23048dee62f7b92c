"""The mean of a quantity, as a mixture over the settings z of the discrete unknowns.

E[f | y] = sum_z p(z | y) E[f | z, y]
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.bind.inner.inner_posterior import InnerPosterior
from ppl.bind.inner.setting_grid import MAX_WRITTEN_SETTINGS, SettingGrid
from ppl.bind.inner.unknowns import Unsolved, among, size_of
from ppl.bind.inner.variable_elimination import (
    FactorGroup,
    Solver,
    Weight,
    products,
    summed,
)
from ppl.bind.solved_rows import LINKS, computed_once
from ppl.bind.ties import tied_in_rows, tied_log_weights
from ppl.ir.algebra import from_terms, terms
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import (
    MINUS_INF,
    ONE,
    ZERO,
    absolute,
    clamp,
    exp,
    is_integer_valued,
    log,
    minimum,
    select,
    shift_for,
    sigmoid,
    smaller_tail,
    weigh,
)
from ppl.ir.ops import MIN_NORMAL
from ppl.ir.walk import nodes, substitute, take

MAX_JOINT_SETTINGS = 64  # past this, the expectation of a sum is taken term by term
RANGE_ROUNDING = 1e-6  # relative; a mean further than this outside its range truly lies there
MIN_QUESTIONS_PER_TABLE = 4  # for them to share its probabilities, which are then stored


class DiscreteCase(NamedTuple):
    """One block of the settings of the discrete unknowns that matter to a quantity."""

    weight: Weight  # not normalised
    quantity: Expr
    posterior: InnerPosterior  # of the continuous unknowns


class SharedWeights(NamedTuple):
    """Of many settings, on the model's rows, each of which serves many questions."""

    grid: SettingGrid
    weight: Weight
    owner: np.ndarray  # the model's row for each question

    @property
    def rows(self) -> np.ndarray:
        """For each question and setting."""
        return np.add.outer(self.owner * self.grid.size, np.arange(self.grid.size)).ravel()

    def log_probability(self) -> Expr:
        return self.weight.log - self.grid.shared(summed(self.grid, [self.weight]).log)

    def probability(self) -> Expr:
        frame, probability = self.grid.frame, exp(self.log_probability())
        is_worth_cells = probability.args and frame.can_store(probability)
        return frame.stored(probability) if is_worth_cells else probability


class DiscreteCases(NamedTuple):
    grid: SettingGrid
    each: list[DiscreteCase]  # without blocks that are sure to have no weight
    shared: SharedWeights | None = None

    @property
    def logs(self) -> list[Expr]:
        return [case.weight.log for case in self.each]

    def log_probabilities(self) -> list[Expr]:
        if self.shared is not None:
            return [take(self.shared.log_probability(), self.shared.rows)]
        log_total = self.grid.shared(summed(self.grid, (case.weight for case in self.each)).log)
        return [log_weight - log_total for log_weight in self.logs]

    def probabilities(self) -> list[Expr]:
        if self.shared is not None:
            return [take(self.shared.probability(), self.shared.rows)]
        if self.grid.on_rows or len(self.each) > 2:
            return list(map(exp, self.log_probabilities()))
        return _two_probabilities(*self.logs) if len(self.each) == 2 else [ONE]


class Belief:
    """A solved model, on the rows of the questions. `owner` gives the model's row for each."""

    def __init__(self, solver: Solver, frame: Frame, owner: np.ndarray) -> None:
        self.solver = solver
        self.frame = frame
        self.owner = owner
        self.evidence = self._moved(solver.evidence)

    def _moved(self, weight: Weight) -> Weight:
        return Weight.of(take(weight.log, self.owner), weight.may_vanish)

    def _bearing_on(self, quantity: Expr) -> tuple[list[FactorGroup], tuple[Expr, ...]]:
        """The groups that a quantity reads, and the discrete unknowns that it or they read."""
        solver = self.solver
        present = set(among(solver.continuous, quantity))
        groups = [group for group in solver.groups if group.members & present]
        return groups, solver.scope([quantity, *(term for group in groups for term in group.terms)])

    def is_entangled(self, quantity: Expr) -> bool:
        """Whether one table of the elimination holds all that bears on a quantity. Then its cases
        cost no more than those of any one of its terms."""
        _, scope = self._bearing_on(quantity)
        buckets = self.solver.buckets
        tables = ({x for factor in bucket.factors for x in factor.scope} for bucket in buckets)
        return any(table.issuperset(scope) for table in tables)

    def weights(self, scope: Sequence[Expr]) -> tuple[SettingGrid, list[Weight]]:
        """Of the settings of some discrete unknowns, not normalised."""
        grid = self.solver.grid(self.frame, scope)
        # A factor that is the same in all settings changes nothing.
        factors = (
            [factor for factor in self.solver.marginal(scope) if factor.scope] if scope else []
        )
        return grid, _tied(grid, products(grid, [self._moved(factor.weight) for factor in factors]))

    def _shared_weights(self, scope: Sequence[Expr]) -> SharedWeights | None:
        """The same, unless the settings or the questions are few."""
        solver = self.solver
        is_shared = self.frame.count >= MIN_QUESTIONS_PER_TABLE * solver.frame.count
        if not is_shared or solver.held or size_of(scope) <= MAX_WRITTEN_SETTINGS:
            return None
        grid = solver.grid(solver.frame, scope)
        factors = [factor.weight for factor in solver.marginal(scope) if factor.scope]
        (weight,) = _tied(grid, products(grid, factors))
        return SharedWeights(grid, weight, self.owner)

    def cases(self, quantity: Expr) -> DiscreteCases:
        solver = self.solver
        groups, scope = self._bearing_on(quantity)
        if (shared := self._shared_weights(scope)) is None:
            grid, weights = self.weights(scope)
        else:
            grid = solver.grid(self.frame, scope)
            weights = [shared.weight._replace(log=take(shared.weight.log, shared.rows))]
        moved = [
            group._replace(terms=[take(x, self.owner) for x in group.terms]) for group in groups
        ]
        settled = [solver.settled_terms(group, grid) for group in moved]

        cases = []
        for k, (weight, value) in enumerate(zip(weights, grid.each(quantity))):
            if weight.log is not MINUS_INF:
                integrals = [solver.integral(group, each[k]) for group, each in zip(moved, settled)]
                cases.append(DiscreteCase(weight, value, InnerPosterior(integrals, solver.site)))
        return DiscreteCases(grid, cases, shared)

    def probability_of_value(self, quantity: Expr) -> Expr | None:
        """Of `x == value`, read from one table of x, if many questions can share that."""
        solver = self.solver
        if quantity.op != "eq":
            return None
        x, value = quantity.args if quantity.args[0] in solver.discrete else quantity.args[::-1]
        if x not in solver.discrete or among(solver.model.unknowns, value):
            return None
        if (shared := self._shared_weights([x])) is None:
            return None
        table = shared.grid.table([minimum(shared.log_probability(), ZERO)])
        is_possible = (value >= x.low) & (value <= x.high) & is_integer_valued(value)
        return exp(select(is_possible, substitute(take(table, self.owner), {x: value}), MINUS_INF))


def _tied(grid: SettingGrid, weights: Sequence[Weight]) -> list[Weight]:
    """Known weights that differ only by rounding are made equal. Others are computed once."""
    logs: Sequence[Expr] = [weight.log for weight in weights]
    if not grid.on_rows:
        logs = tied_log_weights(logs)
    elif logs[0].is_data and logs[0].varying:
        logs = [data(tied_in_rows(logs[0].value.reshape(-1, grid.size)).ravel())]
    return [weight._replace(log=grid.kept(log)) for weight, log in zip(weights, logs)]


def _two_probabilities(log_first: Expr, log_second: Expr) -> list[Expr]:
    """They are given by their log odds, which `logit` and `log` can recover."""
    log_first, log_second = tied_log_weights([log_first, log_second])
    odds = log_second - log_first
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


def is_truth(x: Expr) -> bool:
    return x.is_integer and x.low >= 0 and x.high <= 1


def _is_event(cases: DiscreteCases) -> bool:
    """Whether data say in which cases the quantity holds, and those must be summed."""
    outcomes = [case.quantity for case in cases.each]
    if not all(x.is_data and is_truth(x) for x in outcomes):
        return False
    varies = any(x.varying for x in outcomes)
    if cases.grid.on_rows:
        return varies
    return len(set(outcomes)) > 1 and (len(outcomes) > 2 or varies)


def _probability_of_event(cases: DiscreteCases) -> Expr:
    """The cases for and against are summed apart, each on its own scale. So neither the
    probability nor its complement is lost to rounding."""
    grid = cases.grid

    def shift(side: Callable[[Expr], Expr]) -> Expr:
        logs = [select(side(case.quantity), case.weight.log, MINUS_INF) for case in cases.each]
        largest = shift_for(grid.reduce("max", logs))
        return computed_once(grid.home, largest) if grid.on_rows else largest

    shift_true = shift(lambda holds: holds)
    shift_false = shift(lambda holds: ~holds)
    shifts = grid.shared(shift_true), grid.shared(shift_false)
    true, false = [], []
    for case in cases.each:
        weight = grid.kept(case.weight.log - select(case.quantity, *shifts))
        true.append(select(case.quantity, exp(weight), ZERO))
        false.append(select(case.quantity, ZERO, exp(weight)))
    log_false = shift_false + log(grid.reduce("add", false))
    log_true = shift_true + log(grid.reduce("add", true))
    return _two_probabilities(log_false, log_true)[1]


def _normal_tails(z: Expr) -> tuple[Expr, Expr]:
    """Phi(-z) and Phi(z), for the cost of the smaller."""
    smaller = smaller_tail(z)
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


def _probability_from_sums(cases: DiscreteCases) -> Expr:
    """The same for any event, with both sums on one scale. The elements of an array can then share
    their weights in a kernel, and the odds keep their digits until a sum underflows."""
    weights = cases.probabilities()
    sides = zip(*map(_chances, cases.each))
    sums = (cases.grid.reduce("add", list(map(weigh, weights, side))) for side in sides)
    return _two_probabilities(*(select(x < MIN_NORMAL, MINUS_INF, log(x)) for x in sums))[1]


def _mixed_mean(cases: DiscreteCases, alone: bool) -> Expr:
    if not cases.each:
        return ZERO  # the evidence is impossible, which is checked apart
    if _is_event(cases):
        if alone or all(log_weight.is_data for log_weight in cases.logs):
            return _probability_of_event(cases)
        return _probability_from_sums(cases)
    mean = cases.grid.reduce("add", list(map(_share, cases.each, cases.probabilities())))
    is_continuous_event = all(is_truth(case.quantity) for case in cases.each) and any(
        among(case.posterior.unknowns, case.quantity) for case in cases.each
    )
    if is_continuous_event and mean.op not in LINKS:
        return _probability_from_sums(cases)
    return mean


def expectation(belief: Belief, quantity: Expr, alone: bool = True) -> Expr:
    """`alone` is false for an element of an array, which is asked about with the others."""
    if (probability := belief.probability_of_value(quantity)) is not None:
        return within_range(probability, quantity)
    parts = {quantity: ONE}
    is_large = size_of(belief.solver.scope([quantity])) > MAX_JOINT_SETTINGS
    if is_large and not belief.is_entangled(quantity):
        parts = terms(quantity)
    result = ZERO
    for core, scale in parts.items():
        result += weigh(scale, _mixed_mean(belief.cases(core), alone and len(parts) == 1))
    return within_range(result, quantity)


def within_range(mean: Expr, quantity: Expr) -> Expr:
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
