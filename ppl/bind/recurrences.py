"""Variables that read their own earlier elements, as in `x[t] = x[t - 1] + e[t]`.

The right side needs the variable's shape and the interval of its values before its statements
have given them. So the binder guesses both, binds, and repeats until the guess holds. To end
soon, an interval that is too narrow is widened to a standard one, as in abstract interpretation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.definer import Definer
from ppl.bind.soundness import cycle_error
from ppl.bind.stored import hull
from ppl.ir.expr import UNBOUNDED, Bounds
from ppl.ir.interpreter import interpret
from ppl.ir.ops import TINY
from ppl.ir.schedule import Cycle, mark, schedule
from ppl.ir.statements import Statement
from ppl.variables import Axis

MAX_ATTEMPTS = 12  # widening takes a few; a shape that is still growing by then never stops
MAX_FOLDED_ROWS = 20_000  # the interpreter goes row by row; longer ones are left to native code
_STANDARD_LOWS = (TINY, 0.0, -math.inf)  # positive, non-negative, unbounded
_STANDARD_HIGHS = (1.0, math.inf)  # a probability, unbounded


class Guess(NamedTuple):
    axes: tuple[Axis, ...]
    bounds: Bounds | None


def better_guess(definer: Definer, is_first: bool, has_faults: bool) -> Guess | None:
    """None if the guess that this attempt used holds."""
    stored = definer.stored
    axes = definer.axes()
    if tuple(axis.size for axis in axes) != stored.shape:
        return Guess(axes, None)
    assumed, actual = stored.assumed, stored.bounds
    if has_faults or assumed is None or actual is None:
        return None
    if hull(assumed, actual) == assumed:
        can_narrow = is_first and assumed == UNBOUNDED and actual != UNBOUNDED
        return Guess(axes, actual) if can_narrow else None
    _, _, is_integer = actual
    if is_first and is_integer:  # the guess saw only the base case, which may lack some states
        return Guess(axes, actual)
    return Guess(axes, _widened(assumed, actual))


def _widened(assumed: Bounds, actual: Bounds) -> Bounds:
    assumed_low, assumed_high, _ = assumed
    low, high, is_integer = actual
    if low < assumed_low:
        low = max(end for end in _STANDARD_LOWS if end <= low)
    if high > assumed_high:
        high = min(end for end in _STANDARD_HIGHS if end >= high)
    return low, high, is_integer


def fold_if_known(bound: Bound, definers: Sequence[Definer], tables: Sequence[Statement]) -> None:
    """A recurrence on data alone is data: run its `tables` now, and keep the values."""
    if not tables or sum(table.count for table in tables) > MAX_FOLDED_ROWS:
        return
    if any(definer.random.any() for definer in definers):
        return
    cells = bound.builder.cells
    state = cells.state()
    available = cells.mask(table.writes for table in tables)
    for stored in bound.variables.values():
        if stored.has_cells:
            place = slice(stored.first, stored.first + len(stored.known))
            state[place] = stored.known
            available[place] |= ~np.isnan(stored.known) | ~stored.defined
    needed = mark(cells.mask(), (read for table in tables for read in table.reads))
    if (needed & ~available).any():
        return
    try:
        interpret(schedule(tables, cells.size), state)
    except Cycle as cycle:
        raise cycle_error(bound, cycle) from None
    for stored in (definer.stored for definer in definers):
        offsets = np.flatnonzero(stored.defined)
        stored.learn(offsets, state[stored.first + offsets])
