"""States that grow or decay at a steady rate r, which an explicit step divides out (Lawson 1967):

    z = y exp(-r (t - start)),    dz/dt = (f(t, y) - r y) exp(-r (t - start))

The tolerance is relative, so without this each e-fold takes seven steps, even in a state that is
long spent, such as a dose in the gut. Any r gives the right solution, and the error of z is
controlled as usual. So r is a guess from the step before, and the gradient holds it fixed.
"""

from __future__ import annotations

from math import exp

from ppl.routines.abi import Doubles, at
from ppl.routines.functions import evaluate, pull_back
from ppl.routines.ode_system import Ode, OdeStep, end_state

STRICT_ARITHMETIC = True

MIN_EFOLDS = 0.1  # in a step. A slower trend is not what holds the steps back, at 0.15
MAX_EFOLDS = 4.0  # more would spoil derivatives, which need not share the trend
MAX_DRIFT = 0.02  # of the rate, relatively, in one e-fold; with more, the steps gain too little


def forget_trends(ode: Ode) -> None:
    ode.fastest_trend = 0.0
    for i in range(ode.size):
        ode.trends[i] = 0.0


def note_trends(ode: Ode, step: OdeStep) -> bool:
    """From the two ends of the step just taken. Returns whether one has begun or ended."""
    h = step.stop - step.start
    y_end = end_state(ode, step)
    fastest = 0.0
    has_changed = False
    for i in range(ode.size):
        rate = ode.end_slope[i] / y_end[i]
        drift = abs(rate - ode.slope[i] / step.stages[i])
        efolds = abs(rate) * h
        is_steady = (drift < MAX_DRIFT * abs(rate) * efolds) & (efolds > MIN_EFOLDS)
        is_steady &= efolds < 2 * MAX_EFOLDS  # which a step that ends beside a zero exceeds
        has_changed |= is_steady != (ode.trends[i] != 0)
        ode.trends[i] = rate if is_steady else 0.0
        fastest = max(fastest, abs(ode.trends[i]))
    ode.fastest_trend = fastest
    return has_changed


def growth(step: OdeStep, i: int, t: float) -> float:
    """y / z, for one state."""
    return 1.0 if step.trends[i] == 0 else exp(step.trends[i] * (t - step.start))


def with_trends(ode: Ode, step: OdeStep, t: float, z: Doubles) -> None:
    """z becomes y. This also takes the adjoint of y to that of z."""
    for i in range(ode.size):
        z[i] *= growth(step, i, t)


def detrended_slope(ode: Ode, step: OdeStep, stage: Doubles) -> None:
    """f's variables, and the stage, go from z to y. Its outputs become dz/dt."""
    f = ode.cells.function
    point = at(ode.state, f.variables)
    slope = at(ode.state, f.outputs)
    factors = ode.factors
    for i in range(ode.size):
        factors[i] = growth(step, i, point[0])
        stage[i] = point[1 + i] = factors[i] * point[1 + i]
    evaluate(f, ode.state, ode.adjoint)
    for i in range(ode.size):
        slope[i] = (slope[i] - step.trends[i] * stage[i]) / factors[i]


def pull_back_detrended(ode: Ode, step: OdeStep) -> None:
    """f's variables hold y, and its weights are those of dz/dt. It leaves the adjoint of z."""
    f = ode.cells.function
    weights = at(ode.state, f.weights)
    d_y = at(ode.adjoint, f.variables + 1)
    factors = ode.factors
    for i in range(ode.size):
        factors[i] = growth(step, i, ode.state[f.variables])
        weights[i] /= factors[i]
    pull_back(f, ode.state, ode.adjoint)
    for i in range(ode.size):
        d_y[i] = (d_y[i] - step.trends[i] * weights[i]) * factors[i]
