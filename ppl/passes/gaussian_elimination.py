"""Integrating out Gaussian variables, given everything else.

If every term that reads x is -w (a . x + r)^2 / 2, then with Q = sum w a a' and Q m = -sum w r a,

    log integral p(x) dx = log p(m) + n/2 log(2 pi) - 1/2 log det Q.

So the terms stay as they are and are evaluated at the mean m, where nothing large cancels.

Q = L D L' comes from rotations of the rows sqrt(w) a, which keep all the digits that the model has.
Summing Q and factoring it is faster, but squares the condition number: it is used where speed
matters, under a certificate.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.ir.algebra import terms
from ppl.ir.cost import work_of
from ppl.ir.expr import Expr, data
from ppl.ir.maths import ZERO, sqrt, stop_gradient, weigh
from ppl.ir.statements import Cells, Origin, Random, RoutineCall, Statement, Table
from ppl.ir.walk import take
from ppl.passes.gaussian_terms import Linear, Square
from ppl.passes.joint import Joint, fewer
from ppl.passes.sufficient_statistics import summed_by_target
from ppl.routines import givens, sparse_cholesky
from ppl.routines.structs import pointer

MAX_PAIRS = 20_000_000
ORIGIN = Origin("Gaussian block")
Pairs = tuple[Expr, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Skyline:
    """Where the factor lies. Q[i, j], for firsts[i] <= j <= i, is the cell matrix + rows[i] + j."""

    order: np.ndarray  # the block's cells, as the rows of Q
    place: np.ndarray  # each cell's row of Q
    firsts: np.ndarray
    rows: np.ndarray
    matrix: int
    vector: int
    noise: int

    @classmethod
    def allocated(
        cls, cells: Cells, order: np.ndarray, place: np.ndarray, firsts: np.ndarray
    ) -> Skyline:
        size = len(order)
        ends = np.cumsum(np.arange(size) - firsts + 1)
        matrix = cells.reserve(int(ends[-1]) + 3 * size)
        vector = matrix + int(ends[-1])
        return cls(order, place, firsts, ends - 1 - np.arange(size), matrix, vector, vector + size)

    @property
    def entries(self) -> int:
        return self.vector - self.matrix

    @property
    def diagonal(self) -> np.ndarray:
        """The cells that hold 1 / D once Q is factored."""
        return self.matrix + self.rows + np.arange(len(self.order))

    @property
    def arguments(self) -> list[int]:
        firsts, rows, order = map(pointer, (self.firsts, self.rows, self.order))
        return [len(self.order), firsts, rows, self.matrix, self.vector, order, self.noise]


@dataclass(frozen=True, eq=False)
class Integrated:
    """`statements` leave the mean in the cells, and add all of the integral but log p(mean)."""

    randoms: list[Random]
    statements: list[Statement]
    skyline: Skyline

    @property
    def call(self) -> RoutineCall:
        assert isinstance(self.statements[-1], RoutineCall)
        return self.statements[-1]

    @property
    def by_rotations(self) -> bool:
        return self.call.forward is givens.solve

    @property
    def factorisation(self) -> str:
        return "rotations" if self.by_rotations else "sparse Cholesky"

    @property
    def draw(self) -> RoutineCall:
        """It may follow `statements`, as often as is wanted."""
        work = 10.0 * len(self.skyline.order) + self.skyline.entries
        return replace(self.call, forward=sparse_cholesky.draw, backward=None, work=work)

    @property
    def drawing(self) -> list[Statement]:
        return [*self.statements, self.draw]

    def log_densities(self, state: np.ndarray) -> np.ndarray:
        """Of the last draw: for each row of Q, log N(z) + 1/2 log D."""
        z = state[self.skyline.noise :][: len(self.skyline.order)]
        with np.errstate(all="ignore"):  # a factor that has failed is for the certificate to find
            return -0.5 * (z * z + np.log(2 * np.pi * state[self.skyline.diagonal]))


def pairs_of(linear: Linear) -> list[Pairs]:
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
    rotating: float = 0.0,
    watched: Sequence[Linear] = (),
    gradient: bool = True,
) -> Integrated | None:
    """None if it would take more than `most` work. Rotations are used if they take `rotating` or
    less. Q keeps room for the covariances of `watched`."""
    if sum(map(pair_count, [*(square.residual for square in squares), *watched])) > MAX_PAIRS:
        return None
    pairs = [(square, pair) for square in squares for pair in pairs_of(square.residual)]
    links = [pair for _, pair in pairs] + [pair for linear in watched for pair in pairs_of(linear)]
    a, b = (np.concatenate([np.empty(0, np.int64), *(link[k] for link in links)]) for k in (2, 3))
    order, place, firsts, work = _ordering(randoms, a, b, joint.cells.size)
    if work > most or (np.arange(len(order)) - firsts + 1).sum() > MAX_PAIRS:
        return None
    layout = Skyline.allocated(joint.cells, order, place, firsts)
    statements = _by_rotations(joint.cells, layout, squares, rotating, gradient)
    statements = statements or _by_cholesky(layout, squares, pairs, work)
    if sum(map(work_of, statements)) > most:
        return None
    return Integrated(randoms, statements, layout)


def _by_cholesky(
    layout: Skyline, squares: Sequence[Square], pairs: Sequence[tuple[Square, Pairs]], work: float
) -> list[Statement]:
    place, tables = layout.place, []
    for square, (core, row, one, other, weight) in pairs:
        lower = place[one] >= place[other]
        if lower.any():
            target = layout.matrix + layout.rows[place[one[lower]]] + place[other[lower]]
            expr = take(weigh(square.precision, core), row[lower])
            tables.append(summed_by_target(Table(len(target), expr, ORIGIN, target), weight[lower]))
    for square in squares:
        for part, scale in terms(square.residual.offset).items():
            for core, (cells, weights) in square.residual.parts.items():
                products = -weigh(data((weights != 0).any(0)), scale).value * weights
                slot, row = np.nonzero(products)
                if len(row):
                    expr = stop_gradient(take(weigh(square.precision, core * part), row))
                    table = Table(len(row), expr, ORIGIN, layout.vector + place[cells[slot, row]])
                    tables.append(summed_by_target(table, products[slot, row]))
    both = np.arange(layout.matrix, layout.noise)
    matrix, vector = np.split(both[None], [layout.entries], 1)
    arguments = np.array([layout.arguments])
    routines = sparse_cholesky.solve, sparse_cholesky.solve_adjoint
    call = RoutineCall(*routines, arguments, matrix, vector, ORIGIN, work, layout)
    return [Table(len(both), ZERO, ORIGIN, both), *fewer(tables), call]


def _leads(square: Square, layout: Skyline) -> np.ndarray:
    """Each row's first column, or one past the last if it reads no cell of the block."""
    size = len(layout.order)
    leads = np.full(square.residual.count, size)
    for cells, weights in square.residual.parts.values():
        leads = np.minimum(leads, np.where(weights != 0, layout.place[cells], size).min(0))
    return leads


