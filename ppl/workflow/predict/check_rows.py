"""A prediction binds the new rows without the fitted ones. These checks test that it may.

They bind the program to both sets of rows, stacked, so they do not depend on how it is spelt.
With F the fitted rows and N the new, and every random variable at one draw, three things must hold:

    the rows F have the same distributions alone as in (F, N)
    the rows N have the same distributions alone as in (N, F)
    the last rows, N, have the same distributions in (F, N) as in (N, N), unless they have a history
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.stored import Stored
from ppl.errors import Error, UsageError
from ppl.graph.symbol_table import indices_of
from ppl.syntax import tree
from ppl.workflow.predict.check_definitions import REFIT
from ppl.workflow.predict.check_evidence import OutcomeAncestors
from ppl.workflow.predict.densities_at_draw import DensitiesAtDraw, differing, tiled
from ppl.workflow.predict.held_cells import HeldCells, random_cells
from ppl.workflow.predict.predictive_binder import PredictiveProblem
from ppl.workflow.predict.program_axes import Dim
from ppl.workflow.predict.row_links import RowLinks

_FREE = "to simulate a separate data set, pass `free=True` or --free"


class RowCounts(NamedTuple):
    """Of the two sets of rows in a stack."""

    first: int
    second: int


@dataclasses.dataclass(frozen=True)
class ResizedRows:
    """Those of a binding along one axis, cut or repeated to a count."""

    binder: Binder
    count: int


class RowIndependence:
    """`values` holds one draw of every variable of the prediction."""

    def __init__(
        self,
        predictive: PredictiveProblem,
        held_cells: HeldCells,
        row_links: RowLinks,
        values: Mapping[str, np.ndarray],
    ) -> None:
        self.predictive = predictive
        self.held_cells = held_cells
        self.row_links = row_links
        self.values = values
        self.new = held_cells.new
        self.inputs = held_cells.inputs
        self.shapes = held_cells.shapes
        self.drawn = [name for name, mask in self.new.random.items() if mask.any()]

    def require(self) -> None:
        """Check each axis of the outcomes that the new data replace, once."""
        done: set[Dim] = set()
        for name in self.inputs.outcomes:
            for axis in self.shapes.dims(name):
                if axis in self.inputs.replaced - done:
                    done |= self.shapes.same(axis)
                    old = ResizedRows(self.inputs.fit, self.shapes.length(axis) or 0)
                    new = ResizedRows(self.new, self._count(axis))
                    if axis in self.inputs.rows and not self.row_links.has_history(axis):
                        self._require_no_set_row(axis)
                    if old.count and new.count:
                        self._require_along(axis, old, new)

    def _count(self, axis: Dim) -> int:
        """The number of new rows."""
        same = self.shapes.same(axis)
        for name in self.drawn:
            dims = self.shapes.dims(self._fitted_name(name) or name)
            for dim, size in zip(dims, self.new.bound.variables[name].shape):
                if dim in same:
                    return size
        return 0

    def _require_along(self, axis: Dim, old: ResizedRows, new: ResizedRows) -> None:
        fitted = self._bind_stack(axis, [old])
        self._require_no_shared_latent(axis, fitted or self.new)
        if not self._runs_over_cases(axis) or self._is_unchanged(axis, old, new):
            return
        old_first = RowCounts(old.count, new.count)
        new_first = RowCounts(new.count, old.count)
        if self._require_independent(axis, fitted, old_first, new_first):
            return
        # Under a fixed size, as in `data x[4]`, the two sets must share its rows between them.
        for head in sorted({1, new.count // 2} - {0, new.count}):
            split = RowCounts(head, new.count - head)
            self._require_independent(axis, fitted, split, split)

    def _require_independent(
        self, axis: Dim, fitted: Binder | None, old_first: RowCounts, new_first: RowCounts
    ) -> bool:
        """Stack so many rows of each set, in both orders. False if the model cannot take them."""
        fit = self.inputs.fit
        new = self.new
        last_is_special = self.row_links.tests_the_end(axis)

        def stacked(first: Binder, second: Binder, counts: RowCounts) -> Binder | None:
            parts = [ResizedRows(first, counts.first), ResizedRows(second, counts.second)]
            return self._bind_stack(axis, parts)

        def leading(counts: RowCounts, alone: int) -> range:
            """The first set's rows, less one that is the last only when the set is alone."""
            return range(min(counts.first, alone - 1 if last_is_special else alone))

        old_then_new = stacked(fit, new, old_first)
        old_rows = leading(old_first, self.shapes.length(axis) or 0)
        self._require_alike(axis, fitted, old_then_new, old_rows)

        new_then_old = stacked(new, fit, new_first)
        new_rows = leading(new_first, self._count(axis))
        self._require_alike(axis, new, new_then_old, new_rows)

        if not self.row_links.has_history(axis):
            new_then_new = stacked(new, new, old_first)
            last_rows = range(old_first.first, sum(old_first))
            self._require_alike(axis, old_then_new, new_then_new, last_rows)
        return old_then_new is not None

    def _require_no_set_row(self, axis: Dim) -> None:
        """`do y[1] = 0` is about a fitted row, and not about whichever new one comes first."""
        for entry in self.inputs.symbols.entries:
            if not isinstance(entry.node, tree.Do) or entry.name is None:
                continue
            places = self._places(entry.name, axis)
            for place, index in enumerate(indices_of(entry.node.target)):
                if place in places and self._is_one_element(index):
                    raise UsageError(
                        "this sets a fitted row, which the new data replace",
                        entry.node.span,
                        hint=f"{REFIT}; or, {_FREE}",
                    )

    def _is_one_element(self, index: tree.Expression) -> bool:
        if isinstance(index, tree.Everything):
            return False
        return not self.shapes.of[index] and not self.shapes.loops_in(index)

    def _runs_over_cases(self, axis: Dim) -> bool:
        """Whether it is that of the rows, or of new trials for the fitted subjects."""
        rows = self.inputs.rows
        return axis in rows if rows else not self.row_links.is_taken_whole(axis)

    def _is_unchanged(self, axis: Dim, old: ResizedRows, new: ResizedRows) -> bool:
        columns = (name for name in self.inputs.supplied if self._places(name, axis))
        return old.count == new.count and not any(map(self.inputs.differs, columns))

    def _places(self, name: str, axis: Dim) -> list[int]:
        """Which of a variable's axes run along this one."""
        along = self.shapes.following([axis])
        return [place for place, dim in enumerate(self.shapes.dims(name)) if dim in along]

    def _bind_stack(self, axis: Dim, parts: Sequence[ResizedRows]) -> Binder | None:
        """The program on these rows, or None if it cannot take them."""
        dataset = self.predictive.dataset
        same = self.shapes.same(axis)
        stacked = dict[str, object]()
        try:
            for name in filter(dataset.find, self.inputs.names):
                places = [n for n, dim in enumerate(self.shapes.dims(name)) if dim in same]
                if name in same:  # it is the number of rows
                    stacked[name] = sum(part.count for part in parts)
                elif places:
                    stacked[name] = self._stacked(name, places, parts)
            dataset = dataset.with_values(stacked, "the fitted rows and the new")
            return dataclasses.replace(self.predictive, dataset=dataset).bind()
        except Error:
            return None

    def _stacked(
        self, name: str, places: Sequence[int], parts: Sequence[ResizedRows]
    ) -> np.ndarray:
        """An input's values. A matrix over pairs of rows has zeros between the parts."""
        record = self.new.record(name)
        total = sum(part.count for part in parts)
        shape = list(record.shape)
        for place in places:
            shape[place] = total
        stacked = np.zeros(shape)
        start = 0
        for part in parts:
            stored = part.binder.inputs.bind(name, optional=True, drawn=False)
            known = stored.known
            if part.binder is not self.new:
                known = self.new.recoded(known, stored.enum)
            rows = slice(start, start + part.count)
            where = [rows if place in places else slice(None) for place in range(len(shape))]
            block = stacked[tuple(where)]
            block[...] = tiled(known.reshape(stored.shape), block.shape)
            start = rows.stop
        return self.new.as_supplied(stacked, record.enum)

    def _densities(self, binder: Binder) -> DensitiesAtDraw:
        def values(stored: Stored) -> np.ndarray:
            shape = self.new.bound.variables[stored.name].shape
            return tiled(self.values[stored.name].reshape(shape), stored.shape).ravel()

        return DensitiesAtDraw(binder, values)

    def _require_alike(
        self, axis: Dim, one: Binder | None, other: Binder | None, rows: range
    ) -> None:
        """Two bindings share these rows and differ in others, which must not bear on them."""
        if one is None or other is None:
            return
        first = self._densities(one)
        second = self._densities(other)
        exempt = self.row_links.across_rows(axis)
        for name in self.drawn:
            source = self._fitted_name(name)
            if source is None or source in exempt:
                continue
            places = self._places(source, axis)
            is_looked_up = self.held_cells.alignment.looked_up.intersection(self.shapes.dims(name))
            if len(places) != 1 or is_looked_up:
                continue
            if _differ_on_rows(first, second, name, places[0], rows):
                raise UsageError(
                    f"a new row's `{name}` would depend on the other new rows, "
                    "where in the fit it depended on the fitted ones",
                    self.new.symbols.defined[name][-1].node.span,
                    hint="write a total over the rows as a reduction, such as `sum(x)`, which "
                    f"keeps its fitted value; or {REFIT}; or, {_FREE}",
                )

    def _fitted_name(self, name: str) -> str | None:
        """The variable itself, or the `y` of `log(y)`, whose axes it has."""
        if name in self.inputs.symbols.names:
            return name
        rank = len(self.new.bound.variables[name].axes)
        for entry in self.inputs.symbols.entries:
            spans = (defining.node.span for defining in self.new.symbols.defined[name])
            if entry.target is not None and entry.node.span in spans:
                read = sorted(self.shapes.names_in(entry.target))
                return next((x for x in read if len(self.shapes.dims(x)) == rank), None)
        return None

    def _require_no_shared_latent(self, axis: Dim, binder: Binder) -> None:
        """What the fit learnt of a row's unknown is lost, so no other row may rest on it."""
        latents = [name for name in self.drawn if self._is_latent_of_rows(name, axis)]
        if not latents:
            return
        shared = OutcomeAncestors(binder, self._row_numbers(axis, binder)).several()
        for name in latents:
            if shared[random_cells(name, binder)].any():
                raise UsageError(
                    f"`{name}` links the rows, so drawing it afresh for the new ones would "
                    "lose what the fit learnt of it",
                    self.new.symbols.defined[name][-1].node.span,
                    hint=f"to forecast or interpolate, {REFIT}; {_FREE}",
                )

    def _is_latent_of_rows(self, name: str, axis: Dim) -> bool:
        """Whether it is drawn afresh because this axis is replaced, and not because another is."""
        inputs = self.inputs
        if name not in inputs.fit.random or name in inputs.outcomes or name in inputs.supplied:
            return False
        if not self.held_cells.is_per_row(name):
            return False
        rows = self.held_cells.rows
        other_rows = rows - self.shapes.following([axis])
        if not other_rows.isdisjoint(self.held_cells.alignment.dims(name)):
            return False
        # A new subject's series is its own, however its trials are linked.
        return axis in rows or rows.isdisjoint(self.shapes.dims(name))

    def _row_numbers(self, axis: Dim, binder: Binder) -> np.ndarray:
        """For each cell of an outcome, its place along the axis; -1 for other cells."""
        row = np.full(binder.builder.cells.size, -1)
        for name in self.drawn:
            source = self._fitted_name(name)
            if source not in self.inputs.outcomes:
                continue
            places = self._places(source, axis)
            if places:
                cells = random_cells(name, binder).reshape(binder.bound.variables[name].shape)
                row[np.moveaxis(cells, places[0], -1)] = np.arange(cells.shape[places[0]])
        return row


def _differ_on_rows(
    one: DensitiesAtDraw, other: DensitiesAtDraw, name: str, place: int, rows: range
) -> bool:
    """Whether a variable's distributions differ on `rows`, which run along its axis `place`."""
    one_shape = one.binder.bound.variables[name].shape
    other_shape = other.binder.bound.variables[name].shape
    shared = [np.arange(min(sizes)) for sizes in zip(one_shape, other_shape)]
    shared[place] = shared[place][rows.start : rows.stop]
    one_laws = one.laws(name).reshape(*one_shape, 2)[np.ix_(*shared)]
    other_laws = other.laws(name).reshape(*other_shape, 2)[np.ix_(*shared)]
    return bool(differing(one_laws, other_laws).any())
