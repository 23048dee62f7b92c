"""Which rows under a header are data, and which are blanks, notes or summaries."""

from __future__ import annotations

import re

import numpy as np

from ppl.data.cell_text import NotNumeric, is_value, read_numbers
from ppl.data.packed import Packed
from ppl.errors import DataError
from ppl.quick_dataclass import dataclass

LAST_ROWS = 5  # totals that no blank row sets apart are sought among these
TOTAL_TOLERANCE = 0.01  # relative; a sum or a mean is often typed rounded

_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_MEAN = re.compile(r"(sum|summe|gesamt|mean|average|avg):?", re.IGNORECASE)
_STATISTIC = re.compile(
    r"(m|mdn|median|mittelwert|s\.?d\.?|std?\.? ?(dev)?|se|sem|min|max|n|count):?", re.IGNORECASE
)


@dataclass(frozen=True)
class Body:
    """The rows under a header."""

    columns: list[Packed]
    filled: np.ndarray  # (row, column): whether the cell holds anything
    first_row: int  # as the spreadsheet numbers it
    origin: str
    mark: str | None

    def words(self, row: int) -> list[str]:
        """The cells of a row that hold anything."""
        return [self.columns[j].cell(row).strip() for j in np.flatnonzero(self.filled[row])]

    def first_word(self, row: int) -> str:
        return self.columns[int(self.filled[row].argmax())].cell(row).strip()

    def is_headed_once(self, row: int) -> bool:
        """Whether a row's first word is in no other row, as a label would likely be."""
        column = self.columns[int(self.filled[row].argmax())]
        return np.count_nonzero(column.unpack() == column.cell(row)) == 1


def data_rows(body: Body, one_column: bool) -> np.ndarray:
    """The positions of the rows that are observations."""
    rows = np.flatnonzero(body.filled.any(1))
    if not one_column:
        rows = _without_notes(body, rows)
    _refuse_totals(body, rows)
    return _with_gaps(rows, body.origin) if one_column else rows


def _with_gaps(filled: np.ndarray, origin: str) -> np.ndarray:
    """In a table of one column, a blank line before the last value is a missing value."""
    if len(filled) > 2 and np.array_equal(filled, 2 * np.arange(len(filled)) + 1):
        raise DataError(
            f"every second line of {origin} is blank, which may be spacing or missing values",
            hint="delete the blank lines, or write NA on them",
        )
    return np.arange(filled[-1] + 1 if len(filled) else 0)


def _without_notes(body: Body, rows: np.ndarray) -> np.ndarray:
    """Blank rows cut a table into blocks. One that lacks what all data above it have is no data."""
    if len(rows) < 2 or rows[-1] - rows[0] == len(rows) - 1:
        return rows
    first, *blocks = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    double_spaced = all(len(block) == 1 for block in (first, *blocks[:-1]))
    kept = [first]
    always_filled = body.filled[first].all(0)
    for block in blocks:
        partial = not body.filled[block][:, always_filled].all(1).any()
        one_cell_a_row = (body.filled[block].sum(1) == 1).all()
        if double_spaced:  # every row follows a blank one, so only a last phrase stands apart
            partial = False
            stands_apart = one_cell_a_row and block is blocks[-1]
        else:
            stands_apart = partial or one_cell_a_row
        if stands_apart and all(_is_note(body.words(row), partial) for row in block):
            continue
        if not double_spaced:
            _refuse_summary(body, block, partial)
        kept.append(block)
        always_filled &= body.filled[block].all(0)
    return np.concatenate(kept)


def _is_note(words: list[str], partial: bool) -> bool:
    if any(map(is_value, words)):
        return False
    return any(" " in word or word.endswith(":") for word in words) or (partial and len(words) == 1)


def _refuse_summary(body: Body, block: np.ndarray, partial: bool) -> None:
    row = int(block[0])
    if partial:
        raise DataError(
            f"{body.origin}, row {body.first_row + row} follows a blank row and fills only some "
            "columns, so it looks like a summary",
            hint="delete it; if it is an observation, delete the blank row above it",
        )
    word = body.first_word(row)
    named = any(kind.fullmatch(word) for kind in (_TOTAL, _MEAN, _STATISTIC))
    if named and body.is_headed_once(row):
        raise _summary(body, row)


def _refuse_totals(body: Body, rows: np.ndarray) -> None:
    """A row of totals would pass for one more observation."""
    start = max(1, len(rows) - LAST_ROWS)
    words = [body.first_word(row) for row in rows[start:]]
    for i, word in enumerate(words):
        before_sd = word == "M" and "SD" in words[i:]  # on its own, M is more often male
        is_mean = (_MEAN.fullmatch(word) or before_sd) and _sums_up(body, rows[: start + i + 1])
        if (_TOTAL.fullmatch(word) or is_mean) and body.is_headed_once(rows[start + i]):
            raise _summary(body, rows[start + i])


def _summary(body: Body, row: int) -> DataError:
    return DataError(
        f"{body.origin}, row {body.first_row + row} is headed `{body.first_word(row)}`, "
        "so it looks like a summary",
        hint="delete that row; if it is an observation, give it another label",
    )


def _sums_up(body: Body, rows: np.ndarray) -> bool:
    """Whether some cell of the last row is the sum or the mean of those above it."""
    for column in body.columns:
        try:
            values = read_numbers(column.unpack()[rows].tolist(), body.mark)
        except NotNumeric:
            continue
        above = values[:-1][np.isfinite(values[:-1])]
        if above.size < 2:
            continue
        with np.errstate(all="ignore"):
            if np.isclose([above.sum(), above.mean()], values[-1], TOTAL_TOLERANCE).any():
                return True
    return False
