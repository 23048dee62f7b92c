"""A variable's elements: which are known, which are cells, and which are gaps."""

from __future__ import annotations

import math
from dataclasses import field
from typing import NamedTuple

import numpy as np

from ppl.data import Supplied
from ppl.data.element_names import index_names
from ppl.errors import DataError, ModelError, Span
from ppl.ir.arrays import Array, Indices, read, strides, sums_to_one
from ppl.ir.checks import Nature, Wording, number
from ppl.ir.consecutive import as_index, as_range, selected, shifted, where_true
from ppl.ir.expr import UNBOUNDED, Bounds, Content, Expr, bounds_of, cell, data, elements, position
from ppl.ir.frames import MAX_ROWS, Frame, too_many
from ppl.ir.statements import Cells
from ppl.quick_dataclass import dataclass
from ppl.variables import Axis


def hull(a: Bounds | None, b: Bounds) -> Bounds:
    """The least interval that holds both."""
    if a is None:
        return b
    lows, highs, are_integers = zip(a, b)
    return min(lows), max(highs), all(are_integers)


def with_known(bounds: Bounds | None, values: np.ndarray) -> Bounds | None:
    """Widened to hold the values that are not NaN."""
    is_nan = np.isnan(values)
    known = values[:0] if is_nan.all() else selected(values, where_true(~is_nan))
    # No column is made, since that would be shared while its values may yet change.
    return hull(bounds, bounds_of(known)) if len(known) else bounds


def _is_of_whole_input(defined: np.ndarray) -> bool:
    """An input without gaps has one flag that stands for all, and every value of it is known."""
    return defined.size > 1 and defined.strides == (0,)


def _all(defined: np.ndarray) -> bool:
    return _is_of_whole_input(defined) or bool(defined.all())


def _has_unknowns(known: np.ndarray, defined: np.ndarray) -> bool:
    if _is_of_whole_input(defined):
        return False
    is_nan = np.isnan(known)
    return bool(is_nan.any() and (is_nan & defined).any())


def require_size(name: str, shape: tuple[int, ...], span: Span | None) -> int:
    size = math.prod(shape)
    if size > MAX_ROWS:
        raise too_many(f"`{name}` would have", size, span)
    return size


class _Lookup(NamedTuple):
    content: Content
    bounds: Bounds

    @classmethod
    def of(cls, values: np.ndarray) -> _Lookup:
        return cls(Content(values), data(values).bounds)


