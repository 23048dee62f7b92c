"""All the checks of one program, each with an outcome."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from unittest import mock

import numpy as np

import ppl
from ppl.errors import InferenceError, UsageError
from ppl.passes import sufficient_statistics
from ppl.plan.strategies import RULES

from .case import Case
from .choices import Choices
from .densities import joint_faults, planned_faults
from .evaluator import States
from .fitting import BUDGET, LARGER_BUDGET, GivenUp, fit, low_limits
from .laws import Censored
from .posteriors import Comparison
from .readings import Reading, Wrong, require_none
from .reference import reference
from .relations import EXTRA_TURNS, GENERAL, RELATIONS, SPECIAL
from .relations.subject import Declined, Flagged, Inapplicable, Subject

METHODS = ("exact", "gibbs", "slice", "metropolis", "nuts", "rejection", "importance", "smc")
CHOOSY = ("exact", "nuts", "rejection")  # these may say that they cannot serve a model
FROM_THE_PRIOR = ("importance", "smc")  # and these, if the prior is improper
FAILURES = ("wrong", "crashed", "refused")
VERDICTS = ("right", "unchecked", "declined", "unconverged", *FAILURES)
DEFAULT = "auto"  # the name of the check at default settings
SECOND_SEED = 10**6  # added to the first

Verdict = tuple[str, str]  # one of VERDICTS, and the detail
Limit = Callable[[], contextlib.AbstractContextManager[None]]


class Variant(NamedTuple):
    method: str
    off: tuple[str, ...] = ()
    low_limits: bool = False

    @property
    def name(self) -> str:
        without = f" without {', '.join(sorted(self.off))}" if self.off else ""
        return self.method + without + " at low limits" * self.low_limits


@dataclass(frozen=True)
class Outcome:
    check: str
    verdict: str
    detail: str = ""
    programs: tuple[Case, ...] = ()  # the other writings that a relation fitted


def variants(seed: int, every: bool = False) -> list[Variant]:
    """The default, then all others, or else the one whose turn it is."""
    methods = [Variant(method) for method in METHODS]
    rules = [Variant("auto", tuple({rule, "exact"})) for rule in RULES]
    rules += [Variant("gibbs", (rule,)) for rule in ("sum_out", "integrate", "conjugate")]
    limited = [Variant(method, low_limits=True) for method in ("auto", "gibbs")]
    if every:
        return [Variant("auto"), *methods, *rules, *limited]
    turns = [*methods, *methods, *rules, *limited, *limited[:1] * 5]
    return [Variant("auto"), turns[seed % len(turns)]]


def _judged(run: Callable[[], Verdict]) -> Verdict:
    try:
        return run()
    except Inapplicable:
        raise
    except ppl.Error as error:
        return "refused", str(error)
    except Exception:
        return "crashed", traceback.format_exc()


def _first(faults: Iterable[str]) -> Verdict:
    return next((("wrong", fault) for fault in faults), ("right", ""))


class Trial:
    """`limited` surrounds each first try but the default run, and may end it with GivenUp."""

    def __init__(self, case: Case, seed: int, limited: Limit = contextlib.nullcontext) -> None:
        self.limited = limited
        self.case, self.seed, self.rng = case, seed, np.random.default_rng([seed, 1])
        self.plain = case.simpler or case
        self.reference = reference(self.plain, self.rng)
        self.default: Reading | None = None  # the answer at default settings, unless it is flagged

    @functools.cached_property
    def comparison(self) -> Comparison:
        return Comparison(self.plain, self.reference, sorting=True)

    @functools.cached_property
    def closer(self) -> Comparison:
        """A disagreement is not excused by a larger reference that cannot be trusted."""
        larger = reference(self.plain, self.rng, 60_000)
        return Comparison(self.plain, larger if larger.trusted else self.reference, sorting=True)

    @property
    def likely_state(self) -> States:
        if self.case.simpler:
            states, row = self.case.prior.states, self.case.prior.log_weight.argmax()
        else:
            states, row = self.reference.states, self.reference.weights.argmax()
        return {element: x[[row]] for element, x in states.items()}

    def outcomes(self, wanted: Sequence[tuple]) -> Iterator[Outcome]:
        """The density, and the answer under each variant."""
        # For an unobserved censored value, ppl samples the value before it was clamped.
        laws = self.case.prior.laws.values()
        probed = self.case.probed and laws and not any(isinstance(law, Censored) for law in laws)
        if probed:
            yield Outcome("density", *_judged(lambda: _first(joint_faults(self.case))))
        if probed and len(self.reference.weights):
            yield Outcome("plan", *_judged(self._planned))
        for variant in (Variant(*item) for item in wanted):
            yield Outcome(variant.name, *_judged(functools.partial(self.answered, *variant)))

    def _planned(self) -> Verdict:
        """Sums of data pay only in long plates, so some programs are made to use them."""
        eager = mock.patch.multiple(sufficient_statistics, MIN_ROWS=2, MAX_REMAINING_SHARE=1000)
        with (contextlib.nullcontext(), eager, low_limits(self.seed))[self.seed % 3]:
            return _first(planned_faults(self.case, self.likely_state, self.rng))

    def answered(self, method: str, off: tuple[str, ...], lowered: bool = False) -> Verdict:
        """A disagreement counts if it comes again, with a new seed and a closer reference."""
        variant = Variant(method, off, lowered)
        with low_limits(self.seed) if lowered else contextlib.nullcontext():
            verdict = self._compared(variant, self.seed, self.comparison)
            if verdict[0] == "wrong":
                return self._compared(variant, self.seed + SECOND_SEED, self.closer)
        return verdict

    def _compared(
        self, variant: Variant, seed: int, comparison: Comparison, budget: float = BUDGET
    ) -> Verdict:
        method, evidence = variant.method, comparison.reference.log_evidence
        if method == "rejection" and not evidence + self.case.evidence_gap > -6:
            return "declined", "the evidence is too rare to try"
        patient = variant.name == DEFAULT or comparison is not self.comparison
        try:
            with contextlib.nullcontext() if patient else self.limited():
                answer = fit(self.case, budget, patient, method=method, off=variant.off, seed=seed)
        except GivenUp as reason:
            return "unconverged", str(reason)
        except UsageError as error:
            if method in CHOOSY or (method in FROM_THE_PRIOR and self.case.improper):
                return "declined", str(error)
            raise
        except InferenceError:
            if evidence == -math.inf or not self.case.has_posterior:
                return "right", ""
            if math.isnan(evidence):
                return "unchecked", ""
            raise
        if evidence == -math.inf:
            return "wrong", "the evidence is impossible, yet there is an answer"
        if not self.case.has_posterior:
            return _first(["there is no posterior, yet the answer counts"] * answer.converged)
        if not answer.converged:
            if variant.name == DEFAULT and budget < LARGER_BUDGET:
                return self._compared(variant, seed, comparison, LARGER_BUDGET)
            return "unconverged", "; ".join(answer.warnings)
        reading = Reading(self.case, answer)
        try:
            require_none(comparison.faults(reading))
        except Wrong as fault:
            steps = "; ".join(f"{', '.join(s.variables)}: {s.step}" for s in answer.plan)
            return "wrong", f"{fault} (seed {seed}; {steps})"
        if variant.name == DEFAULT:
            self.default = reading
        return "unchecked" if comparison.reference.kind == "none" else "right", ""

    def metamorphoses(self, every: bool = False) -> Iterator[Outcome]:
        """After the default run: every relation that applies, or else one or two."""
        choices = Choices(f"relations {self.seed}")
        special = [name for name in SPECIAL for _ in range(1 + EXTRA_TURNS.get(name, 0))]
        orders = [dict.fromkeys(choices.shuffled(names)) for names in (special, list(GENERAL))]
        for order in orders:
            outcomes = filter(None, map(self.related, order))
            found = list(outcomes if every else itertools.islice(outcomes, 1))
            yield from found
            if found and not every and choices.chance(0.5):
                return

    def related(self, name: str) -> Outcome | None:
        """A disagreement counts if it comes again, with new seeds and more draws on both sides."""
        if self.default is None or not self.case.queries:
            return None
        subject = Subject(self.default, self.seed)
        try:
            verdict = _judged(lambda: _held(name, subject, self.limited))
            if verdict[0] == "wrong":
                subject = Subject(self.default, self.seed, again=self.seed + SECOND_SEED)
                verdict = _judged(lambda: _held(name, subject))
        except Inapplicable:
            return None
        return Outcome(name, *verdict, tuple(subject.fitted))


def _held(name: str, subject: Subject, limited: Limit = contextlib.nullcontext) -> Verdict:
    try:
        with limited():
            require_none(RELATIONS[name](subject))
    except Wrong as fault:
        return "wrong", str(fault)
    except (Flagged, GivenUp) as reason:
        return "unconverged", str(reason)
    except Declined as reason:
        return "declined", str(reason)
    return "right", ""
