"""Filters that take one pass: for finite chains, conjugate pairs and linear-Gaussian chains.

Each gives the marginals of every reported variable, or None if the model is not of its kind. A
sequence has a row for each element. A static variable has one for each step and element.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.distributions.conjugacy import Statistic
from ppl.distributions.numeric import NumericLaw
from ppl.inference.exact.finite import Finite
from ppl.inference.exact.marginals import Marginal, Mixture, NotExact
from ppl.ir.expr import Expr
from ppl.ir.interpreter import evaluate
from ppl.ir.statements import Cells, Role, Table, is_read_of, rows_reading
from ppl.native.library import native
from ppl.passes.full_conditionals import NotConjugate, family_of, statistics
from ppl.passes.gaussian_terms import Square, gaussian_terms
from ppl.passes.joint import Joint
from ppl.passes.marginalisation import SumShape
from ppl.passes.skyline_layout import Skyline
from ppl.plan.pruning import prune
from ppl.plan.steps import ConjugateUpdates, ForwardFilter, KalmanFilter, PlanStep
from ppl.quick_dataclass import dataclass
from ppl.routines import hmm, kalman
from ppl.workflow.filter.latest_reads import latest_read
from ppl.workflow.filter.timeline import Timeline

MAX_KALMAN_WORK = 2e10  # steps times the cube of the window; some tens of seconds
MAX_MARGINALS = 50_000_000  # steps times variables, to bound the memory
GUARD_TOLERANCE = 1e-12  # guards that move the answer by less than this have not acted


@dataclass(frozen=True, eq=False)
class Stepwise:
    """A model whose terms read its random cells directly, and none of a later step."""

    timeline: Timeline
    joint: Joint
    latent: np.ndarray  # a mask of the cells
    terms: Sequence[tuple[Table, np.ndarray]]  # each with its rows' steps

    @classmethod
    def of(cls, timeline: Timeline) -> Stepwise | None:
        """None if the model is not so, or if it reports anything but random cells."""
        bound = timeline.bound
        joint, _ = prune(bound, also=bound.builder.cells.mask([bound.reported_cells]))
        latent = joint.mask(joint.randoms)
        if not latent[bound.reported_cells].all():
            return None
        defined = joint.cells.mask(statement.writes for statement in joint.definitions)
        step_of = timeline.of_cells * latent
        priors = [(random.density, step_of[random.target]) for random in joint.randoms]
        terms = []
        for written, steps in (*priors, *timeline.evidence):
            table = written.having(joint.inliner.inline(written.expr, written.count))
            if rows_reading(table, defined).any() or (latest_read(table, step_of) > steps).any():
                return None
            terms.append((table, steps))
        return cls(timeline, joint, latent, terms)

    @property
    def step_of(self) -> np.ndarray:
        """Each latent cell's step. It is 0 for static cells, and for all others."""
        return self.timeline.of_cells * self.latent

    def is_latent(self, x: Expr) -> bool:
        return is_read_of(self.latent, x)


# Finite chains


class _FilteredChains(NamedTuple):
    log_evidence: float
    probabilities: np.ndarray  # [value, cell]
    lows: np.ndarray  # each cell's least value

    def agrees_with(self, other: _FilteredChains) -> bool:
        tolerance = GUARD_TOLERANCE
        return (
            math.isclose(
                self.log_evidence, other.log_evidence, rel_tol=tolerance, abs_tol=tolerance
            )
            and self.probabilities.shape == other.probabilities.shape
            and np.allclose(self.probabilities, other.probabilities, rtol=0, atol=tolerance)
        )

    def marginals(self, cells: np.ndarray) -> Mixture:
        return [
            (of_value[cells], Marginal.point(self.lows[cells] + k))
            for k, of_value in enumerate(self.probabilities)
        ]


def forward_filter(model: Stepwise) -> list[Mixture] | None:
    """The forward algorithm leaves p(z[t], evidence so far), up to a factor, in its cells."""
    joint, step_of = model.joint, model.step_of
    if not all(random.discrete for random in joint.randoms) or not step_of[model.latent].all():
        return None
    for table, steps in model.terms:  # the algorithm counts a term at the last cell that it reads
        latest = latest_read(table, step_of)
        if ((latest != steps) & (latest > 0)).any():
            return None
    chains = _filtered_chains(joint, step_of)
    if chains is None:
        return None
    if joint.guards:  # one of a later step must not act early, so none may act at all
        terms = [table for table in joint.terms if table.origin.role != Role.GUARD]
        unguarded = _filtered_chains(joint.having(terms=terms), step_of)
        if unguarded is None or not unguarded.agrees_with(chains):
            return None
    return [chains.marginals(reported.cells) for reported in model.timeline.bound.reported]


