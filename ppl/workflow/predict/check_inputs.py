"""A new input must take effect in full, or be refused."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import networkx as nx
import numpy as np

from ppl.bind.stored import Stored
from ppl.errors import UsageError
from ppl.workflow.predict.densities_at_draw import DensitiesAtDraw, differing
from ppl.workflow.predict.held_cells import HeldCells, random_cells
from ppl.workflow.predict.predictive_binder import ForwardBinder, matching
from ppl.workflow.predict.reduction_rewrite import fitted_name


def require_same_priors(held_cells: HeldCells, values: Mapping[str, np.ndarray]) -> None:
    """Draws that are held were learnt under the fit's distribution, so it must still be theirs."""
    fit = held_cells.fit
    new = held_cells.new
    roles = held_cells.roles
    held = new.builder.cells.mask([held_cells.targets])
    changed = roles.changed - held_cells.inputs.moving()  # a change point outlasts a new `N`
    names = [
        name
        for name in new.random
        if name in fit.random
        and changed & nx.ancestors(roles.graph, name)
        and held[random_cells(name, new)].any()
    ]
    if not names:
        return

    def as_fitted(stored: Stored) -> np.ndarray:
        elements = np.full(len(stored.known), np.nan)
        for name in filter(values.__contains__, (stored.name, fitted_name(stored.name))):
            sources, targets = matching(stored, new.bound.variables[name])
            elements[sources] = values[name][targets]
        return elements

    before = DensitiesAtDraw(ForwardBinder.like(fit), as_fitted)
    after = DensitiesAtDraw(new, lambda stored: values[stored.name])
    for name in names:
        stored = fit.bound.variables[name]
        sources, targets = matching(stored, new.bound.variables[name])
        moved = differing(before.laws(name)[sources], after.laws(name)[targets])
        moved &= held[random_cells(name, new)[targets]]
        if moved.any():
            causes = sorted(changed & nx.ancestors(roles.graph, name))
            raise UsageError(
                f"the new {' or '.join(f'`{cause}`' for cause in causes)} changes the distribution "
                f"of `{stored.element_name(sources[moved.argmax()])}`, whose draws are held",
                new.symbols.defined[name][-1].node.span,
                hint="to move it with the input, define it by `=` from the input and a `~` "
                "variable of its own; give a new group a new label; for another prior, fit again",
            )


def require_some_effect(held_cells: HeldCells, reported: Collection[str]) -> None:
    """A change in what the model reads must reach a result, unless it counts the rows."""
    inputs = held_cells.inputs
    roles = held_cells.roles
    shapes = held_cells.shapes
    counted = inputs.moving() | shapes.following(inputs.first_axes)
    read = {x.name for entry in inputs.symbols.entries for x, _ in inputs.symbols.reads(entry)}
    for name in sorted(roles.changed & inputs.symbols.inputs.keys()):
        is_count = name in inputs.symbols.sizes or counted & {name, *shapes.dims(name)}
        reach = {name, *nx.descendants(roles.graph, name)}
        if name in read and not is_count and reach.isdisjoint(reported):
            raise UsageError(
                f"the new `{name}` bears on nothing that is predicted",
                inputs.symbols.inputs[name].span,
                hint="leave it out; if it should change what is learnt, fit again with it",
            )
