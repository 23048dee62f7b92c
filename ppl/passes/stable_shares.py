"""Ratios and logs of sums of exponentials, rewritten so that they cannot overflow.

A softmax that is written by hand is not a number once an exponent passes 709, though it is a
probability everywhere. With m the log of the largest term of D = sum_k w_k exp(a_k),

    N / D = (N exp(-m)) / (D exp(-m))    and    log D = m + log(D exp(-m)),

and m goes inside each exponential. A power x^e, as in a Luce or Hill ratio, is exp(e log x).
The terms, their sum and its reciprocal may be statements of their own.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ppl.ir.algebra import linear_parts
from ppl.ir.dependencies import statement_groups
from ppl.ir.expr import Expr, rebuild
from ppl.ir.maths import (
    ONE,
    ZERO,
    absolute,
    exp,
    is_seamless,
    log,
    maximum,
    select,
    shift_for,
    sigmoid,
    total,
    weigh,
)
from ppl.ir.ops import HUGE
from ppl.ir.schedule import Block, Flow, Recurrence, statements_of
from ppl.ir.statements import Cells, Table, reads_any
from ppl.ir.walk import nodes
from ppl.passes.inlining import Inliner
from ppl.passes.joint import Joint

AnyBlock = TypeVar("AnyBlock", bound=Block)

MAX_TERMS = 128  # of a sum, each of which is written out in every share of it


class Term(NamedTuple):
    """weight * exp(exponent)"""

    weight: Expr
    exponent: Expr = ZERO

    def shifted(self, shift: Expr) -> Expr:
        return weigh(self.weight, exp(self.exponent - shift))

    @property
    def log_size(self) -> Expr:
        return log(absolute(self.weight)) + self.exponent


def _is_exponential(x: Expr) -> bool:
    return x.op == "exp" or (x.op == "pow" and not x.args[1].is_data)


def _combines_terms(x: Expr) -> bool:
    """A family that chooses between its formulas has already kept them within range."""
    return not is_seamless(x) and (x.op in ("mul", "select") or linear_parts(x) is not None)


def _is_reciprocal(x: Expr) -> bool:
    return x.op == "div" and x.args[0].is_data


def _has_exponent(terms: Sequence[Term]) -> bool:
    return any(term.exponent is not ZERO for term in terms)


def _terms(expr: Expr) -> list[Term]:
    """The expression as a sum. What holds no exponential, or has no such form, is a mere weight."""
    known: dict[Expr, list[Term]] = {}
    for x in nodes([expr], _combines_terms):
        terms = _terms_from_parts(x, known)
        known[x] = terms if _has_exponent(terms) and len(terms) <= MAX_TERMS else [Term(x)]
    return known[expr]


def _terms_from_parts(x: Expr, known: dict[Expr, list[Term]]) -> list[Term]:
    if x.op == "exp":
        return [Term(ONE, x.args[0])]
    if _is_exponential(x):  # a power, whose base may have no log
        base, power = x.args
        return [Term(select(base > 0, ONE, x), power * log(select(base > 0, base, ONE)))]
    if x.op == "select" and not is_seamless(x):
        condition, a, b = x.args
        return [
            Term(select(condition, s.weight, t.weight), select(condition, s.exponent, t.exponent))
            for s, t in itertools.zip_longest(known[a], known[b], fillvalue=Term(ZERO))
        ]
    if parts := linear_parts(x):
        return [Term(weigh(w, t.weight), t.exponent) for w, part in parts for t in known[part]]
    if x.op == "mul":
        a_terms, b_terms = (known[arg] for arg in x.args)
        return [
            Term(s.weight * t.weight, s.exponent + t.exponent) for s in a_terms for t in b_terms
        ]
    return []


def _shift(terms: Sequence[Term]) -> Expr:
    return shift_for(functools.reduce(maximum, (term.log_size for term in terms)))


def _ratio(above: Sequence[Term], below: Sequence[Term]) -> Expr:
    is_one_of_two = len(below) == 2 and len(above) == 1 and above[0] in below
    if is_one_of_two and all(term.weight.low > 0 for term in below):
        # This costs one exponential, and its complement keeps its digits too.
        own, other = below if above[0] == below[0] else below[::-1]
        return sigmoid(own.log_size - other.log_size)
    shift = _shift(below)
    return total(t.shifted(shift) for t in above) / total(t.shifted(shift) for t in below)


def _log_total(terms: Sequence[Term]) -> Expr:
    shift = _shift(terms)
    return shift + log(total(term.shifted(shift) for term in terms))


class _Shares:
    """Rewrites the tables that read some definitions."""

    def __init__(self, definitions: Sequence[Table], cells: Cells) -> None:
        self._shifts = cells.mask(t.writes for t in definitions if _holds_shift(t.expr))
        sums = [t for t in definitions if _combines_terms(t.expr) or _is_exponential(t.expr)]
        with_exponential = [t for t in sums if self._may_be_exponential(t.expr)]
        self._sums = cells.mask(table.writes for table in with_exponential)
        if with_exponential:
            self._sums = Flow(sums, cells.size).downstream(self._sums)
        reciprocals = [
            table
            for table in definitions
            if _is_reciprocal(table.expr)
            and self._may_be_exponential(table.expr.args[1], self._sums)
        ]
        self._reciprocals = cells.mask(table.writes for table in reciprocals)
        self._opened = [table for table in sums if self._sums[table.writes].any()] + reciprocals

    @functools.cached_property
    def _inliner(self) -> Inliner:
        size = len(self._sums)
        groups = statement_groups(self._opened, size)
        tables = [group[0] for group, is_recurrence in groups if not is_recurrence]
        return Inliner(tables, size, thorough=True)

    def _is_shifted(self, exponent: Expr) -> bool:
        """As in `softmax` and `logsumexp`, which are stable as they are built."""
        subtracted = exponent.args[1] if exponent.op == "sub" else ZERO
        return _holds_shift(subtracted) or reads_any(self._shifts, subtracted)

    def _may_be_exponential(self, expr: Expr, marked: np.ndarray | None = None) -> bool:
        """Whether a term is an exponential with no shift yet, or a marked cell."""
        for x in nodes([expr], _combines_terms):
            if _is_exponential(x) and not self._is_shifted(x.args[0]):
                return True
            if x.op in ("cell", "gather") and marked is not None and reads_any(marked, x):
                return True
        return False

    def _as_quotient(self, x: Expr, count: int) -> Expr:
        """N * (c / D) as (N c) / D; or else `x` itself."""
        for factor, other in itertools.permutations(x.args) if x.op == "mul" else ():
            if factor.op == "cell" and reads_any(self._reciprocals, factor):
                factor = self._inliner.inline(factor, count)
            if _is_reciprocal(factor):
                return other * factor.args[0] / factor.args[1]
        return x

    def _terms_at_risk(self, x: Expr, count: int) -> list[Term] | None:
        """Those of the sum that `x` divides by or takes the log of, if it can leave the range."""
        if x.op not in ("div", "log"):
            return None
        whole = x.args[-1]
        is_in_range = whole.low > 1 / HUGE and whole.high < HUGE
        if is_in_range or not self._may_be_exponential(whole, self._sums):
            return None
        if x.op == "div" and not self._may_be_exponential(x.args[0], self._sums):
            return None  # as in 1 / (1 + exp(a)), which goes to 0 as it should
        terms = _terms(self._inliner.inline(whole, count))
        is_difference = any(term.weight.low < 0 and term.weight.is_data for term in terms)
        # As under Poisson(exp(a) + b), where no other exponential cancels a huge one.
        is_rate = x.op == "log" and any(t.exponent is ZERO and not t.weight.is_data for t in terms)
        return None if len(terms) == 1 or is_difference or is_rate else terms

    def stable(self, table: Table) -> Table:
        count = table.count
        quotients = (self._as_quotient(x, count) for x in nodes([table.expr]))
        if not any(self._terms_at_risk(x, count) for x in quotients):
            return table
        expr = self._inliner.opened(table, self._sums | self._reciprocals).expr
        stable: dict[Expr, Expr] = {}  # inner ones come first, since a term may hold a share
        for x in nodes([expr]):
            args = [stable[arg] for arg in x.args]
            new = x if all(a is b for a, b in zip(args, x.args)) else rebuild(x, args)
            risky = self._as_quotient(new, count)
            if terms := self._terms_at_risk(risky, count):
                new = _log_total(terms) if new.op == "log" else _ratio(_terms(risky.args[0]), terms)
            stable[x] = new
        return table.having(stable[expr])


def _holds_shift(expr: Expr) -> bool:
    return any(x.op == "stop_gradient" and not x.is_integer for x in nodes([expr]))


def with_stable_shares(blocks: Sequence[AnyBlock], cells: Cells) -> list[AnyBlock]:
    """The same blocks in the same order, with the definitions among them seen through."""
    statements = statements_of(blocks)
    tables = [statement for statement in statements if isinstance(statement, Table)]
    if not any(map(_is_exponential, nodes(table.expr for table in tables))):
        return list(blocks)
    written = np.concatenate([statement.writes.ravel() for statement in statements])
    writes = np.bincount(written, minlength=cells.size)
    shares = _Shares([table for table in tables if _is_definition(table, writes)], cells)

    def stable(block: Any) -> Any:
        if isinstance(block, Recurrence):
            return replace(block, statements=tuple(map(stable, block.statements)))
        return shares.stable(block) if isinstance(block, Table) else block

    return list(map(stable, blocks))


def joint_with_stable_shares(joint: Joint) -> Joint:
    count = len(joint.definitions)
    statements = with_stable_shares([*joint.definitions, *joint.terms], joint.cells)
    return joint.having(definitions=statements[:count], terms=statements[count:])


def _is_definition(table: Table, writes: np.ndarray) -> bool:
    """Whether its expression is the one value that its cells ever hold."""
    return table.target is not None and not table.adds and bool((writes[table.target] == 1).all())
