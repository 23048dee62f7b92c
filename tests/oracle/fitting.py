"""Runs of ppl on a small budget, and with its limits lowered."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from ppl.inference.exact import closed_forms, cutset, finite, gaussian_block, solve
from ppl.inference.mcmc import sampling
from ppl.inference.mcmc.sampler import Sampler
from ppl.inference.smc import importance, sequential
from ppl.ir import arrays, dense_products, dependencies, products, reductions, symbolic_terms
from ppl.passes import (
    blankets,
    gaussian_elimination,
    inlining,
    marginalisation,
    potentials,
    sufficient_statistics,
    table_fusion,
)
from ppl.plan.rules import conjugate_draws, integrate, seldom, sum_out
from ppl.results.posterior import Posterior

from .case import Case
from .choices import Choices

BUDGET = 3e8  # of counted work, so that a hard program is soon given up
LARGER_BUDGET = 3e9  # for a default run that was flagged; in use, it is larger still
OVERRUN = 3  # budgets, after which an impatient fit gives up

# What only a huge model would otherwise reach. No limit may change the answer.
LOW_LIMITS = (
    (sufficient_statistics, {"MIN_ROWS": 2, "MAX_REMAINING_SHARE": 1000}),
    (table_fusion, {"MAX_UNMERGED_TABLES": 1}),
    (potentials, {"MAX_POTENTIAL_ENTRIES": 4}),
    (blankets, {"MAX_COPIED_ROWS": 2}),
    (inlining, {"MAX_UNROLLED_ROWS": 2}),
    (marginalisation, {"MAX_TABULATED": 30}),
    (marginalisation, {"MAX_TREE_VARIABLES": 3}),
    (sum_out, {"ENTRIES_IN_A_SMALL_MODEL": 4, "ENTRIES_PER_TERM": 2}),
    (seldom, {"COSTLY_CLIQUE": 3, "ENTRIES_PER_TERM": 1}),
    (conjugate_draws, {"MAX_COLLAPSED_PARAMETERS": 1}),
    (gaussian_elimination, {"MAX_PAIRS": 6}),
    (gaussian_block, {"MAX_WORK": 20}),
    (gaussian_block, {"MAX_ROTATION_WORK": 0}),
    (cutset, {"MAX_KEPT_CELLS": 0}),
    (integrate, {"ROTATIONS_PER_CHOLESKY": 1}),
    (closed_forms, {"MAX_PREDICTED_VALUES": 3}),
    (finite, {"MAX_ENTRIES": 8}),
    (solve, {"MAX_SETTINGS": {"auto": 2, "exact": 2}}),
)
# These work only together. They make loops, scans, joins and calls of BLAS of the shortest sums.
LONG_SUMS = (
    (symbolic_terms, {"MIN_SYMBOLIC_TERMS": 1, "MIN_SYMBOLIC_ROWS": 1, "MIN_SYMBOLIC_LENGTH": 2}),
    (reductions, {"MAX_WRITTEN_OUT_TERMS": 0, "MIN_SAVING": 1.3}),
    (products, {"MIN_SYMBOLIC_TERMS": 1, "MIN_SIDE": 2}),
    (dense_products, {"MIN_SIDE": 2}),
    (arrays, {"MIN_PROBED_SIZE": 2}),
    (dependencies, {"MIN_EDGES_FOR_HUBS": 1}),
)


@contextlib.contextmanager
def low_limits(seed: int) -> Iterator[None]:
    """Some of them at a time, since one can hide what lies behind another."""
    choices = Choices(f"limits {seed}")
    with contextlib.ExitStack() as stack:
        for module, limits in LOW_LIMITS:
            if choices.chance(0.35):
                stack.enter_context(mock.patch.multiple(module, **limits))
        for module, limits in LONG_SUMS if choices.chance(0.7) else ():
            stack.enter_context(mock.patch.multiple(module, **limits))
        if choices.chance(0.15):  # no exact answer passes its certificate, so another must serve
            stack.enter_context(mock.patch.multiple(solve, EXACT_TOLERANCE=-1, TOLERANCE=-1))
        yield


class GivenUp(Exception):
    """A check cost too much to finish."""


def _capped(most: float) -> Any:
    """The budget stops only the doubling of a run. This stops its warm-up and first draws too."""
    run = Sampler.run

    def capped(sampler: Sampler, count: int, *args: Any, **named: Any) -> Any:
        if sampler.work_done + sampler.sweep_work * count * len(sampler.chains) > most:
            raise GivenUp("the oracle gave up on these costly chains")
        return run(sampler, count, *args, **named)

    return mock.patch.object(Sampler, "run", capped)


def fit(case: Case, budget: float = BUDGET, patient: bool = True, **options: Any) -> Posterior:
    with contextlib.ExitStack() as stack:
        for method in (sampling, importance, sequential):
            stack.enter_context(mock.patch.object(method, "BUDGET", budget))
        if not patient:
            stack.enter_context(_capped(OVERRUN * budget))
        return case.model.infer(case.data, query=case.queries, threads=1, **options)
