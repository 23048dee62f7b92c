"""Exact inference in a model whose unknowns are all finite and discrete.

An inward pass, over chains or a junction tree, gives the evidence. An outward pass gives the joint
probabilities of the variables that each reported quantity reads, and so its marginal.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppl.inference.certificate import InterpretedProgram, run_call
from ppl.inference.exact.estimands import Question
from ppl.inference.exact.marginals import Marginal, Mixture, NotExact, SharedPoints
from ppl.inference.generated_quantities import draws_from
from ppl.inference.threads import slices
from ppl.ir.consecutive import selected, where_true
from ppl.ir.expr import UNBOUNDED, Expr, node
from ppl.ir.interpreter import evaluate
from ppl.ir.maths import sqrt
from ppl.ir.schedule import supporting
from ppl.ir.statements import Table
from ppl.native.kernel import Kernel
from ppl.native.library import Chain
from ppl.passes.joint import Joint
from ppl.passes.marginalisation import SumShape, marginalise
from ppl.passes.potentials import CliqueMarginal
from ppl.plan import steps
from ppl.plan.steps import PlanStep

MAX_ENTRIES = 50_000_000  # of all cliques together: 400 MB
MAX_VALUES_AT_ONCE = 1_000_000  # that are drawn as doubles, before they are stored compactly
WORK_PER_DRAWN_VALUE = 10  # roughly; it sets how often drawing returns to Python


def _as_query(question: Question) -> Table:
    """A Gaussian question's mean and variance go through as one expression, a pair."""
    if question.noise_variance is None:
        return question.table
    return question.table.having(node("pair", question.expressions, None, UNBOUNDED))


class Finite:
    """Making one runs the inward pass. Raises NotExact if that would cost too much."""

    def __init__(
        self, joint: Joint, questions: Sequence[Question], seed: np.random.SeedSequence
    ) -> None:
        self.cells = where_true(joint.mask(joint.randoms))
        joint = joint.having(cells=joint.cells.branch())  # so that no other state has its tables
        queries = list(map(_as_query, questions))
        summed, remaining = marginalise(joint, math.inf, queries, MAX_ENTRIES)
        if summed is None or remaining.randoms:
            name = (remaining.randoms or joint.randoms)[0].origin.name
            raise NotExact(
                f"summing out `{name}` needs tables of more than {MAX_ENTRIES:,} "
                "entries, a long recurrence or a solver"
            )
        self.questions = questions
        self.marginalised = summed
        self.chain = Chain(joint.cells.state(), seed, copy=False)
        density = [*summed.statements, *remaining.terms]
        asked = [marginal.potential.table for marginal in summed.marginals]
        definitions = supporting(joint.definitions, [*density, *asked], joint.cells.size)
        self.log_sum = InterpretedProgram([*definitions, *summed.statements])(self.chain)
        self.log_evidence = self.log_sum + InterpretedProgram(remaining.terms)(self.chain)

    def witness(self, number: int) -> tuple[np.ndarray, float]:
        """A draw of the cells, and the log probability that this solution gives it.

        The values may be a view of the cells, which the next draw overwrites.
        """
        log_probability = InterpretedProgram(self.marginalised.draws)(self.chain)
        return selected(self.chain.state, self.cells), log_probability

    def steps(self, names: steps.Namer) -> Iterator[PlanStep]:
        for shape, cells in self.marginalised.shapes.items():
            is_named = cells <= self.cells[-1]  # partial results are not
            cells = selected(cells, where_true(is_named))
            match shape:
                case SumShape.CHAIN:
                    yield steps.ForwardBackward(names(cells))
                case SumShape.LABELS:
                    yield steps.ExactEnumeration(names(cells))
                case SumShape.TREE:
                    yield steps.JunctionTree(names(cells), self.marginalised.largest)

    def marginals_by_question(self) -> Iterator[tuple[np.ndarray, Mixture | SharedPoints]]:
        """Run the outward pass. Yields some reported cells at a time, with their marginals."""
        for call in self.marginalised.calls:
            run_call(call, self.chain, backward=True)
        for marginal in self.marginalised.marginals:
            potential = marginal.potential
            assert potential.query is not None
            question = self.questions[potential.query]
            cells = question.cells if potential.rows is None else question.cells[potential.rows]
            weights = self._probabilities(marginal)
            if question.noise_variance is None:
                yield cells, _point_masses(self._values(marginal, potential.table.expr), weights)
            else:
                mean, variance = potential.table.expr.args
                means = np.broadcast_to(self._values(marginal, mean), weights.shape)
                sds = np.broadcast_to(self._values(marginal, sqrt(variance)), weights.shape)
                yield cells, list(zip(weights, map(Marginal.normal, means, sds)))

    def _probabilities(self, marginal: CliqueMarginal) -> np.ndarray:
        """As [setting, row]."""
        if not marginal.sizes:
            return np.ones((1, marginal.potential.table.count))
        first, size = marginal.first, math.prod(marginal.sizes)
        adjoint = self.chain.adjoint
        if isinstance(first, range):
            return adjoint[first.start : first.stop].reshape(-1, size).T
        return adjoint[first + marginal.stride * np.arange(size)[:, None]]

    def _values(self, marginal: CliqueMarginal, expr: Expr) -> np.ndarray:
        """Of an expression in the query's variables, as [setting, row]. Equal rows are one."""
        table, domains = marginal.potential.table, self.marginalised.domains
        potential = replace(marginal.potential, table=table.having(expr))
        count = 1 if potential.has_equal_rows(domains) else table.count
        values = [
            evaluate(entries, self.chain.state, len(settings) * count)
            for settings, entries in potential.entries(domains, marginal.sizes, count)
        ]
        return np.concatenate(values).reshape(-1, count)

    def sample(self, count: int) -> np.ndarray:
        """Joint draws, as [draw, cell]."""
        domains = self.marginalised.domains
        low = domains.low[self.cells]
        high = low + domains.size[self.cells] - 1
        byte = np.iinfo(np.int8)
        fits_a_byte = low.min() >= byte.min and high.max() <= byte.max
        width = len(self.cells)
        values = np.empty((count, width), np.int8 if fits_a_byte else float)
        kernel = Kernel(self.marginalised.draws)
        max_draws = 1 + MAX_VALUES_AT_ONCE // width
        for first, last in slices(count, WORK_PER_DRAWN_VALUE * width, max_draws):
            values[first:last] = draws_from(kernel, self.chain, last - first, self.cells)
        return values


def _point_masses(values: np.ndarray, weights: np.ndarray) -> Mixture | SharedPoints:
    """Both are [setting, row]. A scalar's equal values are joined, which shortens its summary."""
    if weights.shape[1] == 1:
        distinct, which = np.unique(values[:, 0], return_inverse=True)
        values = distinct[:, None]
        weights = np.bincount(which, weights[:, 0])[:, None]
    if values.shape[1] == 1:
        return SharedPoints(values[:, 0], weights.T)
    return [(weight, Marginal.point(value)) for weight, value in zip(weights, values)]
