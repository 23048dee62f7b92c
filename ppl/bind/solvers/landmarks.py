"""The values within an integrand that show where it steps, bends or peaks.

`routines.breakpoints` follows them. One too many costs a little time, and changes no result.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ppl.ir.expr import LOOPS, Expr, cell
from ppl.ir.maths import ZERO, log, weigh
from ppl.ir.schedule import Flow
from ppl.ir.statements import ModelFunction, Table, read_of
from ppl.ir.walk import containing, nodes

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
    moving = Flow(integrand.definitions, cells.size).downstream(cells.mask([integrand.variables]))
    tables = [s for s in (*integrand.definitions, *integrand.results) if isinstance(s, Table)]
    found = {
        (feature, value): table.count if value.varying else 1
        for table in tables
        for feature, value in _within(table.expr, moving)
    }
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


def _within(expr: Expr, moving: np.ndarray) -> list[tuple[Feature, Expr]]:
    """`moving` marks the cells that change with the variable of integration."""

    def reads_moving(x: Expr) -> bool:
        return x.op in ("cell", "gather") and bool(moving[read_of(x).cells()].any())

    changing = containing([expr], reads_moving)

    def switches_in(value: Expr) -> list[Expr]:
        """With the sums inside it: the window (x - c)^2 < w is found by way of its centre."""
        inside = nodes([value], lambda x: not x.is_integer and x.op not in LOOPS)
        sums = [x for x in inside if x.op in ("add", "sub")]
        return [x for x in (value, *sums) if x.low < 0 < x.high]

    found = [
        (feature, part)
        for node in nodes([expr], lambda x: x in changing and x.op not in LOOPS)
        if node in changing
        for feature, value in _of_node(node)
        for part in (switches_in(value) if feature == Feature.SWITCH else [value])
    ]
    changing = containing([part for _, part in found], reads_moving)
    return [(feature, part) for feature, part in found if part in changing and not part.is_integer]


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
