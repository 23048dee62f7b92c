"""When each node of an inner model begins to matter, and what that makes of its guards.

Evidence is taken in the order of instance, step and position, and a time is a rank in that order.
A node is needed from the time of the first evidence that reads it, however indirectly.

A guard means what it means at top level. One that reads no unknown is the caller's. Otherwise a
state with an invalid parameter has zero density, if evidence relies on that parameter. If only the
question does, or if an index is out of range, no state that has weight may break it.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.bind.inner.factor_graph import FactorGraph, Follows, NodeKind
from ppl.bind.inner.inner_checks import violation
from ppl.bind.inner.instances import NEVER
from ppl.bind.inner.local_models import LocalModels, Problems, subject_on
from ppl.bind.inner.pairs import Pairs
from ppl.bind.inner.setting_grid import SettingGrid
from ppl.bind.inner.unknowns import Unsolved, among, size_of
from ppl.bind.inner.variable_elimination import may_vanish
from ppl.ir.grouping import distinct_rows
from ppl.ir.statements import Role

NO_TIME = np.iinfo(np.int64).max
MAX_SCREENED = 2_000_000  # rows times settings of a guard; a larger one is taken to be able to fail


class Relevance:
    """Arrays have an entry for each node, but for those named `..._of_time`."""

    def __init__(self, graph: FactorGraph, models: LocalModels) -> None:
        self.graph = graph
        self.models = models
        self.is_evidence = graph.kind == NodeKind.EVIDENCE
        self.is_question = graph.kind == NodeKind.QUESTION
        self._number_times()
        self.need = graph.earliest_need(
            np.where(self.is_evidence, self.time, NO_TIME), self.step_at
        )
        self.evidence_step = self.step_at(self.need)
        self.need_or_asked = graph.earliest_need(np.minimum(self.need, self.time), self.step_at)

        self.known_at = np.zeros(graph.size, np.int64)  # the step from which it reads no unknown
        np.maximum.at(self.known_at, graph.edge_reader, graph.edge_known_at)
        self.may_fail = (graph.kind == NodeKind.GUARD) & (self.need_or_asked != NO_TIME)
        self._screen_guards()
        cutting = [table.check is not None and table.check.nature.cuts for table in graph.tables]
        self.can_cut = self.may_fail & np.array(cutting)[graph.table_of]
        self.is_inner = self.may_fail & (self.known_at > self.evidence_step)  # for the evidence
        self.asked_guards = self._guards_of_questions_alone()

        tables = [graph.tables[k] for k in np.unique(graph.table_of[self.need_or_asked != NO_TIME])]
        self.may_diverge = any(
            table.origin.role is Role.FACTOR or (table.random and table.random.draw is None)
            for table in tables
        )
        self.may_vanish = may_vanish(x for table in tables for x in table.exprs[:1])
        self.evidence_may_vanish = may_vanish(
            table.exprs[0] for table in tables if table.kind is NodeKind.EVIDENCE
        )

    def _number_times(self) -> None:
        graph = self.graph
        placed = np.flatnonzero(self.is_evidence | self.is_question)
        keys = [graph.instance[placed], graph.step[placed], graph.position[placed]]
        times, examples = distinct_rows(keys, len(placed))
        self.instance_of_time, self.step_of_time, position = (key[examples] for key in keys)
        # A question is asked at the time of the last evidence of its step, if there is any.
        follows_evidence = np.append(
            False, (np.diff(self.instance_of_time) == 0) & (np.diff(self.step_of_time) == 0)
        )
        self.time = np.full(graph.size, NO_TIME)
        self.time[placed] = times - (follows_evidence & (position == NEVER))[times]

    def step_at(self, times: np.ndarray) -> np.ndarray:
        last = len(self.step_of_time) - 1
        return np.where(times == NO_TIME, NEVER, self.step_of_time[np.minimum(times, last)])

    def end_of_step(self, times: np.ndarray) -> np.ndarray:
        """The time of a question that is asked at the same step. Every step has one."""
        asked = np.unique(self.time[self.is_question])
        return asked[np.minimum(np.searchsorted(asked, times), len(asked) - 1)]

    def _screen_guards(self) -> None:
        """Set aside those that hold whatever the unknowns are, as a sum of probabilities does."""
        graph = self.graph
        guards = np.flatnonzero(self.may_fail & (self.known_at > 0))
        steps = np.zeros(len(guards), np.int64)

        def follows(owners: np.ndarray, edges: np.ndarray) -> np.ndarray:
            is_definition = graph.kind[graph.edge_source[edges]] == NodeKind.DEFINITION
            return is_definition & (graph.edge_known_at[edges] > 0)

        members = graph.with_ancestors(Pairs.of(np.arange(len(guards)), guards), follows)
        for form in self.models.forms(Problems(steps, members, subject=guards)):
            model, nodes = form.model, guards[form.problems]
            broken, *_ = subject_on(form, nodes, np.arange(len(nodes)), self.models.known)
            scope = [x for x in among(model.unknowns, broken) if x.is_integer]
            if not math.isfinite(sum(x.high - x.low for x in scope)):
                continue
            if size_of(scope) * len(nodes) > MAX_SCREENED:
                continue
            grid = SettingGrid(model.frame, scope)
            try:
                violations = [violation(x, model.unknowns) for x in grid.each(broken)]
            except Unsolved:
                continue
            if all(x.is_data for x in violations):
                self.may_fail[nodes] = grid.reduce("or", violations).column(len(nodes)) != 0

    def _guards_of_questions_alone(self) -> Pairs:
        """(question, guard), where no evidence of the question's step relies on the guard."""
        graph = self.graph
        if not (self.may_fail & (self.need_or_asked < self.need)).any():
            return Pairs.empty()

        def follows(questions: np.ndarray, edges: np.ndarray) -> np.ndarray:
            step = graph.step[questions]
            is_later = self.evidence_step[graph.edge_source[edges]] > step
            return is_later & (graph.edge_given_at[edges] > step)

        questions = np.flatnonzero(self.is_question)
        reached = graph.with_ancestors(Pairs.of(questions, questions), follows)
        return reached.where(self.may_fail[reached.items])

    @property
    def has_inner_guards(self) -> bool:
        """Whether a guard that can fail reads an unknown when it is relied on."""
        questions, guards = self.asked_guards.owners, self.asked_guards.items
        return bool(
            self.is_inner.any() or (self.known_at[guards] > self.graph.step[questions]).any()
        )

    def members(self, seeds: Pairs, step: np.ndarray, is_left: Follows) -> Pairs:
        """The seeds, with the definitions that they read, and the priors and cuts that are left.

        `is_left` takes owners and nodes.
        """
        graph = self.graph

        def follows(owners: np.ndarray, edges: np.ndarray) -> np.ndarray:
            sources = graph.edge_source[edges]
            kind = graph.kind[sources]
            since = np.minimum(step[owners], self.evidence_step[sources])
            is_cut = self.can_cut[sources] & (self.known_at[sources] > since)
            is_cut &= ~self.is_question[graph.edge_reader[edges]]  # those weigh no state
            is_open = graph.edge_known_at[edges] > step[owners]
            is_read = np.where(kind == NodeKind.GUARD, is_cut, is_open)
            return is_read & ((kind == NodeKind.DEFINITION) | is_left(owners, sources))

        return graph.with_ancestors(seeds, follows)
