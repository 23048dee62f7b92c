"""Gaussian variational inference, by natural-gradient ascent of the ELBO.

With x = m + L z and the whitened gradient h = L' grad log p(x), the optimum has E[h] = 0 and
E[(h + z) z'] = 0 (Stein's lemma). The second is the step for L. Its noise vanishes as p nears a
Gaussian, since then h = -z.
"""

from __future__ import annotations

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Answer, Settings
from ppl.inference.approximate.gaussian_fit import (
    GaussianFit,
    Surface,
    in_better_coordinates,
    smooth_plan,
)
from ppl.plan import steps
from ppl.plan.description import steps_of
from ppl.plan.explanation import Planned
from ppl.plan.plan import Plan
from ppl.plan.steps import PlanStep

MAX_FULL_RANK = 150  # coordinates; past this they are taken to be independent
RATE = 0.5
WINDOW = 20  # iterations, over which progress is judged
MAX_WINDOWS = 50
AVERAGED = 60  # iterations at a falling rate, which average the noise away


def _steps(plan: Plan) -> list[PlanStep]:
    kind = "full-rank" if len(plan.coordinates) <= MAX_FULL_RANK else "mean-field"
    return steps_of(plan, lambda names: steps.VariationalApproximation(names, kind))


def explain(bound: Bound, settings: Settings) -> Planned:
    plan = smooth_plan(bound, "vi", settings.off)
    return Planned.of(plan, _steps(plan))


def run(bound: Bound, settings: Settings) -> Answer:
    return in_better_coordinates(lambda plan: _fit(plan, settings), bound, "vi", settings.off)


def _fit(plan: Plan, settings: Settings) -> Answer:
    steps, surface = _steps(plan), Surface(plan, settings)
    full, peak = surface.sampler.size <= MAX_FULL_RANK, surface.peaks[0]
    modes = surface.modes() if full else []
    scales = np.sqrt(np.clip(peak.variances, 1e-20, 1))
    gaussian = GaussianFit(peak.point, np.diag(scales) if full else scales)
    gaussian = GaussianFit(modes[0].centre, modes[0].factor) if modes else gaussian
    best, settled, iterations = -np.inf, False, AVERAGED
    for window in range(MAX_WINDOWS):
        bounds = np.empty(WINDOW)
        for k in range(WINDOW):
            gaussian, bounds[k] = _improved(surface, gaussian, RATE)
        iterations += WINDOW
        if settings.progress:
            settings.progress("fitting", window / MAX_WINDOWS)
        if settled := bool(-np.inf < np.median(bounds) < best + 0.01):
            break
        best = max(best, float(np.median(bounds)))
    for k in range(AVERAGED):
        gaussian = _improved(surface, gaussian, RATE / (1 + RATE * k / 2))[0]
    answer = surface.answer("vi", steps, gaussian, modes)
    answer.details["iterations"] = iterations
    if not settled:
        answer.converged = False
        answer.warnings.append("the ELBO was still rising when the fit ended: use auto")
    return answer


def _whitened_gradients(
    surface: Surface, gaussian: GaussianFit, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log densities, which are -inf where there is no gradient, and h."""
    kernel, cells, factor = surface.sampler.gradient, surface.sampler.coordinates, gaussian.factor
    points = gaussian.centre + gaussian.stretch(z)
    logs, slopes = surface.workers.replay(kernel, kernel.work, cells, points, cells, adjoints=True)
    valid = (logs > -np.inf) & (abs(slopes) < 1e100).all(1)
    slopes[~valid] = 0
    return np.where(valid, logs, -np.inf), slopes * factor if factor.ndim == 1 else slopes @ factor


def _improved(surface: Surface, gaussian: GaussianFit, rate: float) -> tuple[GaussianFit, float]:
    """One step, and an estimate of the ELBO before it."""
    factor, size = gaussian.factor, len(gaussian.centre)
    half = surface.sampler.chains[0].rng.standard_normal(
        (16 if factor.ndim == 1 else 64 + size, size)
    )
    z = np.concatenate([half, -half])
    logs, h = _whitened_gradients(surface, gaussian, z)
    if (valid := logs > -np.inf).mean() < 0.4:
        return GaussianFit(gaussian.centre, factor / 2), -np.inf
    z, h = z[valid], h[valid]
    elbo, pull = float((logs[valid] - gaussian.log_density(z)).mean()), h.mean(0)
    # Along the pull, a secant gives the curvature that the factor does not yet account for.
    probe = pull * min(0.5, 0.1 / (abs(pull).max() + 1e-300))
    there, ahead = _whitened_gradients(surface, gaussian, z + probe)
    fall = (h - ahead)[there > -np.inf].sum(0) @ probe / len(z)
    length = (pull @ probe) / fall if fall > 0 else np.inf
    move = pull * min(
        rate * min(length, 1 if factor.ndim == 2 else 4), 1 / (abs(pull).max() + 1e-300)
    )
    centre = gaussian.centre + gaussian.stretch(move)
    if factor.ndim == 1:
        return GaussianFit(centre, factor * _rescaling(((h + z) * z).mean(0), rate)), elbo
    excess = (h + z).T @ z / len(z)
    values, axes = np.linalg.eigh((excess + excess.T) / 2)
    return GaussianFit(centre, factor @ (axes * _rescaling(values, rate)) @ axes.T), elbo


def _rescaling(excess: np.ndarray, rate: float) -> np.ndarray:
    """The whitened precision moves from 1 to 1 - rate * excess, within a trust region."""
    return np.clip(1 - rate * excess, 0.5, 4) ** -0.5
