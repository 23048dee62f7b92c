"""What must be found: each reported element as an expression of the random cells, or as a
prediction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.guards import guards_of_cells
from ppl.inference.exact.marginals import NotExact
from ppl.ir.expr import Expr, cell, data
from ppl.ir.schedule import Flow, mark
from ppl.ir.statements import Origin, Random, Table, where
from ppl.ir.walk import nodes, take
from ppl.passes.joint import Joint


@dataclass(frozen=True, eq=False)
class Question:
    """For each row, the distribution of `table`'s value: plus Gaussian noise of variance `noise`,
    or, for a `leaf`, that of the leaf, whose log density the table then holds."""

    cells: np.ndarray
    table: Table
    noise: Expr | None = None
    leaf: Random | None = None

    @property
    def count(self) -> int:
        return len(self.cells)

    @property
    def expressions(self) -> list[Expr]:
        return [self.table.expr, *([] if self.noise is None else [self.noise])]

    def mapped(self, change: Callable[[Table], Table]) -> Question:
        noise = None if self.noise is None else change(self.table.having(self.noise)).expr
        return replace(self, table=change(self.table), noise=noise)

    def take(self, rows: np.ndarray) -> Question:
        noise = None if self.noise is None else take(self.noise, rows)
        return Question(
            self.cells[rows], self.table.take(rows), noise, self.leaf and self.leaf.take(rows)
        )


def _is_normal(random: Random) -> bool:
    return bool(random.location_scale and random.moments) and any(
        x.op == "gauss" for x in nodes([random.logp])
    )


def is_open_count(random: Random) -> bool:
    return random.discrete and random.upper.high == np.inf


def _with_finite_range(random: Random, reach: float) -> Random:
    """A predicted count is cut. At a `reach` of 1, a Poisson loses less than a double can show."""
    if is_open_count(random) and random.moments:
        mean, variance = random.moments
        upper = mean.high + reach * (12 * np.sqrt(variance.high) + 40)
        return replace(random, upper=data(np.floor(upper)))
    return random


def posed(
    bound: Bound, joint: Joint, predicted: Sequence[Random], reach: float
) -> tuple[Joint, list[Question]]:
    """The joint with the predicted variables that reports depend on, and the questions to ask of
    it. `reach` scales the ranges of the counts that have no greatest value."""
    cells, reported = joint.cells, bound.reported_cells
    drawings = [random.drawing for random in predicted]
    needed, computing = Flow([*joint.definitions, *drawings], cells.size).upstream(
        cells.mask([reported])
    )
    read = mark(cells.mask(), (read for statement in computing for read in statement.reads))
    uncertain = joint.flow.downstream(
        joint.mask([r for r in (*joint.randoms, *predicted) if not r.discrete])
    )
    added, questions = [], []
    for whole in predicted:
        if whole.width > 1 or whole.geometry == "ordered":
            added += [whole] if needed[whole.target].any() else []
            continue
        parents = any(uncertain[r.cells()].any() for r in whole.drawing.reads)
        # A leaf is asked about on its own, or it would multiply the settings of the switches.
        apart = (
            needed[whole.target]
            & ~read[whole.target]
            & (parents if whole.discrete else _is_normal(whole) and not parents)
        )
        added += [_with_finite_range(r, reach) for r in where(whole, needed[whole.target] & ~apart)]
        for leaf in where(whole, apart):
            if leaf.discrete:
                questions.append(Question(leaf.target, leaf.density, leaf=leaf))
            else:
                questions.append(
                    Question(
                        leaf.target,
                        Table(leaf.count, leaf.moments[0], leaf.origin),
                        leaf.moments[1],
                    )
                )
    asked = cells.mask(question.cells for question in questions)
    for item in bound.reported:
        stored, own = bound.variables[item.variable.name], ~asked[item.cells]
        known = stored.known[item.variable.elements]
        for rows in (own & np.isnan(known), own & ~np.isnan(known)):
            if rows.any():
                value = (
                    cell(item.cells[rows], stored.bounds or (-np.inf, np.inf, False))
                    if np.isnan(known[rows][0])
                    else data(known[rows])
                )
                questions.append(
                    Question(item.cells[rows], Table(int(rows.sum()), value, Origin(stored.name)))
                )
    fitted = joint.ancestors(joint.terms) | joint.mask(joint.randoms)
    terms = [*joint.terms, *(r.density for r in added), *guards_of_cells(bound, needed & ~fitted)]
    return joint.having(randoms=[*joint.randoms, *added], terms=terms), questions


def refusal(name: str) -> NotExact:
    reason = NotExact(f"`{name}` has no closed form")
    reason.variable = name
    return reason
