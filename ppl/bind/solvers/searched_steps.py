"""The zeros of a level that algebra cannot solve, as expressions with exact gradients."""

from __future__ import annotations

from typing import NamedTuple

from ppl.bind.solvers.function_arguments import RowElements
from ppl.bind.solvers.solver_calls import SolverJob, solve_on
from ppl.bind.solvers.symbolic_functions import SymbolicFunction, elements_of, settled
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.ir.maths import ZERO, finite, select, stop_gradient
from ppl.ir.walk import substitute
from ppl.passes.density_features import levels_within
from ppl.routines import level_zeros
from ppl.routines.level_zeros import CLEARANCE, FIRST_SLOPE, FIRST_ZERO, IS_SURE, RESULT_WORDS
from ppl.routines.lobatto import NODES, lobatto_rule

TYPICAL_EVALUATIONS = 2


class SearchedZeros(NamedTuple):
    zeros: list[Expr]  # in rising order, and then NaN
    is_sure: Expr  # that those are all
    clearance: Expr  # how near the level comes to zero


def searched_zeros(frame: Frame, level: Expr, x: Expr, lower: Expr, upper: Expr) -> SearchedZeros:
    sharp, smooth = levels_within(level, x)
    levels = [level, *sharp, *smooth]
    function = SymbolicFunction(frame, [x], levels, NODES)
    outputs, weights = function.new_cells(NODES * len(levels)), function.new_cells(0)
    job = SolverJob(
        level_zeros.zeros,
        None,
        function.closed("zeros", outputs, function.inside(levels), weights, ZERO),
        [RowElements(stop_gradient(settled(bound, frame)), ()) for bound in (lower, upper)],
        shape=(RESULT_WORDS,),
        failures={},
        evaluations=TYPICAL_EVALUATIONS,
        struct=level_zeros.ZeroCells,
        has_like_rows=True,
        fields={"rule": lobatto_rule(), "level_count": len(levels), "sharp_count": 1 + len(sharp)},
    )
    results = list(map(stop_gradient, elements_of(solve_on(frame, None, "a step", job))))
    pairs = zip(results[FIRST_ZERO:FIRST_SLOPE], results[FIRST_SLOPE:])
    zeros = [_moving_zero(level, x, zero, slope) for zero, slope in pairs]
    return SearchedZeros(zeros, results[IS_SURE] > 0, results[CLEARANCE])


def _moving_zero(level: Expr, x: Expr, zero: Expr, slope: Expr) -> Expr:
    """It has the same value, and the gradient dx / d theta = -(dg / d theta) / (dg / dx)."""
    there = substitute(level, {x: zero})
    step = (there - stop_gradient(there)) / slope
    return zero - select(finite(step), step, ZERO)
