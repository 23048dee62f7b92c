"""The proof that variables are jointly Gaussian given the rest.

It holds if every term that reads x is a square, -w (a . x + r)^2 / 2, with w, a and r free of x.
`integrating` then lays the squares out for a factorisation.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

import numpy as np

from ppl.ir.algebra import linear_form, nonlinear_parts, terms
from ppl.ir.expr import Expr, data
from ppl.ir.maths import ONE, ZERO, select, weigh
from ppl.ir.schedule import mark
from ppl.ir.statements import Random, Table, read_of, reads_in, rows_reading
from ppl.ir.walk import containing, nodes
from ppl.passes.joint import Joint
from ppl.passes.sufficient_statistics import compress


@dataclass(frozen=True, eq=False)
class Linear:
    """On each row, offset + the sum over parts and their slots of weight * core * cell."""

    count: int
    offset: Expr
    parts: dict[Expr, tuple[np.ndarray, np.ndarray]]  # core: cells and weights, each (slots, rows)


@dataclass(frozen=True, eq=False)
class Square:
    residual: Linear
    precision: Expr


def _reads(marked: np.ndarray, x: Expr) -> bool:
    return x.op in ("cell", "gather") and bool(marked[read_of(x).cells()].any())


def linear_in(expr: Expr, count: int, block: np.ndarray, affected: np.ndarray) -> Linear | None:
    form = linear_form(expr, lambda x: _reads(affected, x))
    if form is None:
        return None
    offset, parts = form.pop(ONE), dict[Expr, list[tuple[np.ndarray, np.ndarray]]]()
    for leaf, coefficient in form.items():
        if leaf.op != "cell" or (affected[leaf.value] & ~block[leaf.value]).any():
            return None
        cells = leaf.column(count)
        offset += select(data(block[cells]), ZERO, weigh(coefficient, leaf))
        for core, weight in terms(coefficient).items():
            parts.setdefault(core, []).append((cells, np.where(block[cells], weight.value, 0.0)))
    stacked = {
        core: (np.array([c for c, _ in slots]), np.array([w for _, w in slots]))
        for core, slots in parts.items()
    }
    return Linear(count, offset, stacked)


def _smaller_factor(x: Expr, affected: np.ndarray) -> Expr:
    """A product such as `loading * score` is linear in one factor once the other is given."""
    if x.op != "mul":
        return x
    a, b = (affected[mark(np.zeros_like(affected), reads_in(f))].sum() for f in x.args)
    return x.args[int(b < a)] if 0 < 2 * min(a, b) < max(a, b) else x


def _squares(
    table: Table, block: np.ndarray, affected: np.ndarray, refused: np.ndarray
) -> list[Square]:
    """The table's Gaussian terms. The cells that it reads in any other way are marked as
    refused."""
    squares, parts = [], terms(table.expr)
    inside = containing(parts, lambda x: _reads(affected, x))
    for core, weight in parts.items():
        if core in inside:
            plain = core.op == "gauss" and core.args[1] not in inside and weight.low >= 0
            residual = linear_in(core.args[0], table.count, block, affected) if plain else None
            if residual is None or len(residual.parts) > 12:
                # Blame as little as possible, so that the rest can be tried again.
                culprits = [core]
                if core.op == "gauss":
                    bent = nonlinear_parts(core.args[0], lambda x: _reads(affected, x))
                    blamed = (*(_smaller_factor(x, affected) for x in bent), core.args[1])
                    culprits = [x for x in blamed if x in inside] or culprits
                mark(refused, reads_in(*culprits))
            else:
                squares.append(Square(residual, weigh(weight, core.args[1])))
    return squares


def is_candidate(random: Random) -> bool:
    if (
        random.discrete
        or not (random.lower.equals(-inf) and random.upper.equals(inf))
        or random.width > 1
    ):
        return False
    return random.draw is None or any(x.op == "gauss" for x in nodes([random.logp]))


def gaussian_terms(
    joint: Joint, pinned: np.ndarray, shorten: bool = True, keep_parents: bool = True
) -> tuple[list[Random], list[Square], list[Table]]:
    """The largest Gaussian block with no pinned cell, its squares, and all terms with it laid
    open."""
    randoms = [random for random in joint.randoms if is_candidate(random)]
    while True:
        # A variable that another's prior reads must stay, so that the other can be non-centred.
        others = [
            random.density
            for random in joint.randoms
            if random not in randoms and not random.discrete
        ]
        refused = joint.ancestors(others if keep_parents else [])
        refused[: len(pinned)] |= pinned
        kept = [random for random in randoms if not refused[random.target].any()]
        if len(kept) == len(randoms) and kept:
            block = joint.mask(kept)
            affected, refused = joint.flow.downstream(block), joint.cells.mask()
            squares, tables = [], []
            for table in joint.terms:
                if not rows_reading(table, affected).any():
                    tables.append(table)
                    continue
                opened = table.having(joint.inliner.inline(table.expr, table.count))
                for part in compress(opened) if shorten and opened is not table else [opened]:
                    squares += _squares(part, block, affected, refused)
                    tables.append(part)
            refused = joint.flow.upstream(refused)[0]
            kept = [random for random in kept if not refused[random.target].any()]
            if len(kept) == len(randoms):
                return kept, squares, tables
        if not kept:
            return [], [], list(joint.terms)
        randoms = kept
