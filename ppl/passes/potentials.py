"""Potentials: terms of the log density, as tables over the finite variables that they read.

One `Potential` holds such a table for each row of a statement. A symbol, called a slot, stands for
a variable in the expression, and each row says which variable that is. A setting gives a value to
every slot; settings are numbered in row-major order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.ir.algebra import terms
from ppl.ir.consecutive import are_equal, as_range, selected, side_by_side
from ppl.ir.expr import Expr, data, symbol
from ppl.ir.grouping import distinct_rows
from ppl.ir.maths import ONE, choose, maximum, minimum, select, weigh
from ppl.ir.statements import Table
from ppl.ir.walk import columns, live_rows, nodes, substitute, take
from ppl.passes.finite_domains import Domains
from ppl.passes.partial_results import with_partial_results
from ppl.quick_dataclass import dataclass

MAX_POTENTIAL_ENTRIES = 20_000  # entries a row; past this, partial results become variables
MAX_PATTERNS = 8  # of used slots, that each get a potential and so code of their own

# With code of its own for each setting, branches on the variables fold and no column of data is
# copied. That repays compiling it if there are few settings and enough rows.
MAX_SETTINGS_APART = 4
MIN_ROWS_APART = 64


@dataclass(frozen=True, eq=False)
class Potential:
    """A term of the density, or a query: that adds nothing, but its marginal is wanted."""

    table: Table
    slots: tuple[Expr, ...]
    # (rows, slots): the variable in each slot, or 0 where there is none. It is stored by columns,
    # along which NumPy reduces it some fifty times as fast.
    cells: np.ndarray
    query: int | None = None  # its number
    rows: np.ndarray | None = None  # of the query, if not all

    @property
    def is_query(self) -> bool:
        return self.query is not None

    @cached_property
    def fills_every_slot(self) -> bool:
        return all(
            (cells[0] if as_range(cells) else cells.min(initial=1)) > 0 for cells in self.cells.T
        )

    def take(self, rows: np.ndarray) -> Potential:
        if len(rows) == self.table.count:
            return self
        of_query = rows if self.rows is None else self.rows[rows]
        cells = np.asfortranarray(self.cells[rows])
        return replace(self, table=self.table.take(rows), cells=cells, rows=of_query)

    def ranges(self, domains: Domains, count: int | None = None) -> list[tuple[Expr, Expr]]:
        """Each slot's least value and number of values, on the first `count` rows."""
        ranges = []
        for slot, cells in zip(self.slots, self.cells[:count].T):
            if self.fills_every_slot:
                ranges.append(domains.ranges(cells))
            elif cells.any():  # on the rows that leave it unused, it may take any range
                ranges.append(domains.ranges(np.where(cells > 0, cells, cells.max())))
            else:
                ranges.append((data(slot.low), ONE))
        return ranges

    def sizes(self, domains: Domains) -> list[int]:
        """The most values that each slot takes on any row."""
        return [max(int(size.high), 1) for _, size in self.ranges(domains)]

    def has_equal_rows(self, domains: Domains) -> bool:
        """Whether every row has the same table of values."""
        if columns([self.table.expr]):
            return False
        if not self.fills_every_slot and np.ptp(np.sign(self.cells), axis=0).any():
            return False
        return not any(low.varying or size.varying for low, size in self.ranges(domains))

    def entries(
        self, domains: Domains, sizes: Sequence[int], count: int
    ) -> Iterator[tuple[np.ndarray, Expr]]:
        """The values of the first `count` rows, for one setting at a time or for all at once.

        Yields the settings' numbers, and an expression over those settings (slowest) and the rows.
        """
        every_setting = np.arange(math.prod(sizes))
        by_setting = len(every_setting) <= MAX_SETTINGS_APART and count >= MIN_ROWS_APART
        ranges = self.ranges(domains, count)
        for settings in every_setting[:, None] if by_setting else every_setting[None]:
            yield settings, self._at(settings, ranges, sizes, count)

    def _at(
        self,
        settings: np.ndarray,
        ranges: Sequence[tuple[Expr, Expr]],
        sizes: Sequence[int],
        count: int,
    ) -> Expr:
        def repeated(x: Expr) -> Expr:
            return x if rows is None else take(x, rows)

        needs_no_copies = len(settings) == 1 and count > 1
        rows = None if needs_no_copies else np.tile(np.arange(count), len(settings))
        positions = np.unravel_index(settings, sizes) if sizes else ()
        values = {}
        for slot, (low, size), position in zip(self.slots, ranges, positions):
            last = repeated(maximum(size, ONE) - 1)  # a shorter range repeats its last value
            offset = data(position if len(settings) == 1 else np.repeat(position, count))
            values[slot] = repeated(low) + minimum(offset, last)
        return substitute(repeated(self.table.expr), values)


def potentials(table: Table, domains: Domains, query: int | None = None) -> list[Potential]:
    """From a table that reads the finite variables directly, and not through definitions."""
    tables = [table]
    if _is_too_wide(table, domains):
        tables = _narrowed(table, domains, is_a_sum=query is None)
    slotted = [_with_slots(part, domains) for part in tables]
    if query is not None:  # the others are the constraints on its partial results
        slotted[-1] = replace(slotted[-1], query=query)
    return [
        part for potential in slotted for part in _by_pattern(_without_repeats(potential, domains))
    ]


