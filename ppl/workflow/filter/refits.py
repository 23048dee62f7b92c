"""Filtering by a fit for each step, to the evidence so far. This serves any model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.bind.bound import Bound, Reported
from ppl.errors import Error, LimitError
from ppl.inference.answer import Answer, Settings
from ppl.inference.certificate import certified
from ppl.inference.exact import solve as exact
from ppl.inference.exact.marginals import NotExact
from ppl.inference.extremes import reported_faults
from ppl.inference.generated_quantities import checked_report, reported_draws
from ppl.inference.methods import method_named
from ppl.plan.steps import AfreshAtEachStep, PlanStep, SampledInstead
from ppl.variables import Marginals
from ppl.workflow.filter.filtered_answer import DRAWING, DrawsByName, FilteredAnswer
from ppl.workflow.filter.timeline import Timeline

# The time grows as the square of the steps, so these keep it to minutes.
MAX_EXACT_REFITS = 2000
MAX_SAMPLED_REFITS = 200


class _Refit(NamedTuple):
    step: int
    bound: Bound
    settings: Settings


def _refits(timeline: Timeline, settings: Settings) -> Iterator[_Refit]:
    """The last step comes first, so that a model that cannot be served is found out at once."""
    length = timeline.axis.size
    seeds = settings.streams(DRAWING, 1)[0].generate_state(length).tolist()
    for step in range(length, 0, -1):
        if settings.progress:
            settings.progress("filtering", 1 - step / length)
        is_due = any(timeline.due(reported, step).any() for reported in timeline.bound.reported)
        if is_due or step == length:
            of_step = replace(settings, seed=seeds[step - 1], progress=None)
            yield _Refit(step, timeline.until(step), of_step)


@contextlib.contextmanager
def _naming_step(step: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.notes += (f"this is with the evidence up to step {step:,}",)
        raise


def _require_few(timeline: Timeline, max_steps: int, fallbacks: Sequence[PlanStep]) -> None:
    if timeline.axis.size > max_steps:
        raise LimitError(
            f"filtering this model takes a fit for each of {timeline.axis.size:,} steps, "
            f"past the limit of {max_steps:,}",
            notes=[fallback.sentence().why for fallback in fallbacks],
            hint="use fewer steps, or put the parameters on a grid with Categorical: "
            "chains of finite and Gaussian unknowns take one pass",
        )


def _described_by(last: Answer) -> Answer:
    """The fit to all the evidence gives the plan and the log evidence."""
    return Answer(
        last.method,
        [AfreshAtEachStep(step.variables, step.sentence()) for step in last.plan],
        log_evidence=last.log_evidence,
        log_evidence_error=last.log_evidence_error,
        independent=last.independent,
        approximate=last.approximate,
        effective_size=last.effective_size,
    )


def by_exact_fits(
    timeline: Timeline, settings: Settings, fallbacks: list[PlanStep]
) -> FilteredAnswer | None:
    """None if some step has no exact answer. `fallbacks` gains a step if a certificate failed."""
    _require_few(timeline, MAX_EXACT_REFITS, fallbacks)
    solve = exact.run if settings.method == "exact" else exact.solve  # the first refuses outright
    answer = None
    by_step = []
    for refit in _refits(timeline, settings):
        try:
            with _naming_step(refit.step):
                fit = solve(refit.bound, refit.settings)
        except NotExact as reason:
            if reason.uncertified:
                names = tuple(reported.variable.name for reported in timeline.bound.reported)
                fallbacks.append(SampledInstead(names, str(reason)))
            return None
        by_step.append(fit.marginals or {})
        answer = answer or replace(_described_by(fit), warnings=[*fit.warnings])
        if answer.converged and not fit.converged:
            answer.converged = False
            answer.warnings = [f"at step {refit.step}: {text}" for text in fit.warnings]
    assert answer is not None
    answer.marginals = {
        reported.variable.name: _joined_marginals(timeline, reported, by_step)
        for reported in timeline.bound.reported
    }

    def sampler(count: int) -> DrawsByName:
        """The fits are made again, since keeping them all would fill the memory."""
        draws = []
        for refit in _refits(timeline, replace(settings, progress=None)):
            draw = exact.solve(refit.bound, refit.settings, summaries=False).sampler
            assert draw is not None
            draws.append(reported_draws(refit.bound, draw(count), refit.settings))
        return _joined_draws(timeline, draws)

    return FilteredAnswer(answer, sampler)


def _sampled(refit: _Refit) -> Answer:
    """With its reported draws made and checked."""
    step, bound, settings = refit
    with _naming_step(step):
        fit = certified(method_named(settings.method).run, bound, settings)
    if fit.details.get("interrupted"):
        raise KeyboardInterrupt  # the earlier steps have no answer at all
    if fit.reported is None:
        assert fit.draws is not None
        fit.reported, fit.undefined = checked_report(bound, fit.draws, settings)
    if fit.draws is not None and not fit.undefined:
        fit.undefined = reported_faults(bound, fit.draws, fit.reported, {}, settings)
    return fit


def by_sampled_fits(
    timeline: Timeline, settings: Settings, fallbacks: Sequence[PlanStep]
) -> FilteredAnswer:
    """The answer is as trustworthy as the worst of its steps."""
    _require_few(timeline, MAX_SAMPLED_REFITS, fallbacks)
    answer = None
    by_step = []
    for refit in _refits(timeline, replace(settings, off=settings.off | {"exact"})):
        fit = _sampled(refit)
        by_step.append(fit.reported or {})
        answer = answer or _described_by(fit)
        answer.converged &= fit.converged and not fit.undefined
        answer.independent &= fit.independent
        sizes = [size for size in (answer.effective_size, fit.effective_size) if size is not None]
        answer.effective_size = min(sizes, default=None)
        answer.warnings += [
            f"at step {refit.step}: {text}" for text in (*fit.warnings, *fit.undefined)
        ]
    assert answer is not None
    answer.reported = _joined_draws(timeline, by_step)
    return FilteredAnswer(answer)


def _joined(timeline: Timeline, reported: Reported, by_step: Sequence[Any], axis: int = 0) -> Any:
    """The steps' figures, given last step first, in the order of the elements."""
    joined = np.concatenate(by_step[::-1], axis)
    if timeline.is_static(reported):
        return joined
    in_time = np.argsort(timeline.reporting_steps(reported), kind="stable")
    return joined.take(np.argsort(in_time), axis)


def _joined_draws(timeline: Timeline, by_step: Sequence[DrawsByName]) -> DrawsByName:
    """Every step is cut to the fewest chains and draws that any has."""
    chains, count = np.min([draws.shape[:2] for step in by_step for draws in step.values()], 0)
    joined = {}
    for reported in timeline.bound.reported:
        name = reported.variable.name
        parts = [step[name][:chains, :count] for step in by_step if name in step]
        joined[name] = _joined(timeline, reported, parts, axis=2)
    return joined


def _joined_marginals(
    timeline: Timeline, reported: Reported, by_step: Sequence[Mapping[str, Marginals]]
) -> Marginals:
    name = reported.variable.name
    parts = [step[name] for step in by_step if name in step]

    def joined(columns: Sequence[Any]) -> Any:
        if any(column is None for column in columns):
            return None
        return _joined(timeline, reported, columns)

    forms = joined([part.forms for part in parts])
    return Marginals(
        mean=joined([part.mean for part in parts]),
        sd=joined([part.sd for part in parts]),
        quantiles=joined([part.quantiles for part in parts]),
        probabilities=joined([part.probabilities for part in parts]),
        forms=None if forms is None else tuple(forms.tolist()),
    )
