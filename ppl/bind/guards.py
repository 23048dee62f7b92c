"""Which checks are in force. A check belongs to its statement, row by row.

So the check on a prediction's parameter is set aside with the prediction, and cuts no posterior.
"""

from __future__ import annotations

import numpy as np

from ppl.bind.bound import Bound, Use
from ppl.ir.algebra import is_partial, sources_of_nan
from ppl.ir.checks import Nature
from ppl.ir.consecutive import selected
from ppl.ir.rows import Rows
from ppl.ir.schedule import Flow
from ppl.ir.statements import Table, grouped, read_of, where


def guards_of_cells(bound: Bound, cells: np.ndarray) -> list[Table]:
    """The guards on which the definitions and priors of a mask of cells rely."""
    return _guards(bound, cells, evidence=False)


def guards_in_force(bound: Bound, cells: np.ndarray) -> list[Table]:
    """Those, and the guards of the evidence."""
    return _guards(bound, cells, evidence=True)


def _guards(bound: Bound, cells: np.ndarray, evidence: bool) -> list[Table]:
    if not bound.builder.guards:
        return []
    uses = {group[0].statement: group for group in grouped(bound.uses, lambda use: use.statement)}
    in_force = []
    for guards in grouped(bound.builder.guards, lambda guard: guard.table):
        table = guards[0].table  # several statements may rely on one check
        needed = np.zeros(table.count, bool)
        for use in (use for guard in guards for use in uses.get(guard.statement, ())):
            if use.target is not None:
                needed |= _relied_on(table, use, selected(cells, use.target))
            elif evidence:
                needed |= _relied_on(table, use, use.seen)
        in_force += where(table, needed)
    return in_force


def _relied_on(guard: Table, use: Use, live: np.ndarray | bool) -> np.ndarray | bool:
    """The guard's rows that share an iteration of their loops with a live row of the statement."""
    if not np.any(live):
        return False
    rows = guard.origin.rows
    assert rows is not None
    shared = common_ancestor(rows, use.rows)
    if shared is None or shared.count == 1:
        return True
    iterations = np.zeros(shared.count, bool)
    iterations[use.rows.within(shared)[np.broadcast_to(live, use.rows.count)]] = True
    needed = iterations[rows.within(shared)]
    return needed if guard.count == rows.count else bool(needed.any())


def common_ancestor(a: Rows, b: Rows) -> Rows | None:
    lineage = list(a.lineage())
    return next((rows for rows in b.lineage() if rows in lineage), None)


def drop_needless_number_checks(bound: Bound) -> None:
    """Only now is it known which cells can hold NaN: those below a log, a root or the like."""
    builder = bound.builder
    sources = [
        statement.writes
        for statement in builder.definitions
        if isinstance(statement, Table) and any(map(is_partial, sources_of_nan(statement.expr)))
    ]
    may_be_nan = builder.cells.mask(sources)
    if sources:
        may_be_nan = Flow(builder.definitions, builder.cells.size).downstream(may_be_nan)

    def is_needed(guard: Table) -> bool:
        check = builder.checks[guard.expr.value]
        if check.nature != Nature.NUMBER:
            return True
        operands = sources_of_nan(check.shown[0])
        return any(
            is_partial(x) or selected(may_be_nan, read_of(x).cells()).any() for x in operands
        )

    builder.guards[:] = [guard for guard in builder.guards if is_needed(guard.table)]
    kept = {guard.table.expr.value for guard in builder.guards}
    builder.checks = {cell: check for cell, check in builder.checks.items() if cell in kept}