def _filtered_chains(joint: Joint, step_of: np.ndarray) -> _FilteredChains | None:
    try:
        solver = Finite(joint, [], np.random.SeedSequence(0))
    except NotExact:
        return None
    if SumShape.TREE in solver.marginalised.shapes or not np.isfinite(solver.log_evidence):
        return None
    state = solver.chain.state
    laid_out: list[hmm.HiddenChains] = [call.arguments[0] for call in solver.marginalised.calls]
    probabilities = np.zeros((max(chains.states for chains in laid_out), len(step_of)))
    lows = np.zeros(len(step_of))
    for chains in laid_out:
        is_linked = chains.transition_into[1:] != hmm.NO_TRANSITION
        if (np.diff(step_of[chains.cells]) <= 0)[is_linked].any():
            return None  # a chain does not run forward in time
        alpha = state[chains.filtered :][: chains.steps * chains.states]
        alpha = alpha.reshape(chains.steps, chains.states).T
        if state[chains.in_logs]:
            alpha = np.exp(alpha)
        probabilities[: chains.states, chains.cells] = alpha / alpha.sum(0)
        lows[chains.cells] = chains.lows
    return _FilteredChains(solver.log_evidence, probabilities, lows)


# Conjugate pairs


def _coefficients(model: Stepwise, cells: np.ndarray) -> dict[Statistic, np.ndarray] | None:
    """What each step adds to the coefficient of each statistic, as [step, cell], from step 0."""
    state = model.joint.cells.state()
    shape = (model.timeline.axis.size + 1, len(cells))
    added: dict[Statistic, np.ndarray] = {}
    for table, steps in model.terms:
        try:
            terms = statistics(table.expr, model.is_latent)
        except NotConjugate:
            return None
        for x, statistic, coefficient in terms:
            if x.op != "cell" or rows_reading(table.having(coefficient), model.latent).any():
                return None
            read = x.column(table.count)
            rows = model.latent[read]
            if statistic not in added:
                added[statistic] = np.zeros(shape)
            places = (steps[rows], np.searchsorted(cells, read[rows]))
            np.add.at(added[statistic], places, evaluate(coefficient, state, table.count)[rows])
    return added


def conjugate_filter(model: Stepwise) -> list[Mixture] | None:
    """For static variables. After each step, the coefficients are the sums of those so far."""
    cells = np.flatnonzero(model.latent)
    length = model.timeline.axis.size
    if model.joint.guards or model.step_of.any() or (length + 1) * len(cells) > MAX_MARGINALS:
        return None
    added = _coefficients(model, cells)
    if added is None:
        return None

    kinds = np.empty(len(cells), object)
    parameters: dict[type[NumericLaw], np.ndarray] = {}  # each as [parameter, step, cell]
    for random in model.joint.randoms:
        columns = np.searchsorted(cells, random.target)
        family = family_of(random, {name for name in added if added[name][:, columns].any()})
        if family is None:
            return None
        totals = np.zeros((len(family.statistics), length, len(columns)))
        for total, statistic in zip(totals, family.statistics):
            if statistic in added:
                total[:] = np.cumsum(added[statistic][:, columns], 0)[1:]
        law = family.posterior([total.ravel() for total in totals], random.width).marginals()
        if not law.is_proper().all():
            return None
        kind = kinds[columns] = type(law)
        if kind not in parameters:
            parameters[kind] = np.empty((len(law.parameters), length, len(cells)))
        parameters[kind][:, :, columns] = np.reshape(law.parameters, (-1, length, len(columns)))

    marginals: list[Mixture] = []
    for reported in model.timeline.bound.reported:
        columns = np.searchsorted(cells, reported.cells)
        kind, *others = set(kinds[columns])
        if others:
            return None
        law = kind(*(parameter[:, columns].ravel() for parameter in parameters[kind]))
        marginals.append([(np.ones(length * len(columns)), Marginal.of(law))])
    return marginals


# Linear-Gaussian chains


