"""Laying supplied values along an enum's labels: by label, never by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.data.join_keys import KeySearch
from ppl.data.labels import without_case_or_spacing
from ppl.data.supplied import Supplied
from ppl.errors import DataError
from ppl.quick_dataclass import dataclass

ABSENT = -1  # the position of a label that has no row


class Matched(NamedTuple):
    array: Supplied  # in the order of the labels
    absent: np.ndarray  # for each label, whether no chosen row gives its value
    unmatched: list[str]  # what the key holds that is no label


@dataclass(frozen=True)
class Join(KeySearch):
    """How one axis of an input meets an enum."""

    observed: bool = False

    def match(self, supplied: Supplied, axis: int) -> Matched | None:
        """The values in the labels' order; None if the axis has no key, and goes by position."""
        if axis == 0 and supplied.whole is not None and supplied.kept is not None:
            array, chosen = supplied.whole, supplied.kept
        else:
            array, chosen = supplied, np.arange(supplied.shape[axis])
        is_column = array.from_table and axis == 0
        keys = self.keys(array, axis)
        if not keys and self._lists_the_labels(array):
            keys = [array]
        if not keys:
            if is_column:
                self.require_plain_list(array)
            self.require_no_key_beside(array, axis)
            return None
        key, positions = self._agreed_key(array, axis, keys, chosen)
        if is_column:
            self.require_no_rival(array, key)
        self.require_index_is_meant(array, key)
        codes, texts = key.labels()
        used = np.unique(codes[chosen])
        unmatched = [texts[code] for code in used[used >= 0] if not self.labels.number(texts[code])]
        arranged = array.arranged(axis, np.maximum(positions, 0))
        return Matched(arranged, positions == ABSENT, unmatched)

    def _lists_the_labels(self, array: Supplied) -> bool:
        """Whether it is its own key, as in `data site[Site]: Site`."""
        is_worded_column = array.from_table and len(array.shape) == 1 and array.is_text
        return is_worded_column and self.labels_held(array) > 0

    def _agreed_key(
        self, array: Supplied, axis: int, keys: Sequence[Supplied], chosen: np.ndarray
    ) -> tuple[Supplied, np.ndarray]:
        """Of several columns that could be the key, all that work must give the same values."""
        values = comparable_values(array, axis)
        working: list[tuple[Supplied, np.ndarray]] = []
        faults: list[DataError] = []
        for key in keys:
            try:
                working.append((key, self._positions(array, values, key, chosen)))
            except DataError as fault:
                faults.append(fault)
        if not working:
            raise faults[0]
        key, positions = working[0]
        for other, other_positions in working[1:]:
            if not np.array_equal(values[positions], values[other_positions], equal_nan=True):
                raise DataError(
                    f"`{key.name}` and `{other.name}` in {array.origin} both hold labels of "
                    f"{self.enum}, and give `{array.name}` different values",
                    hint=f"name one column, the one to match by, `{self.enum}`",
                )
        return key, positions

    def _positions(
        self, array: Supplied, values: np.ndarray, key: Supplied, chosen: np.ndarray
    ) -> np.ndarray:
        """For each label, a position that holds its value."""
        count = len(self.labels)
        numbers = key.numbers_among(self.labels)
        is_held = np.isin(np.arange(1, count + 1), numbers)
        if not is_held.all():
            raise self._no_value(array, key, self.labels[int(is_held.argmin())])
        positions, clashes = _first_of_each(numbers, values, chosen, count)
        if len(clashes):
            label = numbers[clashes[0]] - 1
            rows = (int(positions[label]), int(clashes[0]))
            raise DataError(
                f"`{array.name}` has two values for `{self.labels[label]}`",
                notes=[f"one is in {key.place((row,))}" for row in rows if key.rows is not None],
                hint=f"correct one; if it varies within {self.enum}, declare `{array.name}[N]`",
            )
        if not self.observed and (positions == ABSENT).any():
            # A label whose rows were all left out keeps its covariates, though not its outcomes.
            anywhere, clashes = _first_of_each(numbers, values, np.arange(len(numbers)), count)
            anywhere[numbers[clashes] - 1] = ABSENT
            positions = np.where(positions == ABSENT, anywhere, positions)
        return positions

    def _no_value(self, array: Supplied, key: Supplied, label: str) -> DataError:
        texts = key.labels()[1]
        spelling = without_case_or_spacing(label).lstrip("0")
        near = [text for text in texts if without_case_or_spacing(text).lstrip("0") == spelling]
        if near:
            hint = f"`{near[0]}` and `{label}` differ; spell them alike"
        elif array.from_table:
            hint = f"add a row that gives its `{array.name}`, or leave out the rows of `{label}`"
        else:
            hint = "add one; to go by position, pass a plain list, which has no names"
        return DataError(
            f"`{array.name}` ({array.origin}) has no value for `{label}`, a label of {self.enum}",
            notes=[f"it has values for {texts.listing() or 'none'}"],
            hint=hint,
        )


def comparable_values(array: Supplied, axis: int) -> np.ndarray:
    """A row of numbers for each position along the axis, equal where the values are."""
    if array.is_numeric:
        values = array.numbers()
    else:
        codes = array.labels()[0]
        values = np.where(codes < 0, np.nan, codes)
    values = np.moveaxis(values, axis, 0)
    return values.reshape(len(values), int(np.prod(values.shape[1:])))


def _first_of_each(
    numbers: np.ndarray, values: np.ndarray, rows: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's first row, by preference one with a value, and the rows that contradict it."""
    rows = rows[numbers[rows] > 0]
    is_blank = np.isnan(values[rows]).all(1)
    filled = rows[~is_blank]
    filled_first = np.concatenate([filled, rows[is_blank]])
    labels, firsts = np.unique(numbers[filled_first], return_index=True)
    positions = np.full(count, ABSENT)
    positions[labels - 1] = filled_first[firsts]
    actual = values[filled]
    expected = values[positions[numbers[filled] - 1]]
    agree = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return positions, filled[~agree.all(1)]
