"""Terms of the density as tables over the values of the finite variables that they read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.ir.algebra import terms
from ppl.ir.expr import Expr, cell, data, symbol
from ppl.ir.grouping import distinct_rows
from ppl.ir.maths import choose, equal, minimum, select, wall, weigh
from ppl.ir.statements import Cells, Random, Table
from ppl.ir.walk import columns, live_rows, nodes, rewrite, substitute, take

MAX_VALUES = 20_000  # of one variable
WIDEST_POTENTIAL = 20_000  # entries a row; past this, intermediate results become variables


class Domains:
    """The values of each finite cell: low, low + 1, ... Cells outside the block have size 0."""

    def __init__(self, cells: Cells, randoms: Sequence[Random]) -> None:
        self.cells = cells
        self.shared: dict[tuple[Expr, int], Expr] = {}  # the variables made of partial results
        self.low, self.size = np.zeros(cells.size, np.int64), np.zeros(cells.size, np.int32)
        for random in randoms:
            low, high = value_range(random)
            self.low[random.target], self.size[random.target] = low, high - low + 1

    def add(self, count: int, low: float, high: float) -> np.ndarray:
        new = self.cells.allocate(count)
        if self.cells.size > len(self.size):
            room = (0, 2 * self.cells.size - len(self.size))
            self.low, self.size = np.pad(self.low, room), np.pad(self.size, room)
        self.low[new], self.size[new] = low, high - low + 1
        return new


def value_range(random: Random) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's least and greatest value, whatever its parents are."""
    ends = ((random.lower, random.lower.low), (random.upper, random.upper.high))
    low, high = (
        (end if end.is_data else data(widest)).column(random.count) for end, widest in ends
    )
    return low, high


def is_finite(random: Random) -> bool:
    return random.discrete and random.upper.high - random.lower.low < MAX_VALUES


@dataclass(frozen=True, eq=False)
class Potential:
    table: Table
    slots: tuple[Expr, ...]  # symbols that stand in the table for the variables
    cells: np.ndarray  # (rows, slots): the variable in each slot, or 0 where there is none
    query: int = -1  # a query adds nothing to the density; its marginal is wanted
    rows: np.ndarray | None = None  # of the query, if not all

    def take(self, rows: np.ndarray) -> Potential:
        if len(rows) == self.table.count:
            return self
        own = rows if self.rows is None else self.rows[rows]
        return replace(self, table=self.table.take(rows), cells=self.cells[rows], rows=own)

    def sizes(self, domains: Domains) -> list[int]:
        return np.maximum(domains.size[self.cells].max(0, initial=0), 1).tolist()

    def alike(self, domains: Domains) -> bool:
        """Whether every row has the same table of values."""
        ranges = (np.ptp(a[self.cells], axis=0).any() for a in (domains.low, domains.size))
        return not columns([self.table.expr]) and not any(ranges)

    def entries(
        self, domains: Domains, sizes: Sequence[int], count: int
    ) -> Iterator[tuple[np.ndarray, Expr]]:
        """The values of the first `count` rows: some settings of the slots at a time, numbered in
        row-major order, and an expression over those settings (slowest) and the rows."""
        total = math.prod(sizes)
        apart = count >= (
            64 if total <= 4 else 20_000 if total <= 32 else math.inf
        )  # then branches fold, and no column is copied
        for settings in np.arange(total).reshape((-1, 1) if apart else (1, -1)):
            rows = (
                None
                if len(settings) == 1 and count > 1
                else np.tile(np.arange(count), len(settings))
            )
            values = {}
            for slot, cells, k in zip(
                self.slots, self.cells[:count].T, np.unravel_index(settings, sizes) if sizes else ()
            ):
                used = np.where(cells > 0, cells, cells.max())
                low, last = data(domains.low[used]), data(np.maximum(domains.size[used], 1) - 1)
                if rows is not None:
                    low, last = take(low, rows), take(last, rows)
                step = data(k if len(k) == 1 else np.repeat(k, count))
                values[slot] = low + minimum(step, last) if cells.any() else data(slot.low)
            yield (
                settings,
                substitute(
                    self.table.expr if rows is None else take(self.table.expr, rows), values
                ),
            )


def _slot_size(leaf: Expr, domains: Domains) -> int:
    return int(domains.size[leaf.value].max()) if leaf.op == "cell" else 0


def _width(expr: Expr, domains: Domains) -> float:
    return math.prod(float(max(1, _slot_size(x, domains))) for x in nodes([expr]))


def _cut(table: Table, domains: Domains) -> list[Table]:
    """Make variables of whole-valued partial results, so that a long sum is a chain of small
    tables."""
    live, links = live_rows([table.expr]), []
    made: dict[Expr, Expr] = {}
    scopes: dict[Expr, dict[Expr, int] | None] = {}  # None where other unknowns are read
    for x in nodes([table.expr]):
        parts = [scopes[arg] for arg in x.args]
        if x.op in ("cell", "gather"):
            scopes[x] = {x: size} if (size := _slot_size(x, domains)) else None
            continue
        scope = scopes[x] = (
            None if None in parts else {k: v for part in parts for k, v in (part or {}).items()}
        )
        if (
            scope
            and len(scope) > 1
            and x.is_integer
            and math.prod(scope.values()) >= max(16, 4 * (x.high - x.low + 1))
        ):
            mask, key = live[x], (x, table.count)
            if mask is None and key in domains.shared:  # another table has cut here already
                made[x] = domains.shared[key]
            else:
                value = rewrite([x], made.get, lambda node: node not in made)[0]
                made[x] = cell(domains.add(table.count, x.low, x.high), x.bounds)
                value = value if mask is None else select(data(mask), value, x.low)
                links.append(table.having(wall(equal(made[x], value))))
                domains.shared |= {key: made[x]} if mask is None else {}
            scopes[x] = {made[x]: int(x.high - x.low + 1)}
    return [*links, table.having(substitute(table.expr, made))]


