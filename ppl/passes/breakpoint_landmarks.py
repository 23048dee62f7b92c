"""The landmarks of an integrand, at which `routines.breakpoints` splits its range.

One too many costs a little time, and changes no result.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ppl.ir.expr import LOOPS, Expr
from ppl.ir.schedule import Flow
from ppl.ir.statements import ModelFunction, RoutineCall, Table
from ppl.ir.walk import nodes
from ppl.passes.called_functions import (
    function_statements,
    in_caller,
    marked_parameters,
    nodes_reading,
    row_for_each_term,
    slopes,
)
from ppl.passes.landmarks import Feature, landmarks_at, with_outputs


class Search(IntEnum):
    """What is looked for in a landmark's level."""

    WHOLE_NUMBERS = 0
    ZERO = 1
    PEAK = 2  # and its zero, if it is steep there


_SEARCHES = {
    Feature.STAIRS: Search.WHOLE_NUMBERS,
    **dict.fromkeys([Feature.STEP, Feature.KINK, Feature.TURN, Feature.POLE], Search.ZERO),
    **dict.fromkeys([Feature.FRONT, Feature.EXPONENT], Search.PEAK),
}


class IntegrandLandmarks(NamedTuple):
    function: ModelFunction  # with an output for each, in the order of the searches
    counts: dict[Search, int]


def landmarks_of(integrand: ModelFunction) -> IntegrandLandmarks:
    found = _found(integrand, integrand.cells.mask([integrand.variables]))
    counts = dict.fromkeys(Search, 0)
    levels = []
    for search, level in sorted(found, key=lambda landmark: landmark[0]):
        levels.append((level, found[search, level]))
        counts[search] += found[search, level]
    sharp = counts[Search.WHOLE_NUMBERS] + counts[Search.ZERO]  # only their points move
    return IntegrandLandmarks(with_outputs(integrand, levels, sharp), counts)


def _found(f: ModelFunction, variable: np.ndarray) -> dict[tuple[Search, Expr], int]:
    """Each with its number of rows. `variable` marks the cells that stand for x."""
    moving = Flow(f.definitions, len(variable)).downstream(variable)
    found = {}
    for statement in function_statements(f):
        if isinstance(statement, Table):
            statement = row_for_each_term(statement)
            candidates = _within(statement.expr, moving, variable)
        else:
            candidates = _within_a_solver(statement, moving)
        for search, value in candidates:
            if not value.is_integer and value in nodes_reading(value, moving):
                found[search, value] = statement.count if value.varying else 1
    return found


def _within(expr: Expr, moving: np.ndarray, variable: np.ndarray) -> Iterator[tuple[Search, Expr]]:
    changing = nodes_reading(expr, moving)
    operations = nodes([expr], lambda x: x in changing and x.op not in LOOPS)
    for feature, level in (mark for x in operations if x in changing for mark in landmarks_at(x)):
        if feature not in _SEARCHES:  # it is smooth, and matters only within another landmark
            continue
        search = _SEARCHES[feature]
        can_be_zero = level.low < 0 < level.high
        if can_be_zero or search != Search.ZERO:
            yield search, level
            # Between the quarters of a wave, it is monotone.
            inner = [mark for x in _inside(level) for mark in landmarks_at(x)]
            yield from ((Search.WHOLE_NUMBERS, x.level) for x in inner if x.feature == Feature.WAVE)
        if search == Search.ZERO:
            # A window such as (x - c)^2 < w is found by way of its centre, or of its turn.
            turns = slopes(level, variable) if can_be_zero else []
            yield from _zeros([*_sums_in(level), *turns])


def _within_a_solver(call: RoutineCall, moving: np.ndarray) -> Iterator[tuple[Search, Expr]]:
    """The sums in its function's landmarks that read only what the call passes on."""
    if call.function is None:
        return
    for _, value in _found(call.function, marked_parameters(call, moving)):
        for part in _sums_in(value):
            if not part.varying and (outside := in_caller(call, part)) is not None:
                yield from _zeros([outside])


def _inside(value: Expr) -> list[Expr]:
    return nodes([value], lambda x: not x.is_integer and x.op not in LOOPS)


def _sums_in(value: Expr) -> list[Expr]:
    return [x for x in _inside(value) if x.op in ("add", "sub")]


def _zeros(values: Iterable[Expr]) -> list[tuple[Search, Expr]]:
    """Those that can change sign."""
    return [(Search.ZERO, x) for x in values if x.low < 0 < x.high]
