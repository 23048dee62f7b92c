"""The conjugate update, for exact answers, filters, Gibbs draws and inner models alike.

Suppose that the log of prior times likelihood is, as a function of x,

    sum_k coefficient_k statistic_k(x) + constant,

for the statistics of one of these families. Then x's posterior is of that family, and its
parameters follow from the coefficients alone. So an update is an addition to the coefficients,
and no list of pairs of prior and likelihood is needed. `passes/full_conditionals.py` finds the
coefficients in a density.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import StrEnum
from math import inf
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.continuous import Beta, Gamma, InverseGamma, Normal
from ppl.distributions.law import Law, Site
from ppl.distributions.numeric import (
    ExponentialFamilyLaw,
    NumericBeta,
    NumericDirichlet,
    NumericGamma,
    NumericInverseGamma,
    NumericLaw,
    NumericNormal,
)
from ppl.distributions.probability_vectors import softmax
from ppl.ir.algebra import from_terms, terms
from ppl.ir.arrays import listed
from ppl.ir.expr import Expr, data, variate
from ppl.ir.frames import Builder, Frame
from ppl.ir.geometry import Geometry
from ppl.ir.maths import ONE, lgamma, log, maximum, total
from ppl.ir.ops import TINY
from ppl.ir.rows import Rows
from ppl.ir.walk import nodes
from ppl.quick_dataclass import dataclass


class Statistic(StrEnum):
    """A sufficient statistic, as plans print it."""

    X = "x"
    SQUARE = "x^2"
    RECIPROCAL = "1/x"
    LOG = "log x"
    LOG_COMPLEMENT = "log(1-x)"

    def of(self, x: np.ndarray) -> np.ndarray:
        return _FORMULAS[self](x)


_FORMULAS: dict[Statistic, Callable[[np.ndarray], np.ndarray]] = {
    Statistic.X: lambda x: x,
    Statistic.SQUARE: np.square,
    Statistic.RECIPROCAL: lambda x: 1 / x,
    Statistic.LOG: np.log,
    Statistic.LOG_COMPLEMENT: lambda x: np.log1p(-x),
}


def _collected(parameter: Expr) -> Expr:
    """n + (a - 1) + 1 as n + a, which is less work and keeps the digits of a small a."""
    shorter = from_terms(terms(parameter).items())
    return shorter if len(nodes([shorter])) < len(nodes([parameter])) else parameter


class SymbolicPosterior(NamedTuple):
    """The posterior of one scalar or one simplex, when its coefficients read other unknowns."""

    marginals: list[Law]  # of each element
    proper: Expr  # if this fails, the other fields mean nothing
    central_point: list[Expr]
    log_density: Expr  # at that point


@dataclass(frozen=True)
class ConjugateFamily:
    """Coefficients are always given in the order of `statistics`."""

    law: Callable[..., Law]  # of one element
    numeric: type[NumericLaw]
    support: tuple[float, float]
    statistics: tuple[Statistic, ...]
    parameters: Callable[..., dict[str, Any]]  # from the coefficients, as arrays or as expressions
    geometry: Geometry = Geometry.INTERVAL

    @property
    def name(self) -> str:
        return self.numeric.name

    def posterior(self, coefficients: Sequence[np.ndarray], width: int = 1) -> NumericLaw:
        """From coefficients that are numbers. A simplex takes `width` adjacent rows."""
        with np.errstate(all="ignore"):
            return self.numeric(**self.parameters(*coefficients))

    def log_density(self, law: ExponentialFamilyLaw, x: np.ndarray) -> np.ndarray:
        """Each row's part of log p(x). It starts from the law's parameters, and not from the
        coefficients that gave them, so that a certificate checks the update too."""
        with np.errstate(all="ignore"):
            return law.log_density(x)

    def draw(self, builder: Builder, coefficients: Sequence[Expr], count: int, width: int) -> Expr:
        """A draw from the posterior on each of `count` rows, for a kernel."""
        site = Site(Frame(builder, Rows(0)), self.name, None)  # with no rows, it checks nothing
        return self.law(site, **self.parameters(*coefficients)).draw()

    def symbolic_posterior(
        self, site: Site, coefficients: Sequence[Sequence[Expr]]
    ) -> SymbolicPosterior:
        """From the coefficients of each element, for a family whose parameters are all positive."""
        (parameters,), proper = self._positive_parameters(coefficients)
        law = self.law(site, **parameters)
        point = law.central_point()
        return SymbolicPosterior([law], proper, [point], law.logpdf(point))

    def _positive_parameters(
        self, coefficients: Sequence[Sequence[Expr]]
    ) -> tuple[list[dict[str, Expr]], Expr]:
        """Each element's parameters, and the condition that they are all positive."""
        proper = ONE
        elements = []
        for of_element in coefficients:
            parameters = {k: _collected(p) for k, p in self.parameters(*of_element).items()}
            for parameter in parameters.values():
                proper &= parameter > 0
            # The floor tells interval arithmetic what `proper` assures.
            elements.append({name: maximum(p, TINY) for name, p in parameters.items()})
        return elements, proper