def potentials(table: Table, domains: Domains, query: int = -1) -> list[Potential]:
    """From a table in which the block's cells are read directly. A query's own comes last."""
    tables = [table]
    if _width(table.expr, domains) > WIDEST_POTENTIAL:
        if query < 0:
            tables = [
                table.having(weigh(weight, core)) for core, weight in terms(table.expr).items()
            ]
        wide = [_width(part.expr, domains) > WIDEST_POTENTIAL for part in tables]
        tables = [
            piece
            for part, cut in zip(tables, wide)
            for piece in (_cut(part, domains) if cut else [part])
        ]
    last = len(tables) - 1
    slotted = [_slotted(part, domains, query if n == last else -1) for n, part in enumerate(tables)]
    return [part for p in slotted for part in _by_pattern(_without_repeats(p, domains))]


def _slotted(table: Table, domains: Domains, query: int) -> Potential:
    slots: list[Expr] = []
    cells: list[np.ndarray] = []
    values = {}
    for leaf, live in live_rows([table.expr]).items():
        if _slot_size(leaf, domains):
            where = leaf.column(table.count)
            inside = domains.size[where] > 0
            column = np.where(inside if live is None else inside & live, where, 0)
            place = next(
                (k for k, other in enumerate(cells) if np.array_equal(other, column)), len(cells)
            )
            if place == len(cells):
                used = column[column > 0] if column.any() else where[inside]
                low = domains.low[used]
                slots.append(
                    symbol((float(low.min()), float((low + domains.size[used]).max() - 1), True))
                )
                cells.append(column)
            values[leaf] = select(
                data(inside if live is None else inside | ~live), slots[place], leaf
            )
    matrix = np.stack(cells, 1) if cells else np.empty((table.count, 0), np.int64)
    return Potential(table.having(substitute(table.expr, values)), tuple(slots), matrix, query)


def _without_repeats(potential: Potential, domains: Domains) -> Potential:
    """One slot for each variable, if all the rows together read fewer variables than there are
    slots. Nested indices read the same few again and again, and each slot multiplies the table."""
    if len(potential.slots) < 3:
        return potential
    variables = np.unique(potential.cells[potential.cells > 0])
    if not 0 < len(variables) < len(potential.slots):
        return potential
    lows = domains.low[variables]
    highs = lows + domains.size[variables] - 1
    slots = [symbol((float(low), float(high), True)) for low, high in zip(lows, highs)]
    values = {
        old: choose(data(1.0 + variables.searchsorted(column)), slots)
        for old, column in zip(potential.slots, potential.cells.T)
    }
    is_read = (potential.cells[:, :, None] == variables).any(1)
    table = potential.table.having(substitute(potential.table.expr, values))
    return replace(
        potential, table=table, slots=tuple(slots), cells=np.where(is_read, variables, 0)
    )


def _by_pattern(potential: Potential) -> list[Potential]:
    """Split rows by which slots they use, if there are few such patterns, and drop the unused
    slots."""
    used, parts = potential.cells > 0, [potential]
    if not used.all():
        groups, examples = distinct_rows(list(used.T.astype(np.int64)), len(used))
        groups = groups if len(examples) <= 8 else np.asarray(used.any(1))
        parts = [potential.take(np.flatnonzero(groups == g)) for g in np.unique(groups)]
    result = []
    for part in parts:
        kept = np.asarray(part.cells.any(0))
        unused = {slot: data(slot.low) for slot, keep in zip(part.slots, kept) if not keep}
        slots = tuple(slot for slot in part.slots if slot not in unused)
        table = part.table.having(substitute(part.table.expr, unused))
        result.append(replace(part, table=table, slots=slots, cells=part.cells[:, kept]))
    return result


@dataclass(frozen=True, eq=False)
class CliqueMarginal:
    """Where the adjoints hold a query's joint probabilities: at first[row] + stride * setting."""

    potential: Potential
    sizes: list[int]
    first: np.ndarray
    stride: int


def stored(
    potential: Potential, domains: Domains, sizes: Sequence[int]
) -> tuple[list[Table], np.ndarray, int]:
    """Tables that write the entries into new cells, each row's first cell, and the stride of a
    setting."""
    rows = potential.table.count
    count = 1 if potential.query < 0 and potential.alike(domains) else rows
    place = domains.cells.allocate(count * math.prod(sizes)).reshape(-1, count)
    tables = []
    for settings, expr in potential.entries(domains, sizes, count) if potential.query < 0 else ():
        target = place[settings].ravel()
        if expr.is_data:
            domains.cells.preset(target, expr.value)
        else:
            tables.append(Table(len(target), expr, potential.table.origin, target))
    return tables, np.broadcast_to(place[0], rows), count
