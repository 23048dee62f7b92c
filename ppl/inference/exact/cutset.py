"""Cutset conditioning: fix the discrete variables, solve the rest in closed form, and mix.

    p(x | y) = sum_z p(z | y) p(x | z, y),  where p(z | y) is in proportion to p(z, y)

Groups of variables that no term connects are independent, so they run through their settings z side
by side. The work grows with the settings of the largest group, not with their product.
"""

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
from ppl.passes.finite_domains import value_range
from ppl.passes.joint import Joint
from ppl.plan import steps
from ppl.plan.steps import PlanStep

MAX_ROWS = 30_000_000  # of all terms, over all settings: a few seconds of NumPy
MAX_KEPT_CELLS = 2_000_000  # in the solutions that are kept for drawing from
LOG_ROUNDING = 1e-9  # in the log of a number of settings


def anchors(
    exprs: Sequence[Expr], count: int, latent: np.ndarray
) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """One latent cell that each row reads (or 0), and the links from it to the row's others."""
    links = []
    anchor = np.zeros(count, np.int64)
    for read in reads_in(*exprs):
        if latent[read.cells()].any():
            rows, cells = read.pairs(count)
            is_latent = latent[cells]
            rows, cells = rows[is_latent], cells[is_latent]
            is_first = anchor[rows] == 0
            anchor[rows[is_first]] = cells[is_first]
            anchors_of_pairs = anchor[rows]
            is_new = np.ones(len(rows), bool)  # many rows of a regression give one link
            is_new[1:] = (np.diff(cells) != 0) | (np.diff(anchors_of_pairs) != 0)
            links.append((anchors_of_pairs[is_new], cells[is_new]))
    return anchor, links


def _with_values(table: Table, values: np.ndarray) -> Table:
    """The table with data in place of each cell whose entry in `values` is not NaN."""

    def replacement(x: Expr) -> Expr | None:
        if x.op != "cell" or np.isnan(values[x.value]).all():
            return None
        known = ~np.isnan(values[x.value])
        others = x if known.all() else cell(np.where(known, 0, x.value), x.bounds)
        return select(data(known), data(values[x.value]), others)

    while True:
        (expr,) = rewrite([table.expr], replacement)
        # A gather whose index is fixed turns into a read of cells, which may be fixed in turn.
        if expr is table.expr or not any(x.op == "gather" for x in nodes([table.expr])):
            return table.having(expr)
        table = table.having(expr)


