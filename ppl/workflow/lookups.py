"""A column that has a row for each label, spread over the trials so that it can choose them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ppl.bind.declarations import first_size, join_for, supplied_for
from ppl.data import Dataset, Supplied
from ppl.data.cell_text import loose
from ppl.data.join_keys import counts_rows
from ppl.data.joins import Join
from ppl.data.pairing import identifies
from ppl.errors import DataError
from ppl.graph.symbol_table import SymbolTable


class ForeignKey(NamedTuple):
    """A column of the trials, and the join that would look its labels up in another table."""

    column: Supplied
    join: Join


def choosing_column(name: str, dataset: Dataset, symbols: SymbolTable) -> Supplied | None:
    """The column of that name; as `age[subject]` if it describes subjects and not trials."""
    column = dataset.find(name)
    if column is None or len(column.shape) != 1:
        return column
    trial_inputs = _trial_inputs(dataset, symbols)
    if column.from_table:
        describes_trials = any(array.origin == column.origin for array in trial_inputs)
    else:
        describes_trials = name not in symbols.joined
    if describes_trials:
        return column
    foreign_keys = _declared_keys(column, trial_inputs, dataset, symbols)
    foreign_keys = foreign_keys or _keys_by_header(column, trial_inputs)
    if len(foreign_keys) > 1:
        owners = " or of ".join(f"`{foreign_key.column.name}`" for foreign_key in foreign_keys)
        raise DataError(
            f"`{name}` ({column.origin}) could be that of {owners}",
            hint="to choose rows by it, put it in their table",
        )
    return _spread(column, foreign_keys[0]) if foreign_keys else column


def _trial_inputs(dataset: Dataset, symbols: SymbolTable) -> list[Supplied]:
    items = [item for item in symbols.inputs.values() if item.name not in symbols.joined]
    arrays = (supplied_for(item, dataset) for item in items)
    return [array for array in arrays if array is not None and array.shape]


def _declared_keys(
    column: Supplied, trial_inputs: Sequence[Supplied], dataset: Dataset, symbols: SymbolTable
) -> list[ForeignKey]:
    """The inputs such as `subject[N]: Subject` for whose labels the column's table has a key."""
    # A table that the model joins describes that enum, whatever labels another happens to share.
    joined_enums = set()
    for name in symbols.joined:
        array = dataset.find(name)
        if array is not None and (array is column or array.is_beside(column)):
            joined_enums.add(first_size(symbols.inputs[name]))
    enums = {array: symbols.inputs[array.name].enum for array in trial_inputs}
    candidates = [array for array in trial_inputs if enums[array] in joined_enums] or trial_inputs
    foreign_keys = []
    for array in candidates:
        enum = enums[array]
        if enum is None:
            continue
        join = join_for(symbols, enum, array.labels_in_use(), observed=False)
        join = replace(join, may_be_own_key=column.name not in symbols.joined)
        if any(map(join.is_key, join.keys(column.whole or column, 0))):
            foreign_keys.append(ForeignKey(array, join))
    return foreign_keys


def _keys_by_header(column: Supplied, trial_inputs: Sequence[Supplied]) -> list[ForeignKey]:
    """The trials' columns that have the same header as a key of the column's table.

    A table as long as some input is left to pair up with it, row by row.
    """
    if any(array.shape[0] == column.shape[0] for array in trial_inputs):
        return []
    tables = {array.origin: array.table for array in trial_inputs}
    keys = {loose(key.name): key for key in column.table if len(key.shape) == 1}
    foreign_keys = []
    for table in tables.values():
        for other in table:
            key = keys.get(loose(other.name))
            if key is None or len(other.shape) != 1 or not identifies(key) or counts_rows(other):
                continue
            join = Join(key.name, other.labels_in_use(), (), (), (), may_be_own_key=True)
            if join.is_key(key):
                foreign_keys.append(ForeignKey(other, join))
    return foreign_keys


def _spread(column: Supplied, foreign_key: ForeignKey) -> Supplied:
    """The column's value for each trial."""
    trials, join = foreign_key
    numbers = trials.numbers_among(join.labels)
    if numbers.ndim != 1 or not numbers.all():
        raise DataError(
            f"`{column.name}` ({column.origin}) cannot choose rows, "
            f"since some have no single `{trials.name}` to look it up by",
            hint="put it in their table, or first leave those rows out with --where",
        )
    matched = join.match(column, 0)
    assert matched is not None
    return replace(
        matched.array.arranged(0, numbers - 1),
        origin=trials.origin,
        from_table=trials.from_table,
        rows=trials.rows,
        files=trials.files,
        levels=column.labels()[1],
    )
