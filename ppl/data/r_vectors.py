"""The few R functions that a dump may use to build vectors and arrays, and their checks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ppl.data.cell_text import MAX_EXACT_INTEGER
from ppl.data.python_values import MAX_DIMENSIONS, MAX_IMPLIED_CELLS
from ppl.data.supplied import Supplied

Fields = list[tuple[str, Any]]  # an R list, or a call's arguments; "" where there is no name

PARAMETERS = {
    "as.integer": ("x",),
    "as.numeric": ("x",),
    "as.double": ("x",),
    "integer": ("length",),
    "numeric": ("length",),
    "double": ("length",),
    "rep": ("x", "times"),
    "matrix": ("data", "nrow", "ncol", "byrow", "dimnames"),
    "array": ("data", "dim", "dimnames"),
}
PLAIN_VALUES = "a data file holds plain values; compute them in R and write them with dump()"


class InvalidRValue(Exception):
    """A fault in the value being read, and perhaps a hint. The caller adds the place."""


def parse_numbers(text: str) -> np.ndarray:
    cells = text.replace("L", "").replace("NA", "nan").split(",") if text.strip() else []
    values = np.empty(len(cells))
    for i, cell in enumerate(cells):
        try:
            values[i] = float(cell)
        except ValueError:
            written = f"`{' '.join(cell.split())}`" if cell.strip() else "empty"
            hint = "put one comma between values, and write NA for a missing one"
            raise InvalidRValue(
                f"value {i + 1} is {written}, which is not a number", hint
            ) from None
    return values


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, Supplied):
        return value.cells
    if not isinstance(value, np.ndarray):
        raise InvalidRValue("a vector is needed here, such as c(1, 2)")
    return value


def as_numeric(value: Any) -> np.ndarray:
    if as_array(value).dtype == object:
        raise InvalidRValue("numbers are needed here, not text")
    return np.asarray(as_array(value), float)


def as_integer(value: Any) -> int:
    numbers = as_numeric(value)
    if (
        numbers.size != 1
        or not numbers.item().is_integer()
        or abs(numbers.item()) > MAX_EXACT_INTEGER
    ):
        raise InvalidRValue("one whole number is needed here")
    return int(numbers.item())


def _checked_size(count: int) -> int:
    if not 0 <= count <= MAX_IMPLIED_CELLS:
        raise InvalidRValue(f"a size must be from 0 to {MAX_IMPLIED_CELLS}, not {count}")
    return count


def as_shape(dimensions: Any) -> tuple[int, ...]:
    sizes = as_numeric(dimensions).ravel()
    if not 1 <= len(sizes) <= MAX_DIMENSIONS:
        raise InvalidRValue(f"an array has from 1 to {MAX_DIMENSIONS} dimensions")
    shape = tuple(_checked_size(as_integer(np.array(size))) for size in sizes)
    _checked_size(math.prod(max(size, 1) for size in shape))
    return shape


def colon_range(first: int, last: int) -> np.ndarray:
    return first + np.arange(_checked_size(abs(last - first) + 1)) * (1 if last >= first else -1)


def concatenate(parts: list[np.ndarray]) -> np.ndarray:
    if any(part.dtype in (bool, object) for part in parts):  # NA must not turn TRUE into 1
        return np.array([None if x != x else x for part in parts for x in part.tolist()], object)
    return np.concatenate(parts) if parts else np.zeros(0)


def factor_cells(codes: np.ndarray, levels: list[str]) -> np.ndarray:
    codes = as_numeric(codes).ravel()
    if not np.isin(codes[~np.isnan(codes)], np.arange(1, len(levels) + 1)).all():
        raise InvalidRValue("this factor has a code that is not one of its levels")
    return np.array(["", *levels], object)[np.nan_to_num(codes).astype(int)]


def reshape(values: np.ndarray, shape: tuple[int, ...], by_rows: bool) -> np.ndarray:
    if values.size != math.prod(shape):
        size = " by ".join(map(str, shape))
        raise InvalidRValue(
            f"an array of {size} needs {math.prod(shape)} values, not {values.size}"
        )
    return values.ravel("F").reshape(shape, order="C" if by_rows else "F")


def match_arguments(function: str, arguments: Fields) -> dict[str, Any]:
    """Match arguments to parameters as R does: by name first, then by position."""
    parameters = PARAMETERS[function]
    bound = {name: value for name, value in arguments if name}
    free = [name for name in parameters if name not in bound]
    bound.update(zip(free, (value for name, value in arguments if not name)))
    if len(bound) < len(arguments) or not bound.keys() <= {*parameters}:
        raise InvalidRValue(f"`{function}` is read with {', '.join(parameters)} only", PLAIN_VALUES)
    return bound


def _matrix_shape(count: int, given: dict[str, Any]) -> tuple[int, ...]:
    """What matrix() is not told follows from the number of values."""
    rows = as_integer(given["nrow"]) if "nrow" in given else None
    columns = as_integer(given["ncol"]) if "ncol" in given else None
    if rows is None:
        rows = count // (columns or 1)
    if columns is None:
        columns = count // (rows or 1)
    return as_shape(np.array([rows, columns]))


def call_function(function: str, given: dict[str, Any]) -> np.ndarray:
    if function == "as.integer":
        return np.asarray(np.trunc(as_numeric(given.get("x"))))
    if function.startswith("as."):
        return as_numeric(given.get("x"))
    if "length" in PARAMETERS[function]:
        return np.zeros(_checked_size(as_integer(given.get("length", np.array(0)))))
    if function == "rep":
        values = as_array(given.get("x")).ravel("F")
        times = _checked_size(as_integer(given.get("times")))
        _checked_size(values.size * times)
        return np.tile(values, times)
    values = as_array(given.get("data"))
    shape = as_shape(given.get("dim")) if function == "array" else _matrix_shape(values.size, given)
    if values.size == 1:
        values = np.tile(values.ravel(), math.prod(shape))
    return reshape(values, shape, by_rows="byrow" in given and bool(as_integer(given["byrow"])))
