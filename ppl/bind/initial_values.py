"""Initial values, laid along each unknown's labels as data would be."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.declarations import join_for
from ppl.bind.stored import Stored
from ppl.data import Dataset, Labels, Supplied
from ppl.data.joins import Join
from ppl.errors import DataError, UsageError, suggestion


def initial_values_by_label(binder: Binder, init: Dataset) -> Iterator[tuple[Stored, Supplied]]:
    """Each unknown that has initial values, and those values in the order of its elements."""
    variables = binder.bound.variables
    names = [name for name in init.names() if not name.startswith(".RNG")]  # JAGS's seed
    unknowns = [name for name in names if name in variables and variables[name].has_cells]
    keys: set[str] = set()
    for name in unknowns:
        array = init.find(name)
        assert array is not None
        for axis, join in _joins(binder, variables[name], array, unknowns):
            keys.update(key.name for key in join.keys(array, axis))
            matched = join.match(array, axis)
            if matched is not None:
                array = matched.array
        yield variables[name], array
    for name in names:
        if name not in keys and name.partition("[")[0] not in unknowns:
            raise UsageError(
                f"`{name}` has an initial value, but is not an unknown of the model",
                hint=suggestion(name, variables),
            )


def _joins(
    binder: Binder, stored: Stored, array: Supplied, unknowns: list[str]
) -> Iterator[tuple[int, Join]]:
    """The axes that have labels. A flat list for a matrix goes by position."""
    if len(array.shape) != len(stored.axes):
        return
    for number, axis in enumerate(stored.axes):
        if axis.labels and axis.name in binder.enums:
            labels = Labels.of(axis.labels)
            join = join_for(binder.symbols, axis.name, labels, observed=False)
            yield number, replace(join, value_names=unknowns, input_names=unknowns)


def starting_numbers(binder: Binder, stored: Stored, array: Supplied) -> np.ndarray:
    """Flat, with NaN where the search is to find one."""
    if stored.enum is not None:
        return binder.inputs.codes(stored.enum, array).ravel()
    if array.is_text:
        message = f"the initial value of `{stored.name}` ({array.origin}) is not a number"
        raise DataError(message, hint="only a variable that is declared with an enum takes labels")
    return array.numbers().ravel()
