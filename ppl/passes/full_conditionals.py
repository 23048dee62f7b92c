"""The proof of conjugacy: a density is linear in the sufficient statistics of a family.

This file finds the coefficient of each statistic, and `distributions/conjugacy.py` turns the
coefficients into a posterior.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.distributions.conjugacy import (
    BETA,
    DIRICHLET,
    GAMMA,
    INVERSE_GAMMA,
    NORMAL,
    ConjugateFamily,
    Statistic,
)
from ppl.distributions.law import Law
from ppl.ir.algebra import linear_form, monomial, terms
from ppl.ir.expr import Expr, address, cell, node
from ppl.ir.frames import Builder
from ppl.ir.maths import ONE, ZERO, clamp, log, select, weigh
from ppl.ir.ops import TINY
from ppl.ir.statements import Random, Statement, Table, read_of, rows_reading, where
from ppl.ir.walk import containing, nodes, substitute
from ppl.passes.joint import Joint
from ppl.quick_dataclass import dataclass

FAMILIES = (NORMAL, GAMMA, INVERSE_GAMMA, BETA, DIRICHLET)  # in the order in which they are tried
MIN_POSITIVE_DRAW = 1e-308  # about the least double whose reciprocal is finite

_POWERS = {1.0: Statistic.X, 2.0: Statistic.SQUARE, -1.0: Statistic.RECIPROCAL}


class NotConjugate(Exception):
    """The density reads the variable through something other than a sufficient statistic."""


class StatisticTerm(NamedTuple):
    """coefficient * statistic(variable)"""

    variable: Expr  # the node that reads it
    statistic: Statistic
    coefficient: Expr


def statistics(expr: Expr, is_variable: Callable[[Expr], bool]) -> list[StatisticTerm]:
    """The expression as a sum of such terms, up to what is free of the variable."""
    expansion = _StatisticExpansion(expr, is_variable)
    return [term for core, weight in terms(expr).items() for term in expansion.of(core, weight)]


class _StatisticExpansion:
    """Each method yields the terms of `scale` times an expression, or raises NotConjugate."""

    def __init__(self, expr: Expr, is_variable: Callable[[Expr], bool]) -> None:
        self.is_variable = is_variable
        self.dependent = containing([expr], is_variable)

    def of(self, x: Expr, scale: Expr) -> Iterator[StatisticTerm]:
        self.dependent.update(containing([x], self.is_variable))  # x may be newly built
        if x not in self.dependent:
            return
        is_free = [arg not in self.dependent for arg in x.args]
        if x.op == "neg":
            yield from self.of(x.args[0], -scale)
        elif x.op in ("add", "sub"):
            yield from self.of(x.args[0], scale)
            yield from self.of(x.args[1], scale if x.op == "add" else -scale)
        elif x.op in ("mul", "weigh") and any(is_free):
            factor, dependent = x.args if is_free[0] else x.args[::-1]
            yield from self.of(dependent, weigh(scale, factor))
        elif x.op == "select" and is_free[0]:
            yield from self._of_branches(x.args[0], x.args[1], x.args[2], scale)
        elif x.op == "log":
            yield from self._of_log(x.args[0], scale)
        elif x.op == "log1p" and x.args[0].op == "neg" and self.is_variable(x.args[0].args[0]):
            yield StatisticTerm(self._only_variable(x), Statistic.LOG_COMPLEMENT, scale)
        elif x.op == "gauss" and is_free[1]:
            yield from self._of_square(x.args[0], x.args[1], scale)
        elif (choice := self._choice_within(x)) is not None:
            condition, *sides = choice.args
            then, otherwise = (substitute(x, {choice: side}) for side in sides)
            yield from self._of_branches(condition, then, otherwise, scale)
        else:
            variable, factor, exponent = self._as_power(x)
            if exponent not in _POWERS:
                raise NotConjugate
            yield StatisticTerm(variable, _POWERS[exponent], weigh(scale, factor))

    def _choice_within(self, x: Expr) -> Expr | None:
        """The outermost by which something else picks the variable, as in log(1 - p[k])."""
        inside = (y for y in reversed(nodes([x])) if y.op == "select" and y in self.dependent)
        return next((y for y in inside if y.args[0] not in self.dependent), None)

    def _of_branches(
        self, condition: Expr, then: Expr, otherwise: Expr, scale: Expr
    ) -> Iterator[StatisticTerm]:
        yield from self.of(then, select(condition, scale, ZERO))
        yield from self.of(otherwise, select(condition, ZERO, scale))

    def _of_log(self, argument: Expr, scale: Expr) -> Iterator[StatisticTerm]:
        if argument.op == "select" and argument.args[0] not in self.dependent:
            condition, then, otherwise = argument.args
            yield from self._of_branches(condition, log(then), log(otherwise), scale)
        else:
            variable, _, exponent = self._as_power(argument)
            yield StatisticTerm(variable, Statistic.LOG, scale * exponent)

    def _of_square(self, residual: Expr, precision: Expr, scale: Expr) -> Iterator[StatisticTerm]:
        """-w (a x + r)^2 / 2 = -w a r x - w a^2 x^2 / 2 + constant"""
        variable = self._only_variable(residual)
        form = linear_form(residual, self.is_variable)
        if form is None:
            raise NotConjugate
        weighted_slope = weigh(scale, precision * form[variable])
        yield StatisticTerm(variable, Statistic.X, -weigh(weighted_slope, form[ONE]))
        yield StatisticTerm(
            variable, Statistic.SQUARE, -0.5 * weigh(weighted_slope, form[variable])
        )

    def _only_variable(self, x: Expr) -> Expr:
        """The one node of x that reads the variable, by an index that is free of it."""
        reads = [leaf for leaf in nodes([x]) if self.is_variable(leaf)]
        if len(reads) != 1 or any(index in self.dependent for index in reads[0].args):
            raise NotConjugate
        return reads[0]

    def _as_power(self, x: Expr) -> tuple[Expr, Expr, float]:
        """(variable, factor, exponent), such that x = factor * variable^exponent."""
        variable = self._only_variable(x)
        form = monomial(x, variable)
        if form is None:
            raise NotConjugate
        return variable, *form


def family_of(prior: Random | Law, needed: set[Statistic]) -> ConjugateFamily | None:
    """The first family that has the prior's support, and at least those statistics."""
    if prior.discrete:
        return None
    for family in FAMILIES:
        lower, upper = family.support
        same_bounds = prior.lower.equals(lower) and prior.upper.equals(upper)
        if same_bounds and prior.geometry == family.geometry and needed <= set(family.statistics):
            return family
    return None


