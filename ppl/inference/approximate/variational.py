"""Gaussian variational inference, by natural-gradient ascent of the ELBO.

With x = m + L z and the whitened gradient h = L' grad log p(x), the optimum has E[h] = 0 and
E[(h + z) z'] = 0 (Stein's lemma). The first gives the step for m, and the second that for L. Its
noise vanishes as p nears a Gaussian, since then h = -z.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ppl.bind.bound import Bound
from ppl.inference.answer import Answer, Settings
from ppl.inference.approximate.gaussian_fit import (
    SmoothPosterior,
    in_better_coordinates,
    smooth_plan,
)
from ppl.inference.methods import Method
from ppl.inference.optimise.modes import Mode
from ppl.plan import steps
from ppl.plan.description import steps_of
from ppl.plan.explanation import Planned
from ppl.plan.plan import Plan
from ppl.plan.steps import PlanStep

MAX_FULL_RANK = 150  # coordinates; past this they are taken to be independent
FIRST_VARIANCES = (1e-20, 1)  # the range of those that L-BFGS suggests; too narrow is the safer
RATE = 0.5  # the share of a natural-gradient step that is taken; a whole one is too noisy
WINDOW = 20  # iterations, over which progress is judged
MAX_WINDOWS = 50  # a fit that still gains after these is flagged
MIN_GAIN = 0.01  # in the ELBO, from one window to the next
AVERAGING_ITERATIONS = 60  # at a falling rate, which average the noise away

MEAN_FIELD_PAIRS = 16  # of antithetic draws in an iteration
FULL_RANK_PAIRS = 64  # and one more for each coordinate, so that they span the space
MIN_POSSIBLE_SHARE = 0.4  # of the draws; a mode on a constraint leaves a half
MAX_GRADIENT = 1e100  # a larger one would overflow when squared and summed

PROBE_SHARE = 0.5  # of the mean gradient, over which the curvature along it is measured
MAX_PROBE = 0.1  # in standard deviations
MAX_MOVE = 1  # of the centre, in standard deviations
PRECISION_CHANGES = (0.5, 4)  # the trust region of one step, as factors


def _is_full_rank(plan: Plan) -> bool:
    return len(plan.coordinates) <= MAX_FULL_RANK


def _steps(plan: Plan) -> list[PlanStep]:
    kind = "full-rank" if _is_full_rank(plan) else "mean-field"
    return steps_of(plan, lambda names: steps.VariationalApproximation(names, kind))


def explain(bound: Bound, settings: Settings) -> Planned:
    plan = smooth_plan(bound, Method.VI, settings.off)
    return Planned.of(plan, _steps(plan))


def run(bound: Bound, settings: Settings) -> Answer:
    return in_better_coordinates(partial(_fit, settings=settings), bound, Method.VI, settings.off)


def _fit(plan: Plan, settings: Settings) -> Answer:
    posterior = SmoothPosterior(plan, settings)
    modes = posterior.modes() if _is_full_rank(plan) else []
    gaussian = _first_gaussian(posterior, modes)
    best_elbo = -np.inf
    iterations = AVERAGING_ITERATIONS
    for window in range(MAX_WINDOWS):
        elbos = np.empty(WINDOW)
        for k in range(WINDOW):
            gaussian, elbos[k] = _improved(posterior, gaussian, RATE)
        iterations += WINDOW
        if settings.progress:
            settings.progress("fitting", window / MAX_WINDOWS)
        elbo = float(np.median(elbos))
        has_levelled_off = -np.inf < elbo < best_elbo + MIN_GAIN
        if has_levelled_off:
            break
        best_elbo = max(best_elbo, elbo)
    for k in range(AVERAGING_ITERATIONS):
        gaussian, _ = _improved(posterior, gaussian, RATE / (1 + RATE * k / 2))

    answer = posterior.answer(Method.VI, _steps(plan), gaussian, modes)
    answer.details["iterations"] = iterations
    if not has_levelled_off:
        answer.converged = False
        answer.warnings.append("the ELBO was still rising when the fit ended: use auto")
    return answer


def _first_gaussian(posterior: SmoothPosterior, modes: Sequence[Mode]) -> Mode:
    """The Laplace approximation if there is one, and else a narrow Gaussian at the best optimum."""
    if modes:
        return modes[0]
    optimum = posterior.optima[0]
    scales = np.sqrt(np.clip(optimum.variances, *FIRST_VARIANCES))
    factor = np.diag(scales) if _is_full_rank(posterior.plan) else scales
    return Mode(optimum.value, optimum.point, factor)


def _whitened_gradients(
    posterior: SmoothPosterior, gaussian: Mode, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log densities, which are -inf where there is no gradient, and h."""
    kernel = posterior.sampler.gradient
    cells = posterior.sampler.coordinates
    points = gaussian.centre + gaussian.offsets(z)
    log_p, gradients = posterior.workers.replay(
        kernel, kernel.work, cells, points, cells, adjoints=True
    )
    usable = (log_p > -np.inf) & (abs(gradients) < MAX_GRADIENT).all(1)
    gradients[~usable] = 0
    h = gradients * gaussian.factor if gaussian.is_diagonal else gradients @ gaussian.factor
    return np.where(usable, log_p, -np.inf), h


