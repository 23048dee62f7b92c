"""A stand-in for `root`, which looks beyond the bounds for a zero that they do not enclose."""

from __future__ import annotations

from ppl.routines.abi import Doubles, at, routine
from ppl.routines.functions import SOLVED, SolverCells, evaluate_at, fail
from ppl.routines.root_finding import SAME_SIGN, UNDEFINED, root

STRICT_ARITHMETIC = True

MAX_TRIES = 100  # each doubles the reach, or halves it on the way to the end of f's domain


@routine
def root_anywhere(state: Doubles, adjoint: Doubles, rng: int, cells: SolverCells) -> float:
    """The first zero past the bound at which f is nearer to 0, so that it moves on continuously."""
    root(state, adjoint, rng, cells)
    if state[cells.status] != SAME_SIGN:
        return 0.0
    f = cells.function
    bounds = at(state, cells.operands)
    a, b = bounds[0], bounds[1]
    is_past_a = abs(evaluate_at(f, state, adjoint, a)) < abs(evaluate_at(f, state, adjoint, b))
    edge = a if is_past_a else b
    reach = a - b if is_past_a else b - a
    for _ in range(MAX_TRIES):
        bounds[0], bounds[1] = edge, edge + reach
        root(state, adjoint, rng, cells)
        if state[cells.status] == SAME_SIGN:
            edge += reach
            reach *= 2
        elif state[cells.status] == UNDEFINED:
            reach /= 2
        else:
            break
    bounds[0], bounds[1] = a, b
    return 0.0 if state[cells.status] == SOLVED else fail(cells, state, SAME_SIGN)
