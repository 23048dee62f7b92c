"""Filters that take one pass: for finite chains, conjugate pairs and linear-Gaussian chains.

Each gives a belief for every reported variable, or None if the model is not of its kind. The rows
of a sequence's belief are its elements; those of a static variable's are steps, then elements.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl.inference.exact.finite import Finite
from ppl.inference.exact.marginals import Marginal, Mixture, NotExact
from ppl.ir.expr import Expr, data
from ppl.ir.interpreter import evaluate
from ppl.ir.statements import Table, read_of, rows_reading
from ppl.native.library import native
from ppl.passes.full_conditionals import NotConjugate, family_of, statistics
from ppl.passes.gaussian_terms import Square, gaussian_terms
from ppl.passes.joint import Joint
from ppl.plan.pruning import prune
from ppl.plan.steps import ConjugateUpdates, ForwardFilter, KalmanFilter
from ppl.routines import hmm, kalman
from ppl.workflow.filter.latest_reads import latest_read
from ppl.workflow.filter.timeline import Timeline

MAX_KALMAN_WORK = 2e10
MAX_FIGURES = 50_000_000


@dataclass(frozen=True, eq=False)
class Stepwise:
    """A model whose terms read its random cells directly, each term with its rows' steps."""

    line: Timeline
    joint: Joint
    latent: np.ndarray
    terms: Sequence[tuple[Table, np.ndarray]]

    @classmethod
    def of(cls, line: Timeline) -> Stepwise | None:
        bound = line.bound
        joint, _ = prune(bound, also=bound.builder.cells.mask([bound.reported_cells]))
        latent = joint.mask(joint.randoms)
        defined = joint.cells.mask(statement.writes for statement in joint.definitions)
        terms = [(random.density, line.of_cells[random.target]) for random in joint.randoms]
        terms += line.evidence
        terms = [(t.having(joint.inliner.inline(t.expr, t.count)), steps) for t, steps in terms]
        if (
            not latent[bound.reported_cells].all()
            or any(rows_reading(table, defined).any() for table, _ in terms)
            or any((latest_read(table, line.of_cells * latent) > s).any() for table, s in terms)
        ):
            return None
        return cls(line, joint, latent, terms)

    def is_latent(self, x: Expr) -> bool:
        return x.op in ("cell", "gather") and bool(self.latent[read_of(x).cells()].any())


def forward(model: Stepwise) -> list[Mixture] | None:
    """The forward algorithm leaves p(z[t], evidence so far), up to a factor, in its cells."""
    line, joint = model.line, model.joint
    steps = line.of_cells * model.latent
    if not all(random.discrete for random in joint.randoms) or not steps[model.latent].all():
        return None
    for table, own in model.terms:  # a term is counted at the last cell that it reads
        latest = latest_read(table, steps)
        if ((latest != own) & (latest > 0)).any():
            return None
    found = _filtered_chances(joint, steps)
    if found is None:
        return None
    log_evidence, chances, lows = found
    if joint.guards:  # one of a later step must not act early, so none may act at all
        terms = [table for table in joint.terms if table.origin.role != "guard"]
        free = _filtered_chances(joint.having(terms=terms), steps)
        if free is None or not math.isclose(free[0], log_evidence, rel_tol=1e-12, abs_tol=1e-12):
            return None
        if free[1].shape != chances.shape or not np.allclose(free[1], chances, 0, 1e-12):
            return None
    return [
        [(row[item.cells], Marginal.point(lows[item.cells] + k)) for k, row in enumerate(chances)]
        for item in line.bound.reported
    ]


def _filtered_chances(
    joint: Joint, steps: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray] | None:
    """The log evidence; the probabilities as [value, cell]; and each cell's least value."""
    try:
        solver = Finite(joint, [], np.random.SeedSequence(0))
    except NotExact:
        return None
    calls, state = solver.marginalised.calls, solver.chain.state
    if "tree" in solver.marginalised.shapes or not np.isfinite(solver.log_evidence):
        return None
    widest = max(int(call.words[0, hmm.STATES]) for call in calls)
    chances, lows = np.zeros((widest, len(steps))), np.zeros(len(steps))
    for call in calls:
        (edges, _, order, low), arguments = call.keep, call.arguments[0]
        if (np.diff(steps[order]) <= 0)[edges[1:] >= 0].any():
            return None
        size, first = arguments[hmm.STATES], arguments[hmm.FILTER]
        weights = state[first : first + size * len(order)].reshape(-1, size).T
        weights = np.exp(weights) if state[arguments[hmm.SCRATCH]] else weights
        chances[:size, order], lows[order] = weights / weights.sum(0), low
    return solver.log_evidence, chances, lows


