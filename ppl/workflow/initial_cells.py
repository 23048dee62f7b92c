"""From the values of `--init` to the cells that they start."""

from __future__ import annotations

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.initial_values import initial_values_by_label, starting_numbers
from ppl.data import Dataset, Supplied
from ppl.errors import DataError, counted
from ppl.ir.statements import Random


def initial_cells(binder: Binder, init: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Random cells, and their starting values. A value for any other element is passed over."""
    bound = binder.bound
    is_random = bound.builder.cells.mask(random.target for random in bound.randoms)
    cells = [np.empty(0, np.int64)]
    values = [np.empty(0)]
    for stored, supplied in initial_values_by_label(binder, init):
        numbers = starting_numbers(binder, stored, supplied)
        if len(numbers) != len(stored.known):
            raise DataError(
                f"`{stored.name}` has {counted(len(stored.known), 'element')}, "
                f"but {counted(len(numbers), 'initial value')}"
            )
        is_used = ~np.isnan(numbers) & is_random[stored.first : stored.first + len(numbers)]
        offsets = np.flatnonzero(is_used)
        for random in bound.randoms:
            if random.origin.name == stored.name:
                covered = np.intersect1d(random.target - stored.first, offsets)
                _require_in_support(random, numbers[covered], supplied)
        cells.append(stored.first + offsets)
        values.append(numbers[offsets])
    return np.concatenate(cells), np.concatenate(values)


def _require_in_support(random: Random, values: np.ndarray, supplied: Supplied) -> None:
    low, high = random.lower.low, random.upper.high
    outside = values[(values < low) | (values > high)]
    if len(outside):
        raise DataError(
            f"the initial value {outside[0]:g} of `{random.origin.name}` ({supplied.origin}) "
            "is impossible",
            random.origin.span,
            hint=f"give a value between {low:g} and {high:g}",
        )
