"""New rows may not tell apart the components of a mixture that the fit could not.

Such a fit's draws are relabelled, which changes no prediction that treats the components alike.
But with new weights of 0.9 and 0.1, or a known label, the result would rest on the order that was
chosen. So each outcome, and each fresh unknown that it rests on, must keep its density when the
components change places.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.stored import Stored
from ppl.errors import UsageError
from ppl.plan.label_symmetry import Labelling, labelling_of
from ppl.plan.simplification import as_written
from ppl.workflow.predict.densities_at_draw import DensitiesAtDraw, differing
from ppl.workflow.predict.held_cells import HeldCells, drawn_among, random_cells
from ppl.workflow.predict.name_dependencies import with_ancestors
from ppl.workflow.predict.probe_draws import Probe
from ppl.workflow.predict.reduction_rewrite import fitted_name


def require_components_alike(
    held_cells: HeldCells, fresh: np.ndarray, probes: Sequence[Probe]
) -> None:
    new = held_cells.new
    fit = held_cells.fit
    labelling = labelling_of(fit.bound, as_written(fit.bound).joint)
    if labelling is None or not labelling.exchangeable:
        return
    if labelling.sorts:  # the program sorts them, so the draws are shuffled, not put in order
        return
    transformed = new.symbols.defined.keys() - fit.symbols.defined.keys()
    feeding = with_ancestors(held_cells.roles.graph, [*held_cells.inputs.outcomes, *transformed])
    names = [name for name in drawn_among(fresh, new) if name in feeding]
    vectors = held_cells.shapes.vectors()
    exchanges = [_Exchange(held_cells, labelling, swaps) for swaps in _permutations(labelling)]
    for probe in probes:
        before = _log_densities(new, probe, names)
        for exchange in exchanges:
            expected = exchange.moved(before)
            after = _log_densities(new, exchange.applied(probe), names)
            for name in names:
                pair = np.array([expected[name], after[name]])[:, fresh[random_cells(name, new)]]
                if name in vectors:  # only the whole of a vector has a density
                    pair = pair.sum(1, keepdims=True)
                if differing(*pair[..., None]).any():
                    raise _told_apart(new, name, labelling)


def _told_apart(new: Binder, name: str, labelling: Labelling) -> UsageError:
    first = labelling.names[0]
    return UsageError(
        f"this prediction of `{name}` tells apart components that the fit could not, "
        "so it would depend on the order that they were put in",
        new.symbols.defined[name][-1].node.span,
        [f"in the fit, exchanging the components of `{first}` changes nothing"],
        f"say which is which, by `Ordered` on `{first}`, by priors that differ, "
        "or by fitted rows whose component is known",
    )


def _log_densities(new: Binder, probe: Probe, names: Sequence[str]) -> Probe:
    densities = DensitiesAtDraw(new, lambda stored: probe[stored.name])
    return {name: densities.laws(name)[:, 0] for name in names}


def _permutations(labelling: Labelling) -> Iterator[list[tuple[int, int]]]:
    """The exchange of the first two labels, and every rotation, each as a sequence of swaps.

    Between them, the rotations give a row every other label.
    """
    count = len(labelling.members)
    rotation = [(k, k + 1) for k in range(count - 1)]
    yield rotation[:1]
    if count > 2:
        yield from (rotation * turns for turns in range(1, count))


class _Exchange:
    """A permutation of the fit's components, extended to the rows and groups of a prediction."""

    def __init__(
        self, held_cells: HeldCells, labelling: Labelling, swaps: Sequence[tuple[int, int]]
    ) -> None:
        self.fitted = held_cells.fit.bound
        self.new = held_cells.new
        self.labelling = labelling
        self.is_given = self.new.builder.cells.mask([held_cells.fixed])
        self.source = np.arange(self.fitted.builder.cells.size)  # whose value each cell takes
        order = np.arange(len(labelling.members))
        for a, b in swaps:
            own, shared = np.split(labelling.members[[a, b]], [labelling.parameters], 1)
            for pair in (own, *shared.T):
                self.source[pair] = self.source[pair[::-1]]
            order[[a, b]] = order[[b, a]]
        self.labels = labelling.first_label + order  # of the component that comes to each place

    def applied(self, probe: Probe) -> Probe:
        """The draw with its components exchanged. A label that the new data give stays."""
        values = self.moved(probe)
        for _, name in self._holding(self.labelling.assignments, probe):
            is_free = ~self.is_given[random_cells(name, self.new)]
            for label, former in enumerate(self.labels, self.labelling.first_label):
                values[name][is_free & (probe[name] == former)] = label
        for _, name in self._holding(self.labelling.flips, probe):
            values[name] = 1 - values[name]
        return values

    def moved(self, arrays: Probe) -> dict[str, np.ndarray]:
        """Flat arrays of the prediction, with each element in the place that it goes to."""
        moved = {name: values.copy() for name, values in arrays.items()}
        holding = list(self._holding(self.labelling.members.ravel(), arrays))
        for (target, to), (origin, of) in product(holding, repeat=2):
            if (to == target.name) == (of == origin.name):  # both are copies, or neither is
                targets, sources = self._moves(target, to, origin, of)
                moved[to][targets] = arrays[of][sources]
        return moved

    def _holding(self, cells: np.ndarray, arrays: Probe) -> Iterator[tuple[Stored, str]]:
        """The fit's variables with any of these cells, and their names in the prediction."""
        for name in self.fitted.names_of(self.fitted.builder.cells.mask([cells])):
            for copy in filter(arrays.__contains__, (name, fitted_name(name))):
                yield self.fitted.variables[name], copy

    def _moves(self, target: Stored, to: str, origin: Stored, of: str) -> tuple[np.ndarray, ...]:
        """Offsets in the array named `to`, and the offsets in `of` whose values they take.

        `target` and `origin` are those arrays in the fit. A row past its last moves as that does.
        """
        to_shape, of_shape = (self.new.bound.variables[name].shape or (1,) for name in (to, of))
        target_shape = target.shape or (1,)
        places = np.indices(to_shape).reshape(len(to_shape), -1)
        nearest = np.minimum(places, np.array(target_shape)[:, None] - 1)
        sources = self.source[target.first + np.ravel_multi_index(tuple(nearest), target_shape)]
        offsets = sources - origin.first
        targets = np.flatnonzero((offsets >= 0) & (offsets < len(origin.known)))
        taken = np.array(np.unravel_index(offsets[targets], origin.shape or (1,)))
        if len(taken) == len(places):
            taken += (places - nearest)[:, targets]
        return targets, np.ravel_multi_index(tuple(taken), of_shape, mode="clip")
