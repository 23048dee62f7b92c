"""Running results: total[k] = total[k - 1] + x[k], and likewise for any other reduction.

NumPy scans data. A scan of unknowns is one table whose rows each read the one before, which is a
recurrence like any other, so its adjoint is the same loop backwards.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.ir.algebra import IDENTITY, linear_form
from ppl.ir.expr import UNBOUNDED, Bounds, Expr, cell, data, make
from ppl.ir.frames import Frame
from ppl.ir.grouping import distinct_rows, starts_of
from ppl.ir.maths import ONE, select
from ppl.ir.ops import OPS
from ppl.ir.statements import Statement, Table, read_of
from ppl.ir.symbolic_terms import SymbolicTerms
from ppl.ir.walk import columns, take


def scan(op: str, frame: Frame, position: Expr, values: Expr) -> Expr:
    """Lists lie end to end on the frame's rows, and each begins where the position is 1."""
    if values.is_data:
        ufunc: Any = OPS[op].compute
        cuts = np.flatnonzero(position.column(frame.count) == 1)[1:]
        with np.errstate(all="ignore"):
            lists = map(ufunc.accumulate, np.split(values.column(frame.count), cuts))
            return data(np.concatenate(list(lists)))

    # The recurrence is in the cells that `store` is about to allocate.
    bounds = _bounds_of_scan(op, values)
    targets = frame.builder.cells.size + np.arange(frame.count)
    previous = select(position > ONE, cell(targets - 1, bounds), data(IDENTITY[op]))
    return cell(frame.store(make(op, previous, values)), bounds)


def _bounds_of_scan(op: str, values: Expr) -> Bounds:
    if op == "add":
        return values.low if values.low >= 0 else -math.inf, math.inf, values.is_integer
    if op == "mul":
        return (0, 1 if values.high <= 1 else math.inf, False) if values.low >= 0 else UNBOUNDED
    return values.bounds


class RunningSum(NamedTuple):
    """A recurrence that only adds: each cell is its term, plus the cell before if it `goes_on`."""

    terms: Table  # in the order of their cells
    goes_on: np.ndarray

    @classmethod
    def of(cls, recurrence: Sequence[Statement]) -> RunningSum | None:
        table, *others = recurrence
        if others or not isinstance(table, Table):
            return None
        table = table.take(np.argsort(table.writes[:, 0]))
        cells = table.writes[:, 0]

        def reads_itself(x: Expr) -> bool:
            return x.op in ("cell", "gather") and bool(np.isin(read_of(x).cells(), cells).any())

        form = linear_form(table.expr, reads_itself)
        if form is None or len(form) != 2:
            return None
        terms = form.pop(ONE)
        ((previous, weight),) = form.items()
        if previous.op != "cell" or not weight.is_data:
            return None
        goes_on = weight.column(table.count) != 0
        adds_last = (weight.value == 1) & (previous.value == np.append(-1, cells[:-1]))
        return cls(table.having(terms), goes_on) if adds_last[goes_on].all() else None

    def totals(self, terms: np.ndarray) -> np.ndarray:
        """Given the terms' values, which are integers, so that no digits are lost."""
        running = np.cumsum(terms)
        starts = np.flatnonzero(~self.goes_on)
        return running - (running - terms)[starts][np.cumsum(~self.goes_on) - 1]


class SharedPrefixes:
    """Rows whose terms are the same but for their number, as in `mean(x[1..t])`, share one scan."""

    def __init__(self, terms: SymbolicTerms) -> None:
        self.terms = terms
        keys = [leaf.value for leaf in columns([terms.body])]
        self.group, self.examples = distinct_rows(keys, terms.frame.count)
        self.longest = np.ones(len(self.examples), np.int64)  # in each group
        np.maximum.at(self.longest, self.group, terms.lengths)

    @property
    def count(self) -> int:
        """Of the terms in all the scans."""
        return int(self.longest.sum())

    def reduced(self, op: str) -> Expr:
        terms = self.terms
        groups = terms.frame.top.subset(np.zeros(len(self.examples), np.int64))
        lists, position = groups.expand(data(self.longest))
        rows = self.examples[lists.rows.within(groups.rows)]
        running = scan(op, lists, position, terms.at(rows, position.column(lists.count)))
        last = starts_of(self.longest)[self.group] + np.maximum(terms.lengths, 1) - 1
        return select(terms.length > 0, take(running, last), data(IDENTITY[op]))
