"""Writing definitions into their readers, so that proofs can see through them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import inf, prod
from typing import NamedTuple

import numpy as np

from ppl.ir.dependencies import writers
from ppl.ir.expr import Expr, data, rebuild
from ppl.ir.maths import choose, select
from ppl.ir.schedule import Recurrence, mark, schedule
from ppl.ir.statements import RoutineCall, Statement, Table, is_read_of
from ppl.ir.sum_loops import is_loop, unrolled
from ppl.ir.walk import nodes, rewrite, take

# Past any of these limits, an expression goes on reading the cell, which is always right.
MAX_NODES_THOROUGH = 20_000  # put into one expression; proofs walk them many times
MAX_NODES_CHEAP = 600  # the same, where they will be compiled
MAX_NODE_ROWS = 3e8  # nodes x rows, since any node may hold a column
MAX_UNROLLED_ROWS = 200  # of a recurrence, in which each row is a table of its own
MAX_GATHER_CHOICES = 256  # cells that a gather may read, for it to be spelt out
MAX_GATHER_DEPTH = 4  # gathers that come to light as others are spelt out and inlined

# Where inlining must add little work:
MAX_SOURCES = 2  # tables that define one leaf, since every row computes all of them
MAX_REPEATED_NODES = 40  # a larger definition is inlined only if ...
MAX_READS_PER_ROW = 2  # ... its rows are read this seldom


class _Resolved(NamedTuple):
    """A definition with those beneath it inlined."""

    expr: Expr
    node_count: float  # infinite if it stays a loop, or draws, since each copy would draw anew


class Inliner:
    """A `thorough` one inlines all that it can; otherwise only what adds little work."""

    def __init__(self, definitions: Sequence[Statement], size: int, thorough: bool) -> None:
        self.thorough = thorough
        if thorough:
            self.tables = _all_tables(definitions, size)
        else:
            self.tables = _avoidable_tables(definitions, size)
        self._writer = writers(self.tables, size)  # for each cell, the number of a table, or -1
        self._resolved: dict[int, _Resolved] = {}

    @property
    def defined_cells(self) -> np.ndarray:
        """A mask of those that its tables write."""
        return self._writer >= 0

    @cached_property
    def _row(self) -> np.ndarray:
        """For each cell, the row that writes it."""
        rows = np.zeros(len(self._writer), np.int32)
        for table in self.tables:
            rows[table.target] = np.arange(table.count)
        return rows

    def inline(self, expr: Expr, count: int) -> Expr:
        """`count` is the number of rows of the expression."""
        if not self.tables:
            return expr
        self._resolve_beneath(expr)
        return self._inline_resolved(expr, count)

    def opened(self, table: Table, marked: np.ndarray) -> Table:
        """The table inlined, with each small gather from marked cells spelt out as a choice."""
        expr = self.inline(table.expr, table.count)
        for _ in range(MAX_GATHER_DEPTH):
            spelt = with_gathers_spelt_out(expr, marked)
            if spelt is expr:
                break
            expr = self.inline(spelt, table.count)
        return table.having(expr)

    def _sources(self, x: Expr) -> list[int]:
        """The numbers of the tables that write what a `cell` node reads."""
        if x.op != "cell":
            return []
        cells = np.atleast_1d(x.value)
        numbers = self._writer[cells[cells < len(self._writer)]]  # later passes add cells
        return np.flatnonzero(np.bincount(numbers + 1)[1:]).tolist()

    def _resolve_beneath(self, expr: Expr) -> None:
        """Inline the tables beneath an expression into each other, earliest first."""
        needed: dict[int, Expr | None] = {}
        pending = [expr]
        while pending:
            for x in nodes([pending.pop()]):
                for number in self._sources(x):
                    if number not in needed and number not in self._resolved:
                        needed[number] = definition = without_loop(self.tables[number])
                        pending += [] if definition is None else [definition]
        for number, definition in sorted(needed.items()):
            table = self.tables[number]
            if definition is None:
                self._resolved[number] = _Resolved(table.expr, inf)
                continue
            inlined = self._inline_resolved(definition, table.count)
            order = nodes([inlined])
            draws = any(x.op == "variate" for x in order)
            self._resolved[number] = _Resolved(inlined, inf if draws else len(order))

    def _inline_resolved(self, expr: Expr, count: int) -> Expr:
        nodes_left: float = MAX_NODES_THOROUGH if self.thorough else MAX_NODES_CHEAP

        def replacement(leaf: Expr) -> Expr | None:
            nonlocal nodes_left
            if leaf.op != "cell":
                return None
            # A branch that is not taken may point at a table that is not resolved: its own.
            sources = [number for number in self._sources(leaf) if number in self._resolved]
            if not sources or np.max(leaf.value) >= len(self._writer):
                return None
            node_count = sum(self._resolved[number].node_count for number in sources)
            if node_count > nodes_left or node_count * count > MAX_NODE_ROWS:
                return None
            if not self.thorough and not self._is_cheap(sources, node_count, count):
                return None
            nodes_left -= node_count
            return self._definition_of(leaf, sources)

        return rewrite([expr], replacement)[0]

    def _is_cheap(self, sources: list[int], node_count: float, reads: int) -> bool:
        if len(sources) > MAX_SOURCES:
            return False
        defined_rows = sum(self.tables[number].count for number in sources)
        return node_count <= MAX_REPEATED_NODES or reads <= MAX_READS_PER_ROW * defined_rows

    def _definition_of(self, leaf: Expr, sources: list[int]) -> Expr:
        """On each row, the expression that writes the leaf's cell; the leaf if no source does."""
        cells = np.atleast_1d(leaf.value)
        if np.array_equal(cells, self.tables[sources[0]].writes.ravel()):  # row for row
            return self._resolved[sources[0]].expr
        writer = self._writer[cells]
        rows = self._row[cells]
        covers_all_rows = np.isin(writer, sources).all()
        result = leaf
        for number in sources:
            is_written = writer == number
            stand_in = rows[np.argmax(is_written)]  # any valid row will do where it is not chosen
            value = take(self._resolved[number].expr, np.where(is_written, rows, stand_in))
            if result is leaf and covers_all_rows:
                result = value
            else:
                result = select(data(is_written), value, result)
        return result


