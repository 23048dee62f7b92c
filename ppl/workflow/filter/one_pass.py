"""Filtering in one pass, checked against exact fits to the evidence so far."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np

from ppl.inference.answer import Answer, Settings
from ppl.inference.audit import audit
from ppl.inference.exact import solve as exact
from ppl.inference.exact.marginals import Mixture, NotExact, summarise
from ppl.inference.generated_quantities import require_room
from ppl.plan.description import StepFor
from ppl.plan.steps import MessagesPassed, PlanStep, RefittedInstead
from ppl.variables import Marginals
from ppl.workflow.filter.filtered_answer import DRAWING, DrawsByName, FilteredAnswer
from ppl.workflow.filter.recursions import RECURSIONS, Stepwise
from ppl.workflow.filter.timeline import Timeline

MAX_EARLY_STEP = 20  # of the first check, which keeps its fit small
# How far a filter and a fit may differ. Each may have lost digits to a badly scaled model.
PROBABILITY_TOLERANCE = 1e-6
SD_TOLERANCE = 1e-3  # in a mean or an sd, as a part of the sd
ROUNDING_TOLERANCE = 1e-13  # as a part of the figure itself


def in_one_pass(
    timeline: Timeline, settings: Settings, fallbacks: list[PlanStep]
) -> FilteredAnswer | None:
    """None if no recursion serves. `fallbacks` gains a step if one applies and fails its check."""
    found = _filtered(timeline)
    if found is None:
        return None
    mixtures, plan_step = found

    variables = [reported.variable for reported in timeline.bound.reported]
    names = tuple(variable.name for variable in variables)
    marginals = {
        variable.name: summarise(mixture, variable.values, settings.levels)
        for variable, mixture in zip(variables, mixtures)
    }

    fits = _exact_fits(timeline, settings)
    if not all(fit.converged for fit in fits.values()):
        return None  # a fit for each step will say which fail
    if fault := _fault(timeline, marginals, fits):
        fallbacks.append(RefittedInstead(names, fault))
        return None
    final = fits.get(timeline.axis.size) or _evidence_alone(timeline, settings)

    def sampler(count: int) -> DrawsByName:
        rows = sum(len(summary.mean) for summary in marginals.values())
        require_room(np.dtype(float).itemsize * count * rows)
        rng = np.random.default_rng(settings.streams(DRAWING, 1)[0])
        return {name: _draws(mixture, count, rng)[None] for name, mixture in zip(names, mixtures)}

    answer = Answer(
        "exact",
        [plan_step(names)],
        marginals=marginals,
        warnings=final.warnings,
        log_evidence=final.log_evidence,
    )
    return FilteredAnswer(answer, sampler)


def _filtered(timeline: Timeline) -> tuple[list[Mixture], StepFor] | None:
    """A recursion that runs as a routine is far quicker to set up, so those come first."""
    model = Stepwise.of(timeline)
    if model is not None:
        for recursion in RECURSIONS:
            if mixtures := recursion.run(model):
                return mixtures, recursion.plan_step

    from ppl.workflow.filter.as_learner import learner_filter  # it is slow to import

    mixtures = learner_filter(timeline)
    return (mixtures, MessagesPassed) if mixtures else None


def _exact_fits(timeline: Timeline, settings: Settings) -> dict[int, Answer]:
    """By step. Each has passed its own certificate.

    The last step shows the sum of all that went before. An early one shows evidence that acts too
    soon.
    """
    last = timeline.axis.size
    early = min((last + 1) // 2, MAX_EARLY_STEP)
    fits = {}
    for step in sorted({early, last}):
        with contextlib.suppress(NotExact):
            fits[step] = exact.solve(timeline.until(step), settings)
    return fits


def _fault(
    timeline: Timeline, marginals: Mapping[str, Marginals], fits: Mapping[int, Answer]
) -> str | None:
    if not fits:
        return "no exact fit could check the filter"
    for step, fit in fits.items():
        for reported in timeline.bound.reported:
            name = reported.variable.name
            fitted = (fit.marginals or {}).get(name)
            rows = np.flatnonzero(timeline.due(reported, step))
            if timeline.is_static(reported):
                rows += (step - 1) * len(rows)
            if fitted is not None and not _agree(marginals[name], rows, fitted):
                return f"the filter failed its check against an exact fit at step {step:,}"
    return None


def _agree(filtered: Marginals, rows: np.ndarray, fitted: Marginals) -> bool:
    if filtered.probabilities is not None and fitted.probabilities is not None:
        gaps = filtered.probabilities[rows] - fitted.probabilities
        return bool((np.abs(gaps) <= PROBABILITY_TOLERANCE).all())
    allowed = SD_TOLERANCE * np.nan_to_num(fitted.sd, posinf=0)
    return all(
        np.isclose(of_filter[rows], of_fit, ROUNDING_TOLERANCE, allowed, equal_nan=True).all()
        for of_filter, of_fit in ((filtered.mean, fitted.mean), (filtered.sd, fitted.sd))
    )


def _evidence_alone(timeline: Timeline, settings: Settings) -> Answer:
    """A forecast may have no exact summary, though the evidence has."""
    try:
        return exact.solve(timeline.until(timeline.axis.size), settings, summaries=False)
    except NotExact:
        return Answer("exact", [], warnings=audit(timeline.bound, settings, everything=True))


def _draws(mixture: Mixture, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row on its own, from one family, or from a mixture of points or normals."""
    (_, first), *others = mixture
    if not others:
        return first.draws(count, rng)
    uniforms = rng.random((count, len(first.shift)))
    cumulative = np.cumsum([weight for weight, _ in mixture], 0)
    chosen = sum(uniforms >= level for level in cumulative[:-1] / cumulative[-1])
    shifts, scales = np.array([(part.shift, part.scale) for _, part in mixture]).swapaxes(0, 1)
    shift, scale = (np.take_along_axis(x, np.asarray(chosen), 0) for x in (shifts, scales))
    return shift if first.is_point else rng.normal(shift, scale)
