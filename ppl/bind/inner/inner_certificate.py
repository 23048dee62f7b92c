"""Check an inner model's solution against the model as written.

If q is the posterior, log p(x, y) - log q(x) is the log evidence at every x. That is tested at a
few draws from q. Few enough discrete unknowns are not drawn but summed over, by brute force. An
answer is then compared with the same sum, or with the average over many draws from q.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ppl.bind.inner.inner_draws import InnerSampler, every_setting, log_product
from ppl.bind.inner.posterior_laws import VALUE_ROUNDING, OneValue, OverCases
from ppl.bind.inner.probes import PlausibleCells, Points, Probes, some_rows
from ppl.bind.inner.unknowns import among, size_of
from ppl.bind.inner.variable_elimination import Solver
from ppl.distributions.law import Law
from ppl.ir.expr import Expr, symbol
from ppl.ir.maths import constraint
from ppl.ir.walk import nodes, take, take_all

DENSITY_POINTS = 3  # for each probe
MAX_ENUMERATED = 20_000  # settings times terms, beside continuous unknowns
MAX_ENUMERATED_ALONE = 5_000_000  # the same, if all are discrete
TOLERANCE = 1e-6  # of a log density, and relative, of an exact sum
ROUNDING = 1e-13  # the relative error allowed to any one number
DRAWS = 4096  # for each probe
STANDARD_ERRORS = 7.0  # a false alarm in 10^11
UNSEEN = 16 / DRAWS  # the draws may miss a region of this probability, once in 10^7
TEMPERATURES = (2, 4, 8, 16, 32)  # of the draws that explore the tails
LEVELS = (0.1, 0.5, 0.9)  # at which a distribution function is checked


class Refuted(Exception):
    """The solution disagrees with the model."""

    def __init__(self, what: str, claimed: float, reference: float) -> None:
        super().__init__(f"{what} came to {claimed:.6g}, but the model gives {reference:.6g}")


@np.errstate(all="ignore")
def certify_message(solver: Solver, density: Expr, message: Expr, first_definition: int) -> None:
    """A slice's integral must be right, and the numbers that it passes on must give it back."""
    certificate = InnerCertificate(solver, first_definition, np.arange(solver.frame.count))
    certificate.check_posterior()
    claimed, reference = map(certificate.probes.value, (message, density))
    certificate.compare("a message", claimed, reference, TOLERANCE * (1 + np.abs(reference)))


