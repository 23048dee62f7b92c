"""Exact inference: finite discrete groups are summed, and groups with continuous cells solved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import UsageError
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.certificate import (
    CERTIFYING,
    ROUNDINGS,
    TOLERANCE,
    AsWritten,
    Uncertified,
    describe,
)
from ppl.inference.exact.cutset import CutsetConditioning, anchors
from ppl.inference.exact.estimands import Question, is_open_count, posed, refusal
from ppl.inference.exact.finite import Finite
from ppl.inference.exact.marginals import NotExact, lacks_moments, summarise
from ppl.inference.forward import audit, impossible
from ppl.ir.grouping import components
from ppl.ir.statements import Random, Table, reads_in, where
from ppl.native.library import Chain
from ppl.passes.full_conditionals import could_be_conjugate
from ppl.passes.gaussian_terms import is_candidate
from ppl.passes.joint import Joint
from ppl.passes.potentials import is_finite
from ppl.plan.explanation import Planned
from ppl.plan.planner import shared_stages
from ppl.plan.simplification import as_written, simplified
from ppl.plan.steps import PlanStep
from ppl.variables import Marginals

MAX_SETTINGS = {"auto": 128, "exact": 4096}  # of the switches of one group
WITNESSES = 3  # points at which an answer is certified
EXACT_TOLERANCE = 1e-6  # in log density, unless rounding explains more
RELATIVE_TOLERANCE = 1e-11  # of a log density that is a long sum
FIRST_REACH, WIDENING = 2 / 3, 1.5  # of the range at which a predicted count is cut
RANGE_TOLERANCE = 1e-9  # between the moments under two ranges, relative to |mean| + sd
SOLVING = 4
Solver = Finite | CutsetConditioning


def _require_tractable(randoms: Sequence[Random]) -> None:
    for random in randoms:
        if random.discrete and not is_finite(random):
            raise NotExact(f"`{random.origin.name}` has too many values to sum over")
        if not (random.discrete or is_candidate(random) or could_be_conjugate(random)):
            raise refusal(random.origin.name)


def _solvers(joint: Joint, questions: Sequence[Question], settings: Settings) -> list[Solver]:
    _require_tractable(joint.randoms)
    seeds, latent = settings.streams(SOLVING, 2), joint.mask(joint.randoms)
    if joint.randoms and all(random.discrete for random in joint.randoms):
        return [Finite(joint, questions, seeds[0])]
    defined = joint.cells.mask(statement.writes for statement in joint.definitions)

    def opened(table: Table) -> Table:
        found = joint.inliner.opened(table, defined)
        if any(defined[read.cells()].any() for read in reads_in(found.expr)):
            raise NotExact(
                f"`{found.origin.name}` depends on a long recurrence or a matrix operation"
            )
        return found

    terms = list(map(opened, joint.terms))
    questions = [question.mapped(opened) for question in questions]
    of_terms = [anchors([table.expr], table.count, latent) for table in terms]
    of_questions = [anchors(q.expressions, q.count, latent) for q in questions]
    links = [link for _, found in (*of_terms, *of_questions) for link in found]
    links += [(np.repeat(r.target[:: r.width], r.width), r.target) for r in joint.randoms]
    group = components(
        len(latent),
        *(np.concatenate([np.empty(0, np.int64), *(link[k] for link in links)]) for k in (0, 1)),
    )
    closed = joint.cells.mask([group[r.target] for r in joint.randoms if not r.discrete])
    closed[0] = True
    closed, solvers = closed[group], list[Solver]()
    for side in (closed, ~closed):
        part = joint.having(
            definitions=[],
            randoms=[p for random in joint.randoms for p in where(random, side[random.target])],
            terms=[
                p for table, (anchor, _) in zip(terms, of_terms) for p in where(table, side[anchor])
            ],
        )
        asked = [
            p for q, (anchor, _) in zip(questions, of_questions) for p in where(q, side[anchor])
        ]
        if side is closed:
            most = MAX_SETTINGS[settings.method]
            solvers.append(CutsetConditioning(part, asked, group, most, seeds[1], settings.off))
        elif part.randoms:
            if leaf := next((q.leaf for q in asked if q.leaf), None):
                raise refusal(leaf.origin.name)
            solvers.append(Finite(part, asked, seeds[0]))
    return solvers


def _marginals(bound: Bound, solvers: Sequence[Solver]) -> tuple[dict[str, Marginals], list[str]]:
    """With a message for each variable whose moments overflow, or have no value."""
    faults = []
    owner, row = np.zeros((2, bound.reported_cells.max(initial=0) + 1), np.int32)
    for number, item in enumerate(bound.reported):
        owner[item.cells], row[item.cells] = number, np.arange(len(item.cells))
    found: list[list[tuple[np.ndarray, Marginals]]] = [[] for _ in bound.reported]
    for cells, mixture in (belief for solver in solvers for belief in solver.beliefs()):
        owners = owner[cells]
        for number in np.unique(owners) if owners.min() < owners.max() else owners[:1]:
            mine = slice(None) if owners.min() == owners.max() else owners == number
            own = [(weight[mine], belief.take(mine)) for weight, belief in mixture]
            variable, rows = bound.reported[number].variable, row[cells[mine]]
            summary = summarise(own, variable.values)
            found[number].append((rows, summary))
            known = bound.variables[variable.name].known[variable.elements[rows]]
            if (lacks_moments(own, summary) & np.isnan(known)).any():
                faults.append(
                    f"the mean or sd of `{variable.name}` cannot be computed: "
                    "some of its values are too large, or are not numbers"
                )
    marginals = {i.variable.name: _assembled(parts) for i, parts in zip(bound.reported, found)}
    return marginals, list(dict.fromkeys(faults))


def _assembled(parts: Sequence[tuple[np.ndarray, Marginals]]) -> Marginals:
    if len(parts) == 1 and (np.diff(parts[0][0]) > 0).all():
        return parts[0][1]
    order = np.argsort(np.concatenate([rows for rows, _ in parts]), kind="stable")

    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(part, field) for _, part in parts])[order]

    forms = (
        [form for rows, part in parts for form in part.forms or [""] * len(rows)]
        if len(order) <= 1000
        else []
    )
    probabilities = None if parts[0][1].probabilities is None else joined("probabilities")
    named = tuple(forms[k] for k in order) if any(forms) else None
    return Marginals(joined("mean"), joined("sd"), joined("quantiles"), probabilities, named)


def _steps(bound: Bound, joint: Joint, solvers: Sequence[Solver]) -> list[PlanStep]:
    def names(cells: np.ndarray) -> tuple[str, ...]:
        return bound.names_of(joint.cells.mask([cells]))

    return [step for solver in solvers for step in solver.steps(names)]


def solve(bound: Bound, settings: Settings, summaries: bool = True) -> Answer:
    """Raises NotExact. Without `summaries`, the answer has only the evidence and the sampler."""
    try:
        return _solve(bound, settings, summaries)
    except Uncertified as failure:
        if failure.rule != "cholesky":
            reason = NotExact(f"the exact answer {describe(failure.gap)}")
            reason.of_posterior = reason.uncertified = True
            raise reason from None
        answer = solve(bound, replace(settings, off=settings.off | {"cholesky"}), summaries)
        answer.plan.append(failure.step(bound))
        return answer


def _certify(written: Joint, solvers: Sequence[Solver], seed: np.random.SeedSequence) -> None:
    """log p(x, y) - log q(x) must be the log evidence, at each of a few x."""
    density, chain = AsWritten(written), Chain(written.cells.state(), seed)
    for number in range(WITNESSES):
        claimed = 0.0
        for solver in solvers:
            chain.state[solver.cells], log_chance = solver.witness(number)
            claimed += solver.log_evidence + log_chance
        gap = density(chain) - claimed
        least = EXACT_TOLERANCE + RELATIVE_TOLERANCE * abs(claimed)
        if abs(gap) <= least or abs(gap) <= min(TOLERANCE, ROUNDINGS * density.rounding(chain)):
            continue
        by_cholesky = any(
            isinstance(solver, CutsetConditioning) and solver.by_cholesky for solver in solvers
        )
        raise Uncertified("cholesky" if by_cholesky else "exact", density.continuous, gap)


def _require_defined(fitted: Joint, log_evidence: float, settings: Settings, name: str) -> None:
    """Predictions integrate to one, unless their guards fail somewhere and so cut the posterior."""
    alone = sum(solver.log_evidence for solver in _solvers(fitted, [], settings))
    if not abs(alone - log_evidence) <= 1e-9 + RELATIVE_TOLERANCE * abs(alone):
        raise NotExact(f"`{name}` has no value in some states")


@dataclass(frozen=True, eq=False)
class _Solution:
    joint: Joint
    solvers: list[Solver]
    marginals: dict[str, Marginals] | None = None
    undefined: Sequence[str] = ()

    @property
    def log_evidence(self) -> float:
        return sum(solver.log_evidence for solver in self.solvers)

    def agrees_with(self, narrower: _Solution) -> bool:
        """In every moment that is finite. A wider range cannot mend one that has overflowed."""
        if self.marginals is None or narrower.marginals is None:
            return self.marginals is narrower.marginals
        for new, old in zip(self.marginals.values(), narrower.marginals.values()):
            size = np.abs(new.mean) + np.where(np.isfinite(new.sd), new.sd, 0)
            for a, b in ((new.mean, old.mean), (new.sd, old.sd)):
                with np.errstate(invalid="ignore"):
                    if (np.isfinite(a) & (np.abs(a - b) > RANGE_TOLERANCE * size)).any():
                        return False
        return abs(self.log_evidence - narrower.log_evidence) <= RANGE_TOLERANCE + (
            RELATIVE_TOLERANCE * abs(self.log_evidence)
        )


def _blamed(reason: NotExact, fitted: Joint, joint: Joint, settings: Settings) -> NotExact:
    """A fitted variable may lose its closed form only to a prediction's terms, which are then at
    fault."""
    own = fitted.mask([r for r in fitted.randoms if r.origin.name == reason.variable])
    cells = np.flatnonzero(own)
    for table in joint.terms[len(fitted.terms) :] if len(cells) else ():
        if joint.ancestors([table])[cells].any():
            try:
                _solvers(fitted, [], settings)
            except NotExact as of_posterior:
                of_posterior.of_posterior = True
                return of_posterior
            return refusal(table.origin.name)
    return reason


def _summarised(
    bound: Bound, fitted: Joint, predicted: Sequence[Random], settings: Settings
) -> _Solution:
    """The ranges of predicted counts grow until that changes nothing that is reported, or until
    they are too long to sum over."""

    def solved(reach: float) -> _Solution:
        joint, questions = posed(bound, fitted, predicted, reach)
        try:
            solution = _Solution(joint, _solvers(joint, questions, settings))
        except NotExact as reason:
            raise _blamed(reason, fitted, joint, settings) from None
        if not abs(solution.log_evidence) < math.inf:
            return solution
        return _Solution(joint, solution.solvers, *_marginals(bound, solution.solvers))

    reach = FIRST_REACH
    solution = solved(reach)
    counts = fitted.mask([random for random in predicted if is_open_count(random)])
    while any(counts[random.target].any() for random in solution.joint.randoms):
        reach *= WIDENING
        narrower, solution = solution, solved(reach)
        if solution.agrees_with(narrower):
            break
    return solution


def _solve(bound: Bound, settings: Settings, summaries: bool) -> Answer:
    fitted, predicted, _ = simplified(bound, settings.off)
    try:
        _require_tractable(fitted.randoms)
    except NotExact as reason:
        reason.of_posterior = True
        raise
    if summaries:
        solution = _summarised(bound, fitted, predicted, settings)
    else:
        solution = _Solution(fitted, _solvers(fitted, [], settings))
    joint, solvers, log_evidence = solution.joint, solution.solvers, solution.log_evidence
    added = joint.terms[len(fitted.terms) :]
    warnings = audit(bound, settings, everything=True)
    if guard := next((table for table in added if table.origin.role == "guard"), None):
        _require_defined(fitted, log_evidence, settings, guard.origin.name)
    if not abs(log_evidence) < math.inf:
        raise impossible(bound, settings)
    written = as_written(bound, settings.off).joint
    written = written.having(randoms=joint.randoms, terms=[*written.terms, *added])
    _certify(written, solvers, settings.streams(CERTIFYING, 1)[0])

    def sampler(count: int) -> Draws:
        drawn = [solver for solver in solvers if len(solver.cells)]
        cells = np.concatenate([np.empty(0, np.int64), *(solver.cells for solver in drawn)])
        return Draws(
            cells,
            np.concatenate([np.empty((count, 0), np.int8), *(s.sample(count) for s in drawn)], 1)[
                None
            ],
        )

    return Answer(
        "exact",
        _steps(bound, joint, solvers),
        marginals=solution.marginals,
        undefined=list(solution.undefined),
        sampler=sampler,
        warnings=warnings,
        log_evidence=log_evidence,
    )


def run(bound: Bound, settings: Settings) -> Answer:
    try:
        return solve(bound, settings)
    except NotExact as reason:
        hint = "auto samples instead; smc also estimates the evidence"
        raise UsageError(f"exact cannot serve this model: {reason}", hint=hint) from None


def explain(bound: Bound, settings: Settings) -> Planned:
    return Planned(run(bound, settings).plan, shared_stages(bound, settings.off))
