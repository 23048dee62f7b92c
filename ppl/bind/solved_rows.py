"""What a call has worked out on rows of its own, as its caller reads it.

The caller names a row by an expression that counts from 1. That is data, unless the call was
solved for each setting of some unknowns.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ppl.distributions.law import Law
from ppl.errors import ModelError
from ppl.ir.algebra import from_terms, terms
from ppl.ir.arrays import Array, Indices, home_for, read
from ppl.ir.checks import Check, Nature
from ppl.ir.expr import Content, Expr, data, make, position
from ppl.ir.frames import Frame
from ppl.ir.grouping import starts_of
from ppl.ir.maths import ONE, ZERO, clamp
from ppl.ir.reductions import fold
from ppl.ir.walk import containing, has_free_symbol, rewrite, take

LINKS = ("ndtr", "sigmoid", "exp")  # a probability in these forms has an accurate log or complement
MIN_SHARING_ROWS = 64  # fewer readers are as quick to compute a value each
SomeLaw = TypeVar("SomeLaw", bound=Law)


class SolvedRows:
    """Reads expressions of one frame on the rows of any other."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self._blocks: dict[Expr, tuple[int, Content | None]] = {}

    def at(self, expr: Expr, row: Expr) -> Expr:
        if not expr.varying:
            return expr
        if not row.is_data:
            return self._from_blocks(expr, row)
        rows = np.atleast_1d(position(row.value, self.frame.count))
        is_shared = len(rows) >= max(MIN_SHARING_ROWS, 2 * self.frame.count)
        return self._from_blocks(expr, row) if is_shared and expr.args else take(expr, rows)

    def _from_blocks(self, expr: Expr, row: Expr) -> Expr:
        """Each part that has a value of its own is computed once, and then read."""
        symbolic = containing([expr], lambda x: x.op == "symbol") if has_free_symbol(expr) else ()

        def stays_a_formula(x: Expr) -> bool:
            return x in symbolic or x.op in LINKS

        def read_part(x: Expr) -> Expr | None:
            if stays_a_formula(x) or not x.varying:
                return None
            if x.op == "address":
                raise ModelError("this law cannot be read here", self.frame.builder.origin.span)
            first, table = self._block(x)
            return read(first + start, (span,), [row - data(start)], x.bounds, table)

        start, span = self._window(row)
        return rewrite([expr], read_part, stays_a_formula)[0]

    def _window(self, row: Expr) -> tuple[np.ndarray, int]:
        """The rows that each reader can reach, so that it depends on no others: where they start,
        and how many they are."""
        parts = terms(row)
        fixed = parts.pop(ONE, ZERO)
        moving = from_terms(parts.items())
        span = int(min(moving.high - moving.low + 1, self.frame.count))
        if span == self.frame.count:
            return np.zeros((), np.int64), span
        start = np.clip(fixed.value + moving.low - 1, 0, self.frame.count - span)
        return np.asarray(start, np.int64), span

    def _block(self, expr: Expr) -> tuple[int, Content | None]:
        if expr not in self._blocks:
            if expr.is_data:
                self._blocks[expr] = 0, Content(np.ascontiguousarray(expr.value))
            else:
                self._blocks[expr] = first_of_block(self.frame, expr), None
        return self._blocks[expr]

    def law_at(self, law: SomeLaw, row: Expr) -> SomeLaw:
        """The same law, with its parameters on the reader's rows."""

        def moved(value: Any) -> Any:
            if isinstance(value, Expr):
                return self.at(value, row)
            if isinstance(value, list | tuple):
                return type(value)(map(moved, value))
            if isinstance(value, Law):
                other = copy.copy(value)
                vars(other).update({name: moved(part) for name, part in vars(value).items()})
                return other
            return value

        return moved(law)


def computed_once(frame: Frame, expr: Expr) -> Expr:
    """The same value from cells, unless it is a leaf or has no value of its own."""
    if expr.op in LINKS:
        return make(expr.op, computed_once(frame, expr.args[0]))
    return frame.stored(expr) if expr.args and frame.can_store(expr) else expr


def first_of_block(frame: Frame, expr: Expr) -> int:
    """The first of consecutive cells that hold its rows. It may be in such cells already."""
    if expr.op == "cell" and expr.varying and (np.diff(expr.value) == 1).all():
        return int(expr.value[0])
    return int(frame.store(expr)[0])


class SolvedArray:
    """A number or an array on each row of a frame. Its elements lie end to end on `entries`."""

    def __init__(self, frame: Frame, shape: Sequence[Expr], entries: Frame, values: Expr) -> None:
        self.rows = SolvedRows(frame)
        self.entries = SolvedRows(entries)
        self.shape = shape
        self.values = values
        sizes = np.bincount(entries.rows.within(frame.rows), minlength=frame.count)
        self.starts = data(starts_of(sizes))

    @classmethod
    def computed_once(cls, frame: Frame, value: Expr | Array) -> SolvedArray:
        if isinstance(value, Expr):
            return cls(frame, (), frame, computed_once(frame, value))
        entries, values = value.flat(frame)
        return cls(frame, value.sizes(frame), entries, computed_once(entries, values))

    def __call__(self, caller: Frame, row: Expr) -> Expr | Array:
        if not self.shape:
            return self.entries.at(self.values, row)
        shape = tuple(self.rows.at(size, row) for size in self.shape)
        if not all(size.is_data for size in shape):
            raise ModelError("the length of this would be random", caller.builder.origin.span)
        home = home_for(caller, [row])
        start = self.rows.at(self.starts, row)

        def element(at: Frame, indices: Indices) -> Expr:
            offset = ZERO
            for index, size in zip(indices, shape):
                size = at.lift(size, home)
                offset = offset * size + (clamp(index, ONE, size) - 1)
            return self.entries.at(self.values, at.lift(start, home) + offset + 1)

        return Array(home, shape, element)


def on_rows_of(check: Check, frame: Frame) -> Check:
    """A check on any rows, as one that is broken on each of the frame's rows that it concerns."""
    lineage = set(frame.rows.lineage())
    shared = next(rows for rows in check.rows.lineage() if rows in lineage)
    home = Frame(frame.builder, shared)
    if shared is not check.rows:
        check = within_owners(check, check.rows.within(shared), home)
    broken, *shown = (frame.lift(x, home) for x in (check.broken, *check.shown))
    return replace(check, broken=broken, rows=frame.rows, shown=shown)


def within_owners(check: Check, owners: np.ndarray, home: Frame) -> Check:
    """A check whose rows belong to those of the home, as one that is broken where any of them is.

    It shows the values of the first that data break.
    """
    count = len(owners)
    order = np.argsort(owners, kind="stable")
    broken = fold("or", home, home.subset(owners[order]), take(check.broken, order))
    first = np.zeros(home.count, np.int64)
    candidates = np.arange(count)
    if check.broken.is_data:
        candidates = np.flatnonzero(check.broken.column(count))
    first[owners[candidates[::-1]]] = candidates[::-1]
    is_exact = check.broken.is_data or np.bincount(owners).max() == 1
    shown = [take(x, first) if is_exact or not x.varying else data(math.nan) for x in check.shown]
    # Without its value, a test for NaN would be judged needless.
    nature = Nature.RANGE if check.nature is Nature.NUMBER and not is_exact else check.nature
    return replace(check, broken=broken, rows=home.rows, shown=shown, nature=nature)
