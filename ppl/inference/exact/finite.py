"""Finite discrete models: one pass in and one pass out, over chains or a junction tree."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppl.inference.certificate import InterpretedProgram, run_call
from ppl.inference.exact.estimands import Question
from ppl.inference.exact.marginals import Marginal, Mixture, NotExact
from ppl.inference.generated_quantities import replay
from ppl.inference.threads import slices
from ppl.ir.expr import UNBOUNDED, Expr, node
from ppl.ir.interpreter import evaluate
from ppl.ir.maths import sqrt
from ppl.ir.schedule import supporting
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.joint import Joint
from ppl.passes.marginalisation import marginalise
from ppl.passes.potentials import CliqueMarginal
from ppl.plan import steps
from ppl.plan.steps import PlanStep

MAX_ENTRIES = 50_000_000  # of all cliques together


class Finite:
    def __init__(
        self, joint: Joint, questions: Sequence[Question], seed: np.random.SeedSequence
    ) -> None:
        self.questions = questions
        # A pair carries a mean and a variance through as one expression.
        tables = [
            q.table
            if q.noise is None
            else q.table.having(node("pair", q.expressions, None, UNBOUNDED))
            for q in questions
        ]
        summed, rest = marginalise(joint, math.inf, tables, MAX_ENTRIES)
        if summed is None or rest.randoms:
            name = (rest.randoms or joint.randoms)[0].origin.name
            raise NotExact(
                f"summing out `{name}` needs tables of more than {MAX_ENTRIES:,} "
                "entries, or a long recurrence"
            )
        self.marginalised, self.chain = summed, Chain(joint.cells.state(), seed)
        self.cells = np.flatnonzero(joint.mask(joint.randoms))
        asked = [marginal.potential.table for marginal in summed.marginals]
        definitions = supporting(
            joint.definitions, [*summed.statements, *rest.terms, *asked], joint.cells.size
        )
        self.log_evidence = InterpretedProgram([*definitions, *summed.statements, *rest.terms])(
            self.chain
        )

    def witness(self, number: int) -> tuple[np.ndarray, float]:
        """A draw of the cells, and the log probability that this solution gives it."""
        log_chance = InterpretedProgram(self.marginalised.draws)(self.chain)
        return self.chain.state[self.cells], log_chance

    def steps(self, names: steps.Namer) -> Iterator[PlanStep]:
        for shape, cells in self.marginalised.shapes.items():
            if shape == "chain":
                yield steps.ForwardBackward(names(cells))
            elif shape == "labels":
                yield steps.ExactEnumeration(names(cells))
            else:
                yield steps.JunctionTree(names(cells), self.marginalised.largest)

    def beliefs(self) -> Iterator[tuple[np.ndarray, Mixture]]:
        for call in self.marginalised.calls:
            run_call(call, self.chain, backward=True)
        for marginal in self.marginalised.marginals:
            potential, count = marginal.potential, marginal.potential.table.count
            question, settings = self.questions[potential.query], math.prod(marginal.sizes)
            weights = np.ones((1, count))
            if marginal.sizes:
                weights = self.chain.adjoint[
                    marginal.first + marginal.stride * np.arange(settings)[:, None]
                ]
            cells = question.cells if potential.rows is None else question.cells[potential.rows]
            if question.noise is None:
                yield cells, _gathered(self._values(marginal, potential.table.expr), weights)
            else:
                mean, variance = potential.table.expr.args
                means, sds = self._values(marginal, mean), self._values(marginal, sqrt(variance))
                yield (
                    cells,
                    [(w, Marginal("Normal", m, sd)) for w, m, sd in zip(weights, means, sds)],
                )

    def _values(self, marginal: CliqueMarginal, expr: Expr) -> np.ndarray:
        table = marginal.potential.table
        potential, count = replace(marginal.potential, table=table.having(expr)), table.count
        parts = potential.entries(self.marginalised.domains, marginal.sizes, count)
        return np.concatenate(
            [evaluate(e, self.chain.state, len(s) * count) for s, e in parts]
        ).reshape(-1, count)

    def sample(self, count: int) -> np.ndarray:
        low = self.marginalised.domains.low[self.cells]
        small = (
            low.min() >= -128 and (low + self.marginalised.domains.size[self.cells]).max() <= 128
        )
        values, kernel = (
            np.empty((count, len(self.cells)), np.int8 if small else float),
            Kernel(self.marginalised.draws),
        )
        for first, last in slices(count, 10 * len(self.cells), 1 + 1_000_000 // len(self.cells)):
            values[first:last] = replay(
                kernel, self.chain, self.cells[:0], np.empty((last - first, 0)), self.cells
            )[1]
        return values


def _gathered(values: np.ndarray, weights: np.ndarray) -> Mixture:
    """Point masses, with equal ones joined if a row has many."""
    if len(values) > 64 and values.shape[1] == 1:
        distinct, where = np.unique(values[:, 0], return_inverse=True)
        values, weights = distinct[:, None], np.bincount(where, weights[:, 0])[:, None]
    return [(weight, Marginal.point(value)) for weight, value in zip(weights, values)]
