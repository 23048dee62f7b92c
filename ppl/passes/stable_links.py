"""Differences of CDFs, rewritten so that they keep their digits in the tails.

Phi(b) - Phi(a) is zero in doubles once both round to 1, though the probability is not. By symmetry
it is Phi(-a) - Phi(-b), which is accurate there; and its log can be taken from the logs of the two.
The difference may be spread over several statements, or hidden in 1 - p[1] - p[2].
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppl.ir.algebra import linear_parts
from ppl.ir.expr import Expr, data, make
from ppl.ir.maths import INF, MINUS_INF, ONE, ZERO, exp, expm1, log, log_difference, select, weigh
from ppl.ir.schedule import Flow
from ppl.ir.statements import Table, read_of, rows_reading
from ppl.ir.walk import nodes, rewrite
from ppl.passes.inlining import Inliner
from ppl.passes.joint import Joint

ROUNDING = 1e-12  # by which weights that should cancel may fail to


@dataclass(frozen=True)
class Combination:
    """constant + the sum of weight * F(argument), with weights from data. F is a link."""

    link: str | None  # None while it is only a constant
    constant: Expr
    weights: dict[Expr, Expr]

    def scaled(self, factor: Expr) -> Combination:
        weights = {x: weigh(factor, weight) for x, weight in self.weights.items()}
        return Combination(self.link, weigh(factor, self.constant), weights)

    def plus(self, other: Combination) -> Combination | None:
        if self.link and other.link and self.link != other.link:
            return None
        weights = dict(self.weights)
        for x, weight in other.weights.items():
            weights[x] = weights.get(x, ZERO) + weight
        return Combination(self.link or other.link, self.constant + other.constant, weights)


def _of_link(link: str, x: Expr) -> Combination:
    if link != "exp" and x.op == "neg":  # F(-x) = 1 - F(x)
        return Combination(link, ONE, {x.args[0]: -ONE})
    return Combination(link, ZERO, {x: ONE})


def _one_plus_exp(x: Expr) -> Expr | None:
    """The exp(.) in 1 + exp(.)"""
    if x.op != "add":
        return None
    return next((a for a, b in (x.args, x.args[::-1]) if a.op == "exp" and b.equals(1)), None)


def _as_link(x: Expr) -> Combination | None:
    """The ways in which people write a CDF. `cdf(...)` is the exp of a log probability."""
    if x.op in ("ndtr", "sigmoid") or (x.op == "exp" and x.args[0].high <= 0):
        return _of_link(x.op, x.args[0])
    if x.op == "erf":
        return Combination("ndtr", -ONE, {math.sqrt(2) * x.args[0]: data(2.0)})
    if x.op == "tanh":
        return Combination("sigmoid", -ONE, {2 * x.args[0]: data(2.0)})
    if x.op == "neg" and x.args[0].op == "expm1" and x.args[0].high <= 0:
        return Combination("exp", ONE, {x.args[0].args[0]: -ONE})
    if x.op == "div" and (power := _one_plus_exp(x.args[1])) is not None:
        if x.args[0].equals(1):
            return _of_link("sigmoid", -power.args[0])
        if x.args[0] is power:
            return _of_link("sigmoid", power.args[0])
    return None


def _combinations(expr: Expr) -> dict[Expr, Combination]:
    """The nodes that are linear in the values of one link."""
    found: dict[Expr, Combination] = {}
    for x in nodes([expr]):
        own = Combination(None, x, {}) if x.is_data else _as_link(x)
        parts = linear_parts(x) if own is None else None
        if parts is not None and all(part in found for _, part in parts):
            own = Combination(None, ZERO, {})
            for weight, part in parts:
                own = own and own.plus(found[part].scaled(weight))
        if own is not None:
            found[x] = own
    return found


def _as_difference(sum_: Combination) -> tuple[Expr, Expr, Expr] | None:
    """(c, b, a) if on every row it is c (F(b) - F(a)), where F(-inf) = 0 and F(top) = 1."""
    if sum_.link is None:
        return None
    top = ZERO if sum_.link == "exp" else INF
    ends = [top, *sum_.weights]
    columns = np.broadcast_arrays(sum_.constant.value, *(w.value for w in sum_.weights.values()))
    weights = np.nan_to_num(np.reshape(columns, (len(ends), -1)))
    scale = abs(weights).max(0)
    rising = weights >= scale * (1 - ROUNDING)
    falling = weights <= -scale * (1 - ROUNDING)
    absent = abs(weights) <= scale * ROUNDING
    rising &= ~absent
    falling &= ~absent
    if not ((rising | falling | absent).all() and falling.any()):
        return None
    if (rising.sum(0) > 1).any() or (falling.sum(0) > rising.sum(0)).any():
        return None
    b = a = MINUS_INF
    for end, up, down in zip(ends, rising, falling):
        b = select(data(up), end, b)
        a = select(data(down), end, a)
    return data(scale), b, a


def _difference(link: str, b: Expr, a: Expr) -> Expr:
    if link == "exp":
        return weigh(exp(b), -expm1(a - b))
    sign = select(a + b > 0, -ONE, ONE)
    return sign * make(link, sign * b) - sign * make(link, sign * a)


def _log_of_difference(link: str, b: Expr, a: Expr) -> Expr:
    if link == "exp":
        return log_difference(b, a)
    upper_tail = a + b > 0
    ends = select(upper_tail, -a, b), select(upper_tail, -b, a)
    return log_difference(*(log(make(link, end)) for end in ends))


def _stable(expr: Expr) -> Expr:
    sums = _combinations(expr)

    def rewritten(x: Expr, formula: Callable[[str, Expr, Expr], Expr]) -> tuple[Expr, Expr] | None:
        """Plain links, and 1 - F(a), are already simplified as they are built."""
        if x not in sums or x.op in ("ndtr", "sigmoid", "exp") or not sums[x].weights:
            return None
        found = _as_difference(sums[x])
        if found is None:
            return None
        scale, b, a = found
        return scale, formula(sums[x].link or "", _stable(b), _stable(a))

    def is_nonnegative(x: Expr) -> Expr:
        """F rises, so the check on a difference needs no value of F."""
        if x.op == "min":
            return is_nonnegative(x.args[0]) & is_nonnegative(x.args[1])
        found = rewritten(x, lambda link, b, a: a <= b)
        return _stable(x) >= 0 if found is None else found[1]

    def replace(x: Expr) -> Expr | None:
        if x.op == "le" and x.args[0].equals(0):
            return is_nonnegative(x.args[1])
        if x in sums and not any(np.any(weight.value) for weight in sums[x].weights.values()):
            return sums[x].constant  # as in the sum of all the differences
        if x.op == "log" and (found := rewritten(x.args[0], _log_of_difference)):
            return log(found[0]) + found[1]
        found = rewritten(x, _difference)
        return None if found is None else weigh(*found)

    done: dict[Expr, Expr | None] = {}

    def enters(x: Expr) -> bool:
        return done.setdefault(x, replace(x)) is None

    return rewrite([expr], done.get, enters)[0]


def _is_link(x: Expr) -> bool:
    return bool(x.args) and _as_link(x) is not None


def _subtracts(table: Table, linked: np.ndarray) -> bool:
    """Whether it takes the value of a link from something."""

    def is_linked(x: Expr) -> bool:
        return _is_link(x) or (x.op == "cell" and bool(linked[read_of(x).cells()].any()))

    def is_linear(x: Expr) -> bool:
        return not _is_link(x) and linear_parts(x) is not None

    taken = [x.args[-1] for x in nodes([table.expr]) if x.op in ("sub", "neg")]
    return any(map(is_linked, nodes(taken, is_linear)))


def _is_linear_in_links(table: Table) -> bool:
    below = nodes([table.expr], lambda x: not _is_link(x) and linear_parts(x) is not None)
    return all(_is_link(x) or x.op in ("cell", "data") or linear_parts(x) for x in below)


def with_stable_links(joint: Joint, known_beside: Callable[[np.ndarray], list[Table]]) -> Joint:
    """Each difference of CDFs in its stable form. `known_beside` defines the constants that share
    an array with some cells."""
    cells, definitions, terms = joint.cells, joint.definitions, joint.terms
    linear = [s for s in definitions if isinstance(s, Table) and _is_linear_in_links(s)]
    links = cells.mask(t.writes for t in linear if any(map(_is_link, nodes([t.expr]))))
    linked = Flow(linear, cells.size).downstream(links) if links.any() else links
    tables = [s for s in (*definitions, *terms) if isinstance(s, Table)]
    subtracting = [table for table in tables if _subtracts(table, linked)]
    if not subtracting:
        return joint
    opened = [table for table in linear if linked[table.writes].any()]
    inliner = Inliner([*opened, *known_beside(linked)], cells.size, thorough=True)
    differences = cells.mask(table.writes for table in subtracting if table in opened)
    differences = Flow(opened, cells.size).downstream(differences)

    def stable(table: Table) -> Table:
        if table not in subtracting and not rows_reading(table, differences).any():
            return table
        return table.having(_stable(inliner.inline(table.expr, table.count)))

    definitions = [stable(s) if isinstance(s, Table) else s for s in definitions]
    return joint.having(definitions=definitions, terms=list(map(stable, terms)))
