"""A quantity as a monotone function of a simpler one, by undoing its outer operations in turn."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import NamedTuple

from ppl.bind.inner.posterior_laws import Transformed
from ppl.bind.inner.unknowns import among
from ppl.distributions.law import Law
from ppl.ir.derivative import backpropagate
from ppl.ir.expr import Expr, make, symbol
from ppl.ir.maths import ONE, ZERO, equal, exp, expm1, log, log1p, logit
from ppl.ir.walk import containing, substitute

_INVERSES = {  # of the increasing functions of one argument
    "exp": log,
    "log": exp,
    "expm1": log1p,
    "log1p": expm1,
    "log10": lambda y: exp(math.log(10) * y),
    "sqrt": lambda y: y * y,
    "sigmoid": logit,
    "softplus": lambda y: log(expm1(y)),
    "tanh": lambda y: logit((y + 1) / 2) / 2,
    "ndtr": lambda y: make("ndtri", y),
    "ndtri": lambda y: make("ndtr", y),
}


class MonotoneMap(NamedTuple):
    """quantity = f(core). `inverse` gives the core from the symbol `y`."""

    quantity: Expr
    core: Expr
    y: Expr
    inverse: Expr
    rises: Expr
    is_strict: Expr  # false where a factor is zero

    @classmethod
    def identity(cls, quantity: Expr) -> MonotoneMap:
        y = symbol(quantity.bounds)
        return cls(quantity, quantity, y, y, ONE, ONE)

    def deeper(self, unknowns: Container[Expr]) -> MonotoneMap | None:
        """With one more operation undone, if it reads the unknowns in one place and is monotone."""
        x, y = self.core, self.inverse
        random = [arg for arg in x.args if among(unknowns, arg)]
        if len(set(random)) != 1:
            return None
        inner = random[0]
        if x.op in _INVERSES:
            return self._replace(core=inner, inverse=_INVERSES[x.op](y))
        if x.op == "neg":
            return self._then(inner, -y, -ONE)
        if len(x.args) != 2:
            return None
        is_first = x.args[0] is inner
        other = x.args[1] if is_first else x.args[0]
        is_positive = inner.low >= 0
        if other is inner:  # a square
            return self._then(inner, y**0.5, ONE) if x.op == "mul" and is_positive else None
        match x.op:
            case "add":
                return self._then(inner, y - other, ONE)
            case "sub":
                return (
                    self._then(inner, y + other, ONE)
                    if is_first
                    else self._then(inner, other - y, -ONE)
                )
            case "mul" | "weigh":
                return self._then(inner, y / other, other)
            case "div" if is_first:
                return self._then(inner, y * other, other)
            case "div" if is_positive:
                return self._then(inner, other / y, -other)
            case "pow" if is_first and is_positive:
                return self._then(inner, y ** (1 / other), other)
            case "pow" if not is_first and other.low > 0:
                return self._then(inner, log(y) / log(other), log(other))
        return None

    def _then(self, core: Expr, inverse: Expr, slope_sign: Expr) -> MonotoneMap:
        rises = equal(self.rises, slope_sign > 0)
        return self._replace(
            core=core,
            inverse=inverse,
            rises=rises,
            is_strict=self.is_strict & ~equal(slope_sign, 0),
        )

    def of_law(self, base: Law) -> Law:
        """The quantity's law, given the core's."""
        if self.core is self.quantity:
            return base
        x = symbol(self.core.bounds)
        forward = substitute(self.quantity, {self.core: x})
        active = containing([self.inverse], lambda node: node is self.y)
        adjoints = backpropagate({self.inverse: ONE}, active, lambda node: node is self.y)
        slope = adjoints.get(self.y, ZERO)
        return Transformed(base, x, forward, self.y, self.inverse, slope, self.rises)
