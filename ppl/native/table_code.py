"""The code of one table: what is the same over a run of rows is done once, the rest by vectors.

    for each run:
        begin_run: all that is the same on its rows
        for each vector of rows:
            rows: the rest of the value, and of the adjoints
        end_run: add up the lanes, and finish the adjoints of what was done once

The last vector of a run reaches past its end. Those lanes are computed, and then masked out.
"""

from __future__ import annotations

import weakref
from typing import NamedTuple

import numpy as np

from ppl.ir.derivative import backpropagate
from ppl.ir.expr import COLUMNS, Expr, symbol
from ppl.ir.statements import Table
from ppl.ir.walk import nodes
from ppl.native.instructions import ExpressionCode
from ppl.native.jit import MAX_VECTOR_WIDTH
from ppl.native.llvm_writer import Integer, Writer
from ppl.native.run_layout import Pattern
from ppl.native.sum_code import SumCode
from ppl.native.table_formulas import TableFormulas
from ppl.routines.structs import pointer

CACHE_LINE_WORDS = 8
DISCARD_CELL = "0"  # takes the writes of lanes that are past the last row

_padded_columns: weakref.WeakKeyDictionary[Expr, np.ndarray] = weakref.WeakKeyDictionary()


def _padded(leaf: Expr) -> np.ndarray:
    """Its column, starting on a cache line and repeating its last row, for whole-vector loads."""
    if leaf not in _padded_columns:
        column = leaf.value
        length = len(column) + MAX_VECTOR_WIDTH
        memory = np.empty(length + CACHE_LINE_WORDS, column.dtype)
        start = -(pointer(memory) // column.itemsize) % CACHE_LINE_WORDS
        copy = memory[start : start + length]
        copy[: len(column)] = column
        copy[len(column) :] = column[-1]
        _padded_columns[leaf] = copy
    return _padded_columns[leaf]


class KernelPass(NamedTuple):
    """What all the blocks of a kernel share, on the way forwards or on the way back."""

    writer: Writer
    total: str  # the variable that sums the log density
    active_cells: np.ndarray | None  # a mask of those whose adjoints are wanted
    backward: bool

    def ordered(self, k: str, count: str) -> str:
        """The k-th of 0 to count - 1, in the direction of this pass."""
        w = self.writer
        return w.int_op("sub", w.int_op("sub", count, 1), k) if self.backward else k


class TableCode(ExpressionCode):
    """Writes a table forwards, or backwards to pass its target's adjoint to what it reads."""

    def __init__(
        self,
        kernel_pass: KernelPass,
        table: Table,
        recurrent_cells: np.ndarray | None = None,  # those that earlier rows may have written
        cuts: np.ndarray | None = None,  # rows at which a run must start
    ) -> None:
        super().__init__(kernel_pass.writer)
        self.kernel_pass = kernel_pass
        self.table = table
        self.formulas = TableFormulas(
            table, kernel_pass.active_cells, kernel_pass.backward, recurrent_cells, cuts
        )
        self.layout = self.formulas.layout

        # Of the run being written:
        self._column_pointers: dict[Expr, str] = {}
        self._address_less_row: dict[Expr, str] = {}  # of each column of consecutive addresses
        self._adjoint_sums: dict[Expr, str] = {}  # a variable for each node that is done once
        self._density_sum: str | None = None  # a variable, unless the table has a target
        # Of the rows being written:
        self._row = ""  # the first of them
        self._row_count: Integer = 1

    def all_runs(self) -> None:
        if self.table.count == 1:
            self.begin_run("0")
            self.rows("0")
            self.end_run()
        else:
            self.runs(0, None)

    def runs(self, first: Integer, end: str | None) -> None:
        """Loop over the runs from `first` up to `end`, or to the last, and over their rows."""
        w = self.w
        starts = w.argument(self.layout.starts)
        is_whole = end is None  # only then may one run read another
        if end is None:
            end = w.argument(len(self.layout.starts) - 1)
        with w.loop(first, end) as k:
            run = self.kernel_pass.ordered(k, end) if is_whole else k
            first_row = w.load(starts, run, "i64")
            end_row = w.load(starts, w.int_op("add", run, 1), "i64")
            self.begin_run(first_row)
            with w.loop(first_row, end_row, self.layout.width) as row:
                self.rows(row, end_row)
            self.end_run()

    def begin_run(self, first_row: str) -> None:
        w = self.w
        formulas = self.formulas
        self._row = first_row
        for leaf, pattern in self.layout.patterns.items():
            is_read_on_each_row = pattern is Pattern.IRREGULAR or (
                pattern is Pattern.CONSTANT and leaf is formulas.target
            )
            column = w.argument(_padded(leaf) if is_read_on_each_row else leaf.value)
            self._column_pointers[leaf] = column
            if pattern is Pattern.CONSECUTIVE:
                first_address = w.load(column, first_row, "i64")
                self._address_less_row[leaf] = w.int_op("sub", first_address, first_row)

        self.emit(x for x in nodes(formulas.needed) if x not in formulas.changing)
        with w.lanes(self.layout.width):
            for x in formulas.receivers:
                if x not in formulas.changing:
                    self._adjoint_sums[x] = w.variable(w.double(0))
            if formulas.target is None:
                self._density_sum = w.variable(w.double(0))

    def rows(self, row: str, end_row: str | None = None) -> None:
        """As many rows from `row` on as there are lanes. Several lanes need the end of the run."""
        w = self.w
        outside = dict(self.values)
        first_row = self._row
        self._row = row
        if self.layout.width > 1:
            assert end_row is not None
            rows_left = w.int_op("sub", end_row, row)
            self._row_count = w.least(rows_left, self.layout.width)
            with w.lanes(self.layout.width):
                self.live_lanes = w.first_lanes(rows_left)
                self._value_and_adjoints()
        else:
            self._value_and_adjoints()
        self.values = outside
        self._row = first_row
        self.live_lanes = None

    def _value_and_adjoints(self) -> None:
        w = self.w
        formulas = self.formulas
        if self.kernel_pass.backward:
            assert formulas.target is not None
            self.bind(formulas.seed, self.read(w.adjoint, formulas.target))
        self.emit(formulas.roots)

        for x, adjoint in formulas.adjoints.items():
            self._pass_back(x, self.zero_past_the_end(self.number(adjoint)))
        if self.kernel_pass.backward:
            return

        value = self.number(formulas.expr)
        if formulas.target is None:
            assert self._density_sum is not None
            w.increase(self._density_sum, self.zero_past_the_end(value))
        elif self.table.adds:
            self.add_to(w.state, formulas.target, self.zero_past_the_end(value))
        else:
            self._assign(formulas.target, value)

    def _pass_back(self, x: Expr, amount: str) -> None:
        """Add to the adjoint of a node at which a row's own derivatives end."""
        if x.op == "sum":
            loop_adjoint = self.formulas.loop_adjoints[x]
            self.bind(loop_adjoint.seed, amount)
            shares = SumCode(self, x, self._row_count).pass_back(loop_adjoint.of_reads)
            for read, share in shares.items():
                self.emit(read.args)
                self._pass_back(read, self.zero_past_the_end(share))
        elif x in self._adjoint_sums:
            self.w.increase(self._adjoint_sums[x], amount)
        else:
            self.add_to(self.w.adjoint, x, amount)

    def _loop(self, x: Expr) -> str:
        return SumCode(self, x, self._row_count).total() if x.op == "sum" else super()._loop(x)

    def end_run(self) -> None:
        """Add up the lanes, and carry the adjoints of what was done once down to its cells."""
        w = self.w
        if self._density_sum is not None:
            w.increase(self.kernel_pass.total, self._summed(self._density_sum))
        seeds = {}
        for x, variable in self._adjoint_sums.items():
            seeds[x] = symbol()
            self.bind(seeds[x], self._summed(variable))
        for x, adjoint in backpropagate(seeds, self.formulas.active, guarded=True).items():
            self.emit([adjoint, *x.args])
            self.add_to(w.adjoint, x, self.number(adjoint))

    def _summed(self, variable: str) -> str:
        with self.w.lanes(self.layout.width):
            return self.w.sum_of_lanes(self.w.load(variable))

    # Reading and writing

    def column(self, leaf: Expr) -> str:
        w = self.w
        if leaf.op == "cell":
            return self.read(w.state, leaf)
        # A column that `end_run` has just derived from the data has no pointer yet.
        source = self._column_pointers.get(leaf) or w.argument(leaf.value)
        return w.load(source, self._row, "double" if leaf.is_data else "i64")

    def first_address(self, x: Expr) -> str | None:
        if x not in self._address_less_row:
            return None
        with self.w.lanes(1):
            return self.w.int_op("add", self._address_less_row[x], self._row)

    def addresses(self, x: Expr) -> list[str]:
        w = self.w
        lanes = range(w.width)
        if x.op not in COLUMNS:
            return super().addresses(x)
        if not x.varying:
            return [w.argument(x.value)] * len(lanes)
        column = self._column_pointers[x]
        with w.lanes(1):
            return [w.load(column, w.int_op("add", self._row, lane), "i64") for lane in lanes]

    def _assign(self, target: Expr, value: str) -> None:
        w = self.w
        live_lanes = self.live_lanes
        first = self.first_address(target)
        if first is not None:
            if live_lanes is not None:
                value = w.select(live_lanes, value, w.load(w.state, first))
            w.store(value, w.state, first)
            return
        for lane, address in enumerate(self.addresses(target)):
            scalar = w.lane(value, lane)
            is_live = None if live_lanes is None else w.lane(live_lanes, lane, "i1")
            with w.lanes(1):
                if is_live is not None:
                    address = w.select(is_live, address, DISCARD_CELL, "i64")
                w.store(scalar, w.state, address)
