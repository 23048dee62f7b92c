"""Tables in text: CSV, TSV and columns set apart by spaces."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import islice

import numpy as np

from ppl.data.cells import MISSING, is_number
from ppl.data.dataset import Dataset
from ppl.data.table import TOP_ROWS, as_grid, find_header, read_table
from ppl.errors import DataError

SEPARATORS = "\t;|,"  # of two that fit equally, the earlier is less likely to be part of a cell
NO_SEPARATOR = "\x1f"
SAMPLED_ROWS = 5000

_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)


def read_delimited(text: str, origin: str, spaces_separate: bool) -> Dataset:
    """Read a table, trying spaces as a last separator if `spaces_separate`."""
    lines = _lines(text)
    if lines and (declared := _DECLARED.fullmatch(lines[0])) and declared[1] != '"':
        separator, lines = declared[1], lines[1:]
    else:
        separator = _find_separator(lines[:TOP_ROWS], SEPARATORS + " " * spaces_separate)
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    top, ends = _top_rows(lines, separator, origin)
    position = find_header(top, origin)
    header, first_row = top[position], position + 2
    lines = lines[ends[position] :]

    # NumPy's parser is several times faster, but knows nothing of spaces before a quote.
    regular = separator != " " and ('"' not in text or f'{separator} "' not in text)
    body = _regular_body(lines, separator, len(header)) if regular else None
    if body is None:
        rows = _rows(lines, separator, origin, first_row)
        if _has_row_names(rows, len(header), separator):
            header = ["", *header]
        _check_lengths(rows, len(header), separator, origin, first_row)
        body = as_grid(rows, len(header), origin)
    # Semicolons are the custom where 1.234 is a thousand and more, so the point proves nothing.
    return read_table(header, body, first_row, origin, mark=None if separator == ";" else ".")


def _lines(text: str) -> list[str]:
    lines = text.split("\n")
    while lines and not lines[-1].strip(" \x1a"):
        lines.pop()
    if len(lines) > 1 and lines[0].startswith("```") and lines[-1].strip() == "```":
        return ["", *lines[1:-1]]
    return lines


def _find_separator(lines: list[str], candidates: str) -> str:
    """The candidate that splits most lines into the same number of cells."""
    lines = [line.strip(" ") for line in lines if line.strip()]
    lines = [line for line in lines if not line.startswith("# ")] or lines
    if lines and not any(separator in lines[0] for separator in SEPARATORS):
        cells = [line.strip() for line in lines[1:]]
        if " " in candidates and " " in lines[0] and len({len(x.split()) for x in lines}) == 1:
            return " "
        if all(is_number(cell) or cell in MISSING for cell in cells):
            return NO_SEPARATOR  # any commas are decimal commas
    unquoted = re.sub(r'"[^"]*"', "q", "\n".join(lines)).split("\n")
    best, most = NO_SEPARATOR, 0
    for separator in candidates:
        if separator == " ":
            widths = [len(line.split()) for line in unquoted] if not most else []
        else:
            widths = [line.count(separator) + 1 for line in unquoted]
        split = [width for width in widths if width > 1]
        if not split:
            continue
        start = widths.index(split[0])
        if start and (len(split) < 2 or 2 * len(split) <= len(widths) - start):
            continue
        agreeing = len(split) + max(Counter(split).values())
        if agreeing > most:
            best, most = separator, agreeing
    return best


def _top_rows(lines: list[str], separator: str, origin: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the number of lines up to the end of each."""
    reader = csv.reader(_ended(lines), delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in islice(reader, TOP_ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error as fault:
        raise _bad_quotes(origin, len(rows) + 1, fault) from None
    return rows, ends


def _ended(lines: list[str]) -> Iterable[str]:
    """With their ends, so that a quoted cell keeps its line breaks."""
    return (line + "\n" for line in lines)


def _regular_body(lines: list[str], separator: str, width: int) -> np.ndarray | None:
    """The cells, if each line is blank or one row of the header's width."""
    if not any(lines) or lines[-1].count('"') % 2:
        return None
    if "" in lines:
        lines = [line or '""' + separator * (width - 1) for line in lines]
    parse = partial(np.loadtxt, dtype=object, comments=None, delimiter=separator, quotechar='"')
    with suppress(ValueError):
        # Equal cells share one string in columns that repeat, which halves a long table's memory.
        sample = parse(lines[:SAMPLED_ROWS], ndmin=2)
        repeating = [j for j, cells in enumerate(sample.T) if len(set(cells)) < 0.9 * len(cells)]
        body = parse(lines, ndmin=2, converters={j: cache(str) for j in repeating})
        if body.shape == (len(lines), width):
            return body
    return None


def _rows(lines: list[str], separator: str, origin: str, first_row: int) -> list[tuple[str, ...]]:
    reader = csv.reader(_ended(lines), delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[tuple[str, ...]] = []
    try:
        rows.extend(map(tuple, reader))
    except csv.Error as fault:
        raise _bad_quotes(origin, first_row + len(rows), fault) from None
    return rows


def _bad_quotes(origin: str, row: int, fault: csv.Error) -> DataError:
    return DataError(
        f"{origin}, row {row} has a cell that does not end properly ({fault})",
        hint='close the quote just before the separator; a quote inside a cell is written ""',
    )


def _has_row_names(rows: list[tuple[str, ...]], width: int, separator: str) -> bool:
    """R's write.table starts each row with a distinct name, and gives that column no header."""
    rows = [row for row in rows if row]
    if not rows or any(len(row) != width + 1 or not row[-1].strip() for row in rows):
        return False
    names = [row[0] for row in rows]
    if separator == ",":  # the extra cell may come of a decimal comma
        return len(rows) > 2 and names == [str(i + 1) for i in range(len(rows))]
    return len(set(names)) == len(names) and (separator != " " or len(rows) > 1)


def _check_lengths(
    rows: list[tuple[str, ...]], width: int, separator: str, origin: str, first_row: int
) -> None:
    """Refuse a row whose cells may have slipped into the wrong columns."""
    for number, row in enumerate(rows, first_row):
        if len(row) > width and "".join(row[width:]).strip():
            hint = "quote any cell that holds the separator, and name every column"
            if separator == ",":
                hint += "; numbers with decimal commas need `;` between them"
        elif separator == " " and 0 < len(row) < width:
            hint = "where spaces separate the columns, write NA for a missing value"
        else:
            continue
        raise DataError(
            f"{origin}, row {number} has {len(row)} cells, but the header has {width}", hint=hint
        )
