"""Faults that show only when the whole model is bound."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.bound import Bound
from ppl.errors import Error, ModelError
from ppl.ir.derivative import differentiable
from ppl.ir.expr import Expr
from ppl.ir.schedule import Cycle, require_no_cycle
from ppl.ir.statements import Role, RoutineCall, Statement, Table, read_of
from ppl.ir.sum_loops import is_loop, may_skip_reads
from ppl.ir.walk import nodes

MAX_NAMES_SHOWN = 8  # of a circle of definitions


def check_soundness(bound: Bound, recurrent: bool) -> None:
    if recurrent:
        require_no_circle(bound)
    _refuse_continuous_equality(bound)


def require_no_circle(bound: Bound) -> None:
    if (cycle := _cycle(bound)) is not None:
        raise cycle_error(bound, cycle)


def may_owe_cycle_to_loops(bound: Bound, added: Sequence[Statement]) -> bool:
    """Whether there is a circle, and a loop that was just added may read more than it needs."""
    loops = (table.expr for table in filter(is_loop, added))
    return any(may_skip_reads(x.args[1], x.value) for x in loops) and _cycle(bound) is not None


def _cycle(bound: Bound) -> Cycle | None:
    drawings = [random.drawing for random in bound.randoms if random.draw is not None]
    # An improper prior has no draw, but a start is still placed within its bounds.
    drawings += [
        Table(random.count, random.upper - random.lower, random.origin, random.target)
        for random in bound.randoms
        if random.draw is None
    ]
    try:
        require_no_cycle([*bound.builder.definitions, *drawings], bound.builder.cells.size)
    except Cycle as cycle:
        return cycle
    return None


def cycle_error(bound: Bound, cycle: Cycle) -> Error:
    cells = (int(statement.writes[row, 0]) for statement, row in cycle.members)
    names = [f"`{name}`" for name in map(bound.cell_name, cells) if name is not None]
    shown = names if len(names) <= MAX_NAMES_SHOWN else [*names[: MAX_NAMES_SHOWN - 2], "..."]
    first, row = cycle.members[0]
    if len(cycle.members) == 1 and _is_own_bound(bound, first.writes[row, 0]):
        return ModelError(
            f"{names[0]} cannot be drawn, since it is its own bound",
            first.origin.span,
            hint="for time and event data, give the new rows a time or make them all events; "
            "to simulate, give each row's follow-up time as the bound",
        )
    return ModelError(
        f"the definitions run in a circle: {', which needs '.join([*shown, names[0]])}",
        first.origin.span,
        hint="feedback takes time: index by t, and let one of them read the step before",
    )


def _is_own_bound(bound: Bound, address: int) -> bool:
    """Of a cell that reads itself: whether it is censored, so that only its bound can."""
    return any(address in each.target and not each.has_cases for each in bound.indirect)


def _equalities(table: Table) -> list[Expr]:
    """The tests of a condition that ask a real number to equal another."""
    if table.origin.role != Role.CONDITION or table.expr.op != "select":
        return []
    leaves = nodes([table.expr.args[0]], lambda x: x.op in ("and", "or"))
    return [x for x in leaves if x.op == "eq" and not all(arg.is_integer for arg in x.args)]


def _has_no_masses(root: Expr, continuous: np.ndarray) -> bool:
    """Whether it follows a continuous cell, and no clamp, branch or zero factor holds it still."""
    smooth = differentiable([root], lambda leaf: bool(np.any(read_of(leaf).hits(continuous))))
    moving: set[Expr] = set()
    for x in filter(smooth.__contains__, nodes([root])):
        if x.op in ("min", "max"):
            moves = all(arg in moving or arg.low == np.inf or arg.high == -np.inf for arg in x.args)
        elif x.op == "select" and not x.args[0].is_data:
            moves = moving.issuperset(x.args[1:])
        elif x.op in ("mul", "weigh") and any(map(_may_be_zero, x.args)):
            moves = False
        else:
            moves = x.op in ("cell", "gather") or not moving.isdisjoint(x.args)
        if moves:
            moving.add(x)
    return root in moving


def _may_be_zero(x: Expr) -> bool:
    return x.is_integer and not x.is_data and x.low <= 0 <= x.high


def _refuse_continuous_equality(bound: Bound) -> None:
    """`condition x == 1` has probability zero for a continuous x, so it defines no posterior."""
    suspects = [(table, x) for table in bound.constraints for x in _equalities(table)]
    if not suspects:
        return
    continuous = bound.builder.cells.mask(r.target for r in bound.randoms if not r.discrete)

    def varies_smoothly(x: Expr) -> bool:
        return not x.is_integer and _has_no_masses(x, continuous)

    for statement in bound.builder.definitions:
        if isinstance(statement, RoutineCall) or varies_smoothly(statement.expr):
            continuous[statement.writes] = True
    for table, equality in suspects:
        for side in filter(varies_smoothly, equality.args):
            raise _continuous_equality(bound, table, side)


def _continuous_equality(bound: Bound, condition: Table, side: Expr) -> Error:
    located = bound.locate(int(np.ravel(side.value)[0])) if side.op == "cell" else None
    name = located[0].name if located else "x"
    if any(random.origin.name == name for random in bound.randoms):
        hint = f"for a measured value, write `observe {name} = ...`"
    else:
        hint = f"add noise and observe that: `seen ~ Normal({name}, 0.1)`, `observe seen = ...`"
    subject = f"`{name}`" if located else "this value"
    message = f"{subject} is continuous, so it equals any one number with probability zero"
    return ModelError(message, condition.origin.span, hint=hint)
