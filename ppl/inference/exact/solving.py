"""Exact inference: finite discrete groups are summed, and groups with continuous cells solved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.errors import UsageError
from ppl.graph.bound import Bound
from ppl.inference.answer import Answer, Draws, Settings
from ppl.inference.certificate import (
    CERTIFYING,
    ROUNDINGS,
    TOLERANCE,
    AsWritten,
    Uncertified,
    describe,
)
from ppl.inference.exact.beliefs import NotExact, summarise
from ppl.inference.exact.finite import Finite
from ppl.inference.exact.questions import Question, posed, refusal
from ppl.inference.exact.switches import Switches, anchors
from ppl.inference.forward import audit, impossible
from ppl.ir.grouping import components
from ppl.ir.tables import Random, Table, reads_in, where
from ppl.native.library import Chain
from ppl.plan.conjugate import could_be_conjugate
from ppl.plan.gaussian import is_candidate
from ppl.plan.joint import Joint
from ppl.plan.planner import as_written, simplified
from ppl.plan.potentials import is_finite
from ppl.results.variable import Marginals, Step

MOST_SETTINGS = {"auto": 128, "exact": 4096}  # of the switches of one group
WITNESSES = 3  # points at which an answer is certified
EXACT_TOLERANCE = 1e-6  # in log density, unless rounding explains more
RELATIVE_TOLERANCE = 1e-11  # of a log density that is a long sum
SOLVING = 4
Solver = Finite | Switches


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
            most = MOST_SETTINGS[settings.method]
            solvers.append(Switches(part, asked, group, most, seeds[1], settings.off))
        elif part.randoms:
            if leaf := next((q.leaf for q in asked if q.leaf), None):
                raise refusal(leaf.origin.name)
            solvers.append(Finite(part, asked, seeds[0]))
    return solvers


def _marginals(bound: Bound, solvers: Sequence[Solver]) -> dict[str, Marginals]:
    owner, row = np.zeros((2, bound.reported_cells.max(initial=0) + 1), np.int32)
    for number, item in enumerate(bound.reported):
        owner[item.cells], row[item.cells] = number, np.arange(len(item.cells))
    found: list[list[tuple[np.ndarray, Marginals]]] = [[] for _ in bound.reported]
    for cells, mixture in (belief for solver in solvers for belief in solver.beliefs()):
        owners = owner[cells]
        for number in np.unique(owners) if owners.min() < owners.max() else owners[:1]:
            mine = slice(None) if owners.min() == owners.max() else owners == number
            own = [(weight[mine], belief.take(mine)) for weight, belief in mixture]
            found[number].append(
                (row[cells[mine]], summarise(own, bound.reported[number].variable.values))
            )
    return {item.variable.name: _assembled(parts) for item, parts in zip(bound.reported, found)}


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


def _steps(bound: Bound, joint: Joint, solvers: Sequence[Solver]) -> list[Step]:
    steps = []
    for solver in solvers:
        if isinstance(solver, Switches):
            how = [(cells, f"exact: {what}", why) for cells, what, why in solver.reasons]
        else:
            why = f"finite and discrete, in tables of at most {solver.summed.largest:,} entries"
            texts = {
                "chain": ("exact: forward-backward", "a finite Markov chain with known parameters"),
                "labels": ("exact: enumeration", "finite, and independent given the evidence"),
                "tree": ("exact: junction tree", why),
            }
            how = [(cells, *texts[shape]) for shape, cells in solver.summed.shapes.items()]
        steps += [
            Step(names, *text)
            for cells, *text in how
            if (names := bound.names_of(joint.cells.mask([cells])))
        ]
    return steps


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
        by_cholesky = any(isinstance(solver, Switches) and solver.by_cholesky for solver in solvers)
        raise Uncertified("cholesky" if by_cholesky else "exact", density.continuous, gap)


def _require_defined(fitted: Joint, log_evidence: float, settings: Settings, name: str) -> None:
    """Predictions integrate to one, unless their guards fail somewhere and so cut the posterior."""
    alone = sum(solver.log_evidence for solver in _solvers(fitted, [], settings))
    if not abs(alone - log_evidence) <= 1e-9 + RELATIVE_TOLERANCE * abs(alone):
        raise NotExact(f"`{name}` has no value in some states")


def _solve(bound: Bound, settings: Settings, summaries: bool) -> Answer:
    fitted, predicted, _ = simplified(bound, settings.off)
    try:
        _require_tractable(fitted.randoms)
    except NotExact as reason:
        reason.of_posterior = True
        raise
    joint, questions = posed(bound, fitted, predicted) if summaries else (fitted, [])
    added = joint.terms[len(fitted.terms) :]
    solvers = _solvers(joint, questions, settings)
    log_evidence = sum(solver.log_evidence for solver in solvers)
    warnings = audit(bound, settings, everything=True)
    if guard := next((table for table in added if table.origin.role == "guard"), None):
        _require_defined(fitted, log_evidence, settings, guard.origin.name)
    if not abs(log_evidence) < math.inf:
        raise impossible(bound, settings)
    written = as_written(bound, settings.off)[0]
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

    marginals = _marginals(bound, solvers) if summaries else None
    return Answer(
        "exact",
        _steps(bound, joint, solvers),
        marginals=marginals,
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


def explain(bound: Bound, settings: Settings) -> list[Step]:
    return run(bound, settings).plan
