"""Terms by which a run can hold a switch at one value, even if the switch is summed out.

A switch is a discrete unknown that may choose between regions of the posterior, such as the
indicator of a model. Holding it lets a chain visit a region that it would not reach by itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ppl.ir.expr import cell
from ppl.ir.maths import equal, weigh
from ppl.ir.statements import Origin, Random, Role, Table, grouped
from ppl.passes.joint import Joint
from ppl.quick_dataclass import dataclass

MAX_SWITCHES = 24  # cells; the elements of a larger array each steer little

Switch = tuple[int, float]  # a cell, and a value to hold it at


@dataclass(frozen=True, eq=False)
class Clamps:
    """Switch k adds the cell penalties[k] to the density unless it equals the cell values[k].

    Penalties are 0 except while a switch is held.
    """

    switches: np.ndarray
    values: np.ndarray
    penalties: np.ndarray

    def hold(self, state: np.ndarray, switch: int, value: float) -> None:
        state[self.values[self.switches == switch]] = value
        state[self.penalties[self.switches == switch]] = -np.inf

    def release(self, state: np.ndarray) -> None:
        state[self.penalties] = 0

    @contextmanager
    def only(self, state: np.ndarray, held: Switch | None) -> Iterator[None]:
        """For a while, this switch is held at this value and all others are free."""
        values = state[self.values]
        penalties = state[self.penalties]
        self.release(state)
        if held is not None:
            self.hold(state, *held)
        try:
            yield
        finally:
            state[self.values] = values
            state[self.penalties] = penalties


NO_CLAMPS = Clamps(*np.empty((3, 0), np.int64))


def _size(randoms: list[Random]) -> int:
    return sum(random.count for random in randoms)


def _switches(joint: Joint) -> list[Random]:
    """As many discrete variables as there is room for, smallest first, each with all its parts."""
    chosen: list[Random] = []
    discrete = [random for random in joint.randoms if random.discrete]
    for parts in sorted(grouped(discrete, lambda random: random.origin.name), key=_size):
        if _size(chosen) + _size(parts) <= MAX_SWITCHES:
            chosen += parts
    return chosen


def with_clamps(joint: Joint) -> tuple[Joint, Clamps]:
    randoms = _switches(joint)
    switches = np.concatenate([np.empty(0, np.int64), *(random.target for random in randoms)])
    values = joint.cells.allocate(len(switches))
    penalties = joint.cells.allocate(len(switches))
    terms = list(joint.terms)
    first = 0
    for random in randoms:
        rows = slice(first, first + random.count)
        first += random.count
        differs = ~equal(random.value, cell(values[rows]))
        penalty = weigh(differs, cell(penalties[rows]))
        terms.append(Table(random.count, penalty, Origin(random.origin.name, role=Role.PRIOR)))
    return joint.having(terms=terms), Clamps(switches, values, penalties)
