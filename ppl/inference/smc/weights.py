"""Importance weights: their mean, their diagnostics, and resampling by them."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from ppl.diagnostics.psis import pareto_smooth
from ppl.inference.answer import Details
from ppl.quick_dataclass import dataclass

MAX_PARETO_K = 0.7  # past it, a weighted mean converges too slowly to be of use
MIN_ESS = 100  # a mean is then known to a tenth of its standard deviation
HARMLESS_WEIGHT = 5.0  # times the mean: if none is larger, the shape of the tail does not matter
MIN_TIES = 10  # at the largest weight, to show that the weights are bounded
TIE_TOLERANCE = 1e-9  # weights this close differ only by rounding


@dataclass(frozen=True, eq=False)
class Weights:
    logs: np.ndarray  # at least one is finite

    @cached_property
    def relative(self) -> np.ndarray:
        """As shares of the largest."""
        return np.exp(self.logs - self.logs.max())

    @property
    def log_mean(self) -> float:
        return float(self.logs.max() + math.log(self.relative.mean()))

    @cached_property
    def ess(self) -> float:
        """The effective sample size, (sum w)^2 / sum w^2."""
        return float(self.relative.sum() ** 2 / np.square(self.relative).sum())

    @property
    def error(self) -> float:
        """Of `log_mean`: Var(mean w) / (mean w)^2 = (n / ESS - 1) / (n - 1)."""
        count = len(self.logs)
        return math.sqrt(max(count / self.ess - 1, 0) / max(count - 1, 1))

    @cached_property
    def pareto_k(self) -> float:
        """-inf if many draws share the largest weight, as in a discrete model: there is no tail."""
        if (self.relative > 1 - TIE_TOLERANCE).sum() >= MIN_TIES:
            return -math.inf
        return pareto_smooth(self.logs)[1]

    @property
    def details(self) -> Details:
        k = self.pareto_k
        details = Details(weights_ess=self.ess, pareto_k=k if math.isfinite(k) else None)
        if k > MAX_PARETO_K and not self.fault:
            details["note"] = (
                f"k is high but harmless, as no weight is over {HARMLESS_WEIGHT:g} times the mean"
            )
        return details

    @property
    def fault(self) -> str | None:
        if self.ess < MIN_ESS:
            return f"{len(self.logs):,} weighted draws are worth only {self.ess:,.0f}"
        largest_over_mean = 1 / self.relative.mean()
        if self.pareto_k > MAX_PARETO_K and largest_over_mean > HARMLESS_WEIGHT:
            return f"the weights have a heavy tail (Pareto k {self.pareto_k:.2f} > {MAX_PARETO_K})"
        return None

    def resample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The indices that systematic resampling chooses, in random order."""
        cumulative = np.cumsum(self.relative)
        levels = (np.arange(count) + 1 - rng.random()) / count
        return rng.permutation(np.searchsorted(cumulative, cumulative[-1] * levels))
