"""Counted work, in units of about a nanosecond. Plans and budgets use it in place of the clock."""

from __future__ import annotations

from ppl.ir.schedule import Block, Recurrence
from ppl.ir.statements import RoutineCall
from ppl.ir.walk import nodes

# On one row. Operations missing here cost a multiplication; the first group does not vectorise.
_SCALAR = {
    **dict.fromkeys(
        ("sin", "cos", "tan", "atan2", "pow", "mod", "erf", "ndtr", "variate", "pick"), 12.0
    ),
    **dict.fromkeys(("lgamma", "log_rising", "digamma", "log_ndtr", "log_bessel"), 25.0),
    **dict.fromkeys(("ndtri", "log_gamma_tail", "log_beta_tail", "von_mises_turns"), 200.0),
    "bisect": 3000.0,
    "gather": 1.0,
    "lookup": 1.0,
}
_VECTOR = {
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "sigmoid", "tanh"), 3.0),
    **dict.fromkeys(("div", "sqrt", "cell"), 1.2),
    "softplus": 7.0,
    "data": 0.8,
}


def work_of(block: Block, lanes: int = 8) -> float:
    if isinstance(block, Recurrence) and block.fronts is not None:
        return work_of(block.statements[0], 4) + 20 * len(block.fronts)
    if isinstance(block, Recurrence):
        return sum(work_of(statement, 1) + 4 * statement.count for statement in block.statements)
    if isinstance(block, RoutineCall):
        return block.count * block.work
    total = 2.0
    for x in nodes([block.expr]):
        rows = block.count if x.varying else 1
        total += (
            rows * _SCALAR[x.op] if x.op in _SCALAR else -(-rows // lanes) * _VECTOR.get(x.op, 0.15)
        )
    return total
