"""Whether the function of an `ode` has a target that its path can pass between two of its times.

A path must cross a peak or window in one coordinate, and so its two ends show that. But it can
pass by one that is narrow in two, and no station shows for which arguments it would hit.
"""

from __future__ import annotations

import numpy as np

from ppl.ir.expr import Expr
from ppl.ir.schedule import Flow
from ppl.ir.statements import ModelFunction, Table, is_read_of, read_of
from ppl.ir.walk import nodes
from ppl.passes.called_functions import function_statements, nodes_reading, row_for_each_term
from ppl.passes.landmarks import Feature, landmarks_at

Coordinate = frozenset[int]  # the cells that a level reads, of those that change along the path

_TURNS = (Feature.CENTRE, Feature.TURN, Feature.KINK)
_PRODUCTS = ("mul", "weigh", "and", "select")


def has_target(f: ModelFunction) -> bool:
    """The first variable of f is time, and the rest are the state."""
    flow = Flow(f.definitions, f.cells.size)
    changing = flow.downstream(f.cells.mask([f.variables]))
    state = flow.downstream(f.cells.mask([f.variables[1:]]))
    for statement in function_statements(f):
        if isinstance(statement, Table):
            narrow = _narrow_coordinates(row_for_each_term(statement).expr, changing)
            if any(len(x) > 1 and any(state[list(cells)].any() for cells in x) for x in narrow):
                return True
    return False


def _narrow_coordinates(expr: Expr, changing: np.ndarray) -> list[set[Coordinate]]:
    """For each node, those in which it may be confined to a bell or a window."""
    moving = nodes_reading(expr, changing)

    def coordinate(level: Expr) -> Coordinate:
        leaves = [x for x in nodes([level]) if is_read_of(changing, x)]
        return frozenset(int(k) for x in leaves for k in read_of(x).cells().ravel())

    def centres(*levels: Expr) -> set[Coordinate]:
        bases = [x for part in nodes(levels) for kind, x in landmarks_at(part) if kind in _TURNS]
        return {coordinate(x) for x in bases if x in moving and x.low < 0 < x.high}

    narrow: dict[Expr, set[Coordinate]] = {}
    sides: dict[Expr, list[Coordinate]] = {}  # of its comparisons: two in one make a window
    for x in nodes([expr]):
        narrow[x], sides[x] = set(), []
        if x not in moving:
            continue
        if x.op in ("exp", "lt", "le", "sigmoid", "ndtr", "max"):
            narrow[x] = centres(*x.args)
        if x.op in ("lt", "le", "sigmoid", "ndtr"):
            sides[x] = [coordinate(x)]
        if x.op in (*_PRODUCTS, "div", "neg"):
            factors = x.args[:2] if x.op in _PRODUCTS else x.args[:1]
            sides[x] = [side for factor in factors for side in sides[factor]]
            windows = {side for side in sides[x] if sides[x].count(side) > 1}
            narrow[x] = windows.union(*(narrow[factor] for factor in factors))
    return list(narrow.values())
