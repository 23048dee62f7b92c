"""Everything that was supplied, and how a declared name finds its values."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import numpy as np

from ppl.data.cell_text import loose, tidy
from ppl.data.labels import Labels
from ppl.data.python_values import (
    MAX_IMPLIED_CELLS,
    axis_names,
    frame_columns,
    named_index,
    row_names,
    side_by_side,
    supply,
    without_index,
)
from ppl.data.supplied import Supplied
from ppl.errors import DataError
from ppl.quick_dataclass import dataclass

_INDEXED = re.compile(r"([^\[\]]+)\[([^\[\]]+)\]")


@dataclass(frozen=True)
class DataEntry:
    """A name and its values, or the fault to raise if that name is ever asked for."""

    name: str
    value: Supplied | DataError
    rank: int = 0  # a higher rank overrides a lower
    is_header: bool = False  # a header need not match a name exactly
    restack: Restack | None = None  # its folder's, if the rows there depend on the model


# From the names of a model's inputs to a folder's entries; None if they stay as they are.
Restack = Callable[[Collection[str]], tuple[DataEntry, ...] | None]


@dataclass(frozen=True)
class Dataset:
    """Named values from any number of sources."""

    entries: tuple[DataEntry, ...] = ()
    winbugs: bool = False
    warnings: tuple[str, ...] = ()  # for any answer on these data
    _cache: dict[str, Supplied | None] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def of_values(cls, values: Iterable[tuple[Any, Any]], origin: str) -> Dataset:
        named = ((tidy(str(name)), value) for name, value in values)
        return cls(tuple(DataEntry(name, supply(name, value, origin)) for name, value in named))

    @classmethod
    def of_columns(cls, columns: Sequence[Supplied]) -> Dataset:
        """One table. Its columns `on[A]` and `on[B]` also make a matrix, `on`."""
        table = tuple(columns)
        columns = [replace(column, table=table) for column in table]
        groups: dict[str, list[tuple[str, Supplied]]] = {}
        for column in columns:
            indexed = _INDEXED.fullmatch(column.name)
            if indexed and len(column.shape) == 1:
                label = indexed[2].strip().strip("\"'")
                groups.setdefault(loose(indexed[1]), []).append((label, column))
        entries = [DataEntry(column.name, column, is_header=True) for column in columns]
        return cls((*entries, *map(_matrix, groups.values())))

    @classmethod
    def of_table(
        cls,
        columns: Iterable[tuple[str, Any]],
        origin: str,
        finish: Callable[[Supplied], Supplied] = lambda column: column,
    ) -> Dataset:
        """One table of Python values. A column that is no array matters only if it is used."""
        entries = cls.of_values(columns, origin).entries
        usable = [x.value for x in entries if isinstance(x.value, Supplied)]
        faults = [replace(x, is_header=True) for x in entries if isinstance(x.value, DataError)]
        table = cls.of_columns([finish(replace(x, from_table=True)) for x in usable])
        return cls((*table.entries, *faults))

    @classmethod
    def of_frame(
        cls,
        frame: Any,
        origin: str,
        finish: Callable[[Supplied], Supplied] = lambda column: column,
    ) -> Dataset:
        columns = [*named_index(frame), *frame_columns(frame)]
        rows = np.arange(1, len(columns[0][1]) + 1) if columns else None
        names = (row_names(frame, origin),)
        bare = ((name, without_index(series)) for name, series in columns)
        return cls.of_table(bare, origin, lambda x: finish(replace(x, rows=rows, names=names)))

    @classmethod
    def of_records(cls, records: Sequence[Mapping[str, Any]], origin: str) -> Dataset:
        names = dict.fromkeys(chain.from_iterable(records))
        if len(names) * len(records) - sum(map(len, records)) > MAX_IMPLIED_CELLS:
            raise DataError(f"{origin} is not a table: its records share few of their names")
        columns = ((name, [record.get(name) for record in records]) for name in names)
        return cls.of_table(((name, _field(name, x, origin)) for name, x in columns), origin)

    @classmethod
    def joining(cls, parts: Sequence[Dataset]) -> Dataset:
        entries = tuple(entry for part in parts for entry in part.entries)
        warnings = tuple(warning for part in parts for warning in part.warnings)
        return cls(entries, any(part.winbugs for part in parts), warnings)

    def as_one_source(self) -> Dataset:
        """With each array outside a table told of the lists that might be meant as its labels."""
        by_length: dict[int, list[Supplied]] = {}
        for array in self.arrays():
            if len(array.shape) == 1 and not array.from_table:
                by_length.setdefault(array.shape[0], []).append(array)
        lists = {length: tuple(arrays) for length, arrays in by_length.items()}

        def told(entry: DataEntry) -> DataEntry:
            array = entry.value
            if isinstance(array, DataError) or array.from_table:
                return entry
            beside = sum((lists.get(length, ()) for length in dict.fromkeys(array.shape)), ())
            return replace(entry, value=replace(array, lists_beside=beside))

        return replace(self, entries=tuple(map(told, self.entries))) if lists else self

    def find(self, name: str) -> Supplied | None:
        """The values for a declared name: an exact match, or else a table header like it."""
        if name not in self._cache:
            self._cache[name] = self._search(name)
        return self._cache[name]

    def names(self) -> list[str]:
        return list(dict.fromkeys(entry.name for entry in self.entries))

    def arrays(self) -> list[Supplied]:
        """All that could be read."""
        return [entry.value for entry in self.entries if isinstance(entry.value, Supplied)]

    def spellings(self, names: Iterable[str]) -> set[str]:
        """What the entries that supply these declared names are called."""
        return {entry.name for name in names for entry in self._matches(name)}

    def without(self, arrays: Collection[Supplied]) -> Dataset:
        if not arrays:
            return self
        return replace(self, entries=tuple(x for x in self.entries if x.value not in arrays))

    def stacked_for(self, inputs: Collection[str]) -> Dataset:
        """With each folder of arrays stacked by the rows of these inputs."""
        if all(entry.restack is None for entry in self.entries):
            return self
        entries: list[DataEntry] = []
        for restack, group in groupby(self.entries, lambda entry: entry.restack):
            restacked = restack(inputs) if restack else None
            entries += restacked or [replace(entry, restack=None) for entry in group]
        return replace(self, entries=tuple(entries))

    def with_values(self, values: Mapping[str, Any], origin: str) -> Dataset:
        """A dataset in which these values override any others of the same names."""
        rank = 1 + max((entry.rank for entry in self.entries), default=0)
        source = Dataset.of_values(values.items(), origin).as_one_source()
        added = [replace(entry, rank=rank) for entry in source.entries]
        return replace(self, entries=(*self.entries, *added))

    def with_codes(self) -> Dataset:
        """A dataset in which each factor's numbers are its codes."""
        entries = (
            replace(x, value=x.value.as_codes()) if isinstance(x.value, Supplied) else x
            for x in self.entries
        )
        return replace(self, entries=tuple(entries))

    def columns_like(self, name: str) -> list[DataEntry]:
        """Every table's entries whose headers could stand for this name."""
        return [entry for entry in self._by_loose_name.get(loose(name), []) if entry.is_header]

    def readable_columns(self, name: str) -> list[Supplied]:
        return [x.value for x in self.columns_like(name) if isinstance(x.value, Supplied)]

    @cached_property
    def _by_loose_name(self) -> dict[str, list[DataEntry]]:
        index: dict[str, list[DataEntry]] = {}
        for entry in self.entries:
            index.setdefault(loose(entry.name), []).append(entry)
        return index

    def _matches(self, name: str) -> list[DataEntry]:
        alike = self._by_loose_name.get(loose(name), [])
        return [x for x in alike if x.name == tidy(name)] or [x for x in alike if x.is_header]

    def _search(self, name: str) -> Supplied | None:
        matches = self._matches(name)
        if not matches:
            return None
        rank = max(entry.rank for entry in matches)
        first, *others = (_usable(entry) for entry in matches if entry.rank == rank)
        for other in others:
            if not first.agrees_with(other):
                raise _supplied_twice(name, first, other)
        return first if first.name == name else replace(first, name=name)


