"""The labels of a prediction, and the inputs that have a value for each, such as `age[Subject]`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.enums import rows_in_use
from ppl.bind.inputs import join_for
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
        self.own = {enum: self._labels_of_new_rows(enum) for enum in self.symbols.open_enums}
        self.labels = {enum: fit.enums[enum].plus(own) for enum, own in self.own.items()}
        for name in sorted(self.symbols.joined - set(supplied)):  # a new subject may bring an arm
            item = self.symbols.inputs[name]
            found = fit.dataset.find(name)
            if item.enum in self.labels and found is not None:
                used = rows_in_use(self.symbols, item, found, {**fit.enums, **self.labels})
                self.labels[item.enum] = self.labels[item.enum].plus(used.labels()[1])
        indexed, observed = (
            {enum for name in names for enum in self._axes(name).values()}
            for names in (supplied, outcomes)
        )
        self.narrowed = indexed & observed
        for enum in self.narrowed:
            own = self.own[enum]
            labels = self.labels[enum]
            keeps_places = labels.ordered and own == labels[: len(own)]
            self.labels[enum] = Labels(own, keeps_places, own.declared, own.origin)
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
        own = Labels.merged(parts)
        return self.fit.enums[enum] if set(own) == set(self.fit.enums[enum]) else own

    def _axes(self, name: str) -> dict[int, str]:
        """An input's axes whose labels come from the data, and their enums."""
        item = self.symbols.inputs.get(name)
        sizes = enumerate(getattr(size, "name", "") for size in (item and item.shape) or ())
        return {axis: enum for axis, enum in sizes if enum in self.symbols.open_enums}

    def values(self, name: str, found: Supplied) -> Supplied:
        """What is supplied for an input, in a form that the prediction matches by label."""
        if self.data.find(name) is None:
            return self._named(found, self.fit.enums)
        self._require_one_order(found)
        found = self._named(self._named(found, self.own), self.labels)
        return self._merged(found) if name in self.merged else found

    def _has_key(self, found: Supplied, axis: int, labels: Labels) -> bool:
        enum = self._axes(found.name)[axis]
        whole = found.whole or found
        is_own_key = found.from_table and self.symbols.inputs[found.name].enum == enum
        return is_own_key or bool(join_for(self.symbols, enum, labels, False).keys(whole, axis))

    def _is_plain(self, found: Supplied, axis: int, labels: Labels) -> bool:
        """Whether it has a value for each of these labels, by position."""
        if found.shape[axis : axis + 1] != (len(labels),) or self._has_key(found, axis, labels):
            return False
        return not found.from_table or bool(axis) or self.fit.dataset.find(found.name) is found

    def _named(self, found: Supplied, labels: Mapping[str, Labels]) -> Supplied:
        for axis, enum in self._axes(found.name).items():
            if self._is_plain(found, axis, labels[enum]):
                found = _with_names(found, axis, labels[enum])
        return found

    def _require_one_order(self, found: Supplied) -> None:
        for axis, enum in self._axes(found.name).items():
            own = self.own[enum]
            labels = self.labels[enum]
            if len(own) == len(labels) and own != labels and self._is_plain(found, axis, own):
                raise DataError(
                    f"the new `{found.name}` has no labels, and could follow either of two orders",
                    self.symbols.inputs[found.name].span,
                    [f"the new rows have {own.listing()}", f"the results have {labels.listing()}"],
                    f"supply it in a table with a column `{enum}`, or as a pandas Series",
                )

    def _merged(self, found: Supplied) -> Supplied:
        """With the fitted values for the labels that it lacks."""
        if len(axes := self._axes(found.name)) > 1:
            return found
        ((axis, enum),) = axes.items()
        labels = self.labels[enum]
        old = self._fitted(found.name, axis, enum)
        keys = self._keys(found, axis, enum)
        listed = {label for key in keys for label in key.labels()[1]}
        kept = [label for label in self.fit.enums[enum] if label not in listed]
        if old is None or not keys or not kept or listed.isdisjoint(labels):
            return found
        given = Labels(label for label in labels if label not in kept)
        new = self._along(found, axis, enum, given)
        parts = [self._cells(x) for x in (old.arranged(axis, labels.numbers(kept) - 1), new)]
        if len({np.moveaxis(part, axis, 0).shape[1:] for part in parts}) > 1:
            return found
        whole = Supplied(found.name, found.origin, np.concatenate(parts, axis))
        return _with_names(whole, axis, Labels([*kept, *given]))

    def _keys(self, found: Supplied, axis: int, enum: str) -> list[Supplied]:
        join = join_for(self.symbols, enum, self.labels[enum], False)
        return join.keys(found, axis) if axis < len(found.shape) else []

    def _along(self, found: Supplied, axis: int, enum: str, labels: Labels) -> Supplied:
        """In the order of these labels."""
        try:
            matched = join_for(self.symbols, enum, labels, False).match(found, axis)
        except DataError as error:
            error.span = self.symbols.inputs[found.name].span
            self.hint_at_lacking_label(error, found, labels)
            raise
        return found if matched is None else matched[0]

    def _fitted(self, name: str, axis: int, enum: str) -> Supplied | None:
        found = self.fit.dataset.find(name)
        return found and self._along(found, axis, enum, self.fit.enums[enum])

    def _cells(self, found: Supplied) -> np.ndarray:
        """Numbers, or else the text of labels."""
        if self.symbols.inputs[found.name].enum is None:
            return found.numbers()
        codes, labels = found.labels()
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


def _with_names(found: Supplied, axis: int, labels: Labels) -> Supplied:
    names = [found.names_along(place) for place in range(len(found.shape))]
    names[axis] = axis_names(list(labels), found.origin)
    if axis:
        return replace(found, names=tuple(names))
    return replace(found, names=tuple(names), table=(), from_table=False, whole=None, kept=None)
