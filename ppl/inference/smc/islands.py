"""Particles are resampled within separate islands, whose disagreement measures the error."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ppl.inference.answer import Draws
from ppl.inference.smc.weights import MIN_EFFECTIVE, Weights

ISLANDS = 8
WORST_ERROR = 0.3  # of the log evidence; past this its bias is as large as its error
MIN_FOR_ANY_CELL = 3 * ISLANDS  # islands that have each collapsed to a point are worth one each


def island_size(particles: int) -> int:
    return -(-particles // ISLANDS)


@dataclass(frozen=True, eq=False)
class Population:
    draws: Draws  # shaped (island, particle, cells)
    evidences: np.ndarray  # each island's, in logs
    work: float
    details: dict[str, Any]

    @property
    def log_evidence(self) -> float:
        """Each island's evidence is unbiased, and its log is not: so average before the log."""
        return Weights(self.evidences).log_mean

    @property
    def error(self) -> float:
        """The delta method cannot pass one, however wide the spread; the spread of the logs can."""
        logs = self.evidences[self.evidences > -np.inf]
        return max(Weights(self.evidences).error, float(logs.std()) / math.sqrt(ISLANDS - 1))

    @cached_property
    def _inverse_sizes(self) -> np.ndarray:
        """For each cell that varies, 1 / ESS = Var(mean) / Var(value)."""
        values = self.draws.values
        with np.errstate(all="ignore"):
            means = values.mean(1)
            between = means.var(0)
            whole = between + sum(island.var(0) for island in values) / len(values)
            varies = np.isfinite(whole) & (whole > 1e-24 * np.square(means).mean(0))
            return (between / whole)[varies] / max(len(values) - 1, 1)

    @property
    def effective_size(self) -> float:
        """Of the worst cell, allowing for how large the largest of many chi-squares tends to be."""
        inverses, (islands, count, _) = self._inverse_sizes, self.draws.values.shape
        if not len(inverses):
            return islands * count
        tail = math.log(len(inverses)) / (ISLANDS - 1)
        worst = inverses.max() / (1 + math.sqrt(2 * tail) + 2 * tail)
        return float(1 / max(inverses.mean(), worst, 1 / (islands * count)))

    @property
    def fault(self) -> str | None:
        if self.error > WORST_ERROR or self.evidences.min() == -np.inf:
            return f"independent runs disagree on the log evidence (± {self.error:.2f})"
        fewest = 1 / self._inverse_sizes.max(initial=1e-300)
        if self.effective_size < MIN_EFFECTIVE or fewest < MIN_FOR_ANY_CELL:
            return f"the particles are worth only {min(fewest, self.effective_size):,.0f} draws"
        return None
