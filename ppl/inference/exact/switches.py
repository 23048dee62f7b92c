"""Finite switches over closed forms. Unconnected groups run through their settings side by side."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.inference.exact.beliefs import Mixture, NotExact
from ppl.inference.exact.closed import Closed
from ppl.inference.exact.questions import Question
from ppl.ir.expr import Expr, cell, data
from ppl.ir.interpret import evaluate
from ppl.ir.maths import select
from ppl.ir.tables import Table, reads_in
from ppl.ir.walk import nodes, rewrite
from ppl.plan.joint import Joint
from ppl.plan.potentials import value_range

MOST_ROWS = 30_000_000  # over all settings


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


class Switches:
    """`group` labels each latent cell with its connected group."""

    def __init__(
        self,
        joint: Joint,
        questions: Sequence[Question],
        group: np.ndarray,
        most: int,
        seed: np.random.SeedSequence,
    ) -> None:
        self.joint, self.questions, self.seed = joint, questions, seed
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
            self.found.append([closed.belief(question) for question in asked])
        self.reasons = closed.reasons()
        self.reasons.append((self.switches, "enumeration", "each setting leaves a closed form"))
        with np.errstate(invalid="ignore"):
            totals = np.logaddexp.reduce(logs, 0)
            self.log_evidence, self.weights = float(totals.sum()), np.exp(logs - totals)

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
        if totals.max() > math.log(min(most, max(1, MOST_ROWS // max(rows, 1)))) + 1e-9:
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
    ) -> tuple[Closed, list[Question], np.ndarray]:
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
        closed = Closed(Joint(cells, [], randoms, terms), asked, self.seed)
        log = np.bincount(self.group, closed.shares[: len(self.group)], len(self.totals))
        for table, groups in zip(terms, self.term_groups):
            log += np.bincount(
                groups, evaluate(table.expr, closed.chain.state, table.count), len(log)
            )
        return closed, asked, np.where((setting < self.totals) & ~np.isnan(log), log, -np.inf)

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

    def sample(self, count: int) -> np.ndarray:
        rng = np.random.default_rng(self.seed)
        below = np.cumsum(self.weights, 0)
        u = rng.random((count, len(self.totals))) * below[-1]
        chosen = np.zeros(u.shape, np.int64)
        for level in below[:-1]:
            chosen += u >= level
        chosen, values = chosen[:, self.group[self.cells]], np.empty((count, len(self.cells)))
        is_switch = np.isin(self.cells, self.switches)
        for setting in np.unique(chosen):
            rows = np.flatnonzero((chosen == setting).any(1))
            drawn = np.empty((len(rows), len(self.cells)))
            drawn[:, ~is_switch] = self._solved(setting, [])[0].sample(len(rows), rng)
            drawn[:, np.searchsorted(self.cells, self.switches)] = self._values(setting)
            values[rows] = np.where(chosen[rows] == setting, drawn, values[rows])
        return values
