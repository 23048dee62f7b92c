"""Each enum's labels, and which table has them when several seem to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppl.bind.inputs import join_for, not_supplied, supplied_for
from ppl.data import Dataset, Labels, Supplied
from ppl.data.dataset import DataEntry
from ppl.data.labels import lookalikes, without_case_or_spacing
from ppl.data.supplied import MAX_WARNINGS
from ppl.errors import DataError
from ppl.graph.symbol_table import SymbolTable
from ppl.syntax import tree


def enum_labels(symbols: SymbolTable, dataset: Dataset, warnings: list[str]) -> dict[str, Labels]:
    """Every enum's labels: from its `enum` line, or else from its inputs."""
    enums = {name: Labels.of(enum.labels) for name, enum in symbols.enums.items()}
    # An enum such as that of `arm[Subject]: Arm` needs the subjects first.
    for name, items in sorted(symbols.open_enums.items(), key=lambda x: _depth(symbols, x[0])):
        supplied = ((item, supplied_for(item, dataset)) for item in items)
        columns = [rows_in_use(symbols, item, x, enums) for item, x in supplied if x is not None]
        if not columns:
            enums[name] = _from_defaults(name, items, dataset)
            continue
        labels = enums[name] = Labels.merged([column.labels()[1] for column in columns])
        for group in lookalikes(labels, without_case_or_spacing):
            raise DataError(
                f"labels of {name} differ only in case or spacing: {_cells(group, columns)}",
                items[0].span,
                hint=f"spell them alike; if they do differ, list all in `enum {name} = {{...}}`",
            )
        warnings += [
            f"`{columns[0].name}` has labels that look alike but count as different: "
            + _cells(group, columns)
            for group in lookalikes(labels)[:MAX_WARNINGS]
        ]
    return {name: enums[name] for name in (*symbols.enums, *symbols.open_enums)}


def _depth(symbols: SymbolTable, enum: str, above: frozenset[str] = frozenset()) -> int:
    """How many joins lie between the trials and an enum's inputs."""
    sizes = {_first_size(item) for item in symbols.open_enums.get(enum, ())} - {enum, *above}
    inner = sizes & symbols.open_enums.keys()
    return max((1 + _depth(symbols, size, above | {enum}) for size in inner), default=0)


def _first_size(item: tree.Data) -> str:
    return getattr(item.shape[0], "name", "") if item.shape else ""


def rows_in_use(
    symbols: SymbolTable, item: tree.Data, found: Supplied, enums: Mapping[str, Labels]
) -> Supplied:
    """Of `arm[Subject]: Arm`, only the subjects' rows: the others bring no labels of Arm."""
    enum = _first_size(item)
    if enum not in enums or enum == item.enum or not found.shape:
        return found
    try:
        matched = join_for(symbols, enum, enums[enum], symbols.is_random(item.name)).match(found, 0)
    except DataError:  # binding the input reports it, with its place
        return found
    return found if matched is None else matched[0].arranged(0, np.flatnonzero(~matched[1]))


def _from_defaults(name: str, items: Sequence[tree.Data], dataset: Dataset) -> Labels:
    nodes = (node for item in items if item.default for node in item.default.walk())
    written = [node.label for node in nodes if isinstance(node, tree.Label)]
    if not written:
        error = not_supplied(items[0], dataset)
        error.notes += (f"with no `enum {name} = {{...}}`, its labels must come from the data",)
        raise error
    return Labels.found(written, f"the default of `{items[0].name}`")


def _cells(group: Sequence[str], columns: Sequence[Supplied]) -> str:
    def first_use(label: str) -> str:
        places = (column.first_place(label) for column in columns)
        return f"`{label}` ({next(filter(None, places), 'in no row')})"

    return ", ".join(map(first_use, group))


def lookup_tables(symbols: SymbolTable, dataset: Dataset) -> set[str]:
    """The tables with a row a label: all that they alone supply is declared like `age[Subject]`."""
    by_label: dict[str, list[bool]] = {}
    for name in symbols.inputs:
        origins = {column.origin for _, column in _columns(dataset, name)}
        if len(origins) == 1:
            by_label.setdefault(origins.pop(), []).append(name in symbols.joined)
    return {origin for origin, flags in by_label.items() if all(flags)}


def with_shared_headers(symbols: SymbolTable, dataset: Dataset) -> Dataset:
    """Settle what a header means that several tables have.

    In a lookup table it is only a key. Any other two must agree, however each spells it.
    """
    if len({x.value.origin for x in dataset.entries if isinstance(x.value, Supplied)}) < 2:
        return dataset
    lookups = lookup_tables(symbols, dataset)
    changed: dict[int, DataEntry | None] = {}
    for name in dict.fromkeys([*symbols.inputs, *dataset.names()]):
        columns = list(_columns(dataset, name))
        others = [(entry, x) for entry, x in columns if x.origin not in lookups]
        is_key = name not in symbols.inputs or symbols.inputs[name].enum is not None
        if others and is_key and name not in symbols.joined:
            changed |= {id(entry): None for entry, x in columns if x.origin in lookups}
        exact = {x.origin for entry, x in others if entry.name == name}
        for entry, column in others if exact and name in symbols.inputs else ():
            if column.origin not in exact and entry.name not in symbols.inputs:
                changed[id(entry)] = replace(entry, name=name)
    entries = (changed.get(id(entry), entry) for entry in dataset.entries)
    return replace(dataset, entries=tuple(filter(None, entries)))


def _columns(dataset: Dataset, name: str) -> Iterator[tuple[DataEntry, Supplied]]:
    for entry in dataset.columns_like(name):
        if isinstance(entry.value, Supplied):
            yield entry, entry.value
