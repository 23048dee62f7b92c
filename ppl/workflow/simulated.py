"""Single draws from a model, as the values of its variables and as a data set to fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Bound
from ppl.bind.missing_cells import blank_cells, tested_by
from ppl.bind.stored import Stored
from ppl.data import Labels
from ppl.errors import UsageError
from ppl.inference.answer import Draws, Settings
from ppl.inference.generated_quantities import complete

MAX_EXACT_INTEGER = 2**53  # of a double


def first_draw(bound: Bound, draws: Draws, settings: Settings) -> dict[str, np.ndarray]:
    return draws_at(bound, draws, settings, [0])[0]


def draws_at(
    bound: Bound, draws: Draws, settings: Settings, places: Sequence[int]
) -> list[dict[str, np.ndarray]]:
    """Every variable's elements, flat, with NaN in the gaps. `places` count through all chains."""
    variables = bound.variables
    unknown = {
        name: np.flatnonzero(np.isnan(stored.known) & stored.defined)
        for name, stored in variables.items()
    }
    names = [name for name in variables if len(unknown[name])]
    cells = [variables[name].first + unknown[name] for name in names]
    picked = draws.values[np.unravel_index(places, draws.values.shape[:2])]
    chosen = Draws(draws.cells, picked[None], draws.redraws, draws.is_reported)
    values = [{name: stored.known.copy() for name, stored in variables.items()} for _ in places]
    for name, drawn in zip(names, complete(bound, chosen, cells, settings)):
        for of_draw, elements in zip(values, drawn[0]):
            of_draw[name][unknown[name]] = elements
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
    tested = {name.name for name in tested_by(symbols)}
    data: dict[str, Any] = {}
    written: list[Stored] = []
    for name in dict.fromkeys([*symbols.sizes, *symbols.inputs]):
        if name in drawn:
            stored = binder.bound.variables[name]
            elements = np.where(binder.random[name], values[name], _supplied_values(binder, name))
            if name in tested:  # the model must find the blanks that it was drawn with
                given = binder.inputs.bind(name, optional=True, drawn=True)
                elements = np.where(blank_cells(given, drawn=True).known, np.nan, elements)
        elif binder.dataset.find(name) is not None:
            stored = binder.inputs.bind(name, optional=False, drawn=False)
            elements = stored.known
        else:
            continue
        data[name] = _nested_lists(binder, stored, elements, as_plain_text)
        written.append(stored)
    for enum in _mistakable_for_tables(binder, written):
        data[enum] = list(_order(binder, enum, as_plain_text))
    return data


def _mistakable_for_tables(binder: Binder, written: Sequence[Stored]) -> list[str]:
    """The enums with an array along them, and a list of their labels that is just as long.

    The two could be columns of a table, so the data must state the order that the array follows.
    """
    axes = {axis.name for stored in written for axis in stored.axes}
    return [
        enum
        for enum, labels in binder.enums.items()
        if enum in axes and any(x.enum == enum and x.shape == (len(labels),) for x in written)
    ]


def _order(binder: Binder, enum: str, as_plain_text: bool) -> Labels:
    """An enum's labels, as they will stand when the data are read back."""
    labels = binder.enums[enum]
    is_sorted_again = as_plain_text and enum in binder.symbols.open_enums
    return Labels.found(labels, enum) if is_sorted_again else labels


def _supplied_values(binder: Binder, name: str) -> np.ndarray | float:
    """For the elements of an outcome that no `~` covers, such as the start of a series."""
    if binder.dataset.find(name) is None:
        return np.nan
    supplied = binder.inputs.bind(name, optional=True, drawn=True).known
    return supplied if len(supplied) == len(binder.random[name]) else np.nan


def _nested_lists(binder: Binder, stored: Stored, elements: np.ndarray, as_plain_text: bool) -> Any:
    cells = _json_values(binder, stored, elements).reshape(stored.shape)
    lengths = stored.row_lengths
    for place, axis in enumerate(stored.axes):
        if axis.name in binder.symbols.open_enums:
            order = binder.enums[axis.name].numbers(_order(binder, axis.name, as_plain_text)) - 1
            cells = cells.take(order, place)
            if place == 0 and lengths is not None:
                lengths = lengths[order]
    if lengths is None:
        return cells.tolist()
    return [row[:length] for row, length in zip(cells.tolist(), lengths)]


def _json_values(binder: Binder, stored: Stored, elements: np.ndarray) -> np.ndarray:
    """Labels, booleans, integers or floats, with None for NaN."""
    present = ~np.isnan(elements)
    values = elements[present]
    if stored.enum is not None:
        values = np.array(binder.enums[stored.enum], object)[values.astype(np.intp) - 1]
    elif stored.boolean:
        values = values.astype(bool)
    elif ((np.abs(values) < MAX_EXACT_INTEGER) & (values == np.rint(values))).all():
        values = values.astype(np.int64)
    cells = np.full(len(elements), None)
    cells[present] = values.tolist()
    return cells
