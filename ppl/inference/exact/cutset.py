"""Finite switches over closed forms. Unconnected groups run through their settings side by side."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.inference.exact.closed_forms import ClosedForms
from ppl.inference.exact.estimands import Question
from ppl.inference.exact.marginals import Mixture, NotExact
from ppl.ir.expr import Expr, cell, data
from ppl.ir.interpreter import evaluate
from ppl.ir.maths import select
from ppl.ir.statements import Table, reads_in
from ppl.ir.walk import nodes, rewrite
from ppl.passes.joint import Joint
from ppl.passes.potentials import value_range
from ppl.plan import steps
from ppl.plan.steps import PlanStep

MAX_ROWS = 30_000_000  # over all settings
MAX_KEPT_CELLS = 2_000_000  # in the solutions that are kept for drawing from


def anchors(
    exprs: Sequence[Expr], count: int, latent: np.ndarray
) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """One latent cell that each row reads (or 0), and the links from it to the row's others."""
    pairs = [read.pairs(count) for read in reads_in(*exprs) if latent[read.cells()].any()]
    pairs = [(rows[latent[cells]], cells[latent[cells]]) for rows, cells in pairs]
    anchor = np.zeros(count, np.int64)
    for rows, cells in pairs:
        anchor[rows] = cells
    return anchor, [(anchor[rows], cells) for rows, cells in pairs]