def _supplied_twice(name: str, first: Supplied, other: Supplied) -> DataError:
    hint = "rename or remove one of them"
    if first.from_table and other.from_table and first.origin != other.origin:
        hint += "; to stack files, pass their folder; to pick a sheet, use --sheet"
        hint += "; to stack sheets, first save each as a file"
    return DataError(
        f"`{name}` is supplied twice, with different values",
        notes=[f"`{array.name}` in {array.origin}" for array in (first, other)],
        hint=hint,
    )


def _usable(entry: DataEntry) -> Supplied:
    if isinstance(entry.value, DataError):
        raise DataError(*entry.value.args)  # a copy, since callers add to what they catch
    return entry.value


def _field(name: str, values: list[Any], origin: str) -> Any:
    """A field that is nested in only some records, such as a survey's, is text in those."""
    as_array = supply(name, values, origin)
    if isinstance(as_array, Supplied):
        return as_array
    nested = [isinstance(value, dict | list) for value in values]
    if all(is_nested or value is None for value, is_nested in zip(values, nested)):
        return values
    return [str(value) if is_nested else value for value, is_nested in zip(values, nested)]


def _matrix(members: list[tuple[str, Supplied]]) -> DataEntry:
    """The columns `on[A]` and `on[B]`, each after its label, as the matrix `on`."""
    if all(label.isdecimal() for label, _ in members):
        members = sorted(members, key=lambda member: float(member[0]))
    labels, columns = zip(*members)
    first = columns[0]
    name = first.name.partition("[")[0].strip()
    if len(set(labels)) < len(labels):
        repeated = next(label for label in labels if labels.count(label) > 1)
        message = f"{first.origin} has two columns named `{name}[{repeated}]`"
        fault = DataError(message, hint="rename or remove one of them")
        return DataEntry(name, fault, is_header=True)
    levels = None
    if any(column.levels is not None for column in columns):
        levels = Labels.merged([column.labels()[1] for column in columns])
    values = None
    if any(x.values is not None for x in columns) and all(x.is_numeric for x in columns):
        values = side_by_side([column.numbers() for column in columns])
    matrix = replace(
        first,
        name=name,
        stored=side_by_side([column.cells for column in columns]),
        names=(next(iter(first.names), None), axis_names(list(labels), first.origin)),
        levels=levels,
        values=values,
    )
    return DataEntry(name, matrix, is_header=True)