def could_be_conjugate(random: Random) -> bool:
    """A quick test, of the prior alone."""
    try:
        of_prior = statistics(random.logp, lambda x: x is random.value)
    except NotConjugate:
        return False
    return family_of(random, {term.statistic for term in of_prior}) is not None


@dataclass(frozen=True, eq=False)
class FullConditional:
    """`sums` leave in cells the coefficient of each statistic, for each element of the variable."""

    random: Random
    family: ConjugateFamily
    sums: list[Table]
    coefficients: list[Expr]  # these read those cells

    def drawing(self, joint: Joint) -> list[Statement]:
        """The statements of a Gibbs draw."""
        random = self.random
        builder = Builder(joint.cells, origin=random.origin)
        drawn = self.family.draw(builder, self.coefficients, random.count, random.width)
        # A draw that underflows is kept as the nearest double inside the support.
        least = MIN_POSITIVE_DRAW if random.value.low == TINY else random.value.low
        drawn = clamp(drawn, least, random.value.high)
        return [
            *self.sums,
            *builder.definitions,
            Table(random.count, drawn, random.origin, random.target),
        ]


def conditional(joint: Joint, random: Random) -> FullConditional | None:
    """The variable's full conditional, if its elements are independent in it and of one family."""
    if family_of(random, set()) is None:
        return None
    block = joint.mask([random])
    affected = joint.flow.downstream(block)

    def is_variable(x: Expr) -> bool:
        if x.op not in ("cell", "gather"):
            return False
        cells = read_of(x).cells()
        if (affected[cells] & ~block[cells]).any():  # it reads a definition that was not inlined
            raise NotConjugate
        return bool(block[cells].any())

    summands: list[tuple[Table, StatisticTerm]] = []
    try:
        for all_rows in joint.terms:
            for table in where(all_rows, rows_reading(all_rows, affected)):
                expr = joint.inliner.inline(table.expr, table.count)
                summands += [(table, term) for term in statistics(expr, is_variable)]
    except (NotConjugate, RecursionError):
        return None
    family = family_of(random, {term.statistic for _, term in summands})
    return None if family is None else _summed(joint, random, family, summands)


def _summed(
    joint: Joint,
    random: Random,
    family: ConjugateFamily,
    summands: Sequence[tuple[Table, StatisticTerm]],
) -> FullConditional:
    """Each statistic gets cells that mirror the variable's, so a random index serves for both."""
    read = np.concatenate([random.target, *(read_of(t.variable).cells() for _, t in summands)])
    first = int(read.min())
    span = int(read.max()) - first + 1
    mirror = joint.cells.allocate(span * len(family.statistics))
    shifts = {
        statistic: int(mirror[k * span]) - first for k, statistic in enumerate(family.statistics)
    }
    sums = [Table(len(mirror), ZERO, random.origin, mirror)]
    sums += [_adding(table, term, shifts[term.statistic]) for table, term in summands]
    coefficients = [cell(random.target + shift) for shift in shifts.values()]
    return FullConditional(random, family, sums, coefficients)


def _adding(table: Table, term: StatisticTerm, shift: int) -> Table:
    """Add each row's coefficient to the cell that lies `shift` beyond the one that it reads."""
    read = term.variable
    if read.op == "cell":
        target = read.column(table.count) + shift
        return Table(table.count, term.coefficient, table.origin, target, adds=True)
    base, *indices = read.args
    scatter = node("gather", (address(base.value + shift), *indices), read.value, read.bounds)
    return Table(table.count, term.coefficient, table.origin, adds=True, scatter=scatter)
