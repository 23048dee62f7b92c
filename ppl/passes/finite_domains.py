"""The ranges of the discrete variables that can be summed out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.ir.consecutive import as_index
from ppl.ir.expr import Expr, data
from ppl.ir.statements import Cells, Random

MAX_VALUES = 20_000  # of one variable; every term that reads it is evaluated at each of them


def is_finite(random: Random) -> bool:
    return random.discrete and random.upper.high - random.lower.low < MAX_VALUES


def _ends(random: Random) -> tuple[Expr, Expr]:
    low = random.lower if random.lower.is_data else data(random.lower.low)
    high = random.upper if random.upper.is_data else data(random.upper.high)
    return low, high


def value_range(random: Random) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's least and greatest value, whatever its parents are."""
    low, high = _ends(random)
    return low.column(random.count), high.column(random.count)


class Domains:
    """The values of each cell that is summed out: low, low + 1, ... Other cells have size 0."""

    def __init__(self, cells: Cells, randoms: Sequence[Random]) -> None:
        self.cells = cells
        self.low = np.zeros(cells.size, np.int64)
        self.size = np.zeros(cells.size, np.int32)
        # The variables that stand for partial results, by expression and number of rows.
        self.partial_results: dict[tuple[Expr, int], Expr] = {}
        self._ranges: set[tuple[Expr, Expr]] = set()  # each low and size that has been given
        for random in randoms:
            low, high = _ends(random)
            self._give(random.target, low, high)

    def _give(self, cells: np.ndarray, low: Expr, high: Expr) -> None:
        size = high - low + 1
        self.low[as_index(cells)] = low.value
        self.size[as_index(cells)] = size.value
        self._ranges.add((low, size))

    @property
    def largest(self) -> int:
        """The most values that any variable has."""
        return int(max(1, *(size.high for _, size in self._ranges)))

    def ranges(self, variables: np.ndarray) -> tuple[Expr, Expr]:
        """The least value of each, and its number of values, as data.

        Mostly all variables have one range, and then they need not be looked up.
        """
        (low, size), *others = self._ranges
        if others or low.varying or size.varying:
            return data(self.low[variables]), data(self.size[variables])
        return low, size

    def add(self, count: int, low: float, high: float) -> np.ndarray:
        """The cells of some new variables."""
        new = self.cells.allocate(count)
        if self.cells.size > len(self.size):
            padding = (0, 2 * self.cells.size - len(self.size))
            self.low = np.pad(self.low, padding)
            self.size = np.pad(self.size, padding)
        self._give(new, data(low), data(high))
        return new

    def size_of(self, x: Expr) -> int:
        """The most values on any row, if `x` reads variables that are summed out; or else 0."""
        return int(self.size[x.value].max()) if x.op == "cell" else 0
