"""What the code of a table must compute, and which of that changes from row to row of a run.

The gradient comes in two stages. On each row, adjoints go down as far as the nodes that are the
same for the whole run, and are summed there. After the run they go on down to the cells, once.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.ir.derivative import backpropagate, differentiable, passes_through_infinity
from ppl.ir.expr import COLUMNS, Expr, cell, symbol
from ppl.ir.maths import ONE, exp, log, weigh
from ppl.ir.statements import Table, is_read_of, read_of
from ppl.ir.walk import columns, containing, nodes, rewrite
from ppl.native.run_layout import Pattern, layout_of, row_by_row

_SCALAR_ONLY = ("variate", "pick", "bisect")
_NEEDS_EXACT_ARGUMENTS = ("eq", "floor", "mod", "gather", "lookup")


def nodes_with_gradient(expr: Expr, active_cells: np.ndarray) -> set[Expr]:
    """Those through which a gradient reaches one of a mask of cells."""
    return differentiable([expr], lambda x: is_read_of(active_cells, x))


def _powers_by_logs(expr: Expr) -> Expr:
    """a^b as exp(b log a), which vectorises, unless the last bit might decide something."""
    order = nodes([expr])
    powers = [x for x in order if x.op == "pow" and x.args[0].low > 0 and not x.is_integer]
    if not powers:
        return expr
    must_be_exact = set(nodes(x for x in order if x.op in _NEEDS_EXACT_ARGUMENTS))
    replacements: dict[Expr, Expr] = {}
    for power in powers:
        if power not in must_be_exact:
            base, exponent = rewrite(power.args, replacements.get)
            # An unknown base may underflow to 0 or overflow, and its zeroth power is still 1.
            log_power = exponent * log(base) if base.is_data else weigh(exponent, log(base))
            replacements[power] = exp(log_power)
    return rewrite([expr], replacements.get)[0]


class LoopAdjoint(NamedTuple):
    """The adjoint of a sum is the adjoint of each of its terms, so its gradient is a loop too."""

    seed: Expr  # a symbol for that adjoint
    of_reads: dict[Expr, Expr]  # what term k adds to each `cell` and `gather` that it reads


def _loop_adjoint(loop: Expr, active: set[Expr]) -> LoopAdjoint:
    _, body = loop.args
    seed = symbol()
    return LoopAdjoint(seed, backpropagate({body: seed}, active, guarded=True))


class TableFormulas:
    """A term of the density gives its value and its gradient together, going forwards. A table
    with a target gives its value going forwards, and passes on the target's adjoint going back."""

    def __init__(
        self,
        table: Table,
        active_cells: np.ndarray | None,  # a mask of those whose adjoints are wanted
        backward: bool,
        recurrent_cells: np.ndarray | None,  # those that earlier rows may have written
        cuts: np.ndarray | None,  # rows at which a run must start
    ) -> None:
        self._recurrent_cells = recurrent_cells
        self.target = table.scatter if table.target is None else cell(table.target)
        self.expr = expr = _powers_by_logs(table.expr) if table.count > 1 else table.expr

        parts = [expr] if self.target is None else [expr, self.target]
        if recurrent_cells is None:
            may_vectorise = not any(x.op in _SCALAR_ONLY for x in nodes(parts))
            self.layout = layout_of(columns(parts), table.count, may_vectorise, cuts)
        else:
            self.layout = row_by_row(columns(parts), table.count)

        self.active: set[Expr] = set()
        if active_cells is not None and (backward or self.target is None):
            self.active = nodes_with_gradient(expr, active_cells)
        self.seed = symbol() if backward else ONE  # the adjoint of the row's value
        changing = containing([expr], self._changes_by_itself)
        guarded = backward or (bool(self.active) and passes_through_infinity(expr))
        # Of the cells that each row reads, and of the topmost nodes that are the same for the run.
        self.adjoints = backpropagate(
            {expr: self.seed}, self.active, lambda x: x not in changing, guarded
        )

        self.loop_adjoints = {
            x: _loop_adjoint(x, self.active) for x in self.adjoints if x.op == "sum"
        }
        in_loops = [pair for loop in self.loop_adjoints.values() for pair in loop.of_reads.items()]
        self.receivers = list(dict.fromkeys([*self.adjoints, *(read for read, _ in in_loops)]))

        self.roots = list(self.adjoints.values())  # all that a row needs outside those loops
        if not backward:
            self.roots.append(expr)
        for x in self.adjoints:
            if x.op == "gather" and x in changing:
                self.roots += x.args  # which say where its adjoint goes
        if table.scatter is not None:
            self.roots += table.scatter.args
        self.needed = [*self.roots, *(x for pair in in_loops for x in pair)]
        self.changing = changing | containing(self.needed, self._changes_by_itself)

    def _changes_by_itself(self, x: Expr) -> bool:
        """Whether a node may differ between the rows of a run, even if its arguments do not."""
        recurrent = self._recurrent_cells
        reads_cells = x.op in ("cell", "gather")
        if reads_cells and recurrent is not None and np.isin(read_of(x).cells(), recurrent).any():
            return True
        if x.varying and x.op in COLUMNS:
            return self.layout.pattern(x) is not Pattern.CONSTANT
        return x.op in ("symbol", "variate")
