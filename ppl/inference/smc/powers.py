"""Densities raised to a power that a cell holds, for tempering and for annealing."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from ppl.ir.algebra import from_terms, is_constraint, terms
from ppl.ir.expr import Expr, cell, data
from ppl.ir.maths import wall, weigh
from ppl.ir.statements import Table
from ppl.passes.joint import Joint


def raised(joint: Joint, power: int, chosen: Callable[[Table], bool]) -> Joint:
    """Multiply the chosen terms by a cell. What makes a state impossible does so at any power, and
    stays in sight of the steps that look for hard constraints."""
    factor = cell(power, (0, inf, False))

    def scaled(table: Table) -> Table:
        parts: list[tuple[Expr, Expr]] = []
        for core, weight in terms(table.expr).items():
            hard = is_constraint(core) or core.op == "fault"
            parts.append((core if hard else weigh(factor, core), weight))
            if core.op == "log" and core.args[0].low <= 0:
                parts.append((wall(core.args[0] > 0), data(weight.value > 0)))
        return table.having(from_terms(parts))

    return joint.having(terms=[scaled(t) if chosen(t) else t for t in joint.terms])
