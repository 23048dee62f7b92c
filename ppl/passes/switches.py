"""The landmarks of the right-hand side of an ODE: the switches, at which its steps must stop.

Between the switches of its arguments an operation is monotone in t, and so shows any crossing of
its own at the ends of a step. Where the state will turn cannot be read from the formula, so
`routines.ode_excursions` follows the levels that read it through each step.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.ir.expr import LOOPS, Expr, cell
from ppl.ir.maths import ZERO, floor
from ppl.ir.schedule import Flow
from ppl.ir.statements import ModelFunction, RoutineCall, reads_any
from ppl.ir.walk import containing, nodes
from ppl.passes.called_functions import (
    function_statements,
    in_caller,
    marked_parameters,
    nodes_reading,
    row_for_each_term,
    slopes,
)
from ppl.passes.landmarks import Feature, Landmark, landmarks_at, with_outputs
from ppl.routines.integration import integral

_JUMPS = {Feature.STAIRS, Feature.STEP}
_TURNS = {Feature.TURN, Feature.CENTRE}
_BENDS = {*_TURNS, Feature.KINK, Feature.FRONT, Feature.WAVE}
_STEEP = {Feature.FRONT, Feature.EXPONENT}
_SHARPENING = {*_JUMPS, *_STEEP, *_TURNS, Feature.KINK}  # may make a pulse of a gentle peak

MAGNIFICATION = 1e30  # of a denominator, so that one of any usual size counts as steep


class Switch(NamedTuple):
    side: Expr  # constant between crossings
    level: Expr  # whose crossing changes the side


class _Found(NamedTuple):
    """Each with its number of rows."""

    jumps: dict[Switch, int]  # each before those that read it
    bends: dict[Switch, int]
    exponents: dict[Expr, int]  # the levels of smooth peaks and fronts
    peaks: set[Expr]  # those of the exponents that can make a pulse


class Switches(NamedTuple):
    """In this order: jumps in time alone, jumps in the state, its bends, and bends in time."""

    function: ModelFunction  # gives the level of each switch, the exponents, and then the sides
    switch_count: int
    jump_count: int
    of_state: range
    level_count: int  # with the exponents
    may_hide: bool  # whether a level can do anything within a step that its ends do not show


def switches_of(f: ModelFunction) -> Switches:
    """The first variable of f is time, and the rest are the state."""
    time, state = f.cells.mask([f.variables[:1]]), f.cells.mask([f.variables[1:]])
    flow = Flow(f.definitions, f.cells.size)
    state_cells = flow.downstream(state)
    jumps, bends, exponents, _ = _found(f, time, state)

    def among(found: dict[Switch, int], of_state: bool) -> dict[Switch, int]:
        return {x: n for x, n in found.items() if reads_any(state_cells, x.level) == of_state}

    bends = {switch: rows for switch, rows in bends.items() if switch not in jumps}
    timed_jumps, of_state = among(jumps, False), among(jumps, True) | among(bends, True)
    switches = timed_jumps | of_state | among(bends, False)
    levels = [*((switch.level, rows) for switch, rows in switches.items()), *exponents.items()]
    sides = [(switch.side, rows) for switch, rows in switches.items()]
    first = sum(timed_jumps.values())
    # The turns of what another statement has stored cannot be read, any more than the state's.
    opaque = state_cells | (flow.downstream(time) & ~time)
    return Switches(
        with_outputs(f, [*levels, *sides], differentiated=sum(jumps.values())),
        switch_count=sum(switches.values()),
        jump_count=sum(jumps.values()),
        of_state=range(first, first + sum(of_state.values())),
        level_count=sum(rows for _, rows in levels),
        may_hide=bool(exponents) or any(reads_any(opaque, level) for level, _ in levels),
    )


def _found(f: ModelFunction, time: np.ndarray, state: np.ndarray) -> _Found:
    """Given masks of the cells that stand for t and for y."""
    flow = Flow(f.definitions, f.cells.size)
    timed_cells = flow.downstream(time)
    moving_cells = flow.downstream(time | state)
    found = _Found({}, {}, {}, set())
    for statement in function_statements(f):
        if isinstance(statement, RoutineCall):
            _add_those_within(statement, timed_cells, moving_cells, found)
            continue
        table = row_for_each_term(statement)
        timed = nodes_reading(table.expr, timed_cells)
        moving = nodes_reading(table.expr, moving_cells)
        order = [x for x in nodes([table.expr], lambda x: x.op not in LOOPS) if x in moving]
        # Smooth terms in the state are most of f, and stop no step unless a test reads them.
        tested = moving.intersection(nodes(x for x in order if _having(x, {*_JUMPS, Feature.KINK})))
        sharpened = timed.intersection(nodes(x for x in order if _having(x, _SHARPENING)))
        jumps = [_switch(x, mark) for x in order for mark in _having(x, _JUMPS)]
        bends = [bend for x in order for bend in _bends(x, timed) + _bends(x, tested)]
        bends += [turn for x in order if x in sharpened for turn in _turns(x, timed, time)]
        for switches, new in ((found.jumps, jumps), (found.bends, bends)):
            switches.update({x: table.count if x.level.varying else 1 for x in new})
        exponents = [level for x in order for level in _exponents(x, moving)]
        found.exponents.update({x: table.count if x.varying else 1 for x in exponents})
        found.peaks.update(x for x in exponents if _has_turn(x, moving))
        found.peaks.update(_paired_fronts(order))
    return found


def _add_those_within(
    call: RoutineCall, timed_cells: np.ndarray, moving_cells: np.ndarray, found: _Found
) -> None:
    """The switches of another solver's function: in what it is passed, and at its moving bounds."""
    f = call.function
    if f is None:
        return
    nothing = f.cells.mask()
    time = marked_parameters(call, timed_cells)
    in_time = _found(f, time, nothing)
    if in_time.jumps or in_time.bends:
        raise _hidden_pulse(call, "it is given the time, and has a step, kink or peak in that")
    passed = _found(f, time, marked_parameters(call, moving_cells))
    _add_from_inside(call, passed, found)

    variable = f.cells.mask([f.variables[:1]])
    for end in _range_ends(call).T:
        if moving_cells[end].any():
            is_timed = timed_cells[end].any()
            swept = _found(f, variable if is_timed else nothing, variable)
            if not all(_is_at_zero_or_infinity(call, jump) for jump in swept.jumps):
                raise _hidden_pulse(call, "it has a step, and its range moves as ode runs")
            # Where a bound passes a jump, the integral only bends.
            swept = swept._replace(jumps={}, bends=swept.jumps | swept.bends)
            _add_from_inside(call, swept, found, cell(end))


