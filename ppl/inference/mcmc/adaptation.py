"""Tuning NUTS in windows of growing length, which end as soon as the metric has settled."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ppl.diagnostics.convergence import split_rhat
from ppl.inference.mcmc.centring import Centring
from ppl.inference.mcmc.nuts_move import Nuts
from ppl.inference.mcmc.sampler import NO_CELLS

WINDOWS = (12, 16, 24, 40, 80, 160, 320)  # sweeps of each chain; the chains pool their draws
LONG_TRAJECTORY = 150


def tune(
    nuts: Nuts, sweeps: int | None, modes: int, between: Callable[[], None], recentre: bool = True
) -> np.ndarray:
    """Run `sweeps`, or as few as will do, and return the last window's draws.

    `modes` have been found already. `between` is called before each window.
    """
    sampler, size = nuts.sampler, nuts.sampler.size
    transforms = sampler.plan.block if recentre else []
    centrings = [
        Centring(nuts, transform) for transform in transforms if transform.centring is not None
    ]
    watched = [sampler.coordinates, nuts.gradient_cells, *(c.watched for c in centrings)]
    ends = np.cumsum([len(cells) for cells in watched])[:-1]
    step, spent, points = None, 0, np.empty((0, size))
    for number, length in enumerate(WINDOWS):
        if sweeps is not None and spent + length > 0.85 * sweeps:
            break
        between()
        nuts.restart(step, deepest=min(10, 6 + number))
        draws = sampler.run(length, np.concatenate(watched), True, stage="warm-up")[
            :, length // 4 :
        ]
        step, spent = nuts.settle(), spent + length
        rough = nuts.walls > 0.1 or (number > 2 and nuts.leaps > LONG_TRAJECTORY)
        if rough and nuts.may_slice:
            nuts.add_slices()
        if modes > 1:  # draws from several modes say nothing of any one's shape
            break
        points, gradients, *rest = np.split(draws.reshape(-1, draws.shape[2]), ends, 1)
        change = nuts.fit_draws(points, gradients)
        step = step if change < 0.7 else None
        recentred = [c.retune(gradients, own) for c, own in zip(centrings, rest) if number < 4]
        if any(recentred):
            step, points = None, points[:0]
        elif sweeps is None and number >= 2 - modes and change < 0.2 and _mixed(draws[..., :size]):
            break
    nuts.restart(step)
    sampler.run(25 if sweeps is None else sweeps - spent, NO_CELLS, True, stage="warm-up")
    nuts.settle()
    if nuts.slices and nuts.leaps > LONG_TRAJECTORY:
        nuts.move.period = 8
    return points


def _mixed(draws: np.ndarray) -> bool:
    return np.nanmax(split_rhat(draws), initial=1) < 1.15 + 0.05 * math.log(draws.shape[2])
