"""Sums, products, extremes and running totals over rows and arrays.

A short reduction is written out as one expression. A long one becomes a tree of tables, so that a
change to one term touches few cells, and code does not grow with the length.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.ir.arrays import Array, listed
from ppl.ir.expr import Expr, cell, data, is_finite, make
from ppl.ir.frames import Frame
from ppl.ir.grouping import starts_of
from ppl.ir.maths import ONE, ZERO, exp, log, select, shift_for
from ppl.ir.ops import OPS
from ppl.ir.walk import nodes, take

# A reduction is written out if it is small in both terms and nodes, since code is slow to compile.
LONGEST_UNROLLED = 64  # terms
MAX_UNROLLED_NODES = 1600
ALWAYS_UNROLLED = 4  # terms, however large; a tree of so few would save little

# A chunk is the terms that one row of a tree's table combines.
MAX_CHUNK_TERMS = 8
MAX_CHUNK_NODES = 48

MAX_COPIES = 8  # of a value that elements share; more read it from a cell
MAX_UNROLLED_RUNNING_TOTAL = 8  # terms; written out, a running total has n^2 / 2 of them

_IDENTITY = {"add": 0.0, "mul": 1.0, "min": math.inf, "max": -math.inf, "and": 1.0, "or": 0.0}


def fold(op: str, frame: Frame, child: Frame, term: Expr) -> Expr:
    """Combine the terms on the child's rows that belong to each row of the frame."""
    if not child.count:
        return data(_IDENTITY[op])
    owner = child.rows.within(frame.rows)
    lengths = np.bincount(owner, minlength=frame.count)
    if term.is_data:
        return data(_fold_numbers(op, term.column(child.count), lengths))

    # Leaving terms out makes the columns irregular, so it must at least halve the length.
    kept = np.flatnonzero(np.broadcast_to(_matters(op, term), child.count))
    kept_lengths = np.bincount(owner[kept], minlength=frame.count)
    if not len(kept):
        return data(_IDENTITY[op])
    if 2 * kept_lengths.max() <= lengths.max():
        return _fold_unknowns(op, frame, take(term, kept), kept_lengths)
    return _fold_unknowns(op, frame, term, lengths)


def _fold_numbers(op: str, values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    ufunc: Any = OPS[op].compute
    totals = np.full(len(lengths), _IDENTITY[op])
    has_terms = lengths > 0
    with np.errstate(all="ignore"):
        totals[has_terms] = ufunc.reduceat(values, starts_of(lengths)[has_terms])
    return totals


def _matters(op: str, term: Expr) -> Any:
    """False on the rows where data make the term the identity."""
    if term.op == "select" and term.args[0].is_data and term.args[2].equals(_IDENTITY[op]):
        return term.args[0].value != 0
    zero_absorbs = term.op == "and" or (term.op == "mul" and all(map(is_finite, term.args)))
    if _IDENTITY[op] == 0 and zero_absorbs:
        a, b = (x.value != 0 if x.is_data else _matters(op, x) for x in term.args)
        return a & b
    return np.True_


def _fold_unknowns(op: str, frame: Frame, term: Expr, lengths: np.ndarray) -> Expr:
    """Each row of the frame has `lengths` of the term's rows, end to end."""
    partial, counts = term, lengths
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
    identity = data(_IDENTITY[op])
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
    ends = [
        end * length if length else 0.0
        for end in (term.low, term.high)
        for length in (lengths.min(), lengths.max())
    ]
    bounds = (float(max(total.low, min(ends))), float(min(total.high, max(ends))), True)
    return total if bounds == total.bounds else cell(frame.store(total), bounds)


def reduce(op: str, array: Array) -> Expr:
    """Combine all elements, on the array's home frame."""
    return fold(op, array.home, *array.flat())


def over(op: str, frame: Frame, length: Expr, term: Callable[[Frame, Expr], Expr]) -> Expr:
    """Combine term(child, k) for k in 1..length."""
    child, k = frame.expand(length)
    return fold(op, frame, child, term(child, k) if child.count else ZERO)


def log_total(array: Array) -> Expr:
    """log(sum(exp(x))) = m + log(sum(exp(x - m))) with m = max(x), on the array's home frame."""
    home = array.home
    child, values = array.flat()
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
    if length.high <= MAX_UNROLLED_RUNNING_TOTAL or home.builder.symbolic:
        inner, k = child.expand(index)
        totals = fold("add", child, inner, array.at(inner, [k]))
        return child.as_entries(listed(home, child, totals))

    values = array.at(child, [index])
    if values.is_data:
        cuts = np.flatnonzero(index.column(child.count) == 1)[1:]
        vectors = np.split(values.column(child.count), cuts)
        return listed(home, child, data(np.concatenate([np.cumsum(v) for v in vectors])))

    # The recurrence total[i] = total[i - 1] + x[i], in the cells that `store` is about to allocate.
    bounds = (values.low if values.low >= 0 else -math.inf, math.inf, values.is_integer)
    targets = home.builder.cells.size + np.arange(child.count)
    previous = select(index > ONE, cell(targets - 1, bounds), ZERO)
    return listed(home, child, cell(child.store(previous + values), bounds))
