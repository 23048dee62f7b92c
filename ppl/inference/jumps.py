"""Independence Metropolis: when a fitted Gaussian is close, one density buys nearly a fresh draw."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppl.inference.machine import Machine, Move
from ppl.inference.modes import Mode
from ppl.native.library import step
from ppl.routines import jumping


def gaussian_of(points: np.ndarray) -> Mode | None:
    scale = points.std(0)
    if not (np.isfinite(scale).all() and scale.all()):
        return None
    variances, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(points.T)))
    if variances[0] < 1e-12:
        return None
    roots = np.sqrt(variances)
    return Mode(0.0, points.mean(0), scale[:, None] * axes * roots, (axes / roots).T / scale)


class Jumps:
    def __init__(self, machine: Machine, points: np.ndarray, modes: Sequence[Mode]) -> None:
        """`points` are shared with NUTS, so that neither repeats the other's last evaluation."""
        self.machine, self.modes, size = machine, modes, machine.size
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
            np.zeros((len(points), 3)),
        )
        arguments = (machine.value, machine.first, size)
        handles = [
            step(
                jumping.jump,
                *arguments,
                point,
                True,
                tuning,
                np.zeros(size),
                mixture,
                len(modes),
                int(machine.stats[0]),
            )
            for point, tuning in zip(points, self.tuning)
        ]
        self.work = machine.value.work + 100 + size * (10 + size * 0.3 * (1 + len(modes)))
        self.move = Move(handles, self.work)
        self.set_tries(1)

    def set_tries(self, tries: int) -> None:
        self.tuning[:, jumping.TRIES], self.move.work = tries, tries * self.work

    def trial(self, count: int) -> tuple[float, np.ndarray]:
        """Run on its own: the mean chance of acceptance, and the draws."""
        machine, self.tuning[:, jumping.PROPOSED :] = self.machine, 0
        usual, machine.block_moves = machine.block_moves, [self.move]
        draws = machine.run(count, machine.coordinates, adapting=False)
        machine.block_moves = usual
        moved, proposed = (
            self.tuning[:, column].sum() for column in (jumping.MOVED, jumping.PROPOSED)
        )
        return float(moved / proposed), draws.reshape(-1, machine.size)
