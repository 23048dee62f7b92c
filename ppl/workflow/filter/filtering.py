"""Filtering: the belief after each step, given only the evidence so far."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.bind.bound import Bound, Reported
from ppl.bind.problem import Problem
from ppl.errors import Error, LimitError
from ppl.inference.answer import Answer, Settings
from ppl.inference.certificate import certified
from ppl.inference.exact import solve as exact
from ppl.inference.exact.marginals import Mixture, NotExact, summarise
from ppl.inference.extremes import reported_faults
from ppl.inference.forward import audit
from ppl.inference.generated_quantities import checked_report, reported_draws, require_room
from ppl.inference.methods import method_named
from ppl.native import jit
from ppl.plan.steps import (
    AfreshAtEachStep,
    EvidenceFromTheStart,
    Filtering,
    PlanStep,
    RefittedInstead,
    SampledInstead,
    sentences,
)
from ppl.results.heavy_tails import tail_cautions
from ppl.results.posterior import Posterior
from ppl.variables import Axis, Marginals, Variable
from ppl.workflow.filter.recursions import RECURSIONS, Stepwise
from ppl.workflow.filter.timeline import Timeline, timeline

MAX_EXACT_REFITS, MAX_SAMPLED_REFITS = 2000, 200
EARLY_STEP = 20  # the certificate's earlier step is at most this, which keeps its fit small
CHANCE_TOLERANCE = 1e-6
SD_TOLERANCE = 1e-3  # of a mean or an sd, as a part of the sd
ROUNDING = 1e-13  # as a part of the figure itself
DRAWING = 5  # the purpose of this module's random stream


def filtered(problem: Problem, settings: Settings, along: str | None = None) -> Posterior:
    """`along` names the size that counts the steps."""
    start, binder = time.perf_counter(), problem.bind()
    line = timeline(problem, binder, along)
    begun, compiled = time.perf_counter(), jit.seconds_compiling()
    bound, source, found = line.bound, problem.structure.source, None
    notes: list[PlanStep] = []
    if settings.method in ("auto", "exact") and "exact" not in settings.off:
        found = _in_one_pass(line, settings, notes) or _refitted_exactly(line, settings, notes)
    found = found or _refitted(line, settings, notes)
    variables = [_by_step(line, item) for item in bound.reported]
    steps = f"the {line.axis.size:,} steps" + (f" of {line.axis.name}" if line.axis.name else "")
    early = {table.origin.name: None for table, own in line.evidence if not own.any()}
    found["plan"] = sentences(
        [
            Filtering(tuple(v.name for v in variables), steps),
            *found["plan"],
            *notes,
            EvidenceFromTheStart(tuple(early), steps),
        ]
    )
    found["warnings"] = [*bound.warnings, *found["warnings"]]
    result = Posterior(
        seed=settings.seed,
        variables=variables,
        details={"filtered_steps": line.axis.size},
        observed=bound.observed,
        question="a filtered result",
        model_text=source.text,
        model_name=source.name,
        **found,
    )
    if any(random.draw is None for random in bound.randoms):
        result.log_evidence = None
    if settings.draws and result.sampler:
        result.sample(settings.chains * settings.draws)
    result.warnings = [*result.warnings, *tail_cautions(result)]
    compiling = jit.seconds_compiling() - compiled
    inferring = time.perf_counter() - begun - compiling
    result.seconds = {"compile": begun - start + compiling, "infer": inferring}
    return result


def _by_step(line: Timeline, item: Reported) -> Variable:
    """A static variable gains a leading axis of steps."""
    variable, length = item.variable, line.axis.size
    if not line.is_static(item):
        return variable
    starts, fixed = math.prod(variable.shape) * np.arange(length), variable.fixed
    return dataclasses.replace(
        variable,
        axes=(Axis(length, line.axis.name or "step", line.axis.labels), *variable.axes),
        elements=np.add.outer(starts, variable.elements).ravel(),
        fixed=None if fixed is None else np.broadcast_to(fixed, (length, *variable.shape)),
    )


def _in_one_pass(
    line: Timeline, settings: Settings, notes: list[PlanStep]
) -> dict[str, Any] | None:
    """`notes` gains a step if a filter applies, and fails its certificate."""
    model = Stepwise.of(line)
    if model is None:
        return None
    reported = line.bound.reported
    attempts = ((recursion(model), step) for recursion, step in RECURSIONS)
    beliefs, step = next((attempt for attempt in attempts if attempt[0]), (None, None))
    if not beliefs or not step:
        return None
    marginals = [summarise(parts, item.variable.values) for item, parts in zip(reported, beliefs)]
    whole, fault = _certify(line, marginals, settings)
    if fault:
        names = tuple(item.variable.name for item in reported)
        notes.append(RefittedInstead(names, fault))
        return None
    if whole is None:  # the evidence alone is out of reach
        whole = Answer("exact", [], warnings=audit(line.bound, settings, everything=True))
    by_name = {item.variable.name: parts for item, parts in zip(reported, beliefs)}

    def sampler(count: int) -> dict[str, np.ndarray]:
        require_room(8 * count * sum(len(parts[0][0]) for parts in beliefs))
        rng = np.random.default_rng(settings.streams(DRAWING, 1)[0])
        return {name: _drawn(parts, count, rng)[None] for name, parts in by_name.items()}

    return {
        "method": "exact",
        "plan": [step(tuple(by_name))],
        "marginals": dict(zip(by_name, marginals)),
        "sampler": sampler,
        "log_evidence": whole.log_evidence,
        "warnings": whole.warnings,
    }


def _certify(
    line: Timeline, marginals: Sequence[Marginals], settings: Settings
) -> tuple[Answer | None, str | None]:
    """Compare a filter with exact fits to the evidence so far, which have their own certificate.

    The last step shows the sum of all that went before, and an early one shows evidence that acts
    too soon. Returns the fit to all the evidence, if there is one, and what is wrong, if anything.
    """
    last = line.axis.size
    fits = {}
    for step in {min((last + 1) // 2, EARLY_STEP), last}:
        with contextlib.suppress(NotExact):
            fits[step] = exact.solve(line.until(step), settings)
    if not fits:
        return None, "no exact fit could check the filter"
    for step, fit in fits.items():
        for item, own in zip(line.bound.reported, marginals):
            fitted = (fit.marginals or {}).get(item.variable.name)
            rows: Any = line.due(item, step)
            if line.is_static(item):
                rows = slice((step - 1) * len(rows), step * len(rows))
            if fitted is not None and not _agree(own, rows, fitted):
                return None, f"the filter failed its check against an exact fit at step {step:,}"
    if last not in fits:  # a forecast may have no exact summary, though the evidence has
        with contextlib.suppress(NotExact):
            fits[last] = exact.solve(line.until(last), settings, summaries=False)
    return fits.get(last), None


def _agree(filtered: Marginals, rows: Any, fitted: Marginals) -> bool:
    if filtered.probabilities is not None and fitted.probabilities is not None:
        return np.allclose(filtered.probabilities[rows], fitted.probabilities, 0, CHANCE_TOLERANCE)
    allowed = SD_TOLERANCE * np.nan_to_num(fitted.sd, posinf=0)
    return all(
        np.isclose(own[rows], theirs, ROUNDING, allowed, equal_nan=True).all()
        for own, theirs in ((filtered.mean, fitted.mean), (filtered.sd, fitted.sd))
    )


def _drawn(parts: Mixture, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row on its own, from one family or from point masses on consecutive values."""
    first = parts[0][1]
    shape = (count, len(first.shift))
    if first.family == "Normal":
        return rng.normal(first.shift, first.scale, shape)
    u: Any = rng.random(shape)
    if first.family != "point":
        return first.quantile(u)
    below = np.cumsum([weight for weight, _ in parts], 0)
    return first.shift + sum(u >= level for level in below / below[-1])


