"""Arrays, as rules for building any one element, and reductions over them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ppl.errors import LimitError, ModelError
from ppl.ir.expr import (
    Bounds,
    Content,
    Expr,
    address,
    cell,
    data,
    indexed,
    is_finite,
    make,
    position,
)
from ppl.ir.frames import Frame
from ppl.ir.maths import ONE, ZERO, choose, exp, log, select, shift_for
from ppl.ir.ops import OPS
from ppl.ir.rows import Rows
from ppl.ir.walk import nodes, take

Indices = Sequence[Expr]
LONGEST_UNROLLED = 64  # terms of a reduction written out in one expression
MAX_AXES = 16
UNROLLED_NODES = 1600
SUM_TOLERANCE = 1e-6


@dataclass(eq=False)
class Array:
    """`element(frame, indices)` builds an element on any frame inside the home frame."""

    home: Frame
    shape: tuple[Expr, ...]  # data on the home's rows, so lengths may differ by row
    element: Callable[[Frame, Indices], Any]
    name: str = "the array"
    simplex: Callable[[], bool] = lambda: False  # is its last axis known to sum to one?
    axes: tuple[Any, ...] = ()  # what names each axis, where known: see results.variable.Axis
    row_lengths: np.ndarray | None = None  # of a matrix that was supplied with unequal rows
    partly_known: bool = False  # of a vector that is drawn as one, yet has observed elements
    _built: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.shape) > MAX_AXES:
            raise LimitError(
                f"an array may have at most {MAX_AXES} axes", self.home.builder.origin.span
            )

    def at(self, frame: Frame, indices: Indices) -> Any:
        key = (frame.rows, frame.taken, *indices)
        return frame.builder.cached(self._built, key, lambda: self.element(frame, indices))

    def sizes(self, frame: Frame) -> tuple[Expr, ...]:
        return tuple(frame.lift(size, self.home) for size in self.shape)

    def fixed_shape(self) -> tuple[int, ...]:
        if any(size.varying for size in self.shape):
            message = f"{self.name} must have the same length in every iteration here"
            raise ModelError(message, self.home.builder.origin.span)
        return tuple(int(size.value) for size in self.shape)

    def flat(self, frame: Frame | None = None) -> tuple[Frame, Expr]:
        """A frame with a row for each element, in row-major order, and the elements on it."""
        child, indices = span_out(frame or self.home, self.sizes(frame or self.home))
        return child, self.at(child, indices) if child.count else ZERO


def span_out(frame: Frame, shape: Sequence[Expr]) -> tuple[Frame, list[Expr]]:
    """A frame with a row for each element of a shape, and the elements' indices."""
    child, indices = frame, list[Expr]()
    for size in shape:
        inner, index = child.expand(child.lift(size, frame))
        child, indices = inner, [*(inner.lift(i, child) for i in indices), index]
    return child, indices


def home_for(frame: Frame, parts: Sequence[Any]) -> Frame:
    """The top frame if nothing varies by row, so that work on the result is done once."""
    varies = any(
        part.home.rows.parent is not None
        if isinstance(part, Array)
        else isinstance(part, Expr) and part.varying
        for part in parts
    )
    return frame if varies or not frame.taken.is_data else frame.top


def element_of(value: Expr | Array, home: Frame, frame: Frame, indices: Indices) -> Expr:
    """An element of an array, or a scalar of the home frame broadcast."""
    return value.at(frame, indices) if isinstance(value, Array) else frame.lift(value, home)


def mapped(function: Callable[..., Any], frame: Frame, parts: Sequence[Any]) -> Any:
    """Apply a function element by element to scalars and to arrays of one shape."""
    arrays = [part for part in parts if isinstance(part, Array)]
    if not arrays:
        return function(*parts)
    home = home_for(frame, parts)

    def element(at: Frame, indices: Indices) -> Any:
        return function(*(element_of(part, home, at, indices) for part in parts))

    return Array(home, arrays[0].sizes(home), element, axes=arrays[0].axes)


def strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def read(
    first: Any, shape: Sequence[int], indices: Indices, bounds: Bounds, table: Content | None = None
) -> Expr:
    """An element of a row-major block of cells (or of a table) that starts at `first`."""
    return indexed(address(first), indices, tuple(zip(strides(shape), shape)), bounds, table)


