"""Sums, products, extremes and running totals over rows and arrays.

A short reduction is written out as one expression. A long one becomes a tree of tables, so that a
change to one term touches few cells, and code does not grow with the length. Where many rows each
have a long one, `of_symbolic` finds a way that needs no row for each term.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ppl.ir.algebra import IDENTITY, conjuncts, is_known, relevance
from ppl.ir.arrays import Array, listed
from ppl.ir.entry_checks import with_own_checks
from ppl.ir.expr import Expr, cell, data, make
from ppl.ir.filters import Filter, totals_by_key
from ppl.ir.frames import MAX_ROWS, Builder, Frame
from ppl.ir.grouping import fewest_groups, starts_of
from ppl.ir.maths import ONE, ZERO, exp, log, select, shift_for
from ppl.ir.ops import OPS
from ppl.ir.scans import scan
from ppl.ir.schedule import Flow
from ppl.ir.statements import reads_any
from ppl.ir.sum_loops import bounds_of_sum, looped
from ppl.ir.symbolic_terms import SymbolicTerms, Term
from ppl.ir.walk import nodes, take
from ppl.ir.windows import SharedScans

# A reduction is written out if it is small in both terms and nodes, since code is slow to compile.
LONGEST_UNROLLED = 64  # terms
MAX_UNROLLED_NODES = 1600
ALWAYS_UNROLLED = 4  # terms, however large; a tree of so few would save little

# A chunk is the terms that one row of a tree's table combines.
MAX_CHUNK_TERMS = 8
MAX_CHUNK_NODES = 48

MAX_COPIES = 8  # of a value that elements share; more read it from a cell
MAX_UNROLLED_RUNNING_TOTAL = 8  # terms; written out, a running total has n^2 / 2 of them

# Where many rows each have a long reduction:
MIN_SAVING = 8  # in terms, for a scan or a filter to repay its irregular columns
MIN_SAVING_OF_DATA = 2  # for a scan, whose result is then a plain column
MAX_WRITTEN_OUT_TERMS = 1_000_000  # over all rows; written out, they are a little quicker to run
MAX_TREE_TERMS = 10_000_000  # a tree suits moves of one discrete unknown, but is large


def fold(op: str, frame: Frame, child: Frame, term: Expr) -> Expr:
    """Combine the terms on the child's rows that belong to each row of the frame."""
    if not child.count:
        return data(IDENTITY[op])
    owner = child.rows.within(frame.rows)
    is_one_list = frame.count == 1
    lengths = np.array([child.count]) if is_one_list else np.bincount(owner, minlength=frame.count)
    if term.is_data:
        return data(_fold_numbers(op, term.column(child.count), lengths))

    # Leaving terms out makes the columns irregular, so it must at least halve the length.
    kept = _relevant_rows(op, term, child.count)
    kept_lengths = np.bincount(owner[kept], minlength=frame.count)
    if not len(kept):
        return data(IDENTITY[op])
    if 2 * kept_lengths.max() <= lengths.max():
        return _fold_unknowns(op, frame, take(term, kept), kept_lengths)
    return _fold_unknowns(op, frame, term, lengths)


