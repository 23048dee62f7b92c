"""A recurrence that Gaussian variables drive, as equations between them and its states.

Written out, x[t] = a x[t - 1] + e[t] makes each x[t] a sum over all earlier e, so the precision of
e is dense. Instead the states x join the Gaussian block, and each is tied to what it reads by an
equation without noise. Eliminating a state by its equation, latest first, is the backward
information filter. It divides by no coefficient, so the noise may have any rank, or be absent.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.ir.schedule import mark
from ppl.ir.statements import Statement, Table, where
from ppl.passes.inlining import without_loop
from ppl.passes.joint import Joint

MIN_ROWS = 9  # of a recurrence; a shorter one is better written out, which needs no rotations


def with_state_equations(joint: Joint, driving: np.ndarray, readers: Sequence[Table]) -> Joint:
    """The joint with some rows of its recurrences moved from the definitions to the equations.

    They are the rows that depend on the `driving` cells, and that the readers need.
    """
    flow = joint.flow
    recurrent = {
        statement
        for group, is_recurrence in flow.groups
        if is_recurrence
        and all(isinstance(statement, Table) for statement in group)
        and sum(statement.count for statement in group) >= MIN_ROWS
        for statement in group
    }
    if not recurrent:
        return joint
    needed, _ = flow.upstream(mark(joint.cells.mask(), (r for t in readers for r in t.reads)))
    is_state = needed & flow.downstream(driving)

    definitions: list[Statement] = []
    equations: list[Table] = []
    for statement in joint.definitions:
        if statement in recurrent:
            rows = is_state[statement.writes[:, 0]]
            equations += map(_with_terms_in_sight, where(statement, rows))
            definitions += where(statement, ~rows)
        else:
            definitions.append(statement)
    return joint.having(definitions=definitions, equations=equations) if equations else joint


def _with_terms_in_sight(table: Table) -> Table:
    """A loop, as in x[t] = A @ x[t - 1] + e[t], is not seen to be linear until it is unrolled."""
    expr = without_loop(table)
    return table if expr is None else table.having(expr)
