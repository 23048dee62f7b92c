"""A new input must take effect in full, or be refused."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import networkx as nx
import numpy as np

from ppl.bind.stored import Stored
from ppl.errors import UsageError
from ppl.workflow.predict.carrying import Carried, random_cells
from ppl.workflow.predict.recalling import matching
from ppl.workflow.predict.reductions import fitted_name
from ppl.workflow.predict.snapshots import Snapshot, differing


def require_same_priors(carried: Carried, values: Mapping[str, np.ndarray]) -> None:
    """Draws that are held were learnt under the fit's distribution, so it must still be theirs."""
    fit, new, roles = carried.fit, carried.new, carried.roles
    held = new.builder.cells.mask([carried.targets])
    changed = roles.changed - carried.inputs.moving()  # a change point outlasts a new `N`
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
        found = np.full(len(stored.known), np.nan)
        for name in filter(values.__contains__, (stored.name, fitted_name(stored.name))):
            sources, targets = matching(stored, new.bound.variables[name])
            found[sources] = values[name][targets]
        return found

    before, after = Snapshot(fit, as_fitted), Snapshot(new, lambda stored: values[stored.name])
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


def require_some_effect(carried: Carried, reported: Collection[str]) -> None:
    """A change in what the model reads must reach a result, unless it counts the rows."""
    inputs, roles, shapes = carried.inputs, carried.roles, carried.shapes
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