class InnerCertificate:
    """To construct it is to estimate the log evidence. Each `check_` method may raise `Refuted`.

    `owner` gives the model's row for each question, and the answers are on the questions' rows.
    """

    @np.errstate(all="ignore")
    def __init__(self, solver: Solver, first_definition: int, owner: np.ndarray) -> None:
        self.solver = solver
        model = solver.model
        self.terms = [*model.terms, *(constraint(~cut.broken) for cut in model.cuts)]
        self.question = np.zeros(solver.frame.count, np.int64)  # one for each row of the model
        self.question[owner] = np.arange(len(owner))
        self.continuous = solver.continuous
        cells = PlausibleCells(solver.frame.builder, first_definition)
        self.probes = Probes(some_rows(solver.frame.count), cells)
        self.probes.hold(list(solver.held))
        self.sampler = InnerSampler(solver, self.probes)
        limit = MAX_ENUMERATED if self.continuous else MAX_ENUMERATED_ALONE
        self.enumerable = size_of(solver.discrete) * len(self.terms) <= limit
        self.evidence = self.probes.value(solver.evidence.log)

        # These have an axis for the probes, one for repeats, and one for the settings summed over.
        repeats = DENSITY_POINTS if self.continuous or not self.enumerable else 1
        if self.enumerable:
            self.points, log_q = self._enumerate(repeats)
        else:
            self.points, log_q = self.sampler.draw(repeats)
        log_p, rounding = self._log_joint(self.points)
        shape = (self.probes.count, repeats, -1)
        log_ratios = np.where(log_p == -np.inf, -np.inf, log_p - log_q).reshape(shape)
        self.estimates = np.logaddexp.reduce(log_ratios, axis=2)
        self.weights = np.exp(log_ratios - self.estimates[..., None])
        self.tolerance = TOLERANCE + self._summed(rounding)

    def _enumerate(self, repeats: int) -> tuple[Points, np.ndarray]:
        """Every discrete setting, with the continuous unknowns drawn given it."""
        points = every_setting(self.probes, self.solver.discrete, repeats)
        return points, self.sampler.complete(points)

    def _log_joint(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The log density as written, and how far rounding alone could move it."""
        # Large counts make large summands, which cancel within a term.
        outermost = nodes(self.terms, lambda x: x.op in ("add", "sub", "select"))
        parts = [arg for x in outermost if x.op in ("add", "sub") for arg in x.args]
        values = points.evaluate([*self.terms, *parts])
        logs = values[: len(self.terms)]
        rounding = np.zeros(len(points.probe))
        for value in values:
            rounding += ROUNDING * np.abs(np.nan_to_num(value, posinf=0, neginf=0))
        if self.continuous:
            # Move the unknowns in their last bits, by unequal amounts so that differences move too.
            nudged = Points(self.probes, points.probe, points.values)
            for k, x in enumerate(among(self.continuous, *self.terms)):
                nudged.values[x] = points.values[x] * (1 - ROUNDING * (1 + k % 3))
            for log, moved in zip(logs, nudged.evaluate(self.terms)):
                rounding += np.abs(moved - log)
        return log_product([np.zeros(len(points.probe)), *logs]), rounding

    def _summed(self, values: np.ndarray) -> np.ndarray:
        """The posterior mean over the settings, as [probe, repeat]."""
        products = self.weights * values.reshape(self.weights.shape)
        return np.where(self.weights > 0, products, 0.0).sum(2)

    @np.errstate(all="ignore")
    def check_posterior(self) -> None:
        """Each estimate of the log evidence must equal the solver's."""
        claimed = self.evidence[:, None]
        wrong = np.abs(self.estimates - claimed) > self.tolerance
        if self.enumerable and not self.continuous:  # then the estimate owes nothing to q
            wrong |= np.isnan(claimed) & np.isfinite(self.estimates)
        else:
            wrong &= np.isfinite(claimed)
        if wrong.any():
            probe, repeat = np.argwhere(wrong)[0]
            reference = self.estimates[probe, repeat]
            raise Refuted("the log evidence", self.evidence[probe], reference)

    @np.errstate(all="ignore")
    def check_expectation(self, quantity: Expr, answer: Expr) -> None:
        quantity, answer = take_all([quantity, answer], self.question)
        claimed = self.probes.value(answer)
        if self._is_summed(quantity):
            (values,) = self.points.evaluate([quantity])
            reference = self._summed(values)[:, 0]
            tolerance = self.tolerance[:, 0] * self._summed(np.abs(values))[:, 0] + ROUNDING
        else:
            values = self._at(self._sample, quantity)
            reference = values.mean(1)
            tolerance = _sampling_error(values) + TOLERANCE * np.abs(values).mean(1) + ROUNDING
            if (np.abs(reference - claimed) > tolerance).any():
                tolerance += self._unseen(quantity, reference)
        self.compare("the expectation", claimed, reference, tolerance)

    @np.errstate(all="ignore")
    def check_law(self, quantity: Expr, law: Law) -> None:
        if isinstance(law, OverCases):
            self._check_mixture(quantity, law.count, law.log_weight, law.part)
            return
        place = symbol()
        log_cdf = take(law.log_below(place), self.question)
        each = np.arange(self.probes.count)
        self._check_cdf(
            quantity, lambda x: np.exp(Points(self.probes, each, {place: x}).evaluate([log_cdf])[0])
        )

    @np.errstate(all="ignore")
    def check_cases(self, quantity: Expr, count: int, log_weight: Expr, value: Expr) -> None:
        self._check_mixture(quantity, count, log_weight, OneValue(value))

    def _check_mixture(self, quantity: Expr, count: int, log_weight: Expr, part: Law) -> None:
        """Each question has `count` rows of the weights and the parts."""
        probe, case = np.divmod(np.arange(self.probes.count * count), count)
        cases = self.probes.within(count, probe, case)
        cases.rows = self.question[self.probes.rows[probe]] * count + case
        weights = np.exp(cases.value(log_weight))
        place = symbol()
        log_cdf = part.log_below(place)

        def cdf(x: np.ndarray) -> np.ndarray:
            (logs,) = Points(cases, np.arange(len(probe)), {place: x[probe]}).evaluate([log_cdf])
            return np.bincount(probe, np.where(weights > 0, weights * np.exp(logs), 0))

        self._check_cdf(quantity, cdf)

    def _check_cdf(self, quantity: Expr, cdf: Callable[[np.ndarray], np.ndarray]) -> None:
        """Compare the distribution function with the share of the weight, at three quantiles."""
        quantity = take(quantity, self.question)
        exact = self._is_summed(quantity)
        if exact:
            values = self._at(self.points, quantity)
            weights = self.weights.reshape(values.shape) / self.weights.shape[1]
        else:
            values = self._at(self._sample, quantity)
            weights = np.full(values.shape, 1 / DRAWS)
        order = np.argsort(values, axis=1)
        running = np.take_along_axis(weights, order, 1).cumsum(1)
        each = np.arange(self.probes.count)
        for level in LEVELS:
            quantile = values[each, order[each, np.argmax(running >= level, axis=1)]]
            claimed = np.where(np.isfinite(quantile), cdf(quantile), np.nan)
            # Draws that round to the quantile may lie on either side of it.
            blur = 0.0 if quantity.is_integer else 2 * VALUE_ROUNDING * (1 + np.abs(quantile))
            least = (weights * (values <= (quantile - blur)[:, None])).sum(1)
            most = (weights * (values <= (quantile + blur)[:, None])).sum(1)
            reference = np.clip(claimed, least, most)
            error = STANDARD_ERRORS * np.sqrt(reference * np.abs(1 - reference) / DRAWS) + UNSEEN
            tolerance = self.tolerance[:, 0] if exact else error
            self.compare("the distribution function", claimed, reference, tolerance)

    def _is_summed(self, quantity: Expr) -> bool:
        return self.enumerable and not among(self.continuous, quantity)

    @functools.cached_property
    def _sample(self) -> Points:
        return self.sampler.draw(DRAWS)[0]

    @functools.cached_property
    def _tempered(self) -> list[Points]:
        return [InnerSampler(self.solver, self.probes, t).draw(DRAWS)[0] for t in TEMPERATURES]

    def _at(self, points: Points, quantity: Expr) -> np.ndarray:
        return points.evaluate([quantity])[0].reshape(self.probes.count, -1)

    def _unseen(self, quantity: Expr, mean: np.ndarray) -> np.ndarray:
        """What rare events and heavy tails could add to a mean, which no standard error shows.

        Draws at temperature T / 2 miss a probability of about UNSEEN^(T / 2). Draws at T show how
        large the quantity is there.
        """
        if math.isfinite(quantity.high - quantity.low):
            return np.full(self.probes.count, UNSEEN * (quantity.high - quantity.low))
        allowance = np.zeros(self.probes.count)
        for temperature, points in zip(TEMPERATURES, self._tempered):
            reach = np.abs(self._at(points, quantity) - mean[:, None]).max(1)
            allowance += UNSEEN ** (temperature / 2) * reach
        return allowance

    def compare(
        self, what: str, claimed: np.ndarray, reference: np.ndarray, tolerance: np.ndarray | float
    ) -> None:
        """A probe at which the model is invalid, or the answer not finite, proves nothing."""
        valid = np.isfinite(self.evidence) & np.isfinite(self.estimates).all(1)
        wrong = valid & np.isfinite(claimed) & (np.abs(claimed - reference) > tolerance)
        if wrong.any():
            probe = np.argmax(wrong)
            raise Refuted(what, claimed[probe], reference[probe])


def _sampling_error(values: np.ndarray) -> np.ndarray:
    return STANDARD_ERRORS * values.std(1) / math.sqrt(DRAWS)
