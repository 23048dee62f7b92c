"""How a table's columns are read.

Rows are cut into runs. Within a run, a column that is constant is read once, and a column of
consecutive addresses is read by whole vectors. In `y[i] ~ Normal(a[group[i]], s)`, with the rows
sorted by group, each group is a run and `a[group[i]]` is constant in it.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ppl.ir.expr import Expr
from ppl.native.jit import vector_width
from ppl.quick_dataclass import dataclass

MIN_MEAN_RUN = 16  # rows; shorter runs cost more to set up than they save
MIN_ROWS_FOR_VECTORS = 4  # between cuts, on average; with fewer, most lanes would be idle


class Pattern(Enum):
    """How a column goes within each run."""

    CONSTANT = auto()
    CONSECUTIVE = auto()
    IRREGULAR = auto()


@dataclass(frozen=True)
class RunLayout:
    """A table's rows, cut into runs for vector code."""

    width: int  # rows at a time
    starts: np.ndarray  # the first row of each run, then the number of rows
    patterns: dict[Expr, Pattern]  # of each leaf that varies

    def pattern(self, leaf: Expr) -> Pattern:
        """Differentiating folds data into new columns, which are classed when first met."""
        if leaf not in self.patterns:
            changes = np.flatnonzero(leaf.value[1:] != leaf.value[:-1]) + 1
            is_constant = len(changes) < len(self.starts) and np.isin(changes, self.starts).all()
            self.patterns[leaf] = Pattern.CONSTANT if is_constant else Pattern.IRREGULAR
        return self.patterns[leaf]


def row_by_row(leaves: Sequence[Expr], count: int) -> RunLayout:
    """One run, read a row at a time, in whatever order the caller likes."""
    return RunLayout(1, np.array([0, count]), dict.fromkeys(leaves, Pattern.IRREGULAR))


class _Regularity(NamedTuple):
    """A pattern that a leaf would have, if runs broke wherever it needs them to."""

    leaf: Expr
    pattern: Pattern
    breaks: np.ndarray  # a mask of the gaps between rows
    break_count: int


def _best_regularity(leaf: Expr) -> _Regularity:
    column = leaf.value
    breaks = column[1:] != column[:-1]
    constant = _Regularity(leaf, Pattern.CONSTANT, breaks, int(np.count_nonzero(breaks)))
    if leaf.op != "cell":
        return constant
    breaks = column[1:] != column[:-1] + 1
    consecutive = _Regularity(leaf, Pattern.CONSECUTIVE, breaks, int(np.count_nonzero(breaks)))
    return consecutive if consecutive.break_count < constant.break_count else constant


def layout_of(
    leaves: Sequence[Expr], count: int, may_vectorise: bool, cuts: np.ndarray | None = None
) -> RunLayout:
    """Make the most columns regular that the runs can afford. Runs always break at `cuts`."""
    is_start = np.zeros(count + 1, bool)
    is_start[[0, count]] = True
    if cuts is not None:
        is_start[cuts] = True
    breaks = is_start[1:-1]  # a view
    forced_runs = int(np.count_nonzero(breaks)) + 1
    max_breaks = max(forced_runs, count // MIN_MEAN_RUN) - 1

    # Addresses come before data, and among each the columns that need fewest breaks.
    candidates = [best for best in map(_best_regularity, leaves) if best.break_count <= max_breaks]
    candidates.sort(key=lambda candidate: (candidate.leaf.is_data, candidate.break_count))
    patterns = dict.fromkeys(leaves, Pattern.IRREGULAR)
    for candidate in candidates:
        merged = breaks | candidate.breaks
        # Data are cheap to load, so they may only follow runs that exist already.
        allowed = np.count_nonzero(breaks) if candidate.leaf.is_data else max_breaks
        if np.count_nonzero(merged) <= allowed:
            breaks[:] = merged
            patterns[candidate.leaf] = candidate.pattern

    has_vectors = may_vectorise and count >= MIN_ROWS_FOR_VECTORS * forced_runs
    return RunLayout(vector_width() if has_vectors else 1, np.flatnonzero(is_start), patterns)
