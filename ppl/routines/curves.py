"""One output of a model's function, as a curve in its first variable."""

from __future__ import annotations

from ppl.routines.abi import Doubles, inline
from ppl.routines.functions import CompiledFunction, evaluate_at
from ppl.routines.structs import Struct


class FunctionCurve(Struct):
    function: CompiledFunction
    state: Doubles
    adjoint: Doubles
    output: int


class CurveSample(Struct):
    x: float
    y: float


def start_curve(
    curve: FunctionCurve, f: CompiledFunction, state: Doubles, adjoint: Doubles
) -> None:
    """As the first output."""
    curve.function = f
    curve.state = state
    curve.adjoint = adjoint
    curve.output = 0


def value_at(curve: FunctionCurve, x: float) -> float:
    """The function's other outputs are filled too."""
    evaluate_at(curve.function, curve.state, curve.adjoint, x)
    return curve.state[curve.function.outputs + curve.output]


@inline
def place(sample: CurveSample, x: float, y: float) -> None:
    sample.x = x
    sample.y = y


@inline
def midway(a: float, b: float) -> float:
    """It cannot overflow."""
    return a / 2 + b / 2


def crosses(before: float, after: float) -> bool:
    """Whether just one is negative, and neither is NaN."""
    return ((before < 0) & (after >= 0)) | ((after < 0) & (before >= 0))
