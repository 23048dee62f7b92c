"""One supplied variable, which becomes numbers or labels only when the model asks."""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

from ppl.data.cell_text import (
    BOOLEANS,
    MISSING,
    SAMPLE_CELLS,
    NotNumeric,
    as_text,
    days,
    is_number,
    looks_like_date,
    read_numbers,
    starts_with_date,
)
from ppl.data.labels import Labels, read_labels
from ppl.data.packed import Packed
from ppl.errors import DataError
from ppl.quick_dataclass import dataclass

MAX_QUOTED_CHARACTERS = 60  # so that a message stays short


class IndexKind(Enum):
    """What the names along an axis are worth."""

    LABELS = auto()
    UNNAMED = auto()  # integers from pandas: labels, or row numbers that sorting left
    DEFAULT = auto()  # the 0, 1, 2 of pandas, which are no labels


@dataclass(frozen=True, eq=False, repr=False)
class Supplied:
    """An array as the user gave it, and where it came from."""

    name: str
    origin: str
    stored: np.ndarray | Packed  # booleans, numbers (NaN if missing), or text
    from_table: bool = False
    table: tuple[Supplied, ...] = ()  # all the columns of its table
    lists_beside: tuple[Supplied, ...] = ()  # in its mapping or file, and as long as an axis
    names: tuple[Supplied | None, ...] = ()  # along each axis, such as a Series' index
    index: IndexKind = IndexKind.LABELS  # if it is itself the names along an axis

    # How its cells are read.
    levels: Labels | None = None  # its labels, if those are not just the ones in its cells
    values: np.ndarray | None = None  # the numbers that its labels stand for, as in Stata and SPSS
    padding: np.ndarray | None = None  # cells added to ragged lists
    decimal_mark: str | None = "."  # the file's; None if it leaves that open
    mark_is_open: np.ndarray | None = None  # by row, in a folder whose files differ in that

    # Where each row is, for messages.
    rows: np.ndarray | None = None  # its number in its file
    files: np.ndarray | None = None  # its file, in a folder

    # After `--where` or `--by`.
    is_subset: bool = False
    whole: Supplied | None = None  # with all its rows, if a join needs those
    kept: np.ndarray | None = None  # the rows of `whole` that were chosen

    def __repr__(self) -> str:
        return f"<{self.name}{list(self.shape)} from {self.origin}>"

    @property
    def cells(self) -> np.ndarray:
        return self.stored.unpack() if isinstance(self.stored, Packed) else self.stored

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    def is_beside(self, other: Supplied) -> bool:
        """Whether the two are columns of one table."""
        return self.from_table and other.from_table and self.origin == other.origin

    def names_along(self, axis: int) -> Supplied | None:
        names = self.names[axis] if axis < len(self.names) else None
        return None if names is None or names.index is IndexKind.DEFAULT else names

    @property
    def column_labels(self) -> tuple[str, ...] | None:
        names = self.names_along(1)
        return None if names is None else tuple(map(as_text, names.cells.tolist()))

    @property
    def is_numeric(self) -> bool:
        return not isinstance(self._reading, NotNumeric)

    @property
    def is_text(self) -> bool:
        """Whether it holds text that is neither numbers nor booleans."""
        return isinstance(self._reading, NotNumeric) and not self._reading.ambiguous

    @cached_property
    def is_boolean(self) -> bool:
        cells = self.cells
        if cells.dtype != object:
            return cells.dtype == bool
        if isinstance(self._reading, NotNumeric):
            return False
        present = cells[~np.isnan(self._reading)]
        return present.size > 0 and all(text.strip().lower() in BOOLEANS for text in present)

    @property
    def is_dates(self) -> bool:
        cells = self.cells
        return cells.dtype == object and starts_with_date(cells.flat) and self.is_numeric

    def numbers(self) -> np.ndarray:
        """A read-only float array, with NaN for missing cells and 1 and 0 for booleans."""
        if isinstance(self._reading, NotNumeric):
            raise _not_numeric(self, self._reading)
        numbers = self._reading.view()
        numbers.flags.writeable = False
        return numbers

    @cached_property
    def _reading(self) -> np.ndarray | NotNumeric:
        cells = self.cells if self.values is None else self.values
        if cells.dtype != object:
            return cells.astype(float, copy=False)
        try:
            if self.mark_is_open is not None:
                return _read_by_custom(cells, self.mark_is_open)
            return read_numbers(cells.ravel().tolist(), self.decimal_mark).reshape(self.shape)
        except NotNumeric as fault:
            return fault.with_traceback(None)

    def labels(self) -> tuple[np.ndarray, Labels]:
        """Codes from 0 (-1 for a missing cell), and the labels that they stand for."""
        return self._labels

    @cached_property
    def _labels(self) -> tuple[np.ndarray, Labels]:
        flat = self.cells.ravel()
        origin = f"`{self.name}` in {self.origin}"
        if flat.dtype == object:
            codes, labels = read_labels(flat.tolist(), origin, self.levels)
            return codes.reshape(self.shape), labels
        distinct, positions = np.unique(flat, return_inverse=True)
        codes, labels = read_labels(list(map(as_text, distinct)), origin, self.levels)
        return codes[positions].reshape(self.shape), labels

    def labels_in_use(self) -> Labels:
        """Without any level that no cell holds."""
        codes, labels = self.labels()
        return Labels(labels[code] for code in np.unique(codes[codes >= 0]))

    def numbers_among(self, labels: Labels) -> np.ndarray:
        """What each cell stands for among these labels, or 0 if it is none of them."""
        codes, written = self.labels()
        number_of_code = np.append(labels.numbers(written), 0)  # the last is for code -1
        numbers = np.array(number_of_code[codes])
        for word in filter(labels.number, MISSING):  # as under `enum H = {null, alternative}`
            numbers[self.cells == word] = labels.number(word)
        return numbers

    def numbers_as_enum(self, labels: Labels) -> np.ndarray:
        """The same, but where the labels are words a cell may also give one by its number."""
        numbers = self.numbers_among(labels)
        if any(label[:1].isdigit() for label in labels) or self.is_text:
            return numbers
        return np.where(numbers == 0, self.numbers_among(Labels.counting(len(labels))), numbers)

    def as_codes(self) -> Supplied:
        """A factor as the numbers of its levels, which is how BUGS has it."""
        if self.levels is None or not self.levels.declared or self.values is not None:
            return self
        codes = self.labels()[0]
        return replace(self, values=np.where(codes < 0, np.nan, codes + 1))

    def place(self, index: tuple[int, ...]) -> str:
        """Where the user finds the cell at this 0-based index."""
        if self.rows is None or not index:
            return self.origin
        file = self.origin if self.files is None else self.files[index[0]]
        return f"{file}, row {self.rows[index[0]]}"

    def first_place(self, label: str) -> str | None:
        """Where a label is first used, if it is."""
        uses = np.argwhere(self.numbers_among(Labels([label])))
        return self.place(tuple(map(int, uses[0]))) if len(uses) else None

    def take(self, rows: np.ndarray, keep_labels: bool = False, joined: bool = False) -> Supplied:
        """These rows only. If asked, it keeps the labels of all rows, or what a join needs."""
        part = replace(self.arranged(0, rows), is_subset=True)
        if keep_labels:
            part = replace(part, levels=self.labels()[1])
        if joined:
            kept = rows if self.kept is None else self.kept[rows]
            part = replace(part, whole=self.whole or self, kept=kept)
        return part

    def arranged(self, axis: int, positions: np.ndarray) -> Supplied:
        """These positions along an axis, apart from any table."""
        index: Any = (*[slice(None)] * axis, positions)

        def by_cell(array: np.ndarray | None) -> np.ndarray | None:
            return None if array is None else array[index]

        def by_row(array: np.ndarray | None) -> np.ndarray | None:
            return by_cell(array) if axis == 0 else array

        names = list(self.names)
        along = names[axis] if axis < len(names) else None
        if along is not None:
            names[axis] = along.arranged(0, positions)
        return replace(
            self,
            stored=self.cells[index] if axis else self.stored[positions],
            names=tuple(names),
            values=by_cell(self.values),
            padding=by_cell(self.padding),
            mark_is_open=by_row(self.mark_is_open),
            rows=by_row(self.rows),
            files=by_row(self.files),
            table=(),
            lists_beside=(),
            whole=None,
            kept=None,
        )

    def agrees_with(self, other: Supplied) -> bool:
        if self.shape != other.shape or self.column_labels != other.column_labels:
            return False
        if isinstance(self._reading, NotNumeric) or isinstance(other._reading, NotNumeric):
            codes, labels = self.labels()
            other_codes, other_labels = other.labels()
            return labels == other_labels and np.array_equal(codes, other_codes)
        return np.array_equal(self._reading, other._reading, equal_nan=True)


