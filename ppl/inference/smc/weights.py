"""Importance weights: finding them for many draws, judging them, and resampling by them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from ppl.diagnostics.psis import pareto_smooth
from ppl.inference.generated_quantities import replay
from ppl.inference.mcmc.sampler import NO_CELLS
from ppl.inference.threads import each, slices
from ppl.native.kernel import Kernel
from ppl.native.library import Chain, Handle

WORKERS = 4  # fixed, since each has a random stream and results may depend only on the seed
WORST_K = 0.7
MIN_EFFECTIVE = 100
HARMLESS_WEIGHT = 5.0  # times the mean: if none is larger, the shape of the tail does not matter
TIES_AT_A_BOUND = 10


@dataclass(frozen=True, eq=False)
class Workers:
    """Chains that share the rows of a `replay`, and give Python control now and then."""

    chains: Sequence[Chain]
    threads: int | None

    def replay(
        self,
        handles: Handle | Sequence[Handle],
        work: float,
        inputs: np.ndarray,
        values: np.ndarray,
        outputs: np.ndarray = NO_CELLS,
        adjoints: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """With one handle for all chains, or one each. A result that is not finite is -inf."""
        workers, work = len(self.chains), work + len(inputs) + len(outputs)
        results, kept = np.empty(len(values)), np.empty((len(values), len(outputs)))
        for first, last in slices(-(-len(values) // workers), workers * work):

            def serve(number: int, start: int = first * workers, end: int = last * workers) -> None:
                rows = slice(start + number, end, workers)
                handle = handles if isinstance(handles, Handle) else handles[number]
                results[rows], kept[rows] = replay(
                    cast(Kernel, handle),
                    self.chains[number],
                    inputs,
                    values[rows],
                    outputs,
                    adjoints,
                )

            each(serve, workers, work * (last - first), self.threads)
        return np.where(np.isfinite(results), results, -np.inf), kept


@dataclass(frozen=True, eq=False)
class Weights:
    logs: np.ndarray  # at least one is finite

    @cached_property
    def relative(self) -> np.ndarray:
        return np.exp(self.logs - self.logs.max())

    @property
    def log_mean(self) -> float:
        return float(self.logs.max() + math.log(self.relative.mean()))

    @cached_property
    def ess(self) -> float:
        """(sum w)^2 / sum w^2"""
        return float(self.relative.sum() ** 2 / np.square(self.relative).sum())

    @property
    def error(self) -> float:
        """Of `log_mean`: Var(mean w) / (mean w)^2 = (n / ESS - 1) / (n - 1)."""
        count = len(self.logs)
        return math.sqrt(max(count / self.ess - 1, 0) / max(count - 1, 1))

    @cached_property
    def pareto_k(self) -> float:
        """-inf if many draws share the largest weight, as in a discrete model: there is no tail."""
        if (self.relative > 1 - 1e-9).sum() >= TIES_AT_A_BOUND:
            return -math.inf
        return pareto_smooth(self.logs)[1]

    @property
    def details(self) -> dict[str, float | str | None]:
        k = self.pareto_k
        found = {"weights_ess": self.ess, "pareto_k": k if math.isfinite(k) else None}
        note = f"k is high but harmless, as no weight is over {HARMLESS_WEIGHT:g} times the mean"
        return {**found, "note": note} if k > WORST_K and not self.fault else {**found}

    @property
    def fault(self) -> str | None:
        if self.ess < MIN_EFFECTIVE:
            return f"{len(self.logs):,} weighted draws are worth only {self.ess:,.0f}"
        if self.pareto_k > WORST_K and 1 / self.relative.mean() > HARMLESS_WEIGHT:
            return f"the weights have a heavy tail (Pareto k {self.pareto_k:.2f} > {WORST_K})"
        return None

    def resample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Systematic resampling, in random order."""
        sums = np.cumsum(self.relative)
        marks = (np.arange(count) + 1 - rng.random()) / count
        return rng.permutation(np.searchsorted(sums, sums[-1] * marks))
