"""A model whose solvers go on where they would fail, if the value there has a natural extension.

    root, with no zero between its bounds      the next zero beyond them
    ode, at a time before its start            the initial state
    ode, after the solution has run away       the last state that it reached
    fixed_point, likewise                      the last iterate
    integral, if it diverges                   the sum of its pieces so far

No answer rests on these. They only show whether the data would favour such states.
"""

from __future__ import annotations

from dataclasses import replace

from ppl.bind.bound import Bound
from ppl.ir.statements import Routine, RoutineCall, Statement
from ppl.native.library import native
from ppl.routines import fixed_point_iteration, integration, ode, root_finding, root_widening

_STAND_INS: dict[Routine, Routine] = {
    root_finding.root: root_widening.root_anywhere,
    ode.solve_ode: ode.solve_or_hold,
    integration.integral: integration.integral_so_far,
    fixed_point_iteration.fixed_point: fixed_point_iteration.fixed_point_or_last,
}


def with_stand_ins(bound: Bound) -> Bound:
    extended = bound.branch()
    definitions = extended.builder.definitions
    definitions[:] = map(_extended, definitions)
    return extended


def _extended(statement: Statement) -> Statement:
    if not (isinstance(statement, RoutineCall) and statement.forward in _STAND_INS):
        return statement
    stand_in = _STAND_INS[statement.forward]
    return replace(statement, forward=stand_in, interpreted=native(stand_in))