def _each_step(line: Timeline, settings: Settings) -> Iterator[tuple[int, Bound, Settings]]:
    """The last step comes first, so that a model that cannot be served is found out at once."""
    length = line.axis.size
    seeds = settings.streams(DRAWING, 1)[0].generate_state(length).tolist()
    for step in range(length, 0, -1):
        if settings.progress:
            settings.progress("filtering", 1 - step / length)
        if step == length or any(line.due(item, step).any() for item in line.bound.reported):
            own = dataclasses.replace(settings, seed=seeds[step - 1], progress=None)
            yield step, line.until(step), own


@contextlib.contextmanager
def _at_step(step: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.notes += (f"this is with the evidence up to step {step:,}",)
        raise


def _require_few(line: Timeline, most: int, notes: Sequence[PlanStep]) -> None:
    if line.axis.size > most:
        raise LimitError(
            f"filtering this model takes a fit for each of {line.axis.size:,} steps, "
            f"past the limit of {most:,}",
            notes=[note.sentence().why for note in notes],
            hint="use fewer steps. Finite chains, conjugate pairs and linear-Gaussian chains "
            "have no limit, if nothing else is unknown and only their own variables are queried",
        )


def _joined(line: Timeline, item: Reported, parts: Sequence[Any], axis: int = 0) -> Any:
    """The steps' figures (last step first) in the order of the elements."""
    joined = np.concatenate(parts[::-1], axis)
    if line.is_static(item):
        return joined
    order = np.argsort(np.minimum(line.of_cells[item.cells], line.axis.size), kind="stable")
    return joined.take(np.argsort(order), axis)


def _joined_draws(line: Timeline, steps: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Any]:
    chains, count = np.min([values.shape[:2] for step in steps for values in step.values()], 0)
    return {
        name: _joined(line, item, [s[name][:chains, :count] for s in steps if name in s], 2)
        for item in line.bound.reported
        for name in [item.variable.name]
    }


def _joined_marginals(line: Timeline, item: Reported, parts: Sequence[Marginals]) -> Marginals:
    def joined(field: str) -> Any:
        columns = [getattr(part, field) for part in parts]
        return None if any(c is None for c in columns) else _joined(line, item, columns)

    fields = map(joined, ("mean", "sd", "quantiles", "probabilities"))
    forms = joined("forms")
    return Marginals(*fields, forms=None if forms is None else tuple(forms.tolist()))  # type: ignore[misc]


def _refitted_exactly(
    line: Timeline, settings: Settings, notes: list[PlanStep]
) -> dict[str, Any] | None:
    _require_few(line, MAX_EXACT_REFITS, notes)
    solve, steps, found = exact.run if settings.method == "exact" else exact.solve, [], None

    def sampler(count: int) -> dict[str, np.ndarray]:
        drawn = []
        for _, bound, own in _each_step(line, dataclasses.replace(settings, progress=None)):
            draw = exact.solve(bound, own, summaries=False).sampler
            assert draw is not None
            drawn.append(reported_draws(bound, draw(count), own))
        return _joined_draws(line, drawn)

    for step, bound, own in _each_step(line, settings):
        try:
            with _at_step(step):
                answer = solve(bound, own)
        except NotExact as reason:
            if reason.uncertified:
                names = tuple(item.variable.name for item in line.bound.reported)
                notes.append(SampledInstead(names, str(reason)))
            return None
        steps.append(answer.marginals or {})
        found = found or _description(answer)
    return (found or {}) | {
        "sampler": sampler,
        "marginals": {
            name: _joined_marginals(line, item, [s[name] for s in steps if name in s])
            for item in line.bound.reported
            for name in [item.variable.name]
        },
    }


def _description(last: Answer) -> dict[str, Any]:
    kept = ("method", "warnings", "independent", "approximate", "effective_size")
    kept += ("log_evidence", "log_evidence_error")  # type: ignore[assignment]
    plan = [AfreshAtEachStep(step.variables, step.sentence()) for step in last.plan]
    return {field: getattr(last, field) for field in kept} | {"plan": plan}


def _refitted(line: Timeline, settings: Settings, notes: Sequence[PlanStep]) -> dict[str, Any]:
    _require_few(line, MAX_SAMPLED_REFITS, notes)
    sampling = dataclasses.replace(settings, off=settings.off | {"exact"})
    method, steps, warnings = method_named(settings.method), [], []
    found: dict[str, Any] = {}
    for step, bound, own in _each_step(line, sampling):
        with _at_step(step):
            answer = certified(method.run, bound, own)
        if answer.details.get("interrupted"):
            raise KeyboardInterrupt  # the earlier steps have no answer at all
        if answer.reported is None:
            assert answer.draws is not None
            answer.reported, answer.undefined = checked_report(bound, answer.draws, own)
        if answer.draws is not None and not answer.undefined:
            answer.undefined = reported_faults(bound, answer.draws, answer.reported, {}, own)
        steps.append(answer.reported)
        found = found or _description(answer) | {"converged": True}
        found["converged"] &= answer.converged and not answer.undefined
        found["independent"] &= answer.independent
        sizes = (found["effective_size"], answer.effective_size)
        found["effective_size"] = min((size for size in sizes if size is not None), default=None)
        warnings += [f"at step {step}: {text}" for text in (*answer.warnings, *answer.undefined)]
    return found | {"draws": _joined_draws(line, steps), "warnings": warnings}
