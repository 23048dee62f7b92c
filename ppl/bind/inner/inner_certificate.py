"""Check an inner model's solution against the model as written.

If q is the posterior, log p(x, y) - log q(x) is the log evidence at every x. That is tested at a
few draws from q. Few enough discrete unknowns are not drawn but summed over, by brute force. An
answer is then compared with the same sum, or with the average over many draws from q.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from ppl.bind.inner.inner_draws import InnerSampler, log_product
from ppl.bind.inner.probes import Points, Probes
from ppl.bind.inner.unknowns import among, values_of
from ppl.bind.inner.variable_elimination import Solver, size_of
from ppl.distributions.law import Law
from ppl.ir.expr import Expr, symbol
from ppl.ir.frames import Frame
from ppl.ir.maths import constraint
from ppl.ir.walk import nodes

PROBES = 3  # rows of the caller: the first, the middle and the last
DENSITY_POINTS = 3  # for each probe
MAX_ENUMERATED = 1024  # settings of the discrete unknowns
TOLERANCE = 1e-6  # of a log density, and relative, of an exact sum
ROUNDING = 1e-13  # the relative error allowed to any one number
DRAWS = 4096  # for each probe
STANDARD_ERRORS = 7.0  # a false alarm in 10^11
UNSEEN = 16 / DRAWS  # the draws may miss a region of this probability, once in 10^7
TEMPERATURES = (2, 4, 8, 16, 32)  # of the draws that explore the tails
LEVELS = (0.1, 0.5, 0.9)  # at which a distribution function is checked


class Refuted(Exception):
    """The solution disagrees with the model."""

    def __init__(self, what: str, claimed: float, reference: float, row: int) -> None:
        super().__init__(f"{what} came to {claimed:.6g}, but the model gives {reference:.6g}")
        self.row = row


class InnerCertificate:
    """To construct it is to estimate the log evidence. Each `check_` method may raise `Refuted`."""

    def __init__(self, solver: Solver, guards: Sequence[Expr], rows: np.ndarray) -> None:
        self.solver = solver
        self.terms = [*solver.model.terms, *(constraint(~guard) for guard in guards)]
        self.continuous = solver.continuous
        self.probes = Probes(rows)
        self.sampler = InnerSampler(solver, self.probes)
        self.enumerable = size_of(solver.discrete) <= MAX_ENUMERATED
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
        settings = np.array(list(itertools.product(*map(values_of, self.solver.discrete))), float)
        columns = np.tile(settings.T, self.probes.count * repeats)
        probe = np.repeat(np.arange(self.probes.count), repeats * len(settings))
        points = Points(self.probes, probe, dict(zip(self.solver.discrete, columns)))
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
            raise Refuted(
                "the log evidence", self.evidence[probe], reference, self.probes.rows[probe]
            )

    def check_expectation(self, quantity: Expr, answer: Expr) -> None:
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
        self._compare("the expectation", claimed, reference, tolerance)

    def check_law(self, quantity: Expr, law: Law) -> None:
        """Compare the distribution function with the share of the weight, at three quantiles."""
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
        place = symbol((-math.inf, math.inf, quantity.is_integer))
        log_cdf = law.log_below(place)
        for level in LEVELS:
            quantile = values[each, order[each, np.argmax(running >= level, axis=1)]]
            claimed = np.exp(Points(self.probes, each, {place: quantile}).evaluate([log_cdf])[0])
            # Draws that round to the quantile may lie on either side of it.
            blur = 0.0 if quantity.is_integer else ROUNDING * (1 + np.abs(quantile))
            least = (weights * (values <= (quantile - blur)[:, None])).sum(1)
            most = (weights * (values <= (quantile + blur)[:, None])).sum(1)
            reference = np.clip(claimed, least, most)
            error = STANDARD_ERRORS * np.sqrt(reference * np.abs(1 - reference) / DRAWS) + UNSEEN
            tolerance = self.tolerance[:, 0] if exact else error
            self._compare("the distribution function", claimed, reference, tolerance)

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

    def _compare(
        self, what: str, claimed: np.ndarray, reference: np.ndarray, tolerance: np.ndarray | float
    ) -> None:
        """A probe at which the model is invalid, or the answer not finite, proves nothing."""
        valid = np.isfinite(self.evidence) & np.isfinite(self.estimates).all(1)
        wrong = valid & np.isfinite(claimed) & (np.abs(claimed - reference) > tolerance)
        if wrong.any():
            probe = np.argmax(wrong)
            raise Refuted(what, claimed[probe], reference[probe], self.probes.rows[probe])


def _sampling_error(values: np.ndarray) -> np.ndarray:
    return STANDARD_ERRORS * values.std(1) / math.sqrt(DRAWS)


def some_rows(caller: Frame) -> np.ndarray:
    """The first, middle and last of the rows on which the question is asked."""
    rows = np.arange(caller.count)
    if caller.taken.is_data:
        rows = np.flatnonzero(caller.taken.column(caller.count))
    if not len(rows):
        return rows
    return rows[np.linspace(0, len(rows) - 1, PROBES).astype(int)]
