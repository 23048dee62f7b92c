"""Jumps: independence Metropolis on the continuous block, from Gaussians fitted to its modes.

When they fit well, one density buys nearly a fresh draw.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppl.diagnostics.psis import pareto_smooth
from ppl.inference.mcmc.gibbs_moves import Move
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.optimise.modes import Mode
from ppl.native.library import BoundStep
from ppl.routines.continuous_block import ContinuousBlock
from ppl.routines.independence_metropolis import (
    DEGREES_OF_FREEDOM,
    KEPT_WEIGHTS,
    JumpClosure,
    ProposalMixture,
    jump,
)

MAX_PARETO_K = 0.7  # past it, importance weights are unreliable (Vehtari and others 2024)
MAX_HARMLESS_WEIGHT = 20  # times the mean: the chain stays about as many proposals at such a point
MAX_CHEAP_WORK = 3000  # of a proposal; below it, a run's fixed costs outweigh more of them
MIN_MODE_SHARE = 0.004  # of the proposals, since a mode's estimated mass may be far too low
MAX_TRIES = 8  # proposals in a sweep
# The chance that a sweep rejects all its proposals. Costly ones are not worth repeating as often.
CHEAP_CHANCE_TO_STAY, COSTLY_CHANCE_TO_STAY = 0.05, 0.3
REJECTION_RANGE = (1e-3, 0.99)  # keeps its log finite and not zero
# The Student t makes a + b / dimensions of the proposals; in more, fewer of them are accepted.
STUDENT_SHARE, STUDENT_SHARE_IF_FEW = 0.06, 0.3
MIN_CORRELATION_EIGENVALUE = 1e-12  # below it, draws lie in a subspace
CHEAP_TRIAL, CHEAP_RETRIAL, COSTLY_TRIAL = 150, 60, 24  # sweeps
MAX_REFITTED_DIMENSIONS = 12  # in more, a trial has too few draws for a covariance
MIN_ACCEPTANCE_TO_REFIT = 0.25  # below it, a trial has too few distinct draws
CHEAP_GOOD_ENOUGH, COSTLY_GOOD_ENOUGH = 0.9, 0.75  # above it, a refit would not repay its trial
FITTING_SWEEPS, FITTING_SWEEPS_PER_DIMENSION = 30, 12  # give draws enough for a covariance
REFIT_ALLOWANCE = 0.12  # of acceptance, which the better cover of the tails is worth


def gaussian_of(points: np.ndarray) -> Mode | None:
    """With the draws' mean and covariance; None if that is singular."""
    with np.errstate(all="ignore"):  # a chain may have run off to infinity
        scale = points.std(0)
    if not (np.isfinite(scale).all() and scale.all()):
        return None
    variances, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(points.T)))
    if variances[0] < MIN_CORRELATION_EIGENVALUE:
        return None
    roots = np.sqrt(variances)
    return Mode(0.0, points.mean(0), scale[:, None] * axes * roots, (axes / roots).T / scale)


def _mixture(modes: Sequence[Mode], size: int) -> ProposalMixture:
    masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
    shares = np.maximum(masses / masses.sum(), MIN_MODE_SHARE)
    student_share = STUDENT_SHARE + STUDENT_SHARE_IF_FEW / size
    weights = np.outer(shares, [1 - student_share, student_share])
    # The log of the t's normalising constant over the Gaussian's.
    half = DEGREES_OF_FREEDOM / 2
    student = math.lgamma(half + size / 2) - math.lgamma(half) - size / 2 * math.log(half)
    log_volumes = np.array([mode.log_volume for mode in modes])
    return ProposalMixture(
        size=size,
        modes=len(modes),
        weights=weights,
        log_constants=np.log(weights) + np.array([0, student]) - log_volumes[:, None],
        centres=[mode.centre for mode in modes],
        factors=[mode.factor for mode in modes],
        inverse_factors=[mode.inverse for mode in modes],
    )


