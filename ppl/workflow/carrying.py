"""What each random cell of a prediction takes from the fit: its draws, its value, or nothing."""

from __future__ import annotations

import networkx as nx
import numpy as np

from ppl.errors import UsageError
from ppl.graph.binding import Binder
from ppl.graph.outline import Outline
from ppl.plan.joint import prune
from ppl.workflow.new_inputs import NewInputs
from ppl.workflow.recalling import RecallingBinder, matching
from ppl.workflow.reductions import dependencies
from ppl.workflow.shapes import Dim


class Roles:
    """What the observed variables are to each other, in the program that predicts."""

    def __init__(self, outline: Outline, inputs: NewInputs, free: bool) -> None:
        self.graph, fit = dependencies(outline), inputs.fit
        transformed = outline.defined.keys() - fit.outline.defined.keys()
        outcomes = {*inputs.outcomes, *transformed}
        below = {name: nx.descendants(self.graph, name) for name in fit.bound.observed}
        self.effects = {name: below[name] & outcomes for name in below}
        self.series = [
            name
            for name in below
            if not below[name].union([name]).isdisjoint(self.graph.pred[name])
        ]
        known = inputs.supplied if inputs.are_given else set(outline.inputs)
        ahead = set() if free else known.intersection(self.series)
        # Recorded choices mean nothing beside rewards that are drawn again.
        self.recorded = {name for name in known & below.keys() if ahead & {name, *below[name]}}
        if free:
            _require_solvable(fit, inputs)


def _require_solvable(fit: Binder, inputs: NewInputs) -> None:
    """`log(y[t]) ~ ...` draws no `y` that a later row could read."""
    for entry in fit.outline.entries:
        if entry.name is None and entry.target is not None:
            left, right = map(inputs.shapes.names_in, (entry.target, entry.value))
            graph = dependencies(fit.outline)
            right = right.union(*(nx.ancestors(graph, name) for name in right))
            for name in sorted(left & right):
                if not inputs.shapes.stepped.isdisjoint(_same_axes(name, inputs)):
                    raise UsageError(
                        f"`{name}` cannot run on its own draws: only a function of it is drawn",
                        entry.target.span,
                        hint=f"give `{name}` itself a distribution, or predict one step ahead",
                    )


def _same_axes(name: str, inputs: NewInputs) -> set[Dim]:
    return inputs.shapes.following(inputs.shapes.dims(name))


