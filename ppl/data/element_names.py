"""The names of elements and of values, such as `A[1,2]`, `blicket[B]` and `rainy`."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from ppl.data import Labels
from ppl.variables import Axis, Variable

# Outside any brackets, in the name of an expression: the first element of a - b is (a - b)[1].
_OPERATOR = re.compile(r"(?:(?<=[\w)\]]) [-+*/^@<>=%!]+ |[+*^@<>])(?![^(\[]*[)\]])")


def index_names(axes: Sequence[Axis], offsets: np.ndarray) -> list[str]:
    """What stands between the brackets, for each row-major offset."""
    indices = np.unravel_index(np.asarray(offsets, np.intp), [axis.size for axis in axes])
    columns = [_position_names(axis, index) for axis, index in zip(axes, indices)]
    return list(map(",".join, zip(*columns)))


def _position_names(axis: Axis, positions: np.ndarray) -> Iterator[str]:
    if axis.labels:
        return map(axis.labels.__getitem__, positions.tolist())
    return map(str, (positions + 1).tolist())


def element_names(variable: Variable, rows: np.ndarray | slice = slice(None)) -> list[str]:
    """The names of the reported elements, or of some of them."""
    offsets = variable.elements[rows]
    if not variable.axes or not len(offsets):
        return [variable.name] * len(offsets)
    stem = f"({variable.name})" if _OPERATOR.search(variable.name) else variable.name
    return [f"{stem}[{index}]" for index in index_names(variable.axes, offsets)]


def offset_of(axes: Sequence[Axis], index: str) -> int | None:
    """The row-major offset that text such as `2, B` names, if it names one."""
    if not axes:
        return None
    first, *later = axes
    if not later:
        return _position(first, index)
    # A label may hold commas itself, so any comma may be the one that ends it.
    commas = [i for i, character in enumerate(index) if character == ","]
    for comma in commas:
        outer = _position(first, index[:comma])
        if outer is None:
            continue
        inner = offset_of(later, index[comma + 1 :])
        if inner is not None:
            return outer * math.prod(axis.size for axis in later) + inner
    return None


def _position(axis: Axis, text: str) -> int | None:
    """From 0, of a label with or without quotes, or of a number on an axis with no labels."""
    bare = text.strip()
    if axis.labels:
        spellings = (text, bare, bare.strip("\"'`"))
        numbers = map(Labels.of(axis.labels).number, spellings)
        return next((number - 1 for number in numbers if number), None)
    return int(bare) - 1 if bare.isdecimal() and 1 <= int(bare) <= axis.size else None


def possible_values(variable: Variable) -> range | None:
    """The values that probabilities are reported for."""
    if variable.values is not None:
        return variable.values
    if variable.kind == "boolean":
        return range(2)
    return range(1, len(variable.labels) + 1) if variable.labels else None


def value_name(variable: Variable, value: int) -> str:
    if variable.kind == "boolean":
        return "true" if value else "false"
    if variable.labels and 1 <= value <= len(variable.labels):
        return variable.labels[value - 1]
    return str(value)


def value_names(variable: Variable) -> list[str]:
    return [value_name(variable, value) for value in possible_values(variable) or ()]


def printable(text: str) -> str:
    """Control characters in a label must not reach a terminal or a picture."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)
