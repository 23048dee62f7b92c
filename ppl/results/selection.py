"""Which elements a plot shows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ppl.data.element_names import element_names
from ppl.errors import UsageError
from ppl.quick_dataclass import dataclass
from ppl.results.record import Record
from ppl.variables import Variable

Names = str | Sequence[str] | None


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
    rows = [range(len(v.elements)) if row is None else range(row, row + 1) for v, row in asked]
    sizes = [len(candidates) for candidates in rows]
    chosen = []
    for (variable, _), candidates, quota in zip(asked, rows, _quotas(sizes, limit)):
        chosen += [Element(variable, row) for row in candidates[:quota]]
    if not chosen:
        raise UsageError("no reported variable suits this plot", hint="choose some with `names=`")
    return chosen, sum(sizes)


def _quotas(sizes: list[int], limit: int) -> list[int]:
    """One element for each variable while there is room, and then the smallest variables whole."""
    quotas = [min(size, 1) if i < limit else 0 for i, size in enumerate(sizes)]
    for i in sorted(range(len(sizes)), key=sizes.__getitem__):
        spare = limit - sum(quotas)
        quotas[i] = min(sizes[i], quotas[i] + spare)
    return quotas
