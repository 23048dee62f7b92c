"""Closed forms for continuous variables: Gaussian blocks, conjugate pairs, and the two together.

The evidence comes from Bayes' rule at one point: p(y) = p(x, y) / p(x | y).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.distributions.conjugacy import BETA, DIRICHLET, NORMAL, Statistic
from ppl.distributions.numeric import (
    ExponentialFamilyLaw,
    LawTable,
    NumericBeta,
    NumericGamma,
    NumericInverseGamma,
    NumericStudentT,
)
from ppl.inference.exact.estimands import Question, refusal
from ppl.inference.exact.gaussian_block import GaussianBlock
from ppl.inference.exact.gaussian_scales import precision_powers, scale_cells
from ppl.inference.exact.marginals import Marginal, Mixture
from ppl.inference.zero_density import undetermined
from ppl.ir.expr import Expr, data
from ppl.ir.interpreter import evaluate, interpret
from ppl.ir.statements import Random, reads_any
from ppl.ir.walk import substitute
from ppl.native.library import Chain
from ppl.passes.finite_domains import value_range
from ppl.passes.full_conditionals import FullConditional, NotConjugate, conditional, statistics
from ppl.passes.gaussian_terms import Linear, gaussian_terms, linear_in
from ppl.passes.joint import Joint
from ppl.plan import steps
from ppl.plan.steps import PlanStep

MAX_PREDICTED_VALUES = 5000  # of one count; each takes a pass over its density
MAX_OMITTED_MASS = 1e-13  # in the tail of a predicted count: about the rounding of the masses' sum


class _Comparison(NamedTuple):
    """`difference < 0`, or `<= 0` unless strict, or the negation of either."""

    difference: Expr
    strict: bool
    negated: bool


def _as_comparison(expr: Expr) -> _Comparison | None:
    negated = expr.op == "not"
    test = expr.args[0] if negated else expr
    if test.op not in ("lt", "le"):
        return None
    return _Comparison(test.args[0] - test.args[1], test.op == "lt", negated)


def _linear_part(question: Question) -> Expr:
    """The quantity, or the difference that it compares with zero."""
    comparison = _as_comparison(question.table.expr)
    return question.table.expr if comparison is None else comparison.difference


class ClosedForms:
    """The posterior of a joint whose terms read its continuous cells directly.

    The chain's state holds a central point x. `shares` holds each cell's part of -log p(x | y)
    there, or +inf where there is no posterior.
    """

    def __init__(
        self,
        joint: Joint,
        questions: Sequence[Question],
        seed: np.random.SeedSequence,
        off: frozenset[str],
    ) -> None:
        self.joint = joint
        self.cells = np.flatnonzero(joint.mask(joint.randoms))
        self.latent = joint.mask(joint.randoms) | joint.states
        size = len(self.latent)
        gaussians, squares, _ = gaussian_terms(
            joint, joint.cells.mask(), shorten=False, keep_parents=False
        )
        if joint.equations and not any(square.states is not None for square in squares):
            raise refusal(joint.equations[0].origin.name)
        self.gaussian = joint.mask(gaussians) | joint.states
        self.conditionals = [self._conditional(r) for r in joint.randoms if r not in gaussians]
        self.powers = precision_powers(self.conditionals, size)
        try:
            self.scale_of = scale_cells(squares, self.latent, self.powers)
        except NotConjugate:
            raise refusal(self.conditionals[0].random.origin.name) from None
        asked = self._gaussian_combinations(questions)
        self.block = GaussianBlock(joint, gaussians, squares, asked, off) if gaussians else None

        self.chain = Chain(joint.cells.state(), seed)
        self.shares = np.zeros(size)
        self.laws = LawTable(size)  # of the conjugate cells
        self.chain.state[np.flatnonzero(self.latent)] = 1.0
        self._solve_gaussians()  # their means are the same at any value of their scales
        self.posteriors = [self._solve_conjugate(c) for c in self.conditionals]
        if self.scale_of.any():
            self._solve_gaussians()  # but their densities are not

    def _conditional(self, random: Random) -> FullConditional:
        """The variable's conditional, which may read Gaussians but no other unknown."""
        given_others = conditional(self.joint, random)
        if given_others is None or given_others.family is NORMAL:
            raise refusal(random.origin.name)
        if reads_any(self.latent & ~self.gaussian, *(table.expr for table in given_others.sums)):
            raise refusal(random.origin.name)
        return given_others

    def _gaussian_combinations(self, questions: Sequence[Question]) -> list[Linear]:
        """The linear combinations of Gaussians whose variances the questions will need."""
        combinations = []
        for question in questions:
            linear = self._linear(question) if question.leaf is None else None
            if linear is None:
                continue
            if any(self.gaussian[cells].any() for cells, _ in linear.parts.values()):
                parts = {
                    core: (cells, weights * self.gaussian[cells])
                    for core, (cells, weights) in linear.parts.items()
                }
                combinations.append(Linear(linear.count, linear.offset, parts))
        return combinations

    def _solve_gaussians(self) -> None:
        if self.block is not None:
            self.shares[self.block.cells] = self.block.solve(self.chain)

    def _solve_conjugate(self, conditional: FullConditional) -> ExponentialFamilyLaw:
        random, family, state = conditional.random, conditional.family, self.chain.state
        cells = random.target
        interpret(conditional.sums, state)
        coefficients = [evaluate(c, state, random.count).copy() for c in conditional.coefficients]
        # Each Gaussian that is integrated out takes back half a power of its precision.
        scaled = np.bincount(self.scale_of[self.cells], minlength=len(self.latent))[cells]
        if scaled.any():
            coefficients[family.statistics.index(Statistic.LOG)] -= self.powers[cells] * scaled / 2
        posterior = family.posterior(coefficients, random.width)
        assert isinstance(posterior, ExponentialFamilyLaw)
        proper = posterior.is_proper()
        posterior = posterior.only_where(proper)
        state[cells] = posterior.central_point()
        self.shares[cells] = np.where(proper, -family.log_density(posterior, state[cells]), np.inf)
        self.laws.put(cells, posterior)
        return posterior

    def undetermined(self, improper: np.ndarray) -> Exception:
        """What to raise for a mask of cells that have no posterior."""
        if self.block is not None and improper[self.block.cells].any():
            return self.block.singular()
        return undetermined(next(r for r in self.joint.randoms if improper[r.target].any()))

    def steps(self, names: steps.Namer) -> Iterator[PlanStep]:
        for conjugate in self.conditionals:
            family = conjugate.family
            variables = names(conjugate.random.target)
            yield steps.ExactConjugate(variables, family.name, " and ".join(family.statistics))
        if self.block is not None:
            kind = steps.KalmanSmoother if self.block.is_a_chain else steps.ExactGaussian
            yield kind(names(self.block.layout.order), self.block.integrated.factorisation)

    # Marginals

    def marginal(self, question: Question) -> Mixture:
        if question.leaf is not None:
            return self._predictive(question, question.leaf)
        expr, name, count = question.table.expr, question.table.origin.name, question.count
        if not reads_any(self.latent, expr):
            return [(np.ones(count), self._of_known(question))]
        linear = self._linear(question)
        marginal = None if linear is None else self._of_linear(linear)
        if marginal is None:
            raise refusal(name)
        marginal = self._from_nearer_end(marginal, _linear_part(question))
        comparison = _as_comparison(expr)
        if comparison is None:
            return [(np.ones(count), marginal)]
        holds, fails = marginal.cdf(0.0, comparison.strict), marginal.sf(0.0, comparison.strict)
        if comparison.negated:
            holds, fails = fails, holds
        return [(fails, Marginal.point(np.zeros(count))), (holds, Marginal.point(np.ones(count)))]

    def _from_nearer_end(self, marginal: Marginal, value: Expr) -> Marginal:
        """A linear function of a Beta p, as one of 1 - p on the rows where it is smaller at p = 1.

        A Beta may hold much of its mass nearer to 1 than any double, and only 1 - p can show that.
        """
        law = marginal.law
        if not isinstance(law, NumericBeta):
            return marginal
        state = self.chain.state.copy()
        state[np.flatnonzero(self.latent)] = 1.0
        at_one = evaluate(value, state, len(marginal.shift))
        turned = (abs(at_one) < abs(marginal.shift)) & (law.b > 0)
        return Marginal(
            NumericBeta(np.where(turned, law.b, law.a), np.where(turned, law.a, law.b)),
            np.where(turned, at_one, marginal.shift),
            np.where(turned, -marginal.scale, marginal.scale),
        )

    def _of_known(self, question: Question) -> Marginal:
        state, count = self.chain.state, question.count
        values = evaluate(question.table.expr, state, count)
        if question.noise_variance is None:
            return Marginal.point(values)
        return Marginal.normal(values, np.sqrt(evaluate(question.noise_variance, state, count)))

    def _linear(self, question: Question) -> Linear | None:
        """None unless it is linear in the unknowns, with weights that are data."""
        linear = linear_in(_linear_part(question), question.count, self.latent, self.latent)
        if linear is None or not all(core.is_data for core in linear.parts):
            return None
        return linear

    def _of_linear(self, linear: Linear) -> Marginal | None:
        """Each row must combine Gaussians of one scale, or read one conjugate cell."""
        state = self.chain.state
        offset = evaluate(linear.offset, state, linear.count)
        if not linear.parts:
            return Marginal.point(offset)
        ((cells, weights),) = linear.parts.values()
        used = weights != 0
        if self.block is not None and self.gaussian[cells[used]].all():
            mean = offset + (weights * state[cells]).sum(0)
            sd = np.sqrt(self.block.variances(linear, self.chain))
            scales = np.where(used, self.scale_of[cells], 0).max(0)
            if not scales.any():
                return Marginal.normal(mean, sd)
            if not scales.all() or (self.scale_of[cells] != scales)[used].any():
                return None
            law = self.laws.at(scales)
            if not isinstance(law, NumericGamma | NumericInverseGamma):
                return None
            # The state holds the precision's mean, at which the sd is the t's scale.
            return Marginal(NumericStudentT(df=2 * law.shape), mean, sd)
        read = np.where(used, cells, 0).max(0)
        if (used & (cells != read)).any():
            return None
        law = self.laws.at(np.where(read > 0, read, read.max()))  # any law serves at weight 0
        return None if law is None else Marginal(law, offset, weights.sum(0))

    def _predictive(self, question: Question, leaf: Random) -> Mixture:
        """The distribution of a discrete prediction, one value at a time."""
        low, high = value_range(leaf)
        is_unbounded = high.max() == np.inf
        parts: Mixture = []
        covered = np.zeros(leaf.count)
        for step in range(MAX_PREDICTED_VALUES):
            finished = low + step > high
            if finished.all() or (is_unbounded and covered.min() > 1 - MAX_OMITTED_MASS):
                return parts
            value = np.minimum(low + step, high)
            density = substitute(question.table.expr, {leaf.value: data(value)})
            try:
                mass = np.where(finished, 0, np.exp(self._log_predictive(density, leaf.count)))
            except NotConjugate:
                break
            parts.append((mass, Marginal.point(value)))
            covered += mass
        raise refusal(leaf.origin.name)

    def _log_predictive(self, density: Expr, count: int) -> np.ndarray:
        """log p(k | y), from the log density of k given its parent x.

        By Bayes' rule, p(k | y) = p(k | x) p(x | y) / p(x | y, k) at the state's x.
        """
        state = self.chain.state
        log_given_parent = evaluate(density, state, count).copy()
        terms = statistics(
            density, lambda x: x.op in ("cell", "gather") and reads_any(self.latent, x)
        )
        if not terms:
            return log_given_parent
        parent = terms[0].variable
        if parent.op != "cell" or any(term.variable is not parent for term in terms):
            raise NotConjugate
        cells = parent.column(count)
        families = (c.family for c in self.conditionals if np.isin(cells, c.random.target).all())
        family = next(families, None)
        if family is None or any(term.statistic not in family.statistics for term in terms):
            raise NotConjugate
        if family is DIRICHLET:
            family = BETA  # the law of one element
        before = self.laws.at(cells)
        assert isinstance(before, ExponentialFamilyLaw)
        coefficients = dict(zip(family.statistics, before.coefficients()))
        for term in terms:
            amount = evaluate(term.coefficient, state, count)
            coefficients[term.statistic] = coefficients[term.statistic] + amount
        after = family.posterior(list(coefficients.values()))
        assert isinstance(after, ExponentialFamilyLaw)
        with np.errstate(all="ignore"):
            x = state[cells]
            return log_given_parent + before.log_density(x) - after.log_density(x)

    # Draws

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of the random cells, in the order of their addresses."""
        cells = self.cells
        values = np.empty((count, len(cells)))
        for conjugate, posterior in zip(self.conditionals, self.posteriors):
            columns = np.searchsorted(cells, conjugate.random.target)
            with np.errstate(over="ignore"):
                values[:, columns] = posterior.draws(count, rng)
        if self.block is not None:
            deviations = self.block.deviations(self.chain, count) * self._sd_ratios(cells, values)
            columns = np.searchsorted(cells, self.block.cells)
            values[:, columns] = self.chain.state[self.block.cells] + deviations
        return values

    def witness(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A plausible value of each random cell, and its part of the log posterior density."""
        cells = self.cells
        values, log_densities = np.empty((2, len(cells)))
        for conjugate, posterior in zip(self.conditionals, self.posteriors):
            columns = np.searchsorted(cells, conjugate.random.target)
            # Any point serves, and shapes below one would round it onto a bound.
            with np.errstate(over="ignore"):
                values[columns] = posterior.draws(1, rng, min_shape=1.0)[0]
            log_densities[columns] = conjugate.family.log_density(posterior, values[columns])
        if self.block is not None:
            deviations, of_deviations = self.block.witness(self.chain)
            ratios = self._sd_ratios(cells, values[None])[0]
            columns = np.searchsorted(cells, self.block.cells)
            values[columns] = self.chain.state[self.block.cells] + deviations * ratios
            log_densities[columns] = of_deviations - np.log(ratios)
        return values, log_densities

    def _sd_ratios(self, cells: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each Gaussian's sd given a draw of its scale, over its sd at the central point."""
        assert self.block is not None
        scale_of = self.scale_of[self.block.cells]
        is_scaled = scale_of > 0
        scales = scale_of[is_scaled]
        relative = values[:, np.searchsorted(cells, scales)] / self.chain.state[scales]
        ratios = np.ones((len(values), len(scale_of)))
        ratios[:, is_scaled] = relative ** (-self.powers[scales] / 2)
        return ratios