def _range_ends(call: RoutineCall) -> np.ndarray:
    """The caller's cells, a row for each of its rows, that end the range of the first variable:
    the bounds of an integral, or the times of an ODE. What the other solvers find has no range."""
    f = call.function
    assert f is not None
    if call.forward is not integral and not f.swept_count:
        return call.inputs[:, :0]
    return call.inputs[:, len(f.variables) - 1 : call.inputs.shape[1] - len(f.parameters)]


def _is_at_zero_or_infinity(call: RoutineCall, jump: Switch) -> bool:
    """As the edges of most densities are. To stop where a bound meets any other jump would leave
    a sliver a few doubles wide, which `integral` cannot resolve."""
    level = in_caller(call, jump.level, ZERO)
    if level is None or not level.is_data or jump.side.op == "floor":
        return False
    return bool(np.all((level.value == 0) | np.isinf(level.value)))


def _add_from_inside(
    call: RoutineCall, inner: _Found, found: _Found, end: Expr | None = None
) -> None:
    """A switch that the caller cannot compute has no one place, and is refused."""
    what = "the time or the state that it is given" if end is None else "a range that moves"
    cause = f"it has a step, kink or peak in {what}, at a place that ode cannot follow"
    for switches, inside in ((found.jumps, inner.jumps), (found.bends, inner.bends)):
        for switch, rows in inside.items():
            side, level = (in_caller(call, x, end) for x in switch)
            if side is None or level is None:
                raise _hidden_pulse(call, cause)
            switches[Switch(side, level)] = rows * call.count if level.varying else 1
    for exponent, rows in inner.exponents.items():
        level = in_caller(call, exponent, end)
        if level is not None:
            found.exponents[level] = rows * call.count if level.varying else 1
        if exponent in inner.peaks:
            if level is None:
                raise _hidden_pulse(call, cause)
            found.peaks.add(level)


