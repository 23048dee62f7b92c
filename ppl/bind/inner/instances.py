"""Which of the caller's rows can share one copy of an inner model.

Rows share an instance if their arguments are equal, and the evidence of one is the start of the
other's, as under `given x[1..t] = seen[1..t]`. The instance is bound with the longest evidence.
Its steps are its different lengths of evidence, numbered from 0.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeGuard

import numpy as np

from ppl.bind.call_inputs import contents, prefix_runs
from ppl.bind.indexing import Subscript
from ppl.bind.inner.horizons import Grown
from ppl.bind.scope import Value
from ppl.graph.symbol_table import base_name
from ppl.ir.arrays import Array
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.grouping import distinct_rows
from ppl.ir.walk import columns
from ppl.syntax import tree

NEVER = np.iinfo(np.int32).max  # the step at which an unknown is given


class GivenClause(NamedTuple):
    """`target = value`, on the rows of a call."""

    node: tree.Given
    subscripts: list[Subscript]
    value: Value
    fills_horizon: bool = False  # is its target a whole variable, as long as a horizon says?

    def lengths(self, frame: Frame) -> list[Expr | None]:
        """Of each axis that its indices leave, or None under `:`."""
        if self.fills_horizon:
            assert isinstance(self.value, Array)
            return list(self.value.sizes(frame))
        lengths: list[Expr | None] = []
        for subscript in self.subscripts:
            if subscript.value is None:
                lengths.append(None)
            elif isinstance(subscript.value, Array):
                lengths += subscript.value.sizes(frame)
        return lengths

    def grows_as_a_whole(self, frame: Frame, grown: Grown) -> bool:
        """Whether its two sides are sure to match on every row, if they do on the longest."""
        indexed = {axis for axis, index in enumerate(self.subscripts) if index.value is not None}
        growing = grown.get(base_name(self.node.target) or "", ())
        if not (self.fills_horizon or indexed.issuperset(growing)):
            return False  # it would reach to the horizon, whatever its value
        if not isinstance(self.value, Array):
            return True
        sizes, lengths = self.value.sizes(frame), self.lengths(frame)
        return all(
            size is length or not any(x is not None and x.varying for x in (size, length))
            for size, length in zip_longest(sizes, lengths)
        )


class Instances:
    """`of_row` and `step_of_row` place each row of the call. `longest` has a row an instance."""

    def __init__(
        self,
        frame: Frame,
        arguments: Mapping[str, Value],
        given: Sequence[GivenClause],
        horizons: Mapping[str, Grown] | None,
    ) -> None:
        """With None for the `horizons`, no evidence is shared and every instance has one step."""
        self.frame = frame
        self.given = given
        self.reaches: dict[str, Expr] = {}  # the horizons that grow from step to step
        if horizons is not None:
            lengths = {name: _length(x, frame) for name, x in arguments.items() if name in horizons}
            reaches = {name: x for name, x in lengths.items() if _is_varying_data(x)}
            numbers = {name: x for name, x in reaches.items() if x is arguments[name]}
            for tried in (reaches, numbers, {}):
                if self._share(arguments, tried, horizons):
                    return
        values = [*arguments.values(), *_values_in(given)]
        self._group([key for x in values for key in contents(x, frame, with_shape=True)], [])

    def _share(
        self,
        arguments: Mapping[str, Value],
        reaches: dict[str, Expr],
        horizons: Mapping[str, Grown],
    ) -> bool:
        """Group the rows whose evidence and `reaches` grow. False if that cannot be done."""
        frame = self.frame
        grown = {name: axes for key in reaches for name, axes in horizons[key].items()}
        reach_of = {name: reach for key, reach in reaches.items() for name in horizons[key]}
        given = [_filling(clause, reach_of, grown, frame) for clause in self.given]
        if not all(clause.grows_as_a_whole(frame, grown) for clause in given):
            return False
        others = (value for name, value in arguments.items() if name not in reaches)
        keys = [key for value in others for key in contents(value, frame, with_shape=True)]
        values: list[Value] = [x for name in reaches if isinstance(x := arguments[name], Array)]
        values += _values_in(given)
        lengths = [size for x in values if isinstance(x, Array) for size in x.sizes(frame)]
        lengths += reaches.values()
        growing = [x.value for x in dict.fromkeys(lengths) if _is_varying_data(x)]
        for value in values:
            keys += self._keys_of_evidence(value, keys)
        if not self._group(keys, growing):
            return False
        self.given, self.reaches = given, reaches
        return True

    def _keys_of_evidence(self, value: Value, earlier_keys: Sequence[Hashable]) -> list[Hashable]:
        """A list that is made afresh on each row shows only by its elements what it continues."""
        frame = self.frame
        keys = contents(value, frame)
        if not (isinstance(value, Array) and value.shape[0].varying):
            return keys
        _, examples = self._groups(keys)
        if len(examples) < frame.count / 2 or any(size.varying for size in value.shape[1:]):
            return keys
        return [data(prefix_runs(value, frame, self._groups(earlier_keys)[0]))]

    def _groups(self, keys: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
        leaves = columns(key for key in keys if isinstance(key, Expr))
        return distinct_rows([leaf.value for leaf in leaves], self.frame.count)

    def _group(self, keys: Sequence[Hashable], growing: Sequence[np.ndarray]) -> bool:
        """False if two rows of an instance each have evidence that the other lacks."""
        count = self.frame.count
        self.of_row, examples = self._groups(keys)
        amount = sum(growing, np.zeros(count))
        step_in_all, self._step_rows = distinct_rows([self.of_row, amount], count)
        instance_of_step = self.of_row[self._step_rows]
        self._first_step = np.searchsorted(instance_of_step, np.arange(len(examples) + 1))
        self.step_of_row = step_in_all - self._first_step[self.of_row]
        self.longest = self._step_rows[self._first_step[1:] - 1]

        order = np.argsort(step_in_all, kind="stable")
        goes_on = np.diff(self.of_row[order]) == 0
        return all((np.diff(length[order])[goes_on] >= 0).all() for length in growing)

    def length_at(self, length: Expr, instance: np.ndarray, step: np.ndarray) -> np.ndarray:
        return length.column(self.frame.count)[self._step_rows[self._first_step[instance] + step]]

    def first_step_with(self, length: Expr, instance: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The first step of each instance at which an axis of this length reaches the index."""
        span = length.high - length.low + 1
        lengths = length.column(self.frame.count)[self._step_rows]
        reached = self.of_row[self._step_rows] * span + lengths
        wanted = instance * span + np.maximum(index, length.low)
        return np.searchsorted(reached, wanted) - self._first_step[instance]


def _length(value: Value, frame: Frame) -> Value | None:
    """A number stands for itself. An array may grow only along its first axis."""
    if not isinstance(value, Array):
        return value
    first, *others = value.sizes(frame)
    return None if any(size.varying for size in others) else first


def _is_varying_data(value: Value | None) -> TypeGuard[Expr]:
    return isinstance(value, Expr) and value.is_data and value.varying


def _values_in(given: Sequence[GivenClause]) -> Iterator[Value]:
    for clause in given:
        yield from (index.value for index in clause.subscripts if index.value is not None)
        yield clause.value


def _filling(
    clause: GivenClause, reach_of: Mapping[str, Value], grown: Grown, frame: Frame
) -> GivenClause:
    """`given x = seen[1..t]` in `learner(t)` grows as `x[1..t]` does."""
    name = base_name(clause.node.target) or ""
    reach, value = reach_of.get(name), clause.value
    if clause.subscripts or grown.get(name) != {0}:
        return clause
    if not (isinstance(reach, Expr) and isinstance(value, Array)):
        return clause
    first, *others = value.sizes(frame)
    keeps_pace = not (first - reach).varying and not any(size.varying for size in others)
    return clause._replace(fills_horizon=keeps_pace)
