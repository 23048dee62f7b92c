"""Reductions over stretches of one list: prefixes, suffixes and moving windows.

Rows share scans of the list. Nothing is subtracted, so a result has the digits of its own terms,
whatever lies outside its window, and `min` and `max` go the same way as `sum`.

The list is cut into blocks, each scanned from both ends. A window that crosses one cut is the end
of a block and the start of the next. Blocks as long as the longest window serve all windows of
that length. Any that lie strictly inside a block are tried again with shorter blocks.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ppl.ir.algebra import IDENTITY, conjuncts, relevance
from ppl.ir.consecutive import as_type, where_true
from ppl.ir.expr import Expr, data, make, symbol
from ppl.ir.frames import MAX_ROWS, Frame
from ppl.ir.grouping import distinct_rows, fewest_groups, ranges, starts_of
from ppl.ir.loop_ranges import Line, LoopRange
from ppl.ir.maths import ONE, select
from ppl.ir.scans import scan, scan_backwards
from ppl.ir.symbolic_terms import SymbolicTerms
from ppl.ir.walk import columns, nodes, substitute, take


class Windows(NamedTuple):
    """On each row, `body` at k = first..last, which is never empty."""

    row_count: int
    first: Expr
    last: Expr
    k: Expr
    body: Expr

    @property
    def keys(self) -> list[np.ndarray]:
        """The columns in which the rows' bodies differ."""
        return [leaf.value for leaf in columns([self.body])]

    def aligned(self) -> Windows | None:
        """In a symbol that counts along the list, so that x[t + k] has one body for every t."""
        lines: dict[Expr, Line] = {}

        def is_no_line(x: Expr) -> bool:
            line = Line.of(x, self.k)
            if line is not None and abs(line.slope) == 1:
                lines[x] = line
            return x not in lines

        nodes([self.body], is_no_line)
        leader = next((line for line in lines.values() if line.intercept.varying), None)
        if leader is None:
            return None
        shift = leader.slope * leader.intercept  # j = k + shift
        first, last = self.first + shift, self.last + shift
        j = symbol((first.low, last.high, True))
        in_j = {x: slope * j + (at_0 - slope * shift) for x, (slope, at_0) in lines.items()}
        return Windows(self.row_count, first, last, j, substitute(self.body, in_j))


class _Cut(NamedTuple):
    """Blocks of one size, and the rows whose results they give."""

    size: int
    take_suffix: Expr  # of the block that their window starts in
    take_prefix: Expr  # of the block that it ends in


