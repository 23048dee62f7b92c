"""Which elements a plot shows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ppl.data.element_names import element_names
from ppl.errors import UsageError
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
    return [names] if isinstance(names, str) else list(names or ())


def choose(
    record: Record, names: Names, most: int, suits: Callable[[Variable], bool] = lambda _: True
) -> tuple[list[Element], int]:
    """Up to `most` elements of the names, else of the variables that suit; and how many they have.

    Small variables are shown whole before a long array gets more than its first element.
    """
    asked = [record.locate(name) for name in listed(names)]
    asked = asked or [(variable, None) for variable in record.variables if suits(variable)]
    rows = [range(len(v.elements)) if row is None else range(row, row + 1) for v, row in asked]
    room = max(most, len(asked)) if names else most
    quota = [min(len(r), 1) if i < room else 0 for i, r in enumerate(rows)]
    for i in sorted(range(len(rows)), key=lambda i: len(rows[i])):
        quota[i] = min(len(rows[i]), quota[i] + room - sum(quota))
    chosen = [Element(v, row) for (v, _), r, n in zip(asked, rows, quota) for row in r[:n]]
    if not chosen:
        raise UsageError("no reported variable suits this plot", hint="choose some with `names=`")
    return chosen, sum(map(len, rows))
