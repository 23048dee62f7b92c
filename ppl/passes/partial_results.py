"""Breaking up a term that reads many finite variables, by making variables of its partial results.

A table of `sum(x) > 50` over 100 coins would have 2^100 entries. With running sums as variables,
each held to its value by a constraint, it is a chain of small tables.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.ir.expr import Expr, cell, data
from ppl.ir.maths import constraint, equal, select
from ppl.ir.statements import Table
from ppl.ir.walk import live_rows, nodes, rewrite, substitute
from ppl.passes.finite_domains import Domains

# A new variable adds a table, so it must replace enough joint settings of the ones that it reads.
MIN_SETTINGS = 16
MIN_SETTINGS_PER_VALUE = 4

Scope = dict[Expr, int]  # the variables that an expression reads, with their sizes


def _value_count(x: Expr) -> float:
    return x.high - x.low + 1


def _is_worth_a_variable(x: Expr, scope: Scope) -> bool:
    if len(scope) < 2 or not x.is_integer:
        return False
    return math.prod(scope.values()) >= max(MIN_SETTINGS, MIN_SETTINGS_PER_VALUE * _value_count(x))


def _scope(x: Expr, scopes: dict[Expr, Scope | None], domains: Domains) -> Scope | None:
    """None if it also reads an unknown that is not summed out."""
    if x.op in ("cell", "gather"):
        size = domains.size_of(x)
        return {x: size} if size else None
    scope: Scope = {}
    for argument in x.args:
        of_argument = scopes[argument]
        if of_argument is None:
            return None
        scope |= of_argument
    return scope


def with_partial_results(table: Table, domains: Domains) -> list[Table]:
    """The constraints that define the new variables, and then the table in terms of them."""
    live = live_rows([table.expr])
    constraints: list[Table] = []
    variables: dict[Expr, Expr] = {}

    def variable_for(x: Expr, rows: np.ndarray | None) -> Expr:
        """`rows` are those on which x is evaluated, if not all."""
        key = (x, table.count)
        if rows is None and key in domains.partial_results:
            return domains.partial_results[key]
        value = rewrite([x], variables.get, lambda node: node not in variables)[0]
        variable = cell(domains.add(table.count, x.low, x.high), x.bounds)
        if rows is None:
            domains.partial_results[key] = variable
        else:
            value = select(data(rows), value, x.low)
        constraints.append(table.having(constraint(equal(variable, value))))
        return variable

    scopes: dict[Expr, Scope | None] = {}
    for x in nodes([table.expr]):
        scope = _scope(x, scopes, domains)
        if scope and _is_worth_a_variable(x, scope):
            variables[x] = variable_for(x, live[x])
            scope = {variables[x]: int(_value_count(x))}
        scopes[x] = scope
    return [*constraints, table.having(substitute(table.expr, variables))]
