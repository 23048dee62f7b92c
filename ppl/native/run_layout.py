"""How a table's columns are read: rows come in runs, over which many columns stay still."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl.ir.expr import Expr
from ppl.native.jit import vector_width

CONSTANT, CONSECUTIVE, IRREGULAR = "constant", "consecutive", "irregular"
SHORTEST_RUN = 16  # on average; shorter runs cost more to set up than they save


@dataclass(frozen=True)
class RunLayout:
    width: int
    starts: np.ndarray  # the first row of each run, then the number of rows
    modes: dict[Expr, str]  # how each leaf goes within a run

    def mode(self, leaf: Expr) -> str:
        """Differentiating folds data into new columns, which are classed when first met."""
        if leaf not in self.modes:
            changes = np.flatnonzero(leaf.value[1:] != leaf.value[:-1]) + 1
            still = len(changes) < len(self.starts) and np.isin(changes, self.starts).all()
            self.modes[leaf] = CONSTANT if still else IRREGULAR
        return self.modes[leaf]


def layout_of(
    leaves: Sequence[Expr], count: int, vector: bool, cuts: np.ndarray | None = None
) -> RunLayout:
    """Make the most columns regular that the runs can afford. Runs always break at `cuts`."""
    breaks = np.zeros(count + 1, bool)
    breaks[[0, count]] = True
    if cuts is not None:
        breaks[cuts] = True
    forced = int(np.count_nonzero(breaks)) - 1
    most = max(forced, count // SHORTEST_RUN)
    options = []
    for leaf in leaves:
        column = leaf.value
        ways = [(CONSTANT, column[1:] != column[:-1])]
        if leaf.op == "cell":
            ways.append((CONSECUTIVE, column[1:] != column[:-1] + 1))
        changes, mode, where = min(
            ((np.count_nonzero(w), m, w) for m, w in ways), key=lambda way: way[0]
        )
        if changes < most:
            options.append((leaf.is_data, changes, leaf, mode, where))
    modes = dict.fromkeys(leaves, IRREGULAR)
    for is_data, _, leaf, mode, where in sorted(options, key=lambda option: option[:2]):
        merged = breaks[1:-1] | where
        # Data are cheap to load, so they may only follow runs that exist already.
        if np.count_nonzero(merged) <= (np.count_nonzero(breaks[1:-1]) if is_data else most - 1):
            breaks[1:-1], modes[leaf] = merged, mode
    return RunLayout(
        vector_width() if vector and count >= 4 * forced else 1, np.flatnonzero(breaks), modes
    )
