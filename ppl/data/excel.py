"""Excel workbooks: each visible sheet is a table."""

from __future__ import annotations

import io
import warnings
from dataclasses import field
from itertools import chain
from typing import Any

from ppl.data.cell_text import as_text, is_ambiguous
from ppl.data.columns import TOP_ROWS, as_grid, find_header, read_table
from ppl.data.dataset import Dataset
from ppl.errors import DataError, UsageError, suggestion
from ppl.quick_dataclass import dataclass

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm"}

Sheet = list[tuple[Any, ...]]


@dataclass
class Sheets:
    """The sheets that `--sheet` or `--predict-sheet` picks from the workbooks of one call."""

    wanted: list[str]
    seen: dict[str, list[str]] = field(default_factory=dict)  # the titles in each workbook

    def pick(self, titles: list[str], visible: list[str], origin: str) -> list[str]:
        """A workbook with one sheet has nothing to choose from, and is read as it is."""
        self.seen[origin] = titles
        picked = [title for title in titles if title in self.wanted]
        if self.wanted and not picked and len(visible) > 1:
            raise _no_sheet(self.wanted[0], [origin], visible)
        return picked or visible

    def require_all_found(self) -> None:
        titles = list(dict.fromkeys(chain.from_iterable(self.seen.values())))
        for name in self.wanted:
            if name not in titles:
                raise _no_sheet(name, list(self.seen), titles)


def _no_sheet(name: str, workbooks: list[str], titles: list[str]) -> UsageError:
    if not workbooks:
        return UsageError(f"there is no sheet `{name}`", hint="only .xlsx files have sheets")
    return UsageError(
        f"there is no sheet `{name}` in {' or '.join(workbooks)}",
        hint=suggestion(name, titles) or f"the sheets are {', '.join(titles)}",
    )


def read_workbook(raw: bytes, origin: str, choice: Sheets) -> Dataset:
    sheets = _sheets(raw, origin, choice, formulas=False)
    if any(None in row for sheet in sheets.values() for row in sheet):
        _show_unevaluated(sheets, _sheets(raw, origin, choice, formulas=True))
    tables = []
    faults = []
    for title, sheet in sheets.items():
        rows = [[as_text(value) for value in row] for row in sheet]
        name = origin if len(sheets) == 1 and not choice.wanted else f"{origin}, sheet {title}"
        try:
            position = find_header(rows[:TOP_ROWS], name)
        except DataError as fault:  # a blank or scratch sheet does not spoil the others
            faults.append(fault)
            continue
        body = as_grid(rows[position + 1 :], len(rows[position]), name)
        unmarked = _ambiguous_columns(sheet[position + 1 :])
        tables.append(read_table(rows[position], [body], position + 2, name, unmarked=unmarked))
    if not tables:
        raise faults[0] if faults else DataError(f"{origin} has no visible sheet")
    return Dataset.joining(tables)


def _ambiguous_columns(body: Sheet) -> set[int]:
    """A number is stored with no mark, but a cell of text such as 1.200 follows its writer's."""
    cells = ((j, value) for row in body for j, value in enumerate(row))
    return {j for j, value in cells if isinstance(value, str) and is_ambiguous(value)}


def _sheets(raw: bytes, origin: str, choice: Sheets, formulas: bool) -> dict[str, Sheet]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and other parts not needed
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=not formulas)
            titles = [sheet.title for sheet in book.worksheets]
            visible = [title for title in titles if book[title].sheet_state == "visible"]
            picked = [book[title] for title in choice.pick(titles, visible, origin)]
            for sheet in picked:
                sheet.reset_dimensions()  # some programs record a wrong size, which would cut rows
            return {sheet.title: list(sheet.iter_rows(values_only=True)) for sheet in picked}
    except UsageError:
        raise
    except Exception as fault:  # a damaged workbook raises whatever its ZIP or XML reader does
        raise DataError(
            f"{origin} cannot be read as an Excel workbook ({fault})",
            hint="save it again as .xlsx, with no password, or as .csv",
        ) from None


def _show_unevaluated(sheets: dict[str, Sheet], formulas: dict[str, Sheet]) -> None:
    """A formula saved with no result must not pass for a missing value, so its text is kept."""
    for title, sheet in sheets.items():
        for i, (values, written) in enumerate(zip(sheet, formulas[title])):
            sheet[i] = tuple(map(_result_or_formula, values, written))


def _result_or_formula(result: Any, formula: Any) -> Any:
    may_give_empty_text = '""' in str(formula)  # as IF(A1 > 0, A1, "") does
    return formula if result is None and not may_give_empty_text else result
