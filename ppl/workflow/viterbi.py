"""The most probable path: the forward algorithm and the junction tree, with max in place of sum."""

from __future__ import annotations

import dataclasses
import math
import time

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Bound, Reported
from ppl.bind.problem import Problem
from ppl.errors import InferenceError, LimitError, UsageError
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.audit import audit
from ppl.inference.certificate import AsWritten, describe, run_call
from ppl.inference.exact import solve as exact
from ppl.inference.exact.finite import Finite
from ppl.inference.exact.marginals import NotExact
from ppl.inference.exact.solve import EXACT_TOLERANCE, RELATIVE_TOLERANCE, is_same_evidence
from ppl.inference.forward import impossible
from ppl.inference.generated_quantities import storage_type
from ppl.inference.unsolved_states import with_solvers_tried
from ppl.ir.consecutive import as_index, selected
from ppl.ir.interpreter import interpret
from ppl.ir.schedule import Flow, computing
from ppl.native import jit
from ppl.native.library import Chain
from ppl.passes.finite_domains import is_finite
from ppl.passes.joint import Joint
from ppl.passes.marginalisation import SumShape
from ppl.plan import steps
from ppl.plan.pruning import prune
from ppl.results.posterior import Posterior
from ppl.workflow.filter.timeline import some_of, without_missing_cells
from ppl.workflow.fit import Fit, solve


def most_probable_path(problem: Problem, settings: Settings) -> Posterior:
    if settings.method not in ("auto", "exact"):
        hint = "leave out --method; for the joint mode of all variables, use --method map alone"
        raise UsageError(f"the most probable path is not found by {settings.method}", hint=hint)
    start = time.perf_counter()
    problem = problem.seeded(settings.seed)
    binder = problem.bind()
    bound = binder.bound
    bound_at = time.perf_counter()
    compiled_before = jit.seconds_compiling()

    if not any(map(is_finite, bound.randoms)):
        hint = "--method map finds the mode of continuous variables"
        raise UsageError("a path needs finite discrete variables, and there are none", hint=hint)
    for random in prune(bound)[0].randoms:
        if not is_finite(random):
            return _with_parameters(problem, settings, random.origin.name)
    bound = dataclasses.replace(bound.branch(), reported=_on_the_path(problem, binder))
    joint, _ = prune(bound, also=bound.builder.cells.mask([bound.reported_cells]))
    if not bound.reported or not joint.randoms:
        hint = "query the finite discrete variables; --method map serves the others"
        raise UsageError("nothing that is reported has a most probable path", hint=hint)

    solver = _summed(bound, joint, settings)
    warnings = audit(bound, settings, everything=True)
    if not math.isfinite(solver.log_evidence):
        raise impossible(bound, settings)
    drawn, of_drawn = solver.witness(0)
    rival = drawn.copy(), of_drawn
    log_probability = _maximise(solver)
    gap = _certificate(joint, solver, log_probability, rival)
    if gap is not None:
        return _searched(problem, settings, f"max-product {describe(gap)}")

    answer = _answer(bound, joint, solver, log_probability, warnings)
    answer = with_solvers_tried(bound, answer, settings)
    result = Fit(problem, binder, answer, settings, bound).posterior()
    compiling = jit.seconds_compiling() - compiled_before
    inferring = time.perf_counter() - bound_at - compiling
    result.seconds = {"compile": bound_at - start + compiling, "infer": inferring}
    return result


def _on_the_path(problem: Problem, binder: Binder) -> list[Reported]:
    """The reported elements that depend on finite variables alone."""
    bound = binder.bound
    cells = bound.builder.cells
    drawings = [random.drawing for random in bound.randoms]
    not_finite = cells.mask(random.target for random in bound.randoms if not is_finite(random))
    left_out = Flow([*bound.builder.definitions, *drawings], cells.size).downstream(not_finite)
    is_queried = bool(problem.queries or binder.symbols.queries)
    candidates = without_missing_cells(binder, is_queried)
    parts = (some_of(reported, ~selected(left_out, reported.cells)) for reported in candidates)
    return [part for part in parts if len(part.cells)]


def _summed(bound: Bound, joint: Joint, settings: Settings) -> Finite:
    """Sum-product comes first: it gives the evidence, which a path's probability is relative to."""
    try:
        solver = Finite(joint, [], np.random.SeedSequence(0))
        if joint.guards and math.isfinite(solver.log_evidence):
            _require_defined(bound, joint, solver.log_evidence, settings)
    except NotExact as reason:
        message = f"the most probable path is out of reach: {reason}"
        raise LimitError(message, hint="--method map searches for it instead") from None
    return solver


