"""Tables in text: CSV, TSV and columns set apart by spaces."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from itertools import islice, tee

import numpy as np

from ppl.data.cell_text import MISSING, is_number
from ppl.data.columns import TOP_ROWS, as_grid, find_header, read_table
from ppl.data.dataset import Dataset
from ppl.data.labels import Labels
from ppl.errors import DataError

SEPARATORS = "\t;|,"  # of two that fit equally, the earlier is less likely to be part of a cell
NO_SEPARATOR = "\x1f"
MAX_CELL_LENGTH = 2**31 - 1  # the library's limit is less than a recording in an unused column
MIN_ROW_NUMBERS = 3  # with fewer, 1 and 2 could as well be the units of decimal commas
BLOCK_CELLS = 100_000  # are held as Python strings at once

_LONE_EMPTY_CELL = '""'  # how pandas and Excel tell a missing value from a blank line
_MISSING_CELL = "#N/A"
_BLANK = " \n\x1a"  # DOS ends a file with the last
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def read_delimited(text: Iterable[str], origin: str, spaces_separate: bool) -> Dataset:
    """Read a table from pieces of whole lines. If `spaces_separate`, those are a last resort."""
    csv.field_size_limit(MAX_CELL_LENGTH)
    (pieces,) = tee(_trimmed(text), 1)  # a copy looks ahead; what the last pass has read is freed
    top = [line.rstrip("\n") for line in islice(_lines(copy(pieces)), TOP_ROWS + 1)]
    declared = _DECLARED.fullmatch(top[0]) if top else None
    if declared and declared[1] != '"':
        separator = declared[1]
        skipped = 1
    else:
        separator = _find_separator(top[:TOP_ROWS], spaces_separate)
        skipped = 0

    def lines(start: int, last_pass: bool = False) -> Iterator[str]:
        source = pieces if last_pass else copy(pieces)
        remaining = islice(_lines(source), skipped + start, None)
        if separator == " ":
            return (line.replace("\t", " ").strip() + "\n" for line in remaining)
        return remaining

    rows, line_counts = _top_rows(lines(0), separator)
    position = find_header(rows, origin)
    header = rows[position]
    first_row = position + 2  # as a spreadsheet numbers the one under the header
    first_line = line_counts[position]

    def is_quoted() -> bool:
        return all(line.startswith('"') for line in lines(first_line - 1) if line.strip())

    preview = _rows(lines(first_line), separator, origin, first_row)
    if _has_row_names(preview, header, separator, is_quoted):
        header = ["", *header]
    del preview  # while it lives, so does all the text that it has not read
    body_lines = lines(first_line, last_pass=True)
    if len(header) == 1:
        body_lines = (_MISSING_CELL if x.strip() == _LONE_EMPTY_CELL else x for x in body_lines)
    body = _rows(body_lines, separator, origin, first_row)
    blocks = _blocks(body, len(header), separator, origin, first_row)
    # Semicolons are the custom where 1.234 is a thousand and more, so the point proves nothing.
    return read_table(header, blocks, first_row, origin, mark=None if separator == ";" else ".")


def _trimmed(pieces: Iterable[str]) -> Iterator[str]:
    """Without a blank end or a Markdown fence."""
    pieces = iter(pieces)
    held = next(pieces, "")
    fenced = held.startswith("```")
    if fenced:
        held = "\n" + held.partition("\n")[2]
    for piece in pieces:
        if piece.strip(_BLANK):
            yield held
            held = ""
        held += piece
    last = held.rstrip(_BLANK)
    yield last.removesuffix("```") if fenced else last


def _lines(pieces: Iterable[str]) -> Iterator[str]:
    """With their ends, so that a quoted cell keeps its line breaks."""
    return (line[0] for piece in pieces for line in _LINE.finditer(piece))


def _find_separator(lines: list[str], spaces_separate: bool) -> str:
    """The candidate that splits most lines into the same number of cells."""
    lines = [line.strip(" ") for line in lines if line.strip()]
    lines = [line for line in lines if not line.startswith("# ")] or lines
    if lines and not any(separator in lines[0] for separator in SEPARATORS):
        if spaces_separate and " " in lines[0] and len({len(x.split()) for x in lines}) == 1:
            return " "
        if all(is_number(cell) or cell in MISSING for cell in map(str.strip, lines[1:])):
            return NO_SEPARATOR  # any commas are decimal commas
    unquoted = re.sub(r'"[^"]*"', "q", "\n".join(lines)).split("\n")

    def score(separator: str) -> int:
        return _regularity([line.count(separator) + 1 for line in unquoted])

    best = max(SEPARATORS, key=score)
    if score(best):
        return best
    if spaces_separate and _regularity([len(line.split()) for line in unquoted]):
        return " "
    return NO_SEPARATOR


def _regularity(widths: list[int]) -> int:
    """The lines that a separator splits, plus those that it splits alike; 0 if it is none.

    One that the first line lacks must split two lines, and most of those from there on.
    """
    split = [width for width in widths if width > 1]
    if not split:
        return 0
    start = widths.index(split[0])
    if start and (len(split) < 2 or 2 * len(split) <= len(widths) - start):
        return 0
    return len(split) + max(Counter(split).values())


def _top_rows(lines: Iterable[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the number of lines up to the end of each."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    ends = []
    for row in islice(reader, TOP_ROWS):
        rows.append(row)
        ends.append(reader.line_num)
    return rows, ends


def _rows(
    lines: Iterable[str], separator: str, origin: str, first_row: int
) -> Iterator[tuple[str, ...]]:
    """A quote that runs over lines must end properly, or it would swallow rows unseen."""
    held: list[str] = []  # the lines of the row that is being read

    def noting() -> Iterator[str]:
        for line in lines:
            held.append(line)
            yield line

    parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    for number, row in enumerate(parse(noting()), first_row):
        if len(held) > 1 or held[0].count('"') % 2:
            try:
                list(parse(held, strict=True))
            except csv.Error as fault:
                raise DataError(
                    f"{origin}, row {number} has a cell that does not end properly ({fault})",
                    hint='close the quote just before the separator; within a cell, write it as ""',
                ) from None
        held.clear()
        yield tuple(row)


def _blocks(
    rows: Iterator[tuple[str, ...]], width: int, separator: str, origin: str, first_row: int
) -> Iterator[np.ndarray]:
    while block := list(islice(rows, max(1, BLOCK_CELLS // width))):
        if set(map(len, block)) == {width}:
            yield np.array(block, object)
        else:
            _check_lengths(block, width, separator, origin, first_row)
            yield as_grid([row[:width] for row in block], width, origin)
        first_row += len(block)


def _has_row_names(
    rows: Iterable[tuple[str, ...]], header: list[str], separator: str, quoted: Callable[[], bool]
) -> bool:
    """R's write.table starts each row with a distinct name, and gives that column no header."""
    names = []
    for row in filter(None, rows):
        if len(row) != len(header) + 1 or not row[-1].strip():
            return False
        names.append(row[0])
    if not names or len(set(names)) < len(names):
        return False
    if separator == "," and not quoted():  # the extra cell may come of a decimal comma
        return len(names) >= MIN_ROW_NUMBERS and tuple(names) == Labels.counting(len(names))
    return separator != " " or len(names) > 1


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
