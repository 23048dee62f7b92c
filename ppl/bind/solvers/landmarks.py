"""The values within an integrand that show where it steps, bends or peaks.

`routines.breakpoints` follows them. One too many costs a little time, and changes no result.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ppl.ir.expr import LOOPS, Expr, cell
from ppl.ir.maths import ZERO, log, weigh
from ppl.ir.schedule import Flow
from ppl.ir.statements import ModelFunction, RoutineCall, Table
from ppl.ir.walk import nodes, substitute
from ppl.passes.called_functions import (
    function_statements,
    marked_parameters,
    nodes_reading,
    passed_cells,
    row_for_each_term,
    slopes,
)

# Each is flat, to the last bit, once its argument is some way from 0.
_SATURATING = ("exp", "expm1", "sigmoid", "softplus", "tanh", "erf", "ndtr", "log_ndtr")
MAX_PLAIN_POWER = 16  # a higher power of x can underflow on most of a range, as an exponential does


class Feature(IntEnum):
    """What a landmark does to the integrand."""

    STAIRS = 0  # a step at each whole number
    SWITCH = 1  # a step, kink or pole at zero
    EXPONENT = 2  # perhaps a narrow peak at its maximum, or a steep rise at zero


class Landmarks(NamedTuple):
    function: ModelFunction  # with an output for each, in the order of the features
    counts: dict[Feature, int]


def landmarks_of(integrand: ModelFunction) -> Landmarks:
    cells = integrand.cells.branch()
    found = _found(integrand, integrand.cells.mask([integrand.variables]))
    counts = dict.fromkeys(Feature, 0)
    origin = integrand.weighted_sum.origin
    results = []
    first = cells.size
    for feature, value in sorted(found, key=lambda landmark: landmark[0]):
        rows = found[feature, value]
        results.append(Table(rows, value, origin, cells.allocate(rows)))
        counts[feature] += rows
    outputs = range(first, cells.size)
    weights = range(cells.reserve(len(outputs)), cells.size)

    # Only the points of stairs and switches move, so only they need a gradient.
    sharp = counts[Feature.STAIRS] + counts[Feature.SWITCH]
    offsets = np.arange(sharp)
    weighted = (
        weigh(cell(weights.start + offsets), cell(outputs.start + offsets)) if sharp else ZERO
    )
    function = replace(
        integrand,
        cells=cells,
        outputs=outputs,
        weights=weights,
        guards=(),
        results=results,
        weighted_sum=Table(sharp, weighted, origin),
    )
    return Landmarks(function, counts)


def _found(f: ModelFunction, variable: np.ndarray) -> dict[tuple[Feature, Expr], int]:
    """Each with its number of rows. `variable` marks the cells that stand for x."""
    moving = Flow(f.definitions, len(variable)).downstream(variable)
    found = {}
    for statement in function_statements(f):
        if isinstance(statement, Table):
            statement = row_for_each_term(statement)
            candidates = _within(statement.expr, moving, variable)
        else:
            candidates = _within_a_solver(statement, moving)
        for feature, value in candidates:
            if not value.is_integer and value in nodes_reading(value, moving):
                found[feature, value] = statement.count if value.varying else 1
    return found


def _within(expr: Expr, moving: np.ndarray, variable: np.ndarray) -> Iterator[tuple[Feature, Expr]]:
    changing = nodes_reading(expr, moving)
    for node in nodes([expr], lambda x: x in changing and x.op not in LOOPS):
        for feature, value in _of_node(node) if node in changing else ():
            # Between the quarters of a wave, it is monotone.
            waves = [x.args[0] for x in _inside(value) if x.op in ("sin", "cos")]
            if value.low < 0 < value.high or feature != Feature.SWITCH:
                yield feature, value
                yield from ((Feature.STAIRS, angle / (math.pi / 2)) for angle in waves)
            if feature == Feature.SWITCH:
                # A window such as (x - c)^2 < w is found by way of its centre, or of its turn.
                turns = slopes(value, variable) if value.low < 0 < value.high else []
                yield from _switches([*_sums_in(value), *turns])


def _within_a_solver(call: RoutineCall, moving: np.ndarray) -> Iterator[tuple[Feature, Expr]]:
    """The sums in its function's landmarks that read only what the call passes on."""
    if call.function is None:
        return
    passed = dict(zip(call.function.parameters, map(cell, passed_cells(call).T)))
    for _, value in _found(call.function, marked_parameters(call, moving)):
        for part in _sums_in(value):
            reads = [x for x in nodes([part]) if x.op in ("cell", "gather")]
            if not part.varying and all(x.op == "cell" and x.value in passed for x in reads):
                yield from _switches([substitute(part, {x: passed[x.value] for x in reads})])


def _inside(value: Expr) -> list[Expr]:
    return nodes([value], lambda x: not x.is_integer and x.op not in LOOPS)


def _sums_in(value: Expr) -> list[Expr]:
    return [x for x in _inside(value) if x.op in ("add", "sub")]


def _switches(values: Iterable[Expr]) -> list[tuple[Feature, Expr]]:
    """Those that can change sign."""
    return [(Feature.SWITCH, x) for x in values if x.low < 0 < x.high]


def _of_node(x: Expr) -> Iterator[tuple[Feature, Expr]]:
    match x.op, x.args:
        case "floor", [a]:
            yield Feature.STAIRS, a
        case "mod", [a, b]:
            yield Feature.STAIRS, a / b
        case "lt" | "min" | "max", [a, b]:
            yield Feature.SWITCH, a - b
        case "le", [a, b]:
            yield Feature.SWITCH, b - a
        case ("abs" | "sqrt" | "log" | "log10", [a]) | ("div", [_, a]) | ("atan2", [a, _]):
            yield Feature.SWITCH, a
        case "pow", [base, power]:
            yield Feature.SWITCH, base
            if base.low >= 0 and max(-power.low, power.high) > MAX_PLAIN_POWER:
                yield Feature.EXPONENT, weigh(power, log(base))
        case op, [a] if op in _SATURATING:
            yield Feature.EXPONENT, a
