"""Which of the outcomes' axes an array runs along: by how it is read, not how long it is.

`a[1..N]` has an element a group if only `a[g]` reads it. Under `z[i]`, `z[1..1000]` has one a row.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from enum import Enum

from ppl.graph.symbol_table import Entry, indices_of
from ppl.syntax import tree
from ppl.workflow.predict.new_inputs import NewInputs
from ppl.workflow.predict.program_axes import Dim
from ppl.workflow.predict.syntax_edits import base_of, conditions_around


class Reading(Enum):
    IN_STEP = "z[i], z[i - 1], or z whole"
    LOOKED_UP = "a[g[i]]"
    OTHER = "z[2 * i]"


class RowAlignment:
    """Follows each axis of an outcome back through the statements that it rests on."""

    def __init__(self, inputs: NewInputs) -> None:
        self.shapes = inputs.shapes
        self.symbols = inputs.symbols
        axes = {dim for name in inputs.outcomes for dim in self.shapes.dims(name)}
        self.in_step = {axis: self._reached(axis, {Reading.IN_STEP}) for axis in axes}
        direct = set[Dim]()
        anyhow = set[Dim]()
        for axis in axes:
            direct |= self._reached(axis, {Reading.IN_STEP, Reading.OTHER})
            anyhow |= self._reached(axis, set(Reading))
        self.looked_up = anyhow - direct

    def dims(self, name: str) -> set[Dim]:
        """A variable's axes, less those that are only looked up, and with those they keep step."""
        declared = set(self.shapes.dims(name))
        paced = {axis for axis, dims in self.in_step.items() if dims & declared}
        return (declared - self.looked_up) | paced

    def _reached(self, axis: Dim, kinds: Collection[Reading]) -> set[Dim]:
        """The variables' axes that an outcome's axis leads back to, by some kinds of reading."""
        reached = {axis}
        pending = [axis]
        while pending:
            dim = pending.pop()
            along = self.shapes.following([dim])
            for entry in self.symbols.entries:
                if dim in self._defined_axes(entry):
                    read = {other for other, how in self._readings(entry, along) if how in kinds}
                    pending += read - reached
                    reached |= read
        return reached

    def _defined_axes(self, entry: Entry) -> set[Dim]:
        if entry.target is None:
            return set()
        names = [entry.name] if entry.name else self.shapes.names_in(entry.target)
        return {dim for name in names for dim in self.shapes.dims(name)}

    def _readings(self, entry: Entry, along: set[Dim]) -> Iterator[tuple[Dim, Reading]]:
        """Each axis of each variable that a statement reads."""
        shapes = self.shapes
        assert entry.target is not None
        roots = (entry.value, *conditions_around(entry))
        parts = [part for root in roots for part in shapes.parts(root)]
        inner = {part.base for part in parts if isinstance(part, tree.Index)}
        on_the_left = {index.span.text for index in indices_of(entry.target)}
        for part in parts:
            if part in inner or not isinstance(part, tree.Name | tree.Index):
                continue
            base = base_of(part)
            indices = indices_of(part)
            if not isinstance(base, tree.Name) or base not in shapes.variables:
                continue
            for place, dim in enumerate(shapes.dims(base.name)):
                if place >= len(indices) or isinstance(indices[place], tree.Everything):
                    yield dim, Reading.IN_STEP if dim in along else Reading.OTHER
                elif runs := shapes.runs(indices[place]):
                    is_paced = len(runs) == 1 and runs[0] in along
                    yield dim, Reading.IN_STEP if is_paced else Reading.OTHER
                elif (
                    shapes.columns_in(indices[place])
                    and indices[place].span.text not in on_the_left
                ):
                    yield dim, Reading.LOOKED_UP
                else:
                    yield dim, Reading.OTHER
