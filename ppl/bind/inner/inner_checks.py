"""Whether a check on an inner model's parameters can fail, once its discrete unknowns are set."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ppl.bind.inner.unknowns import Unknown, Unsolved, among
from ppl.ir.algebra import constant_value, is_partial, monomial, sources_of_nan
from ppl.ir.expr import Expr, make
from ppl.ir.geometry import Geometry
from ppl.ir.maths import HALF, total
from ppl.ir.statements import grouped
from ppl.ir.walk import rewrite, substitute


def violation(broken: Expr, unknowns: Mapping[Expr, Unknown], held: Collection[Expr] = ()) -> Expr:
    """The same condition, which must turn on no continuous unknown but those that are held."""
    if broken.is_data:
        return broken

    def simplified(x: Expr) -> Expr | None:
        if x.op == "le" and x.args[0].op == "abs":  # that probabilities add up to 1
            (gap,), slack = x.args[0].args, x.args[1]
            constant = constant_value(substitute(gap, _last_shares(unknowns)))
            gap = constant if constant.is_data else gap
            # Quadrature would search for the kinks of abs(gap), where the gap is only rounding.
            return (-slack <= gap) & (gap <= slack)
        if x.op == "le" and x.args[0] is x.args[1]:  # the test of being a number
            if among(unknowns, *filter(is_partial, sources_of_nan(x.args[0]))):
                return None
            # No unknown can make it NaN, so any one value of them settles the test.
            return substitute(x, dict.fromkeys(unknowns, HALF))
        if x.op in ("lt", "le") and x.args[0].equals(0):
            factor = _without_positive_factors(x.args[1], unknowns)
            return None if factor is x.args[1] else make(x.op, 0, factor)
        return None

    (broken,) = rewrite([broken], simplified)
    for x in among(unknowns, broken):
        if x not in held:
            raise Unsolved(unknowns[x])
    return broken


def _last_shares(unknowns: Mapping[Expr, Unknown]) -> dict[Expr, Expr]:
    """The last element of each simplex, in terms of the others."""
    shares = [x for x, unknown in unknowns.items() if unknown.geometry is Geometry.SIMPLEX]
    simplexes = grouped(shares, lambda x: unknowns[x].vector)
    whole = (simplex for simplex in simplexes if len(simplex) == unknowns[simplex[0]].width)
    return {simplex[-1]: 1 - total(simplex[:-1]) for simplex in whole}


def _without_positive_factors(expr: Expr, unknowns: Mapping[Expr, Unknown]) -> Expr:
    """For a positive unknown x, c x^p has the sign of c."""
    for x in among(unknowns, expr):
        if x.low > 0 and (form := monomial(expr, x)):
            expr, _ = form
    return expr
