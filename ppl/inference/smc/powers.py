"""Densities raised to a power that a cell holds, for tempering and for annealing."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from ppl.ir.algebra import from_terms, is_constraint, terms
from ppl.ir.expr import Expr, cell, data
from ppl.ir.maths import constraint, weigh
from ppl.ir.statements import Table
from ppl.passes.joint import Joint


def raised(joint: Joint, power_cell: int, is_chosen: Callable[[Table], bool]) -> Joint:
    """The joint with the chosen terms of its log density multiplied by a cell.

    What makes a state impossible does so at any power. It is left unmultiplied, so that the steps
    that look for hard constraints still see it.
    """
    power = cell(power_cell, (0, inf, False))

    def multiplied(table: Table) -> Table:
        parts: list[tuple[Expr, Expr]] = []
        for term, weight in terms(table.expr).items():
            is_hard = is_constraint(term) or term.op == "fault"
            parts.append((term if is_hard else weigh(power, term), weight))
            if term.op == "log" and term.args[0].low <= 0:  # log 0 is a constraint too
                parts.append((constraint(term.args[0] > 0), data(weight.value > 0)))
        return table.having(from_terms(parts))

    tables = [multiplied(table) if is_chosen(table) else table for table in joint.terms]
    return joint.having(terms=tables)
