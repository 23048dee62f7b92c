"""One supplied variable, which becomes numbers or labels only when the model asks."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ppl.data.cells import (
    BOOLEANS,
    NotNumeric,
    as_text,
    is_number,
    lookalikes,
    read_labels,
    read_numbers,
)
from ppl.errors import DataError

LONGEST_QUOTE = 60
MOST_WARNINGS = 5


@dataclass(frozen=True, eq=False)
class Supplied:
    """An array as the user gave it, and where it came from."""

    name: str
    origin: str
    cells: np.ndarray = field(repr=False)  # booleans, numbers (NaN if missing), or str objects
    from_table: bool = False
    column_labels: tuple[str, ...] | None = None
    padding: np.ndarray | None = field(default=None, repr=False)  # cells added to ragged lists
    rows: np.ndarray | None = field(default=None, repr=False)  # each row's number in its file
    decimal_mark: str | None = "."  # the file's; None if it leaves that open
    coded: tuple[np.ndarray, tuple[str, ...]] | None = field(default=None, repr=False)  # by `take`

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    @property
    def is_text(self) -> bool:
        """Whether it holds text that is neither numbers nor booleans."""
        return isinstance(self._reading, NotNumeric) and not self._reading.ambiguous

    @cached_property
    def is_boolean(self) -> bool:
        if self.cells.dtype != object:
            return self.cells.dtype == bool
        if isinstance(self._reading, NotNumeric):
            return False
        present = self.cells[~np.isnan(self._reading)]
        return present.size > 0 and all(text.strip().lower() in BOOLEANS for text in present)

    def numbers(self) -> np.ndarray:
        """A fresh float array, with NaN for missing cells and 1 and 0 for booleans."""
        if isinstance(self._reading, NotNumeric):
            raise self._explain(self._reading)
        return self._reading.copy()

    def labels(self) -> tuple[np.ndarray, tuple[str, ...]]:
        """Codes from 0 (-1 for a missing cell), and the sorted distinct values they stand for."""
        return self.coded or self._own_labels

    @cached_property
    def _own_labels(self) -> tuple[np.ndarray, tuple[str, ...]]:
        if self.cells.dtype == object:
            codes, labels = read_labels(self.cells.ravel().tolist())
            return codes.reshape(self.shape), labels
        flat = self.cells.ravel()
        present = ~np.isnan(flat)
        codes = np.full(flat.size, -1, np.int64)
        distinct, codes[present] = np.unique(flat[present], return_inverse=True)
        return codes.reshape(self.shape), tuple(map(as_text, distinct))

    def label_warnings(self) -> list[str]:
        """One message for each set of labels that look like one label typed in several ways."""
        codes, labels = self.labels()

        def first_use(label: str) -> str:
            index = np.argwhere(codes == labels.index(label))[0]
            return f"`{label}` ({self.place(tuple(index))})"

        return [
            f"`{self.name}` has labels that look alike but count as different: "
            + ", ".join(map(first_use, group))
            for group in lookalikes(labels[k] for k in np.unique(codes[codes >= 0]))[:MOST_WARNINGS]
        ]

    def place(self, index: tuple[int, ...]) -> str:
        """Where the user finds the cell at this 0-based index."""
        if self.rows is None or not index:
            return self.origin
        return f"{self.origin}, row {self.rows[index[0]]}"

    def take(self, positions: np.ndarray, keep_labels: bool = False) -> Supplied:
        """These rows only; if asked, with the labels of all rows, so that none is renumbered."""
        return replace(
            self,
            cells=self.cells[positions],
            coded=(self.labels()[0][positions], self.labels()[1]) if keep_labels else None,
            padding=None if self.padding is None else self.padding[positions],
            rows=None if self.rows is None else self.rows[positions],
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
        if self.cells.dtype != object:
            return self.cells.astype(float, copy=False)
        try:
            return read_numbers(self.cells.ravel().tolist(), self.decimal_mark).reshape(self.shape)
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