@dataclass(frozen=True)
class SimplexFamily(ConjugateFamily):
    """The Dirichlet, whose elements are normalised together."""

    geometry: Geometry = Geometry.SIMPLEX

    def posterior(self, coefficients: Sequence[np.ndarray], width: int = 1) -> NumericLaw:
        return NumericDirichlet(**self.parameters(*coefficients), width=width)

    def draw(self, builder: Builder, coefficients: Sequence[Expr], count: int, width: int) -> Expr:
        """Independent Gamma(alpha) draws, divided by their sum."""
        vectors = Frame(builder, Rows(count // width))
        elements, k = vectors.expand(data(width))
        logs = elements.stored(variate("log_gamma", self.parameters(*coefficients)["alpha"]))
        return softmax(listed(vectors, elements, logs)).at(elements, [k])

    def symbolic_posterior(
        self, site: Site, coefficients: Sequence[Sequence[Expr]]
    ) -> SymbolicPosterior:
        elements, proper = self._positive_parameters(coefficients)
        alphas = [parameters["alpha"] for parameters in elements]
        alpha_0 = total(alphas)
        log_density = lgamma(alpha_0) + total(
            (alpha - 1) * log(alpha / alpha_0) - lgamma(alpha) for alpha in alphas
        )
        marginals = [self.law(site, alpha, alpha_0 - alpha) for alpha in alphas]
        means = [alpha / alpha_0 for alpha in alphas]
        return SymbolicPosterior(marginals, proper, means, log_density)


NORMAL = ConjugateFamily(
    Normal,
    NumericNormal,
    support=(-inf, inf),
    statistics=(Statistic.X, Statistic.SQUARE),
    parameters=lambda x, square: {"mean": -x / (2 * square), "precision": -2 * square},
)
GAMMA = ConjugateFamily(
    Gamma,
    NumericGamma,
    support=(0, inf),
    statistics=(Statistic.LOG, Statistic.X),
    parameters=lambda log_x, x: {"shape": log_x + 1, "rate": -x},
)
INVERSE_GAMMA = ConjugateFamily(
    InverseGamma,
    NumericInverseGamma,
    support=(0, inf),
    statistics=(Statistic.LOG, Statistic.RECIPROCAL),
    parameters=lambda log_x, reciprocal: {"shape": -log_x - 1, "scale": -reciprocal},
)
BETA = ConjugateFamily(
    Beta,
    NumericBeta,
    support=(0, 1),
    statistics=(Statistic.LOG, Statistic.LOG_COMPLEMENT),
    parameters=lambda log_x, log_complement: {"a": log_x + 1, "b": log_complement + 1},
)
DIRICHLET = SimplexFamily(
    Beta,
    NumericDirichlet,
    support=(0, 1),
    statistics=(Statistic.LOG,),
    parameters=lambda log_x: {"alpha": log_x + 1},
)
