"""The ranges of the discrete variables that can be summed out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.ir.expr import Expr, data
from ppl.ir.statements import Cells, Random

MAX_VALUES = 20_000  # of one variable; every term that reads it is evaluated at each of them


def is_finite(random: Random) -> bool:
    return random.discrete and random.upper.high - random.lower.low < MAX_VALUES


def value_range(random: Random) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's least and greatest value, whatever its parents are."""
    low = random.lower if random.lower.is_data else data(random.lower.low)
    high = random.upper if random.upper.is_data else data(random.upper.high)
    return low.column(random.count), high.column(random.count)


class Domains:
    """The values of each cell that is summed out: low, low + 1, ... Other cells have size 0."""

    def __init__(self, cells: Cells, randoms: Sequence[Random]) -> None:
        self.cells = cells
        self.low = np.zeros(cells.size, np.int64)
        self.size = np.zeros(cells.size, np.int32)
        # The variables that stand for partial results, by expression and number of rows.
        self.partial_results: dict[tuple[Expr, int], Expr] = {}
        for random in randoms:
            low, high = value_range(random)
            self.low[random.target] = low
            self.size[random.target] = high - low + 1

    def add(self, count: int, low: float, high: float) -> np.ndarray:
        """The cells of some new variables."""
        new = self.cells.allocate(count)
        if self.cells.size > len(self.size):
            padding = (0, 2 * self.cells.size - len(self.size))
            self.low = np.pad(self.low, padding)
            self.size = np.pad(self.size, padding)
        self.low[new] = low
        self.size[new] = high - low + 1
        return new

    def size_of(self, x: Expr) -> int:
        """The most values on any row, if `x` reads variables that are summed out; or else 0."""
        return int(self.size[x.value].max()) if x.op == "cell" else 0
