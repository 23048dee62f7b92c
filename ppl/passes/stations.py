"""The landmarks within a solver's function, as the function that calls the solver sees them.

A landmark g(u, a) reads the solver's own variable u, and a value a that the caller moves. It
becomes the caller's landmark g(u(a), a) once u is held at a station:

- the solution of `root` or `fixed_point`, or the start of the iteration;
- a bound of `integral`, or one of the times of `ode` with the state at that time;
- between those, the zero or the top of another landmark. So the convolution of two narrow bells
  shows its peak, which is where the one stands on the top of the other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import LimitError
from ppl.ir.expr import Expr, cell
from ppl.ir.maths import absolute, log, stop_gradient
from ppl.ir.schedule import Flow
from ppl.ir.statements import ModelFunction, Routine, RoutineCall, Table, reads_any
from ppl.native.function_kernels import solver_call
from ppl.passes.called_functions import marked_parameters, operand_cells, passed_cells
from ppl.passes.landmarks import JUMPS, STEEP, Feature, Landmark, Landmarks, with_outputs
from ppl.passes.path_targets import has_target
from ppl.routines import station_levels

MAX_LOCATED = 16  # landmarks of one call that become stations. Each multiplies the work of a scan
LOCATING_EVALUATIONS = 50  # for each

# Where a jump passes a station of a swept variable, what has been summed up to there only bends.
_SUMMED = {Feature.STEP: Feature.KINK, Feature.STAIRS: Feature.WAVE}


class StationKind(Enum):
    GIVEN = auto()  # by the call's operands or its result
    ZERO = auto()  # of a landmark
    TOP = auto()  # of an exponent


class Station(NamedTuple):
    variables: np.ndarray  # the caller's cells that hold them, shaped (rows of the call, variables)
    moves: bool  # with the caller's own variable
    kind: StationKind = StationKind.GIVEN


class _InnerLandmark(NamedTuple):
    feature: Feature
    level: Expr
    rows: int
    moves: bool  # with what the call passes on
    reads_swept: bool  # the variable of an integral, or the time of an ODE
    reads_state: bool  # any other variable
    is_for_start: bool  # and for no other station


def at_stations(
    caller: ModelFunction, call: RoutineCall, moving: np.ndarray, f: ModelFunction, found: Landmarks
) -> Landmarks:
    """`found` are the landmarks of the call's function f, and `moving` marks the caller's cells.

    The statements that compute the new levels are added to the caller's.
    """
    marks = _described(found, f, np.flatnonzero(marked_parameters(call, moving)))
    given = _given_stations(call, moving)
    located = _worth_locating(marks)
    _require_followed(call, f, [mark for mark in marks if mark not in located])
    stations = [*given, *_located_stations(caller, call, f, located)]
    pairs = [(mark, k) for mark in marks for k in _stations_for(mark, stations, mark in located)]
    exposed = _solution_sizes(call)
    if not pairs:
        return exposed

    # One call gives every level that is wanted, at every station that is used.
    wanted = dict.fromkeys(mark for mark, _ in pairs)
    jumps = [mark for mark in wanted if mark.feature in JUMPS]
    bends = [mark for mark in wanted if mark.feature not in JUMPS | STEEP]
    marks = [*jumps, *bends, *(mark for mark in wanted if mark.feature in STEEP)]
    used = sorted({k for _, k in pairs})
    sizes = [mark.rows for mark in marks]
    levels = _add_call(
        caller,
        call,
        (station_levels.levels_at, station_levels.levels_at_adjoint),
        with_outputs(f, [(mark.level, mark.rows) for mark in marks], differentiated=sum(sizes)),
        operands=np.hstack([stations[k].variables for k in used]),
        result_count=len(used) * sum(sizes),
        evaluations=2 * len(used),
        struct=station_levels.StationCells,
        fields={
            "first_bend": sum(sizes[: len(jumps)]),
            "first_exponent": sum(sizes[: len(jumps) + len(bends)]),
        },
    ).reshape(call.count, len(used), -1)
    levels_of = dict(zip(marks, np.split(levels, np.cumsum(sizes)[:-1], axis=2)))

    # Those with a gradient go first, since of two that cross at one point the first is followed.
    for mark, k in sorted(pairs, key=lambda pair: pair[1]):
        where = levels_of[mark][:, used.index(k)].ravel()
        level = cell(where) if k < len(given) else stop_gradient(cell(where))
        exposed[Landmark(mark.feature, level)] = len(where)
    return exposed


def _described(found: Landmarks, f: ModelFunction, parameters: np.ndarray) -> list[_InnerLandmark]:
    """`parameters` are those of f's cells that the caller moves."""
    flow = Flow(f.definitions, f.cells.size)
    sources = parameters, f.variables[: f.swept_count], f.variables[f.swept_count :]
    masks = [flow.downstream(f.cells.mask([source])) for source in sources]
    marks = []
    for (feature, level), rows in found.items():
        moves, reads_swept, reads_state = (reads_any(mask, level) for mask in masks)
        is_fixed = not (reads_swept or reads_state)
        mark = _InnerLandmark(feature, level, rows, moves, reads_swept, reads_state, is_fixed)
        if is_fixed or not f.swept_count or feature not in JUMPS:
            marks.append(mark)
            continue
        marks.append(mark._replace(feature=_SUMMED[feature]))
        if not reads_swept:  # a state may stand still, and then its jump lasts all the way
            marks.append(mark._replace(is_for_start=True))
    return marks