class _Equations(NamedTuple):
    """Each row is a term -(coefficients . x[cells] - right_side)^2 / 2."""

    steps: np.ndarray
    cells: np.ndarray  # [row, read], padded with 0
    coefficients: np.ndarray  # [row, read]
    right_sides: np.ndarray

    @classmethod
    def of(cls, square: Square, steps: np.ndarray, state: np.ndarray, reads: int) -> _Equations:
        def value(x: Expr) -> np.ndarray:
            return evaluate(x, state, square.residual.count)

        parts = square.residual.parts.items()
        cells = np.concatenate([cells for _, (cells, _) in parts])
        weights = np.concatenate([weights * value(core) for core, (_, weights) in parts])
        padding = ((0, reads - len(cells)), (0, 0))
        with np.errstate(invalid="ignore"):  # a bad precision leaves NaN, for the caller to find
            root = np.sqrt(value(square.precision))
            return cls(
                np.maximum(steps, 1),
                np.pad(np.where(weights != 0, cells, 0), padding).T,
                np.pad(root * weights, padding).T,
                -root * value(square.residual.offset),
            )


def _equations(model: Stepwise) -> _Equations | None:
    """All the terms, in order of their steps, if the model is jointly Gaussian."""
    squares = []
    for table, steps in model.terms:
        alone = model.joint.having(terms=[table])
        proof = gaussian_terms(alone, alone.cells.mask(), shorten=False, keep_parents=False)
        if len(proof.randoms) < len(model.joint.randoms):
            return None
        squares += [(square, steps) for square in proof.squares if square.residual.parts]
    if not squares:
        return None
    state = model.joint.cells.state()
    reads = max(square.residual.slots for square, _ in squares)
    parts = [_Equations.of(square, steps, state, reads) for square, steps in squares]
    joined = _Equations(*map(np.concatenate, zip(*parts)))
    if not (np.isfinite(joined.coefficients).all() and np.isfinite(joined.right_sides).all()):
        return None
    in_time = np.argsort(joined.steps, kind="stable")
    return _Equations(*(column[in_time] for column in joined))


def kalman_filter(model: Stepwise) -> list[Mixture] | None:
    """Its state is a window of the last few steps' variables, and the static ones."""
    timeline, step_of = model.timeline, model.step_of
    equations = None if model.joint.guards else _equations(model)
    if equations is None:
        return None
    latent = np.flatnonzero(model.latent)
    latent = latent[np.argsort(step_of[latent], kind="stable")]
    counts = np.bincount(step_of[latent], minlength=timeline.axis.size + 1)  # step 0 is static
    length = len(counts) - 1  # with the forecasts
    per_step = int(counts[1:].max())
    current = per_step + int(counts[0])
    steps_read = step_of[equations.cells]
    lags = np.where(steps_read > 0, equations.steps[:, None] - steps_read, 0)
    window = int(lags.max()) * per_step + current
    if length * float(window) ** 3 > MAX_KALMAN_WORK or length * window > MAX_MARGINALS:
        return None

    # A cell's place among the current slots: those of its step come first, then the static ones.
    place = np.zeros(len(step_of), np.int64)
    place[latent] = np.arange(len(latent)) - (np.cumsum(counts) - counts)[step_of[latent]]
    place[latent[: counts[0]]] += per_step
    memory = Cells()
    job = kalman.InformationFilter(
        window=Skyline.dense(window, memory).factor[0],
        current=Skyline.dense(current, memory).factor[0],
        slots_per_step=per_step,
        all_slots=np.arange(window),
        scratch=np.zeros(window),
        steps=length,
        ends=np.searchsorted(equations.steps, np.arange(1, length + 1), "right"),
        reads=equations.cells.shape[1],
        slots=window - current + place[equations.cells] - lags * per_step,
        coefficients=equations.coefficients,
        right_sides=equations.right_sides,
        means=np.empty((length, current)),
        sds=np.empty((length, current)),
    )
    if not native(kalman.run)(memory.state(), job):
        return None

    marginals: list[Mixture] = []
    for reported in timeline.bound.reported:
        cells = reported.cells
        rows = slice(timeline.axis.size) if timeline.is_static(reported) else step_of[cells] - 1
        means = job.means[rows, place[cells]].ravel()
        sds = job.sds[rows, place[cells]].ravel()
        if not (sds > 0).all():
            return None
        marginals.append([(np.ones(len(means)), Marginal.normal(means, sds))])
    return marginals


class Recursion(NamedTuple):
    run: Callable[[Stepwise], list[Mixture] | None]
    plan_step: Callable[[tuple[str, ...]], PlanStep]


RECURSIONS = (
    Recursion(forward_filter, ForwardFilter),
    Recursion(conjugate_filter, ConjugateUpdates),
    Recursion(kalman_filter, KalmanFilter),
)
