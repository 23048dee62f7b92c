"""Axes of inputs that go by position, which the data's own identifiers must not contradict."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppl.bind.declarations import join_for, size_names, supplied_for
from ppl.bind.label_rules import LabelRules
from ppl.bind.written_labels import literal
from ppl.data import Dataset, Supplied
from ppl.data.cell_text import loose
from ppl.data.joins import Join
from ppl.data.pairing import misplaced_numbers, require_same_order
from ppl.errors import DataError
from ppl.graph.symbol_table import SymbolTable, base_name
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree


def indexings(symbols: SymbolTable) -> Iterator[tuple[str, int, tree.Expression]]:
    """Each index in the program, after the array and the axis that it is put on."""
    for entry in symbols.entries:
        for name, indices in symbols.reads(entry):
            for axis, index in enumerate(indices):
                yield name.name, axis, index


@dataclass(frozen=True)
class PositionChecks:
    symbols: SymbolTable
    rules: LabelRules
    dataset: Dataset

    def require_paired_rows(self, item: tree.Data, array: Supplied) -> None:
        """Inputs that share a size pair up by position. Each is checked against earlier ones."""
        for axis, size in enumerate(size_names(item)[: len(array.shape)]):
            for other, other_axis in self.symbols.sizes.get(size or "", ()):
                if other is item and other_axis == axis:
                    break
                earlier = supplied_for(other, self.dataset)
                if earlier is None or earlier.shape[other_axis:][:1] != (array.shape[axis],):
                    continue
                if axis or other_axis or not array.is_beside(earlier):
                    require_same_order(earlier, other_axis, array, axis, f"share the size {size}")

    def require_in_place(
        self, item: tree.Data, array: Supplied, axis: int, size: str | None
    ) -> None:
        """An axis with no enum, from which labels or plain numbers pick by position."""
        enum = self.rules.picked_by.get((item.name, axis))
        if enum is not None:
            _require_labelled_in_place(self._join(enum), array, axis)
        elif size is not None:
            enum = self._enum_that_names(array, axis, size)
            if enum is not None:
                _require_labelled_in_place(self._join(enum), array, axis)
            else:
                self._require_numbered_in_place(item, array, axis, size)

    def _join(self, enum: str) -> Join:
        return join_for(self.symbols, enum, self.rules.enums[enum], observed=False)

    def _enum_that_names(self, array: Supplied, axis: int, size: str) -> str | None:
        """The enum whose words name the places of `age[S]`, if no input says whose they are."""
        sharing = [item for item, _ in self.symbols.sizes.get(size, ())]
        if not sharing or any(item.enum for item in sharing):
            return None
        for enum in self.symbols.open_enums:
            join = self._join(enum)
            if array.shape[axis] != len(join.labels):
                continue
            for key in join.keys(array, axis):
                if key.is_text and join.labels_held(key) == len(join.labels):
                    return enum
        return None

    def _require_numbered_in_place(
        self, item: tree.Data, array: Supplied, axis: int, size: str
    ) -> None:
        """A plain number picks a place, so the data must not give that number to another."""
        if not array.table and not array.names:
            return
        picker = self._picker(item, array, axis)
        if picker is None and not self._is_only_indexed_input(array, size):
            return
        inputs = set(map(loose, self.symbols.inputs))
        for key in misplaced_numbers(array, axis, picker or ""):
            if loose(key.name) in inputs:
                continue
            use = f"`{picker}` picks from `{item.name}`" if picker else f"`{item.name}` goes"
            key_name = f"`{key.name}`" if key.name else "its index"
            fix = f"sort the table by {key_name}" if key.name else "sort it, as with sort_index()"
            if picker in self.symbols.inputs:
                fix += f", or declare `data {picker}[N]: Id, {item.name}[Id]`"
            raise DataError(
                f"{use} by position, but {key_name} in {array.origin} numbers the values in "
                "another order",
                hint=f"to match by number, {fix}; to go by position, leave out {key_name}",
            )

    def _is_only_indexed_input(self, array: Supplied, size: str) -> bool:
        """Its index then numbers the results: of `value_counts()`, p[1] would be the commonest."""
        sharing = (self.dataset.find(item.name) for item, _ in self.symbols.sizes.get(size, ()))
        indexed = [other for other in sharing if other is not None and other.names]
        return not array.from_table and len(indexed) == 1

    def _picker(self, item: tree.Data, array: Supplied, axis: int) -> str | None:
        """A number or a plain input that indexes this axis, or an input that numbers one as long.

        The last is the `subject` of `u[subject]`, where `u[s]` reads `age[s]`.
        """
        length = array.shape[axis]
        is_parameter_list = not array.from_table and not self.symbols.is_random(item.name)
        for indexed, indexed_axis, index in indexings(self.symbols):
            is_direct = (indexed, indexed_axis) == (item.name, axis)
            if is_direct and is_parameter_list and literal(index):
                return index.span.text
            picker = self.symbols.inputs.get(base_name(index) or "")
            if picker is None or picker is item or picker.enum is not None or not picker.shape:
                continue
            values = self.dataset.find(picker.name)
            if values is None or not values.is_numeric:
                continue
            # The last subjects may have no trials, or `--where` may have left them out.
            as_long = length / 2 < np.nanmax(values.numbers(), initial=0) <= length
            if is_direct or (as_long and not values.is_beside(array)):
                return picker.name
        return None


def _require_labelled_in_place(join: Join, array: Supplied, axis: int) -> None:
    places = np.arange(1, len(join.labels) + 1)
    for key in filter(join.is_key, join.keys(array, axis)):
        if not np.array_equal(key.numbers_among(join.labels)[: len(places)], places):
            sizes = f"..., {join.enum}" if axis else join.enum
            raise DataError(
                f"labels of {join.enum} pick from `{array.name}` by position, "
                f"but {array.origin} labels its values in another order",
                hint=f"to match by label, declare it with {join.enum} as that size: "
                f"`data {array.name}[{sizes}]`",
            )
