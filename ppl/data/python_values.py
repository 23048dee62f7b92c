"""Python values (numbers, nested lists, arrays, series and frames) as arrays of cells."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, time
from itertools import chain
from typing import Any

import numpy as np

from ppl.data.cell_text import as_text
from ppl.data.labels import Labels
from ppl.data.supplied import IndexKind, Supplied
from ppl.errors import DataError

MAX_DIMENSIONS = 16  # as many as an array of a model may have
MAX_IMPLIED_CELLS = 50_000_000  # what padding or a range may add to the cells written out

_SCALARS = (numbers.Number, np.bool_, str, date, time, type(None))
_PANDAS_MISSING = {"NAType", "NaTType"}
_NUMPY_INTEGERS = {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_TALLIES = ("count", "proportion")  # what `value_counts` calls its result
_NESTED = (list, tuple, range, np.ndarray)


class Unusable(Exception):
    """Why a value is no array; the reason completes the sentence "`x` (file) ..."."""

    def __init__(
        self,
        reason: str,
        hint: str = "a variable is a number, a boolean, a label, or nested lists of those",
    ) -> None:
        super().__init__(reason)
        self.hint = hint


def is_scalar(value: Any) -> bool:
    return isinstance(value, _SCALARS) or type(value).__name__ in _PANDAS_MISSING


def is_frame(value: Any) -> bool:
    return _library(value) in ("pandas", "polars") and hasattr(type(value), "columns")


def frame_columns(frame: Any) -> list[tuple[str, Any]]:
    """A frame's columns, each with its name."""
    if _library(frame) == "polars":
        eager = frame.collect() if hasattr(frame, "collect") else frame
        return [(series.name, series) for series in eager.get_columns()]
    return [(str(name), series) for name, series in frame.items()]


