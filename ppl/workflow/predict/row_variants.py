"""The predictive program bound to other rows than the new ones, for `check_rows` to compare."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.bind.binder import Binder
from ppl.errors import Error
from ppl.syntax import tree
from ppl.workflow.predict.densities_at_draw import tiled
from ppl.workflow.predict.held_cells import HeldCells
from ppl.workflow.predict.name_dependencies import with_ancestors
from ppl.workflow.predict.predictive_binder import PredictiveProblem
from ppl.workflow.predict.program_axes import Dim
from ppl.workflow.predict.row_links import RowLinks

Columns = Mapping[str, np.ndarray]


class RowSet(NamedTuple):
    """The rows of the fit, or of the new data, along one axis."""

    binder: Binder
    length: int


class Cut(NamedTuple):
    """Masks of the rows. Those that are `kept` must not depend on those that are `altered`."""

    kept: np.ndarray
    altered: np.ndarray


class RowVariants:
    """Bindings that differ along one axis. Each is None if the model cannot take its rows."""

    def __init__(
        self,
        predictive: PredictiveProblem,
        held_cells: HeldCells,
        links: RowLinks,
        axis: Dim,
        sharing: Collection[str],
    ) -> None:
        self.sharing = sharing  # the variables that rightly read later rows in these bindings
        self.predictive = predictive
        self.links = links
        self.axis = axis
        self.new = held_cells.new
        self.inputs = held_cells.inputs
        self.shapes = held_cells.shapes
        self.same = self.shapes.same(axis)
        self.clocks = links.clocks(axis)
        self.pointers = links.pointers(axis)
        self.supplied = list(filter(predictive.dataset.find, self.inputs.names))

    def places(self, name: str) -> list[int]:
        """Which of a variable's axes are this one."""
        return [place for place, dim in enumerate(self.shapes.dims(name)) if dim in self.same]

    def stacked(self, *parts: RowSet) -> Binder | None:
        """The program bound to these sets of rows, laid end to end."""
        try:
            return self._bind(parts, self._columns(parts))
        except Error:
            return None

    def cuts(self, rows: RowSet) -> Iterator[Cut]:
        """After the first row, in the middle, and before the last: by the clocks, if any."""
        times = self._times(rows)
        for count in sorted({1, rows.length // 2, rows.length - 1} - {0, rows.length}):
            limits = np.sort(times, 0)[count - 1]
            early, late = (times <= limits).all(1), (times > limits).all(1)
            yield Cut(early, late & ~self._named_by(rows, early))
            if not self.links.has_history(self.axis):
                yield Cut(late, early & ~self._named_by(rows, late))

    def altered(self, rows: RowSet, other: RowSet, mask: np.ndarray) -> Iterator[Binder]:
        """With some rows set to each column's least value in both sets, and then its greatest.

        If the model cannot take that, as when a column numbers the rows, one column at a time.
        """
        try:
            columns = self._columns([rows])
            extremes = [dict(self._changes(columns, other, mask, x)) for x in (np.fmin, np.fmax)]
        except Error:
            return
        for changes in extremes:
            singly = [{name: values} for name, values in changes.items() if len(changes) > 1]
            for change in filter(None, [changes, *singly]):
                try:
                    yield self._bind([rows], {**columns, **change})
                except Error:
                    continue
                if change is changes:
                    break

    def _changes(
        self, columns: Columns, other: RowSet, mask: np.ndarray, extreme: np.ufunc
    ) -> Iterator[tuple[str, np.ndarray]]:
        """A clock can only be put forward, and whatever else says which rows are linked stays."""
        directions = {clock.name: clock.direction for clock in self.clocks}
        linking = with_ancestors(self.links.reducing.graph, [*directions, *self.pointers])
        for name, column in columns.items():
            place, *further = self.places(name)
            values = np.moveaxis(column.copy(), place, 0)
            if name in directions and self.new.record(name).enum is None:
                values[mask] += directions[name]
            elif name not in linking and not further:
                both = np.append(column, self._values(name, other.binder))
                values[mask] = np.where(np.isnan(values[mask]), np.nan, extreme.reduce(both))
            changed = np.moveaxis(values, 0, place)
            if not np.array_equal(changed, column, equal_nan=True):
                yield name, changed

    def _times(self, rows: RowSet) -> np.ndarray:
        """[row, clock]: values that rise from earlier rows to later ones."""
        times = [clock.direction * self._by_row(clock.name, rows) for clock in self.clocks]
        return np.concatenate(times or [np.arange(rows.length)[:, None]], 1)

    def _named_by(self, rows: RowSet, mask: np.ndarray) -> np.ndarray:
        """A mask of the rows that the rows in `mask` point to."""
        named = [self._by_row(name, rows)[mask].ravel() for name in self.pointers]
        return np.isin(np.arange(1, rows.length + 1), np.concatenate([[], *named]))

    def _by_row(self, name: str, rows: RowSet) -> np.ndarray:
        stored = rows.binder.variable(name, None)
        values = np.moveaxis(stored.known.reshape(stored.shape), self.places(name)[0], 0)
        return tiled(values, (rows.length, *values.shape[1:])).reshape(rows.length, -1)

    def _columns(self, parts: Sequence[RowSet]) -> dict[str, np.ndarray]:
        return {name: self._column(name, parts) for name in self.supplied if self.places(name)}

    def _column(self, name: str, parts: Sequence[RowSet]) -> np.ndarray:
        """An input's values. A matrix over pairs of rows has zeros between the parts."""
        places = self.places(name)
        total = sum(part.length for part in parts)
        shape = [total if k in places else n for k, n in enumerate(self.new.record(name).shape)]
        stacked = np.zeros(shape)
        start = 0
        for part in parts:
            rows = slice(start, start + part.length)
            where = [rows if place in places else slice(None) for place in range(len(shape))]
            block = stacked[tuple(where)]
            block[...] = tiled(self._values(name, part.binder), block.shape)
            start = rows.stop
        return stacked

    def _values(self, name: str, binder: Binder) -> np.ndarray:
        """An input's values in one binding, with labels numbered as in the prediction."""
        stored = binder.inputs.bind(name, optional=True, drawn=False)
        known = stored.known if binder is self.new else self.new.recoded(stored.known, stored.enum)
        return known.reshape(stored.shape)

    def _bind(self, parts: Sequence[RowSet], columns: Columns) -> Binder:
        """Rows that are labels are never stacked, and keep the labels that they have."""
        total = sum(part.length for part in parts)
        values: dict[str, object] = {name: total for name in self.supplied if name in self.same}
        for name, column in columns.items():
            values[name] = self.new.as_supplied(column, self.new.record(name).enum)
        dataset = self.predictive.dataset
        for name, value in values.items():  # apart, so that none is taken for another's labels
            dataset = dataset.with_values({name: value}, "the fitted rows and the new")

        def with_own_labels(node: tree.Statement) -> tree.Statement:
            if isinstance(node, tree.Enum) and node.name in self.same:
                return dataclasses.replace(node, labels=parts[0].binder.enums[node.name])
            return node

        structure = self.predictive.structure
        if not self.same.isdisjoint(self.new.enums):
            statements = tuple(map(with_own_labels, structure.statements))
            structure = dataclasses.replace(structure, statements=statements)
        return dataclasses.replace(self.predictive, structure=structure, dataset=dataset).bind()
