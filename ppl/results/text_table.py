"""A table of text, laid out for a terminal or for a web page."""

from __future__ import annotations

import functools
import itertools
import textwrap
import unicodedata
from collections.abc import Collection, Sequence
from html import escape

from ppl.data.element_names import printable
from ppl.quick_dataclass import dataclass

WIDTH = 100  # of the page, in a terminal's columns
GAP = "  "
LEFT_STYLE = ' style="text-align:left"'
BARS_STYLE = ' style="text-align:left;white-space:pre;font-family:monospace;color:#3b75af"'


@dataclass(frozen=True)
class TextTable:
    """The first `key_columns` name a row, and are set flush left. Figures are set flush right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    key_columns: int = 1
    remarks: Sequence[str] = ()  # free text for each row, or for none
    bar_columns: Collection[str] = ()  # the titles of those that hold block characters
    max_name_width: int | None = None  # a longer first cell gets a line to itself

    @functools.cached_property
    def widths(self) -> list[int]:
        columns = zip(self.header, *self.rows)
        widths = [max(terminal_width(printable(cell)) for cell in column) for column in columns]
        if self.max_name_width is not None:
            widths[0] = min(widths[0], self.max_name_width)
        return widths

    @property
    def excess_width(self) -> int:
        """By how much the columns, side by side, are wider than the page."""
        return max(0, sum(self.widths) + len(GAP) * (len(self.widths) - 1) - WIDTH)

    def text(self) -> str:
        """Columns that do not fit the page go on below, under the same keys."""
        first, *later = self._column_groups()
        parts = [self._lines(first, self.remarks), *(self._lines(group, ()) for group in later)]
        return "\n\n".join("\n".join(line.rstrip() for line in lines) for lines in parts)

    def _column_groups(self) -> list[list[int]]:
        keys = list(range(self.key_columns))
        groups = [list(keys)]
        for column in range(self.key_columns, len(self.header)):
            width = sum(self.widths[k] + len(GAP) for k in groups[-1]) + self.widths[column]
            if width > WIDTH and groups[-1] != keys:
                groups.append(list(keys))
            groups[-1].append(column)
        return groups

    def _lines(self, columns: list[int], remarks: Sequence[str]) -> list[str]:
        lines = self._row_lines(self.header, "", columns) if any(self.header) else []
        for row, remark in itertools.zip_longest(self.rows, remarks, fillvalue=""):
            lines += self._row_lines(row, printable(remark), columns)
        return lines

    def _row_lines(self, row: Sequence[str], remark: str, columns: list[int]) -> list[str]:
        cells = [self._padded(printable(row[column]), column) for column in columns]
        name_lines = []
        if terminal_width(cells[0]) > self.widths[0]:
            name_lines = wrap(cells[0])
            cells[0] = " " * self.widths[0]
        keys = GAP.join(cells[: self.key_columns]) + GAP
        return name_lines + _with_remark(keys, cells[self.key_columns :], remark)

    def _padded(self, cell: str, column: int) -> str:
        is_left = column < self.key_columns or self.header[column] in self.bar_columns
        return pad(cell, self.widths[column], is_left)

    def html(self) -> str:
        titles = [self._html_cell("th", title, k) for k, title in enumerate(self.header)]
        if any(self.remarks):
            titles.append("<th></th>")
        lines = [f"<table><thead><tr>{''.join(titles)}</tr></thead><tbody>"]
        for row, remark in itertools.zip_longest(self.rows, self.remarks, fillvalue=""):
            cells = [
                self._html_cell("th" if column < self.key_columns else "td", text, column)
                for column, text in enumerate(row)
            ]
            if any(self.remarks):
                cells.append(f"<td{LEFT_STYLE}>{escape(remark)}</td>")
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return "\n".join([*lines, "</tbody></table>"])

    def _html_cell(self, tag: str, text: str, column: int) -> str:
        is_bars = self.header[column] in self.bar_columns
        style = ""
        if is_bars and tag == "td":
            style = BARS_STYLE
        elif is_bars or (column < self.key_columns and text):
            style = LEFT_STYLE
        return f"<{tag}{style}>{escape(text)}</{tag}>"


def _with_remark(keys: str, cells: list[str], remark: str) -> list[str]:
    """A remark takes the row's empty leading cells if it fits, else its end, else new lines."""
    figures = GAP.join(cells).rstrip()
    if not remark:
        return [keys + figures]
    indent = " " * terminal_width(keys)
    wrapped = wrap(remark, indent, indent) or [""]
    if not figures:
        return [keys + wrapped[0].lstrip(), *wrapped[1:]]
    vacant_width = len(GAP.join(itertools.takewhile(str.isspace, cells)))
    if terminal_width(remark) <= vacant_width:
        return [keys + pad(remark, vacant_width, left=True) + figures[vacant_width:]]
    one_line = keys + GAP.join([*cells, remark])
    if terminal_width(one_line) <= WIDTH:
        return [one_line]
    return [keys + figures, *wrapped]


def wrap(text: str, first_indent: str = "", later_indent: str = "  ") -> list[str]:
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=first_indent,
        subsequent_indent=later_indent,
        break_on_hyphens=False,
    )


def terminal_width(text: str) -> int:
    """The columns of a terminal that the text takes."""
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    combining = sum(bool(unicodedata.combining(c)) for c in text)
    return len(text) + wide - combining


def pad(text: str, width: int, left: bool) -> str:
    fill = " " * (width - terminal_width(text))
    return text + fill if left else fill + text
