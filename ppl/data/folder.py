"""A folder of tables, such as one for each subject, as one table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ppl.data.cell_text import loose
from ppl.data.dataset import DataEntry, Dataset
from ppl.data.excel import WORKBOOK_SUFFIXES
from ppl.data.labels import Labels
from ppl.data.packed import Packed
from ppl.data.python_values import as_texts
from ppl.data.supplied import Supplied
from ppl.errors import DataError, counted
from ppl.quick_dataclass import dataclass

FILE = "file"  # the column that says which file each row is from


def stack(files: Mapping[Path, Dataset], origin: str) -> Dataset:
    """Columns are matched by name, and `file` tells whose each row is."""
    _require_distinct_names(list(files))
    for path, content in files.items():
        if path.suffix.lower() in WORKBOOK_SUFFIXES and not _is_one_table(content):
            raise DataError(f"{path} has several sheets", hint="pick one with --sheet NAME")
    counts = [_commonest_length(_arrays(content)) for content in files.values()]
    folder = Folder(files, origin, counts)
    entries = folder.entries()
    if all(map(_is_one_table, files.values())):
        return Dataset(entries)
    restack = folder.entries_for
    return Dataset(tuple(replace(entry, restack=restack) for entry in entries))


@dataclass(frozen=True, eq=False)
class Folder:
    """The files' contents, and how many rows each has."""

    files: Mapping[Path, Dataset]
    origin: str
    counts: list[int]

    def entries_for(self, inputs: Collection[str]) -> tuple[DataEntry, ...] | None:
        """Stacked by the rows of a model's inputs; None if those are the present rows.

        A file of arrays may hold any others beside them, such as the size of the screen.
        """
        wanted = set(map(loose, inputs))
        counts = [_rows_of_inputs(content, wanted) for content in self.files.values()]
        return None if counts == self.counts else replace(self, counts=counts).entries()

    def entries(self) -> tuple[DataEntry, ...]:
        paths = np.repeat(np.array(list(map(str, self.files)), object), self.counts)
        stems = np.repeat(np.array([path.stem for path in self.files], object), self.counts)
        rows = np.concatenate(list(map(_row_numbers, self.files.values(), self.counts)))
        columns = [Supplied(FILE, self.origin, stems, from_table=True, rows=rows, files=paths)]
        faults = []
        for name in _column_names(list(self.files.values())):
            try:
                parts = [
                    _column(name, path, content, count)
                    for (path, content), count in zip(self.files.items(), self.counts)
                ]
                columns.append(replace(_stacked(parts), origin=self.origin, rows=rows, files=paths))
            except DataError as fault:  # it matters only if the model uses this column
                faults.append(DataEntry(name, fault, is_header=True))
        return (*Dataset.of_columns(columns).entries, *faults)


def _require_distinct_names(paths: Sequence[Path]) -> None:
    first: dict[str, Path] = {}
    for path in paths:
        if first.setdefault(path.stem, path) != path:
            raise DataError(
                f"{first[path.stem]} and {path} have one name, so their rows may count twice",
                hint="move one of them out of the folder, or rename it",
            )


def _arrays(content: Dataset) -> list[Supplied]:
    return [array for array in content.arrays() if array.shape]


def _is_one_table(content: Dataset) -> bool:
    arrays = content.arrays()
    return all(array.is_beside(arrays[0]) for array in arrays)


def _commonest_length(arrays: Sequence[Supplied]) -> int:
    """Single values make one row."""
    lengths = Counter(array.shape[0] for array in arrays)
    return lengths.most_common(1)[0][0] if lengths else 1


def _rows_of_inputs(content: Dataset, inputs: Collection[str]) -> int:
    arrays = _arrays(content)
    if not _is_one_table(content):
        arrays = [array for array in arrays if loose(array.name) in inputs]
    return _commonest_length(arrays)


def _row_numbers(content: Dataset, count: int) -> np.ndarray:
    rows = next((array.rows for array in _arrays(content) if array.shape[0] == count), None)
    return np.arange(1, count + 1) if rows is None else rows


def _column_names(contents: Sequence[Dataset]) -> list[str]:
    """One spelling of each header, unless a single file has two, such as `n` and `N`."""
    names: dict[str, dict[str, None]] = {}
    for content in contents:
        in_file: dict[str, dict[str, None]] = {}
        for entry in content.entries:
            if not (entry.is_header and _is_matrix(entry)):  # it is made again from its columns
                in_file.setdefault(loose(entry.name), {})[entry.name] = None
        for key, spellings in in_file.items():
            if len(spellings) > len(names.get(key, ())):
                names[key] = spellings
    return [name for spellings in names.values() for name in spellings]


def _is_matrix(entry: DataEntry) -> bool:
    return isinstance(entry.value, Supplied) and entry.value.column_labels is not None


def _column(name: str, path: Path, content: Dataset, count: int) -> Supplied:
    array = content.find(name)
    if array is None:
        raise DataError(
            f"{path} has no column `{name}`, though other files in its folder have",
            hint="add the column, or move that file out of the folder",
        )
    if not array.shape:  # such as a subject's age
        return replace(array, stored=np.repeat(array.cells, count))
    if array.shape[0] != count:
        raise DataError(
            f"`{name}` in {path} has {counted(array.shape[0], 'value')}, "
            f"but the inputs in that file make {counted(count, 'row')}",
            hint="a folder is one table, so in each file the arrays in use must be equally long",
        )
    return array


def _stacked(parts: Sequence[Supplied]) -> Supplied:
    """One column from each file, end to end."""
    first = parts[0]
    for part in parts:
        if part.shape[1:] != first.shape[1:] or part.column_labels != first.column_labels:
            message = f"`{first.name}` has other columns in {part.origin} than in {first.origin}"
            raise DataError(message, hint="give it the same columns in every file")
    column = Supplied(
        first.name,
        first.origin,
        _stacked_cells(parts),
        from_table=True,
        names=(None, *first.names[1:]),
        decimal_mark=first.decimal_mark,
    )
    if any(part.decimal_mark != first.decimal_mark for part in parts):
        is_open = [part.decimal_mark is None for part in parts]
        column = replace(column, mark_is_open=np.repeat(is_open, [x.shape[0] for x in parts]))
    if any(part.padding is not None for part in parts):
        masks = [np.zeros(x.shape, bool) if x.padding is None else x.padding for x in parts]
        column = replace(column, padding=np.concatenate(masks))
    if any(part.levels is not None for part in parts):
        column = replace(column, levels=Labels.merged([part.labels()[1] for part in parts]))
    if any(part.values is not None for part in parts):
        column = replace(column, values=np.concatenate([part.numbers() for part in parts]))
    return column


def _stacked_cells(parts: Sequence[Supplied]) -> Packed | np.ndarray:
    packed = [part.stored for part in parts if isinstance(part.stored, Packed)]
    if len(packed) == len(parts):
        return Packed.stacked(packed)
    cells = [part.cells for part in parts]
    if any(array.dtype == object for array in cells):
        cells = list(map(as_texts, cells))
    return np.concatenate(cells)
