"""One supplied variable, which becomes numbers or labels only when the model asks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

from ppl.data.cell_text import (
    BOOLEANS,
    MISSING,
    NotNumeric,
    as_text,
    days,
    is_number,
    looks_like_date,
    read_numbers,
)
from ppl.data.labels import Labels, read_labels
from ppl.data.packed import Packed
from ppl.errors import DataError

LONGEST_QUOTE = 60
MAX_WARNINGS = 5


class IndexKind(Enum):
    """What the names along an axis are worth."""

    LABELS = auto()
    UNNAMED = auto()  # whole numbers from pandas: labels, or row numbers that sorting left
    DEFAULT = auto()  # the 0, 1, 2 of pandas, which are no labels


@dataclass(frozen=True, eq=False, repr=False)
class Supplied:
    """An array as the user gave it, and where it came from."""

    name: str
    origin: str
    stored: np.ndarray | Packed  # booleans, numbers (NaN if missing), or text
    from_table: bool = False
    table: tuple[Supplied, ...] = ()  # all the columns of its table
    names: tuple[Supplied | None, ...] = ()  # along each axis, such as a Series' index
    levels: Labels | None = None  # its labels, if those are not just the ones in its cells
    values: np.ndarray | None = None  # the numbers behind its labels, as in Stata and SPSS
    padding: np.ndarray | None = None  # cells added to ragged lists
    rows: np.ndarray | None = None  # each row's number in its file
    files: np.ndarray | None = None  # each row's file, in a folder
    decimal_mark: str | None = "."  # the file's; None if it leaves that open
    whole: Supplied | None = None  # as it was before rows were chosen, if a join needs that
    kept: np.ndarray | None = None  # the rows of `whole` that were chosen
    index: IndexKind = IndexKind.LABELS  # if it is the names along another's axis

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

    def numbers(self) -> np.ndarray:
        """A fresh float array, with NaN for missing cells and 1 and 0 for booleans."""
        if isinstance(self._reading, NotNumeric):
            raise self._explain(self._reading)
        return self._reading.copy()

    def labels(self) -> tuple[np.ndarray, Labels]:
        """Codes from 0 (-1 for a missing cell), and the labels that they stand for."""
        return self._labels

    @cached_property
    def _labels(self) -> tuple[np.ndarray, Labels]:
        flat, origin = self.cells.ravel(), f"`{self.name}` in {self.origin}"
        if flat.dtype == object:
            codes, labels = read_labels(flat.tolist(), origin, self.levels)
            return codes.reshape(self.shape), labels
        distinct, places = np.unique(flat, return_inverse=True)
        codes, labels = read_labels(list(map(as_text, distinct)), origin, self.levels)
        return codes[places].reshape(self.shape), labels

    def numbers_among(self, labels: Labels) -> np.ndarray:
        """What each cell stands for among these labels, or 0 if it is none of them."""
        codes, own = self.labels()
        numbers = np.array(np.append(labels.numbers(own), 0)[codes])
        for word in filter(labels.number, MISSING):  # as under `enum H = {null, alternative}`
            numbers[self.cells == word] = labels.number(word)
        return numbers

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
        codes, labels = self.labels()
        uses = np.argwhere(codes == (labels.number(label) or np.nan) - 1)
        return self.place(tuple(map(int, uses[0]))) if len(uses) else None

    def take(self, rows: np.ndarray, keep_labels: bool = False, joined: bool = False) -> Supplied:
        """These rows only. If asked, it keeps the labels of all rows, or what a join needs."""
        part = self.arranged(0, rows)
        if keep_labels:
            part = replace(part, levels=self.labels()[1])
        if joined:
            kept = rows if self.kept is None else self.kept[rows]
            part = replace(part, whole=self.whole or self, kept=kept)
        return part

    def arranged(self, axis: int, positions: np.ndarray) -> Supplied:
        """These positions along an axis, apart from any table."""
        index: Any = (*[slice(None)] * axis, positions)
        names = [
            own.arranged(0, positions) if own is not None and number == axis else own
            for number, own in enumerate(self.names)
        ]
        return replace(
            self,
            stored=self.cells[index] if axis else self.stored[positions],
            names=tuple(names),
            values=None if self.values is None else self.values[index],
            padding=None if self.padding is None else self.padding[index],
            rows=self.rows if self.rows is None or axis else self.rows[positions],
            files=self.files if self.files is None or axis else self.files[positions],
            table=(),
            whole=None,
            kept=None,
        )

    def agrees_with(self, other: Supplied) -> bool:
        if self.shape != other.shape or self.column_labels != other.column_labels:
            return False
        if isinstance(self._reading, NotNumeric) or isinstance(other._reading, NotNumeric):
            (codes, labels), (other_codes, other_labels) = self.labels(), other.labels()
            return labels == other_labels and np.array_equal(codes, other_codes)
        return np.array_equal(self._reading, other._reading, equal_nan=True)

    @cached_property
    def _reading(self) -> np.ndarray | NotNumeric:
        cells = self.cells if self.values is None else self.values
        if cells.dtype != object:
            return cells.astype(float, copy=False)
        try:
            return read_numbers(cells.ravel().tolist(), self.decimal_mark).reshape(self.shape)
        except NotNumeric as fault:
            return fault.with_traceback(None)

    def _explain(self, fault: NotNumeric) -> DataError:
        texts = self.cells.ravel().tolist()
        index = tuple(map(int, np.unravel_index(texts.index(fault.text), self.shape)))
        subscripts = [str(i + 1) for i in index]
        if self.column_labels:
            subscripts[1] = self.column_labels[index[1]]
        element = f"{self.name}[{','.join(subscripts)}]" if index else self.name
        text = " ".join(fault.text.split())
        text = text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "..."
        found = f"{element} is `{text}` ({self.place(index)})"
        if fault.ambiguous:
            whole = text.replace(",", "").replace(".", "")
            return DataError(
                f"{found}, which is ambiguous: its mark may be decimal or may group thousands",
                hint=f"write {whole} with no separator, or {text}0 if it is a decimal",
            )
        if days(text) is not None:
            hint = "a column holds numbers or dates; a spreadsheet may have made a date of this"
            return DataError(f"{found}, which is a date among numbers", hint=hint)
        if looks_like_date(text) or any(days(x) is not None for x in texts[:1000]):
            hint = "write dates as year-month-day, such as 2024-03-31; they then count days"
            return DataError(f"{found}, which is not a number or an ISO date", hint=hint)
        if any(map(is_number, texts[:1000])) or is_number(text.strip("%$€£¥ ")):
            hint = "write a plain number such as -1.5, with no unit; a missing value is empty or NA"
            if self.rows is not None and index[0] == 0:
                hint += "; if this row gives the units, delete it"
        else:
            size = f"[{', '.join('NMKL'[: len(index)])}]" if index else ""
            hint = f"if these are labels, declare `data {self.name}{size}: {self._enum_name()}`"
        return DataError(f"{found}, which is not a number", hint=hint)

    def _enum_name(self) -> str:
        name = self.name.title().replace("_", "")
        return name if name != self.name else f"{name}Label"
