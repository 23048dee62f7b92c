"""What drawing forwards from a fit cannot do, and what to say about it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import networkx as nx
import numpy as np

from ppl.bind.binder import Binder
from ppl.errors import UsageError
from ppl.workflow.predict.held_cells import HeldCells
from ppl.workflow.predict.new_inputs import NewInputs
from ppl.workflow.predict.predictive_binder import PredictiveBinder, matching

REFIT = "append the new rows to the data, with empty cells for what is to be predicted, and fit"


def require_whole_vectors(new: Binder, kept: np.ndarray) -> None:
    """A simplex or a matrix cannot keep some of its draws and draw the others afresh."""
    for random in new.bound.randoms:
        if random.width > 1:
            held = kept[random.target].reshape(-1, random.width)
            if (held.any(1) & ~held.all(1)).any():
                raise UsageError(
                    f"the new inputs add elements to `{random.origin.name}`, which is drawn whole",
                    random.origin.span,
                    hint="list every label in an `enum` before fitting",
                )


def require_same_definitions(new: PredictiveBinder, inputs: NewInputs) -> None:
    """A fitted group must keep its definition, which the last one loses in a[J] = -sum(...)."""
    fit = new.fit
    shapes = inputs.shapes
    cases = shapes.following(inputs.replaced)
    for name, entries in fit.symbols.defined.items():
        if name not in new.symbols.defined:  # a summary that the new rows cannot give
            continue
        before, after = fit.bound.variables[name], new.bound.variables[name]
        if len(entries) > 1 and before.shape != after.shape and cases.isdisjoint(shapes.dims(name)):
            sources, targets = matching(before, after)
            old, now = _definers(name, fit)[sources], _definers(name, new)[targets]
            moved = (old != now) & (old >= 0) & (now >= 0)
            if moved.any():
                element = before.element_name(sources[moved.argmax()])
                raise UsageError(
                    f"the new inputs resize `{name}`, so another statement defines `{element}`",
                    entries[old[moved.argmax()]].node.span,
                    hint=REFIT,
                )


def _definers(name: str, binder: Binder) -> np.ndarray:
    """For each unknown element, which of the variable's statements defines it; else -1."""
    stored = binder.bound.variables[name]
    numbers = {(name, e.node.span): n for n, e in enumerate(binder.symbols.defined[name])}
    statements = np.full(len(stored.known), -1)
    for use in binder.bound.uses:
        if use.target is not None and use.statement in numbers:
            offsets = use.target - stored.first
            is_inside = (offsets >= 0) & (offsets < len(statements))
            statements[offsets[is_inside]] = numbers[use.statement]
    return statements


def ignored_values(held_cells: HeldCells, fresh: Sequence[str]) -> Iterator[str]:
    """Supplied outcomes say something of the new unknowns that they measure, but update nothing."""
    inputs = held_cells.inputs
    roles = held_cells.roles
    new = held_cells.new
    observed = inputs.fit.bound.observed
    seen = [name for name in observed if name in inputs.supplied and new.record(name).defined.any()]
    for latent in (name for name in fresh if name not in observed):
        descendants = nx.descendants(roles.graph, latent)
        measures = [name for name in seen if name in descendants]
        others = [name for name in inputs.outcomes if name in descendants and name not in seen]
        if measures and others and held_cells.is_per_row(latent):
            raise UsageError(
                f"the new values of `{measures[0]}` bear on `{others[0]}` through `{latent}`, "
                "and a prediction cannot infer that",
                new.symbols.defined[latent][0].node.span,
                hint=f"{REFIT}; or leave `{measures[0]}` out",
            )
        if measures and others:
            yield f"the new values of `{measures[0]}` do not update the fresh draws of `{latent}`"
