"""From a sheet of cells to named columns: find the header, and leave out what is not data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain

import numpy as np

from ppl.data.arrays import MOST_IMPLIED_CELLS
from ppl.data.cells import (
    BOOLEANS,
    MISSING,
    NotNumeric,
    decimal_marks,
    is_number,
    read_numbers,
    tidy,
)
from ppl.data.dataset import Dataset
from ppl.data.supplied import Supplied
from ppl.errors import DataError

TOP_ROWS = 60  # the separator and the header are sought among these
SAMPLED_CELLS = 5000
LAST_ROWS = 5  # notes and totals are sought among these

_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_SUMMARY = re.compile(r"(sum|summe|gesamt|mean|average|avg):?", re.IGNORECASE)


def find_header(top: Sequence[Sequence[str]], origin: str) -> int:
    """The position of the header among a sheet's first rows.

    It is the first row that holds anything, unless a later row of words is wider than all above
    it, which are then titles. The first column does not count, since row names have no header.
    """
    rows = {i: [cell.strip() for cell in row] for i, row in enumerate(top) if "".join(row).strip()}
    if not rows:
        raise DataError(f"{origin} is empty", hint="a table has a header row, then its data")
    last_numeric = max((i for i, row in rows.items() if any(map(_is_value, row))), default=-1)
    header, widest = min(rows), -1
    for i, row in rows.items():
        filled = [cell for cell in row if cell]
        width = len(filled) - bool(row[0])
        words = not any(_is_value(cell) or cell in MISSING for cell in filled)
        if widest <= 0:
            heads = words or (width > 1 and not _is_value(filled[0]) and header == i - 1)
        else:
            heads = words and i < last_numeric
        set_apart = words and i - 1 not in rows and i < last_numeric and _no_data(rows, header, i)
        if (heads and width > widest) or (set_apart and width == widest):
            header = i
        if not row[0].startswith("#") or row[0] == "#":
            widest = max(widest, width)
    if all(is_number(cell) or cell in MISSING for cell in rows[header]):
        raise DataError(
            f"{origin} has no header: row {header + 1} holds only numbers",
            hint="add a first row that names each column as the model does",
        )
    return header


def as_grid(rows: Sequence[Sequence[str]], width: int, origin: str) -> np.ndarray:
    """Rows of any lengths as an array at least `width` wide; short rows end in empty cells."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    width = max(width, lengths.max(initial=0))
    if len(rows) * width - lengths.sum() > MOST_IMPLIED_CELLS:
        raise DataError(f"{origin} is not a table: a few rows are far longer than the rest")
    grid = np.full((len(rows), width), "", object)
    grid[np.arange(width) < lengths[:, None]] = np.array(list(chain.from_iterable(rows)), object)
    return grid


def read_table(
    header: Sequence[str], body: np.ndarray, first_row: int, origin: str, mark: str | None = "."
) -> Dataset:
    """Name the body's columns. `mark` is the decimal mark to assume if no cell shows one."""
    names = [tidy(name) for name in header]
    names[0] = names[0].removeprefix("# ")
    one_column = bool(names[0]) and not any(names[1:])
    kept = _filled_rows(body)
    kept = _with_gaps(kept, origin) if one_column else _without_notes(body, kept)
    body, rows = (body if len(kept) == len(body) else body[kept]), kept + first_row
    shown = decimal_marks(body.flat[:SAMPLED_CELLS])
    mark = shown.pop() if len(shown) == 1 else mark
    _refuse_totals(body, rows, origin, mark)
    return Dataset.of_columns(
        [
            Supplied(name, origin, body[:, j], from_table=True, rows=rows, decimal_mark=mark)
            for j, name in enumerate(names)
            if name
        ]
    )


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell.lower() in BOOLEANS


def _no_data(rows: dict[int, list[str]], header: int, end: int) -> bool:
    """Whether the rows from `header` to `end` are a preamble and not a table of their own."""
    return not any(_is_value(x) for i, row in rows.items() if header < i < end for x in row)


def _filled_rows(body: np.ndarray) -> np.ndarray:
    blank = np.arange(len(body))
    for column in body.T:
        cells = column if len(blank) == len(body) else column[blank]
        blank = blank[~np.fromiter(map(str.strip, cells), bool, len(blank))]
    return np.delete(np.arange(len(body)), blank)


def _with_gaps(filled: np.ndarray, origin: str) -> np.ndarray:
    """In a table of one column, a blank line before the last value is a missing value."""
    if len(filled) > 2 and np.array_equal(filled, 2 * np.arange(len(filled)) + 1):
        raise DataError(
            f"every second line of {origin} is blank, which may be spacing or missing values",
            hint="delete the blank lines, or write NA on them",
        )
    return np.arange(filled[-1] + 1 if len(filled) else 0)


def _without_notes(body: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Notes under a table stand after a blank row, as phrases in the first column only."""
    for start in range(len(kept) - 1, max(0, len(kept) - 1 - LAST_ROWS), -1):
        first, *rest = body[kept[start]]
        if "".join(rest).strip() or " " not in first.strip() or is_number(first):
            break
        if kept[start] - kept[start - 1] > 1:
            return kept[:start]
    return kept


def _refuse_totals(body: np.ndarray, rows: np.ndarray, origin: str, mark: str | None) -> None:
    """A row of totals would pass for one more observation."""
    for i in range(max(1, len(body) - LAST_ROWS), len(body)):
        j, word = next(((j, x.strip()) for j, x in enumerate(body[i]) if x.strip()), (0, ""))
        named = _TOTAL.fullmatch(word) or (_SUMMARY.fullmatch(word) and _sums_up(body, i, mark))
        if named and np.count_nonzero(body[:, j] == body[i, j]) == 1:
            raise DataError(
                f"{origin}, row {rows[i]} is headed `{word}`, so it looks like a summary",
                hint="delete that row; if it is an observation, give it another label",
            )


def _sums_up(body: np.ndarray, row: int, mark: str | None) -> bool:
    """Whether some cell of this row is the sum or the mean of those above it."""
    for column in body[: row + 1].T:
        try:
            values = read_numbers(column.tolist(), mark)
        except NotNumeric:
            continue
        above = values[:-1][np.isfinite(values[:-1])]
        with np.errstate(all="ignore"):
            if above.size > 1 and np.isclose([above.sum(), above.mean()], values[-1], 0.01).any():
                return True
    return False
