"""The families that exact answers fall in, with numbers for parameters: one law on each row.

A `Law` writes formulas for a kernel. A `NumericLaw` is what is left when the unknowns are solved
for, and it computes its moments, quantiles and draws at once, with NumPy and SciPy.
"""

from __future__ import annotations

from dataclasses import fields
from statistics import NormalDist
from typing import Any, ClassVar, Self

import numpy as np

from ppl.ir.ops import MIN_NORMAL, OPS
from ppl.quick_dataclass import dataclass

Values = Any  # an array with an entry for each row, or one number for all of them

MIN_ROWS_FOR_SCIPY = 200  # fewer values of Phi take less time than importing SciPy does
OPEN_UNIT_INTERVAL = (1e-300, 1 - 1e-16)  # log x and log(1 - x) are finite on it
MAX_STUDENT_VALUE = 1e50  # past this a t's tail is a power law, and SciPy's soon overflows
MIN_STIRLING_COUNT = 50  # from here, three terms of Stirling's series are exact to rounding

_lgamma = OPS["lgamma"].compute


def _special() -> Any:
    import scipy.special

    return scipy.special


def _ndtr(z: np.ndarray) -> Values:
    return OPS["ndtr"].compute(z) if z.size < MIN_ROWS_FOR_SCIPY else _special().ndtr(z)


def _log_poisson(k: Values, mean: Values) -> Values:
    """`special.log_poisson` on arrays, for k > 0. It keeps a density's digits at any shape."""
    t = (mean - k) / k
    deviance = mean - k - k * np.where(abs(t) < 0.5, np.log1p(t), np.log(mean) - np.log(k))
    remainder = (1 / 12 - (1 / 360 - 1 / (1260 * k * k)) / (k * k)) / k
    by_stirling = -deviance - 0.5 * np.log(2 * np.pi * k) - remainder
    plain = k * np.log(mean) - mean - _lgamma(np.minimum(k, MIN_STIRLING_COUNT) + 1)
    return np.where(k < MIN_STIRLING_COUNT, plain, by_stirling)


def log_gamma_density(shape: Values, rate: Values, x: Values) -> Values:
    with np.errstate(all="ignore"):
        return _log_poisson(shape, rate * x) + np.log(shape) - np.log(x)


@dataclass(frozen=True, eq=False)
class NumericLaw:
    """The fields of a subclass are its parameters, as the language orders them."""

    name: ClassVar[str]

    @property
    def parameters(self) -> list[Values]:
        return [getattr(self, field.name) for field in fields(self)]

    def take(self, rows: Any) -> Self:
        if not any(map(np.ndim, self.parameters)):
            return self
        return type(self)(*(p[rows] if np.ndim(p) else p for p in self.parameters))

    def marginals(self) -> NumericLaw:
        """The law of each row taken alone."""
        return self

    def is_proper(self) -> np.ndarray:
        """On each row, whether the parameters give a distribution."""
        return np.all([(p > 0) & np.isfinite(p) for p in self.parameters], axis=0)

    def moments(self) -> tuple[Values, Values]:
        """The mean and variance."""
        raise NotImplementedError

    def cdf(self, x: Values) -> Values:
        raise NotImplementedError

    def sf(self, x: Values) -> Values:
        """P(X > x), with its digits where the CDF rounds to 1."""
        raise NotImplementedError

    def quantile(self, level: Values) -> Values:
        raise NotImplementedError

    def affine_parameters(self, shift: float, scale: float) -> tuple[float, ...] | None:
        """The parameters of shift + scale X, if that is of this family too."""
        return None


@dataclass(frozen=True, eq=False)
class PointMass(NumericLaw):
    """Zero, for certain."""

    name = "point"

    def moments(self) -> tuple[Values, Values]:
        return 0.0, 0.0

    def cdf(self, x: Values) -> Values:
        return np.where(x >= 0, 1.0, 0.0)

    def quantile(self, level: Values) -> Values:
        return 0.0


@dataclass(frozen=True, eq=False)
class NumericNormal(NumericLaw):
    """Normal, by its mean and precision."""

    mean: Values
    precision: Values
    name = "Normal"

    @property
    def sd(self) -> Values:
        return self.precision**-0.5

    def is_proper(self) -> np.ndarray:
        return (self.precision > 0) & np.isfinite(self.mean + self.precision)

    def moments(self) -> tuple[Values, Values]:
        return self.mean, 1 / self.precision

    def cdf(self, x: Values) -> Values:
        return _ndtr((x - self.mean) / self.sd)

    def sf(self, x: Values) -> Values:
        return _ndtr((self.mean - x) / self.sd)

    def quantile(self, level: Values) -> Values:
        z = _special().ndtri(level) if np.ndim(level) else NormalDist().inv_cdf(level)
        return self.mean + self.sd * z

    def affine_parameters(self, shift: float, scale: float) -> tuple[float, ...]:
        return shift + scale * self.mean, abs(scale) * self.sd