def _fold_numbers(op: str, values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    ufunc: Any = OPS[op].compute
    totals = np.full(len(lengths), IDENTITY[op])
    has_terms = lengths > 0
    with np.errstate(all="ignore"):
        totals[has_terms] = ufunc.reduceat(values, starts_of(lengths)[has_terms])
    return totals


def _relevant_rows(op: str, term: Expr, count: int) -> np.ndarray:
    """Without those on which data make the term the identity."""
    tests = [test for test in conjuncts(relevance(op, term)) if test.is_data]
    return np.flatnonzero(functools.reduce(Expr.__and__, tests, ONE).column(count))


def _fold_unknowns(op: str, frame: Frame, term: Expr, lengths: np.ndarray) -> Expr:
    """Each row of the frame has `lengths` of the term's rows, end to end."""
    partial, counts = term, lengths
    if not _is_short(term, lengths):
        frame.require_rows(term)
    while not _is_short(partial, counts) and frame.can_store(term):
        partial, counts = _fold_chunks(op, frame, partial, counts)
    result = _written_out(op, partial, starts_of(counts), counts, step=1)
    if op == "add" and partial is not term and result.is_integer:
        return _with_bounds_of_sum(frame, result, term, lengths)
    return result


def _is_short(term: Expr, lengths: np.ndarray) -> bool:
    longest = lengths.max()
    if longest <= ALWAYS_UNROLLED:
        return True
    return longest <= LONGEST_UNROLLED and longest * len(nodes([term])) <= MAX_UNROLLED_NODES


def _fold_chunks(op: str, frame: Frame, term: Expr, lengths: np.ndarray) -> tuple[Expr, np.ndarray]:
    """One level of the tree: the stored result of each chunk, and how many chunks each row has.

    Of a row's m chunks, chunk c takes terms c, c + m, ...; and all first chunks are stored first.
    So neighbouring chunks read the same cells, or neighbouring ones.
    """
    width = max(1, min(MAX_CHUNK_TERMS, MAX_CHUNK_NODES // len(nodes([term]))))
    counts = (lengths + width - 1) // width
    chunks, number = Frame(frame.builder, frame.rows).expand(data(counts))
    offset = number.column(chunks.count).astype(np.int64) - 1

    order = np.argsort(offset, kind="stable")
    offset = offset[order]
    owner = chunks.rows.within(frame.rows)[order]

    step = counts[owner]
    starts = starts_of(lengths)[owner] + offset
    sizes = np.ceil((lengths[owner] - offset) / step)
    stored = chunks.stored(_written_out(op, term, starts, sizes, step))
    return take(stored, np.argsort(order)), counts


def _written_out(op: str, term: Expr, starts: np.ndarray, lengths: np.ndarray, step: Any) -> Expr:
    """On each row, the terms at start, start + step, ..., combined in one expression."""
    identity = data(IDENTITY[op])
    result = identity
    for k in range(int(lengths.max())):
        present = k < lengths
        rows = starts + k * step
        # An absent term repeats a present one, so that columns that were uniform stay so.
        rows = np.where(present, rows, rows[np.argmax(present)])
        result = make(op, result, select(data(present), take(term, rows), identity))
    return result


def _with_bounds_of_sum(frame: Frame, total: Expr, term: Expr, lengths: np.ndarray) -> Expr:
    """A tree's bounds count every chunk as full. An integer's range decides how many values are
    enumerated, so it gets the bounds of its true number of terms."""
    low, high, _ = bounds_of_sum(data(lengths), term)
    bounds = (float(max(total.low, low)), float(min(total.high, high)), True)
    return total if bounds == total.bounds else cell(frame.store(total), bounds)


def reduce(op: str, array: Array) -> Expr:
    """Combine all elements, on the array's home frame."""
    if len(array.shape) == 1:
        return over(op, array.home, array.shape[0], lambda at, k: array.at(at, [k]))
    return fold(op, array.home, *array.flat())


def over(op: str, frame: Frame, length: Expr, term: Term) -> Expr:
    """Combine term(child, k) for k in 1..length."""
    terms = SymbolicTerms.of(frame, length, term)
    if terms is not None and (result := of_symbolic(op, terms)) is not None:
        return result
    child, k = frame.expand(length)
    return fold(op, frame, child, term(child, k) if child.count else ZERO)


def reduced(op: str, terms: SymbolicTerms) -> Expr:
    """By `of_symbolic`, or else on a row for each term."""
    result = None if terms.are_few else of_symbolic(op, terms)
    if result is not None:
        return result
    child, positions = terms.frame.expand(terms.length)
    return _on_rows(op, terms, child.rows.within(terms.frame.rows), positions.column(child.count))


def _on_rows(op: str, terms: SymbolicTerms, rows: np.ndarray, positions: np.ndarray) -> Expr:
    frame = terms.frame
    return fold(op, frame, frame.subset(rows), terms.at(rows, positions) if len(rows) else ZERO)


def of_symbolic(op: str, terms: SymbolicTerms) -> Expr | None:
    """By key, or once for rows that are alike; then by scans that rows share, over the terms that
    data let matter, or by a loop, whichever takes fewest. None if a row for each is as good."""
    frame = terms.frame
    all_terms = terms.count
    prefers_tree = suits_a_tree(terms)
    terms = terms.shortened(op)
    if not terms.count:
        return data(IDENTITY[op])

    if (totals := totals_by_key(op, terms)) is not None:
        return totals
    is_small = all_terms <= MAX_WRITTEN_OUT_TERMS and terms.length.high <= LONGEST_UNROLLED
    if not is_small and not prefers_tree and MIN_SAVING * fewest_groups(terms.keys) <= frame.count:
        group, examples = terms.distinct_rows()
        if MIN_SAVING * len(examples) <= frame.count:  # as when each row takes its group's mean
            return take(reduced(op, terms.of_rows(examples)), group)

    test = relevance(op, terms.body)
    relevant = None if test.equals(1) else Filter(terms.having(test))
    passing = math.inf if relevant is None else relevant.estimated_count()

    known = is_known(terms.body)
    max_scanned = min(passing, all_terms / (MIN_SAVING_OF_DATA if known else MIN_SAVING))
    scans = None if prefers_tree else SharedScans.of(op, terms, max_scanned)
    if scans is not None and (known or not is_small or scans.scan_count == 1):
        return scans.reduced(op)
    if relevant is not None and passing <= min(terms.count / MIN_SAVING, MAX_ROWS):
        return _on_rows(op, terms, *relevant.passing())
    # Such a loop would count as reading whole arrays on every row, which hides much from passes.
    if not known and terms.may_overrun and terms.count <= MAX_TREE_TERMS:
        return None
    return None if op != "add" or prefers_tree or is_small else looped(terms)


def suits_a_tree(terms: SymbolicTerms) -> bool:
    """Whether they read discrete unknowns, which move one at a time, and are few enough."""
    if terms.count > MAX_TREE_TERMS:
        return False
    if any(x.op == "gather" and x.is_integer for x in nodes([terms.body])):
        return True  # in a recurrence, its statement may be yet to come
    return reads_discrete(terms.frame.builder, terms.body)


def reads_discrete(builder: Builder, expr: Expr) -> bool:
    """Whether it depends on a discrete unknown."""
    if not builder.discrete:
        return False
    flow = Flow(builder.definitions, builder.cells.size)
    return reads_any(flow.downstream(builder.cells.mask(builder.discrete)), expr)


def log_total(array: Array) -> Expr:
    """log(sum(exp(x))) = m + log(sum(exp(x - m))) with m = max(x), on the array's home frame."""
    return log_fold(array.home, *array.flat())


def log_fold(home: Frame, child: Frame, values: Expr) -> Expr:
    """The same, of the values on the child's rows that belong to each row of the home."""
    shift = once(home, child, shift_for(fold("max", home, child, values)))
    return shift + log(fold("add", home, child, exp(values - child.lift(shift, home))))


def once(home: Frame, child: Frame, expr: Expr) -> Expr:
    """Store a value that many elements will share, rather than copy it into each."""
    is_shared_widely = child.count > MAX_COPIES * home.count
    if is_shared_widely and not expr.is_data and home.can_store(expr):
        return home.stored(expr)
    return expr


def running_total(array: Array) -> Array:
    """The cumulative sums of a vector."""
    home = array.home
    length = array.shape[0]
    child, index = home.expand(length)
    if length.high <= MAX_UNROLLED_RUNNING_TOTAL:
        inner, k = child.expand(index)
        totals = fold("add", child, inner, array.at(inner, [k]))
        return with_own_checks(listed(home, child, totals), child)

    begins = index.column(child.count) == 1
    return listed(home, child, scan("add", child, begins, array.at(child, [index])))