def conjugate(model: Stepwise) -> list[Mixture] | None:
    """The coefficients of the statistics are running sums over the steps."""
    line, state = model.line, model.joint.cells.state()
    cells, length = np.flatnonzero(model.latent), line.axis.size
    if model.joint.guards or line.of_cells[cells].any():
        return None
    if (length + 1) * len(cells) > MAX_FIGURES:
        return None
    sums: dict[str, np.ndarray] = {}
    for table, steps in model.terms:
        try:
            found = statistics(table.expr, model.is_latent)
        except NotConjugate:
            return None
        for x, name, coefficient in found:
            if x.op != "cell" or any(
                model.latent[r.cells()].any() for r in table.having(coefficient).reads
            ):
                return None
            where = x.column(table.count)
            rows = model.latent[where]
            np.add.at(
                sums.setdefault(name, np.zeros((length + 1, len(cells)))),
                (steps[rows], np.searchsorted(cells, where[rows])),
                evaluate(coefficient, state, table.count)[rows],
            )
    families, parameters = np.full(len(cells), "", object), np.ones((2, length, len(cells)))
    for random in model.joint.randoms:
        own = np.searchsorted(cells, random.target)
        family = family_of(random, {name for name in sums if sums[name][:, own].any()})
        if family is None:
            return None
        nothing = np.zeros((length + 1, len(cells)))
        totals = (np.cumsum(sums.get(s, nothing)[:, own], 0)[1:].ravel() for s in family.statistics)
        a, *rest = (
            p.column(length * len(own)) for p in family.parameters(*map(data, totals)).values()
        )
        b = rest[0] if rest else np.repeat(a.reshape(-1, random.width).sum(1), random.width) - a
        if not (((a > 0) | (family.name == "Normal")) & (b > 0) & np.isfinite(a + b)).all():
            return None
        families[own] = family.name.replace("Dirichlet", "Beta")
        parameters[:, :, own] = np.reshape([a, b], (2, length, -1))
    beliefs: list[Mixture] = []
    for item in line.bound.reported:
        own = np.searchsorted(cells, item.cells)
        (name, *others), (a, b) = set(families[own]), parameters[:, :, own].reshape(2, -1)
        if others:
            return None
        ones = np.ones(len(a))
        belief = (
            Marginal(name, a, b**-0.5) if name == "Normal" else Marginal(name, 0 * ones, ones, a, b)
        )
        beliefs.append([(ones, belief)])
    return beliefs


def _squares(model: Stepwise) -> list[tuple[Square, np.ndarray]] | None:
    found = []
    for table, steps in model.terms:
        alone = model.joint.having(terms=[table])
        kept, squares, _ = gaussian_terms(alone, alone.cells.mask(), False, keep_parents=False)
        if len(kept) < len(model.joint.randoms):
            return None
        found += [(square, steps) for square in squares if square.residual.parts]
    return found


def _rows(square: Square, state: np.ndarray, reads: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the cells that it reads (or 0), and its precision, offset and weights."""
    linear, count = square.residual, square.residual.count
    cells = np.concatenate([cells for cells, _ in linear.parts.values()])
    weights = np.concatenate([w * evaluate(c, state, count) for c, (_, w) in linear.parts.items()])
    heads = [evaluate(x, state, count) for x in (square.precision, linear.offset)]
    padding = ((0, reads - len(cells)), (0, 0))
    return np.pad(cells * (weights != 0), padding).T, np.pad([*heads, *weights], padding).T


def gaussian(model: Stepwise) -> list[Mixture] | None:
    """The Kalman filter, with the last few steps and the static variables as its state."""
    line, squares = model.line, _squares(model)
    if not squares or model.joint.guards:
        return None
    state = model.joint.cells.state()
    reads = max(sum(len(c) for c, _ in square.residual.parts.values()) for square, _ in squares)
    cells, terms = map(np.concatenate, zip(*(_rows(s, state, reads) for s, _ in squares)))
    if not (np.isfinite(terms).all() and (terms[:, 0] >= 0).all()):
        return None
    steps = line.of_cells * model.latent
    when = np.maximum(np.concatenate([own for _, own in squares]), 1)
    lags = (when[:, None] - steps[cells]) * (steps[cells] > 0)
    latent = np.flatnonzero(model.latent)
    latent = latent[np.argsort(steps[latent], kind="stable")]
    counts = np.bincount(steps[latent], minlength=line.axis.size + 1)
    length = len(counts) - 1
    width = int(counts[1:].max())
    current = width + int(counts[0])
    size = int(lags.max()) * width + current
    if length * float(size) ** 3 > MAX_KALMAN_WORK or length * size > MAX_FIGURES:
        return None
    # A cell's place among the current ones: those of its step come first, then the static ones.
    places = np.zeros(len(steps), np.int64)
    places[latent] = np.arange(len(latent)) - (np.cumsum(counts) - counts)[steps[latent]]
    places[latent] += width * (steps[latent] == 0)
    slots = size - current + places[cells] - lags * width
    order = np.argsort(when, kind="stable")
    moments = np.empty((length, current, 2))
    proper = native(kalman.run)(
        np.array([size, width, current, length, reads]),
        np.searchsorted(when[order], np.arange(1, length + 1), "right"),
        np.ascontiguousarray(slots[order]),
        np.ascontiguousarray(terms[order]),
        np.zeros((size + 1) * (size + 1)),
        moments,
    )
    if not proper:
        return None
    beliefs: list[Mixture] = []
    for item in line.bound.reported:
        at = slice(line.axis.size) if line.is_static(item) else steps[item.cells] - 1
        mean, sd = moments[at, places[item.cells]].reshape(-1, 2).T
        if not (sd > 0).all():
            return None
        beliefs.append([(np.ones(len(mean)), Marginal("Normal", mean, sd))])
    return beliefs


RECURSIONS = (
    (forward, ForwardFilter),
    (conjugate, ConjugateUpdates),
    (gaussian, KalmanFilter),
)