def _sweep_of(call: RoutineCall) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The cells of each time of an ODE and of its state then. An integral is an ODE with no state,
    whose times are its bounds."""
    assert call.function is not None
    size = len(call.function.variables) - 1
    for k, time in enumerate(operand_cells(call).T[size:]):
        yield time[:, None], call.writes[:, k * size : (k + 1) * size]


def _given_stations(call: RoutineCall, moving: np.ndarray) -> list[Station]:
    """The first needs no solving."""
    f = call.function
    assert f is not None
    operands = operand_cells(call)
    size = len(f.variables) - f.swept_count
    if not f.swept_count:
        start = operands[:, :size]
        is_start = operands.shape[1] == size  # those of `root` are its bounds
        return [
            Station(start, is_start and moving[start].any()),
            Station(call.writes[:, :-1], True),
        ]
    (first_time, _), *later = _sweep_of(call)
    stations = [np.hstack([first_time, operands[:, :size]]), *map(np.hstack, later)]
    return [Station(variables, moving[variables].any()) for variables in stations]


def _worth_locating(marks: Sequence[_InnerLandmark]) -> list[_InnerLandmark]:
    """None, unless something that is swept moves between the bounds. To see one that moves meet
    one that does not, either may be located, so the kind of which there are fewer goes first."""
    swept = [mark for mark in marks if mark.reads_swept and not mark.reads_state]
    if not any(mark.moves for mark in swept):
        return []
    single = [mark for mark in swept if mark.feature != Feature.WAVE]
    moving_rows = sum(mark.rows for mark in single if mark.moves)
    still_rows = sum(mark.rows for mark in single if not mark.moves)
    single.sort(key=lambda mark: (moving_rows if mark.moves else still_rows, mark.rows))
    chosen: list[_InnerLandmark] = []
    for mark in single:
        if mark.rows + sum(other.rows for other in chosen) <= MAX_LOCATED:
            chosen.append(mark)
    return chosen


def _require_followed(
    call: RoutineCall, f: ModelFunction, unlocated: Sequence[_InnerLandmark]
) -> None:
    """Refuse a call that could make a peak for its caller which no station shows."""
    kinds = (Feature.EXPONENT, Feature.STEP, Feature.KINK)
    swept = [x for x in unlocated if x.reads_swept and not x.reads_state and x.feature in kinds]
    if len({mark.moves for mark in swept}) > 1:
        raise LimitError(
            f"`{f.name}` has too many peaks or steps for an outer solver to find where they meet",
            call.origin.span,
            [f"over {MAX_LOCATED} move with that solver's variable, and over {MAX_LOCATED} do not"],
            "sum the terms of one factor outside the inner solver, with a call for each",
        )
    if f.swept_count and len(f.variables) > 1 and has_target(f):
        raise LimitError(
            f"an outer solver cannot find where the path of ode meets the target in `{f.name}`",
            call.origin.span,
            ["it has a bell or a window in a state and also in the time or in another state"],
            "sum the ode's results over a grid that is finer than the target",
        )


def _located_stations(
    caller: ModelFunction, call: RoutineCall, f: ModelFunction, chosen: Sequence[_InnerLandmark]
) -> list[Station]:
    if not chosen:
        return []
    zeros = [mark for mark in chosen if mark.feature != Feature.EXPONENT]
    tops = [mark for mark in chosen if mark.feature == Feature.EXPONENT]
    kinds = [(mark.moves, StationKind.ZERO) for mark in zeros for _ in range(mark.rows)]
    zero_count = len(kinds)
    kinds += [(mark.moves, StationKind.TOP) for mark in tops for _ in range(mark.rows)]
    operands = operand_cells(call)
    places = _add_call(
        caller,
        call,
        (station_levels.locate, None),
        with_outputs(f, [(mark.level, mark.rows) for mark in (*zeros, *tops)], differentiated=0),
        operands,
        result_count=len(kinds),
        evaluations=LOCATING_EVALUATIONS * len(kinds),
        scratch=station_levels.scratch_for_locating(len(kinds)),
        struct=station_levels.LocatorCells,
        fields={"zero_count": zero_count},
    )
    unread_state = operands[:, : len(f.variables) - 1]
    return [
        Station(np.column_stack([place, unread_state]), *kind)
        for place, kind in zip(places.T, kinds)
    ]


def _stations_for(mark: _InnerLandmark, stations: Sequence[Station], is_located: bool) -> list[int]:
    """The numbers of those at which it can show the caller something."""
    if mark.is_for_start:
        return [0] if mark.moves or (mark.reads_state and stations[0].moves) else []
    return [k for k, station in enumerate(stations) if _shows_something(mark, station, is_located)]


def _shows_something(mark: _InnerLandmark, station: Station, is_located: bool) -> bool:
    if station.kind == StationKind.GIVEN:
        return mark.moves or station.moves
    if mark.reads_state:  # which is not known there
        return False
    if mark.feature == Feature.EXPONENT:
        return mark.moves or station.moves
    if mark.feature == Feature.FRONT and mark.rows > MAX_LOCATED:
        return False  # the terms of a likelihood, whose peak its own exponent shows
    # A top is known to few digits, so the sign of a level there may be noise. Two zeros meet where
    # the one that moves passes the other, if that is located.
    return station.kind == StationKind.ZERO and (mark.moves or (station.moves and not is_located))


def _solution_sizes(call: RoutineCall) -> Landmarks:
    """An ODE makes exponentials that no formula shows, as the rise and fall of an epidemic. So the
    log of each state after the start is an exponent."""
    assert call.function is not None
    size = len(call.function.variables) - 1
    states = call.writes[:, size:-1].ravel()
    if not (call.function.swept_count and size and len(states)):
        return {}
    return {Landmark(Feature.EXPONENT, log(absolute(cell(states)))): len(states)}


def _add_call(
    caller: ModelFunction,
    call: RoutineCall,
    routines: tuple[Routine, Routine | None],
    function: ModelFunction,
    operands: np.ndarray,
    result_count: int,
    evaluations: int,
    **options: Any,
) -> np.ndarray:
    """Another call on the same rows and with the same parameters. Returns its results' cells."""
    sources = np.hstack([operands, passed_cells(call)])
    inputs = caller.cells.allocate(sources.size).reshape(sources.shape)
    copying = Table(sources.size, cell(sources.ravel()), call.origin, inputs.ravel())
    new = solver_call(
        caller.cells, routines, function, inputs, result_count, evaluations, call.origin, **options
    )
    assert isinstance(caller.definitions, list)
    caller.definitions.extend([copying, new])
    return new.writes[:, :-1]
