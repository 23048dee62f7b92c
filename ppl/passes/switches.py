"""Where the right-hand side of an ODE jumps, bends or peaks, read from its formula.

A solver that only samples f(t, y) can step over a short pulse and never know. So every operation
that could make one gives a switch, at which steps must stop. Between the switches of its arguments
an operation is monotone in t, and so shows any crossing of its own at the ends of a step.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.ir.expr import LOOPS, Expr, cell
from ppl.ir.maths import ZERO, floor, weigh
from ppl.ir.schedule import Flow
from ppl.ir.statements import ModelFunction, RoutineCall, Table, merge_tables
from ppl.ir.walk import nodes
from ppl.passes.called_functions import (
    function_statements,
    marked_parameters,
    nodes_reading,
    row_for_each_term,
    slopes,
)

# These bend, turn or rise most steeply where their first argument is zero.
_CENTRED = ("abs", "pow", "gauss", "sigmoid", "softplus", "tanh", "erf", "ndtr", "log_ndtr")
_PERIODIC = ("sin", "cos", "tan")
_JUMPING = ("lt", "le", "floor", "mod", "atan2")
_KINKED = ("abs", "min", "max")
_SHARPENING = (*_JUMPING, *_KINKED, *_CENTRED, "exp")  # may make a pulse of a gentle peak


class Switch(NamedTuple):
    side: Expr  # constant between crossings
    level: Expr  # whose crossing changes the side


Counted = dict[Switch, int]  # with the number of rows of each


class Switches(NamedTuple):
    function: ModelFunction  # its value is the sides, and its gradient is that of the levels
    jump_count: int  # f may jump at the first ones, each of which comes before those that read it


def switches_of(f: ModelFunction) -> Switches:
    """The first variable of f is time."""
    time = f.cells.mask([f.variables[:1]])
    jumps, bends = _found(f, time, f.cells.mask([f.variables]))
    return Switches(_as_function(f, jumps | bends), sum(jumps.values()))


def _found(f: ModelFunction, time: np.ndarray, variables: np.ndarray) -> tuple[Counted, Counted]:
    """The jumps and the bends, given masks of the cells that stand for t, and for t and y."""
    flow = Flow(f.definitions, f.cells.size)
    timed_cells = flow.downstream(time)
    moving_cells = flow.downstream(variables)
    jumps: Counted = {}
    bends: Counted = {}
    for statement in function_statements(f):
        if isinstance(statement, RoutineCall):
            _require_no_switch_within(statement, timed_cells)
            continue
        table = row_for_each_term(statement)
        timed = nodes_reading(table.expr, timed_cells)
        moving = nodes_reading(table.expr, moving_cells)
        order = [x for x in nodes([table.expr], lambda x: x.op not in LOOPS) if x in moving]
        # A smooth pulse in the state is left to the control of errors: most of f is such terms.
        tested = moving.intersection(nodes(x for x in order if x.op in _JUMPING + _KINKED))
        sharpened = timed.intersection(nodes(x for x in order if x.op in _SHARPENING))
        new_jumps = [_jump(x) for x in order if x.op in _JUMPING]
        new_bends = [bend for x in order for bend in _bends(x, timed) + _bends(x, tested)]
        new_bends += [turn for x in order if x in sharpened for turn in _turns(x, timed, time)]
        for switches, new in ((jumps, new_jumps), (bends, new_bends)):
            switches.update({x: table.count if x.level.varying else 1 for x in new})
    return jumps, bends


def _require_no_switch_within(call: RoutineCall, timed_cells: np.ndarray) -> None:
    """Those of another solver's function have no one place, since its variables range too."""
    if call.function is None:
        return
    time = marked_parameters(call, timed_cells)
    if time.any() and any(_found(call.function, time, time)):
        raise ModelError(
            f"ode could step over a pulse in `{call.function.name}`, which another solver calls",
            call.origin.span,
            ["it is given the time, and has a step, kink or peak in that"],
            "put that part in the derivative itself, or give the inner result a state of its own",
        )


def _sign(level: Expr) -> Switch:
    return Switch(level > 0, level)


def _whole_part(level: Expr) -> Switch:
    return Switch(floor(level), level)


def _jump(x: Expr) -> Switch:
    if x.op == "floor":
        return _whole_part(x.args[0])
    a, b = x.args
    if x.op == "mod":
        return _whole_part(a / b)
    return _sign(a) if x.op == "atan2" else Switch(x, b - a)


def _bends(x: Expr, changing: set[Expr]) -> list[Switch]:
    """Where a continuous operation on nodes that are changing may bend or turn."""
    if x not in changing:
        return []
    if x.op in _CENTRED and x.args[0] in changing:
        return [_sign(x.args[0])]
    if x.op in _PERIODIC:
        return [_whole_part(x.args[0] / (math.pi / 2))]
    if x.op in ("min", "max"):
        return [_sign(x.args[0] - x.args[1])]
    if x.op in ("mul", "weigh", "div") and changing.issuperset(x.args):
        return [_sign(factor) for factor in x.args if factor.low < 0 < factor.high]
    return []


def _turns(x: Expr, timed: set[Expr], time: np.ndarray) -> list[Switch]:
    """Where two functions of time pull against each other, as in t exp(-t): the zeros of d/dt."""
    if x.op not in ("add", "sub", "mul", "weigh", "div") or not timed.issuperset(x.args):
        return []
    return [_sign(rate) for rate in slopes(x, time) if not rate.is_data]


def _as_function(f: ModelFunction, switches: Counted) -> ModelFunction:
    cells = f.cells.branch()
    count = sum(switches.values())
    outputs, weights, levels = (cells.reserve(count) for _ in range(3))
    origin = f.weighted_sum.origin
    side_tables = []
    level_tables = []
    done = 0
    for switch, rows in switches.items():
        places = done + np.arange(rows)
        side_tables.append(Table(rows, switch.side, origin, outputs + places))
        level_tables.append(Table(rows, switch.level, origin, levels + places))
        done += rows
    places = np.arange(count)
    weighted = weigh(cell(weights + places), cell(levels + places)) if count else ZERO
    return replace(
        f,
        cells=cells,
        outputs=range(outputs, outputs + count),
        weights=range(weights, weights + count),
        definitions=[*f.definitions, *merge_tables(level_tables)],
        guards=[],
        results=merge_tables(side_tables),
        weighted_sum=Table(count, weighted, origin),
    )
