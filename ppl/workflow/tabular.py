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
from ppl.results.summary import notebook_html, titled
from ppl.results.text_table import TextTable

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

    def _text_table(self) -> TextTable:
        header, rows = self.shown()
        return TextTable(header, rows, self.key_columns)

    def __repr__(self) -> str:
        lines = (printable(line) for text in self.warnings for line in titled(text).split("\n"))
        sections = [printable(self.heading), self._text_table().text(), "\n".join(lines)]
        return "\n\n".join(filter(None, sections))

    def _repr_html_(self) -> str:
        warnings = "".join(f"<pre>{escape(titled(text))}</pre>" for text in self.warnings)
        return notebook_html(self.heading, self._text_table().html() + warnings)