def _improved(posterior: SmoothPosterior, gaussian: Mode, rate: float) -> tuple[Mode, float]:
    """One step, and an estimate of the ELBO before it."""
    size = len(gaussian.centre)
    pairs = MEAN_FIELD_PAIRS if gaussian.is_diagonal else FULL_RANK_PAIRS + size
    half = posterior.rng.standard_normal((pairs, size))
    z = np.concatenate([half, -half])
    log_p, h = _whitened_gradients(posterior, gaussian, z)
    possible = log_p > -np.inf
    if possible.mean() < MIN_POSSIBLE_SHARE:
        return gaussian.with_shape(gaussian.centre, gaussian.factor / 2), -np.inf
    z = z[possible]
    h = h[possible]
    elbo = float((log_p[possible] - gaussian.log_proposal(z)).mean())
    centre = _next_centre(posterior, gaussian, z, h, rate)
    return gaussian.with_shape(centre, _next_factor(gaussian, z, h, rate)), elbo


def _next_centre(
    posterior: SmoothPosterior, gaussian: Mode, z: np.ndarray, h: np.ndarray, rate: float
) -> np.ndarray:
    """A step along E[h]. A secant gives the curvature that L does not yet account for."""
    direction = h.mean(0)
    steepest = abs(direction).max()
    if steepest == 0:
        return gaussian.centre
    probe = direction * min(PROBE_SHARE, MAX_PROBE / steepest)
    log_p_ahead, h_ahead = _whitened_gradients(posterior, gaussian, z + probe)
    fall = (h - h_ahead)[log_p_ahead > -np.inf].sum(0) @ probe / len(z)
    newton_length = (direction @ probe) / fall if fall > 0 else np.inf
    length = min(rate * min(newton_length, 1), MAX_MOVE / steepest)
    return gaussian.centre + gaussian.offsets(direction * length)


def _next_factor(gaussian: Mode, z: np.ndarray, h: np.ndarray, rate: float) -> np.ndarray:
    """The whitened precision moves from I to I - rate * E[(h + z) z'], within a trust region."""

    def rescaling(excess: np.ndarray) -> np.ndarray:
        return np.clip(1 - rate * excess, *PRECISION_CHANGES) ** -0.5

    if gaussian.is_diagonal:
        return gaussian.factor * rescaling(((h + z) * z).mean(0))
    excess = (h + z).T @ z / len(z)
    eigenvalues, axes = np.linalg.eigh((excess + excess.T) / 2)
    return gaussian.factor @ (axes * rescaling(eigenvalues)) @ axes.T
