"""NUTS on the continuous block, and the fitting of its metric and step."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ppl.inference.mcmc.modes import Mode
from ppl.inference.mcmc.sampler import STATS, Move, Sampler
from ppl.native.kernel import Kernel
from ppl.native.library import step
from ppl.routines import nuts as h
from ppl.routines import single_site

MAX_RANK = 64
MAX_SLICED_DIMENSIONS = 50
DEEPEST_BETWEEN_REGIONS = 6


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-14) ** exponent) @ vectors.T


def fit_metric(
    points: np.ndarray, gradients: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scales, and the variances and axes of what correlation remains.

    For a Gaussian, Cov(gradient) is the inverse of Cov(point) in any sample, however short. So the
    metric is the geometric mean of the one and the other's inverse (Seyboldt, Carlson & Carpenter).
    """
    # A gradient can overflow where the density does not, as that of exp(-exp(x)) does.
    finite = (abs(gradients) < 1e150).all(1)
    if finite.sum() > 1:
        points, gradients = points[finite], gradients[finite]
    with np.errstate(all="ignore"):
        x, g = points - points.mean(0), gradients - gradients.mean(0)
        # A gradient that never varies (a flat or exponential density) says nothing about the scale.
        scale = np.minimum(
            np.sqrt(x.std(0) / g.std(0)), 3 * x.std(0) + 3 / np.sqrt((gradients**2).mean(0))
        )
        scale = np.where(g.std(0) > 0, scale, x.std(0))
    usable, size = np.isfinite(scale) & (scale > 0) & np.isfinite(g).all(0), x.shape[1]
    if not usable.all():
        return np.where(usable, scale, np.nan), np.empty(0), np.empty((0, size))
    rows = slice(None, None, 1 + len(x) // (1000 if size < 300 else 150))
    x, g = x[rows] / scale, g[rows] * scale
    basis = np.linalg.qr(np.concatenate([x, g]).T)[0] if size > 2 * len(x) else np.eye(size)
    ridge = np.eye(basis.shape[1]) * (1e-6 if len(x) > 2 * size else 0.02)
    spread, pull = ((a @ basis).T @ (a @ basis) / len(a) + ridge for a in (x, g))
    root, inverse_root = _power(pull, 0.5), _power(pull, -0.5)
    variances, axes = np.linalg.eigh(
        inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root
    )
    noise = 1.15 + 2.5 * np.sqrt(min(size / len(x), 1))
    keep = abs(np.log(np.maximum(variances, 1e-12))) > np.log(noise)
    return scale, np.maximum(variances[keep], 1e-12), (basis @ axes[:, keep]).T


class Nuts:
    def __init__(self, sampler: Sampler) -> None:
        self.sampler, size, chains = sampler, sampler.size, len(sampler.chains)
        self.room = size if size <= 128 else MAX_RANK
        self.metric = np.zeros(size * (2 + self.room))
        self.tuning = np.zeros((chains, h.TUNING_SIZE))
        self.points = np.full((chains, 2 + 2 * size), np.nan)
        roles = {table.origin.role for table in sampler.plan.written.terms}
        self.tuning[:, h.WALLED] = bool(roles & {"guard", "condition"})
        self.tuning[:, h.TARGET], self.tuning[:, h.DEEPEST], self.points[:, 1] = 0.8, 10, 0
        self.move = self._move(h.nuts, sampler.gradient, 4)
        self.deepest = 10  # of a tree
        self.careful = False  # has a run diverged?
        self.slices: Move | None = None
        self.rank, self.leaps, self.walls = 0, 4.0, 0.0
        sampler.block_moves.append(self.move)

    def _move(self, routine: Callable[..., float], kernel: Kernel, calls: float) -> Move:
        sampler = self.sampler
        handles = [
            step(
                routine,
                kernel,
                sampler.first,
                sampler.size,
                point,
                sampler.plan.alone,
                tuning,
                np.zeros(h.WORK_VECTORS * sampler.size + 4),
                self.metric,
                0,
                int(sampler.stats[0]),
            )
            for point, tuning in zip(self.points, self.tuning)
        ]
        return Move(handles, calls * sampler.gradient.work)

    def twin(self, deepest: int) -> Nuts:
        """Another, with this metric and a step of its own."""
        other = Nuts(self.sampler)
        other.metric[:], other.rank, other.deepest = self.metric, self.rank, deepest
        other.move.work = min(self.leaps, 2**deepest) * self.leap_work
        for handle in other.move.handles:
            handle.words[h.RANK] = self.rank
        return other

    @property
    def step(self) -> float:
        return float(self.tuning[0, h.STEP])

    @property
    def scale(self) -> np.ndarray:
        return self.metric[: self.sampler.size]

    @property
    def leap_work(self) -> float:
        return (
            self.sampler.gradient.work
            + 60
            + self.sampler.size * (1.5 + 0.4 * self.rank)
            + 15 * self.rank
        )

    def set_metric(
        self, scale: np.ndarray, variances: np.ndarray | None = None, axes: np.ndarray | None = None
    ) -> None:
        size = self.sampler.size
        self.scale[:], self.rank = scale, 0
        if variances is not None and axes is not None:
            strongest = np.argsort(-abs(np.log(variances)), kind="stable")[: self.room]
            self.rank = len(strongest)
            self.metric[size : size + self.rank] = np.sqrt(variances[strongest]) - 1
            self.metric[2 * size : (2 + self.rank) * size] = axes[strongest].ravel()
        for handle in (*self.move.handles, *(self.slices.handles if self.slices else ())):
            handle.words[h.RANK] = self.rank

    def fit_mode(self, mode: Mode) -> None:
        scale = mode.scale
        axes, roots, _ = np.linalg.svd(mode.factor / scale[:, None])
        keep = abs(np.log(roots)) > 0.08
        self.set_metric(scale, roots[keep] ** 2, axes.T[keep])

    def allow_for(self, scales: Sequence[np.ndarray]) -> None:
        """One metric must serve several regions, and steps that suit a wide one diverge in a
        narrow one. Paths are then kept short, since other moves cross the wide ones."""
        narrowest = np.min(scales, 0)
        if (narrowest > 0).all() and (3 * narrowest < self.scale).any():
            self.set_metric(np.minimum(narrowest, self.scale))
        if (10 * narrowest < np.max(scales, 0)).any():
            self.deepest = DEEPEST_BETWEEN_REGIONS

    def fit_draws(self, points: np.ndarray, gradients: np.ndarray) -> float:
        """Returns how far the scales moved, as a root mean square of logs."""
        scale, variances, axes = fit_metric(points, gradients)
        scale = np.where(np.isnan(scale), 0.1 * self.scale, scale)
        change = np.log(scale / self.scale)
        self.set_metric(scale, variances, axes)
        return float(np.sqrt(np.mean(change**2)))

    def restart(self, size: float | None = None, deepest: int = 10) -> None:
        size = size or 0.9 * self.sampler.size**-0.25
        self.tuning[:, h.ROUNDS :], self.tuning[:, h.DEEPEST] = 0, min(deepest, self.deepest)
        self.tuning[:, h.STEP], self.tuning[:, h.ANCHOR] = size, np.log(size)

    def settle(self) -> float:
        """End a spell of adaptation: all chains take the mean of their steps, which is returned."""
        uses = self.tuning[:, h.USES].sum()
        if uses:
            self.tuning[:, h.STEP] = np.exp(np.median(self.tuning[:, h.AVERAGE]))
            self.leaps, self.walls = (
                self.tuning[:, h.LEAPS].sum() / uses,
                self.tuning[:, h.WALLS].sum() / uses,
            )
        self.move.work = self.leaps * self.leap_work
        return self.step

    def take_more_care(self) -> None:
        self.careful = True
        self.tuning[:, h.TARGET] += 0.75 * (1 - self.tuning[:, h.TARGET])

    def forget(self) -> None:
        """The coordinates have changed their meaning, so no remembered density holds."""
        self.points[:, 2:] = np.nan

    @property
    def may_slice(self) -> bool:
        return self.sampler.size <= MAX_SLICED_DIMENSIONS

    def add_slices(self) -> None:
        sampler = self.sampler
        if self.slices is not None:
            return
        self.slices = self._move(single_site.slice_block, sampler.value, 3 * sampler.size)
        for handle in self.slices.handles:
            handle.words[h.RANK] = self.rank
        sampler.block_moves.insert(0, self.slices)

    @property
    def gradient_cells(self) -> np.ndarray:
        return self.sampler.stats[len(STATS) :]