def _is_too_wide(table: Table, domains: Domains) -> bool:
    reads = [x for x in nodes([table.expr]) if x.op == "cell"]
    if len(reads) * math.log(domains.largest) <= math.log(MAX_POTENTIAL_ENTRIES):
        return False
    sizes = (float(max(1, domains.size_of(x))) for x in reads)
    return math.prod(sizes) > MAX_POTENTIAL_ENTRIES


def _narrowed(table: Table, domains: Domains, is_a_sum: bool) -> list[Table]:
    """The terms of a log density may be taken one by one, but a query must stay whole."""
    parts = [table]
    if is_a_sum:
        parts = [table.having(weigh(weight, core)) for core, weight in terms(table.expr).items()]
    narrow = []
    for part in parts:
        narrow += with_partial_results(part, domains) if _is_too_wide(part, domains) else [part]
    return narrow


def _slot_for(low: float, high: float) -> Expr:
    return symbol((float(low), float(high), True))


def _with_slots(table: Table, domains: Domains) -> Potential:
    """Reads that name the same variable on every row share a slot."""
    slots: list[Expr] = []
    slot_cells: list[np.ndarray] = []
    replacements = {}
    for leaf, live in live_rows([table.expr]).items():
        if leaf.op != "cell":
            continue
        read = leaf.column(table.count)
        is_summed = selected(domains.size, read) > 0
        if not is_summed.any():
            continue
        is_used = is_summed if live is None else is_summed & live
        if is_used.all():
            cells = variables = read
        else:
            cells = np.where(is_used, read, 0)
            variables = read[is_used if is_used.any() else is_summed]
        same = (slot for slot, other in zip(slots, slot_cells) if are_equal(other, cells))
        slot = next(same, None)
        if slot is None:
            low, size = domains.ranges(variables)
            slot = _slot_for(low.low, (low + size).high - 1)
            slots.append(slot)
            slot_cells.append(cells)
        takes_slot = is_summed if live is None else is_summed | ~live
        replacements[leaf] = slot if takes_slot.all() else select(data(takes_slot), slot, leaf)
    matrix = side_by_side(slot_cells, table.count)
    return Potential(table.having(substitute(table.expr, replacements)), tuple(slots), matrix)


def _without_repeats(potential: Potential, domains: Domains) -> Potential:
    """One slot for each variable, if all the rows together read fewer variables than that.

    Nested indices read the same few again and again, and each slot multiplies the table.
    """
    if len(potential.slots) < 3:  # a pair is small as it is, and may be the link of a chain
        return potential
    variables = np.unique(potential.cells[potential.cells > 0])
    if not 0 < len(variables) < len(potential.slots):
        return potential
    lows = domains.low[variables]
    highs = lows + domains.size[variables] - 1
    slots = list(map(_slot_for, lows, highs))
    replacements = {
        old: choose(data(1.0 + variables.searchsorted(cells)), slots)
        for old, cells in zip(potential.slots, potential.cells.T)
    }
    is_read = (potential.cells[:, :, None] == variables).any(1)
    table = potential.table.having(substitute(potential.table.expr, replacements))
    cells = np.where(is_read, variables, 0)
    return replace(potential, table=table, slots=tuple(slots), cells=cells)


def _by_pattern(potential: Potential) -> list[Potential]:
    """Split the rows by which slots they use, and drop the slots that a part leaves unused."""
    if potential.fills_every_slot:
        return [potential]
    used = potential.cells > 0
    pattern, examples = distinct_rows(list(used.T.astype(np.int64)), len(used))
    if len(examples) > MAX_PATTERNS:  # only set apart the rows that read no variable
        pattern = np.asarray(used.any(1))
    parts = (potential.take(np.flatnonzero(pattern == kind)) for kind in np.unique(pattern))
    return list(map(_without_unused_slots, parts))


def _without_unused_slots(potential: Potential) -> Potential:
    is_used = np.asarray(potential.cells.any(0))
    unused = {slot: data(slot.low) for slot, used in zip(potential.slots, is_used) if not used}
    return replace(
        potential,
        table=potential.table.having(substitute(potential.table.expr, unused)),
        slots=tuple(slot for slot in potential.slots if slot not in unused),
        cells=potential.cells[:, is_used],
    )


@dataclass(frozen=True, eq=False)
class CliqueMarginal:
    """Where the adjoints hold a query's joint probabilities: at first[row] + stride * setting."""

    potential: Potential
    sizes: list[int]
    first: np.ndarray | range  # a range if the rows' entries lie one after another
    stride: int


class Tabulated(NamedTuple):
    """A potential's entries, in the cells first[row] + stride * setting."""

    tables: list[Table]  # that write them
    first: np.ndarray
    stride: int
    cells: np.ndarray  # all of them, in order


def tabulate(potential: Potential, domains: Domains, sizes: Sequence[int]) -> Tabulated:
    """Equal rows share one table. A query's entries stay zero: only their adjoints are wanted."""
    rows = potential.table.count
    distinct = 1 if not potential.is_query and potential.has_equal_rows(domains) else rows
    cells = domains.cells.allocate(distinct * math.prod(sizes))
    by_setting = cells.reshape(-1, distinct)
    tables = []
    if not potential.is_query:
        for settings, expr in potential.entries(domains, sizes, distinct):
            target = by_setting[settings].ravel()
            if expr.is_data:
                domains.cells.preset(target, expr.value)
            else:
                tables.append(Table(len(target), expr, potential.table.origin, target))
    return Tabulated(tables, np.broadcast_to(by_setting[0], rows), distinct, cells)
