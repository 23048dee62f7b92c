"""Particles are resampled within separate islands, whose disagreement measures the error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppl.inference.answer import Details, Draws
from ppl.inference.smc.weights import MIN_ESS, Weights
from ppl.plan.steps import PlanStep
from ppl.quick_dataclass import dataclass

ISLANDS = 8  # independent runs, whose spread gives the Monte Carlo error
MIN_PARTICLES = 50 * ISLANDS  # by default, however large or costly each is: fewer seldom pass
MAX_EVIDENCE_ERROR = 0.3  # in logs; past this its bias is as large as its error
ROUNDING_VARIANCE = 1e-24  # as a share of the squared mean; a cell with no more is constant


def island_size(particles: int) -> int:
    return math.ceil(particles / ISLANDS)


@dataclass(frozen=True, eq=False)
class Population:
    """The particles that one run ends with."""

    draws: Draws  # shaped (island, particle, cells)
    log_evidences: np.ndarray  # each island's
    work: float
    details: Details
    improper: Sequence[str] = ()  # messages, if the posterior is
    plan: Sequence[PlanStep] = ()  # steps that only the run showed a need for

    @property
    def log_evidence(self) -> float:
        """Each island's evidence is unbiased, and its log is not: so average before the log."""
        return Weights(self.log_evidences).log_mean

    @property
    def error(self) -> float:
        """Of the log evidence.

        The delta method never gives more than 1, however wide the spread. The logs' spread can.
        """
        finite = self.log_evidences[self.log_evidences > -np.inf]
        by_spread = float(finite.std()) / math.sqrt(ISLANDS - 1)
        return max(Weights(self.log_evidences).error, by_spread)

    @cached_property
    def _inverse_ess(self) -> np.ndarray:
        """For each cell that varies, 1 / ESS = Var(mean) / Var(value)."""
        values = self.draws.values
        with np.errstate(all="ignore"):
            means = values.mean(1)
            between = means.var(0)
            within = sum(island.var(0) for island in values) / len(values)
            total = between + within
            varies = np.isfinite(total) & (total > ROUNDING_VARIANCE * np.square(means).mean(0))
            return (between / total)[varies] / max(len(values) - 1, 1)

    @property
    def effective_size(self) -> float:
        """Of the worst cell, allowing for chance.

        Each estimate of 1 / ESS is a chi-square over its d degrees of freedom. The largest of n
        tends to be too large by a factor of 1 + sqrt(2 t) + 2 t, where t = log(n) / d.
        """
        inverses = self._inverse_ess
        particles = self.draws.count
        if not len(inverses):
            return particles
        t = math.log(len(inverses)) / (ISLANDS - 1)
        worst = inverses.max() / (1 + math.sqrt(2 * t) + 2 * t)
        return float(1 / max(inverses.mean(), worst, 1 / particles))

    @property
    def fault(self) -> str | None:
        if self.error > MAX_EVIDENCE_ERROR or self.log_evidences.min() == -np.inf:
            return f"independent runs disagree on the log evidence (± {self.error:.2f})"
        if self.effective_size < MIN_ESS:
            return f"the particles are worth only {self.effective_size:,.0f} draws"
        return None
