"""The posterior as a smooth density of coordinates, and Gaussians that stand in for it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.errors import Error, InferenceError, UsageError
from ppl.graph.bound import Bound
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.approximate.weighting import FEWEST_EFFECTIVE, WORKERS, Crew, Weights
from ppl.inference.completion import default_draws
from ppl.inference.forward import audit
from ppl.inference.markov.machine import Machine
from ppl.inference.markov.modes import Mode, Peak, climb_from_many, distinct_modes
from ppl.inference.markov.relabelling import labels_of, without_mirror_images
from ppl.inference.markov.starts import Starter
from ppl.plan.planner import Plan, plan_chain
from ppl.results.variable import Step

FEWEST_CHECKED = 2000  # draws
WORST_SHIFT = 0.5  # of a mean under the weights, in standard deviations
WORST_RIVAL = 0.05  # the share of the mass that other modes may hold
WIDE_DF = 4  # of the Student t that explores the tails
CLOSE = 0.1  # standard deviations, for a mean or a standard deviation that it finds


def smooth_plan(bound: Bound, method: str, off: frozenset[str]) -> Plan:
    """Every discrete variable is summed out, and something continuous is left."""
    try:
        plan = plan_chain(bound, "nuts", off)
    except UsageError as error:
        message = error.message.replace("nuts", method, 1)
        raise UsageError(message, hint="auto, smc and map can serve it") from None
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
    if not answers[0].converged and any(chart.centring is not None for chart in plan.block):
        with contextlib.suppress(Error):  # a centred funnel may have no peak
            answers.append(fit(smooth_plan(bound, method, off | {"non_centre"})))
    return max(answers, key=lambda a: (a.converged, a.details.get("elbo", -math.inf)))


def steps_with(plan: Plan, how: str, why: str) -> list[Step]:
    return [replace(s, step=how, why=why) if s.step == "NUTS" else s for s in plan.steps]


@dataclass(frozen=True, eq=False)
class Gaussian:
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
        self.machine = machine = Machine(plan, replace(settings, chains=WORKERS))
        self.crew, starter = Crew(machine.chains, settings.threads), Starter(machine)
        starter.start_all()
        self.labels = labels_of(machine)
        rounds = int(np.clip(1e8 / machine.gradient.work, 30, 1000))
        peaks = [peak for own in climb_from_many(machine, starter, rounds) for peak in own]
        self.peaks = self._in_one_labelling(sorted(peaks, key=lambda peak: -peak.value))

    def _in_one_labelling(self, peaks: list[Peak]) -> list[Peak]:
        machine, labels, chain = self.machine, self.labels, self.machine.chains[0]
        if labels is None:
            return peaks
        found = list[Peak]()
        for peak in peaks:
            chain.state[machine.coordinates] = peak.point
            if not found:
                labels.set_pivot(chain)
            (labels.aligned if labels.exchangeable else labels.improve)(chain)
            value = machine.gradient(chain)
            found.append(Peak(value, chain.state[machine.coordinates], peak.variances))
        return sorted((p for p in found if math.isfinite(p.value)), key=lambda p: -p.value) or peaks

    def modes(self) -> list[Mode]:
        modes = distinct_modes(self.machine, self.peaks)
        if len(modes) > 1 and not self.labels and self.plan.has_labels:
            return without_mirror_images(self.machine, modes)
        return modes

    def answer(
        self, method: str, steps: list[Step], gaussian: Gaussian, modes: Sequence[Mode]
    ) -> Answer:
        """Draws of the Gaussian as it is. The weights p / q only judge it."""
        machine, crew, cells = self.machine, self.crew, self.machine.state_cells
        count = default_draws(self.plan.bound, replace(self.settings, chains=1), 4 * len(cells))
        checked = max(count, min(FEWEST_CHECKED, 10_000_000 // machine.size))
        z = machine.chains[0].rng.standard_normal((checked, machine.size))
        points, kernel = gaussian.centre + gaussian.stretch(z), machine.gradient
        logs = crew.replay(kernel, kernel.work, machine.coordinates, points)[0]
        if not np.isfinite(proposed := gaussian.log_density(z)).all():
            message = f"{method} failed: its Gaussian spread without limit along a level ridge"
            raise InferenceError(message, hint="the posterior may be improper: use proper priors")
        if not (valid := logs > -np.inf).any():
            message = f"{method} failed: no draw of its Gaussian is a possible state"
            raise InferenceError(message, hint="auto and smc can serve this model")
        weights, kernel = Weights(logs - proposed), machine.constrain
        kept = points[valid][:count]
        values = crew.replay(kernel, kernel.work, machine.coordinates, kept, cells)[1]
        fault, details = weights.fault, weights.details
        if fault and weights.ess >= FEWEST_EFFECTIVE and self._tails_agree(gaussian, points):
            fault = None
            details["note"] = "k is high but harmless, as wider draws find the same means and sds"
        fault = fault or _displacement(weights, points) or _rivalry(modes)
        answer = Answer(
            method,
            steps,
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
            answer.warnings.append(
                f"{(~valid).sum():,} of the Gaussian's {checked:,} draws are impossible states, "
                "and were dropped"
            )
        return answer

    def _tails_agree(self, gaussian: Gaussian, points: np.ndarray) -> bool:
        """Whether the tail that a high Pareto k warns of is too light to move the moments.

        k is blind to scale: it is high for any tails wider than a Gaussian's, however little they
        hold. Draws of a Student t do reach them, so their weights can measure what is there.
        """
        (count, size), machine = points.shape, self.machine
        rng, kernel = machine.chains[0].rng, machine.gradient
        z = rng.standard_normal((count, size)) * np.sqrt(
            WIDE_DF / rng.chisquare(WIDE_DF, (count, 1))
        )
        wide = gaussian.centre + gaussian.stretch(z)
        logs = self.crew.replay(kernel, kernel.work, machine.coordinates, wide)[0]
        # log t(z) = -(df + size) / 2 log(1 + |z|^2 / df) + constant
        weights = Weights(logs + (WIDE_DF + size) / 2 * np.log1p(np.square(z).sum(1) / WIDE_DF))
        if not np.isfinite(logs).any() or weights.fault:
            return False
        scaled = (wide - points.mean(0)) / points.std(0)
        shift = np.average(scaled, 0, weights.relative)
        spread = np.sqrt(np.average(np.square(scaled - shift), 0, weights.relative))
        return bool(max(abs(shift).max(), abs(spread - 1).max()) < CLOSE)


def _displacement(weights: Weights, points: np.ndarray) -> str | None:
    means = weights.relative @ points / weights.relative.sum()
    shift = float((abs(means - points.mean(0)) / points.std(0)).max())
    if shift > WORST_SHIFT + 3 / math.sqrt(weights.ess):
        return f"importance weights move a mean by {shift:.1f} standard deviations"
    return None


def _rivalry(modes: Sequence[Mode]) -> str | None:
    """Weights cannot see a mode that no draw comes near."""
    others = sum(math.exp(mode.log_mass - modes[0].log_mass) for mode in modes[1:])
    if (share := others / (1 + others)) > WORST_RIVAL:
        return f"other modes hold about {share:.0%} of the posterior"
    return None
