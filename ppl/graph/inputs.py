"""Binding `data` declarations to what was supplied."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.data import Dataset, Supplied
from ppl.errors import DataError, Error, ModelError, counted, suggestion
from ppl.graph.outline import Outline
from ppl.graph.stored import Stored, require_size
from ppl.ir.tables import Cells
from ppl.results.variable import Axis
from ppl.syntax import tree


def supplied_for(item: tree.Data, dataset: Dataset) -> Supplied | None:
    try:
        return dataset.find(item.name)
    except Error as error:
        raise DataError(error.message, item.span, error.notes, error.hint) from None


def not_supplied(item: tree.Data, dataset: Dataset) -> Error:
    names = dataset.names()
    notes = (
        [f"the data have: {', '.join(names[:12])}{', ...' * (len(names) > 12)}"] if names else []
    )
    hint = suggestion(item.name, names) or (
        f"supply it with --data FILE or --set {item.name}={'[...]' if item.shape else 'VALUE'}"
        ", or with `data=` in Python"
    )
    return DataError(f"no value was supplied for `{item.name}`", item.span, notes, hint)


def enum_labels(
    outline: Outline, dataset: Dataset, warnings: list[str]
) -> dict[str, tuple[str, ...]]:
    """Every enum's labels: as declared, or the sorted distinct values of its inputs."""
    enums = {name: enum.labels for name, enum in outline.enums.items()}
    for name, items in outline.open_enums.items():
        columns = [s for item in items if (s := supplied_for(item, dataset)) is not None]
        written = [
            n
            for item in items
            if item.default
            for n in item.default.walk()
            if isinstance(n, tree.Label)
        ]
        if not columns and written:
            enums[name] = tuple(sorted({node.label for node in written}))
            continue
        if not columns:
            error = not_supplied(items[0], dataset)
            error.notes += (f"with no `enum {name} = {{...}}`, its labels must come from the data",)
            raise error
        labels = {label: None for column in columns for label in column.labels()[1]}
        as_numbers = not any(column.is_text or column.is_boolean for column in columns)
        enums[name] = tuple(
            labels if len(columns) == 1 else sorted(labels, key=float if as_numbers else None)
        )
        warnings += [warning for column in columns for warning in column.label_warnings()]
    return enums


