"""The inputs of a call: what tells its rows apart, and how to change what they read."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from weakref import WeakSet

import numpy as np

from ppl.bind.scope import Value
from ppl.ir.arrays import Array, from_elements
from ppl.ir.expr import Expr, data, symbol
from ppl.ir.frames import Frame
from ppl.ir.grouping import ranges, starts_of
from ppl.ir.maths import ZERO
from ppl.ir.rows import Rows
from ppl.ir.walk import columns

MAX_LISTED_ELEMENTS = 64  # a larger array is not compared, or changed, element by element

Inputs = dict[tuple, Value]  # by a kind of input, and a name or a place within that kind

_arrays_of_data: WeakSet[Array] = WeakSet()  # a recursion passes the same ones to each level


class NotTabulated(Exception):
    """An input is no function of a few finite unknowns."""


def _unchecked(frame: Frame) -> Frame:
    """The same rows, on which nothing is checked or noted, since no branch is taken."""
    return Frame(frame.builder, Rows(frame.count, frame.rows, np.arange(frame.count)), ZERO)


def _small_shape(array: Array) -> tuple[int, ...] | None:
    if any(size.varying for size in array.shape):
        return None
    shape = array.fixed_shape()
    return shape if math.prod(shape) <= MAX_LISTED_ELEMENTS else None


def _element(array: Array, frame: Frame, index: tuple[int, ...]) -> Expr:
    return array.at(frame, [data(k + 1) for k in index])


@functools.cache
def _index_symbol(axis: int, size: float) -> Expr:
    return symbol((1, max(size, 1), True))


def contents(value: Value, frame: Frame, with_shape: bool = False) -> list[Hashable]:
    """Expressions and objects, such that rows on which they are equal have an equal value.

    Without its shape, one array may only be the start of another, as `x[1..t]` is for each t.
    """
    if isinstance(value, Expr):
        return [value]
    if isinstance(value, list):
        return [part for item in value for part in contents(item, frame)]
    sizes = list(value.sizes(frame)) if with_shape else []
    unchecked = _unchecked(frame)
    if isinstance(value, Array):
        if (shape := _small_shape(value)) is not None:
            return [*sizes, *(_element(value, unchecked, index) for index in np.ndindex(shape))]
        if value.home.count > 1:
            symbols = [_index_symbol(axis, size.high) for axis, size in enumerate(value.shape)]
            element = frame.builder.in_symbols(symbols, lambda: value.at(unchecked, symbols))
            if element is not None:
                return [*sizes, element]
    return [value, data(frame.rows.within(value.home.rows))]


def prefix_runs(array: Array, frame: Frame, group: np.ndarray) -> np.ndarray:
    """Numbers for the rows, equal along a run of one group in which each array begins the next."""
    entries, elements = array.flat(_unchecked(frame))
    sizes = np.bincount(entries.rows.within(frame.rows), minlength=frame.count)
    starts = starts_of(sizes)
    order = np.argsort(group, kind="stable")
    earlier, later = order[:-1], order[1:]
    goes_on = (group[earlier] == group[later]) & (sizes[earlier] <= sizes[later])
    pair, places = ranges(starts[earlier], np.where(goes_on, sizes[earlier], 0))
    places_later = places + (starts[later] - starts[earlier])[pair]
    for leaf in columns([elements]):
        goes_on[pair[leaf.value[places] != leaf.value[places_later]]] = False
    runs = np.zeros(frame.count)
    runs[later] = np.cumsum(~goes_on)
    return runs


def exprs_within(value: Value) -> list[Expr]:
    """Expressions, on any rows, that read all that the value does."""
    if isinstance(value, Expr):
        return [value]
    if not isinstance(value, Array):
        raise NotTabulated  # a distribution does not show what it reads
    if value in _arrays_of_data:
        return []
    _, elements = value.flat(_unchecked(value.home))
    if elements.is_data:
        _arrays_of_data.add(value)
    return [elements]


def with_values(value: Value, caller: Frame, frame: Frame, change: Callable[[Expr], Expr]) -> Value:
    """The value on the frame's rows, with `change` applied to each element on the caller's."""
    if isinstance(value, Expr):
        return change(value)
    if not isinstance(value, Array) or (shape := _small_shape(value)) is None:
        raise NotTabulated
    elements = {index: change(_element(value, caller, index)) for index in np.ndindex(shape)}
    changed = from_elements(frame, shape, elements.__getitem__)
    assert isinstance(changed, Array)
    return replace(changed, name=value.name, simplex=value.simplex, axes=value.axes)