def without_loop(table: Table) -> Expr | None:
    """What it computes, in a form that proofs can read. None of a loop that is too long."""
    return unrolled(table, MAX_NODES_THOROUGH) if is_loop(table) else table.expr


def _all_tables(definitions: Sequence[Statement], size: int) -> list[Table]:
    """In running order, with short recurrences unrolled."""
    tables = []
    for block in schedule(definitions, size):
        if isinstance(block, Table):
            tables.append(block)
        elif isinstance(block, Recurrence) and len(block.turns) <= MAX_UNROLLED_ROWS:
            tables += _unrolled(block)
    return tables


def _unrolled(recurrence: Recurrence) -> list[Table]:
    tables = []
    next_rows = [0] * len(recurrence.statements)
    for number in recurrence.turns:
        statement = recurrence.statements[number]
        if isinstance(statement, Table):
            tables.append(statement.take(np.array([next_rows[number]])))
        next_rows[number] += 1
    return tables


def _avoidable_tables(definitions: Sequence[Statement], size: int) -> list[Table]:
    """In running order, without recurrences, loops and what is computed anyway, for a routine or
    a loop."""
    is_needed = np.zeros(size, bool)
    for statement in definitions:
        if isinstance(statement, RoutineCall):
            is_needed[statement.inputs] = True
        elif is_loop(statement):
            mark(is_needed, statement.reads)
    tables = [block for block in schedule(definitions, size) if isinstance(block, Table)]
    return [t for t in tables if not (is_loop(t) or is_needed[t.target].all())]


def with_gathers_spelt_out(
    expr: Expr, marked: np.ndarray, max_choices: float = MAX_GATHER_CHOICES
) -> Expr:
    """x[k] becomes x[1] if k == 1 else x[2] if k == 2 else ..."""
    choices: dict[Expr, Expr] = {}
    for x in nodes([expr]):
        if x.op != "gather" or prod(_axis_sizes(x)) > max_choices:
            continue
        if is_read_of(marked, x):
            base, *indices = rewrite(x.args, choices.get)
            choices[x] = _choice(x, base, [], indices)
    return rewrite([expr], choices.get)[0] if choices else expr


def _axis_sizes(gather: Expr) -> list[int]:
    axes, _ = gather.value
    return [size for _, size in axes]


def _choice(gather: Expr, base: Expr, fixed: list[Expr], indices: Sequence[Expr]) -> Expr:
    """The gather with its first indices fixed, as a choice over the values of the others."""
    axis = len(fixed)
    if axis == len(indices):
        return rebuild(gather, [base, *fixed])
    values = range(1, _axis_sizes(gather)[axis] + 1)
    options = [_choice(gather, base, [*fixed, data(k)], indices) for k in values]
    return choose(indices[axis], options)
