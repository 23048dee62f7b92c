"""The method `exact`: solve the model, summarise it, and certify the answer.

If q is the posterior, then log p(x, y) - log q(x) is the log evidence at every x. The certificate
tests that at a few draws from q, with p from the model as written.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import UsageError
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.audit import audit
from ppl.inference.certificate import (
    CERTIFYING,
    ROUNDINGS,
    TOLERANCE,
    AsWritten,
    Uncertified,
    describe,
)
from ppl.inference.exact.cutset import CutsetConditioning
from ppl.inference.exact.estimands import Question, pose_questions, refusal
from ppl.inference.exact.marginals import NotExact
from ppl.inference.exact.open_counts import WIDENING, is_open_count, outgrowing, safe_reach
from ppl.inference.exact.reported_marginals import reported_marginals
from ppl.inference.exact.solvers import Solver, require_tractable, solvers_for
from ppl.inference.forward import impossible
from ppl.inference.unsolved_states import with_solvers_tried
from ppl.ir.algebra import has_large_counts
from ppl.ir.consecutive import as_index, selected
from ppl.ir.statements import Random, Role
from ppl.native.library import Chain
from ppl.passes.joint import Joint
from ppl.plan.explanation import Planned
from ppl.plan.planner import shared_stages
from ppl.plan.simplification import as_written, simplified
from ppl.plan.steps import PlanStep
from ppl.quick_dataclass import dataclass
from ppl.variables import Marginals

# Of the discrete variables of a group with continuous ones. Each setting is a solution of its own,
# so `auto` turns to sampling sooner.
MAX_SETTINGS = {"auto": 128, "exact": 4096}

WITNESSES = 3  # points at which an answer is certified
EXACT_TOLERANCE = 1e-6  # in log density, unless rounding explains more
EVIDENCE_TOLERANCE = 1e-9  # between two exact values of one log evidence
RELATIVE_TOLERANCE = 1e-11  # besides those, of a log density that is a long sum

# A predicted count has no upper bound, so its range is cut, and widened until nothing changes.
FIRST_REACH = 2 / 3  # so that the second range, which usually settles it, is the standard one
RANGE_TOLERANCE = 1e-9  # between the moments under two ranges, relative to |mean| + sd


def is_same_evidence(log_evidence: float, other: float) -> bool:
    allowed = EVIDENCE_TOLERANCE + RELATIVE_TOLERANCE * abs(log_evidence)
    return abs(log_evidence - other) <= allowed


@dataclass(frozen=True, eq=False)
class _Solution:
    joint: Joint
    solvers: list[Solver]
    marginals: dict[str, Marginals] | None = None
    undefined: Sequence[str] = ()  # why some moments have no value

    @classmethod
    def of(cls, joint: Joint, settings: Settings, questions: Sequence[Question] = ()) -> _Solution:
        max_settings = MAX_SETTINGS[settings.method]
        return cls(joint, solvers_for(joint, questions, settings, max_settings))

    @property
    def log_evidence(self) -> float:
        return sum(solver.log_evidence for solver in self.solvers)

    def summarised(self, bound: Bound, levels: np.ndarray) -> _Solution:
        if not math.isfinite(self.log_evidence):
            return self
        solved = (
            marginal for solver in self.solvers for marginal in solver.marginals_by_question()
        )
        marginals, undefined = reported_marginals(bound, solved, levels)
        return replace(self, marginals=marginals, undefined=undefined)

    def agrees_with(self, narrower: _Solution) -> bool:
        if self.marginals is None or narrower.marginals is None:
            return self.marginals is narrower.marginals
        same_moments = map(_same_moments, self.marginals.values(), narrower.marginals.values())
        return all(same_moments) and is_same_evidence(self.log_evidence, narrower.log_evidence)

    def steps(self, bound: Bound) -> list[PlanStep]:
        def names(cells: np.ndarray) -> tuple[str, ...]:
            return bound.names_behind(self.joint.cells.mask([cells]))

        return [step for solver in self.solvers for step in solver.steps(names)]

    def sample(self, count: int) -> Draws:
        cells = [np.empty(0, np.int64)]
        values = [np.empty((count, 0), np.int8)]  # the narrowest type, so that it widens no other
        for solver in self.solvers:
            if len(solver.cells):
                cells.append(solver.cells)
                values.append(solver.sample(count))
        return Draws(np.concatenate(cells), np.concatenate(values, 1)[None])


def _same_moments(wider: Marginals, narrower: Marginals) -> bool:
    """Of those that are finite. A wider range cannot mend one that has overflowed."""
    allowed = RANGE_TOLERANCE * (np.abs(wider.mean) + np.where(np.isfinite(wider.sd), wider.sd, 0))
    with np.errstate(invalid="ignore"):
        return not any(
            (np.isfinite(new) & (np.abs(new - old) > allowed)).any()
            for new, old in ((wider.mean, narrower.mean), (wider.sd, narrower.sd))
        )


def run(bound: Bound, settings: Settings) -> Answer:
    try:
        return solve(bound, settings)
    except NotExact as reason:
        hint = "auto samples instead; smc also estimates the evidence"
        raise UsageError(f"exact cannot serve this model: {reason}", hint=hint) from None


def explain(bound: Bound, settings: Settings) -> Planned:
    return Planned(run(bound, settings).plan, shared_stages(bound, settings.off))


def solve(bound: Bound, settings: Settings, summaries: bool = True) -> Answer:
    """Raises NotExact. Without `summaries`, the answer has only the evidence and the sampler."""
    try:
        return with_solvers_tried(bound, _solve(bound, settings, summaries), settings)
    except Uncertified as failure:
        if failure.rule != "cholesky":
            reason = NotExact(f"the exact answer {describe(failure.gap)}")
            reason.of_posterior = reason.uncertified = True
            raise reason from None
        answer = solve(bound, replace(settings, off=settings.off | {"cholesky"}), summaries)
        answer.plan.append(failure.step(bound))
        return answer


def _solve(bound: Bound, settings: Settings, summaries: bool) -> Answer:
    written = as_written(bound, settings.off).joint
    # Sufficient statistics would part the terms of a large count's mass, which cancel.
    is_large = has_large_counts([table.expr for table in written.terms])
    fitted, predicted, _ = simplified(bound, settings.off | {"sums"} if is_large else settings.off)
    try:
        require_tractable(fitted.randoms)
    except NotExact as reason:
        reason.of_posterior = True
        raise
    if summaries:
        solution = _with_predictions(bound, fitted, predicted, settings)
    else:
        solution = _Solution.of(fitted, settings)
    log_evidence = solution.log_evidence
    of_predictions = solution.joint.terms[len(fitted.terms) :]
    warnings = audit(bound, settings, everything=True)

    # Predictions integrate to one, unless their guards fail somewhere and so cut the posterior.
    guards = [table for table in of_predictions if table.origin.role == Role.GUARD]
    if guards and not is_same_evidence(_Solution.of(fitted, settings).log_evidence, log_evidence):
        raise NotExact(f"`{guards[0].origin.name}` has no value in some states")
    if not math.isfinite(log_evidence):
        raise impossible(bound, settings)

    written = written.having(
        randoms=solution.joint.randoms, terms=[*written.terms, *of_predictions]
    )
    _certify(written, solution.solvers, settings.streams(CERTIFYING, 1)[0])
    return Answer(
        "exact",
        solution.steps(bound),
        marginals=solution.marginals,
        undefined=list(solution.undefined),
        sampler=solution.sample,
        warnings=warnings,
        log_evidence=log_evidence,
    )


def _with_predictions(
    bound: Bound, fitted: Joint, predicted: Sequence[Random], settings: Settings
) -> _Solution:
    """Solved and summarised.

    The ranges of predicted counts grow until what lies beyond them cannot matter and growing
    changes nothing that is reported, or until they are too long to sum over.
    """

    def solved(reach: float) -> _Solution:
        joint, questions = pose_questions(bound, fitted, predicted, reach)
        try:
            solution = _Solution.of(joint, settings, questions)
        except NotExact as reason:
            raise _root_cause(reason, fitted, joint, settings) from None
        return solution.summarised(bound, settings.levels)

    reach = FIRST_REACH
    solution = solved(reach)
    counts = fitted.mask([random for random in predicted if is_open_count(random)])
    summed = [random for random in solution.joint.randoms if selected(counts, random.target).any()]
    if not summed:
        return solution
    joint, questions = pose_questions(bound, fitted, predicted, reach)
    asked = [question.table.having(x) for question in questions for x in question.expressions]
    least_reach = safe_reach(summed, joint, asked)
    while True:
        reach = max(reach * WIDENING, least_reach)
        narrower, solution = solution, solved(reach)
        if solution.agrees_with(narrower):
            break
    unbounded = [
        f"the mean or sd of `{name}` may be infinite: it grows faster than a count's tail falls"
        for name in outgrowing(summed, joint, asked)
    ]
    return replace(solution, undefined=solution.undefined or unbounded)


def _root_cause(reason: NotExact, fitted: Joint, joint: Joint, settings: Settings) -> NotExact:
    """If a fitted variable lost its closed form only to a prediction, the prediction is named."""
    blamed = [random for random in fitted.randoms if random.origin.name == reason.variable]
    if not blamed:
        return reason
    cells = np.flatnonzero(fitted.mask(blamed))
    for table in joint.terms[len(fitted.terms) :]:
        if joint.ancestors([table])[cells].any():
            try:
                _Solution.of(fitted, settings)
            except NotExact as without_predictions:
                without_predictions.of_posterior = True
                return without_predictions
            return refusal(table.origin.name)
    return reason


def _certify(written: Joint, solvers: Sequence[Solver], seed: np.random.SeedSequence) -> None:
    density = AsWritten(written)
    chain = Chain(written.cells.state(), seed, copy=False)
    for number in range(WITNESSES):
        claimed = 0.0  # log q(x) + the log evidence
        for solver in solvers:
            chain.state[as_index(solver.cells)], log_q = solver.witness(number)
            claimed += solver.log_evidence + log_q
        gap = density(chain) - claimed
        if abs(gap) <= EXACT_TOLERANCE + RELATIVE_TOLERANCE * abs(claimed):
            continue
        if abs(gap) <= min(TOLERANCE, ROUNDINGS * density.rounding(chain)):
            continue
        by_cholesky = any(
            isinstance(solver, CutsetConditioning) and solver.by_cholesky for solver in solvers
        )
        raise Uncertified("cholesky" if by_cholesky else "exact", density.continuous, gap)
