"""All the checks of one program, each with an outcome."""

from __future__ import annotations

import contextlib
import functools
import math
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from unittest import mock

import numpy as np

import ppl
from ppl.errors import InferenceError, UsageError
from ppl.inference.markov import mcmc
from ppl.plan import sums
from ppl.plan.rules import RULES

from .densities import joint_faults, planned_faults
from .evaluator import States
from .generator import Case
from .laws import Censored
from .posteriors import Comparison
from .reference import reference

METHODS = ("exact", "gibbs", "slice", "metropolis", "nuts", "rejection", "importance", "smc")
CHOOSY = ("exact", "nuts", "rejection")  # these may say that they cannot serve a model
FAILURES = ("wrong", "crashed", "refused")
BUDGET = 3e8  # of a chain's counted work, so that a hard program is soon given up

Variant = tuple[str, tuple[str, ...]]  # a method, and the rules that are off


@dataclass(frozen=True)
class Outcome:
    check: str
    verdict: str  # right, unconverged, declined, unchecked, or one of FAILURES
    detail: str = ""


def variants(seed: int, every: bool = False) -> list[Variant]:
    """The default, then all others, or else the one whose turn it is."""
    methods: list[Variant] = [(method, ()) for method in METHODS]
    rules: list[Variant] = [("auto", tuple({rule, "exact"})) for rule in RULES]
    rules += [("gibbs", (rule,)) for rule in ("sum_out", "integrate", "conjugate")]
    if every:
        return [("auto", ()), *methods, *rules]
    turns = [*methods, *methods, *rules]
    return [("auto", ()), turns[seed % len(turns)]]


def _judged(check: str, run: Callable[[], tuple[str, str]]) -> Outcome:
    try:
        return Outcome(check, *run())
    except ppl.Error as error:
        return Outcome(check, "refused", str(error))
    except Exception:
        return Outcome(check, "crashed", traceback.format_exc())


def _first(faults: Iterable[str]) -> tuple[str, str]:
    return next((("wrong", fault) for fault in faults), ("right", ""))


class Trial:
    def __init__(self, case: Case, seed: int) -> None:
        self.case, self.seed, self.rng = case, seed, np.random.default_rng([seed, 1])
        self.comparison = Comparison(case, reference(case, self.rng))
        self.reference = self.comparison.reference

    @functools.cached_property
    def closer(self) -> Comparison:
        return Comparison(self.case, reference(self.case, self.rng, 60_000))

    @property
    def likely_state(self) -> States:
        row = self.reference.weights.argmax()
        return {element: x[[row]] for element, x in self.reference.states.items()}

    def outcomes(self, wanted: Sequence[Variant]) -> Iterator[Outcome]:
        # For an unobserved censored value, ppl samples the value before it was clamped.
        laws = self.case.evaluate(2, rng=self.rng).laws.values()
        same_unknowns = laws and not any(isinstance(law, Censored) for law in laws)
        if same_unknowns:
            yield _judged("density", lambda: _first(joint_faults(self.case, self.rng)))
        if same_unknowns and len(self.reference.weights):
            yield _judged("plan", self._planned)
        for method, off in wanted:
            name = f"{method} without {', '.join(sorted(off))}" if off else method
            yield _judged(name, functools.partial(self.answered, method, off))

    def _planned(self) -> tuple[str, str]:
        """Sums of data pay only in long plates, so every other program is made to use them."""
        eager = mock.patch.multiple(sums, FEWEST_ROWS=2, WORTHWHILE=1000)
        with eager if self.seed % 2 else contextlib.nullcontext():
            return _first(planned_faults(self.case, self.likely_state, self.rng))

    def answered(self, method: str, off: tuple[str, ...]) -> tuple[str, str]:
        """A disagreement counts if it comes again, with a new seed and a closer reference."""
        verdict = self._compared(method, off, self.seed, self.comparison)
        if verdict[0] == "wrong":
            return self._compared(method, off, self.seed + 10**6, self.closer)
        return verdict

    def _compared(
        self, method: str, off: tuple[str, ...], seed: int, comparison: Comparison
    ) -> tuple[str, str]:
        case, evidence = self.case, comparison.reference.log_evidence
        if method == "rejection" and not evidence > -6:
            return "declined", "the evidence is too rare to try"
        try:
            with mock.patch.object(mcmc, "BUDGET", BUDGET):
                answer = case.model.infer(
                    case.data, query=case.queries, method=method, off=off, seed=seed, threads=1
                )
        except UsageError as error:
            if method in CHOOSY:
                return "declined", str(error)
            raise
        except InferenceError:
            if evidence == -math.inf:
                return "right", ""
            if math.isnan(evidence):
                return "unchecked", ""
            raise
        if evidence == -math.inf:
            return "wrong", "the evidence is impossible, yet there is an answer"
        if not answer.converged:
            return "unconverged", "; ".join(answer.warnings)
        verdict, detail = _first(comparison.faults(answer))
        if verdict == "right":
            return "unchecked" if comparison.reference.kind == "none" else "right", ""
        steps = "; ".join(f"{', '.join(s.variables)}: {s.step}" for s in answer.plan)
        return verdict, f"{detail} (seed {seed}; {steps})"
