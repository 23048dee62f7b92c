"""Binding `data` declarations to what was supplied: their sizes, their axes and their values."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.declarations import blaming, join_for, not_supplied, size_names, supplied_for
from ppl.bind.label_rules import LabelRules
from ppl.bind.positional import PositionChecks
from ppl.bind.stored import Stored, require_size
from ppl.data import Dataset, Labels, Supplied
from ppl.data.joins import Join
from ppl.errors import DataError, ModelError, counted, describe, suggestion
from ppl.syntax import tree
from ppl.variables import Axis


class KnownSize(NamedTuple):
    length: int
    source: str  # what set it, for messages


class Inputs:
    """The inputs of one model on one set of data. `evaluate` computes a default or a size."""

    def __init__(
        self,
        rules: LabelRules,
        dataset: Dataset,
        bound: Bound,
        evaluate: Callable[[tree.Expression], np.ndarray],
    ) -> None:
        self.symbols = rules.symbols
        self.enums = rules.enums
        self.dataset = dataset
        self.cells = bound.builder.cells
        self.warnings = bound.warnings
        self.evaluate = evaluate
        self.positions = PositionChecks(rules.symbols, rules, dataset)
        self.sizes: dict[str, KnownSize] = {}

    def size(self, name: str) -> int:
        """From a supplied size, else a supplied array, else a default."""
        if name not in self.sizes:
            self.sizes[name] = self._supplied_size(name) or self._default_size(name)
        return self.sizes[name].length

    def _supplied_size(self, name: str) -> KnownSize | None:
        users = self.symbols.sizes[name]
        direct = self.dataset.find(name)
        if direct is not None:
            is_declared_cell = name in self.symbols.inputs and direct.shape == (1,)
            if not direct.from_table or is_declared_cell:
                length = _as_length(name, direct.numbers(), users[0][0])
                return KnownSize(length, f"`{name}` in {direct.origin}")
        for item, axis in users:
            array = supplied_for(item, self.dataset)
            if array is not None:
                length = _with_declared_rank(item, array.shape)[axis]
                return KnownSize(length, f"`{item.name}` in {array.origin}")
        return None

    def _default_size(self, name: str) -> KnownSize:
        users = self.symbols.sizes[name]
        declared = self.symbols.inputs.get(name)
        if declared is not None and declared.default is not None:
            length = _as_length(name, self.evaluate(declared.default), declared)
            return KnownSize(length, "its default")
        for item, axis in users:
            if item.default is not None and not _mentions(item.default, name):
                shape = _with_declared_rank(item, self.evaluate(item.default).shape)
                return KnownSize(shape[axis], f"the default of `{item.name}`")
        error = not_supplied(users[0][0], self.dataset)
        error.notes += (f"so its length `{name}` is unknown; to simulate it, use --set {name}=100",)
        raise error

    def axis(self, size: tree.Expression) -> Axis:
        name = size.name if isinstance(size, tree.Name) else None
        if name is not None and name in self.enums:
            return Axis(len(self.enums[name]), name, self.enums[name])
        if name in self.symbols.sizes:
            return Axis(self.size(name), name)
        return Axis(_as_length(size.span.text, self.evaluate(size), size), name)

    def bind(self, name: str, optional: bool, drawn: bool) -> Stored:
        """An input's values. An `optional` one may be absent; a `drawn` one may be resized."""
        item = self.symbols.inputs.get(name)
        if name in self.symbols.sizes and (item is None or not item.shape):
            length = np.array([float(self.size(name))])
            return Stored(name, (), self.cells, length, np.ones(1, bool))
        assert item is not None
        array = supplied_for(item, self.dataset)
        values = None
        if array is not None:
            array, values = self._supplied_values(item, array)
        elif item.default is not None:
            values = self.evaluate(item.default)
        elif not optional:
            raise not_supplied(item, self.dataset)

        axes = self._axes(item, array, values)
        shape = tuple(axis.size for axis in axes)
        size = require_size(name, shape, item.span)
        if array is None and values is not None:
            values = _default_in_shape(values, shape, drawn)
        if values is None:
            values = np.full(shape, np.nan)
        elif item.shape is not None:
            values = values.reshape(_with_declared_rank(item, values.shape))
            self._require_lengths(item, array, axes, values)

        known = np.ascontiguousarray(values, float).reshape(size)
        known.flags.writeable = False  # it may be shared with the data set
        has_gaps = np.isnan(known.min(initial=0.0))
        defined = ~np.isnan(known) if has_gaps else np.broadcast_to(True, size)
        stored = Stored(name, axes, self.cells, known, defined, item.enum, array)
        stored.has_default = array is None and item.default is not None
        if array is not None and array.padding is not None and len(shape) == 2:
            stored.row_lengths = (~array.padding).sum(1)
        return stored

    def _axes(
        self, item: tree.Data, array: Supplied | None, values: np.ndarray | None
    ) -> tuple[Axis, ...]:
        """As declared, or else those of the values. A table of one row gives single numbers."""
        if item.shape is not None:
            return tuple(map(self.axis, item.shape))
        if values is None or (array is not None and array.from_table and values.shape == (1,)):
            return ()
        return tuple(map(Axis, values.shape))

    def _supplied_values(self, item: tree.Data, array: Supplied) -> tuple[Supplied, np.ndarray]:
        with blaming(item):
            self.positions.require_paired_rows(item, array)
            array, absent = self._joined(item, array)
            values = array.numbers() if item.enum is None else self.codes(item.enum, array)
        if absent.any():
            values = np.where(absent, np.nan, values)
        return array, values

    def codes(self, enum: str, array: Supplied) -> np.ndarray:
        """What each cell stands for, with NaN for a missing one."""
        labels = self.enums[enum]
        codes, written = array.labels()
        numbers = array.numbers_as_enum(labels)
        strays = np.argwhere((numbers == 0) & (codes >= 0))
        if len(strays):
            index = tuple(map(int, strays[0]))
            label = written[codes[index]]
            raise DataError(
                f"`{label}` in `{array.name}` is not a label of {enum} ({array.place(index)})",
                notes=[f"its labels are {labels.listing()}"],
                hint=suggestion(label, labels),
            )
        return np.where(numbers == 0, np.nan, numbers)

    def _joined(self, item: tree.Data, array: Supplied) -> tuple[Supplied, np.ndarray]:
        """The values along each enum's labels, and the cells that no chosen row fills."""
        rank = len(array.shape)
        sizes = size_names(item)
        if len(sizes) != rank:
            sizes = [None] * rank
        absent = np.array(False)
        for axis, size in enumerate(sizes):
            if size is None or size not in self.enums:
                self.positions.require_in_place(item, array, axis, size)
                continue
            join = join_for(self.symbols, size, self.enums[size], self.symbols.is_random(item.name))
            matched = join.match(array, axis)
            if matched is None:
                continue
            array = matched.array
            absent = absent | matched.absent.reshape(-1, *[1] * (rank - axis - 1))
            if matched.unmatched and join.observed:
                self._report_lost_outcomes(array, join, Labels(matched.unmatched))
        return array, absent

    def _report_lost_outcomes(self, array: Supplied, join: Join, lost: Labels) -> None:
        """A table of covariates may list more than the labels, but an outcome would be lost."""
        message = f"`{array.name}` ({array.origin}) has values for what is no label of {join.enum}"
        if join.labels.origin is None:
            hint = "add them to the `enum` line, or leave them out of the data"
            raise DataError(f"{message}: {lost.listing()}", hint=hint)
        warning = describe("warning", f"{message}, so the fit leaves out {lost.listing()}")
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _require_lengths(
        self, item: tree.Data, array: Supplied | None, axes: tuple[Axis, ...], values: np.ndarray
    ) -> None:
        if not values.size and any(axis.size == 0 for axis in axes):
            return
        for number, (axis, length) in enumerate(zip(axes, values.shape), 1):
            if axis.size == length:
                continue
            actual = counted(length, "value")
            if len(axes) > 1:
                actual += f" along axis {number}"
            wanted = f"it is declared with {axis.size}"
            if axis.name:
                wanted = f"{axis.name} is {axis.size}"
            if axis.name in self.sizes:
                wanted += f", set by {self.sizes[axis.name].source}"
            kind = ModelError if array is None else DataError
            raise kind(f"`{item.name}` has {actual}, but {wanted}", item.span)