def _hidden_pulse(call: RoutineCall, cause: str) -> ModelError:
    assert call.function is not None
    return ModelError(
        f"ode could step over a pulse in `{call.function.name}`, which another solver calls",
        call.origin.span,
        [cause],
        "put that part in the derivative itself, or give the inner result a state of its own",
    )


def _having(x: Expr, features: set[Feature]) -> list[Landmark]:
    return [mark for mark in landmarks_at(x) if mark.feature in features]


def _sign(level: Expr) -> Switch:
    return Switch(level > 0, level)


def _switch(x: Expr, mark: Landmark) -> Switch:
    if mark.feature in (Feature.STAIRS, Feature.WAVE):
        return Switch(floor(mark.level), mark.level)
    return Switch(x, mark.level) if x.op in ("lt", "le") else _sign(mark.level)


def _bends(x: Expr, changing: set[Expr]) -> list[Switch]:
    """Where a continuous operation on nodes that are changing may bend or turn."""
    if x not in changing or (x.op in ("pow", "gauss") and x.args[0] not in changing):
        return []
    if x.op in ("mul", "weigh", "div") and changing.issuperset(x.args):
        return [_sign(factor) for factor in x.args if factor.low < 0 < factor.high]
    return [_switch(x, mark) for mark in _having(x, _BENDS)]


def _exponents(x: Expr, moving: set[Expr]) -> list[Expr]:
    """Also a denominator that has a trough, as in 1 / (1 + (y - c)^2). It has no scale of its own,
    so it is magnified until only its relative swing counts."""
    if x.op != "div":
        return [mark.level for mark in _having(x, _STEEP)]
    denominator = x.args[1]
    has_trough = any(base.args for base in _turning_bases(denominator, moving))
    return [MAGNIFICATION * denominator] if has_trough else []


def _turning_bases(level: Expr, moving: set[Expr]) -> list[Expr]:
    """Those of the powers within it that turn as something moves."""
    inside = nodes([level], lambda part: part in moving and part.op not in LOOPS)
    bases = [mark.level for part in inside for mark in _having(part, _TURNS)]
    bases += [part.args[0] for part in inside if part.op == "mul" and part.args[0] is part.args[1]]
    return [base for base in bases if base in moving and base.low < 0]


def _has_turn(level: Expr, moving: set[Expr]) -> bool:
    """As the exponent of a bell has. A magnified denominator is new, and so not among `moving`."""
    parts = [level] if level in moving else level.args
    has_corner = any(x in moving and _having(x, {Feature.KINK}) for x in nodes(parts))
    return has_corner or any(_turning_bases(part, moving) for part in parts)


def _paired_fronts(order: list[Expr]) -> list[Expr]:
    """The levels of fronts that meet in one operation, where one can undo the other."""
    fronts = {x for x in order if _having(x, {Feature.FRONT})}
    above = containing(order, fronts.__contains__)
    meetings = [x for x in order if sum(part in above for part in x.args) > 1]
    return [x.args[0] for x in nodes(meetings) if x in fronts]


def _turns(x: Expr, timed: set[Expr], time: np.ndarray) -> list[Switch]:
    """Where two functions of time pull against each other, as in t exp(-t): the zeros of d/dt."""
    if x.op not in ("add", "sub", "mul", "weigh", "div") or not timed.issuperset(x.args):
        return []
    return [_sign(rate) for rate in slopes(x, time) if not rate.is_data]
