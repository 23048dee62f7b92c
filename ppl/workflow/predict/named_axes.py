"""Axes that the data name but no enum does, such as the columns of a design matrix `X[N, K]`.

What the fit learnt along such an axis is held by position, so the new names must be in the
fitted places. They are put there if nothing else counts on their places, and otherwise refused.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ppl.data import Dataset, Labels, Supplied
from ppl.data.cell_text import as_text
from ppl.data.dataset import DataEntry
from ppl.data.supplied import IndexKind
from ppl.errors import DataError
from ppl.workflow.predict.name_dependencies import (
    dependencies,
    transformed_outcomes,
    with_ancestors,
)
from ppl.workflow.predict.program_axes import Dim, ProgramAxes


class NamedAxes:
    """`rows` are the axes that the new data replace, and whose names are therefore free."""

    def __init__(
        self, shapes: ProgramAxes, data: Dataset, outcomes: Collection[str], rows: set[Dim]
    ) -> None:
        self.shapes = shapes
        self.fit = shapes.fit
        self.data = data
        self.outcomes = outcomes
        self.rows = shapes.following(rows)
        self.observed = shapes.following(dim for name in outcomes for dim in shapes.dims(name))
        self.supplied = {
            name: values for name in shapes.symbols.inputs if (values := data.find(name))
        }

    def in_fitted_order(self) -> Dataset:
        """The new data, with each named axis in the order that it had in the fit."""
        rank = 1 + max((entry.rank for entry in self.data.entries), default=0)
        overrides = []
        for name, supplied in self.supplied.items():
            arranged = supplied
            for axis in range(len(self.shapes.dims(name))):
                arranged = self._arranged(name, axis, arranged)
            if arranged is not supplied:
                overrides.append(DataEntry(name, arranged, rank))
        return replace(self.data, entries=(*self.data.entries, *overrides))

    def _arranged(self, name: str, axis: int, supplied: Supplied) -> Supplied:
        dim = self.shapes.dims(name)[axis]
        if dim in self.rows or not self.shapes.same(dim).isdisjoint(self.fit.enums):
            return supplied
        old = _names_along(self.fit.dataset.find(name), axis)
        new = _names_along(supplied, axis)
        if all(before == after for before, after in zip(old, new)):
            return supplied
        is_predictor = axis > 0 and dim not in self.observed  # `X[i, 2]` has its own coefficient
        if not is_predictor and not self._has_parameters(dim):
            return supplied
        are_distinct = len(set(old)) == len(old) and len(set(new)) == len(new)
        can_be_matched = are_distinct and set(old) <= set(new)
        if not can_be_matched or self._is_used_by_position(dim):
            raise self._mismatch(name, axis, old, new)
        order = Labels(new).numbers(list(dict.fromkeys([*old, *new]))) - 1
        arranged = supplied.arranged(axis, order)
        return replace(arranged, table=supplied.table) if axis else arranged

    def _has_parameters(self, dim: Dim) -> bool:
        """Whether an unknown that explains the outcomes runs along this axis, and not the rows."""
        graph = dependencies(self.fit.symbols)
        causes = with_ancestors(graph, [*self.outcomes, *transformed_outcomes(graph)])
        along = self.shapes.following([dim])
        for name in causes.intersection(self.fit.random).difference(self.outcomes):
            dims = self.shapes.dims(name)
            is_along = not along.isdisjoint(dims) and self.rows.isdisjoint(dims)
            if is_along and self.fit.random[name].any():
                return True
        return False

    def _is_used_by_position(self, dim: Dim) -> bool:
        """Whether the results, a new column of indices or a new plain list follow the new order."""
        if dim in self.observed:
            return True
        same = self.shapes.same(dim)
        if any(axis in same and column in self.supplied for axis, column in self.shapes.gathers):
            return True
        return any(
            other in same and not _names_along(supplied, axis)
            for name, supplied in self.supplied.items()
            for axis, other in enumerate(self.shapes.dims(name))
        )

    def _mismatch(self, name: str, axis: int, old: list[str], new: list[str]) -> DataError:
        parts = "columns" if axis == 1 else f"names along axis {axis + 1}"
        return DataError(
            f"the new `{name}` does not have the {parts} of the fitted one, in their order",
            self.fit.symbols.inputs[name].span,
            [f"the fit had {Labels(old).listing()}", f"the new data have {Labels(new).listing()}"],
            "supply the fitted ones first, in that order; to go by position, pass a plain array",
        )


def _names_along(supplied: Supplied | None, axis: int) -> list[str]:
    """Empty if there are none, or if they only count the places, as in `X[1]`, `X[2]`."""
    names = supplied and supplied.names_along(axis)
    if names is None or (axis == 0 and names.index is not IndexKind.LABELS):
        return []
    if names.is_numeric and np.array_equal(names.numbers(), np.arange(names.shape[0]) + 1):
        return []
    return [as_text(cell) for cell in names.cells.tolist()]