def _require_defined(bound: Bound, joint: Joint, log_evidence: float, settings: Settings) -> None:
    """A prediction is maximised with the rest, so its guards must not cut the posterior."""
    without_predictions = exact.solve(bound, settings, summaries=False).log_evidence
    assert without_predictions is not None
    if is_same_evidence(without_predictions, log_evidence):
        return
    of_fit = {guard.expr.value for guard in prune(bound)[0].guards}
    of_predictions = (guard for guard in joint.guards if guard.expr.value not in of_fit)
    origin = next(of_predictions, joint.guards[0]).origin
    message = f"`{origin.name}` has no value in some states, so there is no path through it"
    raise InferenceError(message, origin.span, hint="guard it with `if`, or do not query it")


def _maximise(solver: Finite) -> float:
    """Leave the path in the solver's cells, and return log P(path | evidence)."""
    best = solver.marginalised.maximising()
    log_probability = -solver.log_sum
    for maximising, trace in zip(best.calls, best.draws):
        log_probability += run_call(maximising, solver.chain)
        run_call(trace, solver.chain)
    return min(log_probability, 0.0)  # rounding may leave a certain path just above


def _certificate(
    joint: Joint, solver: Finite, log_probability: float, rival: tuple[np.ndarray, float]
) -> float | None:
    """By how much the model as written refutes the solver, if it does.

    The path must have the probability that is claimed for it. So must `rival`, a draw from the
    posterior, which checks the evidence; and it must be no more probable than the path.
    """
    density = AsWritten(joint)
    chain = Chain(joint.cells.state(), np.random.SeedSequence(0), copy=False)

    def gap_at(values: np.ndarray, claimed: float) -> float:
        chain.state[as_index(solver.cells)] = values
        return density(chain) - solver.log_evidence - claimed

    rival_values, rival_log_probability = rival
    gaps = (
        gap_at(selected(solver.chain.state, solver.cells), log_probability),
        gap_at(rival_values, rival_log_probability),
        max(rival_log_probability - log_probability, 0.0),
    )
    allowed = EXACT_TOLERANCE + RELATIVE_TOLERANCE * abs(solver.log_evidence + log_probability)
    return next((gap for gap in gaps if not abs(gap) <= allowed), None)


def _answer(
    bound: Bound, joint: Joint, solver: Finite, log_probability: float, warnings: list[str]
) -> Answer:
    """The path, and what is computed from it, as one draw of one chain."""
    state = solver.chain.state
    if joint.definitions:
        interpret(computing(joint.definitions, joint.cells.mask([bound.reported_cells])), state)
    values = {}
    for reported in bound.reported:
        variable = reported.variable
        path = selected(state, reported.cells).astype(storage_type(variable))
        values[variable.name] = path[None, None]
    step = steps.PathOnTree if SumShape.TREE in solver.marginalised.shapes else steps.Viterbi
    return Answer(
        "map",
        [step(bound.names_of(joint.mask(joint.randoms)))],
        draws=Draws(solver.cells, selected(state, solver.cells).copy()[None, None]),
        reported=values,
        warnings=warnings,
        details={"log_probability_of_path": log_probability},
        log_evidence=solver.log_evidence,
    )


def _searched(problem: Problem, settings: Settings, why: str) -> Posterior:
    """By `map`, with none of the sums that have just failed their certificate."""
    if settings.method == "exact":
        raise InferenceError(f"there is no exact path: {why}", hint="leave out --method, to search")
    search = dataclasses.replace(settings, method="map", off=settings.off | {"sum_out"})
    result = solve(problem, search)
    result.plan = [*result.plan, steps.SearchedInstead(tuple(result), why).sentence()]
    if result.converged:  # or else the search has said what is wrong
        tally = f"{result.details['starts_agreeing']} of {result.details['starts']} starts"
        note = f"this path comes from a search: {tally} reached it, and none found a better one"
        result.warnings = [*result.warnings, note]
    return result


def _with_parameters(problem: Problem, settings: Settings, name: str) -> Posterior:
    """`name` is an unknown that the evidence bears on, and that is not finite."""
    if settings.method == "exact":
        hint = f"fix `{name}` with --do or as data; or leave out --method, for the joint mode"
        raise UsageError(f"an exact path needs known parameters, but `{name}` is not", hint=hint)
    result = solve(problem, dataclasses.replace(settings, method="map"))
    note = f"`{name}` is unknown, so this is the joint mode of the path and the parameters"
    result.warnings = [*result.warnings, note]
    return result
