"""What each random cell of a prediction takes from the fit: its draws, its value, or nothing."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ppl.bind.binder import Binder
from ppl.plan.pruning import prune
from ppl.workflow.predict.new_inputs import NewInputs
from ppl.workflow.predict.observed_roles import ObservedRoles
from ppl.workflow.predict.predictive_binder import PredictiveBinder, matching
from ppl.workflow.predict.program_axes import Dim
from ppl.workflow.predict.row_alignment import RowAlignment


class HeldCells:
    """Cells `targets` take the draws of the fit's `sources`, and cells `fixed` take `values`."""

    def __init__(
        self,
        new: PredictiveBinder,
        inputs: NewInputs,
        roles: ObservedRoles,
        afresh: Collection[str],
    ) -> None:
        self.new = new
        self.fit = new.fit
        self.inputs = inputs
        self.roles = roles
        self.shapes = inputs.shapes
        self.alignment = RowAlignment(inputs)
        self.rows = self.shapes.following(inputs.rows - self._same_subjects())
        # What no evidence bore on was never learnt, and must follow the new inputs.
        joint, predicted = prune(self.fit.bound)
        held = joint.randoms if inputs.are_given else [*joint.randoms, *predicted]
        self.learnt = joint.mask(held)
        for each in self.fit.bound.indirect:
            self.learnt[each.target] = np.any([self.learnt[cells] for cells in each.hidden], 0)
        nothing = np.empty(0, np.int64)
        draws = [(nothing, nothing), *new.copied]
        constants = [(nothing, np.empty(0))]
        for name in new.random.keys() & self.fit.random.keys():
            if new.random[name].any():
                cells = random_cells(name, new)
                values = self._values(name)
                is_fixed = (cells > 0) & ~np.isnan(values)
                constants.append((cells[is_fixed], values[is_fixed]))
                if name not in afresh and self._keeps_draws(name):
                    draws.append(self._draws(name, np.where(is_fixed, 0, cells)))
        # In the order of the cells, so that a seed always gives the same draws.
        self.sources, self.targets = _in_order(draws, by_column=1)
        self.fixed, self.values = _in_order(constants, by_column=0)

    def _same_subjects(self) -> set[Dim]:
        """Rows of a matrix of series are the fitted subjects if their records begin alike."""
        same_rows: set[Dim] = set()
        for name in self.roles.recorded.intersection(self.roles.one_step_ahead):
            before, after = self.fit.bound.variables[name], self.new.record(name)
            if len(before.axes) > 1 and len(after.axes) == len(before.axes):
                sources, targets = matching(before, after)
                values = self.new.recoded(before.known, before.enum)
                alike = (values[sources] == after.known[targets]).sum()
                if alike == np.count_nonzero(~np.isnan(values)):
                    same_rows |= self.shapes.same((name, 0))
        return same_rows

    def is_per_row(self, name: str) -> bool:
        """Whether its elements belong to observations that the new inputs replace."""
        if self.alignment.dims(name) & self.rows:
            return True
        return any(self._is_per_changed_row(name, outcome) for outcome in self.inputs.outcomes)

    def _is_per_changed_row(self, name: str, outcome: str) -> bool:
        """Whether it runs along an outcome's fitted rows, but with new trials or a new cause."""
        shapes = self.shapes
        if not shapes.dims(outcome) or self.roles.is_parameter_array(outcome):
            return False
        rows, *trials = shapes.dims(outcome)
        dims = self.alignment.dims(name)
        if rows in self.inputs.groups or dims.isdisjoint(shapes.following([rows])):
            return False
        if dims & shapes.following(self.inputs.replaced.intersection(trials)):
            return True
        is_per_label = len(shapes.dims(name)) == 1 and shapes.same(rows) & self.fit.enums.keys()
        return name in self.roles.affected and not is_per_label

    def _values(self, name: str) -> np.ndarray:
        """Those at which its elements are held; NaN for the others."""
        before, after = self.fit.bound.variables[name], self.new.bound.variables[name]
        values = np.full(len(after.known), np.nan)
        if name not in self.roles.causes:
            return values
        if name in self.inputs.supplied:
            return self.new.record(name).known
        sources, targets = matching(before, after)
        values[targets] = self.new.recoded(before.known[sources], before.enum)
        return values

    def _keeps_draws(self, name: str) -> bool:
        """Whether the elements that the fit did not observe keep their draws."""
        # A gap in an outcome is drawn again: the fit's imputation has seen the later rows.
        is_outcome = name in self.fit.bound.observed and name not in self.roles.causes
        return not is_outcome and not self.is_per_row(name)

    def _draws(self, name: str, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        old, new = self.fit.bound.variables[name], self.new.bound.variables[name]
        before, after = matching(old, new)
        sources, targets = random_cells(name, self.fit)[before], cells[after]
        is_value = (sources > 0) & (targets == new.first + after)  # and not a hidden unknown
        if is_value.any():
            sources = np.where(is_value, old.first + before, sources)
        both = self.learnt[sources] & (targets > 0)
        return sources[both], targets[both]


def _in_order(pairs: list[tuple[np.ndarray, np.ndarray]], by_column: int) -> list[np.ndarray]:
    """The pairs joined into two columns, which are sorted by one of them."""
    columns = [np.concatenate(column) for column in zip(*pairs)]
    order = np.argsort(columns[by_column])
    return [column[order] for column in columns]


def random_cells(name: str, binder: Binder) -> np.ndarray:
    """The cell that is drawn for each element, or 0. A censored one is computed from another."""
    bound = binder.bound
    stored = bound.variables[name]
    cells = np.zeros(len(stored.known), np.int64)
    indirect = {hidden[0]: each for each in bound.indirect for hidden in each.hidden}
    for random in bound.randoms:
        if random.origin.name == name:
            each = indirect.get(random.target[0])
            elements = random.target if each is None else each.target
            if 0 <= elements[0] - stored.first < len(cells):  # else it is behind an observed one
                drawn = elements if each and each.has_cases else random.target
                cells[elements - stored.first] = drawn
    return cells


def drawn_among(mask: np.ndarray, binder: Binder) -> tuple[str, ...]:
    """The variables that are drawn in any of these cells."""
    names = dict.fromkeys(random.origin.name for random in binder.bound.randoms)
    return tuple(name for name in names if mask[random_cells(name, binder)].any())