def _read_by_custom(cells: np.ndarray, mark_is_open: np.ndarray) -> np.ndarray:
    """In a folder, files with a decimal point settle nothing for those with semicolons."""
    customs = [(~mark_is_open, "."), (mark_is_open, None)]
    if any(starts_with_date(cells[rows].ravel()) for rows, _ in customs):
        return read_numbers(cells.ravel().tolist(), None).reshape(cells.shape)
    numbers = np.empty(cells.shape)
    for rows, mark in customs:
        part = cells[rows]
        try:
            numbers[rows] = read_numbers(part.ravel().tolist(), mark).reshape(part.shape)
        except NotNumeric as fault:
            fault.rows = rows
            raise
    return numbers


def _not_numeric(array: Supplied, fault: NotNumeric) -> DataError:
    """The message that names the first cell which is no number."""
    cells = array.cells
    at_fault = np.array(cells == fault.text)
    if fault.rows is not None:
        at_fault[~fault.rows] = False
    index = tuple(map(int, np.unravel_index(at_fault.argmax(), array.shape)))
    subscripts = [str(i + 1) for i in index]
    if array.column_labels:
        subscripts[1] = array.column_labels[index[1]]
    element = f"{array.name}[{','.join(subscripts)}]" if index else array.name
    text = " ".join(fault.text.split())
    if len(text) > MAX_QUOTED_CHARACTERS:
        text = text[:MAX_QUOTED_CHARACTERS] + "..."
    subject = f"{element} is `{text}` ({array.place(index)})"

    if fault.ambiguous:
        digits = text.replace(",", "").replace(".", "")
        return DataError(
            f"{subject}, which is ambiguous: its mark may be decimal or may group thousands",
            hint=f"write {digits} with no separator, or {text}0 if it is a decimal",
        )
    if days(text) is not None:
        hint = "a column holds numbers or dates; a spreadsheet may have made a date of this"
        return DataError(f"{subject}, which is a date among numbers", hint=hint)
    sample = cells.ravel()[:SAMPLE_CELLS].tolist()
    if looks_like_date(text) or any(days(cell) is not None for cell in sample):
        hint = "write dates as year-month-day, such as 2024-03-31; they then count days"
        return DataError(f"{subject}, which is not a number or an ISO date", hint=hint)
    if any(map(is_number, sample)) or is_number(text.strip("%$€£¥ ")):
        hint = "write a plain number such as -1.5, with no unit; a missing value is empty or NA"
        if array.rows is not None and index[0] == 0:
            hint += "; if this row gives the units, delete it"
    else:
        sizes = f"[{', '.join('NMKL'[: len(index)])}]" if index else ""
        hint = f"if these are labels, declare `data {array.name}{sizes}: {enum_name(array.name)}`"
    return DataError(f"{subject}, which is not a number", hint=hint)


def enum_name(column: str) -> str:
    """The name that a hint proposes for a column's enum."""
    name = column.title().replace("_", "")
    return name if name != column else f"{name}Label"
