"""The posterior as a smooth density of coordinates, and Gaussians that stand in for it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import Error, InferenceError, UsageError
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.approximate.wide_draws import wide_draws
from ppl.inference.forward import audit
from ppl.inference.generated_quantities import default_draws
from ppl.inference.mcmc.initialise import Starter
from ppl.inference.mcmc.modes import Mode, Peak, climb_from_many, distinct_modes, weighty, widened
from ppl.inference.mcmc.relabel import labels_of
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.point_certificate import certify
from ppl.inference.smc.weights import MIN_EFFECTIVE, WORKERS, Weights, Workers
from ppl.plan.plan import Plan
from ppl.plan.planner import plan_chain, require_continuous
from ppl.plan.steps import PlanStep

MIN_CHECKED = 2000  # draws
WORST_SHIFT = 0.5  # of a mean under the weights, in standard deviations
WORST_SPREAD = 1.25  # a factor on an sd; a 90% interval then holds 81%
WORST_RIVAL = 0.02  # the share of the mass that other modes may hold
CLOSE = 0.1  # standard deviations, by which a mean or an sd may be off when k is high


def smooth_plan(bound: Bound, method: str, off: frozenset[str]) -> Plan:
    """Every discrete variable is summed out, and something continuous is left."""
    plan = plan_chain(bound, "nuts", off)
    require_continuous(plan, method, hint="auto, smc and map can serve it")
    if not len(plan.coordinates):
        message = f"{method} cannot serve this model: the evidence bears on no continuous variable"
        raise UsageError(message, hint="auto, smc and map can serve it")
    return plan


def in_better_coordinates(
    fit: Callable[[Plan], Answer], bound: Bound, method: str, off: frozenset[str]
) -> Answer:
    """Non-centred coordinates suit groups with weak data. If they fail, centred ones get a try."""
    plan = smooth_plan(bound, method, off)
    answers = [fit(plan)]
    if not answers[0].converged and any(transform.centring is not None for transform in plan.block):
        with contextlib.suppress(Error):  # a centred funnel may have no peak
            answers.append(fit(smooth_plan(bound, method, off | {"non_centre"})))
    return max(answers, key=lambda a: (a.converged, a.details.get("elbo", -math.inf)))


@dataclass(frozen=True, eq=False)
class GaussianFit:
    centre: np.ndarray
    factor: np.ndarray  # covariance = factor @ factor.T; a vector stands for a diagonal

    def stretch(self, z: np.ndarray) -> np.ndarray:
        return z * self.factor if self.factor.ndim == 1 else z @ self.factor.T

    def log_density(self, z: np.ndarray) -> np.ndarray:
        """At centre + stretch(z)."""
        factor = self.factor
        volume = np.log(factor).sum() if factor.ndim == 1 else np.linalg.slogdet(factor)[1]
        return -volume - (np.square(z).sum(1) + len(factor) * math.log(2 * math.pi)) / 2


class Surface:
    """The density, with the peaks that climbs from many starts reach, best first."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        audit(plan.bound, settings)
        self.plan, self.settings = plan, settings
        self.sampler = sampler = Sampler(plan, replace(settings, chains=WORKERS))
        self.workers, starter = Workers(sampler.chains, settings.threads), Starter(sampler)
        starter.start_all()
        self.labels = labels_of(sampler)
        rounds = int(np.clip(1e8 / sampler.gradient.work, 30, 1000))
        peaks = [peak for own in climb_from_many(sampler, starter, rounds) for peak in own]
        self.peaks = self._in_one_labelling(sorted(peaks, key=lambda peak: -peak.value))

    def _in_one_labelling(self, peaks: list[Peak]) -> list[Peak]:
        sampler, labels, chain = self.sampler, self.labels, self.sampler.chains[0]
        if labels is None:
            return peaks
        found = list[Peak]()
        for peak in peaks:
            chain.state[sampler.coordinates] = peak.point
            if not found:
                labels.set_pivot(chain)
            (labels.aligned if labels.exchangeable else labels.improve)(chain)
            value = sampler.gradient(chain)
            found.append(Peak(value, chain.state[sampler.coordinates], peak.variances))
        return sorted((p for p in found if math.isfinite(p.value)), key=lambda p: -p.value) or peaks

    def modes(self) -> list[Mode]:
        modes = distinct_modes(self.sampler, self.peaks)
        if len(modes) > 1:
            modes = [widened(self.sampler, mode) for mode in modes]
        return weighty(sorted(modes, key=lambda mode: -mode.log_mass))

    def answer(
        self, method: str, told: list[PlanStep], gaussian: GaussianFit, modes: Sequence[Mode]
    ) -> Answer:
        """Draws of the Gaussian as it is. The weights p / q only judge it."""
        sampler, workers, cells = self.sampler, self.workers, self.sampler.state_cells
        count = default_draws(self.plan.bound, replace(self.settings, chains=1), 4 * len(cells))
        checked = max(count, min(MIN_CHECKED, 10_000_000 // sampler.size))
        z = sampler.chains[0].rng.standard_normal((checked, sampler.size))
        points, kernel = gaussian.centre + gaussian.stretch(z), sampler.gradient
        logs = workers.replay(kernel, kernel.work, sampler.coordinates, points)[0]
        if not np.isfinite(proposed := gaussian.log_density(z)).all():
            message = f"{method} failed: its Gaussian spread without limit along a level ridge"
            raise InferenceError(message, hint="the posterior may be improper: use proper priors")
        if not (valid := logs > -np.inf).any():
            message = f"{method} failed: no draw of its Gaussian is a possible state"
            raise InferenceError(message, hint="auto and smc can serve this model")
        weights, kernel = Weights(logs - proposed), sampler.constrain
        kept = points[valid][:count]
        # A poor Gaussian strays where the posterior never goes, and where no rule need hold.
        certify(sampler, sampler.coordinates, points[logs >= np.median(logs[valid])])
        values = workers.replay(kernel, kernel.work, sampler.coordinates, kept, cells)[1]
        details = weights.details
        fault = weights.fault
        if weights.ess >= MIN_EFFECTIVE:
            found = self._measure(gaussian, z, logs)
            if fault and found.agree:
                fault = None
                details["note"] = (
                    "k is high but harmless, as wider draws find the same means and sds"
                )
            fault = fault or _rivalry(modes) or found.fault
        answer = Answer(
            method,
            told,
            Draws(cells, values[None], self.plan.redrawing()),
            converged=fault is None,
            details={**details, "elbo": float(weights.logs[valid].mean())},
            independent=True,
            approximate=True,
        )
        if fault:
            answer.warnings.append(f"the Gaussian is a poor fit: {fault}; use auto or smc")
        if not valid.all():
            del answer.details["elbo"]
            answer.details["possible_share"] = float(valid.mean())
            answer.warnings.append(
                f"{(~valid).sum():,} of the Gaussian's {checked:,} draws are impossible states, "
                "and were dropped"
            )
        return answer

    def _measure(self, gaussian: GaussianFit, z: np.ndarray, logs: np.ndarray) -> Moments:
        """From the Gaussian's draws z, at which the log density is `logs`, and wider ones."""
        sampler, kernel = self.sampler, self.sampler.gradient
        wide = wide_draws(z, gaussian.factor, sampler.chains[0].rng)
        offsets = gaussian.stretch(np.concatenate([z, wide.z]))
        points = gaussian.centre + offsets[len(z) :]
        further = self.workers.replay(kernel, kernel.work, sampler.coordinates, points)[0]
        weights = Weights(np.append(logs, further) - wide.log_proposal)
        kept = offsets[: len(z)][logs > -np.inf]
        scaled = (offsets - kept.mean(0)) / kept.std(0)
        shifts = np.average(scaled, 0, weights.relative)
        spreads = np.sqrt(np.average(np.square(scaled - shifts), 0, weights.relative))
        return Moments(shifts, spreads, weights)


@dataclass(frozen=True, eq=False)
class Moments:
    """The posterior's means and sds, on the scale where those of the answer are 0 and 1."""

    shifts: np.ndarray
    spreads: np.ndarray
    weights: Weights

    @property
    def agree(self) -> bool:
        """Whether the tail that a high Pareto k warns of is too light to move the moments.

        k is blind to scale: it is high for any tails wider than a Gaussian's, however little they
        hold.
        """
        gap = max(abs(self.shifts).max(), abs(self.spreads - 1).max())
        return bool(gap < CLOSE) and not self.weights.fault

    @property
    def fault(self) -> str | None:
        if self.weights.ess < MIN_EFFECTIVE:
            return self.weights.fault
        error = 1 / math.sqrt(self.weights.ess)  # of a mean; that of a log sd is 1 / sqrt(2) of it
        shift = abs(self.shifts).max()
        if shift > WORST_SHIFT + 3 * error:
            return f"importance weights move a mean by {shift:.1f} standard deviations"
        spread = self.spreads[np.maximum(self.spreads, 1 / self.spreads).argmax()]
        if abs(math.log(spread)) > math.log(WORST_SPREAD) + 3 * error / math.sqrt(2):
            return f"importance weights multiply a standard deviation by {spread:.1f}"
        return None


def _rivalry(modes: Sequence[Mode]) -> str | None:
    """Weights cannot see a mode that no draw comes near."""
    others = sum(math.exp(mode.log_mass - modes[0].log_mass) for mode in modes[1:])
    if (share := others / (1 + others)) > WORST_RIVAL:
        return f"other modes hold about {share:.0%} of the posterior"
    return None
