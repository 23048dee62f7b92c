"""A folder of tables, such as one for each subject, as one table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ppl.data.cell_text import loose
from ppl.data.dataset import DataEntry, Dataset
from ppl.data.labels import Labels
from ppl.data.packed import Packed
from ppl.data.python_values import as_texts
from ppl.data.supplied import Supplied
from ppl.errors import DataError

FILE = "file"


def stack(tables: Mapping[Path, Dataset], origin: str) -> Dataset:
    """Columns are matched by name, and `file` tells whose each row is."""
    _require_distinct_names(list(tables))
    counts = [_row_count(path, table) for path, table in tables.items()]
    files = np.repeat(np.array(list(map(str, tables)), object), counts)
    stems = np.repeat(np.array([path.stem for path in tables], object), counts)
    rows = np.concatenate(list(map(_row_numbers, tables.values(), counts)))
    columns = [Supplied(FILE, origin, stems, from_table=True, rows=rows, files=files)]
    faults = []
    for name in _column_names(list(tables.values())):
        try:
            parts = [_column(name, *item, count) for item, count in zip(tables.items(), counts)]
            columns.append(replace(_stacked(parts), origin=origin, rows=rows, files=files))
        except DataError as fault:  # it matters only if the model uses this column
            faults.append(DataEntry(name, fault, is_header=True))
    return Dataset((*Dataset.of_columns(columns).entries, *faults))


def _require_distinct_names(paths: Sequence[Path]) -> None:
    first: dict[str, Path] = {}
    for path in paths:
        if first.setdefault(path.stem, path) != path:
            raise DataError(
                f"{first[path.stem]} and {path} have one name, so their rows may count twice",
                hint="move one of them out of the folder, or rename it",
            )


def _arrays(table: Dataset) -> list[Supplied]:
    return [x.value for x in table.entries if isinstance(x.value, Supplied) and x.value.shape]


def _row_count(path: Path, table: Dataset) -> int:
    arrays = _arrays(table)
    if len({array.origin for array in arrays}) > 1:
        raise DataError(f"{path} has several sheets", hint="pick one with --sheet NAME")
    for array in arrays:
        if array.shape[0] != arrays[0].shape[0]:
            raise DataError(
                f"{path} is not a table: `{arrays[0].name}` and `{array.name}` differ in length",
                hint="move it out of the folder, and give it a --data of its own",
            )
    return arrays[0].shape[0] if arrays else 1


def _row_numbers(table: Dataset, count: int) -> np.ndarray:
    rows = next((array.rows for array in _arrays(table)), None)
    return np.arange(1, count + 1) if rows is None else rows


def _column_names(tables: Sequence[Dataset]) -> list[str]:
    """One spelling of each header, unless a single file has two, such as `n` and `N`."""
    names: dict[str, dict[str, None]] = {}
    for table in tables:
        own: dict[str, dict[str, None]] = {}
        for entry in table.entries:
            if not (entry.is_header and _is_matrix(entry)):  # it is made again from its columns
                own.setdefault(loose(entry.name), {})[entry.name] = None
        for key, spellings in own.items():
            if len(spellings) > len(names.get(key, ())):
                names[key] = spellings
    return [name for spellings in names.values() for name in spellings]


def _is_matrix(entry: DataEntry) -> bool:
    return isinstance(entry.value, Supplied) and entry.value.column_labels is not None


def _column(name: str, path: Path, table: Dataset, count: int) -> Supplied:
    found = table.find(name)
    if found is None:
        raise DataError(
            f"{path} has no column `{name}`, though other files in its folder have",
            hint="add the column, or move that file out of the folder",
        )
    if found.shape:
        return found
    return replace(found, stored=np.repeat(found.cells, count))  # such as a subject's age


def _stacked(parts: Sequence[Supplied]) -> Supplied:
    first = parts[0]
    for part in parts:
        if part.shape[1:] != first.shape[1:] or part.column_labels != first.column_labels:
            message = f"`{first.name}` has other columns in {part.origin} than in {first.origin}"
            raise DataError(message, hint="give it the same columns in every file")
    stored: Packed | np.ndarray
    packed = [part.stored for part in parts if isinstance(part.stored, Packed)]
    if len(packed) == len(parts):
        stored = Packed.stacked(packed)
    else:
        cells = [part.cells for part in parts]
        as_text = any(x.dtype == object for x in cells)
        stored = np.concatenate(list(map(as_texts, cells)) if as_text else cells)
    declared = any(part.levels is not None for part in parts)
    return Supplied(
        first.name,
        first.origin,
        stored,
        from_table=True,
        names=(None, *first.names[1:]),
        padding=_joined([part.padding for part in parts], parts),
        decimal_mark=first.decimal_mark if len({x.decimal_mark for x in parts}) == 1 else None,
        levels=Labels.merged([part.labels()[1] for part in parts]) if declared else None,
        values=np.concatenate([part.numbers() for part in parts])
        if any(part.values is not None for part in parts)
        else None,
    )


def _joined(masks: Sequence[np.ndarray | None], parts: Sequence[Supplied]) -> np.ndarray | None:
    if all(mask is None for mask in masks):
        return None
    full = [np.zeros(x.shape, bool) if mask is None else mask for mask, x in zip(masks, parts)]
    return np.concatenate(full)
