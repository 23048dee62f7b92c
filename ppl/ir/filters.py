"""Which terms pass a test that data settle, found without a row for each term that fails.

A test of equality, as in `if group[k] == j`, is a join: both sides are sorted, and matched. Any
other test is run on a few rows at a time.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ppl.ir.algebra import IDENTITY, conjuncts, is_known, relevance
from ppl.ir.consecutive import consecutive
from ppl.ir.expr import Expr, data
from ppl.ir.frames import MAX_ROWS, Frame, too_many
from ppl.ir.grouping import distinct_rows, ranges, shared_codes, starts_of
from ppl.ir.interpreter import TERMS_AT_A_TIME, evaluate_at
from ppl.ir.maths import ONE
from ppl.ir.ops import OPS
from ppl.ir.symbolic_terms import MAX_TERMS_OF_DATA, SymbolicTerms, too_many_terms
from ppl.ir.walk import columns, substitute, take

SAMPLED_TERMS = 100_000  # from which the share that pass is estimated


class Passing(NamedTuple):
    """Terms, in order."""

    rows: np.ndarray
    positions: np.ndarray  # values of k


class Filter:
    """`test.body` says which terms pass. It reads no unknown."""

    def __init__(self, test: SymbolicTerms) -> None:
        self.test = test
        self._join = _Join.of(test)

    def estimated_count(self) -> float:
        if self._join is not None:
            return float(self._join.counts.sum())
        test = self.test
        if test.count > MAX_TERMS_OF_DATA:
            return test.count
        sample_size = int(np.clip(SAMPLED_TERMS / test.length.high, 1, test.frame.count))
        sample = np.random.default_rng(0).choice(test.frame.count, sample_size, replace=False)
        return len(self._tested(sample).rows) * test.frame.count / sample_size

    def passing(self) -> Passing:
        """Those that pass. After a join, also some that fail the rest of the test."""
        if self._join is not None:
            return self._join.matches(self.test.frame)
        # Rows that read the same data are tested once.
        test = self.test
        group, examples = test.distinct_rows()
        found = self._tested(examples)
        counts = np.bincount(found.rows, minlength=len(examples))
        _require_room(test.frame, counts[group].sum())
        rows, places = ranges(starts_of(counts)[group], counts[group])
        return Passing(rows, found.positions[places])

    def _tested(self, rows: np.ndarray) -> Passing:
        """The rows of the result count within those that are given."""
        test = self.test
        positions = np.arange(1.0, test.length.high + 1)
        if len(rows) * len(positions) > MAX_TERMS_OF_DATA:
            raise too_many_terms(test.frame, len(rows) * len(positions), MAX_TERMS_OF_DATA)
        step = max(1, TERMS_AT_A_TIME // max(len(positions), 1))
        found = []
        total = 0
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            passes = take(test.body & (test.k <= test.length), some)
            values = evaluate_at(passes, {test.k: positions[:, None]})
            row, offset = np.nonzero(np.broadcast_to(values, (len(positions), len(some))).T)
            found.append((first + row, offset + 1))
            total += len(row)
            _require_room(test.frame, total)
        return Passing(*map(np.concatenate, zip(*found)))


def _require_room(frame: Frame, count: float) -> None:
    if count > MAX_ROWS:
        raise too_many("this needs at least", count, frame.builder.origin.span)


class _Join(NamedTuple):
    """Row r matches the positions in_order[firsts[r] : firsts[r] + counts[r]]."""

    in_order: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, test: SymbolicTerms) -> _Join | None:
        """None unless the test asks something of k alone to equal something of the row alone."""
        longest = int(test.length.high)
        positions = consecutive(1, longest)
        keys = [np.append(*sides.columns(test)) for sides in _equalities(test).values()]
        if not keys or not longest:
            return None
        # Sorted by key and then by position, a row's matches lie together.
        groups, _ = distinct_rows(keys, longest + test.frame.count)
        codes = np.sort(groups[:longest] * (longest + 1) + positions)
        wanted = groups[longest:] * (longest + 1)
        firsts = np.searchsorted(codes, wanted)
        ends = np.searchsorted(codes, wanted + test.lengths, "right")
        return cls(codes % (longest + 1), firsts, ends - firsts)

    def matches(self, frame: Frame) -> Passing:
        _require_room(frame, self.counts.sum())
        rows, places = ranges(self.firsts, self.counts)
        return Passing(rows, self.in_order[places])


class _Sides(NamedTuple):
    """Of an equality."""

    of_k: Expr
    of_row: Expr

    def columns(self, test: SymbolicTerms) -> tuple[np.ndarray, np.ndarray]:
        return _at_each_k(test.having(self.of_k)), self.of_row.column(test.frame.count)


def _at_each_k(terms: SymbolicTerms) -> np.ndarray:
    """Of terms of data that are the same on every row."""
    longest = int(terms.length.high)
    return substitute(terms.body, {terms.k: data(consecutive(1, longest))}).column(longest)


def totals_by_key(op: str, terms: SymbolicTerms) -> Expr | None:
    """Of data, if rows differ only in the keys that they ask for: one pass, and no sorting."""
    if terms.length.varying or op in ("and", "or") or not is_known(terms.body):
        return None
    equalities = _equalities(terms.having(relevance(op, terms.body)))
    matching = substitute(terms.body, dict.fromkeys(equalities, ONE))
    if not equalities or columns([matching]):
        return None
    values = substitute(matching, {terms.k: data(consecutive(1, int(terms.length.value)))})
    keys = [sides.columns(terms) for sides in equalities.values()]
    if not values.is_data or any(np.isnan(of_row).any() for _, of_row in keys):
        return None
    code_of_k, code_of_row, code_count = shared_codes(keys)
    ufunc: Any = OPS[op].compute
    totals = np.full(code_count, IDENTITY[op])
    with np.errstate(all="ignore"):
        ufunc.at(totals, code_of_k, values.value)
    return data(totals[code_of_row])


def _equalities(test: SymbolicTerms) -> dict[Expr, _Sides]:
    moving = test.moving()
    return {
        part: _Sides(of_k, of_row)
        for part in conjuncts(test.body)
        if part.op == "eq"
        for of_k, of_row in (part.args, part.args[::-1])
        if of_k in moving and not columns([of_k]) and of_row.is_data
    }
