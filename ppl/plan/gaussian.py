"""Integrating out Gaussian variables, given everything else.

If every term that reads x is -w (a . x + r)^2 / 2, then with Q = sum w a a' and Q m = -sum w r a,

    log integral p(x) dx = log p(m) + n/2 log(2 pi) - 1/2 log det Q.

So the terms stay as they are and are evaluated at the mean m, where nothing large cancels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from ppl.ir.algebra import linear_form, nonlinear_parts, terms
from ppl.ir.cost import work_of
from ppl.ir.expr import Expr, data
from ppl.ir.maths import ONE, ZERO, select, stop, weigh
from ppl.ir.schedule import mark
from ppl.ir.tables import Call, Origin, Random, Statement, Table, read_of, reads_in, rows_reading
from ppl.ir.walk import containing, nodes, take
from ppl.native.library import pointer
from ppl.plan.joint import Joint, fewer
from ppl.plan.sums import compress, summed_by_target
from ppl.routines import skyline

MOST_PAIRS = 20_000_000
ORIGIN = Origin("Gaussian block")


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


@dataclass(frozen=True, eq=False)
class Integrated:
    """`statements` leave the mean in the cells, and add all of the integral but log p(mean)."""

    randoms: list[Random]
    statements: list[Statement]
    order: np.ndarray  # the cells, as the rows of Q
    place: np.ndarray  # each cell's row of Q
    rows: np.ndarray  # Q[i, j] is the cell rows[i] + j
    width: int  # of Q's band, on average

    @property
    def call(self) -> Call:
        assert isinstance(self.statements[-1], Call)
        return self.statements[-1]

    @property
    def drawing(self) -> list[Statement]:
        arguments = self.call.arguments.copy()
        arguments[0, skyline.DRAWS] = 1
        return [*self.statements[:-1], replace(self.call, arguments=arguments)]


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
        refused = joint.behind(others if keep_parents else [])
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


def _pairs(linear: Linear) -> list[tuple[Expr, np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """The nonzero products of two slots: their core, and each one's row, two cells and weight."""
    found = []
    for core, (cells, weights) in linear.parts.items():
        for other, (other_cells, other_weights) in linear.parts.items():
            products = weights[:, None] * other_weights[None]
            s, t, rows = np.nonzero(products)
            if len(rows):
                found.append(
                    (core * other, rows, cells[s, rows], other_cells[t, rows], products[s, t, rows])
                )
    return found


def pair_count(linear: Linear) -> int:
    return linear.count * sum(len(cells) for cells, _ in linear.parts.values()) ** 2


def _firsts(place: np.ndarray, a: np.ndarray, b: np.ndarray, size: int) -> tuple[np.ndarray, float]:
    """Each row's first column, and the work of factorising with them."""
    firsts = np.arange(size)
    np.minimum.at(firsts, place[a], place[b])
    lengths = np.arange(size) - firsts
    before = np.append(0, np.cumsum(lengths))
    overlaps = np.minimum(before[:-1] - before[firsts], lengths.astype(float) ** 2 / 2)
    return firsts, float(8 * size + 3 * lengths.sum() + 0.3 * overlaps.sum())


def _ordering(
    randoms: Sequence[Random], a: np.ndarray, b: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Large arrays first, as for random effects; or by breadth-first search, if that is much
    better."""
    names = [random.origin.name for random in randoms]
    counts = {name: sum(r.count for r in randoms if r.origin.name == name) for name in names}
    order = np.concatenate(
        [
            np.sort(np.concatenate([r.target for r in randoms if r.origin.name == name]))
            for name in sorted(counts, key=lambda n: -counts[n])
        ]
    )

    def tried(order: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        place = np.zeros(size, np.int64)
        place[order] = np.arange(len(order))
        return order, place, *_firsts(place, a, b, len(order))

    best = tried(order)
    if best[3] > 20_000 + 20 * len(a):
        from scipy.sparse import csgraph, csr_array

        graph = csr_array((np.ones(len(a)), (best[1][a], best[1][b])), (len(order), len(order)))
        degrees = np.diff(graph.indptr)
        hubs = degrees > 10 + 4 * np.median(degrees)
        rest = np.flatnonzero(~hubs)
        near = rest[csgraph.reverse_cuthill_mckee(graph[rest][:, rest], symmetric_mode=True)]
        best = min(
            best, tried(order[np.append(near, np.flatnonzero(hubs))]), key=lambda option: option[3]
        )
    return best


def integrate(
    joint: Joint,
    randoms: list[Random],
    squares: Sequence[Square],
    most: float,
    watched: Sequence[Linear] = (),
) -> Integrated | None:
    """None if it would take more than `most` work. Q keeps room for the covariances of
    `watched`."""
    if sum(map(pair_count, [*(square.residual for square in squares), *watched])) > MOST_PAIRS:
        return None
    pairs = [(square, *pair) for square in squares for pair in _pairs(square.residual)]
    links = [pair[3:5] for pair in pairs] + [
        pair[2:4] for linear in watched for pair in _pairs(linear)
    ]
    a, b = (np.concatenate([np.empty(0, np.int64), *(link[k] for link in links)]) for k in (0, 1))
    order, place, firsts, work = _ordering(randoms, a, b, joint.cells.size)
    ends = np.cumsum(np.arange(len(order)) - firsts + 1)
    if work > most or ends[-1] > MOST_PAIRS:
        return None
    both = joint.cells.allocate(int(ends[-1]) + len(order))
    matrix, vector, rows = both[: ends[-1]], both[ends[-1] :], ends - 1 - np.arange(len(order))
    tables = []
    for square, core, row, one, other, weight in pairs:
        lower = place[one] >= place[other]
        if lower.any():
            target = matrix[0] + rows[place[one[lower]]] + place[other[lower]]
            table = Table(
                len(target), take(weigh(square.precision, core), row[lower]), ORIGIN, target
            )
            tables.append(summed_by_target(table, weight[lower]))
    for square in squares:
        for part, scale in terms(square.residual.offset).items():
            for core, (cells, weights) in square.residual.parts.items():
                slot, row = np.nonzero(
                    products := -weigh(data((weights != 0).any(0)), scale).value * weights
                )
                if len(row):
                    expr = stop(take(weigh(square.precision, core * part), row))
                    table = Table(len(row), expr, ORIGIN, vector[place[cells[slot, row]]])
                    tables.append(summed_by_target(table, products[slot, row]))
    if work + sum(map(work_of, tables)) > most:
        return None
    keep = (firsts, rows, order)
    arguments = [
        len(order),
        pointer(firsts),
        pointer(rows),
        matrix[0],
        vector[0],
        pointer(order),
        0,
    ]
    call = Call(
        skyline.solve,
        skyline.solve_adjoint,
        np.array([arguments]),
        matrix[None],
        vector[None],
        ORIGIN,
        work,
        keep,
    )
    statements: list[Statement] = [Table(len(both), ZERO, ORIGIN, both), *fewer(tables), call]
    return Integrated(
        randoms, statements, order, place, matrix[0] + rows, int(ends[-1] // len(order))
    )


def variances(linear: Linear, block: Integrated, adjoint: np.ndarray) -> np.ndarray:
    """Of a watched function with coefficients from data, once the adjoint routine has run."""
    total = np.zeros(linear.count)
    for _, rows, a, b, weights in _pairs(linear):
        i, j = (
            np.maximum(block.place[a], block.place[b]),
            np.minimum(block.place[a], block.place[b]),
        )
        total -= np.bincount(
            rows, weights * adjoint[block.rows[i] + j] * np.where(i == j, 2, 1), linear.count
        )
    return np.maximum(total, 0)