class CutsetConditioning:
    """`group` labels each latent cell with its connected group.

    Here groups count from 1, and group 0 holds the terms that read no latent cell. `weights` are
    the posterior probabilities as [setting, group].
    """

    def __init__(
        self,
        joint: Joint,
        questions: Sequence[Question],
        group: np.ndarray,
        most: int,
        seed: np.random.SeedSequence,
        off: frozenset[str],
    ) -> None:
        """`most` is the limit on the settings of one group."""
        self.joint = joint
        self.questions = questions
        self.seed = seed
        self.off = off
        self.rng = np.random.default_rng(seed)
        self.cells = np.flatnonzero(joint.mask(joint.randoms))
        latent = joint.mask(joint.randoms) | joint.states
        self.group = np.zeros(len(latent), np.int64)
        self.group[latent] = np.unique(group[latent], return_inverse=True)[1] + 1
        self._number_settings(most)

        def groups_of_rows(exprs: Sequence[Expr], count: int) -> np.ndarray:
            anchor, _ = anchors(exprs, count, latent)
            return self.group[anchor]

        self.term_groups = [groups_of_rows([table.expr], table.count) for table in joint.terms]
        self.question_groups = [groups_of_rows(q.expressions, q.count) for q in questions]
        self.solutions: dict[int, ClosedForms] = {}  # of as many settings as memory allows
        self.marginals: list[list[Mixture]] = []  # as [setting][question]
        log_joint = self._solve_every_setting()
        self.possible = log_joint > -np.inf
        with np.errstate(invalid="ignore"):
            of_groups = np.logaddexp.reduce(log_joint, 0)
            self.log_evidence = float(of_groups.sum())
            self.log_weights = log_joint - of_groups
            self.weights = np.exp(self.log_weights)

    def _number_settings(self, most: int) -> None:
        """Within a group, a setting is a number whose digits are the values of the cutset."""
        discrete = [random for random in self.joint.randoms if random.discrete]
        columns = [(np.empty(0, np.int64),) * 3]
        columns += [(random.target, *value_range(random)) for random in discrete]
        cells, low, high = map(np.concatenate, zip(*columns))
        order = np.argsort(self.group[cells], kind="stable")
        self.cutset = cells[order]
        self.low = low[order]
        self.sizes = (high - low + 1)[order]
        # Products are taken as sums of logs, which cannot overflow.
        log_sizes = np.log(self.sizes)
        groups = self.group[self.cutset]
        log_counts = np.bincount(groups, log_sizes, self.group.max() + 1)
        rows = sum(table.count for table in self.joint.terms)
        limit = min(most, max(1, MAX_ROWS // max(rows, 1)))
        if log_counts.max() > math.log(limit) + LOG_ROUNDING:
            largest = self.group == np.argmax(log_counts)
            name = next(r.origin.name for r in discrete if largest[r.target].any())
            raise NotExact(
                f"the discrete variables around `{name}` have more than {limit:,} joint settings"
            )
        self.setting_counts = np.round(np.exp(log_counts))  # of each group
        earlier_digits = np.cumsum(log_sizes) - log_sizes
        earlier_groups = np.cumsum(log_counts) - log_counts
        self.place_values = np.round(np.exp(earlier_digits - earlier_groups[groups]))

    def _values(self, setting: int) -> np.ndarray:
        return self.low + setting // self.place_values % self.sizes

    def _solve_every_setting(self) -> np.ndarray:
        """Returns log p(z, y) as [setting, group]."""
        log_joint = []
        for setting in range(int(self.setting_counts.max())):
            closed, questions, logs = self._solved(setting, self.questions)
            log_joint.append(logs)
            # Nothing can be asked of a setting that no group can take.
            is_asked = setting == 0 or (logs[1:] > -np.inf).any()
            self.marginals.append([closed.marginal(q) if is_asked else [] for q in questions])
            if setting == 0 or (setting + 1) * len(closed.chain.state) <= MAX_KEPT_CELLS:
                self.solutions[setting] = closed
        self.by_cholesky = closed.block is not None and not closed.block.integrated.by_rotations
        self._described = closed  # one setting stands for all in the plan
        return np.array(log_joint)

    def _solved(
        self, setting: int, questions: Sequence[Question]
    ) -> tuple[ClosedForms, list[Question], np.ndarray]:
        """Under one setting: the closed form, the questions, and each group's log p(z, y)."""
        values = np.full(len(self.group), np.nan)
        values[self.cutset] = self._values(setting)

        def fixed(table: Table) -> Table:
            return _with_values(table, values) if len(self.cutset) else table

        cells = self.joint.cells.branch()  # what one setting allocates, the next can reuse
        cells.preset(self.cutset, values[self.cutset])  # for gathers through known cells
        terms = [fixed(table) for table in self.joint.terms]
        continuous = [random for random in self.joint.randoms if not random.discrete]
        asked = [question.mapped(fixed) for question in questions]
        (seed,) = self.seed.spawn(1)
        equations = [fixed(table) for table in self.joint.equations]
        joint = Joint(cells, [], continuous, terms, equations=equations)
        closed = ClosedForms(joint, asked, seed, self.off)
        return closed, asked, self._log_evidence(setting, closed, terms)

    def _log_evidence(
        self, setting: int, closed: ClosedForms, terms: Sequence[Table]
    ) -> np.ndarray:
        """Of each group. A setting that a term rules out needs no posterior."""
        size = len(self.setting_counts)
        state = closed.chain.state
        log = np.bincount(self.group, closed.shares[: len(self.group)], size)
        possible = setting < self.setting_counts
        with np.errstate(invalid="ignore"):
            for table, groups in zip(terms, self.term_groups):
                values = evaluate(table.expr, state, table.count)
                possible[groups[values == -np.inf]] = False
                log += np.bincount(groups, values, size)
        improper = (closed.shares[: len(self.group)] == np.inf) & possible[self.group]
        if improper.any():
            raise closed.undetermined(improper)
        if np.isnan(log[possible]).any():
            raise NotExact(
                "the density is not a number under some setting of the discrete variables"
            )
        return np.where(possible, log, -np.inf)

    def steps(self, names: steps.Namer) -> list[PlanStep]:
        return [*self._described.steps(names), steps.SwitchesEnumerated(names(self.cutset))]

    def marginals_by_question(self) -> Iterator[tuple[np.ndarray, Mixture]]:
        """The cells of each question, and their marginal distributions."""
        for number, (question, groups) in enumerate(zip(self.questions, self.question_groups)):
            mixture = [
                (of_setting[groups] * weight, part)
                for of_setting, marginals in zip(self.weights, self.marginals)
                for weight, part in marginals[number]
            ]
            yield question.cells, mixture

    def _solution(self, setting: int) -> ClosedForms:
        return self.solutions.get(setting) or self._solved(setting, [])[0]

    def _settings(self, weights: np.ndarray, count: int) -> np.ndarray:
        """Draws of each group's setting."""
        below = np.cumsum(weights, 0)
        u = self.rng.random((count, len(self.setting_counts))) * below[-1]
        chosen = np.zeros(u.shape, np.int64)
        for level in below[:-1]:
            chosen += u >= level
        return chosen

    def _with_cutset(self, setting: int, continuous: np.ndarray) -> np.ndarray:
        values = np.empty((len(continuous), len(self.cells)))
        values[:, ~np.isin(self.cells, self.cutset)] = continuous
        values[:, np.searchsorted(self.cells, self.cutset)] = self._values(setting)
        return values

    def sample(self, count: int) -> np.ndarray:
        chosen = self._settings(self.weights, count)[:, self.group[self.cells]]
        values = np.empty((count, len(self.cells)))
        for setting in np.unique(chosen):
            rows = np.flatnonzero((chosen == setting).any(1))
            continuous = self._solution(setting).sample(len(rows), self.rng)
            drawn = self._with_cutset(setting, continuous)
            values[rows] = np.where(chosen[rows] == setting, drawn, values[rows])
        return values

    def witness(self, number: int) -> tuple[np.ndarray, float]:
        """A value of the cells, and the log density that this solution gives it.

        After the first, all possible settings are equally likely, so that a weight which is wrongly
        small is checked too.
        """
        (chosen,) = self._settings(self.possible if number else self.weights, 1)
        log_density = float(self.log_weights[chosen, np.arange(len(chosen))].sum())
        chosen = chosen[self.group[self.cells]]
        values = np.empty(len(self.cells))
        continuous = ~np.isin(self.cells, self.cutset)
        for setting in np.unique(chosen):
            drawn, logs = self._solution(setting).witness(self.rng)
            in_setting = chosen == setting
            values[in_setting] = self._with_cutset(setting, drawn[None])[0, in_setting]
            log_density += logs[in_setting[continuous]].sum()
        return values, log_density
