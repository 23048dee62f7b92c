"""WinBUGS's rectangular form: headers such as `x[] Y[,1] Y[,2]`, rows of values, then END."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np

from ppl.data.dataset import DataEntry, Dataset
from ppl.data.python_values import MAX_DIMENSIONS
from ppl.data.supplied import Supplied
from ppl.errors import DataError

_HEADER = re.compile(r"([\w.]+)\[\s*((?:,\s*\d{1,9}\s*)*)\]")


class _ArrayColumn(NamedTuple):
    subscripts: tuple[int, ...]  # (2, 1) for the header Y[,2,1]
    position: int  # among the file's columns


def read_rectangular(text: str, origin: str) -> Dataset:
    numbered = enumerate((line.partition("#")[0].strip() for line in text.splitlines()), 1)
    lines = [(number, line) for number, line in numbered if line]
    headers: list[tuple[str, str]] = []
    while lines and "[" in lines[0][1]:
        number, line = lines.pop(0)
        headers += _headers(line, f"{origin}, row {number}")

    words = [word for _, line in lines for word in line.split()]
    line_of_word = np.array([number for number, line in lines for _ in line.split()], np.int64)
    end = words.index("END") if "END" in words else len(words)
    if end + 1 < len(words):
        raise DataError(
            f"{origin}, row {line_of_word[end + 1]} comes after END",
            hint="put each table in a file of its own, and pass them all",
        )
    _check_rows(line_of_word[:end], len(headers), origin)
    body = np.array(words[:end], object).reshape(-1, len(headers))
    rows = line_of_word[: end : len(headers)]

    columns: dict[str, list[_ArrayColumn]] = {}
    for position, (name, written) in enumerate(headers):
        subscripts = tuple(map(int, written.split(",")[1:]))
        columns.setdefault(name, []).append(_ArrayColumn(subscripts, position))
    arrays = [
        Supplied(name, origin, _array(name, sorted(parts), body, origin), rows=rows)
        for name, parts in columns.items()
    ]
    return Dataset(tuple(DataEntry(array.name, array) for array in arrays), winbugs=True)


def _headers(line: str, place: str) -> list[tuple[str, str]]:
    """Each header's name, and what stands between its brackets."""
    stray = _HEADER.sub("", line).strip()
    if stray:
        message = f"{place}: `{stray}` is not a column header"
        raise DataError(message, hint="headers look like x[] or Y[,1]")
    return _HEADER.findall(line)


def _check_rows(rows: np.ndarray, width: int, origin: str) -> None:
    """A row may wrap over several lines, but must end where a line does."""
    if not width:
        raise DataError(f"{origin} has no column headers", hint="headers look like x[] or Y[,1]")
    for start in range(0, len(rows), width):
        last = start + width - 1
        if last >= len(rows) or (last + 1 < len(rows) and rows[last] == rows[last + 1]):
            raise DataError(
                f"{origin}, row {rows[start]} does not have a value for each of {width} columns",
                hint="write NA for a missing value",
            )


def _array(name: str, parts: list[_ArrayColumn], body: np.ndarray, origin: str) -> np.ndarray:
    indices, positions = zip(*parts)
    shape = indices[-1]
    complete = len(shape) < MAX_DIMENSIONS and math.prod(shape) == len(indices)
    if not complete or list(indices) != [tuple(i + 1 for i in x) for x in np.ndindex(shape)]:
        raise DataError(
            f"{origin}: the columns of `{name}` do not fill an array",
            hint=f"give each of {name}[,1], {name}[,2], ... once, with none left out",
        )
    return body[:, list(positions)].reshape(len(body), *shape)
