"""An inner model's variables have a first axis for its instances, hidden from its statements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ppl.bind.indexing import Subscript
from ppl.bind.scope import Value
from ppl.bind.stored import Stored
from ppl.bind.targets import Target
from ppl.data.element_names import index_names
from ppl.distributions.law import Distribution
from ppl.errors import Span
from ppl.ir.arrays import Array, Indices, read, strides
from ppl.ir.checks import Nature, Wording
from ppl.ir.expr import Content, Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import total
from ppl.ir.rows import Rows
from ppl.ir.walk import take_all
from ppl.quick_dataclass import dataclass
from ppl.variables import Axis


@dataclass(eq=False)
class BatchedStored(Stored):
    instances: Rows | None = None
    # If some elements exist only from a later step: the step of each, and that of any rows.
    first_steps: tuple[Content, Callable[[Rows], np.ndarray]] | None = None

    def require_existing(
        self, frame: Frame, offsets: Expr, step: np.ndarray, span: Span | None
    ) -> None:
        """A row must keep to its own horizon, though the copy that it shares has a longer one."""
        assert self.first_steps is not None
        table, _ = self.first_steps
        first = read(0, [len(self.known)], [offsets + 1], data(table.array).bounds, table)

        def message(offset: float) -> str:
            return f"`{self.element_name(int(offset))}` is never defined on this trial"

        wording = Wording(f"`{self.name}` must be defined where it is read or given", message)
        hint = "pass a length that reaches it"
        frame.require(first <= data(step), span, wording, [offsets], hint, nature=Nature.FATAL)

    def element_name(self, offset: int) -> str:
        own_axes = self.axes[1:]
        if not own_axes:
            return self.name
        within = offset % (len(self.known) // self.axes[0].size)
        return f"{self.name}[{index_names(own_axes, np.array([within]))[0]}]"

    @cached_property
    def extents(self) -> tuple[Expr, ...]:
        """Its shape in each instance: out to the last index that is defined there."""
        defined = self.defined.reshape(self.shape)
        extents = []
        for axis, size in enumerate(self.shape[1:], 1):
            others = tuple(k for k in range(1, defined.ndim) if k != axis)
            indices = defined.any(others) * np.arange(1, size + 1)
            extents.append(data(indices.max(1, initial=0)))
        return tuple(extents)

    def of_instance(
        self, home: Frame, shape: Sequence[Expr], element: Callable[[Frame, Indices], Expr]
    ) -> Array:
        """On rows within an instance. `element` takes the instance's number first."""
        assert self.instances is not None
        return self._numbered(home, home.rows.within(self.instances), shape, element)

    def _numbered(
        self,
        home: Frame,
        instance: np.ndarray,
        shape: Sequence[Expr],
        element: Callable[[Frame, Indices], Expr],
    ) -> Array:
        number = data(instance + 1)

        def own_element(at: Frame, indices: Indices) -> Expr:
            return element(at, [at.lift(number, home), *indices])

        return Array(home, tuple(shape), own_element, self.name)

    def value(self, frame: Frame, span: Span | None) -> Expr | Array:
        assert self.instances is not None
        home = Frame(frame.builder, self.instances)
        return self.value_for(frame, span, home, np.arange(home.count))

    def value_for(
        self, frame: Frame, span: Span | None, home: Frame, instance: np.ndarray
    ) -> Expr | Array:
        """Within a home, each of whose rows reads the instance that is given for it."""
        whole = super().value(frame, span)
        assert isinstance(whole, Array)

        def element(at: Frame, indices: Indices) -> Expr:
            if self.first_steps is not None:
                _, step_of = self.first_steps
                offsets = total((i - 1) * stride for i, stride in zip(indices, strides(self.shape)))
                self.require_existing(at, offsets, step_of(at.rows), span)
            return whole.element(at, indices)

        array = self._numbered(home, instance, take_all(self.extents, instance), element)
        array.simplex = whole.simplex
        return array if array.shape else array.element(frame, ())


class BatchedTarget(Target):
    instances: Rows
    defines = False  # or else it speaks of elements that exist already
    _value_sizes: tuple[Expr, ...] = ()

    def axes(self, value: Value | None, named: Sequence[Axis | None]) -> list[Axis]:
        self.defines = True
        if isinstance(value, Array | Distribution):
            self._value_sizes = value.sizes(self.frame)
        return [Axis(self.instances.count), *super().axes(value, named)]

    def _whole(self, stored: Stored, element: Callable[[Frame, Indices], Expr]) -> Array:
        assert isinstance(stored, BatchedStored)
        if not self.defines:
            home = Frame(self.frame.builder, self.instances)
            return stored.of_instance(home, stored.extents, element)
        shape = list(map(data, stored.shape[1:]))
        # An axis that has no index is as long as the value, which may differ between instances.
        unindexed = range(len(shape) - 1, len(self.subscripts) - 1, -1)
        for axis, size in zip(unindexed, reversed(self._value_sizes)):
            shape[axis] = size if size.varying else shape[axis]
        return stored.of_instance(self.frame, shape, element)

    def _labelled(self, axes: Sequence[Axis]) -> list[Subscript]:
        return self.subscripts
