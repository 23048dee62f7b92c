"""The labels of a prediction, and the inputs that have a value for each, such as `age[Subject]`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.declarations import join_for
from ppl.bind.enums import rows_in_use
from ppl.data import Dataset, Labels, Supplied
from ppl.data.labels import lookalikes
from ppl.data.python_values import axis_names
from ppl.errors import DataError, Error


class LabelMerge:
    """Fitted labels keep their places and their values, unless the new data give them others.

    New labels follow them. But where the new data have a row of outcomes for each label, only
    their own labels are predicted.
    """

    def __init__(self, fit: Binder, data: Dataset, outcomes: Collection[str]) -> None:
        self.fit = fit
        self.symbols = fit.symbols
        self.data = data
        supplied = [name for name in self.symbols.inputs if data.find(name) is not None]
        self.of_new_rows = {
            enum: self._labels_of_new_rows(enum) for enum in self.symbols.open_enums
        }
        self.labels = {
            enum: fit.enums[enum].plus(new_labels) for enum, new_labels in self.of_new_rows.items()
        }
        for name in sorted(self.symbols.joined - set(supplied)):  # a new subject may bring an arm
            item = self.symbols.inputs[name]
            column = fit.dataset.find(name)
            if item.enum in self.labels and column is not None:
                used = rows_in_use(self.symbols, item, column, {**fit.enums, **self.labels})
                self.labels[item.enum] = self.labels[item.enum].plus(used.labels()[1])
        indexed = {enum for name in supplied for enum in self._axes(name).values()}
        observed = {enum for name in outcomes for enum in self._axes(name).values()}
        # The enums of which only the new data's labels are predicted.
        self.narrowed = indexed & observed
        for enum in self.narrowed:
            new_labels = self.of_new_rows[enum]
            labels = self.labels[enum]
            keeps_places = labels.ordered and new_labels == labels[: len(new_labels)]
            self.labels[enum] = Labels(
                new_labels, keeps_places, new_labels.declared, new_labels.origin
            )
        # The inputs that keep their fitted values for the labels that the new data lack.
        self.merged = {
            name
            for name in supplied
            if self._axes(name) and observed.isdisjoint(self._axes(name).values())
        }

    def _labels_of_new_rows(self, enum: str) -> Labels:
        """Those of the new rows, in the order that a plain list beside them follows."""
        columns = (self.data.find(item.name) for item in self.symbols.open_enums[enum])
        parts = [column.labels()[1] for column in columns if column is not None]
        if not parts:
            return self.fit.enums[enum]
        new_labels = Labels.merged(parts)
        return self.fit.enums[enum] if set(new_labels) == set(self.fit.enums[enum]) else new_labels

    def _axes(self, name: str) -> dict[int, str]:
        """An input's axes whose labels come from the data, and their enums."""
        item = self.symbols.inputs.get(name)
        sizes = enumerate(getattr(size, "name", "") for size in (item and item.shape) or ())
        return {axis: enum for axis, enum in sizes if enum in self.symbols.open_enums}

    def values(self, name: str, column: Supplied) -> Supplied:
        """What is supplied for an input, in a form that the prediction matches by label."""
        if self.data.find(name) is None:
            return self._named(column, self.fit.enums)
        self._require_one_order(column)
        column = self._named(self._named(column, self.of_new_rows), self.labels)
        return self._merged(column) if name in self.merged else column

    def _has_key(self, column: Supplied, axis: int, labels: Labels) -> bool:
        """Whether the data say which label each value along this axis belongs to."""
        enum = self._axes(column.name)[axis]
        whole = column.whole or column
        is_own_key = column.from_table and self.symbols.inputs[column.name].enum == enum
        return is_own_key or bool(join_for(self.symbols, enum, labels, False).keys(whole, axis))

    def _is_plain(self, column: Supplied, axis: int, labels: Labels) -> bool:
        """Whether it has a value for each of these labels, by position."""
        if column.shape[axis : axis + 1] != (len(labels),) or self._has_key(column, axis, labels):
            return False
        return not column.from_table or bool(axis) or self.fit.dataset.find(column.name) is column

    def _named(self, column: Supplied, labels: Mapping[str, Labels]) -> Supplied:
        """A plain list, with the labels that it follows by position written in."""
        for axis, enum in self._axes(column.name).items():
            if self._is_plain(column, axis, labels[enum]):
                column = _with_names(column, axis, labels[enum])
        return column

    def _require_one_order(self, column: Supplied) -> None:
        """A plain list could follow the new rows' labels or the results', so those must agree."""
        for axis, enum in self._axes(column.name).items():
            new_labels = self.of_new_rows[enum]
            labels = self.labels[enum]
            if (
                len(new_labels) == len(labels)
                and new_labels != labels
                and self._is_plain(column, axis, new_labels)
            ):
                raise DataError(
                    f"the new `{column.name}` has no labels, and could follow either of two orders",
                    self.symbols.inputs[column.name].span,
                    [
                        f"the new rows have {new_labels.listing()}",
                        f"the results have {labels.listing()}",
                    ],
                    f"supply it in a table with a column `{enum}`, or as a pandas Series",
                )

    def _merged(self, column: Supplied) -> Supplied:
        """With the fitted values for the labels that it lacks."""
        if len(axes := self._axes(column.name)) > 1:
            return column
        ((axis, enum),) = axes.items()
        labels = self.labels[enum]
        old = self._fitted(column.name, axis, enum)
        keys = self._keys(column, axis, enum)
        listed = {label for key in keys for label in key.labels()[1]}
        kept = [label for label in self.fit.enums[enum] if label not in listed]
        if old is None or not keys or not kept or listed.isdisjoint(labels):
            return column
        given = Labels(label for label in labels if label not in kept)
        new = self._along(column, axis, enum, given)
        parts = [self._cells(x) for x in (old.arranged(axis, labels.numbers(kept) - 1), new)]
        if len({np.moveaxis(part, axis, 0).shape[1:] for part in parts}) > 1:
            return column
        whole = Supplied(column.name, column.origin, np.concatenate(parts, axis))
        return _with_names(whole, axis, Labels([*kept, *given]))

    def _keys(self, column: Supplied, axis: int, enum: str) -> list[Supplied]:
        join = join_for(self.symbols, enum, self.labels[enum], False)
        return join.keys(column, axis) if axis < len(column.shape) else []

    def _along(self, column: Supplied, axis: int, enum: str, labels: Labels) -> Supplied:
        """In the order of these labels."""
        try:
            matched = join_for(self.symbols, enum, labels, False).match(column, axis)
        except DataError as error:
            error.span = self.symbols.inputs[column.name].span
            self.hint_at_lacking_label(error, column, labels)
            raise
        return column if matched is None else matched[0]

    def _fitted(self, name: str, axis: int, enum: str) -> Supplied | None:
        column = self.fit.dataset.find(name)
        return column and self._along(column, axis, enum, self.fit.enums[enum])

    def _cells(self, column: Supplied) -> np.ndarray:
        """Numbers, or else the text of labels."""
        if self.symbols.inputs[column.name].enum is None:
            return column.numbers()
        codes, labels = column.labels()
        return np.array([*labels, ""], object)[codes]

    def hint_at_lacking_label(
        self, error: Error, supplied: Supplied, labels: Labels | None = None
    ) -> None:
        """If an input has no value for one of `labels` (by default, for any), say where it goes."""
        for axis, enum in self._axes(supplied.name).items():
            listed = {x for key in self._keys(supplied, axis, enum) for x in key.labels()[1]}
            lacking = [label for label in labels or self.labels[enum] if label not in listed]
            if not listed or not lacking:
                continue
            is_misspelt = any(lacking[0] in group for group in lookalikes([*listed, lacking[0]]))
            if not is_misspelt:  # the join's own hint names the other spelling
                error.hint = (
                    f"give `{supplied.name}` for `{lacking[0]}` in the new data: "
                    "as a column beside the new rows, or in a second table"
                )

    def differs(self, name: str) -> bool:
        """Whether a fitted label has another value, or there are new labels."""
        new, old = self.data.find(name), self.fit.dataset.find(name)
        assert new is not None
        axes = self._axes(name)
        if old is None or any(self.labels[enum] != self.fit.enums[enum] for enum in axes.values()):
            return True
        new = self.values(name, new)
        for axis, enum in axes.items():
            if axis >= len(new.shape):
                return True
            new, old = (self._along(x, axis, enum, self.labels[enum]) for x in (new, old))
        return not replace(new, names=()).agrees_with(replace(old, names=()))


def _with_names(column: Supplied, axis: int, labels: Labels) -> Supplied:
    names = [column.names_along(place) for place in range(len(column.shape))]
    names[axis] = axis_names(list(labels), column.origin)
    if axis:
        return replace(column, names=tuple(names))
    return replace(column, names=tuple(names), table=(), from_table=False, whole=None, kept=None)
