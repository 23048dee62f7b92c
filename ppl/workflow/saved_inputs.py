"""A fit's inputs as plain arrays and text, with nothing else of the sources that they came from.

Left behind are undeclared columns, the rows that `--where` or a join passed over, the names of
files, and whatever names the rows of the observations, such as a frame's index.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.declarations import join_for, size_names
from ppl.data import Labels, Supplied
from ppl.data.dataset import DataEntry
from ppl.data.python_values import axis_names
from ppl.data.supplied import IndexKind
from ppl.errors import DataError
from ppl.workflow.predict.axis_analysis import AxisAnalysis
from ppl.workflow.predict.new_inputs import outcomes_of

PLAIN_FIELDS = ("from_table", "values", "padding", "decimal_mark", "mark_is_open", "is_subset")


def saved_inputs(binder: Binder, own_data: Collection[str]) -> list[dict[str, Any]]:
    """In JSON's types, and arrays of numbers. Those that share a `source` shared a file.

    `own_data` are inputs that the model's text supplies, as a network's does its tables.
    """
    sources: dict[str, int] = {}
    return [
        _encoded(array) | {"source": sources.setdefault(array.origin, len(sources) + 1)}
        for array in _in_use(binder, own_data)
    ]


def restored_inputs(saved: list[dict[str, Any]], file: str) -> tuple[DataEntry, ...]:
    arrays = (_decoded(entry, f"source {entry['source']} of {file}") for entry in saved)
    return tuple(DataEntry(array.name, array) for array in arrays)


def _in_use(binder: Binder, own_data: Collection[str]) -> Iterator[Supplied]:
    symbols = binder.symbols
    for name in dict.fromkeys([*symbols.inputs, *symbols.sizes]):
        try:
            array = binder.dataset.find(name)
        except DataError:  # then the model never read it
            continue
        if array is None or name in own_data:
            continue
        if name not in symbols.inputs:  # a size, which a column of that name does not set
            yield from [] if array.from_table else [array]
            continue
        is_plain = array.is_numeric and not (array.is_dates or array.is_boolean)
        if is_plain and symbols.inputs[name].enum is None:
            array = _with_cells(array, array.numbers())
        try:
            yield _by_label(binder, _without_row_names(binder, array))
        except DataError:
            if name in binder.bound.variables:
                raise


def _with_cells(array: Supplied, numbers: np.ndarray) -> Supplied:
    """Read as numbers. A join takes its values from `whole`, so that is read too."""
    whole = array.whole
    if whole is not None:
        if not whole.is_numeric:
            return array
        whole = _with_cells(whole, whole.numbers())
    return replace(array, stored=numbers, levels=None, values=None, mark_is_open=None, whole=whole)


def _without_row_names(binder: Binder, array: Supplied) -> Supplied:
    """Only a join, or a prediction that keeps an axis, matches the names along it."""
    if not any(array.names):
        return array
    shapes = AxisAnalysis(binder)
    outcomes = outcomes_of(binder)
    rows = shapes.following(dim for name in outcomes for dim in shapes.dims(name)[:1])
    joined = [size in binder.enums for size in size_names(binder.symbols.inputs[array.name])]
    names = [
        None if (array.name, axis) in rows and not any(joined[axis : axis + 1]) else names
        for axis, names in enumerate(array.names)
    ]
    return replace(array, names=tuple(names))


def _by_label(binder: Binder, array: Supplied) -> Supplied:
    """With each join made, and its labels as the names along its axis."""
    symbols = binder.symbols
    sizes = size_names(symbols.inputs[array.name])
    for axis, enum in enumerate(sizes if len(sizes) == len(array.shape) else ()):
        if enum is None or enum not in binder.enums:
            continue
        labels = binder.enums[enum]
        matched = join_for(symbols, enum, labels, symbols.is_random(array.name)).match(array, axis)
        names = [array.names_along(place) for place in range(len(sizes))]
        names[axis] = None
        if matched is not None:
            array = _blanked(matched.array, axis, matched.absent)
            array = replace(array, from_table=array.from_table and axis > 0)
            names[axis] = axis_names(list(labels), array.origin)
        array = replace(array, names=tuple(names))
    return array


def _blanked(array: Supplied, axis: int, absent: np.ndarray) -> Supplied:
    if not absent.any():
        return array
    index: Any = (*[slice(None)] * axis, absent)
    is_text = array.cells.dtype == object
    cells = array.cells.astype(object if is_text else float)
    cells[index] = "" if is_text else np.nan
    values = None if array.values is None else array.values.astype(float)
    if values is not None:
        values[index] = np.nan
    return replace(array, stored=cells, values=values)


def _encoded(array: Supplied) -> dict[str, Any]:
    cells, texts = array.cells, None
    if cells.dtype == object:
        codes: dict[str, int] = {}
        flat = [codes.setdefault(text, len(codes)) for text in cells.ravel().tolist()]
        cells, texts = np.array(flat, np.int32).reshape(cells.shape), list(codes)
    levels = array.levels
    return {name: getattr(array, name) for name in PLAIN_FIELDS} | {
        "name": array.name,
        "cells": cells,
        "texts": texts,
        "index": array.index.name,
        "levels": None if levels is None else [list(levels), levels.ordered, levels.declared],
        "names": [None if names is None else _encoded(names) for names in array.names],
    }


def _decoded(entry: Mapping[str, Any], origin: str) -> Supplied:
    cells, levels = entry["cells"], entry["levels"]
    if entry["texts"] is not None:
        cells = np.array(list(map(str, entry["texts"])), object)[cells.ravel()].reshape(cells.shape)
    return Supplied(
        entry["name"],
        origin,
        cells,
        index=IndexKind[entry["index"]],
        levels=None if levels is None else Labels(levels[0], levels[1], levels[2], origin),
        names=tuple(None if names is None else _decoded(names, origin) for names in entry["names"]),
        **{name: entry[name] for name in PLAIN_FIELDS},
    )
