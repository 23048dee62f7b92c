"""Sharing a model out between the two exact solvers.

Terms and questions link the unknowns into connected groups, which are independent. The groups that
are wholly discrete go to `Finite`. Those with a continuous variable go to `CutsetConditioning`,
which finds a closed form for each setting of their discrete ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.inference.answer import Settings
from ppl.inference.exact.cutset import CutsetConditioning, anchors
from ppl.inference.exact.estimands import Question, refusal
from ppl.inference.exact.finite import Finite
from ppl.inference.exact.marginals import NotExact
from ppl.ir.statements import Random, Table, reads_in, where
from ppl.passes.finite_domains import is_finite
from ppl.passes.full_conditionals import could_be_conjugate
from ppl.passes.gaussian_terms import is_candidate
from ppl.passes.joint import Joint
from ppl.passes.marginalisation import linked_groups
from ppl.passes.state_equations import with_state_equations

SOLVING = 4  # the purpose of the solvers' random streams

Solver = Finite | CutsetConditioning


def require_tractable(randoms: Sequence[Random]) -> None:
    """A quick refusal, from the priors alone."""
    for random in randoms:
        if random.discrete and not is_finite(random):
            raise NotExact(f"`{random.origin.name}` has too many values to sum over")
        if not (random.discrete or is_candidate(random) or could_be_conjugate(random)):
            raise refusal(random.origin.name)


class _GroupedModel:
    """Terms and questions that read the unknowns directly, and the groups that they link.

    The states of a recurrence on Gaussian variables count among the unknowns.
    A row's anchor is one unknown that it reads, or cell 0 if there is none.
    """

    def __init__(self, joint: Joint, questions: Sequence[Question]) -> None:
        gaussian = joint.mask([random for random in joint.randoms if is_candidate(random)])
        asked = [question.table.having(x) for question in questions for x in question.expressions]
        self.joint = joint = with_state_equations(joint, gaussian, [*joint.terms, *asked])
        self._defined = joint.cells.mask(statement.writes for statement in joint.definitions)
        latent = joint.mask(joint.randoms) | joint.states
        self.equations = list(map(self._inlined, joint.equations))
        self.terms = list(map(self._inlined, joint.terms))
        self.questions = [question.mapped(self._inlined) for question in questions]

        links = []
        self._term_anchors = []
        self._question_anchors = []
        for table in self.terms:
            anchor, of_rows = anchors([table.expr], table.count, latent)
            self._term_anchors.append(anchor)
            links += of_rows
        for question in self.questions:
            anchor, of_rows = anchors(question.expressions, question.count, latent)
            self._question_anchors.append(anchor)
            links += of_rows
        for table in self.equations:
            anchor, of_rows = anchors([table.expr], table.count, latent)
            links += [*of_rows, (table.writes[anchor > 0, 0], anchor[anchor > 0])]
        for random in joint.randoms:  # a vector that is drawn as a whole stays together
            firsts = np.repeat(random.target[:: random.width], random.width)
            links.append((firsts, random.target))
        self.group = linked_groups(len(latent), links)

    def _inlined(self, table: Table) -> Table:
        inlined = self.joint.inliner.opened(table, self._defined)
        if any(self._defined[read.cells()].any() for read in reads_in(inlined.expr)):
            name = inlined.origin.name
            raise NotExact(f"`{name}` depends on a long recurrence, a matrix operation or a solver")
        return inlined

    def with_continuous(self) -> np.ndarray:
        """The cells of the groups that have a continuous variable, and the constants' cell 0."""
        continuous = (random for random in self.joint.randoms if not random.discrete)
        groups = self.joint.cells.mask(self.group[random.target] for random in continuous)
        groups[self.group[self.joint.states]] = True
        groups[0] = True
        return groups[self.group]

    def part(self, cells: np.ndarray) -> tuple[Joint, list[Question]]:
        """The density and the questions of some whole groups."""

        def anchored(statements: Sequence[Any], row_anchors: Sequence[np.ndarray]) -> list[Any]:
            return [
                part
                for statement, anchor in zip(statements, row_anchors)
                for part in where(statement, cells[anchor])
            ]

        randoms = self.joint.randoms
        joint = self.joint.having(
            definitions=[],
            randoms=anchored(randoms, [random.target for random in randoms]),
            terms=anchored(self.terms, self._term_anchors),
            equations=anchored(self.equations, [table.writes[:, 0] for table in self.equations]),
        )
        return joint, anchored(self.questions, self._question_anchors)


def solvers_for(
    joint: Joint, questions: Sequence[Question], settings: Settings, max_settings: int
) -> list[Solver]:
    """`max_settings` bounds the joint settings of the discrete variables of a mixed group."""
    require_tractable(joint.randoms)
    finite_seed, cutset_seed = settings.streams(SOLVING, 2)
    if joint.randoms and all(random.discrete for random in joint.randoms):
        return [Finite(joint, questions, finite_seed)]

    model = _GroupedModel(joint, questions)
    with_continuous = model.with_continuous()
    mixed, asked = model.part(with_continuous)
    solvers: list[Solver] = [
        CutsetConditioning(mixed, asked, model.group, max_settings, cutset_seed, settings.off)
    ]
    discrete, asked = model.part(~with_continuous)
    if discrete.randoms:
        for question in asked:
            if question.leaf:
                raise refusal(question.leaf.origin.name)
        solvers.append(Finite(discrete, asked, finite_seed))
    return solvers
