"""The labels of a prediction, and the inputs that have a value for each, such as `age[Subject]`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.declarations import blaming, join_for, size_names
from ppl.bind.enums import lookalike_error, rows_in_use
from ppl.data import Dataset, Labels, Supplied
from ppl.data.joins import Join
from ppl.data.labels import lookalikes
from ppl.data.python_values import axis_names
from ppl.errors import DataError, Error
from ppl.workflow.predict.name_dependencies import (
    dependencies,
    transformed_outcomes,
    with_descendants,
)


class LabelMerge:
    """Fitted labels keep their places and their values, unless the new data give them others.

    New labels follow them. But where the new data have a row of outcomes for each label, only
    their own labels are predicted.
    """

    def __init__(self, fit: Binder, data: Dataset, outcomes: Collection[str]) -> None:
        self.fit = fit
        self.symbols = fit.symbols
        self.data = data
        self.outcomes = outcomes
        self.supplied = [name for name in self.symbols.inputs if data.find(name) is not None]
        # For each enum, the labels that the new data have; then those that the results have.
        self.of_new_rows = {enum: self._of_new_rows(enum) for enum in self.symbols.open_enums}
        self.labels = {enum: fit.enums[enum].plus(new) for enum, new in self.of_new_rows.items()}
        self._add_joined_labels()
        self._require_no_lookalikes()
        of_outcomes = self._enums_along(outcomes)
        # The enums of which only the new data's labels are predicted.
        self.narrowed = self._enums_along(self.supplied) & of_outcomes
        for enum in self.narrowed:
            self.labels[enum] = self._only_new_labels(enum)
        # The inputs that keep their fitted values for the labels that the new data lack.
        self.merged = {
            name
            for name in self.supplied
            if self._axes(name) and of_outcomes.isdisjoint(self._enums_along([name]))
        }

    def _of_new_rows(self, enum: str) -> Labels:
        """The new rows' labels, in the order that a plain list beside them follows."""
        fitted = self.fit.enums[enum]
        columns = self._columns(enum, self.data)
        if enum not in self._enums_along(self.supplied):  # else the new data describe their labels
            columns = [column for column in columns if not self._is_only_predicted(column.name)]
        parts = [column.labels()[1] for column in columns]
        if not parts:
            return fitted
        new_labels = Labels.merged(parts)
        return fitted if set(new_labels) == set(fitted) else new_labels

    def _is_only_predicted(self, name: str) -> bool:
        """Whether it is an outcome that explains none, so that its new values add no category."""
        if name not in self.fit.bound.observed:
            return False
        graph = dependencies(self.symbols)
        outcomes = [*self.outcomes, *transformed_outcomes(graph)]
        return with_descendants(graph, graph.succ[name]).isdisjoint(outcomes)

    def _columns(self, enum: str, data: Dataset) -> list[Supplied]:
        """Those that hold an enum's labels."""
        columns = (data.find(item.name) for item in self.symbols.open_enums[enum])
        return [column for column in columns if column is not None]

    def _add_joined_labels(self) -> None:
        """Under `arm[Subject]: Arm`, the fitted table may give a new subject a new arm."""
        for name in sorted(self.symbols.joined.difference(self.supplied)):
            item = self.symbols.inputs[name]
            column = self.fit.dataset.find(name)
            if item.enum in self.labels and column is not None:
                used = rows_in_use(self.symbols, item, column, {**self.fit.enums, **self.labels})
                self.labels[item.enum] = self.labels[item.enum].plus(used.labels()[1])

    def _require_no_lookalikes(self) -> None:
        """`Patient` for the fitted `patient` would be drawn from the prior, as a new group."""
        for enum, labels in self.labels.items():
            if alike := lookalikes(labels):
                columns = [*self._columns(enum, self.fit.dataset), *self._columns(enum, self.data)]
                declared_at = self.symbols.open_enums[enum][0].span
                raise lookalike_error(enum, alike[0], columns, declared_at)

    def _only_new_labels(self, enum: str) -> Labels:
        """They have an order only if each keeps the place that it has among all the labels."""
        new_labels = self.of_new_rows[enum]
        labels = self.labels[enum]
        keeps_places = labels.ordered and new_labels == labels[: len(new_labels)]
        return Labels(new_labels, keeps_places, new_labels.declared, new_labels.origin)

    def _axes(self, name: str) -> dict[int, str]:
        """An input's axes whose labels come from the data, and their enums."""
        if name not in self.symbols.inputs:
            return {}
        sizes = enumerate(size_names(self.symbols.inputs[name]))
        return {axis: enum for axis, enum in sizes if enum in self.symbols.open_enums}

    def _enums_along(self, names: Collection[str]) -> set[str]:
        return {enum for name in names for enum in self._axes(name).values()}

    def _join(self, enum: str, labels: Labels) -> Join:
        return join_for(self.symbols, enum, labels, observed=False)

    def values(self, name: str, column: Supplied) -> Supplied:
        """What is supplied for an input, in a form that the prediction matches by label."""
        if self.data.find(name) is None:
            return self._named(column, self.fit.enums)
        self._require_one_order(column)
        # A plain list has a value for each label of the new rows, or else of the results.
        column = self._named(column, self.of_new_rows)
        column = self._named(column, self.labels)
        return self._merged(column) if name in self.merged else column

    def _has_key(self, column: Supplied, axis: int, labels: Labels) -> bool:
        """Whether the data say which label each value along this axis belongs to."""
        enum = self._axes(column.name)[axis]
        all_rows = column.whole or column
        is_own_key = column.from_table and self.symbols.inputs[column.name].enum == enum
        return is_own_key or bool(self._join(enum, labels).keys(all_rows, axis))

    def _is_plain(self, column: Supplied, axis: int, labels: Labels) -> bool:
        """Whether it has a value for each of these labels, by position."""
        is_as_long = axis < len(column.shape) and column.shape[axis] == len(labels)
        if not is_as_long or self._has_key(column, axis, labels):
            return False
        is_rows_of_table = column.from_table and axis == 0
        is_fitted = self.fit.dataset.find(column.name) is column  # the fit took it by position
        return is_fitted or not is_rows_of_table

    def _named(self, column: Supplied, labels: Mapping[str, Labels]) -> Supplied:
        """A plain list, with the labels that it follows by position written in."""
        for axis, enum in self._axes(column.name).items():
            if self._is_plain(column, axis, labels[enum]):
                with blaming(self.symbols.inputs[column.name]):
                    self._join(enum, labels[enum]).require_no_key_beside(column, axis)
                column = _with_names(column, axis, labels[enum])
        return column

    def _require_one_order(self, column: Supplied) -> None:
        """A plain list could follow the new rows' labels or the results', so those must agree."""
        for axis, enum in self._axes(column.name).items():
            new_labels = self.of_new_rows[enum]
            labels = self.labels[enum]
            has_two_orders = len(new_labels) == len(labels) and new_labels != labels
            if has_two_orders and self._is_plain(column, axis, new_labels):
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
        axes = self._axes(column.name)
        if len(axes) > 1:
            return column
        ((axis, enum),) = axes.items()
        labels = self.labels[enum]
        fitted = self._fitted(column.name, axis, enum)
        listed = self._listed(column, axis, enum)
        kept = [label for label in self.fit.enums[enum] if label not in listed]
        if fitted is None or not kept or listed.isdisjoint(labels):
            return column
        given = Labels(label for label in labels if label not in kept)
        new = self._along(column, axis, enum, given)
        old_cells = self._cells(fitted.arranged(axis, labels.numbers(kept) - 1))
        new_cells = self._cells(new)
        if _other_lengths(old_cells, axis) != _other_lengths(new_cells, axis):
            return column
        both = Supplied(column.name, column.origin, np.concatenate([old_cells, new_cells], axis))
        return _with_names(both, axis, Labels([*kept, *given]))

    def _listed(self, column: Supplied, axis: int, enum: str) -> set[str]:
        """The labels that the data name along an axis; none if they go by position."""
        if axis >= len(column.shape):
            return set()
        keys = self._join(enum, self.labels[enum]).keys(column, axis)
        return {label for key in keys for label in key.labels()[1]}

    def _along(self, column: Supplied, axis: int, enum: str, labels: Labels) -> Supplied:
        """In the order of these labels."""
        try:
            matched = self._join(enum, labels).match(column, axis)
        except DataError as error:
            error.span = self.symbols.inputs[column.name].span
            self.hint_at_lacking_label(error, column, labels)
            raise
        return column if matched is None else matched.array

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
            listed = self._listed(supplied, axis, enum)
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
        new = self.data.find(name)
        old = self.fit.dataset.find(name)
        assert new is not None
        axes = self._axes(name)
        if old is None or any(self.labels[enum] != self.fit.enums[enum] for enum in axes.values()):
            return True
        new = self.values(name, new)
        for axis, enum in axes.items():
            if axis >= len(new.shape):
                return True
            new = self._along(new, axis, enum, self.labels[enum])
            old = self._along(old, axis, enum, self.labels[enum])
        return not replace(new, names=()).agrees_with(replace(old, names=()))


def _other_lengths(cells: np.ndarray, axis: int) -> tuple[int, ...]:
    return (*cells.shape[:axis], *cells.shape[axis + 1 :])


def _with_names(column: Supplied, axis: int, labels: Labels) -> Supplied:
    """With these labels along an axis. If that is the first, it leaves the table that it was in."""
    names = [column.names_along(place) for place in range(len(column.shape))]
    names[axis] = axis_names(list(labels), column.origin)
    if axis:
        return replace(column, names=tuple(names))
    return replace(column, names=tuple(names), table=(), from_table=False, whole=None, kept=None)