class IndependenceSampler:
    def __init__(
        self, sampler: Sampler, blocks: Sequence[ContinuousBlock], modes: Sequence[Mode]
    ) -> None:
        """`blocks` may be those of NUTS, so that neither repeats the other's last evaluation."""
        self.sampler = sampler
        self.modes = modes
        size = sampler.size
        mixture = _mixture(modes, size)
        self._closures = [
            JumpClosure(
                density=sampler.value,
                block=block,
                mixture=mixture,
                scratch=np.zeros(size),
                log_weights=np.zeros(KEPT_WEIGHTS),
            )
            for block in blocks
        ]
        # Of one proposal: the density, the variates, and the products with each factor.
        self.work = sampler.value.work + 100 + size * (10 + size * 0.3 * (1 + len(modes)))
        self.is_cheap = self.work < MAX_CHEAP_WORK
        self.move = Move([BoundStep(jump, closure) for closure in self._closures], self.work)

    def repeat_for(self, acceptance: float) -> None:
        """Propose often enough in a sweep that the chain seldom stays where it is."""
        chance_to_stay = CHEAP_CHANCE_TO_STAY if self.is_cheap else COSTLY_CHANCE_TO_STAY
        rejection = np.clip(1 - acceptance, *REJECTION_RANGE)
        tries = min(MAX_TRIES, math.ceil(math.log(chance_to_stay) / math.log(rejection)))
        for closure in self._closures:
            closure.tries = tries
        self.move.work = tries * self.work

    @property
    def miss_a_tail(self) -> bool:
        """Whether the latest proposals' weights have a heavy tail (Vehtari and others 2024).

        The chain then enters that tail too seldom to show it, and sticks when it does.
        """
        count = min(KEPT_WEIGHTS, *(closure.proposals for closure in self._closures))
        log_weights = np.concatenate([closure.log_weights[:count] for closure in self._closures])
        largest = 1 / np.exp(log_weights - log_weights.max()).mean()
        return bool(largest > MAX_HARMLESS_WEIGHT and pareto_smooth(log_weights)[1] > MAX_PARETO_K)

    def trial(self, sweeps: int) -> tuple[float, np.ndarray]:
        """Run in the place of NUTS: the mean chance of acceptance, and the draws."""
        sampler = self.sampler
        for closure in self._closures:
            closure.proposals = 0
            closure.accept_sum = 0.0
        with sampler.using([self.move], sampler.hops):
            draws = sampler.run(sweeps, sampler.coordinates, adapting=False)
        accept_sum = np.sum([closure.accept_sum for closure in self._closures])
        proposals = sum(closure.proposals for closure in self._closures)
        return float(accept_sum / proposals), draws.reshape(-1, sampler.size)


def best_jumps(
    sampler: Sampler, blocks: Sequence[ContinuousBlock], modes: Sequence[Mode]
) -> tuple[IndependenceSampler, float]:
    """Jumps from the modes or, if the posterior is skewed, from its moments; and their acceptance
    in a trial. Costly jumps get shorter trials."""
    jumps = IndependenceSampler(sampler, blocks, modes)
    cheap = jumps.is_cheap
    acceptance, draws = jumps.trial(CHEAP_TRIAL if cheap else COSTLY_TRIAL)
    good_enough = CHEAP_GOOD_ENOUGH if cheap else COSTLY_GOOD_ENOUGH
    may_refit = len(modes) == 1 and sampler.size <= MAX_REFITTED_DIMENSIONS
    if not (may_refit and MIN_ACCEPTANCE_TO_REFIT < acceptance < good_enough):
        return jumps, acceptance
    if not cheap:  # that trial was too short to fit to
        sweeps = FITTING_SWEEPS + FITTING_SWEEPS_PER_DIMENSION * sampler.size
        draws = np.concatenate([draws, jumps.trial(sweeps)[1]])
    fitted = gaussian_of(draws)
    if fitted is None:
        return jumps, acceptance
    refitted = IndependenceSampler(sampler, blocks, [fitted])
    refitted_acceptance, _ = refitted.trial(CHEAP_RETRIAL if cheap else COSTLY_TRIAL)
    if refitted_acceptance > acceptance - REFIT_ALLOWANCE:
        return refitted, refitted_acceptance
    return jumps, acceptance
