"""Deciding, for one model, what a header means that several tables have.

A lookup table has a row for each label, such as a table of subjects. Its key is not an input,
though the trial table has a column of the same name. Any other two columns must agree.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ppl.bind.declarations import first_size, join_for
from ppl.data import Dataset, Labels, Supplied
from ppl.data.dataset import DataEntry
from ppl.data.pairing import is_distinct
from ppl.errors import DataError
from ppl.graph.symbol_table import SymbolTable


def with_shared_headers(symbols: SymbolTable, dataset: Dataset) -> Dataset:
    """The data with one meaning for each name, as far as the model settles that."""
    dataset = dataset.stacked_for(symbols.inputs)
    if len({array.origin for array in dataset.arrays()}) < 2:
        return dataset
    lookups = lookup_tables(symbols, dataset)
    for name in dict.fromkeys([*symbols.inputs, *dataset.names()]):
        is_key = name not in symbols.inputs or symbols.inputs[name].enum is not None
        if is_key and name not in symbols.joined:
            dataset = _without_keys(dataset, name, lookups)
    for name in sorted(symbols.joined):
        dataset = _without_repeats(symbols, dataset, name)
    for name in symbols.inputs:
        dataset = _spelt_alike(symbols, dataset, name, lookups)
    return dataset


def lookup_tables(symbols: SymbolTable, dataset: Dataset) -> set[str]:
    """The origins of the tables that describe labels, and not the model's rows."""
    supplied: dict[str, dict[str, Supplied]] = {}  # by table, then by input
    only_source_of: dict[str, set[str]] = {}
    for name in symbols.inputs:
        columns = dataset.readable_columns(name)
        for column in columns:
            supplied.setdefault(column.origin, {})[name] = column
        if len({column.origin for column in columns}) == 1:
            only_source_of.setdefault(columns[0].origin, set()).add(name)
    lookups = {origin for origin, names in only_source_of.items() if names <= symbols.joined}
    trial_tables = only_source_of.keys() - lookups
    if not trial_tables:
        return lookups

    # A table that adds no input may be there for `--where` or `--by`.
    lengths = {x.origin: x.shape[0] for x in dataset.arrays() if x.from_table and x.shape}
    trial_lengths = {lengths.get(origin) for origin in trial_tables}
    for origin in lengths.keys() - only_source_of.keys():
        columns_of_rows = {
            name: column
            for name, column in supplied.get(origin, {}).items()
            if name not in symbols.joined
        }
        if columns_of_rows:
            is_lookup = all(_is_key(symbols, *named) for named in columns_of_rows.items())
        else:
            is_lookup = lengths[origin] not in trial_lengths
        if is_lookup:
            lookups.add(origin)
    return lookups


def _is_key(symbols: SymbolTable, name: str, column: Supplied) -> bool:
    return symbols.inputs[name].enum is not None and len(column.shape) == 1 and is_distinct(column)


def _without_keys(dataset: Dataset, name: str, lookups: Collection[str]) -> Dataset:
    """A lookup table's column gives way to any other of its name. It still serves as the key."""
    columns = dataset.readable_columns(name)
    if all(column.origin in lookups for column in columns):
        return dataset
    return dataset.without([column for column in columns if column.origin in lookups])


def _without_repeats(symbols: SymbolTable, dataset: Dataset, name: str) -> Dataset:
    """Two tables may both give `age[Subject]`, if they agree label by label."""
    columns = sorted(dataset.readable_columns(name), key=lambda column: column.shape[:1])
    if len({column.origin for column in columns}) < 2:
        return dataset
    enum = first_size(symbols.inputs[name]) or ""
    try:
        join = join_for(symbols, enum, _labels_of(symbols, dataset, enum), observed=False)
        matches = [join.match(column, 0) for column in columns]
    except DataError:  # then they cannot be shown to agree, which binding reports
        return dataset
    arrays = [match.array for match in matches if match is not None]
    if len(arrays) < len(columns) or not all(map(arrays[0].agrees_with, arrays[1:])):
        return dataset
    return dataset.without(columns[1:])  # the shortest has a row a label, perhaps of new ones too


def _labels_of(symbols: SymbolTable, dataset: Dataset, enum: str) -> Labels:
    if enum in symbols.enums:
        return Labels.of(symbols.enums[enum].labels)
    columns = (dataset.find(item.name) for item in symbols.open_enums[enum])
    parts: Sequence[Labels] = [column.labels()[1] for column in columns if column is not None]
    if not parts:
        raise DataError(f"nothing supplies the labels of {enum}")
    return Labels.merged(parts)


def _spelt_alike(
    symbols: SymbolTable, dataset: Dataset, name: str, lookups: Collection[str]
) -> Dataset:
    """An exact `y` in one table would hide another's `Y`. Under one name, they are compared."""
    columns = [column for column in dataset.readable_columns(name) if column.origin not in lookups]
    exact = {column.origin for column in columns if column.name == name}
    hidden = [x for x in columns if x.origin not in exact and x.name not in symbols.inputs]
    if not exact or not hidden:
        return dataset

    def renamed(entry: DataEntry) -> DataEntry:
        return replace(entry, name=name) if entry.value in hidden else entry

    return replace(dataset, entries=tuple(map(renamed, dataset.entries)))