def constant(frame: Frame, values: np.ndarray) -> Array:
    table, bounds = (
        Content(np.ascontiguousarray(values, float).ravel()),
        data(values.ravel()).bounds,
    )
    shape = tuple(map(data, values.shape))

    def element(at: Frame, indices: Indices) -> Expr:
        return read(0, values.shape, indices, bounds, table) if values.size else data(math.nan)

    return Array(frame.top, shape, element, simplex=lambda: bool(sums_to_one(values).all()))


def sums_to_one(values: np.ndarray) -> np.ndarray:
    """Whether each vector along the last axis holds probabilities."""
    return (np.abs(values.sum(-1) - 1) <= SUM_TOLERANCE) & (values >= 0).all(-1)


def from_elements(
    frame: Frame,
    shape: tuple[int, ...],
    element: Callable[[tuple[int, ...]], Expr],
    name: str = "the array",
) -> Expr | Array:
    def pick(at: Frame, indices: Indices, chosen: tuple[int, ...] = ()) -> Expr:
        if len(chosen) == len(shape):
            return at.lift(element(chosen), frame)
        index, size = indices[len(chosen)], shape[len(chosen)]
        first, last = (int(np.clip(np.nan_to_num(end), 1, size)) for end in (index.low, index.high))
        return choose(
            index - (first - 1), [pick(at, indices, (*chosen, k)) for k in range(first - 1, last)]
        )

    return Array(frame, tuple(map(data, shape)), pick, name) if shape else element(())


def listed(home: Frame, child: Frame, items: Expr | Array) -> Array:
    """The array whose entries are the items on the child's rows, for each row of the home."""
    lengths = np.bincount(child.rows.within(home.rows), minlength=home.count)
    starts, longest = np.cumsum(lengths) - lengths, int(lengths.max(initial=0))
    inner: tuple[Expr, ...] = ()
    if isinstance(items, Array):
        inner = tuple(map(data, items.fixed_shape()))

    @functools.cache
    def block() -> tuple[int, Bounds, Content | None]:
        flat, values = items.flat(child) if isinstance(items, Array) else (child, items)
        slack = longest * math.prod(int(size.value) for size in inner)  # for ragged rows
        if values.is_data:
            return 0, values.bounds, Content(np.append(values.column(flat.count), np.zeros(slack)))
        first = int(flat.store(values)[0])
        home.builder.cells.allocate(slack if lengths.min() < longest else 0)
        return first, values.bounds, None

    def element(frame: Frame, indices: Indices) -> Any:
        if not child.count:
            return ZERO
        owner = frame.rows.within(home.rows)
        if indices[0].is_data:
            rows = np.minimum(starts[owner] + position(indices[0].value, longest), child.count - 1)
            if isinstance(items, Array):
                moved = replace(frame, rows=Rows(frame.count, child.rows, rows))
                return items.at(moved, indices[1:])
            return take(items, rows)
        is_data = isinstance(items, Expr) and items.is_data
        if not is_data and (longest <= 16 or frame.builder.symbolic):
            options = [element(frame, [data(k + 1), *indices[1:]]) for k in range(longest)]
            return choose(indices[0], options)
        first, bounds, table = block()
        shape = [longest, *(int(size.value) for size in inner)]
        return read(first + starts[owner] * math.prod(shape[1:]), shape, indices, bounds, table)

    return Array(home, (data(lengths), *inner), element)


_IDENTITY = {"add": 0.0, "mul": 1.0, "min": math.inf, "max": -math.inf, "and": 1.0, "or": 0.0}


def _matters(op: str, term: Expr) -> Any:
    """False on the rows where data make the term the identity."""
    if term.op == "select" and term.args[0].is_data and term.args[2].equals(_IDENTITY[op]):
        return term.args[0].value != 0
    absorbs = term.op == "and" or (term.op == "mul" and all(map(is_finite, term.args)))
    if _IDENTITY[op] == 0 and absorbs:
        a, b = (x.value != 0 if x.is_data else _matters(op, x) for x in term.args)
        return a & b
    return np.True_