class SharedScans:
    """Rows whose windows have the same body form a group, which has one list of terms."""

    def __init__(self, frame: Frame, windows: Windows, has_terms: np.ndarray | None) -> None:
        self.frame = frame
        self.windows = windows
        self.has_terms = has_terms  # a mask of the frame's rows, unless all have a window
        self.group, self.examples = distinct_rows(windows.keys, windows.row_count)
        self.lowest_k = self._by_group(np.minimum, windows.first)
        self.lengths = self._by_group(np.maximum, windows.last) - self.lowest_k + 1

    @classmethod
    def of(cls, op: str, terms: SymbolicTerms, max_terms: float) -> SharedScans | None:
        """None unless the scans have at most `max_terms` in all."""
        tests = conjuncts(relevance(op, terms.body))
        first, last, met = LoopRange.passing(tests, terms.k, terms.length)
        body = substitute(terms.body, dict.fromkeys(met, ONE))
        is_window = first <= last
        if is_window.equals(0):
            return None
        count, has_terms = terms.frame.count, None
        if is_window.varying:
            has_terms = is_window.value != 0
            rows = where_true(has_terms)
            count, first, last, body = len(rows), *(take(x, rows) for x in (first, last, body))

        def if_small(windows: Windows | None) -> SharedScans | None:
            if windows is None or not (windows.first.varying or windows.last.varying):
                return None
            scans = cls(terms.frame, windows, has_terms)
            listed = scans.lengths.sum()
            is_small = listed <= min(max_terms, MAX_ROWS) and listed * scans.scan_count <= max_terms
            return scans if is_small else None

        as_written = Windows(count, first, last, terms.k, body)
        if 2 * fewest_groups(as_written.keys) > count:  # so that its rows would share little
            return if_small(as_written.aligned()) or if_small(as_written)
        return if_small(as_written) or if_small(as_written.aligned())

    @property
    def scan_count(self) -> int:
        """Of each list."""
        takes = (x for cut in self._cuts for x in (cut.take_suffix, cut.take_prefix))
        return sum(not x.equals(0) for x in takes)

    def _by_group(self, extremum: np.ufunc, x: Expr) -> np.ndarray:
        if len(self.examples) == 1:
            return np.array([extremum(x.low, x.high)])
        values = x.column(self.windows.row_count)
        extremes = values[self.examples]
        extremum.at(extremes, self.group, values)
        return extremes

    def _on_rows(self, by_group: np.ndarray) -> Expr:
        return take(data(by_group), self.group)

    @functools.cached_property
    def _ends(self) -> tuple[Expr, Expr]:
        """The first and last of each window in its list, counted from 0."""
        lowest = self._on_rows(self.lowest_k)
        return self.windows.first - lowest, self.windows.last - lowest

    @functools.cached_property
    def _cuts(self) -> list[_Cut]:
        first, last = self._ends
        end = self._on_rows(self.lengths - 1)
        whole = int(self.lengths.max())
        if first.equals(0):
            return [_Cut(whole, data(0), ONE)]
        if last is end:
            return [_Cut(whole, ONE, data(0))]
        count = self.windows.row_count
        firsts, lasts = (x.column(count).astype(np.int32) for x in (first, last))
        return list(_cuts_for(firsts, lasts, last.value == end.value))

    def reduced(self, op: str) -> Expr:
        windows, lengths = self.windows, self.lengths.astype(np.int64)
        groups = self.frame.top.subset(np.zeros(len(lengths), np.int64))
        lists, position = groups.expand(data(lengths))
        owner = lists.rows.within(groups.rows)
        k = position + take(data(self.lowest_k - 1), owner)
        body = take(take(windows.body, self.examples), owner)
        terms = substitute(body, {windows.k: k})

        start = self._on_rows(starts_of(lengths))  # of its list, among the lists' rows
        first, last = self._ends
        identity = result = data(IDENTITY[op])

        def joined(wanted: Expr, running: Expr, offset: Expr) -> Expr:
            rows = as_type((start + offset).column(windows.row_count), np.int64)
            part = take(running, rows)
            part = part if wanted.equals(1) else select(wanted, part, identity)
            return part if result is identity else make(op, result, part)

        for cut in self._cuts:
            begins = _first_of_blocks(lengths, cut.size)
            if not cut.take_suffix.equals(0):
                running = scan_backwards(op, lists, begins, terms)
                result = joined(cut.take_suffix, running, first)
            if not cut.take_prefix.equals(0):
                result = joined(cut.take_prefix, scan(op, lists, begins, terms), last)
        return self._with_empty_rows(result, identity)

    def _with_empty_rows(self, result: Expr, identity: Expr) -> Expr:
        if self.has_terms is None:
            return result
        if result.is_data:
            values = np.full(self.frame.count, identity.value)
            values[self.has_terms] = result.value
            return data(values)
        rows = np.maximum(np.cumsum(self.has_terms) - 1, 0)
        return select(data(self.has_terms), take(result, rows), identity)


def _cuts_for(first: np.ndarray, last: np.ndarray, ends_list: Any) -> Iterator[_Cut]:
    """For windows first..last, counted from 0. `ends_list` is a mask of those that do."""
    lengths = last - first + 1
    is_left = np.ones(len(first), bool)
    size = int(lengths.max())
    is_halving = False
    while True:
        block_start = last // size * size
        crosses = first < block_start
        is_prefix = first == block_start
        is_suffix = ((last + 1 == block_start + size) | ends_list) & ~is_prefix
        yield _Cut(
            size, data(is_left & (crosses | is_suffix)), data(is_left & (crosses | is_prefix))
        )
        is_left &= ~(crosses | is_prefix | is_suffix)
        if not is_left.any():
            return
        # No window may cross two cuts. So halve a block that holds it, or take one as long as it.
        fitting = 1 << int(lengths[is_left].max() - 1).bit_length()
        size = min(size // 2, fitting) if is_halving else fitting
        is_halving = True


def _first_of_blocks(lengths: np.ndarray, size: int) -> np.ndarray:
    """A mask, over lists of these lengths that lie end to end."""
    lists, blocks = ranges(np.zeros_like(lengths), -(-lengths // size))
    begins = np.zeros(lengths.sum(), bool)
    begins[starts_of(lengths)[lists] + size * blocks] = True
    return begins
