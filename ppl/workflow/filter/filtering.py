"""The answer to `--filter`: in one pass if that is possible, or else by a fit for each step."""

from __future__ import annotations

import dataclasses
import math
import time

import numpy as np

from ppl.bind.bound import Reported
from ppl.bind.problem import Problem
from ppl.inference.answer import Settings
from ppl.inference.normalisation import require_normalised_in_prior
from ppl.native import jit
from ppl.plan.steps import EvidenceFromTheStart, Filtering, PlanStep, sentences, simulated_observers
from ppl.results.heavy_tails import tail_cautions
from ppl.results.posterior import Posterior
from ppl.variables import Axis, Variable
from ppl.workflow.filter.filtered_answer import FilteredAnswer
from ppl.workflow.filter.one_pass import in_one_pass
from ppl.workflow.filter.refits import by_exact_fits, by_sampled_fits
from ppl.workflow.filter.step_assignment import timeline_of
from ppl.workflow.filter.timeline import Timeline


def filtered(problem: Problem, settings: Settings, along: str | None = None) -> Posterior:
    """`along` names the size that counts the steps."""
    start = time.perf_counter()
    problem = problem.seeded(settings.seed)
    timeline = timeline_of(problem, problem.bind(), along)
    bound_at = time.perf_counter()
    compiled_before = jit.seconds_compiling()

    result = _posterior(problem, timeline, settings)
    if settings.draws and result.sampler:
        result.sample(settings.chains * settings.draws)
    result.warnings = [*result.warnings, *tail_cautions(result)]

    compiling = jit.seconds_compiling() - compiled_before
    inferring = time.perf_counter() - bound_at - compiling
    result.seconds = {"compile": bound_at - start + compiling, "infer": inferring}
    return result


def _filter(timeline: Timeline, settings: Settings, fallbacks: list[PlanStep]) -> FilteredAnswer:
    if settings.method in ("auto", "exact") and "exact" not in settings.off:
        for way in (in_one_pass, by_exact_fits):
            if outcome := way(timeline, settings, fallbacks):
                return outcome
    return by_sampled_fits(timeline, settings, fallbacks)


def _posterior(problem: Problem, timeline: Timeline, settings: Settings) -> Posterior:
    bound = timeline.bound
    require_normalised_in_prior(bound, settings)
    fallbacks: list[PlanStep] = []  # why a quicker way was given up
    outcome = _filter(timeline, settings, fallbacks)
    answer = outcome.answer
    has_proper_priors = all(random.draw is not None for random in bound.randoms)
    return Posterior(
        method=answer.method,
        seed=settings.seed,
        interval=settings.interval,
        variables=[_by_step(timeline, reported) for reported in bound.reported],
        draws=answer.reported,
        marginals=answer.marginals,
        sampler=outcome.sampler,
        independent=answer.independent,
        effective_size=answer.effective_size,
        approximate=answer.approximate or bool(bound.simulations),
        log_evidence=answer.log_evidence if has_proper_priors else None,
        log_evidence_error=answer.log_evidence_error,
        plan=sentences(_plan(timeline, [*answer.plan, *fallbacks])),
        warnings=[*bound.warnings, *answer.warnings],
        converged=answer.converged,
        details={"filtered_steps": timeline.axis.size},
        observed=bound.observed,
        question="a filtered result",
        model_text=problem.structure.source.text,
        model_name=problem.structure.source.name,
    )


def _plan(timeline: Timeline, of_method: list[PlanStep]) -> list[PlanStep]:
    steps = f"the {timeline.axis.size:,} steps"
    if timeline.axis.name:
        steps += f" of {timeline.axis.name}"
    names = tuple(reported.variable.name for reported in timeline.bound.reported)
    at_step_0 = (table.origin.name for table, of_rows in timeline.evidence if not of_rows.any())
    from_the_start = tuple(dict.fromkeys(at_step_0))
    return [
        *simulated_observers(timeline.bound.simulations),
        Filtering(names, steps),
        *of_method,
        EvidenceFromTheStart(from_the_start, steps),
    ]


def _by_step(timeline: Timeline, reported: Reported) -> Variable:
    """A static variable gains a leading axis of steps."""
    variable = reported.variable
    if not timeline.is_static(reported):
        return variable
    length = timeline.axis.size
    starts = math.prod(variable.shape) * np.arange(length)
    fixed = variable.fixed
    return dataclasses.replace(
        variable,
        axes=(Axis(length, timeline.axis.name or "step", timeline.axis.labels), *variable.axes),
        elements=np.add.outer(starts, variable.elements).ravel(),
        fixed=None if fixed is None else np.broadcast_to(fixed, (length, *variable.shape)),
    )
