"""Independence Metropolis: when a fitted Gaussian is close, one density buys nearly a fresh
draw."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppl.diagnostics.psis import pareto_smooth
from ppl.inference.mcmc.modes import Mode
from ppl.inference.mcmc.sampler import Move, Sampler
from ppl.native.library import step
from ppl.routines import independence_metropolis

WORST_K = 0.7
HARMLESS_WEIGHT = 20  # times the mean: the chain stays about as many proposals at such a point
CHEAP = 3000  # work of a proposal, below which a run's fixed costs outweigh more of them


def gaussian_of(points: np.ndarray) -> Mode | None:
    scale = points.std(0)
    if not (np.isfinite(scale).all() and scale.all()):
        return None
    variances, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(points.T)))
    if variances[0] < 1e-12:
        return None
    roots = np.sqrt(variances)
    return Mode(0.0, points.mean(0), scale[:, None] * axes * roots, (axes / roots).T / scale)


class IndependenceSampler:
    def __init__(self, sampler: Sampler, points: np.ndarray, modes: Sequence[Mode]) -> None:
        """`points` are shared with NUTS, so that neither repeats the other's last evaluation."""
        self.sampler, self.modes, size = sampler, modes, sampler.size
        masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
        heavy = 0.06 + 0.3 / size
        weights = np.outer(np.maximum(masses / masses.sum(), 0.004), [1 - heavy, heavy])
        student = math.lgamma(2 + size / 2) - size / 2 * math.log(
            2
        )  # against the Gaussian's constant
        constants = np.log(weights) + np.array([0, student]) - [[mode.log_volume] for mode in modes]
        parts = [
            part.ravel() for mode in modes for part in (mode.centre, mode.factor, mode.inverse)
        ]
        mixture, self.tuning = (
            np.concatenate([weights.ravel(), constants.ravel(), *parts]),
            np.zeros(
                (
                    len(points),
                    independence_metropolis.WEIGHTS + independence_metropolis.KEPT_WEIGHTS,
                )
            ),
        )
        arguments = (sampler.value, sampler.first, size)
        handles = [
            step(
                independence_metropolis.jump,
                *arguments,
                point,
                sampler.plan.alone,
                tuning,
                np.zeros(size),
                mixture,
                len(modes),
                int(sampler.stats[0]),
            )
            for point, tuning in zip(points, self.tuning)
        ]
        self.work = sampler.value.work + 100 + size * (10 + size * 0.3 * (1 + len(modes)))
        self.move = Move(handles, self.work)
        self.tuning[:, independence_metropolis.TRIES] = 1

    def repeat_for(self, rate: float) -> None:
        """Propose often enough in a sweep that the chain seldom stays where it is."""
        stay = 0.05 if self.work < CHEAP else 0.3
        tries = min(8, math.ceil(math.log(stay) / math.log(np.clip(1 - rate, 1e-3, 0.99))))
        self.tuning[:, independence_metropolis.TRIES], self.move.work = tries, tries * self.work

    @property
    def miss_a_tail(self) -> bool:
        """Whether the latest proposals' weights have a heavy tail (Vehtari and others 2024).

        The chain then enters that tail too seldom to show it, and sticks when it does.
        """
        count = int(
            min(
                self.tuning[:, independence_metropolis.PROPOSED].min(),
                independence_metropolis.KEPT_WEIGHTS,
            )
        )
        logs = self.tuning[:, independence_metropolis.WEIGHTS :][:, :count].ravel()
        largest = 1 / np.exp(logs - logs.max()).mean()
        return bool(largest > HARMLESS_WEIGHT and pareto_smooth(logs)[1] > WORST_K)

    def trial(self, count: int) -> tuple[float, np.ndarray]:
        """Run on its own: the mean chance of acceptance, and the draws."""
        sampler, self.tuning[:, independence_metropolis.PROPOSED :] = self.sampler, 0
        usual, sampler.block_moves = sampler.block_moves, [self.move]
        draws = sampler.run(count, sampler.coordinates, adapting=False)
        sampler.block_moves = usual
        moved, proposed = (
            self.tuning[:, column].sum()
            for column in (independence_metropolis.MOVED, independence_metropolis.PROPOSED)
        )
        return float(moved / proposed), draws.reshape(-1, sampler.size)


def best_jumps(
    sampler: Sampler, points: np.ndarray, modes: Sequence[Mode]
) -> tuple[IndependenceSampler, float]:
    """Jumps from the modes or, if the posterior is skewed, from its moments; and their
    acceptance."""
    jumps = IndependenceSampler(sampler, points, modes)
    cheap = jumps.work < CHEAP
    rate, draws = jumps.trial(150 if cheap else 24)
    if len(modes) > 1 or sampler.size > 12 or not 0.25 < rate < (0.9 if cheap else 0.75):
        return jumps, rate
    if not cheap:
        draws = np.concatenate([draws, jumps.trial(12 * sampler.size + 30)[1]])
    if (fitted := gaussian_of(draws)) is not None:
        rival = IndependenceSampler(sampler, points, [fitted])
        other = rival.trial(60 if cheap else 24)[0]
        if other > rate - 0.12:  # it covers more of the tails, which is worth a little
            return rival, other
    return jumps, rate
