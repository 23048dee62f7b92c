"""Conjugacy. One proof serves every pair: the density is linear in the statistics of a family."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from ppl.distributions.continuous import Beta, Gamma, InverseGamma, Normal
from ppl.distributions.discrete import softmax
from ppl.distributions.law import Law, Site
from ppl.ir.algebra import linear_form, monomial, terms
from ppl.ir.arrays import listed
from ppl.ir.expr import Expr, address, cell, data, node, variate
from ppl.ir.frames import Builder, Frame
from ppl.ir.maths import ONE, ZERO, clamp, log, select, weigh
from ppl.ir.ops import TINY
from ppl.ir.rows import Rows
from ppl.ir.statements import Random, Statement, Table, read_of, rows_reading, where
from ppl.ir.walk import containing, nodes
from ppl.passes.joint import Joint

_POWERS = {1.0: "x", 2.0: "x^2", -1.0: "1/x"}
STATISTICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "x": lambda x: x,
    "x^2": np.square,
    "1/x": lambda x: 1 / x,
    "log x": np.log,
    "log(1-x)": lambda x: np.log1p(-x),
}
Statistic = tuple[
    Expr, str, Expr
]  # the node that reads the variable, the statistic, its coefficient


@dataclass(frozen=True)
class ConjugateFamily:
    name: str
    support: tuple[float, float]
    statistics: tuple[str, ...]
    parameters: Callable[..., dict[str, Expr]]  # from the coefficients of the statistics
    law: Callable[..., Law] | None


FAMILIES = (
    ConjugateFamily(
        "Normal",
        (-inf, inf),
        ("x", "x^2"),
        lambda a, b: {"mean": -a / (2 * b), "precision": -2 * b},
        Normal,
    ),
    ConjugateFamily(
        "Gamma", (0, inf), ("log x", "x"), lambda a, b: {"shape": a + 1, "rate": -b}, Gamma
    ),
    ConjugateFamily(
        "InverseGamma",
        (0, inf),
        ("log x", "1/x"),
        lambda a, b: {"shape": -a - 1, "scale": -b},
        InverseGamma,
    ),
    ConjugateFamily(
        "Beta", (0, 1), ("log x", "log(1-x)"), lambda a, b: {"a": a + 1, "b": b + 1}, Beta
    ),
    ConjugateFamily("Dirichlet", (0, 1), ("log x",), lambda a: {"alpha": a + 1}, None),
)


class NotConjugate(Exception):
    pass


def statistics(expr: Expr, is_variable: Callable[[Expr], bool]) -> list[Statistic]:
    """The expression as a sum of coefficient * statistic, up to what is free of the variable."""
    inside = containing([expr], is_variable)

    def one_variable(x: Expr) -> Expr:
        found = [leaf for leaf in nodes([x]) if is_variable(leaf)]
        if len(found) != 1 or any(arg in inside for arg in found[0].args):
            raise NotConjugate
        return found[0]

    def power(x: Expr) -> tuple[Expr, Expr, float]:
        found = monomial(x, variable := one_variable(x))
        if found is None:
            raise NotConjugate
        return variable, *found

    def of(x: Expr, scale: Expr) -> Iterator[Statistic]:
        if x not in inside and not any(map(is_variable, nodes([x]))):
            return
        inside.update(containing([x], is_variable))
        a, b = (x.args[0], x.args[-1]) if x.args else (x, x)
        if x.op in ("add", "sub", "neg"):
            yield from of(a, -scale if x.op == "neg" else scale)
            yield from of(b, scale if x.op == "add" else -scale) if x.op != "neg" else ()
        elif x.op in ("mul", "weigh") and (a not in inside or b not in inside):
            yield from of(b, weigh(scale, a)) if a not in inside else of(a, weigh(scale, b))
        elif x.op == "select" and a not in inside:
            yield from of(x.args[1], select(a, scale, ZERO))
            yield from of(b, select(a, ZERO, scale))
        elif x.op == "log" and a.op == "select" and a.args[0] not in inside:
            yield from of(log(a.args[1]), select(a.args[0], scale, ZERO))
            yield from of(log(a.args[2]), select(a.args[0], ZERO, scale))
        elif x.op == "log":
            variable, _, exponent = power(a)
            yield variable, "log x", scale * exponent
        elif x.op == "log1p" and a.op == "neg" and is_variable(a.args[0]):
            yield one_variable(a), "log(1-x)", scale
        elif x.op == "gauss" and b not in inside:
            variable = one_variable(a)
            form = linear_form(a, is_variable)
            if form is None:
                raise NotConjugate
            slope = weigh(scale, b * form[variable])
            yield variable, "x", -weigh(slope, form[ONE])
            yield variable, "x^2", -0.5 * weigh(slope, form[variable])
        else:
            variable, factor, exponent = power(x)
            if exponent not in _POWERS:
                raise NotConjugate
            yield variable, _POWERS[exponent], weigh(scale, factor)

    return [found for core, weight in terms(expr).items() for found in of(core, weight)]


def family_of(random: Random | Law, names: set[str]) -> ConjugateFamily | None:
    for family in FAMILIES:
        fits = random.lower.equals(family.support[0]) and random.upper.equals(family.support[1])
        if (
            fits
            and names <= set(family.statistics)
            and (family.law is None) == (random.geometry == "simplex")
        ):
            return (
                family
                if random.geometry in ("interval", "simplex") and not random.discrete
                else None
            )
    return None


def could_be_conjugate(random: Random) -> bool:
    """A quick test, of the prior alone."""
    try:
        found = statistics(random.logp, lambda x: x is random.value)
    except NotConjugate:
        return False
    return family_of(random, {name for _, name, _ in found}) is not None


@dataclass(frozen=True, eq=False)
class FullConditional:
    """`sums` leave in cells the coefficient of each statistic, for each element of the variable."""

    random: Random
    family: ConjugateFamily
    sums: list[Table]
    coefficients: list[Expr]

    def drawing(self, joint: Joint) -> list[Statement]:
        random, builder = self.random, Builder(joint.cells, origin=self.random.origin)
        parameters = self.family.parameters(*self.coefficients)
        if self.family.law is None:
            groups = Frame(builder, Rows(random.count // random.width))
            child, k = groups.expand(data(random.width))
            logs = listed(groups, child, child.stored(variate("log_gamma", parameters["alpha"])))
            drawn = softmax(logs).at(child, [k])
        else:
            drawn = self.family.law(
                Site(Frame(builder, Rows(0)), self.family.name, None), **parameters
            ).draw()
        # A draw that underflows is kept as the nearest double inside the support.
        drawn = clamp(
            drawn, 1e-308 if random.value.low == TINY else random.value.low, random.value.high
        )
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
    affected, found = joint.flow.downstream(block), []

    def is_variable(x: Expr) -> bool:
        if x.op not in ("cell", "gather"):
            return False
        cells = read_of(x).cells()
        if (affected[cells] & ~block[cells]).any():
            raise NotConjugate
        return bool(block[cells].any())

    try:
        for whole in joint.terms:
            for table in where(whole, rows_reading(whole, affected)):
                expr = joint.inliner.inline(table.expr, table.count)
                found += [(table, statistic) for statistic in statistics(expr, is_variable)]
    except (NotConjugate, RecursionError):
        return None
    family = family_of(random, {name for _, (_, name, _) in found})
    return None if family is None else _summed(joint, random, family, found)


def _summed(
    joint: Joint, random: Random, family: ConjugateFamily, found: Sequence[tuple[Table, Statistic]]
) -> FullConditional:
    """Each statistic gets cells that mirror the variable's, so a random index serves for both."""
    read = np.concatenate([random.target, *(read_of(x).cells() for _, (x, _, _) in found)])
    first, span = int(read.min()), int(np.ptp(read)) + 1
    mirror = joint.cells.allocate(span * len(family.statistics))
    shift = {name: int(mirror[k * span]) - first for k, name in enumerate(family.statistics)}
    sums = [Table(len(mirror), ZERO, random.origin, mirror)]
    for table, (x, name, coefficient) in found:
        if x.op == "cell":
            sums.append(
                Table(
                    table.count,
                    coefficient,
                    table.origin,
                    x.column(table.count) + shift[name],
                    True,
                )
            )
        else:
            scatter = node(
                "gather", (address(x.args[0].value + shift[name]), *x.args[1:]), x.value, x.bounds
            )
            sums.append(Table(table.count, coefficient, table.origin, None, True, scatter))
    return FullConditional(
        random, family, sums, [cell(random.target + shift[name]) for name in family.statistics]
    )
