"""What every method takes and gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.ir.statements import Random, Statement
from ppl.plan.steps import PlanStep
from ppl.variables import Marginals

Progress = Callable[[str, float], None]  # the stage, and the part of it that is done


@dataclass(frozen=True)
class Settings:
    method: str = "auto"
    seed: int = 0
    chains: int = 4
    draws: int | None = None
    warmup: int | None = None
    thin: int = 1
    off: frozenset[str] = frozenset()  # planner rules
    init: tuple[np.ndarray, np.ndarray] | None = None  # cells, and their starting values
    threads: int | None = None
    progress: Progress | None = None

    def streams(self, purpose: int, count: int) -> list[np.random.SeedSequence]:
        """Independent random streams; each purpose has its own."""
        return [np.random.SeedSequence(self.seed, spawn_key=(purpose, k)) for k in range(count)]


@dataclass(frozen=True, eq=False)
class Draws:
    """Draws of some cells, from which `completion.complete` finds those of any others.

    Every random cell that evidence bears on is among `cells`, or is drawn by one of `redraws`.
    """

    cells: np.ndarray
    values: np.ndarray  # (chain, draw, cells)
    redraws: Sequence[tuple[Sequence[Random], Sequence[Statement]]] = ()

    def every(self, step: int) -> Draws:
        return Draws(self.cells, self.values[:, ::step], self.redraws)


@dataclass(eq=False)
class Answer:
    method: str
    plan: list[PlanStep]
    draws: Draws | None = None
    reported: dict[str, np.ndarray] | None = None  # completed from `draws`, if not given
    undefined: list[str] = field(default_factory=list)  # why some reported draws have no value
    marginals: dict[str, Marginals] | None = None
    sampler: Callable[[int], Draws] | None = None  # of an exact answer
    warnings: list[str] = field(default_factory=list)
    converged: bool = True
    details: dict[str, Any] = field(default_factory=dict)
    sampler_stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    independent: bool = False
    approximate: bool = False
    effective_size: float | None = None
    summary_seconds: float = 0.0  # spent on the diagnostics of the final draws