class CutsetConditioning:
    """`group` labels each latent cell with its connected group."""

    def __init__(
        self,
        joint: Joint,
        questions: Sequence[Question],
        group: np.ndarray,
        most: int,
        seed: np.random.SeedSequence,
        off: frozenset[str],
    ) -> None:
        self.joint, self.questions, self.seed, self.off = joint, questions, seed, off
        self.rng = np.random.default_rng(seed)
        self.solutions: dict[int, ClosedForms] = {}
        latent = joint.mask(joint.randoms)
        self.cells = np.flatnonzero(latent)
        self.group = np.zeros(len(latent), np.int64)
        self.group[self.cells] = np.unique(group[self.cells], return_inverse=True)[1] + 1
        self._number_settings(most)
        self.term_groups = [self.group[anchors([t.expr], t.count, latent)[0]] for t in joint.terms]
        self.question_groups = [
            self.group[anchors(q.expressions, q.count, latent)[0]] for q in questions
        ]
        logs, self.found = [], []
        for setting in range(int(self.totals.max())):
            closed, asked, log = self._solved(setting, questions)
            logs.append(log)
            # Nothing can be asked of a setting that no group can take.
            possible = (log[1:] > -np.inf).any() or len(log) == 1 or not setting
            self.found.append([closed.marginal(q) if possible else [] for q in asked])
            if not setting or (setting + 1) * len(closed.chain.state) <= MAX_KEPT_CELLS:
                self.solutions[setting] = closed
        self.possible = np.array(logs) > -np.inf
        self.by_cholesky = closed.block is not None and not closed.block.integrated.by_rotations
        self._one_setting = closed
        with np.errstate(invalid="ignore"):
            totals = np.logaddexp.reduce(logs, 0)
            self.log_evidence = float(totals.sum())
            self.log_weights = logs - totals
            self.weights = np.exp(self.log_weights)

    def _number_settings(self, most: int) -> None:
        """Within a group, a setting is a number whose digits are the switches' values."""
        discrete = [random for random in self.joint.randoms if random.discrete]
        parts = [(random.target, *value_range(random)) for random in discrete] or [
            (np.empty(0, np.int64),) * 3
        ]
        cells, low, high = (np.concatenate(column) for column in zip(*parts))
        order = np.argsort(self.group[cells], kind="stable")
        self.switches, self.low, self.sizes = cells[order], low[order], (high - low + 1)[order]
        logs, groups = np.log(self.sizes), self.group[self.switches]
        totals = np.bincount(groups, logs, self.group.max() + 1)
        rows = sum(table.count for table in self.joint.terms)
        if totals.max() > math.log(min(most, max(1, MAX_ROWS // max(rows, 1)))) + 1e-9:
            raise NotExact(
                f"the discrete variables around `{discrete[0].origin.name}` "
                f"have more than {most:,} joint settings"
            )
        self.totals = np.round(np.exp(totals))
        self.places = np.round(
            np.exp(np.cumsum(logs) - logs - (np.cumsum(totals) - totals)[groups])
        )

    def _values(self, setting: int) -> np.ndarray:
        return self.low + setting // self.places % self.sizes

    def _solved(
        self, setting: int, questions: Sequence[Question]
    ) -> tuple[ClosedForms, list[Question], np.ndarray]:
        """The closed form under one setting, and each group's log evidence with it."""
        values = np.full(len(self.group), np.nan)
        values[self.switches] = self._values(setting)

        def fix(x: Expr) -> Expr | None:
            if x.op != "cell" or np.isnan(values[x.value]).all():
                return None
            known = ~np.isnan(values[x.value])
            rest = x if known.all() else cell(np.where(known, 0, x.value), x.bounds)
            return select(data(known), data(values[x.value]), rest)

        def fixed(table: Table) -> Table:
            if not len(self.switches):
                return table
            expr = rewrite([table.expr], fix)[
                0
            ]  # a gather whose index is now fixed may read a switch
            again = any(x.op == "gather" for x in nodes([table.expr])) and expr is not table.expr
            return fixed(table.having(expr)) if again else table.having(expr)

        cells = self.joint.cells.branch()  # what one setting allocates, the next can reuse
        cells.preset(self.switches, values[self.switches])  # for gathers through known cells
        terms = [fixed(table) for table in self.joint.terms]
        randoms = [random for random in self.joint.randoms if not random.discrete]
        asked = [question.mapped(fixed) for question in questions]
        closed = ClosedForms(
            Joint(cells, [], randoms, terms), asked, self.seed.spawn(1)[0], self.off
        )
        return closed, asked, self._log_evidence(setting, closed, terms)

    def _log_evidence(
        self, setting: int, closed: ClosedForms, terms: Sequence[Table]
    ) -> np.ndarray:
        """Of each group. A setting that a term rules out needs no posterior."""
        size, state = len(self.totals), closed.chain.state
        log = np.bincount(self.group, closed.shares[: len(self.group)], size)
        possible = setting < self.totals
        with np.errstate(invalid="ignore"):
            for table, groups in zip(terms, self.term_groups):
                values = evaluate(table.expr, state, table.count)
                possible[groups[values == -np.inf]] = False
                log += np.bincount(groups, values, size)
        improper = (closed.shares[: len(self.group)] == np.inf) & possible[self.group]
        if improper.any():
            raise closed.undetermined(improper)
        if np.isnan(log[possible]).any():
            raise NotExact("the density is not a number under some setting of the switches")
        return np.where(possible, log, -np.inf)

    def steps(self, names: steps.Namer) -> list[PlanStep]:
        return [*self._one_setting.steps(names), steps.SwitchesEnumerated(names(self.switches))]

    def beliefs(self) -> Iterator[tuple[np.ndarray, Mixture]]:
        for number, (question, groups) in enumerate(zip(self.questions, self.question_groups)):
            settings = zip(self.weights, self.found)
            yield (
                question.cells,
                [
                    (weights[groups] * w, belief)
                    for weights, found in settings
                    for w, belief in found[number]
                ],
            )

    def _solution(self, setting: int) -> ClosedForms:
        return self.solutions.get(setting) or self._solved(setting, [])[0]

    def _settings(self, weights: np.ndarray, count: int) -> np.ndarray:
        """Draws of each group's setting."""
        below = np.cumsum(weights, 0)
        u = self.rng.random((count, len(self.totals))) * below[-1]
        chosen = np.zeros(u.shape, np.int64)
        for level in below[:-1]:
            chosen += u >= level
        return chosen

    def _with_switches(self, setting: int, continuous: np.ndarray) -> np.ndarray:
        values = np.empty((len(continuous), len(self.cells)))
        values[:, ~np.isin(self.cells, self.switches)] = continuous
        values[:, np.searchsorted(self.cells, self.switches)] = self._values(setting)
        return values

    def sample(self, count: int) -> np.ndarray:
        chosen = self._settings(self.weights, count)[:, self.group[self.cells]]
        values = np.empty((count, len(self.cells)))
        for setting in np.unique(chosen):
            rows = np.flatnonzero((chosen == setting).any(1))
            drawn = self._with_switches(
                setting, self._solution(setting).sample(len(rows), self.rng)
            )
            values[rows] = np.where(chosen[rows] == setting, drawn, values[rows])
        return values

    def witness(self, number: int) -> tuple[np.ndarray, float]:
        """A value of the cells, and the log density that this solution gives it.

        After the first, all possible settings are equally likely, so that a weight which is wrongly
        small is checked too.
        """
        (chosen,) = self._settings(self.possible if number else self.weights, 1)
        log_density = float(self.log_weights[chosen, np.arange(len(chosen))].sum())
        chosen, values = chosen[self.group[self.cells]], np.empty(len(self.cells))
        continuous = ~np.isin(self.cells, self.switches)
        for setting in np.unique(chosen):
            drawn, logs = self._solution(setting).witness(self.rng)
            own = chosen == setting
            values[own] = self._with_switches(setting, drawn[None])[0, own]
            log_density += logs[own[continuous]].sum()
        return values, log_density
