"""A prediction binds the new rows without the fitted ones. These checks test that it may.

They bind the program to other rows, so they do not depend on how it is spelt. With F the fitted
rows and N the new, and every random variable at a draw, three things must hold of their stacks:

    the rows F have the same distributions alone as in (F, N)
    the rows N have the same distributions alone as in (N, F)
    the last rows, N, have the same distributions in (F, N) as in (N, N), unless they have a history

Some rows cannot be stacked: those of a fixed size, those that are labels, and those that a clock
would interleave. Then within F, and within N, the early rows must not change when the late ones do.
Rows that rightly share a total, as probabilities do, get that test with the total taken out.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.stored import Stored
from ppl.errors import UsageError
from ppl.graph.symbol_table import indices_of
from ppl.syntax import tree
from ppl.workflow.predict.check_definitions import REFIT
from ppl.workflow.predict.check_evidence import OutcomeAncestors
from ppl.workflow.predict.densities_at_draw import DensitiesAtDraw, differing, tiled
from ppl.workflow.predict.held_cells import HeldCells, drawn_among, random_cells
from ppl.workflow.predict.predictive_binder import PredictiveProblem
from ppl.workflow.predict.probe_draws import Probe
from ppl.workflow.predict.program_axes import Dim
from ppl.workflow.predict.row_links import RowLinks
from ppl.workflow.predict.row_variants import RowSet, RowVariants
from ppl.workflow.predict.without_totals import without_totals

_FREE = "to simulate a separate data set, pass `free=True` or --free"


class RowIndependence:
    def __init__(
        self,
        predictive: PredictiveProblem,
        held_cells: HeldCells,
        row_links: RowLinks,
        probes: Sequence[Probe],
    ) -> None:
        self.predictive = predictive
        self.held_cells = held_cells
        self.row_links = row_links
        self.probes = probes
        self.new = held_cells.new
        self.inputs = held_cells.inputs
        self.shapes = held_cells.shapes
        self.drawn = [name for name, mask in self.new.random.items() if mask.any()]

    def require(self) -> None:
        """Check each axis of the outcomes that the new data replace, once."""
        inputs = self.inputs
        labelled = {x for x in inputs.first_axes & inputs.touched if self._enums_along(x)}
        done: set[Dim] = set()
        for name in inputs.outcomes:
            for axis in self.shapes.dims(name):
                if axis not in (inputs.replaced | labelled) - done:
                    continue
                done |= self.shapes.same(axis)
                old = RowSet(inputs.fit, self.shapes.length(axis) or 0)
                new = RowSet(self.new, self._count(axis))
                if axis in inputs.rows and not self.row_links.has_history(axis):
                    self._require_no_set_row(axis)
                if not self._is_unchanged(axis, old, new):
                    self._require_no_solver_along(axis)
                if old.length and new.length:
                    check = self._require_of_labels if axis in labelled else self._require_of_rows
                    sharing = self.row_links.across_rows(axis)
                    check(self._variants(self.predictive, axis, sharing), old, new)
                    within_rows = axis not in labelled and not self._runs_over_cases(axis)
                    if sharing or within_rows:
                        self._require_no_other_total(axis, old, new, within_rows)

    def _variants(
        self, predictive: PredictiveProblem, axis: Dim, sharing: Collection[str]
    ) -> RowVariants:
        return RowVariants(predictive, self.held_cells, self.row_links, axis, sharing)

    def _require_no_other_total(
        self, axis: Dim, old: RowSet, new: RowSet, within_rows: bool
    ) -> None:
        """Take out the totals that the elements are meant to share, and look for others."""
        is_within_new_rows = self.inputs.rows and axis not in self.inputs.rows
        if is_within_new_rows or self._is_unchanged(axis, old, new):
            return
        totals = self.row_links.shared_totals(axis, within_rows)
        structure = without_totals(self.predictive.structure, self.shapes, axis, totals)
        predictive = dataclasses.replace(self.predictive, structure=structure)
        variants = self._variants(predictive, axis, sharing=())
        for rows, other in ((old, new), (new, old)):
            self._require_apart(variants, variants.stacked(rows), rows, other)

    def _enums_along(self, axis: Dim) -> list[str]:
        return [enum for enum in self.new.enums if enum in self.shapes.same(axis)]

    def _count(self, axis: Dim) -> int:
        """The number of new rows."""
        same = self.shapes.same(axis)
        for name in self.drawn:
            dims = self.shapes.dims(self._fitted_name(name) or name)
            for dim, size in zip(dims, self.new.bound.variables[name].shape):
                if dim in same:
                    return size
        return 0

    def _require_of_rows(self, variants: RowVariants, old: RowSet, new: RowSet) -> None:
        axis = variants.axis
        fitted = variants.stacked(old)
        self._require_no_shared_latent(axis, fitted or self.new)
        if not self._runs_over_cases(axis) or self._is_unchanged(axis, old, new):
            return
        old_then_new = None if variants.clocks else variants.stacked(old, new)
        if old_then_new is None:
            self._require_apart(variants, fitted, old, new)
            self._require_apart(variants, self.new, new, old)
            return
        # One row may be the last only when its set is alone.
        special = int(self.row_links.tests_the_end(axis))
        self._require_alike(variants, fitted, old_then_new, np.arange(old.length - special))
        new_then_old = variants.stacked(new, old)
        self._require_alike(variants, self.new, new_then_old, np.arange(new.length - special))
        if not self.row_links.has_history(axis):
            padding = RowSet(self.new, old.length)
            last_rows = old.length + np.arange(new.length)
            self._require_alike(variants, old_then_new, variants.stacked(padding, new), last_rows)

    def _require_of_labels(self, variants: RowVariants, old: RowSet, new: RowSet) -> None:
        """Over the fitted labels, whatever links their unknowns is held with them."""
        axis = variants.axis
        if not self.row_links.has_history(axis) and not self.row_links.is_taken_whole(axis):
            return
        enums = self._enums_along(axis)
        are_fitted = all(self.new.enums[enum] == old.binder.enums[enum] for enum in enums)
        if are_fitted and self._is_unchanged(axis, old, new):
            return
        exempt = self.shapes.vectors()
        if not are_fitted:  # a vector that is drawn afresh would lose its link to the fitted one
            is_held = self.new.builder.cells.mask([self.held_cells.targets])
            exempt.difference_update(drawn_among(~is_held, self.new))
        for binder, rows, other in ((variants.stacked(old), old, new), (self.new, new, old)):
            self._require_apart(variants, binder, rows, other, exempt)
            if not are_fitted:
                for cut in variants.cuts(rows):
                    kept = np.flatnonzero(cut.kept)
                    self._require_alike(variants, binder, binder, kept, exempt, moved=cut.altered)

    def _require_apart(
        self,
        variants: RowVariants,
        binder: Binder | None,
        rows: RowSet,
        other: RowSet,
        exempt: Collection[str] = (),
    ) -> None:
        """Alter the inputs of some of a binding's rows, and compare the others."""
        if binder is None:
            return
        for cut in variants.cuts(rows):
            kept = np.flatnonzero(cut.kept)
            for altered in variants.altered(rows, other, cut.altered):
                self._require_alike(variants, binder, altered, kept, exempt)

    def _require_no_solver_along(self, axis: Dim) -> None:
        """A solver may link the elements of an array in any way. The other checks find that only
        along the rows."""
        for call, argument in self.row_links.solvers_given_whole(axis):
            if call.name == "ode" and argument is call.args[2]:
                raise UsageError(
                    "the new data replace the times of ode, whose first would become its start",
                    argument.span,
                    hint=f"{REFIT}; or solve each row from a set start, with the times [0, t[i]]",
                )
            if self.inputs.rows and axis not in self.inputs.rows:
                raise UsageError(
                    f"{call.name} is given this whole array, which the new data replace, so its "
                    "result may mean something else than in the fit",
                    argument.span,
                    hint=f"pass it one element at a time; or {REFIT}",
                )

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
        if self.inputs.rows:
            return axis in self.inputs.rows
        compares_cases = any(map(self.row_links.rank_or_history, self.inputs.outcomes))
        return compares_cases or not self.row_links.is_taken_whole(axis)

    def _is_unchanged(self, axis: Dim, old: RowSet, new: RowSet) -> bool:
        columns = (name for name in self.inputs.supplied if self._places(name, axis))
        return old.length == new.length and not any(map(self.inputs.differs, columns))

    def _places(self, name: str, axis: Dim) -> list[int]:
        """Which of a variable's axes run along this one."""
        along = self.shapes.following([axis])
        return [place for place, dim in enumerate(self.shapes.dims(name)) if dim in along]

    def _densities(
        self, binder: Binder, probe: Probe, axis: Dim, moved: np.ndarray | None = None
    ) -> DensitiesAtDraw:
        """The continuous unknowns of the rows that are `moved` take other values."""
        continuous = {x.origin.name for x in binder.bound.randoms if not x.discrete}

        def values(stored: Stored) -> np.ndarray:
            shape = self.new.bound.variables[stored.name].shape
            elements = tiled(probe[stored.name].reshape(shape), stored.shape)
            if moved is not None and stored.name in continuous & self.inputs.symbols.names:
                for place in self._places(stored.name, axis)[:1]:
                    if stored.shape[place] == len(moved):
                        np.moveaxis(elements, place, 0)[moved] /= 2  # most supports allow that
            return elements.ravel()

        return DensitiesAtDraw(binder, values)

    def _require_alike(
        self,
        variants: RowVariants,
        one: Binder | None,
        other: Binder | None,
        rows: np.ndarray,
        exempt: Collection[str] = (),
        moved: np.ndarray | None = None,
    ) -> None:
        """Two bindings share these rows and differ in others, which must not bear on them."""
        if one is None or other is None:
            return
        axis = variants.axis
        compared = self._compared(axis, {*variants.sharing, *exempt})
        # Only where the rows are linked at all is there a term that one draw could hide.
        for probe in self.probes if self.row_links.has_history(axis) else self.probes[:1]:
            first = self._densities(one, probe, axis)
            second = self._densities(other, probe, axis, moved)
            for name, place in compared.items():
                if _differ_on_rows(first, second, name, place, rows):
                    raise self._dependence(name)

    def _compared(self, axis: Dim, exempt: Collection[str]) -> dict[str, int]:
        """The variables with a distribution for each row, and which of their axes that is."""
        compared = {}
        for name in self.drawn:
            source = self._fitted_name(name)
            if source is None or source in exempt:
                continue
            places = self._places(source, axis)
            is_looked_up = self.held_cells.alignment.looked_up.intersection(self.shapes.dims(name))
            if len(places) == 1 and not is_looked_up:
                compared[name] = places[0]
        return compared

    def _dependence(self, name: str) -> UsageError:
        message = (
            f"a new row's `{name}` would depend on the other new rows, "
            "where in the fit it depended on the fitted ones"
        )
        if test := self.row_links.rank_or_history(self._fitted_name(name) or name):
            return UsageError(
                message,
                test.span,
                ["this could rank a row among the fitted ones, or pick its history among the new"],
                "for a rank, sum the test itself, as in `sum(x < x[i])`; for a history, sort "
                f"the rows and write `k < i`; or supply the value as a column; or, {_FREE}",
            )
        return UsageError(
            message,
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
    one: DensitiesAtDraw, other: DensitiesAtDraw, name: str, place: int, rows: np.ndarray
) -> bool:
    """Whether a variable's distributions differ on `rows`, which run along its axis `place`."""
    one_shape = one.binder.bound.variables[name].shape
    other_shape = other.binder.bound.variables[name].shape
    shared = [np.arange(min(sizes)) for sizes in zip(one_shape, other_shape)]
    shared[place] = np.intersect1d(shared[place], rows)
    one_laws = one.laws(name).reshape(*one_shape, 2)[np.ix_(*shared)]
    other_laws = other.laws(name).reshape(*other_shape, 2)[np.ix_(*shared)]
    return bool(differing(one_laws, other_laws).any())
