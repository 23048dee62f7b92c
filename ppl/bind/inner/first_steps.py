"""The step from which each pass of a loop exists, where rows that differ in a horizon share a copy.

The copy is bound for the longest horizon. A row with a shorter one lacks the last passes of each
loop that the horizon ends, with their elements and their evidence.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ppl.bind.block_scopes import Blocks
from ppl.bind.element_layout import Part
from ppl.bind.inner.horizons import ends_at
from ppl.bind.inner.instances import Instances
from ppl.bind.targets import Placed
from ppl.ir.arrays import Array, Indices
from ppl.ir.checks import Nature, Wording, number
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.rows import Rows
from ppl.syntax import tree


class FirstSteps:
    def __init__(self, instances: Instances, blocks: Blocks) -> None:
        self.instances = instances
        self.blocks = blocks
        self._widths: dict[str, int] = {}  # by which `size` of an argument grows with each row
        self.noted: dict[Rows, np.ndarray] = {}  # of loops, and of the questions
        blocks.on_loop = self._note_loop

    def of(self, rows: Rows) -> np.ndarray:
        step = np.zeros(rows.count, np.int64)
        for outer in rows.lineage():
            if outer in self.noted:
                step = np.maximum(step, self.noted[outer][rows.within(outer)])
        return step

    def _note_loop(self, loop: tree.For, rows: Rows, outer: Rows) -> None:
        """At once, since an `if` or a range within it may read an argument that grows."""
        if self.instances.reaches and rows.count:
            owner = rows.within(outer)
            passes_left = np.cumsum(np.bincount(owner))[owner] - 1 - np.arange(rows.count)
            self.noted[rows] = self._short_of_end(loop.over, rows, passes_left)

    def of_elements(self, part: Part, placed: Placed) -> np.ndarray:
        """Of those that a statement defines, in its loops or by a range such as `x[1..T]`."""
        frame = placed.frame
        step = self.of(frame.rows)
        indices = iter(placed.indices)
        for subscript in part.target.subscripts:
            if subscript.value is None:
                next(indices)
            elif isinstance(subscript.value, Array):
                for size, index in zip(subscript.value.sizes(frame), indices):
                    left = (size - index).column(frame.count)
                    step = np.maximum(step, self._short_of_end(subscript.node, frame.rows, left))
        return step

    def growing(self, name: str, array: Array) -> Array:
        """An argument, of which each row may read only as much as it was passed."""
        top = self.blocks.scope(()).frame
        reach = self.instances.reaches[name]
        self._widths[name] = math.prod(int(size.high) for size in array.sizes(top)[1:])

        def message(index: float, length: float) -> str:
            return f"`{name}[{number(index)}]` is read, but `{name}` has length {number(length)}"

        wording = Wording(f"an index of `{name}` must be in its range", message)

        def element(at: Frame, indices: Indices) -> Expr:
            lengths = self.instances.length_at(reach, at.rows.within(top.rows), self.of(at.rows))
            shown = [indices[0], data(lengths)]
            span = at.builder.origin.span
            at.require(indices[0] <= data(lengths), span, wording, shown, nature=Nature.FATAL)
            return array.at(at, indices)

        return replace(array, home=top, shape=array.sizes(top), element=element, _built={})

    def _short_of_end(self, over: tree.Node, rows: Rows, left: np.ndarray) -> np.ndarray:
        """The first step at which a range falls short of its full length by at most `left`."""
        instances = self.instances
        for name, reach in instances.reaches.items():
            if ends_at(over, name):
                instance = rows.within(self.blocks.scope(()).frame.rows)
                longest = reach.value[instances.longest[instance]]
                spare = left // self._widths.get(name, 1)
                return instances.first_step_with(reach, instance, longest - spare)
        return np.zeros(rows.count, np.int64)