class Inputs:
    def __init__(
        self,
        outline: Outline,
        dataset: Dataset,
        enums: dict[str, tuple[str, ...]],
        cells: Cells,
        numbers: Callable[[tree.Expression], np.ndarray],
    ) -> None:
        self.outline, self.dataset, self.enums = outline, dataset, enums
        self.cells, self.numbers = cells, numbers
        self.sizes: dict[str, tuple[int, str]] = {}  # each with what set it

    def size(self, name: str) -> int:
        """From a supplied size, else a supplied array, else a default."""
        if name not in self.sizes:
            self.sizes[name] = self._find_size(name)
        return self.sizes[name][0]

    def _find_size(self, name: str) -> tuple[int, str]:
        users, declared = self.outline.sizes[name], self.outline.inputs.get(name)
        direct = self.dataset.find(name)
        if direct is not None and (not direct.from_table or (declared and direct.shape == (1,))):
            return self._whole(name, direct.numbers(), users[0][0]), f"`{name}` in {direct.origin}"
        for item, axis in users:
            found = supplied_for(item, self.dataset)
            if found is not None:
                return self._fitted(item, found.shape)[axis], f"`{item.name}` in {found.origin}"
        if declared is not None and declared.default is not None:
            return self._whole(name, self.numbers(declared.default), declared), "its default"
        for item, axis in users:
            if item.default is not None and not any(
                isinstance(node, tree.Name) and node.name == name for node in item.default.walk()
            ):
                shape = self._fitted(item, self.numbers(item.default).shape)
                return shape[axis], f"the default of `{item.name}`"
        error = not_supplied(users[0][0], self.dataset)
        error.notes += (f"so its length `{name}` is unknown; to simulate it, use --set {name}=100",)
        raise error

    @staticmethod
    def _whole(name: str, value: np.ndarray, item: tree.Node) -> int:
        if value.size != 1 or not value.item() >= 0 or not value.item().is_integer():
            found = f"{value.item():g}" if value.size == 1 else "an array"
            raise DataError(f"the size `{name}` must be a whole number, but is {found}", item.span)
        return int(value.item())

    @staticmethod
    def _fitted(item: tree.Data, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The supplied shape, as one of the declared rank."""
        rank = len(item.shape or ())
        if len(shape) != rank and np.prod(shape) == 1:
            return (1,) * rank
        if len(shape) != rank and shape == (0,):
            return (0,) * rank
        if len(shape) != rank:
            found = f"has shape {list(shape)}" if shape else "is one number"
            message = (
                f"`{item.name}` is declared with {rank} "
                f"ind{'ex' if rank == 1 else 'ices'}, but {found}"
            )
            raise DataError(message, item.span)
        return shape

    def axis(self, size: tree.Expression) -> Axis:
        name = size.name if isinstance(size, tree.Name) else None
        if name in self.enums:
            return Axis(len(self.enums[name]), name, self.enums[name])
        if name in self.outline.sizes:
            return Axis(self.size(name), name)
        return Axis(self._whole(size.span.text, self.numbers(size), size), name)

    def bind(self, name: str, optional: bool, drawn: bool) -> Stored:
        """An input's values. An `optional` one may be absent; a `drawn` one may be resized."""
        item = self.outline.inputs.get(name)
        if name in self.outline.sizes and (item is None or not item.shape):
            return Stored(
                name, (), self.cells, np.array([float(self.size(name))]), np.ones(1, bool)
            )
        assert item is not None
        found, values = supplied_for(item, self.dataset), None
        if found is not None:
            values = self._values(item, found)
        elif item.default is not None:
            values = self.numbers(item.default)
        elif not optional:
            raise not_supplied(item, self.dataset)
        if item.shape is not None:
            axes = tuple(map(self.axis, item.shape))
        elif values is None or (found is not None and found.from_table and values.shape == (1,)):
            axes = ()
        else:
            axes = tuple(map(Axis, values.shape))
        shape = tuple(axis.size for axis in axes)
        size = require_size(name, shape, item.span)
        if values is not None and values.shape == () and found is None:
            values = np.full(shape, values)
        if values is None or (drawn and found is None and values.shape != shape):
            values = np.full(shape, np.nan)
        elif item.shape is not None:
            values = self._in_order(
                item, found, axes, values.reshape(self._fitted(item, values.shape))
            )
        known = np.array(values, float).reshape(size)
        stored = Stored(name, axes, self.cells, known, ~np.isnan(known), item.enum, found)
        if found is not None and found.padding is not None and len(shape) == 2:
            stored.row_lengths = (~found.padding).sum(1)
        return stored

    def _values(self, item: tree.Data, found: Supplied) -> np.ndarray:
        try:
            return found.numbers() if item.enum is None else self._codes(item.enum, found)
        except Error as error:
            raise DataError(error.message, item.span, error.notes, error.hint) from None

    def _codes(self, enum: str, found: Supplied) -> np.ndarray:
        (codes, written), labels = found.labels(), self.enums[enum]
        places = {label: place for place, label in enumerate(labels, 1)}
        if not any(label[:1].isdigit() for label in labels) and not found.is_text:
            places |= {str(place): place for place in places.values()}  # labels given by number
        for code, label in enumerate(written):
            if label not in places:
                index = tuple(map(int, np.argwhere(codes == code)[0]))
                raise DataError(
                    f"`{label}` in `{found.name}` is not a label of {enum} ({found.place(index)})",
                    notes=[f"its labels are {', '.join(labels[:20])}"],
                    hint=suggestion(label, labels),
                )
        return np.array([*(places[label] for label in written), np.nan])[codes]

    def _in_order(
        self, item: tree.Data, found: Supplied | None, axes: tuple[Axis, ...], values: np.ndarray
    ) -> np.ndarray:
        """Check the lengths, and put labelled columns in their enum's order."""
        for number, (axis, length) in enumerate(zip(axes, values.shape), 1):
            if axis.size != length and (values.size or np.prod([a.size for a in axes])):
                where = f" along axis {number}" * (len(axes) > 1)
                setter = f", set by {self.sizes[axis.name][1]}" if axis.name in self.sizes else ""
                wanted = (
                    f"{axis.name} is {axis.size}{setter}"
                    if axis.name
                    else f"it is declared with {axis.size}"
                )
                kind = ModelError if found is None else DataError
                raise kind(
                    f"`{item.name}` has {counted(length, 'value')}{where}, but {wanted}", item.span
                )
        written, labels = found.column_labels if found else None, axes[-1].labels if axes else None
        if (
            written is None
            or labels is None
            or (
                written == tuple(str(k + 1) for k in range(len(labels)))
                and set(written) != set(labels)
            )
        ):
            return values
        if set(written) != set(labels):
            message = f"the columns of `{item.name}` are {', '.join(written)}"
            raise DataError(f"{message}, but {axes[-1].name} has {', '.join(labels)}", item.span)
        return values[..., [written.index(label) for label in labels]]
