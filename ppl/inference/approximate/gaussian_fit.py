"""What `laplace` and `vi` share: the posterior as a smooth density of coordinates, and the answer
that a Gaussian in them gives."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import Error, InferenceError, UsageError
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.approximate.gaussian_checks import judge_gaussian
from ppl.inference.audit import audit
from ppl.inference.generated_quantities import default_draws
from ppl.inference.improper import improper_tails
from ppl.inference.initialise import Starter
from ppl.inference.mcmc.relabel import labels_of
from ppl.inference.mcmc.row_certificate import require_solved, require_solved_at_starts
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.methods import Method
from ppl.inference.optimise.mode_search import relabelled
from ppl.inference.optimise.modes import (
    MAX_DIMENSIONS,
    Mode,
    Optimum,
    by_height,
    distinct_modes,
    heavy_modes,
    with_true_widths,
)
from ppl.inference.optimise.multistart import (
    optima_by_chain,
    pooled,
    screening_without_chains,
    with_screened_modes,
)
from ppl.inference.point_certificate import certify
from ppl.inference.smc.weights import Weights
from ppl.inference.workers import WORKERS, Workers
from ppl.plan.plan import Plan
from ppl.plan.planner import plan_chain, require_continuous
from ppl.plan.steps import PlanStep

START_WORK = 1e8  # for the search from one start
MIN_ITERATIONS = 30  # of that search
MAX_ITERATIONS = 1000  # so that a search which runs off along a ridge ends
MIN_CHECKED_DRAWS = 2000  # however few the user wants
MAX_CHECKED_VALUES = 10_000_000  # in those extra draws
COPIES = 4  # of each draw, that are held while it is checked


def smooth_plan(bound: Bound, method: Method, off: frozenset[str]) -> Plan:
    """Every discrete variable is summed out, and something continuous is left."""
    plan = plan_chain(bound, "nuts", off, reduces=True)
    hint = "auto, smc and map can serve it"
    require_continuous(plan, method, hint=hint)
    if not len(plan.coordinates):
        message = f"{method} cannot serve this model: the evidence bears on no continuous variable"
        raise UsageError(message, hint=hint)
    return plan


def in_better_coordinates(
    fit: Callable[[Plan], Answer], bound: Bound, method: Method, off: frozenset[str]
) -> Answer:
    """Non-centred coordinates suit groups with weak data. If they fail, centred ones get a try."""
    plan = smooth_plan(bound, method, off)
    answers = [fit(plan)]
    if not answers[0].converged and any(transform.centring is not None for transform in plan.block):
        with contextlib.suppress(Error):  # a centred funnel may have no peak
            answers.append(fit(smooth_plan(bound, method, off | {"non_centre"})))
    return max(answers, key=lambda fit: (fit.converged, fit.details.get("elbo", -math.inf)))


class SmoothPosterior:
    """The density, with the optima that many starts reach, highest first."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        audit(plan.bound, settings)
        self.plan = plan
        self.settings = settings
        self.sampler = sampler = Sampler(plan, replace(settings, chains=WORKERS))
        self.rng = sampler.chains[0].rng
        self.workers = Workers(sampler.chains, settings.threads)
        if plan.by_row is not None:
            require_solved_at_starts(plan.by_row, sampler)
        starter = Starter(sampler)
        starter.start_all()
        self.labels = labels_of(sampler)
        affordable = START_WORK / sampler.gradient.work
        iterations = int(np.clip(affordable, MIN_ITERATIONS, MAX_ITERATIONS))
        optima = by_height(pooled(optima_by_chain(sampler, starter, iterations)))
        self.optima = self._in_one_labelling(by_height([*optima, *self._screened(starter, optima)]))

    def _screened(self, starter: Starter, optima: list[Optimum]) -> list[Optimum]:
        """The modes that the few starts have missed."""
        sampler = self.sampler
        known = distinct_modes(sampler, optima) if sampler.size <= MAX_DIMENSIONS else []
        if not known:
            return []
        rounds = screening_without_chains(sampler, starter, sampler.gradient, optima)
        modes = with_screened_modes(sampler, rounds, [*optima], known)
        return [Optimum(m.value, m.centre, m.scale**2) for m in modes if m not in known]

    def _in_one_labelling(self, optima: list[Optimum]) -> list[Optimum]:
        if self.labels is None:
            return optima
        chain = self.sampler.chains[0]
        chain.state[self.sampler.coordinates] = optima[0].point
        self.labels.set_pivot(chain)
        aligned = [relabelled(self.sampler, self.labels, optimum) for optimum in optima]
        return by_height(optimum for optimum in aligned if math.isfinite(optimum.value)) or optima

    def modes(self) -> list[Mode]:
        """Those that matter, by falling mass."""
        return heavy_modes(
            with_true_widths(self.sampler, distinct_modes(self.sampler, self.optima))
        )

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        return self.workers.log_densities(self.sampler.gradient, self.sampler.coordinates, points)

    def answer(
        self, method: Method, plan: list[PlanStep], gaussian: Mode, modes: Sequence[Mode]
    ) -> Answer:
        """Draws of the Gaussian as it is. The weights p / q only judge it."""
        sampler = self.sampler
        cells = sampler.state_cells
        count = default_draws(
            self.plan.bound, replace(self.settings, chains=1), COPIES * len(cells)
        )
        checked = max(count, min(MIN_CHECKED_DRAWS, MAX_CHECKED_VALUES // sampler.size))
        z = self.rng.standard_normal((checked, sampler.size))
        points = gaussian.centre + gaussian.offsets(z)
        for chain in sampler.chains:
            chain.state[self.plan.counters] = 0  # what the search met does not count
        log_p = self.log_densities(points)
        if self.plan.by_row is not None:
            require_solved(self.plan.by_row, sampler.chains, checked // WORKERS)
        log_q = gaussian.log_proposal(z)
        possible = log_p > -np.inf
        if not np.isfinite(log_q).all():
            message = f"{method} failed: its Gaussian spread without limit along a level ridge"
            raise InferenceError(message, hint="the posterior may be improper: use proper priors")
        if not possible.any():
            message = f"{method} failed: no draw of its Gaussian is a possible state"
            raise InferenceError(message, hint="auto and smc can serve this model")

        # A poor Gaussian strays where the posterior never goes, and where no rule need hold.
        typical = points[log_p >= np.median(log_p[possible])]
        certify(sampler, sampler.coordinates, typical)
        values = self.workers.outputs(
            sampler.constrain, sampler.coordinates, points[possible][:count], cells
        )[None]
        weights = Weights(log_p - log_q)
        fault, details = judge_gaussian(
            gaussian, z, log_p, weights, modes, self.log_densities, self.rng
        )
        faults: list[str] = []
        # Under proper priors, a poor Gaussian is too narrow a yardstick to judge the tails by.
        if not fault or any(random.draw is None for random in self.plan.reduced.randoms):
            sampler.chains[0].state[sampler.coordinates] = typical[0]
            faults += improper_tails(sampler, values)
        if fault and not faults:
            faults = [f"the Gaussian is a poor fit: {fault}; use auto or smc"]

        warnings = list(faults)
        if possible.all():
            details["elbo"] = float(weights.logs.mean())
        else:
            details["possible_share"] = float(possible.mean())
            warnings.append(
                f"{(~possible).sum():,} of the Gaussian's {checked:,} draws are impossible states, "
                "and were dropped"
            )
        return Answer(
            method.value,
            plan,
            Draws(cells, values, self.plan.redrawing()),
            by_row=self.plan.by_row,
            warnings=warnings,
            converged=not faults,
            details=details,
            independent=True,
            approximate=True,
        )
