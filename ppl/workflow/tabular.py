"""What the results of several fits share: a table to print, display, save or hand to pandas."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from ppl.data.element_names import printable
from ppl.results.estimates import plain
from ppl.results.export import import_pandas
from ppl.results.files import PathLike, check_destination, write_csv, write_text
from ppl.results.summary import GAP, WIDTH, pad, terminal_width, titled

Grid = tuple[list[str], list[list[Any]]]  # a header, and rows


class Tabular(ABC):
    formats: Sequence[str] = (".csv", ".json")
    key_columns = 1  # those that name a row
    heading: str
    warnings: list[str]
    converged: bool

    @abstractmethod
    def table(self) -> Grid:
        """Every figure, as a file holds it."""

    @abstractmethod
    def shown(self) -> Grid:
        """The main figures, as text."""

    @abstractmethod
    def contents(self) -> dict[str, Any]:
        """The body of the JSON object."""

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return plain(self.contents() | {"converged": self.converged, "warnings": self.warnings})

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent, allow_nan=False)

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame."""
        header, rows = self.table()
        return import_pandas().DataFrame(rows, columns=header)

    def save(self, path: PathLike) -> Path:
        """Write .csv or .json, by the extension: the whole file, or nothing."""
        path = check_destination(path, self.formats)
        if path.suffix.lower() == ".csv":
            write_csv(path, *self.table())
        else:
            write_text(path, self.to_json() + "\n")
        return path

    def __repr__(self) -> str:
        header, rows = self.shown()
        columns = [[printable(cell) for cell in column] for column in zip(header, *rows)]
        widths = [max(map(terminal_width, column)) for column in columns]
        padded = [
            [pad(cell, widths[k], k < self.key_columns) for cell in column]
            for k, column in enumerate(columns)
        ]
        tables = []
        for block in self._column_blocks(widths):
            block_rows = zip(*(padded[k] for k in block))
            tables.append("\n".join(GAP.join(row).rstrip() for row in block_rows))
        lines = (printable(line) for text in self.warnings for line in titled(text).split("\n"))
        return "\n\n".join(filter(None, [printable(self.heading), *tables, "\n".join(lines)]))

    def _column_blocks(self, widths: Sequence[int]) -> list[list[int]]:
        """A table that is too wide goes on below, beside the same keys."""
        keys = list(range(self.key_columns))
        blocks = [list(keys)]
        for number in range(self.key_columns, len(widths)):
            width = sum(widths[k] + len(GAP) for k in (*blocks[-1], number))
            if width > WIDTH and blocks[-1] != keys:
                blocks.append(list(keys))
            blocks[-1].append(number)
        return blocks

    def _repr_html_(self) -> str:
        header, rows = self.shown()
        lines = [_html_row("th", header), *(_html_row("td", row) for row in rows)]
        warnings = "".join(f"<pre>{escape(titled(text))}</pre>" for text in self.warnings)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.heading)}</b></p>'
            f"<table>{''.join(lines)}</table>{warnings}</div>"
        )


def _html_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