def _mentions(expression: tree.Expression, name: str) -> bool:
    return any(isinstance(node, tree.Name) and node.name == name for node in expression.walk())


def _default_in_shape(values: np.ndarray, shape: tuple[int, ...], drawn: bool) -> np.ndarray | None:
    """A single number fills the array. A default of another size gives way to draws."""
    if values.shape == ():
        return np.full(shape, values)
    return None if drawn and values.shape != shape else values


def _as_length(name: str, value: np.ndarray, node: tree.Node) -> int:
    if value.size != 1 or not value.item() >= 0 or not value.item().is_integer():
        actual = f"{value.item():g}" if value.size == 1 else "an array"
        raise DataError(f"the size `{name}` must be a whole number, but is {actual}", node.span)
    return int(value.item())


def _with_declared_rank(item: tree.Data, shape: tuple[int, ...]) -> tuple[int, ...]:
    """One value, or none, fits any number of indices."""
    rank = len(item.shape or ())
    if len(shape) == rank:
        return shape
    if np.prod(shape) == 1:
        return (1,) * rank
    if shape == (0,):
        return (0,) * rank
    indices = "1 index" if rank == 1 else f"{rank} indices"
    actual = f"has shape {list(shape)}" if shape else "is one number"
    raise DataError(f"`{item.name}` is declared with {indices}, but {actual}", item.span)
