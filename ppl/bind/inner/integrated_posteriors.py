"""The posteriors that integrals leave, with their moments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ppl.distributions.continuous import Beta, Gamma, InverseGamma
from ppl.distributions.law import Law
from ppl.ir.algebra import Linear
from ppl.ir.expr import Expr
from ppl.ir.maths import (
    INF,
    ONE,
    ZERO,
    exp,
    log,
    log_beta,
    log_beta_tail,
    log_rising,
    select,
    sigmoid,
    total,
    weigh,
)
from ppl.quick_dataclass import dataclass


@dataclass(frozen=True, eq=False)
class InnerGaussian:
    """With U unit upper triangular, the elements of U (x - mean) are independent."""

    order: Sequence[Expr]
    means: Mapping[Expr, Expr]
    factor: Sequence[Mapping[int, Expr]]  # the rows of U, less the diagonal
    variances: Sequence[Expr]

    def covariance(self, a: Linear, b: Linear) -> Expr:
        """cov(a'x, b'x) = sum_i u_i v_i variance_i, where U'u = a and U'v = b."""
        products = zip(self._solved(a), self._solved(b), self.variances)
        return total(u * v * d for u, v, d in products if not (u.equals(0) or v.equals(0)))

    def _solved(self, form: Linear) -> list[Expr]:
        """u, such that U'u is the form's coefficients."""
        solved = [form.get(x, ZERO) for x in self.order]
        for i, row in enumerate(self.factor):
            if solved[i].equals(0):
                continue
            for j, entry in row.items():
                solved[j] -= entry * solved[i]
        return solved


@dataclass(frozen=True, eq=False)
class InnerConjugate:
    """One Beta, Gamma or InverseGamma unknown, or the elements of a Dirichlet."""

    laws: Mapping[Expr, Law]  # the marginal of each

    def mean(self, x: Expr) -> Expr:
        return self.laws[x].moments()[0]

    def covariance(self, a: Linear, b: Linear) -> Expr:
        pairs = [(x, y) for x in self.laws for y in self.laws if x in a and y in b]
        return total(weigh(a[x] * b[y], self._between(x, y)) for x, y in pairs)

    def _between(self, x: Expr, y: Expr) -> Expr:
        """Two elements of a Dirichlet have covariance -mean_i mean_j / (sum(alpha) + 1)."""
        law = self.laws[x]
        if x is y:
            _, variance = law.moments()
            return variance
        assert isinstance(law, Beta)
        return -self.mean(x) * self.mean(y) / (law.a + law.b + 1)


class LogOdds(Law):
    """Of a Beta. They keep their digits where the probability itself rounds to 1."""

    def __init__(self, beta: Beta) -> None:
        self.a, self.b = beta.a, beta.b

    def logpdf(self, x: Expr) -> Expr:
        return self.a * log(sigmoid(x)) + self.b * log(sigmoid(-x)) - log_beta(self.a, self.b)

    def log_cdf(self, x: Expr) -> Expr:
        return log_beta_tail(self.a, self.b, x)

    def log_sf(self, x: Expr) -> Expr:
        return log_beta_tail(self.b, self.a, -x)


class GammaPower(NamedTuple):
    """A Gamma or InverseGamma unknown, as y^sign for y ~ gamma."""

    gamma: Gamma
    sign: int


def as_gamma(law: Law) -> GammaPower:
    if isinstance(law, InverseGamma):
        return GammaPower(law.gamma, -1)
    assert isinstance(law, Gamma)
    return GammaPower(law, 1)


def has_moment(law: Law, power: float) -> Expr:
    """Whether E x^power is finite."""
    if isinstance(law, Beta):
        return law.a + power > 0
    gamma, sign = as_gamma(law)
    return gamma.shape + sign * power > 0


def moment(law: Law, power: float) -> Expr:
    """E x^k is (a)_k / (a + b)_k under Beta(a, b), and (a)_k / b^k under Gamma(a, b), where
    (a)_k = Gamma(a + k) / Gamma(a)."""
    if power in (0, 1, 2):
        mean, variance = law.moments()
        return (ONE, mean, variance + mean * mean)[int(power)]
    if isinstance(law, Beta):
        log_moment = log_rising(law.a, power) - log_rising(law.a + law.b, power)
    else:
        gamma, sign = as_gamma(law)
        log_moment = log_rising(gamma.shape, sign * power) - sign * power * log(gamma.rate)
    return select(has_moment(law, power), exp(log_moment), INF)
