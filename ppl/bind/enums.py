"""Each enum's labels: from its `enum` line, or else from the inputs that are declared with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ppl.bind.declarations import first_size, join_for, not_supplied, supplied_for
from ppl.data import Dataset, Labels, Supplied
from ppl.data.labels import lookalikes
from ppl.errors import DataError, Span
from ppl.graph.symbol_table import SymbolTable
from ppl.syntax import tree


def enum_labels(symbols: SymbolTable, dataset: Dataset) -> dict[str, Labels]:
    enums = {name: Labels.of(enum.labels) for name, enum in symbols.enums.items()}
    # An enum such as that of `arm[Subject]: Arm` needs the subjects first.
    for name in sorted(symbols.open_enums, key=lambda enum: _join_depth(symbols, enum)):
        items = symbols.open_enums[name]
        columns = []
        for item in items:
            supplied = supplied_for(item, dataset)
            if supplied is not None:
                columns.append(rows_in_use(symbols, item, supplied, enums))
        if not columns:
            enums[name] = _from_defaults(name, items, dataset)
            continue
        enums[name] = Labels.merged([column.labels()[1] for column in columns])
        alike = lookalikes(enums[name])
        if alike:
            raise lookalike_error(name, alike[0], columns, items[0].span)
    return {name: enums[name] for name in (*symbols.enums, *symbols.open_enums)}


def lookalike_error(
    enum: str, group: Sequence[str], columns: Sequence[Supplied], span: Span | None
) -> DataError:
    """For labels such as `Old` and `old`, which are more likely one label than two."""

    def with_place(label: str) -> str:
        places = (column.first_place(label) for column in columns)
        return f"`{label}` ({next(filter(None, places), 'in no row')})"

    return DataError(
        f"labels of {enum} differ only in case or spacing, or by a last punctuation mark: "
        + ", ".join(map(with_place, group)),
        span,
        hint=f"spell them alike; if they do differ, list all in `enum {enum} = {{...}}`",
    )


def _join_depth(symbols: SymbolTable, enum: str, visited: frozenset[str] = frozenset()) -> int:
    """How many joins lie between the trials and an enum's inputs."""
    visited |= {enum}
    sizes = {first_size(item) for item in symbols.open_enums[enum]}
    outer = [name for name in symbols.open_enums if name in sizes and name not in visited]
    return max((1 + _join_depth(symbols, name, visited) for name in outer), default=0)


def rows_in_use(
    symbols: SymbolTable, item: tree.Data, supplied: Supplied, enums: Mapping[str, Labels]
) -> Supplied:
    """Of `arm[Subject]: Arm`, only the subjects' rows: the others bring no labels of Arm."""
    enum = first_size(item)
    if enum is None or enum not in enums or enum == item.enum or not supplied.shape:
        return supplied
    join = join_for(symbols, enum, enums[enum], symbols.is_random(item.name))
    try:
        matched = join.match(supplied, 0)
    except DataError:  # binding the input reports it, with its place
        return supplied
    if matched is None:
        return supplied
    return matched.array.arranged(0, np.flatnonzero(~matched.absent))


def _from_defaults(name: str, items: Sequence[tree.Data], dataset: Dataset) -> Labels:
    nodes = (node for item in items if item.default for node in item.default.walk())
    written = [node.label for node in nodes if isinstance(node, tree.Label)]
    if not written:
        error = not_supplied(items[0], dataset)
        error.notes += (f"with no `enum {name} = {{...}}`, its labels must come from the data",)
        raise error
    return Labels.found(written, f"the default of `{items[0].name}`")
