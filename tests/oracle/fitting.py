"""Runs of ppl on a small budget, and with its limits lowered."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from ppl.inference.approximate import importance, smc
from ppl.inference.exact import closed, finite, gaussians, solving, switches
from ppl.inference.markov import mcmc
from ppl.inference.markov.machine import Machine
from ppl.plan import blankets, inlining, integrating, joint, potentials, summing, sums
from ppl.plan.rules import conjugate_draws, integrate, seldom, sum_out
from ppl.results.posterior import Posterior

from .case import Case
from .choices import Choices

BUDGET = 3e8  # of counted work, so that a hard program is soon given up
LARGER_BUDGET = 3e9  # for a default run that was flagged; in use, it is larger still
OVERRUN = 3  # budgets, after which an impatient fit gives up

# What only a huge model would otherwise reach. No limit may change the answer.
LOW_LIMITS = (
    (sums, {"FEWEST_ROWS": 2, "WORTHWHILE": 1000}),
    (joint, {"MANY_TABLES": 1}),
    (potentials, {"WIDEST_POTENTIAL": 4}),
    (blankets, {"MOST_COPIED_ROWS": 2}),
    (inlining, {"LONGEST_UNROLLED_RECURRENCE": 2}),
    (summing, {"MOST_TABULATED": 30}),
    (summing, {"MOST_TREE_VARIABLES": 3}),
    (sum_out, {"ENTRIES_IN_A_SMALL_MODEL": 4, "ENTRIES_PER_TERM": 2}),
    (seldom, {"COSTLY_CLIQUE": 3, "ENTRIES_PER_TERM": 1}),
    (conjugate_draws, {"MAX_COLLAPSED_PARAMETERS": 1}),
    (integrating, {"MOST_PAIRS": 6}),
    (gaussians, {"MOST_WORK": 20}),
    (gaussians, {"CHEAP_ROTATIONS": 0}),
    (switches, {"MOST_KEPT_CELLS": 0}),
    (integrate, {"ROTATIONS_PER_CHOLESKY": 1}),
    (closed, {"MOST_PREDICTED_VALUES": 3}),
    (finite, {"MOST_ENTRIES": 8}),
    (solving, {"MOST_SETTINGS": {"auto": 2, "exact": 2}}),
)


@contextlib.contextmanager
def low_limits(seed: int) -> Iterator[None]:
    """Some of them at a time, since one can hide what lies behind another."""
    choices = Choices(f"limits {seed}")
    with contextlib.ExitStack() as stack:
        for module, limits in LOW_LIMITS:
            if choices.chance(0.35):
                stack.enter_context(mock.patch.multiple(module, **limits))
        if choices.chance(0.15):  # no exact answer passes its certificate, so another must serve
            stack.enter_context(mock.patch.multiple(solving, EXACT_TOLERANCE=-1, TOLERANCE=-1))
        yield


class GivenUp(Exception):
    """A check cost too much to finish."""


def _capped(most: float) -> Any:
    """The budget stops only the doubling of a run. This stops its warm-up and first draws too."""
    run = Machine.run

    def capped(machine: Machine, count: int, *args: Any, **named: Any) -> Any:
        if machine.work_done + machine.sweep_work * count * len(machine.chains) > most:
            raise GivenUp("the oracle gave up on these costly chains")
        return run(machine, count, *args, **named)

    return mock.patch.object(Machine, "run", capped)


def fit(case: Case, budget: float = BUDGET, patient: bool = True, **options: Any) -> Posterior:
    with contextlib.ExitStack() as stack:
        for method in (mcmc, importance, smc):
            stack.enter_context(mock.patch.object(method, "BUDGET", budget))
        if not patient:
            stack.enter_context(_capped(OVERRUN * budget))
        return case.model.infer(case.data, query=case.queries, threads=1, **options)
