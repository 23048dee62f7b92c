"""Moving resampled particles apart, by sweeps of the Markov chain's own steps."""

from __future__ import annotations

import numpy as np

from ppl.inference.mcmc.nuts_move import Nuts
from ppl.inference.smc.tempered_target import TemperedSampler
from ppl.inference.workers import WORKERS, Workers
from ppl.native.library import BoundStep
from ppl.quick_dataclass import dataclass
from ppl.routines import particles
from ppl.routines.abi import Callee

MAX_SWEEPS = 12  # in a stage
MAX_CORRELATION = 0.3  # of the particles' densities with those before the sweeps, when these end
MAX_METRIC_PARTICLES = 1000  # to which the metric of NUTS is fitted
TUNING_PARTICLES = 30  # on which each worker tunes its steps
MAX_TREE_DEPTH = 6  # many particles make up for short trajectories
GRADIENT_QUANTILES = (0.01, 0.99)  # gradients are clipped to these, or a few would set the metric
TIED_DIGITS = 9  # log densities that agree to these decimals have one rank


@dataclass(frozen=True, eq=False)
class Particles:
    values: np.ndarray  # (particle, cell)
    log_prior: np.ndarray
    log_likelihood: np.ndarray  # -inf at an impossible state

    @property
    def log_posterior(self) -> np.ndarray:
        return self.log_prior + self.log_likelihood

    def take(self, rows: np.ndarray) -> Particles:
        return Particles(self.values[rows], self.log_prior[rows], self.log_likelihood[rows])

    def or_else(self, others: Particles) -> Particles:
        """Each particle if it is a possible state, and else its counterpart."""
        possible = self.log_likelihood > -np.inf
        return Particles(
            np.where(possible[:, None], self.values, others.values),
            np.where(possible, self.log_prior, others.log_prior),
            np.where(possible, self.log_likelihood, others.log_likelihood),
        )


class Rejuvenation:
    """A particle is a row of `cells`: the coordinates, then the discrete cells."""

    def __init__(self, sampler: TemperedSampler, workers: Workers) -> None:
        self.sampler = sampler
        self.workers = workers
        discrete = [random.target for random in sampler.plan.discrete]
        self.cells = np.concatenate([sampler.coordinates, *discrete])
        self.nuts = Nuts(sampler) if sampler.size else None
        self.work = 0.0  # of the sweeps so far

    def evaluated(self, values: np.ndarray) -> Particles:
        sampler = self.sampler
        sampler.set_power(0)
        log_prior = self.workers.log_densities(sampler.density, self.cells, values)
        sampler.set_power(1)
        log_posterior = self.workers.log_densities(sampler.density, self.cells, values)
        possible = np.minimum(log_prior, log_posterior) > -np.inf
        log_likelihood = np.full(len(values), -np.inf)
        log_likelihood[possible] = log_posterior[possible] - log_prior[possible]
        return Particles(values, log_prior, log_likelihood)

    def moved(self, start: Particles, power: float) -> Particles:
        """Sweep until the particles have forgotten where they were."""
        if not len(self.cells):
            return start
        current = start
        for sweep in range(MAX_SWEEPS):
            self.sampler.set_power(power)
            if self.nuts:
                self.nuts.forget()
            if sweep == 0:
                self._tune(current.values)
            swept = self.evaluated(self._sweep(current.values, adapting=False))
            current = swept.or_else(current)  # a small power hides an overflow
            correlation = max(
                _rank_correlation(start.log_prior, current.log_prior),
                _rank_correlation(start.log_likelihood, current.log_likelihood),
            )
            if correlation < MAX_CORRELATION:
                break
        return current

    def _sweep(self, values: np.ndarray, adapting: bool) -> np.ndarray:
        moves = self.sampler.moves
        sweeps: list[Callee] = []
        for worker in range(WORKERS):
            addresses = [move.handles[worker].address for move in moves]
            sequence = particles.StepSequence(steps=addresses, count=len(moves), adapting=adapting)
            sweeps.append(BoundStep(particles.in_turn, sequence))
        work = sum(move.work for move in moves)
        self.work += work * len(values)
        return self.workers.replay(sweeps, work, self.cells, values, self.cells)[1]

    def _tune(self, values: np.ndarray) -> None:
        """On copies of some particles, so that the moves that count are not adapting."""
        rng = self.sampler.chains[0].rng
        sample = values[rng.permutation(len(values))[:MAX_METRIC_PARTICLES]]
        if self.nuts:
            self._fit_metric(self.nuts, sample)
        self._sweep(sample[np.arange(WORKERS * TUNING_PARTICLES) % len(sample)], adapting=True)
        if self.nuts:
            self.nuts.settle()

    def _fit_metric(self, nuts: Nuts, sample: np.ndarray) -> None:
        sampler = self.sampler
        kernel = sampler.gradient
        _, gradients = self.workers.replay(
            kernel, kernel.work, self.cells, sample, sampler.coordinates, adjoints=True
        )
        nuts.set_metric(np.where(nuts.scale > 0, nuts.scale, 1))
        with np.errstate(all="ignore"):
            nuts.fit_draws(sample[:, : sampler.size], _without_outliers(gradients))
        nuts.restart(max_tree_depth=MAX_TREE_DEPTH)
        nuts.move.work = 2**MAX_TREE_DEPTH * nuts.leapfrog_work


def _without_outliers(gradients: np.ndarray) -> np.ndarray:
    finite = np.nan_to_num(gradients)
    low, high = np.quantile(finite, GRADIENT_QUANTILES, axis=0)
    return np.clip(finite, low, high)


def _ranks(values: np.ndarray) -> np.ndarray:
    rounded = values.round(TIED_DIGITS)
    return np.searchsorted(np.sort(rounded), rounded).astype(float)


def _rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Zero if either is constant."""
    x = _ranks(first)
    y = _ranks(second)
    return float(np.corrcoef(x, y)[0, 1]) if x.any() and y.any() else 0.0
