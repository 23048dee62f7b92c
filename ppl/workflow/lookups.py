"""A column that has a row for each label, spread over the trials so that it can choose them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.bind.inputs import join_for, supplied_for
from ppl.data import Dataset, Labels, Supplied
from ppl.errors import DataError
from ppl.graph.symbol_table import SymbolTable


def choosing_column(name: str, dataset: Dataset, symbols: SymbolTable) -> Supplied | None:
    """The column of that name; as `age[subject]` if it describes subjects and not trials."""
    found = dataset.find(name)
    if found is None or len(found.shape) != 1:
        return found
    inputs = [item for item in symbols.inputs.values() if item.name not in symbols.joined]
    per_row = [(item, x) for item in inputs if (x := supplied_for(item, dataset)) and x.shape]
    if found.from_table:
        if any(x.origin == found.origin for _, x in per_row):
            return found
    elif name not in symbols.joined:
        return found
    # A table that the model joins describes that enum, whatever labels another happens to share.
    declared = {
        getattr(item.shape[0], "name", None)
        for item in map(symbols.inputs.__getitem__, symbols.joined)
        if item.shape and (x := dataset.find(item.name)) and (x is found or x.is_beside(found))
    }
    candidates = [pair for pair in per_row if pair[0].enum in declared] or per_row
    spread = {}
    for item, column in candidates:
        if item.enum is not None and (own := _spread(found, column, item.enum, symbols)):
            spread[item.name] = own
    if len(spread) > 1:
        owners = " or of ".join(f"`{owner}`" for owner in spread)
        raise DataError(
            f"`{name}` ({found.origin}) could be that of {owners}",
            hint="to choose rows by it, put it in their table",
        )
    return next(iter(spread.values()), found)


def _spread(found: Supplied, column: Supplied, enum: str, symbols: SymbolTable) -> Supplied | None:
    """The value for each of a column's labels, if the table has a key to look them up by."""
    codes, labels = column.labels()
    used = Labels(labels[code] for code in np.unique(codes[codes >= 0]))
    join = join_for(symbols, enum, used, observed=False)
    if not any(map(join.is_key, join.keys(found.whole or found, 0))):
        return None
    if codes.ndim != 1 or (codes < 0).any():
        raise DataError(
            f"`{found.name}` ({found.origin}) cannot choose rows, "
            f"since some have no single `{column.name}` to look it up by",
            hint="put it in their table, or first leave those rows out with --where",
        )
    matched = join.match(found, 0)
    assert matched is not None
    on_rows = matched[0].arranged(0, column.numbers_among(used) - 1)
    own_labels = found.labels()[1]
    return replace(
        on_rows,
        origin=column.origin,
        from_table=column.from_table,
        rows=column.rows,
        files=column.files,
        levels=own_labels,
    )