def _fronts(firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The skyline by columns: where each column starts, and the rows that it has."""
    size = len(firsts)
    lengths = np.arange(size) - firsts + 1
    rows = np.repeat(np.arange(size), lengths)
    columns = np.arange(len(rows)) - np.repeat(np.cumsum(lengths) - lengths - firsts, lengths)
    starts = np.append(0, np.cumsum(np.bincount(columns, minlength=size)))
    return starts, rows[np.argsort(columns, kind="stable")]


def _by_rotations(
    cells: Cells, layout: Skyline, squares: Sequence[Square], most: float, gradient: bool
) -> list[Statement] | None:
    if most <= 0:
        return None
    size = len(layout.order)
    leads = np.concatenate([np.empty(0, np.int64), *(_leads(s, layout) for s in squares)])
    turns = np.argsort(leads, kind="stable")[: np.count_nonzero(leads < size)]
    front_starts, fronts = _fronts(layout.firsts)
    widths = np.diff(front_starts)[leads[turns]].astype(float)
    work = 20.0 * size + float((widths * (15 + widths)).sum())
    if work > most:
        return None
    turn = np.full(len(leads), -1)
    turn[turns] = np.arange(len(turns))
    sides = cells.reserve(len(turns))
    tables: list[Table] = []
    entries: list[tuple[Expr, np.ndarray, np.ndarray]] = []  # values, their rows and columns
    for square, own in zip(squares, np.split(turn, np.cumsum([s.residual.count for s in squares]))):
        root = sqrt(square.precision)
        used = np.flatnonzero(own >= 0)
        if len(used):
            side = stop_gradient(take(-weigh(root, square.residual.offset), used))
            tables.append(Table(len(used), side, ORIGIN, sides + own[used]))
        for core, (read, weights) in square.residual.parts.items():
            slot, row = np.nonzero(weights)
            if len(row):
                values = data(weights[slot, row]) * take(weigh(root, core), row)
                entries.append((values, own[row], layout.place[read[slot, row]]))
    rows, columns = (
        np.concatenate([np.empty(0, np.int64), *(entry[k] for entry in entries)]) for k in (1, 2)
    )
    by_row = np.argsort(rows, kind="stable")
    inputs = cells.allocate(len(rows))
    targets = np.empty_like(inputs)
    targets[by_row] = inputs
    for (values, _, _), target in zip(
        entries, np.split(targets, np.cumsum([len(entry[1]) for entry in entries]))
    ):
        tables.append(Table(len(target), values, ORIGIN, target))
    starts = np.append(0, np.cumsum(np.bincount(rows, minlength=len(turns))))
    keep = (layout, starts, columns[by_row], leads[turns], front_starts, fronts)
    arguments = [
        *layout.arguments,
        len(turns),
        *map(pointer, keep[1:3]),
        sides + len(turns),  # the entries follow the sides
        sides,
        *map(pointer, keep[3:]),
        cells.reserve(2 * size),
        cells.reserve(2 * int(widths.sum())) if gradient else 0,
    ]
    vector = np.arange(layout.vector, layout.noise)
    routines = givens.solve, givens.solve_adjoint
    call = RoutineCall(
        *routines, np.array([arguments]), inputs[None], vector[None], ORIGIN, work, keep
    )
    return [*fewer(tables), call]