def fold(op: str, frame: Frame, child: Frame, term: Expr) -> Expr:
    """Combine the terms on the child's rows that belong to each row of the frame.

    Short reductions are written out. Long ones become a tree of tables, so that a change to one
    term touches few cells and code does not grow with the length.
    """
    owner, identity = child.rows.within(frame.rows), _IDENTITY[op]
    lengths = np.bincount(owner, minlength=frame.count)
    if not child.count:
        return data(identity)
    if term.is_data:
        totals, filled = np.full(frame.count, identity), lengths > 0
        with np.errstate(all="ignore"):
            starts = (np.cumsum(lengths) - lengths)[filled]
            totals[filled] = OPS[op].compute.reduceat(term.column(child.count), starts)  # type: ignore[attr-defined]
        return data(totals)
    kept = np.flatnonzero(np.broadcast_to(_matters(op, term), child.count))
    sparse = np.bincount(owner[kept], minlength=frame.count)
    if 2 * sparse.max() <= lengths.max():
        if not len(kept):
            return data(identity)
        lengths, term = sparse, take(term, kept)
    first, first_lengths = term, lengths
    while frame.can_store(first):
        size = len(nodes([term]))
        if lengths.max() <= min(LONGEST_UNROLLED, max(4, UNROLLED_NODES // size)):
            break
        width = max(1, min(8, 48 // size))
        # Of a row's m chunks, chunk c takes terms c, c + m, ...; and all first chunks come first.
        # So neighbouring chunks read the same cells, or neighbouring ones.
        counts = -(-lengths // width)
        chunks, place = Frame(frame.builder, frame.rows).expand(data(counts))
        order = np.argsort(place.column(chunks.count), kind="stable")
        owner, skipped = (
            chunks.rows.within(frame.rows)[order],
            place.column(chunks.count)[order] - 1,
        )
        starts = (np.cumsum(lengths) - lengths)[owner] + skipped.astype(np.int64)
        sizes = np.ceil((lengths[owner] - skipped) / counts[owner])
        stored = chunks.stored(_written_out(op, term, starts, sizes, counts[owner]))
        term, lengths = take(stored, np.argsort(order)), counts
    result = _written_out(op, term, np.cumsum(lengths) - lengths, lengths, 1)
    if op != "add" or term is first:
        return result
    ends = [
        end * n if n else 0.0
        for end in (first.low, first.high)
        for n in (first_lengths.min(), first_lengths.max())
    ]
    bounds = (
        float(max(result.low, min(ends))),
        float(min(result.high, max(ends))),
        result.is_integer,
    )
    return (
        cell(frame.store(result), bounds)
        if result.is_integer and bounds != result.bounds
        else result
    )


def _written_out(op: str, term: Expr, starts: np.ndarray, lengths: np.ndarray, step: Any) -> Expr:
    result = identity = data(_IDENTITY[op])
    for k in range(int(lengths.max())):
        present, rows = k < lengths, starts + k * step
        # An absent term repeats a present one, so that columns that were uniform stay so.
        rows = np.where(present, rows, rows[np.argmax(present)])
        result = make(op, result, select(data(present), take(term, rows), identity))
    return result


def reduce(op: str, array: Array) -> Expr:
    """Combine all elements, on the array's home frame."""
    return fold(op, array.home, *array.flat())


def over(op: str, frame: Frame, length: Expr, term: Callable[[Frame, Expr], Expr]) -> Expr:
    """Combine term(child, k) for k in 1..length."""
    child, k = frame.expand(length)
    return fold(op, frame, child, term(child, k) if child.count else ZERO)


def log_total(array: Array) -> Expr:
    """log(sum(exp(array))), on the array's home frame."""
    home, (child, values) = array.home, array.flat()
    shift = once(home, child, shift_for(fold("max", home, child, values)))
    return shift + log(fold("add", home, child, exp(values - child.lift(shift, home))))


def once(home: Frame, child: Frame, expr: Expr) -> Expr:
    """Store a value that many elements will share, rather than copy it into each."""
    many = child.count > 8 * home.count and not expr.is_data and home.can_store(expr)
    return home.stored(expr) if many else expr


def running_total(array: Array) -> Array:
    """The cumulative sums of a vector."""
    home = array.home
    child, place = home.expand(array.shape[0])
    if array.shape[0].high <= 8 or home.builder.symbolic:
        inner, k = child.expand(place)
        totals = fold("add", child, inner, array.at(inner, [k]))
        return child.as_entries(listed(home, child, totals))
    values = array.at(child, [place])
    if values.is_data:
        starts = np.flatnonzero(place.column(child.count) == 1)[1:]
        parts = np.split(values.column(child.count), starts)
        return listed(home, child, data(np.concatenate([np.cumsum(part) for part in parts])))
    bounds = (values.low if values.low >= 0 else -math.inf, math.inf, values.is_integer)
    here = home.builder.cells.size + np.arange(child.count)
    before = select(place > ONE, read(here - 1, (), (), bounds), ZERO)
    return listed(home, child, read(child.store(before + values), (), (), bounds))
