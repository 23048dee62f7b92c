"""A prediction binds the new rows without the fitted ones. These checks test that it may.

They bind the program to both sets of rows, stacked, so they do not depend on how it is spelt.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.stored import Stored
from ppl.errors import Error, UsageError
from ppl.graph.symbol_table import indices_of
from ppl.syntax import tree
from ppl.workflow.predict.axis_analysis import Dim
from ppl.workflow.predict.check_definitions import REFIT
from ppl.workflow.predict.check_evidence import OutcomeAncestors
from ppl.workflow.predict.densities_at_draw import DensitiesAtDraw, differing, tiled
from ppl.workflow.predict.held_cells import HeldCells, random_cells
from ppl.workflow.predict.predictive_binder import PredictiveProblem
from ppl.workflow.predict.row_links import RowLinks

Counts = tuple[int, int]  # of the first and the second set of rows in a stack

_FREE = "to simulate a separate data set, pass `free=True` or --free"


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
        fitted = self._bound(axis, [old])
        self._require_no_shared_latent(axis, fitted or self.new)
        if not self._runs_over_cases(axis) or self._is_unchanged(axis, old, new):
            return
        if self._require_independent(axis, fitted, (old.count, new.count), (new.count, old.count)):
            return
        # Under a fixed size, as in `data x[4]`, the two sets must share its rows between them.
        for head in sorted({1, new.count // 2} - {0, new.count}):
            split = (head, new.count - head)
            self._require_independent(axis, fitted, split, split)

    def _require_independent(
        self, axis: Dim, fitted: Binder | None, old_first: Counts, new_first: Counts
    ) -> bool:
        """Stack so many rows of each set, in both orders. False if the model cannot take them."""
        fit = self.inputs.fit
        new = self.new
        spared = self.row_links.tests_the_end(axis)

        def stacked(first: Binder, second: Binder, counts: Counts) -> Binder | None:
            return self._bound(axis, list(map(ResizedRows, (first, second), counts)))

        def leading(count: int, total: int) -> range:
            return range(min(count, total - spared))

        both = stacked(fit, new, old_first)
        self._require_alike(
            axis, fitted, both, leading(old_first[0], self.shapes.length(axis) or 0)
        )
        self._require_alike(
            axis, new, stacked(new, fit, new_first), leading(new_first[0], self._count(axis))
        )
        if not self.row_links.has_history(axis):
            others = stacked(new, new, old_first)
            self._require_alike(axis, both, others, range(old_first[0], sum(old_first)))
        return both is not None

    def _require_no_set_row(self, axis: Dim) -> None:
        """`do y[1] = 0` is about a fitted row, and not about whichever new one comes first."""
        for entry in self.inputs.symbols.entries:
            if isinstance(entry.node, tree.Do) and entry.name is not None:
                indices = dict(enumerate(indices_of(entry.node.target)))
                for index in filter(None, map(indices.get, self._places(entry.name, axis))):
                    is_one = not isinstance(index, tree.Everything) and not self.shapes.of[index]
                    if is_one and not self.shapes.loops_in(index):
                        raise UsageError(
                            "this sets a fitted row, which the new data replace",
                            entry.node.span,
                            hint=f"{REFIT}; or, {_FREE}",
                        )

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

    def _bound(self, axis: Dim, parts: Sequence[ResizedRows]) -> Binder | None:
        """The program on these rows, or None if it cannot take them."""
        dataset = self.predictive.dataset
        same = self.shapes.same(axis)
        stacked = dict[str, object]()
        try:
            for name in filter(dataset.find, self.inputs.names):
                places = [n for n, dim in enumerate(self.shapes.dims(name)) if dim in same]
                if name in same:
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
        stacked = np.zeros([total if n in places else size for n, size in enumerate(record.shape)])
        start = 0
        for part in parts:
            stored = part.binder.inputs.bind(name, optional=True, drawn=False)
            known = stored.known
            if part.binder is not self.new:
                known = self.new.recoded(known, stored.enum)
            span = slice(start, start + part.count)
            block = stacked[
                tuple(span if n in places else slice(None) for n in range(stacked.ndim))
            ]
            block[...] = tiled(known.reshape(stored.shape), block.shape)
            start = span.stop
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
        densities = list(map(self._densities, (one, other)))
        exempt = self.row_links.across_rows(axis)
        for name in self.drawn:
            source = self._fitted_name(name)
            places = self._places(source, axis) if source and source not in exempt else []
            if len(places) != 1 or self.held_cells.alignment.looked_up & {*self.shapes.dims(name)}:
                continue
            shapes = [binder.bound.variables[name].shape for binder in (one, other)]
            shared = [range(min(sizes)) for sizes in zip(*shapes)]
            shared[places[0]] = shared[places[0]][rows.start : rows.stop]
            picked = np.ix_(*(np.array(run, np.intp) for run in shared))
            laws = (x.laws(name).reshape(*shape, 2)[picked] for x, shape in zip(densities, shapes))
            if differing(*laws).any():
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
            spans = (own.node.span for own in self.new.symbols.defined[name])
            if entry.target is not None and entry.node.span in spans:
                read = sorted(self.shapes.names_in(entry.target))
                return next((x for x in read if len(self.shapes.dims(x)) == rank), None)
        return None

    def _require_no_shared_latent(self, axis: Dim, binder: Binder) -> None:
        """What the fit learnt of a row's unknown is lost, so no other row may rest on it."""
        other_rows = self.held_cells.rows - self.shapes.following([axis])
        latents = [
            name
            for name in self.drawn
            if name in self.inputs.fit.random
            and name not in {*self.inputs.outcomes, *self.inputs.supplied}
            and self.held_cells.is_per_row(name)
            and other_rows.isdisjoint(self.held_cells.alignment.dims(name))
            and (
                axis in self.held_cells.rows
                or self.held_cells.rows.isdisjoint(self.shapes.dims(name))
            )
        ]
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

    def _row_numbers(self, axis: Dim, binder: Binder) -> np.ndarray:
        """For each cell of an outcome, its place along the axis; -1 for other cells."""
        row = np.full(binder.builder.cells.size, -1)
        for name in self.drawn:
            source = self._fitted_name(name)
            if source in self.inputs.outcomes and (places := self._places(source, axis)):
                cells = random_cells(name, binder).reshape(binder.bound.variables[name].shape)
                row[np.moveaxis(cells, places[0], -1)] = np.arange(cells.shape[places[0]])
        return row