def named_index(frame: Any) -> list[tuple[str, Any]]:
    """The columns that pandas has moved into the index, as `groupby` does."""
    if _library(frame) != "pandas":
        return []
    return [
        (str(name), frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]


def supply(name: str, value: Any, origin: str) -> Supplied | DataError:
    """The value as a variable, or the error to raise if the model turns out to use it."""
    if isinstance(value, Supplied):
        return replace(value, name=name, origin=origin)
    try:
        if is_frame(value):
            return _frame_as_matrix(name, value, origin)
        headers = _shared_index(value)
        if headers:
            rows = [_as_list(row.loc[headers]) for row in value]
            names = (None, axis_names(headers, origin))
            return Supplied(name, origin, _cells(rows)[0], names=names)
        cells, padding = _cells(value)
        levels = _levels(value, f"`{name}` in {origin}")
        if levels is not None and cells.dtype != object:
            cells = as_texts(cells)
        axes = _names(value, origin)
        return Supplied(name, origin, cells, names=axes, levels=levels, padding=padding)
    except Unusable as fault:
        return DataError(f"`{name}` ({origin}) {fault}", hint=fault.hint)


def _frame_as_matrix(name: str, frame: Any, origin: str) -> Supplied:
    columns = frame_columns(frame)
    cells = side_by_side([_cells(series)[0] for _, series in columns])
    headers = frame.columns if _library(frame) == "pandas" else [header for header, _ in columns]
    names = (row_names(frame, origin), axis_names(headers, origin))
    column_levels = [_levels(series, f"`{name}` in {origin}") for _, series in columns]
    declared = [levels for levels in column_levels if levels is not None]
    shared = Labels.merged(declared) if len(declared) == len(columns) else None
    return Supplied(name, origin, cells, names=names, levels=shared)


def _shared_index(rows: Any) -> list[str]:
    """The words that index each of a list of Series, if all have the same, in whatever order."""
    if not isinstance(rows, list | tuple) or not rows:
        return []
    if not all(_library(row) == "pandas" and hasattr(row, "loc") and row.ndim == 1 for row in rows):
        return []
    words = set(rows[0].index)
    alike = all(row.index.is_unique and set(row.index) == words for row in rows)
    return list(rows[0].index) if alike and all(isinstance(x, str) for x in words) else []


def axis_names(index: Any, origin: str, are_labels: bool = False) -> Supplied | None:
    """The names along an axis. Those of a MultiIndex have its levels as their table."""
    if index is None:
        return None
    levels = getattr(index, "nlevels", 1)
    names = supply("", index, origin) if levels == 1 else None
    if not isinstance(names, Supplied) or len(names.shape) != 1:
        each = [index.get_level_values(k) for k in range(levels)] if levels > 1 else []
        parts = (supply(as_text(level.name), level, origin) for level in each)
        table = tuple(part for part in parts if isinstance(part, Supplied))
        return Supplied("", origin, _flat_text(list(index)), table=table)
    unnamed = _library(index) == "pandas" and index.name is None and index.dtype.kind == "i"
    if are_labels or not unnamed:
        return names
    is_default = np.array_equal(index, np.arange(len(index)))
    return replace(names, index=IndexKind.DEFAULT if is_default else IndexKind.UNNAMED)


def row_names(value: Any, origin: str) -> Supplied | None:
    """The index of a Series or a frame. That of `value_counts()` is labels, even if 0, 1, 2."""
    index = getattr(value, "index", None) if _library(value) == "pandas" else None
    if index is None:
        return None
    is_tally = value.ndim == 1 and value.name in _TALLIES and value.is_monotonic_decreasing
    return axis_names(index, origin, are_labels=is_tally and type(index).__name__ != "RangeIndex")


def without_index(series: Any) -> Any:
    return series.reset_index(drop=True) if hasattr(series, "reset_index") else series


def _names(value: Any, origin: str) -> tuple[Supplied | None, ...]:
    if _library(value) == "xarray" and hasattr(value, "indexes"):
        return tuple(axis_names(value.indexes.get(dim), origin) for dim in value.dims)
    names = row_names(value, origin)
    return () if names is None else (names,)


def _levels(value: Any, origin: str) -> Labels | None:
    """Of a pandas Categorical or a polars Enum."""
    dtype: Any = getattr(value, "dtype", None)
    if _library(value) == "polars" and type(dtype).__name__ == "Enum":
        return Labels.levels(dtype.categories, True, origin)
    if _library(value) == "pandas" and hasattr(dtype, "categories"):
        return Labels.levels(map(as_text, dtype.categories), bool(dtype.ordered), origin)
    return None


def side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Columns of cells as a matrix."""
    if not columns or any(column.ndim != 1 for column in columns):
        raise Unusable("is not a matrix of single values")
    if any(column.dtype == object for column in columns):
        columns = list(map(as_texts, columns))
    return np.stack(columns, axis=1)


def as_texts(cells: np.ndarray) -> np.ndarray:
    return _flat_text(cells.ravel().tolist()).reshape(cells.shape)


def _library(value: Any) -> str | None:
    """Tells these libraries' objects, subclasses too, without importing them."""
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    return next((name for name in ("pandas", "polars", "xarray") if name in packages), None)


def _cells(value: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """The cells, and a mask of any that were added to pad ragged lists."""
    tabular = _library(value) in ("pandas", "polars")
    if tabular and hasattr(value, "to_numpy") and hasattr(value, "dtype"):
        value = _series_values(value)
    elif hasattr(value, "__array__"):
        value = np.asanyarray(value)
    if not isinstance(value, np.ndarray):
        return _nested_cells(value)
    kind = value.dtype.kind
    is_plain = type(value) is np.ndarray  # asked first, since `np.ma` is slow to import
    if kind in "biuf" and (is_plain or not np.ma.is_masked(value)):
        return np.array(value, order="C"), None
    if kind == "f":
        return np.array(np.ma.filled(value, np.nan)), None
    if kind in "Vcm":  # records, complex numbers, durations
        raise Unusable(f"holds values of type {value.dtype}")
    if kind == "M":  # dates
        value = value.astype("datetime64[us]")  # finer units become integers, not datetimes
    return _nested_cells(value.tolist())  # a masked cell becomes None


def _series_values(series: Any) -> Any:
    if _library(series) == "polars":
        is_integer = str(series.dtype) in _NUMPY_INTEGERS and not series.null_count()
        plain = is_integer or str(series.dtype) in ("Float32", "Float64")
        return series.to_numpy() if plain else series.to_list()
    if isinstance(series.dtype, np.dtype) and series.dtype != object:
        return series.to_numpy()
    values = series.to_numpy(dtype=object)
    if getattr(series.dtype, "categories", series).dtype.name.startswith(("interval", "period")):
        values = np.array(list(map(str, values)), object)  # as from `cut`
    return np.where(np.asarray(series.isna()), np.array(None), values)


def _nested_cells(value: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Flatten a level at a time, so that the work on each cell is done in C."""
    level: list[Any] = [value]
    lengths: list[np.ndarray] = []
    while True:
        kinds = set(map(type, level))
        if any(not issubclass(k, _SCALARS) and hasattr(k, "__array__") for k in kinds):
            level = [_as_list(item) for item in level]
            kinds = set(map(type, level))
        if not any(issubclass(kind, _NESTED) for kind in kinds):
            break
        if not all(issubclass(kind, _NESTED) or kind is type(None) for kind in kinds):
            raise Unusable("has lists and single values side by side")
        if len(lengths) == MAX_DIMENSIONS:
            raise Unusable(f"has more than {MAX_DIMENSIONS} dimensions")
        if type(None) in kinds:  # a missing row is a row of missing cells
            blank = [None] * max(len(item) for item in level if item is not None)
            _check_size(len(blank) * level.count(None))
            level = [blank if item is None else item for item in level]
        lengths.append(np.fromiter(map(len, level), np.int64, len(level)))
        level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
    return _arrange(_flat_cells(level, kinds), lengths)


def _as_list(item: Any) -> Any:
    if isinstance(item, _SCALARS) or not hasattr(item, "__array__"):
        return item
    return np.asanyarray(item).tolist()


def _flat_cells(values: list[Any], kinds: set[type]) -> np.ndarray:
    """As booleans or numbers if all the values are those, and otherwise as text."""
    absent = {kind for kind in kinds if kind.__name__ in _PANDAS_MISSING}
    if absent:
        values = [None if type(value) in absent else value for value in values]
        kinds = kinds - absent | {type(None)}
    for kind in kinds:
        if issubclass(kind, Mapping):
            raise Unusable(
                "holds named fields, not an array",
                hint="to give a value for each label, pass a pandas Series or a table; "
                'JSON holds a table as rows, as to_json(orient="records") writes them',
            )
        if not issubclass(kind, _SCALARS) or issubclass(kind, complex | np.complexfloating):
            raise Unusable(f"holds a value of type {kind.__name__}")
    present = kinds - {type(None)}
    complete = present == kinds
    if kinds == {str}:
        return np.array(values, object)
    if present and present <= {bool, np.bool_}:
        return np.array(values, bool) if complete else _flat_text(values)
    if all(issubclass(kind, numbers.Number | np.bool_) for kind in present):
        are_integers = complete and all(issubclass(kind, numbers.Integral) for kind in kinds)
        try:
            return np.array(values, np.int64 if are_integers else float)
        except OverflowError:  # long identifiers keep every digit as text
            return _flat_text(values)
    return _flat_text(values)


def _flat_text(values: list[Any]) -> np.ndarray:
    return np.array(list(map(as_text, values)), object)


def _arrange(flat: np.ndarray, lengths: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
    """Shape the cells, padding lists that are shorter than their neighbours."""
    shape = tuple(int(level.max(initial=0)) for level in lengths)
    if all((level == size).all() for level, size in zip(lengths, shape)):
        return flat.reshape(shape), None
    _check_size(np.prod(np.maximum(shape, 1), dtype=float) - flat.size)
    given = np.array(True)
    for level, size in zip(lengths, shape):
        counts = np.zeros(given.shape, np.int64)
        counts[given] = level
        given = np.arange(size) < counts[..., None]
    if flat.dtype == bool:
        flat = _flat_text(flat.tolist())
    cells = np.full(shape, "", object) if flat.dtype == object else np.full(shape, np.nan)
    cells[given] = flat
    return cells, ~given


def _check_size(added: float) -> None:
    if added > MAX_IMPLIED_CELLS:
        raise Unusable("is too uneven to pad; give it as one long column and a column of groups")
