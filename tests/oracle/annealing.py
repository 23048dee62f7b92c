"""Annealed importance sampling (Neal 2001), for a posterior in the prior's far tail.

Prior draws move through prior * weight^beta by Metropolis steps, as beta rises from 0 to 1. Each
rise multiplies a draw's weight by weight^rise. The draws stay independent, and their mean weight
estimates the evidence.
"""

from __future__ import annotations

import numpy as np
from scipy import stats

from .case import Case
from .evaluator import Element, Evaluation, States
from .laws import Rng, Scipy

SD_OF_A_RISE = 0.06  # in the log weights; it is small because one sweep does not mix fully
MIN_RISES, MAX_RISES = 5, 100


class _Walkers:
    def __init__(self, case: Case, size: int, rng: Rng) -> None:
        self.case, self.rng, self.start = case, rng, case.evaluate(size, {}, rng)
        self.states, self.terms = dict(self.start.states), self._terms(self.start)

    def _terms(self, scored: Evaluation) -> np.ndarray:
        """Rows: the log weight, the log density of the gaps of vectors, and each site's prior."""
        with np.errstate(all="ignore"):
            gaps = sum((marginal() for marginal in scored.gaps), np.zeros(scored.size))
            priors = [scored.priors[site] for site in self.start.priors]
            return np.array(np.broadcast_arrays(scored.log_weight - gaps, gaps, *priors))

    def step(self, beta: float, changed: States, redrawn: set[Element]) -> None:
        """A symmetric change, and fresh draws, whose priors cancel against their proposal."""
        kept = {e: x for e, x in (self.states | changed).items() if e not in redrawn}
        proposed = self.case.evaluate(self.start.size, kept, self.rng)
        terms = self._terms(proposed)
        powers = np.array([beta, 1, *(site[0] not in redrawn for site in self.start.priors)])
        with np.errstate(invalid="ignore"):
            gain = powers[powers > 0] @ (terms - self.terms)[powers > 0]
        taken = gain > -self.rng.exponential(size=len(gain))
        self.terms = np.where(taken, terms, self.terms)
        self.states = {e: np.where(taken, proposed.states[e], x) for e, x in self.states.items()}

    def sweep(self, beta: float) -> None:
        """Each site from its prior, and by a random walk if it is a real number."""
        leaves = set(self.states) - self.start.borne
        for site in (site for site in self.start.priors if site[0] not in leaves):
            self.step(beta, {}, leaves | set(site))
            law, x = self.start.laws[site[0]], self.states[site[0]]
            if isinstance(law, Scipy) and not law.discrete and law.family is not stats.vonmises:
                moved = x + stats.iqr(x) * self.rng.standard_normal(len(x))
                self.step(beta, {site[0]: moved}, leaves)


def annealed_draws(case: Case, size: int, slowness: int, rng: Rng) -> tuple[States, np.ndarray]:
    """States and their log weights."""
    walkers = _Walkers(case, size, rng)
    beta, logs = 0.0, np.where(np.isfinite(walkers.terms[0]), 0, -np.inf)
    alive = np.isfinite(logs)
    while beta < 1 and alive.any():
        own, weights = walkers.terms[0, alive], np.exp(logs[alive] - logs.max())
        sd = np.average((own - np.average(own, weights=weights)) ** 2, weights=weights) ** 0.5
        rises = np.clip(sd / SD_OF_A_RISE, MIN_RISES, MAX_RISES)
        higher = min(1, beta + 1 / (slowness * rises))
        logs[alive] += (higher - beta) * own
        walkers.sweep(beta := higher)
    return walkers.states, logs
