"""Which group each observation belongs to, so that a group can be left out as one unit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.bound import Bound, Observation
from ppl.bind.declarations import first_size
from ppl.bind.stored import Stored
from ppl.data import Supplied
from ppl.errors import UsageError
from ppl.inference.pointwise.units import first_rows
from ppl.workflow.lookups import choosing_column
from ppl.workflow.row_predicate import no_column
from ppl.workflow.row_selection import inputs_along, require_groups

MIN_GROUPS = 2  # without the only one, nothing is left to learn from


class Grouped(NamedTuple):
    bound: Bound  # whose units are the groups
    labels: tuple[str, ...]  # of the groups, in the order of their numbers
    kept: tuple[str, ...]  # observed arrays that belong to no group, and so are never left out


def grouped_by(by: str, binder: Binder, fitted: Bound, only: str | None) -> Grouped:
    """The model `fitted`, in which `only` one observed variable may be left out."""
    groups = _Groups(by, binder)
    labelled: dict[Observation, np.ndarray] = {}
    others = []
    for observation in fitted.observations:
        is_wanted = only in (None, observation.table.origin.name)
        labels = groups.of(observation) if is_wanted else None
        if labels is None:
            others.append(observation)
        else:
            labelled[observation] = labels
    if not labelled:
        hint = "an observed variable must have a row for each row of that column"
        raise UsageError(f"no observation belongs to a group of `{by}`", hint=hint)

    present = np.unique(np.concatenate(list(labelled.values())))
    if len(present) < MIN_GROUPS:
        raise UsageError(f"`{by}` has only one group with observations, so none can be left out")
    bound = replace(
        fitted.branch(),
        observations=[
            replace(observation, cluster=np.searchsorted(present, labels))
            for observation, labels in labelled.items()
        ],
        constraints=[*fitted.constraints, *(observation.table for observation in others)],
    )
    names = list(groups.numbers)
    arrays = [x.table.origin.name for x in others if only is None and groups.is_of_array(x)]
    return Grouped(bound, tuple(names[k] for k in present), tuple(dict.fromkeys(arrays)))


class _Groups:
    """The groups of a column of the data, of an enum, or of a size such as the S of `y[S, T]`."""

    def __init__(self, by: str, binder: Binder) -> None:
        self.by = by
        self.binder = binder
        self.numbers: dict[str, int] = {}  # of each label that has been met
        symbols = binder.symbols
        self.column = None
        self.axis: str | None = by  # along which each element is a group
        if by not in binder.enums and by not in symbols.sizes:
            dataset = binder.dataset
            stored = binder.bound.variables.get(by)
            if stored is not None and stored.has_default:
                dataset = dataset.with_values({by: stored.known.reshape(stored.shape)}, "the model")
            self.column = choosing_column(by, dataset, symbols)
            if self.column is None:
                raise no_column(by, dataset)
            require_groups(self.column, symbols)
            self.along = inputs_along(self.column, dataset, symbols)
            headers = dataset.spellings([by])
            declared = (x for x in symbols.inputs.values() if dataset.spellings([x.name]) & headers)
            self.axis = next((item.enum for item in declared), None)

    def _variable(self, observation: Observation) -> Stored | None:
        return self.binder.bound.variables.get(observation.variable or "")

    def is_of_array(self, observation: Observation) -> bool:
        stored = self._variable(observation)
        return stored is None or bool(stored.axes)

    def of(self, observation: Observation) -> np.ndarray | None:
        """The number of each row's label; or None, if the observation has no groups."""
        stored = self._variable(observation)
        found = list(self._labels_along_axes(stored)) if stored else []
        if stored is None or not found:
            return None
        span = observation.table.origin.span
        if len(found) > 1:
            raise UsageError(
                f"each element of `{stored.name}` belongs to more than one `{self.by}`",
                span,
                hint="name a column of the data that gives each row one group",
            )
        ((axis, labels),) = found
        numbers = labels[np.unravel_index(observation.offsets, stored.shape)[axis]]
        starts = first_rows(observation)
        if (np.minimum.reduceat(numbers, starts) < np.maximum.reduceat(numbers, starts)).any():
            raise UsageError(
                f"this draws several groups of `{self.by}` as one vector, "
                "so none of them can be left out alone",
                span,
                hint="give each group a statement of its own, or an effect that its rows share",
            )
        return numbers

    def _labels_along_axes(self, stored: Stored) -> Iterator[tuple[int, np.ndarray]]:
        """The axes that tell the groups, each with the group of every position on it."""
        if self.column is not None and self._runs_along_column(stored, self.column):
            codes, labels = self.column.labels()
            yield 0, self._numbered(labels)[codes]
            return
        for place, axis in enumerate(stored.axes):
            if self.axis is None or axis.name is None:
                continue
            if axis.name == self.axis:
                yield place, self._numbered(axis.labels or map(str, range(1, axis.size + 1)))
                continue
            # Another table of the same subjects, as for a second task, has a column of its own.
            for item in self.binder.symbols.inputs.values():
                is_column = len(item.shape or ()) == 1 and first_size(item) == axis.name
                if item.enum == self.axis and is_column:
                    yield place, self._numbered_values(item.name, self.axis)

    def _runs_along_column(self, stored: Stored, column: Supplied) -> bool:
        if stored.name in self.binder.symbols.inputs and stored.supplied is not None:
            return stored.name in self.along
        # It got its values from `observe` or a default, so its size must speak for it.
        inputs = self.binder.symbols.inputs
        sizes = {None, *(first_size(inputs[name]) for name in self.along)}
        return stored.shape[:1] == column.shape and stored.axes[0].name in sizes

    def _numbered(self, labels: Iterable[str]) -> np.ndarray:
        return np.array([self.numbers.setdefault(label, len(self.numbers)) for label in labels])

    def _numbered_values(self, name: str, enum: str) -> np.ndarray:
        """Of an input whose values are the labels."""
        stored = self.binder.bound.variables[name]
        if np.isnan(stored.known).any():
            blank = int(np.isnan(stored.known).argmax())
            raise UsageError(f"`{name}` is missing{stored.place(blank)}, so the row has no group")
        return self._numbered(self.binder.enums[enum])[stored.known.astype(int) - 1]
