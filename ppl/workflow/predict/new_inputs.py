"""New inputs for a fitted model: which rows they replace, and the data that result."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.declarations import blaming
from ppl.data import Dataset, Labels, Supplied
from ppl.data.dataset import DataEntry
from ppl.data.serial_dates import require_one_epoch
from ppl.errors import DataError, Error, suggestion
from ppl.syntax import tree
from ppl.workflow.predict.axis_analysis import AxisAnalysis
from ppl.workflow.predict.named_axes import NamedAxes
from ppl.workflow.predict.new_labels import LabelMerge
from ppl.workflow.predict.program_axes import Dim


def outcomes_of(fit: Binder) -> list[str]:
    """The variables that the fit observed: as data, by `observe`, or as in `log(y) ~ ...`."""
    names = list(fit.bound.observed)
    for entry in fit.symbols.entries:
        if entry.name is not None and isinstance(entry.node, tree.Observe):
            names.append(entry.name)
        elif entry.name is None and entry.target is not None:
            read = (part.name for part in entry.target.walk() if isinstance(part, tree.Name))
            names += [name for name in read if name in fit.symbols.inputs]
    return list(dict.fromkeys(names))


def _is_supplied(data: Dataset, name: str) -> bool:
    try:
        return data.find(name) is not None
    except DataError as error:
        columns = (entry.value for entry in data.columns_like(name))
        if len({column.origin for column in columns if isinstance(column, Supplied)}) > 1:
            error.hint = "keep one of them in the new data; to pick a sheet, use --predict-sheet"
        raise


class NewInputs:
    """The rows of a model are the first axes of what it observes.

    They are replaced if the new data supply an input along them, or their number.
    """

    def __init__(self, fit: Binder, data: Dataset | None) -> None:
        self.fit = fit
        self.symbols = fit.symbols
        self.shapes = AxisAnalysis(fit)
        self.are_given = data is not None
        self.data = data or Dataset()
        self.names = list(dict.fromkeys([*self.symbols.inputs, *self.symbols.sizes]))
        self.supplied = {name for name in self.names if _is_supplied(self.data, name)}
        if self.are_given and not self.supplied:
            hints = (suggestion(name, self.names) for name in self.data.names())
            hint = next(filter(None, hints), f"its inputs are {', '.join(self.names) or 'none'}")
            raise DataError("the new data supply none of the model's inputs", hint=hint)
        for name in sorted(self.supplied & self.symbols.inputs.keys()):
            with blaming(self.symbols.inputs[name]):
                require_one_epoch(fit.dataset.find(name), self.data.find(name))
        self.outcomes = outcomes_of(fit)
        self.new_lengths = dict(self._new_lengths())
        self.touched = self.shapes.following(self.new_lengths)  # all that the new data lie along
        self.first_axes = {dim for name in self.outcomes for dim in self.shapes.dims(name)[:1]}
        self.groups = self._gathered(self.supplied)  # a group's number is its name
        observed = {dim for name in self.outcomes for dim in self.shapes.dims(name)}
        self.replaced = {dim for dim in observed if self._is_replaced(dim)}
        self.rows = self.replaced & self.first_axes
        self.data = NamedAxes(self.shapes, self.data, self.outcomes, self.rows).in_fitted_order()
        self.by_label = LabelMerge(fit, self.data, self.outcomes)
        self.dataset = self._dataset() if self.are_given else fit.dataset

    def _new_lengths(self) -> Iterator[tuple[Dim, int | None]]:
        """The axes of what is supplied, and the numbers that are, since those may be sizes."""
        for name in sorted(self.supplied):
            supplied = self.data.find(name)
            dims = self.shapes.dims(name)
            assert supplied is not None
            if dims:
                yield from zip(dims, (*supplied.shape, *[1] * len(dims)))
            elif supplied.shape in ((), (1,)):
                value = np.nan if supplied.is_text else supplied.numbers().item()
                is_count = value >= 0 and value.is_integer()
                yield name, int(value) if is_count else None

    def _new_length(self, dim: Dim) -> int | None:
        same = self.shapes.same(dim)
        return next((length for d, length in self.new_lengths.items() if d in same), None)

    def _gathered(self, columns: Collection[str]) -> set[Dim]:
        """The axes that some predictors point into, as `g` does in a[g[i]]."""
        rows = self.shapes.following(self.first_axes)
        gathered = set[Dim]()
        for dim, column in set(self.shapes.gathers):
            along = self.shapes.dims(column)[0]
            same = self.shapes.same(dim)
            is_predictor = column in columns and column not in self.outcomes
            if is_predictor and along in rows and along not in same:
                gathered |= same
        return gathered

    def _is_replaced(self, dim: Dim) -> bool:
        """Whether the new data bring other cases along it, and not more of the fitted groups."""
        same = self.shapes.same(dim)
        is_labelled = not same.isdisjoint(self.fit.enums)
        return dim in self.touched and dim not in self.groups and not is_labelled

    def _dataset(self) -> Dataset:
        """The new inputs, and the fitted ones that still fit them."""
        discarded = self._discarded_axes()
        kept = []
        filled = dict[str, object]()
        for name in self.names:
            supplied = self.data.find(name)
            if supplied is None and self._keeps_fitted_values(name, discarded):
                supplied = self.fit.dataset.find(name)
            if supplied is not None:
                kept.append(DataEntry(name, self.by_label.values(name, supplied)))
            elif (stand_in := self._stand_in(name, discarded)) is not None:
                filled[name] = stand_in
        return Dataset(tuple(kept)).with_values(filled, "the new data")

    def _discarded_axes(self) -> set[Dim]:
        """Those along which the fitted values belong to other cases than the new ones."""
        shapes = self.shapes
        resized = {dim for dim, length in self.new_lengths.items() if length != shapes.length(dim)}
        changed = self.rows | (shapes.following(resized) & (self.replaced | self.groups))
        discarded = set().union(*map(shapes.same, changed))
        labelled = self.symbols.open_enums.keys() - self.by_label.narrowed
        return discarded.difference(*map(shapes.same, labelled))  # values stay with their labels

    def _keeps_fitted_values(self, name: str, discarded: set[Dim]) -> bool:
        dims = self.shapes.dims(name) or [name]  # a number may count an axis
        return discarded.isdisjoint(dims) and not self._is_relabelled(name)

    def _stand_in(self, name: str, discarded: set[Dim]) -> int | np.ndarray | None:
        """For what is not supplied: a size, or empty cells for an outcome that declares none."""
        dims = self.shapes.dims(name)
        if not dims:
            return self._size(name, name in discarded)
        if name not in self.fit.bound.observed or self.symbols.inputs[name].shape is not None:
            return None
        lengths = [
            self._new_length(dim) if dim in discarded else self.shapes.length(dim) for dim in dims
        ]
        return None if None in lengths else np.full(lengths, np.nan)  # type: ignore[arg-type]

    def _is_relabelled(self, name: str) -> bool:
        """Whether it is wholly an outcome, with a row for each label, and those are replaced."""
        if name not in self.fit.bound.observed:
            return False
        stored = self.fit.bound.variables[name]
        is_narrowed = any(axis.name in self.by_label.narrowed for axis in stored.axes)
        return is_narrowed and bool(self.fit.random[name][stored.defined].all())

    def _size(self, name: str, is_replaced: bool) -> int | None:
        """Of a number that counts an axis, unless a supplied array is declared with it."""
        users = [item.name for item, _ in self.symbols.sizes.get(name, ())]
        if not self.supplied.isdisjoint(users):
            return None
        if is_replaced:
            return self._new_length(name)
        return self.shapes.length(name) if users else None

    def differs(self, name: str) -> bool:
        """Whether an input has other values than it had in the fit."""
        new = self.data.find(name)
        old = self.fit.dataset.find(name)
        if new is not None and name in self.by_label.merged:
            return self.by_label.differs(name)
        return new is not None and (old is None or not new.agrees_with(old))

    def moving(self) -> set[Dim]:
        """The axes of cases that may differ from the fit's: rows, trials and groups."""
        groups = self._gathered(self.names) & self.touched
        cases = self.replaced | groups | self._moving_enums() | self._moving_computed_sizes()
        return self.shapes.following(cases)

    def cases(self) -> set[Dim]:
        """The axes of all cases, whether or not the new data move them."""
        observed = (dim for name in self.outcomes for dim in self.shapes.dims(name))
        return self.shapes.following([*observed, *self._gathered(self.names)])

    def _moving_enums(self) -> set[str]:
        """Groups with new labels or new values, and listed labels that serve as the rows."""
        moving = set()
        for enum, items in self.symbols.open_enums.items():
            is_category = any(item.name in self.outcomes for item in items)
            has_grown = len(self.by_label.labels[enum]) > len(self.fit.enums[enum])
            if not is_category and (has_grown or enum in self.touched):
                moving.add(enum)
        listed = self.fit.enums.keys() - self.symbols.open_enums.keys()
        return moving | (listed & self.touched & self.shapes.following(self.first_axes))

    def _moving_computed_sizes(self) -> set[Dim]:
        """Such as `max(g)`, if `g` is supplied and some variable is that long."""
        shapes = self.shapes
        axes = {dim for name in self.fit.bound.variables for dim in shapes.dims(name)}
        return {
            size
            for size, read in shapes.computed.items()
            if read & self.supplied and shapes.following([size]) & axes
        }

    def hint_at_new_data(self, fault: Error) -> None:
        """The cure for an input that lacks values lies in the new data, not in a fit's options."""
        declared_at = {item.span: name for name, item in self.symbols.inputs.items()}
        for error in (fault, *fault.others):
            if not isinstance(error, DataError) or error.span not in declared_at:
                continue
            name = declared_at[error.span]
            if (supplied := self.dataset.find(name)) is not None:
                self.by_label.hint_at_lacking_label(error, supplied)
            else:
                error.notes = (f"the new data have: {Labels(self.data.names()).listing()}",)
                unread = set(self.data.names()) - self.supplied
                error.hint = suggestion(name, unread) or (
                    f"add `{name}` to the new data, which replace the rows that it was fitted with"
                )

    def enums(self) -> list[tree.Enum]:
        """The labels that came from the data, as `enum` lines."""
        return [
            tree.Enum(items[0].span, enum, self.by_label.labels[enum])
            for enum, items in self.symbols.open_enums.items()
            if self.are_given
        ]