@dataclass(frozen=True, eq=False)
class NumericStudentT(NumericLaw):
    """With location 0 and scale 1."""

    df: Values
    name = "StudentT"

    def moments(self) -> tuple[Values, Values]:
        mean = np.where(self.df > 1, 0, np.nan)
        return mean, np.where(self.df > 2, 1 / (1 - 2 / self.df), np.inf)

    def cdf(self, x: Values) -> Values:
        tail = np.exp(self._log_tail_factor - self.df * np.log(abs(x)))
        far = np.where(x < 0, tail, 1 - tail)
        return np.where(abs(x) > MAX_STUDENT_VALUE, far, _special().stdtr(self.df, x))

    def sf(self, x: Values) -> Values:
        return self.cdf(-x)

    def quantile(self, level: Values) -> Values:
        near = _special().stdtrit(self.df, level)
        far = np.exp((self._log_tail_factor - np.log(np.minimum(level, 1 - level))) / self.df)
        is_far = (far > MAX_STUDENT_VALUE) & (level != 0.5)
        return np.where(is_far, np.copysign(far, level - 0.5), near)

    @property
    def _log_tail_factor(self) -> Values:
        """log c, where P(X > x) tends to c x^-df."""
        return (self.df / 2 - 1) * np.log(self.df) - _special().betaln(self.df / 2, 0.5)

    def affine_parameters(self, shift: float, scale: float) -> tuple[float, ...]:
        return self.df, shift, abs(scale)


@dataclass(frozen=True, eq=False)
class ExponentialFamilyLaw(NumericLaw):
    """log p(x) = sum_k coefficient_k statistic_k(x) - log normaliser.

    `conjugacy.py` lists the statistics of each family, and turns coefficients into parameters.
    """

    def coefficients(self) -> tuple[Values, ...]:
        raise NotImplementedError

    def log_density(self, x: Values) -> Values:
        """Each row's part of log p(x)."""
        raise NotImplementedError

    def central_point(self) -> Values:
        """A point well inside the support."""
        raise NotImplementedError

    def draws(self, count: int, rng: np.random.Generator, min_shape: float = 0.0) -> np.ndarray:
        """As [draw, row]. Shape parameters below `min_shape` are raised to it."""
        raise NotImplementedError

    def only_where(self, proper: np.ndarray) -> Self:
        """With harmless parameters on the other rows."""
        return type(self)(*(np.where(proper, p, 1) if np.ndim(p) else p for p in self.parameters))


def _log_gamma_draws(
    shape: np.ndarray, count: int, rng: np.random.Generator, min_shape: float
) -> np.ndarray:
    """Gamma(a) = Gamma(a + 1) U^(1/a), whose log stays finite for tiny shapes."""
    shape = np.maximum(shape, min_shape)
    size = (count, len(shape))
    return np.log(rng.gamma(shape + 1, size=size)) - rng.exponential(size=size) / shape


@dataclass(frozen=True, eq=False)
class NumericGamma(ExponentialFamilyLaw):
    """Gamma, by its shape and rate."""

    shape: Values
    rate: Values
    name = "Gamma"

    def moments(self) -> tuple[Values, Values]:
        return self.shape / self.rate, self.shape / self.rate**2

    def cdf(self, x: Values) -> Values:
        return _special().gammainc(self.shape, self.rate * np.maximum(x, 0))

    def sf(self, x: Values) -> Values:
        return _special().gammaincc(self.shape, self.rate * np.maximum(x, 0))

    def quantile(self, level: Values) -> Values:
        return _special().gammaincinv(self.shape, level) / self.rate

    def affine_parameters(self, shift: float, scale: float) -> tuple[float, ...] | None:
        return (self.shape, self.rate / scale) if shift == 0 and scale > 0 else None

    def coefficients(self) -> tuple[Values, ...]:
        return self.shape - 1, -self.rate

    def log_density(self, x: Values) -> Values:
        return log_gamma_density(self.shape, self.rate, x)

    def central_point(self) -> Values:
        return self.shape / self.rate

    def draws(self, count: int, rng: np.random.Generator, min_shape: float = 0.0) -> np.ndarray:
        return np.exp(_log_gamma_draws(self.shape, count, rng, min_shape) - np.log(self.rate))


@dataclass(frozen=True, eq=False)
class NumericInverseGamma(ExponentialFamilyLaw):
    """Inverse gamma, by its shape and scale."""

    shape: Values
    scale: Values
    name = "InverseGamma"

    def moments(self) -> tuple[Values, Values]:
        mean = np.where(self.shape > 1, self.scale / (self.shape - 1), np.inf)
        return mean, np.where(self.shape > 2, mean**2 / (self.shape - 2), np.inf)

    def cdf(self, x: Values) -> Values:
        return _special().gammaincc(self.shape, self.scale / abs(np.maximum(x, 0)))

    def sf(self, x: Values) -> Values:
        return _special().gammainc(self.shape, self.scale / abs(np.maximum(x, 0)))

    def quantile(self, level: Values) -> Values:
        return self.scale / _special().gammainccinv(self.shape, level)

    def affine_parameters(self, shift: float, scale: float) -> tuple[float, ...] | None:
        return (self.shape, self.scale * scale) if shift == 0 and scale > 0 else None

    def coefficients(self) -> tuple[Values, ...]:
        return -(self.shape + 1), -self.scale

    def log_density(self, x: Values) -> Values:
        return log_gamma_density(self.shape, self.scale, 1 / x) - 2 * np.log(x)

    def central_point(self) -> Values:
        return self.scale / self.shape  # the harmonic mean, since the mean may be infinite

    def draws(self, count: int, rng: np.random.Generator, min_shape: float = 0.0) -> np.ndarray:
        return np.exp(np.log(self.scale) - _log_gamma_draws(self.shape, count, rng, min_shape))


