"""Evidence that bears on cells which a prediction draws afresh, and which those draws ignore.

Such a prediction is not the model's, so it fails. Names only raise the suspicion; cells decide.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import networkx as nx
import numpy as np

from ppl.bind.binder import Binder
from ppl.errors import Error
from ppl.ir.schedule import Flow, mark
from ppl.ir.statements import Role
from ppl.workflow.predict.held_cells import HeldCells, drawn_among, random_cells
from ppl.workflow.predict.predictive_binder import PredictiveProblem
from ppl.workflow.predict.row_links import RowLinks


def broken_conditions(restricted: PredictiveProblem, new: Binder, fresh: np.ndarray) -> list[str]:
    """`restricted` is the prediction with its conditions and factors; `fresh` marks cells."""
    graph = restricted.structure.graph
    names = drawn_among(fresh, new)
    suspects = [
        key
        for key, kind in graph.nodes(data="kind")
        if kind in ("condition", "factor")
        and any(graph.nodes[parent]["name"] in names for parent in nx.ancestors(graph, key))
    ]
    if suspects and _restricts(restricted, new, fresh):
        return [
            f"predictions do not obey `{key}`, which bears on a variable that is drawn afresh"
            for key in suspects
        ]
    return []


def _restricts(restricted: PredictiveProblem, new: Binder, fresh: np.ndarray) -> bool:
    """Whether a condition or factor reads a fresh cell. One that cannot be bound might."""
    try:
        binder = restricted.bind()
    except Error:
        return True
    builder = binder.builder
    tables = (table for table in binder.bound.constraints if table.origin.role != Role.ORDER)
    read = mark(builder.cells.mask(), (x for table in tables for x in table.reads))
    ancestors = Flow(builder.definitions, builder.cells.size).upstream(read)[0]
    return any(
        (ancestors[random_cells(name, binder)] & fresh[random_cells(name, new)]).any()
        for name in drawn_among(fresh, new)
    )


def unused_records(held_cells: HeldCells, row_links: RowLinks, fresh: np.ndarray) -> Iterator[str]:
    """A row one step ahead should learn of any unknown that it shares with the recorded ones."""
    new = held_cells.new
    shapes = held_cells.shapes
    latents = [x for x in drawn_among(fresh, new) if x not in new.fit.bound.observed]
    if not latents:
        return
    for name in sorted(held_cells.roles.recorded):
        dims = shapes.dims(name)
        if not any(map(row_links.has_history, dims)):  # the record only sets each row's own limit
            continue
        cells = random_cells(name, new)
        shape = new.bound.variables[name].shape
        # Number the time steps, along the axes that are read with a lag, or else along all.
        stepped = row_links.reducing.stepped
        times = [place for place, dim in enumerate(dims) if stepped & shapes.following([dim])]
        step = np.zeros(shape, np.int64)
        for axis in times or range(len(shape)):
            step = step * shape[axis] + np.indices(shape)[axis]
        row = np.full(len(fresh), -1)
        row[cells] = step.ravel()
        recorded = new.builder.cells.mask([cells[new.record(name).defined]])
        ancestors = OutcomeAncestors(new, row)
        shared = ancestors.several() & ancestors.some(recorded) & fresh
        for latent in (x for x in latents if shared[random_cells(x, new)].any()):
            yield f"the record of `{name}` does not update the fresh draws of `{latent}`"


class OutcomeAncestors:
    """What the outcomes' distributions rest on. `row` numbers their cells, and is -1 elsewhere.

    A path through another row's outcome is that of a series, and does not count.
    """

    def __init__(self, binder: Binder, row: np.ndarray) -> None:
        bound = binder.bound
        self.cells = binder.builder.cells
        self.row = row
        self.outcomes = [random for random in bound.randoms if (row[random.target] >= 0).any()]
        links = [
            dataclasses.replace(random.density, target=random.target)
            for random in bound.randoms
            if random not in self.outcomes
        ]
        self.flow = Flow([*bound.builder.definitions, *links], self.cells.size)

    def some(self, chosen: np.ndarray) -> np.ndarray:
        """The ancestors of any of the chosen outcomes."""
        read = (x.cells(chosen[r.target]) for r in self.outcomes for x in r.density.reads)
        return self.flow.upstream(self.cells.mask(read))[0]

    def several(self) -> np.ndarray:
        """The cells that are ancestors of more than one row."""
        shared = self.cells.mask()
        for bit in range(int(self.row[1:].max(initial=0)).bit_length()):  # two rows differ in a bit
            is_set = (self.row >> bit) & 1 == 1
            shared |= self.some(is_set) & self.some(~is_set)
        shared[0] = False
        return shared
