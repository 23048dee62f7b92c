"""Which elements a plot shows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ppl.data.element_names import element_names
from ppl.errors import UsageError
from ppl.quick_dataclass import dataclass
from ppl.results.record import Record
from ppl.variables import Variable

Names = str | Sequence[str] | None

ROUNDING = 1e-12  # relative; the diagonal of a correlation matrix varies by less


@dataclass(frozen=True)
class Element:
    variable: Variable
    row: int

    @property
    def name(self) -> str:
        return element_names(self.variable, slice(self.row, self.row + 1))[0]

    def draws(self, record: Record) -> np.ndarray:
        """(chain, draw)"""
        return record.flat_draws(self.variable)[:, :, self.row]


def listed(names: Names) -> list[str]:
    if names is None or isinstance(names, str):
        return [] if names is None else [names]
    if not isinstance(names, Iterable):
        raise UsageError(f"expected a name, an expression or a list of those, and found {names!r}")
    return list(names)


def choose(
    record: Record, names: Names, limit: int, suits: Callable[[Variable], bool] = lambda _: True
) -> tuple[list[Element], int]:
    """Up to `limit` elements of the names, or of the variables that suit; and how many exist."""
    asked = [record.locate(name) for name in listed(names)]
    if asked:
        limit = max(limit, len(asked))  # everything that is named is shown
    else:
        asked = [(variable, None) for variable in record.variables if suits(variable)]
    every = [np.arange(len(v.elements)) if row is None else np.array([row]) for v, row in asked]
    rows = [_telling(record, v) if row is None else np.array([row]) for v, row in asked]
    if names or not any(map(len, rows)):  # what is named is shown, though it be constant
        rows = [some if len(some) else whole for some, whole in zip(rows, every)]
    sizes = [len(candidates) for candidates in rows]
    chosen = []
    for (variable, _), candidates, quota in zip(asked, rows, _quotas(sizes, limit)):
        chosen += [Element(variable, row) for row in candidates[:quota].tolist()]
    if not chosen:
        raise UsageError("no reported variable suits this plot", hint="choose some with `names=`")
    return chosen, sum(map(len, every))


def _telling(record: Record, variable: Variable) -> np.ndarray:
    """The rows of the elements that vary, less the lower triangle of a symmetric matrix."""
    if variable.kind != "real" or record.is_point:  # a label that never varies is a finding
        return np.arange(len(variable.elements))
    if exact := record.exact(variable):
        low, high = exact.mean - exact.sd, exact.mean + exact.sd
    else:
        draws = record.flat_draws(variable)
        low, high = draws.min((0, 1)).astype(float), draws.max((0, 1)).astype(float)

    def alike(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.isclose(one, other, rtol=ROUNDING, atol=0) & np.isfinite(one)

    is_telling = ~alike(low, high)
    shape = variable.shape
    if len(shape) > 1 and shape[-1] == shape[-2] and len(variable.elements) == math.prod(shape):
        rows = np.arange(len(variable.elements))
        mirror = rows.reshape(shape).swapaxes(-1, -2).ravel()
        # Only draws can show that two elements are one, and not merely alike in distribution.
        if not exact and alike(low, low[mirror]).all() and alike(high, high[mirror]).all():
            is_telling &= rows <= mirror
    return np.flatnonzero(is_telling)


def _quotas(sizes: list[int], limit: int) -> list[int]:
    """One element for each variable while there is room, and then the smallest variables whole."""
    quotas = [min(size, 1) if i < limit else 0 for i, size in enumerate(sizes)]
    for i in sorted(range(len(sizes)), key=sizes.__getitem__):
        spare = limit - sum(quotas)
        quotas[i] = min(sizes[i], quotas[i] + spare)
    return quotas
