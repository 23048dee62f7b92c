"""Excel workbooks: each visible sheet is a table."""

from __future__ import annotations

import io
import warnings
from datetime import datetime, time
from typing import Any

from ppl.data.cells import as_text
from ppl.data.dataset import Dataset
from ppl.data.table import TOP_ROWS, as_grid, find_header, read_table
from ppl.errors import DataError

Sheet = list[tuple[Any, ...]]


def read_workbook(raw: bytes, origin: str) -> Dataset:
    sheets = _sheets(raw, origin, formulas=False)
    if any(None in row for sheet in sheets.values() for row in sheet):
        _show_unevaluated(sheets, _sheets(raw, origin, formulas=True))
    tables, faults = [], []
    for title, sheet in sheets.items():
        rows = [[_text(value) for value in row] for row in sheet]
        name = origin if len(sheets) == 1 else f"{origin}, sheet {title}"
        try:
            position = find_header(rows[:TOP_ROWS], name)
        except DataError as fault:  # a blank or scratch sheet does not spoil the others
            faults.append(fault)
            continue
        body = as_grid(rows[position + 1 :], len(rows[position]), name)
        tables.append(read_table(rows[position], body, position + 2, name))
    if not tables:
        raise faults[0] if faults else DataError(f"{origin} has no visible sheet")
    return Dataset.joining(tables)


def _sheets(raw: bytes, origin: str, formulas: bool) -> dict[str, Sheet]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and other parts not needed
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=not formulas)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in visible:
                sheet.reset_dimensions()  # some programs record a wrong size, which would cut rows
            return {sheet.title: list(sheet.iter_rows(values_only=True)) for sheet in visible}
    except Exception as fault:  # a damaged workbook raises whatever its ZIP or XML reader does
        raise DataError(
            f"{origin} cannot be read as an Excel workbook ({fault})",
            hint="save it again as .xlsx, with no password, or as .csv",
        ) from None


def _show_unevaluated(sheets: dict[str, Sheet], formulas: dict[str, Sheet]) -> None:
    """A formula saved with no result must not pass for a missing value, so its text is kept."""
    for title, sheet in sheets.items():
        for i, (values, written) in enumerate(zip(sheet, formulas[title])):
            sheet[i] = tuple(
                w if v is None and '""' not in str(w) else v for v, w in zip(values, written)
            )


def _text(value: Any) -> str:
    midnight = isinstance(value, datetime) and value.time() == time()
    return as_text(value.date() if midnight else value)
