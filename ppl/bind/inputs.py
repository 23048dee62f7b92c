"""Binding `data` declarations to what was supplied."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.label_rules import LabelRules, literal
from ppl.bind.stored import Stored, require_size
from ppl.data import Dataset, Labels, Supplied
from ppl.data.cell_text import loose
from ppl.data.joins import Join
from ppl.data.pairing import misplaced_numbers, require_same_order
from ppl.errors import DataError, Error, ModelError, counted, describe, suggestion
from ppl.graph.symbol_table import SymbolTable, base_name
from ppl.syntax import tree
from ppl.variables import Axis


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


def join_for(symbols: SymbolTable, enum: str, labels: Labels, observed: bool) -> Join:
    labelled = {name for name, item in symbols.inputs.items() if item.enum == enum}
    keys, values = labelled - symbols.joined, symbols.joined - labelled
    return Join(enum, labels, keys, values, symbols.inputs.keys(), observed)


class Inputs:
    def __init__(
        self,
        rules: LabelRules,
        dataset: Dataset,
        bound: Bound,
        numbers: Callable[[tree.Expression], np.ndarray],
    ) -> None:
        self.rules, self.symbols, self.enums = rules, rules.symbols, rules.enums
        self.dataset = dataset
        self.cells, self.warnings, self.numbers = bound.builder.cells, bound.warnings, numbers
        self.sizes: dict[str, tuple[int, str]] = {}  # each with what set it

    def size(self, name: str) -> int:
        """From a supplied size, else a supplied array, else a default."""
        if name not in self.sizes:
            self.sizes[name] = self._find_size(name)
        return self.sizes[name][0]

    def _find_size(self, name: str) -> tuple[int, str]:
        users, declared = self.symbols.sizes[name], self.symbols.inputs.get(name)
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
        if name is not None and name in self.enums:
            return Axis(len(self.enums[name]), name, self.enums[name])
        if name in self.symbols.sizes:
            return Axis(self.size(name), name)
        return Axis(self._whole(size.span.text, self.numbers(size), size), name)

    def bind(self, name: str, optional: bool, drawn: bool) -> Stored:
        """An input's values. An `optional` one may be absent; a `drawn` one may be resized."""
        item = self.symbols.inputs.get(name)
        if name in self.symbols.sizes and (item is None or not item.shape):
            return Stored(
                name, (), self.cells, np.array([float(self.size(name))]), np.ones(1, bool)
            )
        assert item is not None
        found, values = supplied_for(item, self.dataset), None
        if found is not None:
            found, values = self._values(item, found)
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
            values = values.reshape(self._fitted(item, values.shape))
            self._require_lengths(item, found, axes, values)
        known = np.array(values, float).reshape(size)
        stored = Stored(name, axes, self.cells, known, ~np.isnan(known), item.enum, found)
        if found is not None and found.padding is not None and len(shape) == 2:
            stored.row_lengths = (~found.padding).sum(1)
        return stored

    def _values(self, item: tree.Data, found: Supplied) -> tuple[Supplied, np.ndarray]:
        try:
            self._require_paired_rows(item, found)
            found, absent = self._joined(item, found)
            values = found.numbers() if item.enum is None else self.codes(item.enum, found)
            return found, np.where(absent, np.nan, values) if absent.any() else values
        except Error as error:
            raise DataError(error.message, item.span, error.notes, error.hint) from None

    def codes(self, enum: str, found: Supplied) -> np.ndarray:
        """What each cell stands for, with NaN for a missing one."""
        labels, (codes, written) = self.enums[enum], found.labels()
        numbers = found.numbers_among(labels)
        if not any(label[:1].isdigit() for label in labels) and not found.is_text:
            by_number = found.numbers_among(Labels(str(k + 1) for k in range(len(labels))))
            numbers = np.where(numbers == 0, by_number, numbers)
        if len(strays := np.argwhere((numbers == 0) & (codes >= 0))):
            index = tuple(map(int, strays[0]))
            label = written[codes[index]]
            raise DataError(
                f"`{label}` in `{found.name}` is not a label of {enum} ({found.place(index)})",
                notes=[f"its labels are {labels.listing()}"],
                hint=suggestion(label, labels),
            )
        return np.where(numbers == 0, np.nan, numbers)

    def _joined(self, item: tree.Data, found: Supplied) -> tuple[Supplied, np.ndarray]:
        """The values along each enum's labels, and the cells that no chosen row fills."""
        absent = np.array(False)
        sizes = [getattr(size, "name", None) for size in item.shape or ()]
        for axis in range(len(found.shape)):
            enum = sizes[axis] if len(sizes) == len(found.shape) else None
            if enum is None or enum not in self.enums:
                picking = self.rules.picked_by.get((item.name, axis))
                if picking := picking or self._named_by(item, found, axis, enum or ""):
                    self._join(item, picking).require_in_place(found, axis)
                elif enum is not None:
                    self._require_numbered_in_place(item, found, axis, enum)
                continue
            join = self._join(item, enum)
            if matched := join.match(found, axis):
                found, gaps, left = matched
                absent = absent | gaps.reshape(-1, *[1] * (len(found.shape) - axis - 1))
                if left and join.observed:
                    self._tell_of_lost(item, found, join, Labels(left))
            elif not axis and not found.from_table:
                join.require_no_key_beside(found, self._arrays_beside(found))
        return found, absent

    def _join(self, item: tree.Data, enum: str) -> Join:
        return join_for(self.symbols, enum, self.enums[enum], self.symbols.is_random(item.name))

    def _tell_of_lost(self, item: tree.Data, found: Supplied, join: Join, left: Labels) -> None:
        """A table of covariates may list more than the labels, but an outcome would be lost."""
        message = f"`{item.name}` ({found.origin}) has values for what is no label of {join.enum}"
        if join.labels.origin is None:
            hint = "add them to the `enum` line, or leave them out of the data"
            raise DataError(f"{message}: {left.listing()}", hint=hint)
        warning = describe("warning", f"{message}, so the fit leaves out {left.listing()}")
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _require_numbered_in_place(
        self, item: tree.Data, found: Supplied, axis: int, size: str
    ) -> None:
        """A plain number picks a place, so the data must not give that number to another."""
        if not found.table and not found.names:
            return
        picker = self._picker(item, found, axis)
        # Of `value_counts()`, the results would print p[1] for the commonest value.
        sharing = (self.dataset.find(x.name) for x, _ in self.symbols.sizes.get(size, ()))
        alone = not found.from_table and sum(bool(x and x.names) for x in sharing) == 1
        if picker is None and not alone:
            return
        inputs = set(map(loose, self.symbols.inputs))
        for key in misplaced_numbers(found, axis, picker or ""):
            if loose(key.name) in inputs:
                continue
            use = f"`{picker}` picks from `{item.name}`" if picker else f"`{item.name}` goes"
            owner = f"`{key.name}`" if key.name else "its index"
            fix = f"sort the table by {owner}" if key.name else "sort it, as with sort_index()"
            if picker in self.symbols.inputs:
                fix += f", or declare `data {picker}[N]: Id, {item.name}[Id]`"
            raise DataError(
                f"{use} by position, but {owner} in {found.origin} numbers the values in "
                "another order",
                hint=f"to match by number, {fix}; to go by position, leave out {owner}",
            )

    def _picker(self, item: tree.Data, found: Supplied, axis: int) -> str | None:
        """A number or a plain input that indexes this axis, or an input that numbers one as long.

        The last is the `subject` of `u[subject]`, where `u[s]` reads `age[s]`.
        """
        length = found.shape[axis]
        for array, place, index in self._indices():
            is_direct = (array, place) == (item.name, axis)
            if (
                is_direct
                and literal(index)
                and not found.from_table
                and not self.symbols.is_random(item.name)
            ):
                return index.span.text
            picker = self.symbols.inputs.get(base_name(index) or "")
            if picker is None or picker is item or picker.enum is not None or not picker.shape:
                continue
            values = self.dataset.find(picker.name)
            if values is None or not values.is_numeric:
                continue
            # The last subjects may have no trials, or `--where` may have left them out.
            as_long = length / 2 < np.nanmax(values.numbers(), initial=0) <= length
            if is_direct or (as_long and not values.is_beside(found)):
                return picker.name
        return None

    def _indices(self) -> Iterator[tuple[str, int, tree.Expression]]:
        """Each index in the program, with the array and the axis that it is put on."""
        for entry in self.symbols.entries:
            for name, indices in self.symbols.reads(entry):
                yield from ((name.name, axis, index) for axis, index in enumerate(indices))

    def _require_paired_rows(self, item: tree.Data, found: Supplied) -> None:
        for axis, size in enumerate((item.shape or ())[: len(found.shape)]):
            name = getattr(size, "name", "")
            for other, other_axis in self.symbols.sizes.get(name, ()):
                if other is item and other_axis == axis:
                    break
                earlier = supplied_for(other, self.dataset)
                if earlier is None or earlier.shape[other_axis:][:1] != (found.shape[axis],):
                    continue
                if axis or other_axis or not found.is_beside(earlier):
                    require_same_order(earlier, other_axis, found, axis, f"share the size {name}")

    def _named_by(self, item: tree.Data, found: Supplied, axis: int, size: str) -> str | None:
        """The enum whose labels name the places of `age[S]`, if no input says whose they are."""
        sharing = [other for other, _ in self.symbols.sizes.get(size, ())]
        enums = self.symbols.open_enums if sharing and not any(x.enum for x in sharing) else ()
        return next((x for x in enums if self._join(item, x).is_named_along(found, axis)), None)

    def _arrays_beside(self, found: Supplied) -> list[Supplied]:
        arrays = (x.value for x in self.dataset.entries if isinstance(x.value, Supplied))
        return [x for x in arrays if x.origin == found.origin and not x.from_table]

    def _require_lengths(
        self, item: tree.Data, found: Supplied | None, axes: tuple[Axis, ...], values: np.ndarray
    ) -> None:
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
