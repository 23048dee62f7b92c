"""Draws from the posterior that a solver claims, with their log density under it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.bind.inner.inner_integrals import InnerIntegral
from ppl.bind.inner.integrated_posteriors import InnerConjugate, InnerGaussian, as_gamma
from ppl.bind.inner.probes import Points, Probes
from ppl.bind.inner.setting_grid import SettingGrid
from ppl.bind.inner.unknowns import settings_of, size_of, values_of
from ppl.bind.inner.variable_elimination import InnerFactor, Solver
from ppl.distributions.continuous import Beta
from ppl.distributions.numeric import log_gamma_density
from ppl.ir.expr import Expr
from ppl.ir.maths import LOG_2PI

MIN_DRAW = 1e-100  # a draw is kept this far inside its support, where its square still has a log


def every_setting(probes: Probes, scope: Sequence[Expr], repeats: int = 1) -> Points:
    """For each probe and repeat, a point for each setting, in row-major order."""
    probe = np.repeat(np.arange(probes.count), repeats * size_of(scope))
    return Points(probes, probe, settings_of(scope, probes.count * repeats))


def log_product(logs: Sequence[np.ndarray]) -> np.ndarray:
    """The sum of logs, in which a zero wins over NaN."""
    log_total = np.zeros(())
    zero = np.zeros((), bool)
    for log in logs:
        log_total = log_total + log
        zero = zero | (log == -np.inf)
    return np.where(zero, -np.inf, log_total)


class InnerSampler:
    """At a `temperature` T it draws from about q^(1 / T), to reach the tails of the posterior q."""

    def __init__(self, solver: Solver, probes: Probes, temperature: float = 1.0) -> None:
        self.solver = solver
        self.probes = probes
        self.temperature = temperature
        self.rng = np.random.default_rng(0)  # its own stream, so that no run's draws move

    def draw(self, count: int) -> tuple[Points, np.ndarray]:
        """`count` points for each probe, and log q at each."""
        points = Points(self.probes, np.repeat(np.arange(self.probes.count), count), {})
        log_q = np.zeros(len(points.probe))
        for bucket in reversed(self.solver.buckets):
            log_q += self._discrete(bucket.unknowns, bucket.factors, points)
        return points, log_q + self.complete(points)

    def complete(self, points: Points) -> np.ndarray:
        """Draw the continuous unknowns given the discrete. Returns log q, or NaN if improper."""
        log_q = np.zeros(len(points.probe))
        solver = self.solver
        for group, grid in zip(solver.groups, solver.grids):
            integrals = [
                solver.integral(group, terms) for terms in solver.settled_terms(group, grid)
            ]
            points.values |= {x: np.empty(len(log_q)) for x in group.members}
            for integral, (which, own) in zip(integrals, self._by_block(grid, points)):
                if len(which):
                    log_q[which] += self._continuous(integral, own)
                    for x, column in own.values.items():
                        points.values[x][which] = column
        return log_q

    def _by_block(self, grid: SettingGrid, points: Points) -> Iterator[tuple[np.ndarray, Points]]:
        """The points that lie in each block of a grid, and the same points on its rows."""
        settings = _offsets(grid.scope, points, np.zeros_like(points.probe))
        if grid.on_rows:
            distinct, probe = np.unique(points.probe * grid.size + settings, return_inverse=True)
            probes = self.probes.within(grid.size, *np.divmod(distinct, grid.size))
            yield np.arange(len(settings)), Points(probes, probe, {})
            return
        for setting in range(grid.size):
            which = np.flatnonzero(settings == setting)
            yield which, Points(self.probes, points.probe[which], {})

    def _continuous(self, integral: InnerIntegral, points: Points) -> np.ndarray:
        log_q = np.where(points.probes.value(integral.proper)[points.probe], 0.0, np.nan)
        for block in integral.conjugates:
            log_q += self._conjugate(block, points)
        return log_q + self._gaussian(integral.gaussian, points)

    def _discrete(
        self, own: Sequence[Expr], bucket: Sequence[InnerFactor], points: Points
    ) -> np.ndarray:
        """Their law, given the unknowns that were summed out later, is their bucket's product."""
        scope = self.solver.scope([*own, *(y for factor in bucket for y in factor.scope)])
        uniform = np.zeros((self.probes.count, *(len(values_of(y)) for y in scope)))
        logs = log_product([uniform, *(self._table(factor, scope) for factor in bucket)])
        size = size_of(own)
        # A row for each probe and setting of the others, and a column for each of their own.
        axes = [1 + scope.index(x) for x in own]
        logs = np.moveaxis(logs, axes, range(-len(own), 0)).reshape(-1, size) / self.temperature
        logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
        rows = _offsets([y for y in scope if y not in set(own)], points, points.probe)
        # With row r's distribution function raised by r, one search serves every row.
        cdfs = np.minimum(np.nan_to_num(np.exp(logs)).cumsum(1), 1)
        ends = cdfs + np.arange(len(logs))[:, None]
        places = np.searchsorted(ends.ravel(), rows + self.rng.random(len(rows)), side="right")
        choices = np.clip(places - rows * size, 0, size - 1)
        for x, place in zip(own, np.unravel_index(choices, [len(values_of(x)) for x in own])):
            points.values[x] = place + float(values_of(x).start)
        return logs[rows, choices]

    def _table(self, factor: InnerFactor, scope: Sequence[Expr]) -> np.ndarray:
        """A factor's logs, with an axis for the probes and one for each unknown of the scope."""
        (logs,) = every_setting(self.probes, factor.scope).evaluate([factor.weight.log])
        return logs.reshape(-1, *(len(values_of(y)) if y in factor.scope else 1 for y in scope))

    def _log_gamma(self, shapes: np.ndarray, points: Points) -> np.ndarray:
        """The log of a Gamma(a, 1) draw, as Gamma(a + 1) U^(1 / a), which does not underflow."""
        shape = np.where(shapes > 0, shapes, 1.0)[points.probe]
        if self.temperature > 1:  # half are tempered as logs, which reaches the other tail
            as_log = self.rng.random(len(shape)) < 0.5
            shape = np.where(as_log, 0, 1 - 1 / self.temperature) + shape / self.temperature
        return np.log(self.rng.gamma(shape + 1)) - self.rng.exponential(size=len(shape)) / shape

    def _conjugate(self, block: InnerConjugate, points: Points) -> np.ndarray:
        betas = [law for law in block.laws.values() if isinstance(law, Beta)]
        if len(betas) > 1:  # the marginals of a Dirichlet
            return self._dirichlet(list(block.laws), [law.a for law in betas], points)
        if betas:  # a Beta is a Dirichlet of two
            return self._dirichlet(list(block.laws), [betas[0].a, betas[0].b], points)
        ((x, law),) = block.laws.items()
        gamma, sign = as_gamma(law)
        shape = points.probes.value(gamma.shape)
        rate = points.probes.value(gamma.rate)
        standard = np.maximum(np.exp(self._log_gamma(shape, points)), MIN_DRAW) * self.temperature
        points.values[x] = (standard / rate[points.probe]) ** sign
        # The density of log x is that of the log of the standard Gamma.
        of_log = log_gamma_density(shape[points.probe], 1.0, standard) + np.log(standard)
        return of_log - np.log(points.values[x])

    def _dirichlet(
        self, members: Sequence[Expr], parameters: Sequence[Expr], points: Points
    ) -> np.ndarray:
        alphas = np.array([points.probes.value(alpha) for alpha in parameters])
        logs = np.array([self._log_gamma(alpha, points) for alpha in alphas])
        shares = np.exp(logs - logs.max(0))
        shares = np.clip(shares / shares.sum(0), MIN_DRAW, math.nextafter(1, 0))
        if len(members) == 1:
            shares[1] = 1 - shares[0]  # as the model will round it
        points.values |= dict(zip(members, shares))
        # Gammas of one rate, given that their sum is 1.
        alphas = alphas[:, points.probe]
        n = alphas.sum(0)
        return log_gamma_density(alphas, n, shares).sum(0) - log_gamma_density(n, n, 1.0)

    def _gaussian(self, block: InnerGaussian, points: Points) -> np.ndarray:
        """By back substitution in U (x - mean) = sd z."""
        entries = [entry for row in block.factor for entry in row.values()]
        exprs = [*block.means.values(), *block.variances, *entries]
        value = dict(zip(exprs, points.evaluate(exprs)))
        log_q = np.zeros(len(points.probe))
        deviations: dict[int, np.ndarray] = {}
        for i, x in reversed(list(enumerate(block.order))):
            z = self.rng.standard_normal(len(log_q))
            variance = self.temperature * value[block.variances[i]]
            later = sum(value[entry] * deviations[j] for j, entry in block.factor[i].items())
            deviations[i] = np.sqrt(variance) * z - later
            points.values[x] = value[block.means[x]] + deviations[i]
            log_q -= 0.5 * (z * z + np.log(variance) + LOG_2PI)
        return log_q


def _offsets(scope: Sequence[Expr], points: Points, first: np.ndarray) -> np.ndarray:
    """Each point's place in a row-major table whose first axis is `first`."""
    offsets = first
    for x in scope:
        values = values_of(x)
        offsets = offsets * len(values) + (points.values[x] - values.start).astype(np.int64)
    return offsets