class Carried:
    """Cells `targets` take the draws of the fit's `sources`, and cells `fixed` take `values`."""

    def __init__(self, new: RecallingBinder, inputs: NewInputs, roles: Roles) -> None:
        self.new, self.fit, self.inputs, self.roles = new, new.fit, inputs, roles
        self.shapes = inputs.shapes
        self.rows = self.shapes.following(inputs.rows - self._same_subjects())
        changed = [name for name in inputs.supplied if inputs.differs(name)]
        self.affected = set().union(*(nx.descendants(roles.graph, name) for name in changed))
        # What no evidence bore on was never learnt, and must follow the new inputs.
        joint, predicted = prune(self.fit.bound)
        self.learnt = joint.mask([*joint.randoms, *(() if inputs.are_given else predicted)])
        nothing = np.empty(0, np.int64)
        draws, constants = [(nothing, nothing), *new.copied], [(nothing, np.empty(0))]
        for name in new.random.keys() & self.fit.random.keys():
            if new.random[name].any():
                cells, values = _random_cells(name, new), self._values(name)
                is_fixed = (cells > 0) & ~np.isnan(values)
                constants.append((cells[is_fixed], values[is_fixed]))
                if self._keeps_draws(name):
                    draws.append(self._draws(name, np.where(is_fixed, 0, cells)))
        # In the order of the cells, so that a seed always gives the same draws.
        self.sources, self.targets = _in_order(draws, 1)
        self.fixed, self.values = _in_order(constants, 0)

    def _same_subjects(self) -> set[Dim]:
        """Rows of a matrix of series are the fitted subjects if their records begin alike."""
        found: set[Dim] = set()
        for name in self.roles.recorded.intersection(self.roles.series):
            before, after = self.fit.bound.variables[name], self.new.record(name)
            if len(before.axes) > 1 and len(after.axes) == len(before.axes):
                sources, targets = matching(before, after)
                values = self.new.recoded(before.known, before.enum)
                alike = (values[sources] == after.known[targets]).sum()
                if alike == np.count_nonzero(~np.isnan(values)):
                    found |= self.shapes.same((name, 0))
        return found

    def _is_per_row(self, name: str) -> bool:
        """Whether its elements belong to observations that the new inputs replace."""
        dims = set(self.shapes.dims(name))
        if dims & self.rows:
            return True
        for outcome in self.inputs.outcomes:
            first, *others = self.shapes.dims(outcome) or [None]
            if first not in self.inputs.groups and dims & self.shapes.following([first]):
                trials = self.shapes.following(self.inputs.replaced.intersection(others))
                is_labelled = not self.shapes.same(first).isdisjoint(self.fit.enums)
                is_one_each = len(dims) > len(others) and not is_labelled
                if dims & trials or (is_one_each and name in self.affected):
                    return True
        return False

    def _is_parameter(self, name: str) -> bool:
        """Whether an observed variable stays as it was, to serve as a cause of another."""
        effects = self.roles.effects.get(name)
        if not effects or name in self.roles.series:
            return False
        if self.inputs.are_given or name not in self.fit.outline.inputs:
            return True
        # Data are drawn again, but not the known part of an array such as [0, NA, NA].
        own = _same_axes(name, self.inputs)
        shared = (
            own.intersection(self.shapes.dims(x)) for x in effects & set(self.inputs.outcomes)
        )
        return bool(np.isnan(self.fit.bound.variables[name].known).any()) and not any(shared)

    def _values(self, name: str) -> np.ndarray:
        """Those at which its elements are held; NaN for the others."""
        before, after = self.fit.bound.variables[name], self.new.bound.variables[name]
        values = np.full(len(after.known), np.nan)
        if name in self.inputs.supplied:
            is_held = self._is_parameter(name) or name not in self.fit.bound.observed
            return self.new.record(name).known if is_held and self._causes(name) else values
        is_input = name in self.fit.outline.inputs
        is_start = not is_input and name in self.roles.series and self.roles.effects[name]
        if is_start or (self._is_parameter(name) and not self._is_replaced(name)):
            sources, targets = matching(before, after)
            values[targets] = self.new.recoded(before.known[sources], before.enum)
        return values

    def _causes(self, name: str) -> bool:
        return not nx.descendants(self.roles.graph, name).isdisjoint(self.inputs.outcomes) or bool(
            self.roles.effects.get(name)
        )

    def _is_replaced(self, name: str) -> bool:
        return not self.rows.isdisjoint(self.shapes.dims(name))

    def _keeps_draws(self, name: str) -> bool:
        """Whether the elements that the fit did not observe keep their draws."""
        if name not in self.fit.bound.observed or self._is_parameter(name):
            return not self._is_per_row(name)
        if name not in self.fit.outline.inputs and self.roles.effects[name]:
            return not self._is_per_row(name)
        # An imputed value serves as a record does; beside fresh draws it would not fit.
        return not self.inputs.are_given and name in self.roles.recorded

    def _draws(self, name: str, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before, after = matching(self.fit.bound.variables[name], self.new.bound.variables[name])
        sources, targets = _random_cells(name, self.fit)[before], cells[after]
        both = self.learnt[sources] & (targets > 0)
        return sources[both], targets[both]


def _in_order(pairs: list[tuple[np.ndarray, np.ndarray]], key: int) -> list[np.ndarray]:
    columns = [np.concatenate(column) for column in zip(*pairs)]
    order = np.argsort(columns[key])
    return [column[order] for column in columns]


def _random_cells(name: str, binder: Binder) -> np.ndarray:
    """The cell that is drawn for each element, or 0. A censored one is computed from another."""
    bound, stored = binder.bound, binder.bound.variables[name]
    cells = np.zeros(len(stored.known), np.int64)
    for random in bound.randoms:
        if random.origin.name == name:
            own = random.target
            if not 0 <= own[0] - stored.first < len(cells):
                uses = (use for use in reversed(bound.uses) if use.rows is random.origin.rows)
                own = next(use.target for use in uses if use.target is not None)
            cells[own - stored.first] = random.target
    return cells
