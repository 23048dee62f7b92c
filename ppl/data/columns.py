"""From a sheet of cells to named columns."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import numpy as np

from ppl.data.cell_text import MISSING, is_number, is_value, tidy
from ppl.data.dataset import Dataset
from ppl.data.notes import Body, data_rows
from ppl.data.packed import CellBlock, Packed
from ppl.data.python_values import MAX_IMPLIED_CELLS
from ppl.data.supplied import Supplied
from ppl.errors import DataError

TOP_ROWS = 60  # the separator and the header are sought among these
MAX_UNCOMPRESSED_BYTES = 2**24  # of a table's text; below this, memory is not worth the time


def find_header(top: Sequence[Sequence[str]], origin: str) -> int:
    """The position of the header among a sheet's first rows.

    It is the first row that holds anything, unless a later row of words is wider than all above
    it, which are then titles. The first column does not count, since row names have no header.
    """
    rows = {i: [cell.strip() for cell in row] for i, row in enumerate(top) if "".join(row).strip()}
    if not rows:
        raise DataError(f"{origin} is empty", hint="a table has a header row, then its data")
    last_numeric = max((i for i, row in rows.items() if any(map(is_value, row))), default=-1)
    header = min(rows)
    widest = -1
    for i, row in rows.items():
        filled = [cell for cell in row if cell]
        width = sum(map(bool, row[1:]))
        is_words = not any(is_value(cell) or cell in MISSING for cell in filled)
        has_data_below = i < last_numeric
        if widest <= 0:  # under a title, a header may hold numbers, as in `country, 2020, 2021`
            is_wide_header = width > 1 and not is_value(filled[0]) and header == i - 1
            may_be_header = is_words or is_wide_header
        else:
            may_be_header = is_words and has_data_below
        is_set_apart = i - 1 not in rows and _is_preamble(rows, header, i)
        if may_be_header and width > widest:
            header = i
        if is_words and has_data_below and is_set_apart and width == widest:
            header = i
        is_comment = row[0].startswith("#") and row[0] != "#"
        if not is_comment:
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
    if len(rows) * width - lengths.sum() > MAX_IMPLIED_CELLS:
        raise DataError(f"{origin} is not a table: a few rows are far longer than the rest")
    grid = np.full((len(rows), width), "", object)
    grid[np.arange(width) < lengths[:, None]] = np.array(list(chain.from_iterable(rows)), object)
    return grid


def read_table(
    header: Sequence[str],
    blocks: Iterable[np.ndarray],
    first_row: int,
    origin: str,
    mark: str | None = ".",
    unmarked: Collection[int] = (),
) -> Dataset:
    """Name the columns of a body that comes in blocks of rows.

    `mark` is the decimal mark to assume in a column that shows none, except in the `unmarked` ones.
    """
    names = [tidy(name) for name in header]
    names[0] = names[0].removeprefix("# ")
    columns, filled = _packed(blocks, len(names))
    one_column = bool(names[0]) and not any(names[1:])
    kept = data_rows(Body(columns, filled, first_row, origin, mark), one_column)
    if len(kept) < len(filled):
        columns = [column[kept] for column in columns]
    rows = kept + first_row
    row_names = () if names[0] else (Supplied("", origin, columns[0], rows=rows),)
    return Dataset.of_columns(
        [
            Supplied(
                name,
                origin,
                cells,
                from_table=True,
                names=row_names,
                rows=rows,
                decimal_mark=None if j in unmarked else mark,
            )
            for j, (name, cells) in enumerate(zip(names, columns))
            if name
        ]
    )


def _packed(blocks: Iterable[np.ndarray], width: int) -> tuple[list[Packed], np.ndarray]:
    """The columns, and which of their cells hold anything."""
    columns: list[list[CellBlock]] = [[] for _ in range(width)]
    filled = [np.zeros((0, width), bool)]
    bytes_held = 0
    for block in blocks:
        filled.append(np.zeros((len(block), width), bool))
        for j, column in enumerate(columns):
            cells = block[:, j].tolist()
            column.append(CellBlock.of(cells, compress=bytes_held > MAX_UNCOMPRESSED_BYTES))
            bytes_held += len(column[-1].content)
            filled[-1][:, j] = np.fromiter(map(str.strip, cells), bool, len(cells))
    return list(map(Packed.of, columns)), np.concatenate(filled)


def _is_preamble(rows: dict[int, list[str]], header: int, end: int) -> bool:
    """Whether the rows from `header` to `end` are a preamble and not a table of their own."""
    return not any(is_value(x) for i, row in rows.items() if header < i < end for x in row)