@dataclass(eq=False)
class Stored:
    """An element is known if it has a value, unknown if it is only defined, and else a gap."""

    name: str
    axes: tuple[Axis, ...]
    cells: Cells
    known: np.ndarray  # flat; NaN where the value is not known
    defined: np.ndarray  # flat; False in gaps
    enum: str | None = None  # whose labels its values are
    supplied: Supplied | None = None
    has_default: bool = False  # which gave it its values
    boolean: bool = False
    bounds: Bounds | None = None  # of the unknown elements
    assumed: Bounds | None = None  # the bounds that its first reader was given; see recurrences.py
    simplex: np.ndarray | None = None  # flat; for each element drawn on a simplex, its first
    row_lengths: np.ndarray | None = None
    _first: int | None = None
    _table: _Lookup | None = field(default=None, repr=False)  # `known`, for random indices

    @classmethod
    def blank(cls, name: str, axes: tuple[Axis, ...], cells: Cells) -> Stored:
        """One whose elements are all gaps."""
        size = math.prod(axis.size for axis in axes)
        return cls(name, axes, cells, np.full(size, np.nan), np.zeros(size, bool))

    def to_define(self) -> Stored:
        """An input, as a variable that statements may add to. They share values until one does."""
        known = self.known.view()
        known.flags.writeable = False
        stored = Stored(self.name, self.axes, self.cells, known, self.defined.copy())
        stored.supplied, stored.row_lengths = self.supplied, self.row_lengths
        return stored

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def first(self) -> int:
        """The address of the first element. Arrays that are wholly known seldom need one."""
        if self._first is None:
            self._first = self.cells.reserve(len(self.known))
        return self._first

    @property
    def has_cells(self) -> bool:
        return self._first is not None

    def learn(self, offsets: np.ndarray, values: np.ndarray | float) -> None:
        if not self.known.flags.writeable:  # expressions hold on to the values as they were
            self.known = self.known.copy()
        self.known[as_index(offsets)] = values
        self._table = None

    def forget(self, mask: np.ndarray) -> None:
        if mask.any():
            self.learn(where_true(mask), np.nan)

    def known_at(self, offsets: np.ndarray) -> Expr:
        """As data, which may share the memory of `known`."""
        self.known.flags.writeable = False
        return elements(self.known, offsets)

    def note_simplexes(self, offsets: np.ndarray) -> None:
        """Each row of `offsets` lists the elements of one draw on the simplex."""
        if self.simplex is None:
            self.simplex = np.full(len(self.known), -1)
        self.simplex[offsets] = offsets.min(1, keepdims=True)

    def _is_drawn_on_simplex(self) -> np.ndarray | bool:
        """For each vector along the last axis, whether it is all of one draw on the simplex."""
        if self.simplex is None:
            return False
        draws = self.simplex.reshape(self.shape)
        firsts = draws[..., 0]
        sizes = np.bincount(self.simplex + 1)[firsts + 1]
        return (firsts >= 0) & (draws == draws[..., :1]).all(-1) & (sizes == self.shape[-1])

    def element_name(self, offset: int) -> str:
        if not self.axes:
            return self.name
        return f"{self.name}[{index_names(self.axes, np.array([offset]))[0]}]"

    def place(self, offset: int) -> str:
        """Where the user finds an element's value, in brackets, to follow its name."""
        if self.supplied is None:
            return ""
        index = np.unravel_index(offset, self.supplied.shape) if self.supplied.shape else ()
        return f" ({self.supplied.place(tuple(map(int, index)))})"

    def _shown(self, offset: int) -> str:
        """A known value as the user wrote it: a label by its text, and not by its number."""
        if self.enum is not None and self.supplied is not None:
            codes, labels = self.supplied.labels()
            if codes.flat[offset] >= 0:
                return labels[codes.flat[offset]]
        return number(self.known[offset])

    def note(self, frame: Frame, offsets: np.ndarray | int) -> None:
        """Remember what was read, to show if something goes wrong on one of these rows."""

        def describe(row: int) -> str | None:
            offset = int(offsets[row] if np.ndim(offsets) else offsets)  # type: ignore[index]
            if np.isnan(self.known[offset]):
                return None
            return f"{self.element_name(offset)} is {self._shown(offset)}{self.place(offset)}"

        if self.axes and self.supplied is not None:
            frame.rows.notes.append(describe)

    def value(self, frame: Frame, span: Span | None) -> Expr | Array:
        """What its name means in an expression at `span`."""

        def element(at: Frame, indices: Indices) -> Expr:
            return self.read(at, indices, span)

        def is_simplex() -> bool:
            rows = self.known.reshape(self.shape)
            return bool(
                (sums_to_one(rows) | self._is_drawn_on_simplex()).all() and self.defined.all()
            )

        def is_mask() -> bool:
            is_binary = self.enum is None and not (self.known > 1).any()  # the quicker test
            return is_binary and self.supplied is not None and self.supplied.is_boolean

        if not self.axes:
            return element(frame, ())
        shape = tuple(map(data, self.shape))
        return Array(
            frame.top, shape, element, self.name, is_simplex, self.axes, self.row_lengths, is_mask
        )

    def read(self, frame: Frame, indices: Indices, span: Span | None) -> Expr:
        """One element on each row: as data if all are known, and otherwise from cells."""
        if not len(self.known):
            return data(np.nan)  # only a branch not taken gets here
        if not all(index.is_data for index in indices):
            return self._gather(frame, indices, span)
        steps = zip(indices, strides(self.shape), self.shape)
        parts = [
            position(index.value, size) if stride == 1 else stride * position(index.value, size)
            for index, stride, size in steps
        ]
        offsets = sum(parts[1:], parts[0]) if parts else 0
        values = selected(self.known, offsets)
        defined = selected(self.defined, offsets)
        if not _all(defined):
            self._require_defined(frame, data(defined), data(offsets), span)
        self.note(frame, offsets)
        if _has_unknowns(values, defined):
            return cell(shifted(offsets, self.first), self._bounds(values))
        return self.known_at(np.asarray(offsets)) if as_range(offsets) else data(values)

    def _gather(self, frame: Frame, indices: Indices, span: Span | None) -> Expr:
        """At indices that are random, or that hold the symbol of a loop."""

        def looked_up(table: _Lookup) -> Expr:
            return read(0, self.shape, indices, table.bounds, table.content)

        if not _all(self.defined):
            offsets = looked_up(_Lookup.of(np.arange(len(self.known), dtype=float)))
            defined = looked_up(_Lookup.of(self.defined.astype(float)))
            self._require_defined(frame, defined, offsets, span)
        if self._table is None:
            if _has_unknowns(self.known, self.defined):
                return read(self.first, self.shape, indices, self._bounds(self.known))
            self.known.flags.writeable = False
            self._table = _Lookup.of(self.known)
        return looked_up(self._table)

    def _bounds(self, values: np.ndarray) -> Bounds:
        """Of elements with these values, among which NaN stands for an unknown."""
        of_unknowns = self.bounds or UNBOUNDED
        self.assumed = self.assumed or of_unknowns
        return with_known(of_unknowns, np.atleast_1d(values)) or of_unknowns

    def _require_defined(
        self, frame: Frame, defined: Expr, offsets: Expr, span: Span | None
    ) -> None:
        def never_defined(offset: float) -> str:
            return f"`{self.element_name(int(offset))}` is read but never defined"

        def missing(offset: float) -> str:
            return f"`{self.element_name(int(offset))}` is missing{self.place(int(offset))}"

        if self.supplied is None and not self.has_default:
            hint = "give it a statement of its own, or start the loop later"
            wording = Wording(f"`{self.name}` must be defined where it is read", never_defined)
            frame.require(defined, span, wording, [offsets], hint, ModelError, Nature.FATAL)
        else:
            hint = (
                f"fill it in, drop the row, or give `{self.name}` a "
                "distribution so that it is inferred"
            )
            wording = Wording(f"`{self.name}` must not be missing where it is read", missing)
            frame.require(defined, span, wording, [offsets], hint, DataError, Nature.FATAL)
