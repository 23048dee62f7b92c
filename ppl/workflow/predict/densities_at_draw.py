"""A binding's distributions at one set of values, so that two bindings can be compared exactly."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.stored import Stored
from ppl.ir.interpreter import evaluate, interpret
from ppl.ir.schedule import supporting
from ppl.workflow.predict.held_cells import random_cells

TOLERANCE = 1e-9  # two bindings may add the same terms in another order


class DensitiesAtDraw:
    """`values` gives a variable's elements, flat. Only those that are not known are used."""

    def __init__(self, binder: Binder, values: Callable[[Stored], np.ndarray]) -> None:
        self.binder = binder
        bound = binder.bound
        cells = bound.builder.cells
        self.state = cells.state()
        for name, stored in bound.variables.items():
            if stored.has_cells:
                is_drawn = name in binder.random and binder.random[name].any()
                filled = stored.known
                if is_drawn or name not in binder.symbols.defined:
                    filled = np.where(np.isnan(filled), values(stored), filled)
                self.state[stored.first : stored.first + len(filled)] = filled
        densities = [random.density for random in bound.randoms]
        computed = cells.mask(table.writes for table in bound.builder.definitions)
        self.state[: cells.size][computed] = 0  # a sum adds to its cell
        with np.errstate(all="ignore"):
            interpret(supporting(bound.builder.definitions, densities, cells.size), self.state)

    def laws(self, name: str) -> np.ndarray:
        """For each element, its log density and its mean given its parents; NaN if it has none."""
        by_cell = np.full((self.binder.builder.cells.size, 2), np.nan)
        for random in self.binder.bound.randoms:
            if random.origin.name == name:
                for column, expr in enumerate((random.logp, *random.moments[:1])):
                    with np.errstate(all="ignore"):
                        by_cell[random.target, column] = evaluate(expr, self.state, random.count)
        return by_cell[random_cells(name, self.binder)]


def differing(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Which elements have different laws, as far as both are known."""
    is_close = np.isclose(one, other, TOLERANCE, TOLERANCE) | np.isnan(one) | np.isnan(other)
    return ~is_close.all(-1)


def tiled(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An array cut or repeated along each axis, to a shape."""
    if not array.size:
        return np.full(shape, np.nan)
    return np.asarray(array[np.ix_(*(np.arange(n) % m for n, m in zip(shape, array.shape)))])