@dataclass(frozen=True, eq=False)
class NumericBeta(ExponentialFamilyLaw):
    """With b = 0 it is 1 for certain, as is the only element of a Dirichlet of length one."""

    a: Values
    b: Values
    name = "Beta"

    def moments(self) -> tuple[Values, Values]:
        total = self.a + self.b
        return self.a / total, self.a * self.b / total**2 / (total + 1)

    def cdf(self, x: Values) -> Values:
        return np.where(self.b > 0, _special().betainc(self.a, self.b, np.clip(x, 0, 1)), x >= 1)

    def sf(self, x: Values) -> Values:
        return np.where(self.b > 0, _special().betaincc(self.a, self.b, np.clip(x, 0, 1)), x < 1)

    def quantile(self, level: Values) -> Values:
        x = _special().betaincinv(self.a, self.b, level)  # which stops at MIN_NORMAL
        return np.where(self.b > 0, np.where(x <= MIN_NORMAL, 0.0, x), 1.0)

    def affine_parameters(self, shift: float, scale: float) -> tuple[float, ...] | None:
        return (self.a, self.b) if shift == 0 and scale == 1 and self.b > 0 else None

    def coefficients(self) -> tuple[Values, ...]:
        return self.a - 1, self.b - 1

    def log_density(self, x: Values) -> Values:
        """Two Gammas of one rate, given that their sum is 1."""
        n = self.a + self.b
        apart = log_gamma_density(self.a, n, x) + log_gamma_density(self.b, n, 1 - x)
        return apart - log_gamma_density(n, n, 1.0)

    def central_point(self) -> Values:
        return np.clip(self.a / (self.a + self.b), *OPEN_UNIT_INTERVAL)

    def draws(self, count: int, rng: np.random.Generator, min_shape: float = 0.0) -> np.ndarray:
        first = _log_gamma_draws(self.a, count, rng, min_shape)
        second = _log_gamma_draws(self.b, count, rng, min_shape)
        return np.exp(first - np.logaddexp(first, second))


@dataclass(frozen=True, eq=False)
class NumericDirichlet(ExponentialFamilyLaw):
    """Each vector takes `width` adjacent rows, which share its normaliser between them."""

    alpha: Values
    width: int
    name = "Dirichlet"

    @property
    def _total(self) -> np.ndarray:
        return np.repeat(self.alpha.reshape(-1, self.width).sum(1), self.width)

    def marginals(self) -> NumericBeta:
        """The other elements are summed, since taking one from the total could lose them."""
        alpha = self.alpha.reshape(-1, self.width)
        others = np.zeros(alpha.shape)
        others[:, 1:] += np.cumsum(alpha[:, :-1], 1)
        others[:, :-1] += np.cumsum(alpha[:, :0:-1], 1)[:, ::-1]
        return NumericBeta(self.alpha, others.ravel())

    def is_proper(self) -> np.ndarray:
        return (self.alpha > 0) & np.isfinite(self._total)

    def coefficients(self) -> tuple[Values, ...]:
        return (self.alpha - 1,)

    def log_density(self, x: Values) -> Values:
        """Gammas of one rate, given that their sum is 1."""
        n = self._total
        return log_gamma_density(self.alpha, n, x) - log_gamma_density(n, n, 1.0) / self.width

    def central_point(self) -> Values:
        return self.marginals().central_point()

    def draws(self, count: int, rng: np.random.Generator, min_shape: float = 0.0) -> np.ndarray:
        logs = _log_gamma_draws(self.alpha, count, rng, min_shape).reshape(count, -1, self.width)
        return np.exp(logs - np.logaddexp.reduce(logs, 2, keepdims=True)).reshape(count, -1)


class LawTable:
    """The marginal laws of numbered rows, which may be of several families."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._members: dict[type[NumericLaw], np.ndarray] = {}  # a mask of rows
        self._parameters: dict[type[NumericLaw], np.ndarray] = {}  # as [parameter, row]

    def put(self, rows: np.ndarray, law: NumericLaw) -> None:
        law = law.marginals()
        family = type(law)
        if family not in self._members:
            self._members[family] = np.zeros(self._size, bool)
            self._parameters[family] = np.empty((len(law.parameters), self._size))
        self._members[family][rows] = True
        self._parameters[family][:, rows] = law.parameters

    def at(self, rows: np.ndarray) -> NumericLaw | None:
        """The law of those rows, if they all have one and it is of one family."""
        for family, members in self._members.items():
            if members[rows].all():
                return family(*self._parameters[family][:, rows])
        return None
