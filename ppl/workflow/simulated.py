"""One draw from a model, as the values of its variables and as a data set to fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.stored import Stored
from ppl.data import Labels
from ppl.errors import UsageError
from ppl.inference.answer import Draws, Settings
from ppl.inference.generated_quantities import complete


def first_draw(binder: Binder, draws: Draws, settings: Settings) -> dict[str, np.ndarray]:
    """Every variable's elements, flat, with NaN in the gaps."""
    variables = binder.bound.variables
    unknown = {name: np.flatnonzero(np.isnan(s.known) & s.defined) for name, s in variables.items()}
    unknown = {name: offsets for name, offsets in unknown.items() if len(offsets)}
    cells = [variables[name].first + offsets for name, offsets in unknown.items()]
    first = Draws(draws.cells, draws.values[:1, :1], draws.redraws)
    values = {name: stored.known.copy() for name, stored in variables.items()}
    for (name, offsets), drawn in zip(
        unknown.items(), complete(binder.bound, first, cells, settings)
    ):
        values[name][offsets] = drawn[0, 0]
    return values


def data_set(
    binder: Binder, values: Mapping[str, np.ndarray], as_plain_text: bool = False
) -> dict[str, Any]:
    """The drawn data and the inputs that were supplied, in JSON's types.

    Plain text loses a factor's levels, so its arrays follow the order that the text will sort in.
    """
    symbols = binder.symbols
    drawn = [name for name in symbols.inputs if name in binder.random and binder.random[name].any()]
    if not drawn:
        raise UsageError(
            "this model has no data to simulate: no input is defined by `~`",
            hint="declare what would be observed, as in `data y[N]`",
        )
    found: dict[str, Any] = {}
    for name in dict.fromkeys([*symbols.sizes, *symbols.inputs]):
        supplied = binder.dataset.find(name) is not None
        if name in drawn:
            stored, mask = binder.bound.variables[name], binder.random[name]
            fixed = binder.inputs.bind(name, True, True).known if supplied else np.nan
            given = fixed if np.size(fixed) == len(mask) else np.nan
            found[name] = _nested(
                binder, stored, np.where(mask, values[name], given), as_plain_text
            )
        elif supplied:
            stored = binder.inputs.bind(name, optional=False, drawn=False)
            found[name] = _nested(binder, stored, stored.known, as_plain_text)
    return found


def _nested(binder: Binder, stored: Stored, flat: np.ndarray, as_plain_text: bool) -> Any:
    present = ~np.isnan(flat)
    values = flat[present]
    if stored.enum is not None:
        values = np.array(binder.enums[stored.enum], object)[values.astype(np.intp) - 1]
    elif stored.boolean:
        values = values.astype(bool)
    elif ((np.abs(values) < 2**53) & (values == np.rint(values))).all():
        values = values.astype(np.int64)
    cells = np.full(len(flat), None)
    cells[present] = values.tolist()
    cells, lengths = cells.reshape(stored.shape), stored.row_lengths
    for number, axis in enumerate(stored.axes):
        if as_plain_text and axis.name in binder.symbols.open_enums:
            labels = binder.enums[axis.name]
            order = labels.numbers(Labels.found(labels, stored.name)) - 1
            cells = cells.take(order, number)
            lengths = lengths if lengths is None or number else lengths[order]
    if lengths is None:
        return cells.tolist()
    return [row[:length] for row, length in zip(cells.tolist(), lengths)]
