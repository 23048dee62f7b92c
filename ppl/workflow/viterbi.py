"""The most probable path: the forward algorithm and the junction tree, with max in place of sum."""

from __future__ import annotations

import dataclasses
import math
import time

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.problem import Problem
from ppl.errors import InferenceError, LimitError, UsageError
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.certificate import AsWritten, describe, run_call
from ppl.inference.exact import solve as exact
from ppl.inference.exact.finite import Finite
from ppl.inference.exact.marginals import NotExact
from ppl.inference.exact.solve import EXACT_TOLERANCE, RELATIVE_TOLERANCE
from ppl.inference.forward import audit, impossible
from ppl.inference.generated_quantities import storage_type
from ppl.ir.interpreter import interpret
from ppl.ir.schedule import Flow, computing
from ppl.native import jit
from ppl.native.library import Chain
from ppl.passes.joint import Joint
from ppl.passes.potentials import is_finite
from ppl.plan import steps
from ppl.plan.pruning import prune
from ppl.results.posterior import Posterior
from ppl.workflow.filter.timeline import some_of, without_missing_cells
from ppl.workflow.fit import Fit, solve


def most_probable_path(problem: Problem, settings: Settings) -> Posterior:
    if settings.method not in ("auto", "exact"):
        hint = "leave out --method; for the joint mode of all variables, use --method map alone"
        raise UsageError(f"the most probable path is not found by {settings.method}", hint=hint)
    start, binder = time.perf_counter(), problem.bind()
    begun, compiled, bound = time.perf_counter(), jit.seconds_compiling(), binder.bound
    cells = bound.builder.cells
    if not any(map(is_finite, bound.randoms)):
        hint = "--method map finds the mode of continuous variables"
        raise UsageError("a path needs finite discrete variables, and there are none", hint=hint)
    if unknown := next((r for r in prune(bound)[0].randoms if not is_finite(r)), None):
        return _with_parameters(problem, settings, unknown.origin.name)
    drawings = [random.drawing for random in bound.randoms]
    vague = Flow([*bound.builder.definitions, *drawings], cells.size).downstream(
        cells.mask(random.target for random in bound.randoms if not is_finite(random))
    )
    wanted = without_missing_cells(binder, bool(problem.queries or binder.symbols.queries))
    bound.reported = [some_of(i, ~vague[i.cells]) for i in wanted if not vague[i.cells].all()]
    joint, _ = prune(bound, also=cells.mask([bound.reported_cells]))
    if not bound.reported or not joint.randoms:
        hint = "query the finite discrete variables; --method map serves the others"
        raise UsageError("nothing that is reported has a most probable path", hint=hint)
    try:
        solver = Finite(joint, [], np.random.SeedSequence(0))
        if math.isfinite(solver.log_evidence):
            _require_defined(bound, joint, solver.log_evidence, settings)
    except NotExact as reason:
        message = f"the most probable path is out of reach: {reason}"
        raise LimitError(message, hint="--method map searches for it instead") from None
    warnings = audit(bound, settings, everything=True)
    if not math.isfinite(solver.log_evidence):
        raise impossible(bound, settings)
    rival = solver.witness(0)
    log_probability = _maximise(solver)
    if (gap := _certificate(joint, solver, log_probability, rival)) is not None:
        return _searched(problem, settings, f"max-product {describe(gap)}")
    state = solver.chain.state
    if joint.definitions:
        interpret(computing(joint.definitions, cells.mask([bound.reported_cells])), state)
    kind = steps.PathOnTree if "tree" in solver.marginalised.shapes else steps.Viterbi
    answer = Answer(
        "map",
        [kind(bound.names_of(joint.mask(joint.randoms)))],
        Draws(solver.cells, state[solver.cells][None, None]),
        {
            item.variable.name: state[item.cells].astype(storage_type(item.variable))[None, None]
            for item in bound.reported
        },
        warnings=warnings,
        details={"log_probability_of_path": log_probability},
        log_evidence=solver.log_evidence,
    )
    result = Fit(problem, binder, answer, settings).posterior()
    compiling = jit.seconds_compiling() - compiled
    inferring = time.perf_counter() - begun - compiling
    result.seconds = {"compile": begun - start + compiling, "infer": inferring}
    return result


def _maximise(solver: Finite) -> float:
    """Leave the path in the solver's cells, and return log P(path | evidence)."""
    log_probability, best = 0.0, solver.marginalised.maximising()
    for summing, maximising, trace in zip(solver.marginalised.calls, best.calls, best.draws):
        log_probability -= run_call(summing, solver.chain)
        log_probability += run_call(maximising, solver.chain)
        run_call(trace, solver.chain)
    return min(log_probability, 0.0)


def _certificate(
    joint: Joint, solver: Finite, log_probability: float, rival: tuple[np.ndarray, float]
) -> float | None:
    """By how much the model as written refutes the solver, if it does.

    The path must have the probability that is claimed for it. So must `rival`, a draw from the
    posterior, which checks the evidence; and it must be no more probable than the path.
    """
    density = AsWritten(joint)
    chain = Chain(joint.cells.state(), np.random.SeedSequence(0))
    path = solver.chain.state[solver.cells], log_probability
    gaps = []
    for values, claimed in (path, rival):
        chain.state[solver.cells] = values
        gaps.append(density(chain) - solver.log_evidence - claimed)
    gaps.append(max(rival[1] - log_probability, 0.0))
    allowed = EXACT_TOLERANCE + RELATIVE_TOLERANCE * abs(solver.log_evidence + log_probability)
    return next((gap for gap in gaps if not abs(gap) <= allowed), None)


def _require_defined(bound: Bound, joint: Joint, log_evidence: float, settings: Settings) -> None:
    """A prediction is maximised with the rest, so its checks must not cut the posterior."""
    if not joint.guards:
        return
    alone = exact.solve(bound, settings, summaries=False).log_evidence
    assert alone is not None
    if abs(alone - log_evidence) > 1e-9 + RELATIVE_TOLERANCE * abs(alone):
        fitted = {guard.expr.value for guard in prune(bound)[0].guards}
        own = (guard for guard in joint.guards if guard.expr.value not in fitted)
        origin = next(own, joint.guards[0]).origin
        message = f"`{origin.name}` has no value in some states, so there is no path through it"
        raise InferenceError(message, origin.span, hint="guard it with `if`, or do not query it")


def _searched(problem: Problem, settings: Settings, why: str) -> Posterior:
    if settings.method == "exact":
        raise InferenceError(f"there is no exact path: {why}", hint="leave out --method, to search")
    search = dataclasses.replace(settings, method="map", off=settings.off | {"sum_out"})
    result = solve(problem, search)
    result.plan = [*result.plan, steps.SearchedInstead(tuple(result), why).sentence()]
    if result.converged:  # or else the search has said what is wrong
        tally = "{starts_agreeing} of {starts} starts".format_map(result.details)
        note = f"this path comes from a search: {tally} reached it, and none found a better one"
        result.warnings = [*result.warnings, note]
    return result


def _with_parameters(problem: Problem, settings: Settings, name: str) -> Posterior:
    if settings.method == "exact":
        hint = f"fix `{name}` with --do or as data; or leave out --method, for the joint mode"
        raise UsageError(f"an exact path needs known parameters, but `{name}` is not", hint=hint)
    result = solve(problem, dataclasses.replace(settings, method="map"))
    note = f"`{name}` is unknown, so this is the joint mode of the path and the parameters"
    result.warnings = [*result.warnings, note]
    return result
