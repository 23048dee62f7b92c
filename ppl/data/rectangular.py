"""WinBUGS's rectangular form: headers such as `x[] Y[,1] Y[,2]`, rows of values, then END."""

from __future__ import annotations

import math
import re

import numpy as np

from ppl.data.dataset import DataEntry, Dataset
from ppl.data.python_values import MAX_DIMENSIONS
from ppl.data.supplied import Supplied
from ppl.errors import DataError

_HEADER = re.compile(r"([\w.]+)\[\s*((?:,\s*\d{1,9}\s*)*)\]")


def read_rectangular(text: str, origin: str) -> Dataset:
    numbered = enumerate((line.partition("#")[0].strip() for line in text.splitlines()), 1)
    lines = [(number, line) for number, line in numbered if line]
    headers: list[tuple[str, str]] = []
    while lines and "[" in lines[0][1]:
        number, line = lines.pop(0)
        if stray := _HEADER.sub("", line).strip():
            raise DataError(
                f"{origin}, row {number}: `{stray}` is not a column header",
                hint="headers look like x[] or Y[,1]",
            )
        headers += _HEADER.findall(line)
    words = [word for _, line in lines for word in line.split()]
    rows = np.array([number for number, line in lines for _ in line.split()], np.int64)
    end = words.index("END") if "END" in words else len(words)
    if end + 1 < len(words):
        raise DataError(
            f"{origin}, row {rows[end + 1]} comes after END",
            hint="put each table in a file of its own, and pass them all",
        )
    _check_rows(rows[:end], len(headers), origin)
    body = np.array(words[:end], object).reshape(-1, len(headers))
    columns: dict[str, list[tuple[tuple[int, ...], int]]] = {}
    for j, (name, subscripts) in enumerate(headers):
        columns.setdefault(name, []).append((tuple(map(int, subscripts.split(",")[1:])), j))
    starts = rows[: end : len(headers)]
    arrays = [
        Supplied(name, origin, _array(name, sorted(parts), body, origin), rows=starts)
        for name, parts in columns.items()
    ]
    return Dataset(tuple(DataEntry(array.name, array) for array in arrays), winbugs=True)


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


def _array(
    name: str, parts: list[tuple[tuple[int, ...], int]], body: np.ndarray, origin: str
) -> np.ndarray:
    indices, positions = zip(*parts)
    shape = indices[-1]
    complete = len(shape) < MAX_DIMENSIONS and math.prod(shape) == len(indices)
    if not complete or list(indices) != [tuple(i + 1 for i in x) for x in np.ndindex(shape)]:
        raise DataError(
            f"{origin}: the columns of `{name}` do not fill an array",
            hint=f"give each of {name}[,1], {name}[,2], ... once, with none left out",
        )
    return body[:, list(positions)].reshape(len(body), *shape)
