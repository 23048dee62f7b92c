"""The distributions, from scipy.stats. A number is an array with an entry for each state."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

Rng = np.random.Generator
Value = Any  # a number, a law, or a nested list of those


def stacked(value: Value, size: int) -> np.ndarray:
    """A nested list as one array, with the states on the first axis."""
    if isinstance(value, list):
        return np.stack([stacked(item, size) for item in value], 1)
    return np.broadcast_to(np.asarray(value, float), (size,))


def unstacked(array: np.ndarray) -> Value:
    return array if array.ndim == 1 else [unstacked(array[:, k]) for k in range(array.shape[1])]


def states_in(value: Value) -> int:
    return max(map(states_in, value), default=1) if isinstance(value, list) else np.size(value)


def together(*values: Value) -> list[np.ndarray]:
    return [stacked(value, states_in(list(values))) for value in values]


def _if_definite(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The identity for each that is not positive definite; and for each, 1, or NaN for those."""
    identity = np.eye(matrices.shape[1])
    is_finite = np.isfinite(matrices).all((1, 2))
    finite = np.where(is_finite[:, None, None], matrices, identity)
    is_valid = is_finite & (np.linalg.eigvalsh(finite)[:, 0] > 0)
    return np.where(is_valid[:, None, None], matrices, identity), np.where(is_valid, 1, np.nan)


class Law:
    discrete = False
    shape: tuple[int, ...] = ()
    support: tuple[float, float] = (-math.inf, math.inf)  # of a discrete law, over all states

    def logpdf(self, x: Value) -> np.ndarray:
        raise NotImplementedError

    def cdf(self, x: Value) -> np.ndarray:
        raise NotImplementedError

    def above(self, x: Value) -> np.ndarray:
        return 1 - self.cdf(x)

    def draw(self, rng: Rng, size: int) -> Value:
        """NaN in each state where a parameter is invalid, as is the log density."""
        raise NotImplementedError

    def log_marginal(self, x: list[Value], places: list[int]) -> np.ndarray:
        """Of a vector family: the log density of the elements in these places."""
        raise NotImplementedError


class Scipy(Law):
    def __init__(self, family: Any, *shapes: Value, **place: Value) -> None:
        self.family, self.shapes, self.place = family, shapes, place
        self.discrete = isinstance(family, stats.rv_discrete)
        if self.discrete:
            low, high = family.support(*shapes)
            self.support = float(np.nanmin(low)), float(np.nanmax(high))

    def logpdf(self, x: Value) -> np.ndarray:
        density = self.family.logpmf if self.discrete else self.family.logpdf
        return density(x, *self.shapes, **self.place)

    def cdf(self, x: Value) -> np.ndarray:
        return self.family.cdf(x, *self.shapes, **self.place)

    def above(self, x: Value) -> np.ndarray:
        return self.family.sf(x, *self.shapes, **self.place)

    def draw(self, rng: Rng, size: int) -> Value:
        try:
            drawn = self.family.rvs(*self.shapes, **self.place, size=size, random_state=rng)
        except ValueError:  # one invalid state stops them all, but not their quantiles
            return self.family.ppf(rng.random(size), *self.shapes, **self.place)
        return drawn.astype(float)


class Flat(Law):
    """It has no draws. Standard normal ones stand in, to give states at which to probe."""

    def logpdf(self, x: Value) -> np.ndarray:
        return np.zeros(np.shape(x))

    def draw(self, rng: Rng, size: int) -> Value:
        return rng.standard_normal(size)


class Mixture(Law):
    def __init__(self, weights: list[Value], parts: list[Law]) -> None:
        self.pairs = list(zip(weights, parts, strict=True))
        self.discrete, self.shape = parts[0].discrete, parts[0].shape
        self.support = min(p.support[0] for p in parts), max(p.support[1] for p in parts)
        self.invalid = functools.reduce(np.minimum, weights) < 0

    def logpdf(self, x: Value) -> np.ndarray:
        logs = [np.where(w > 0, np.log(w) + part.logpdf(x), -np.inf) for w, part in self.pairs]
        return np.where(self.invalid, np.nan, functools.reduce(np.logaddexp, logs))

    def cdf(self, x: Value) -> np.ndarray:
        return sum(weight * part.cdf(x) for weight, part in self.pairs)

    def above(self, x: Value) -> np.ndarray:
        return sum(weight * part.above(x) for weight, part in self.pairs)

    def draw(self, rng: Rng, size: int) -> Value:
        ends = stacked([weight for weight, _ in self.pairs], size).cumsum(1)
        chosen = (rng.random((size, 1)) * ends[:, -1:] > ends).sum(1)
        drawn = stacked([part.draw(rng, size) for _, part in self.pairs], size)
        drawn = drawn[np.arange(size), np.where(self.invalid, 0, chosen)]
        drawn[np.broadcast_to(self.invalid, size)] = np.nan
        return unstacked(drawn)


class Point(Law):
    discrete = True

    def __init__(self, value: int) -> None:
        self.value, self.support = value, (value, value)

    def logpdf(self, x: Value) -> np.ndarray:
        return np.where(x == self.value, 0.0, -np.inf)

    def cdf(self, x: Value) -> np.ndarray:
        return 1.0 * (x >= self.value)

    def draw(self, rng: Rng, size: int) -> Value:
        return self.value


class Truncated(Law):
    def __init__(self, base: Law, lower: Value = -np.inf, upper: Value = np.inf) -> None:
        self.base, self.lower, self.upper, self.discrete = base, lower, upper, base.discrete
        self.support = max(base.support[0], np.min(lower)), min(base.support[1], np.max(upper))
        self.before = np.ceil(lower) - 1 if base.discrete else lower

    def mass_to(self, x: Value) -> np.ndarray:
        """Measured from the nearer tail, where no digits cancel."""
        start = self.base.cdf(self.before)
        from_above = self.base.above(self.before) - self.base.above(x)
        return np.where(start < 0.5, self.base.cdf(x) - start, from_above)

    def logpdf(self, x: Value) -> np.ndarray:
        inside = (self.lower <= x) & (x <= self.upper)
        return np.where(inside, self.base.logpdf(x) - np.log(self.mass_to(self.upper)), -np.inf)

    def cdf(self, x: Value) -> np.ndarray:
        return np.clip(self.mass_to(x) / self.mass_to(self.upper), 0, 1)

    def draw(self, rng: Rng, size: int) -> Value:
        """By rejection, and by inverting the base's distribution function for what is left."""
        x = np.full(size, np.nan)
        for _ in range(4):
            tried = self.base.draw(rng, size)
            x = np.where(np.isnan(x) & (self.lower <= tried) & (tried <= self.upper), tried, x)
        assert isinstance(self.base, Scipy)
        left, base = np.isnan(x), self.base

        def rest(value: Value) -> np.ndarray:
            return stacked(value, size)[left]

        own = Scipy(base.family, *map(rest, base.shapes)) if left.any() else None
        if own is not None:
            own.place = {name: rest(value) for name, value in base.place.items()}
            level = rng.uniform(own.cdf(rest(self.before)), own.cdf(rest(self.upper)))
            x[left] = own.family.ppf(level, *own.shapes, **own.place)
        return x


class Censored(Law):
    def __init__(self, base: Law, lower: Value = -np.inf, upper: Value = np.inf) -> None:
        self.base, self.lower, self.upper, self.discrete = base, lower, upper, base.discrete
        self.support = max(base.support[0], np.min(lower)), min(base.support[1], np.max(upper))

    def logpdf(self, x: Value) -> np.ndarray:
        inside = np.where((self.lower < x) & (x < self.upper), self.base.logpdf(x), -np.inf)
        top = np.log(self.base.above(self.upper - self.discrete))
        return np.where(
            x == self.lower,
            np.log(self.base.cdf(self.lower)),
            np.where(x == self.upper, top, inside),
        )

    def draw(self, rng: Rng, size: int) -> Value:
        return np.clip(self.base.draw(rng, size), self.lower, self.upper)


class Affine(Law):
    def __init__(self, base: Law, shift: Value, scale: Value) -> None:
        self.base, self.shift, self.scale = base, shift, scale

    def logpdf(self, x: Value) -> np.ndarray:
        return self.base.logpdf((x - self.shift) / self.scale) - np.log(np.abs(self.scale))

    def draw(self, rng: Rng, size: int) -> Value:
        return self.shift + self.scale * self.base.draw(rng, size)


class Ordered(Law):
    """Of identical elements, for which restricting to increasing vectors is the same as sorting."""

    def __init__(self, base: Law, length: int = 0) -> None:
        self.base, self.shape = base, (length,)

    def logpdf(self, x: Value) -> np.ndarray:
        increasing = (np.diff(together(x)[0]) > 0).all(1)
        inside = math.lgamma(len(x) + 1) + sum(map(self.base.logpdf, x))
        return np.where(increasing, inside, -np.inf)

    def draw(self, rng: Rng, size: int) -> Value:
        drawn = [self.base.draw(rng, size) for _ in range(self.shape[0])]
        return unstacked(np.sort(stacked(drawn, size)))


# SciPy's vector families take one set of parameters at a time, so these are written out, and
# test_oracle.py holds them to SciPy's.
class Dirichlet(Law):
    def __init__(self, alpha: list[Value]) -> None:
        self.alpha, self.shape = alpha, (len(alpha),)

    def logpdf(self, x: Value) -> np.ndarray:
        each = (special.xlogy(a - 1, p) - special.gammaln(a) for a, p in zip(self.alpha, x))
        return np.where(
            abs(sum(x) - 1) < 1e-6, special.gammaln(sum(self.alpha)) + sum(each), -np.inf
        )

    def draw(self, rng: Rng, size: int) -> Value:
        alpha = stacked(self.alpha, size)
        gammas = rng.gamma(np.where(alpha > 0, alpha, np.nan))  # a walk may leave the support
        return unstacked(gammas / gammas.sum(1, keepdims=True))


class Multinomial(Law):
    discrete = True

    def __init__(self, n: Value, p: list[Value]) -> None:
        self.n, self.p, self.shape, self.support = n, p, (len(p),), (0, np.max(n))

    def logpdf(self, x: Value) -> np.ndarray:
        each = (special.xlogy(k, p) - special.gammaln(k + 1) for k, p in zip(x, self.p))
        return np.where(sum(x) == self.n, special.gammaln(self.n + 1) + sum(each), -np.inf)

    def draw(self, rng: Rng, size: int) -> Value:
        counts = rng.multinomial(stacked(self.n, size).astype(int), stacked(self.p, size))
        return unstacked(counts.astype(float))

    def log_marginal(self, x: list[Value], places: list[int]) -> np.ndarray:
        counts, p = [x[k] for k in places], [self.p[k] for k in places]
        others = sum(share for k, share in enumerate(self.p) if k not in places)
        return Multinomial(self.n, [*p, others]).logpdf([*counts, self.n - sum(counts)])


class MvNormal(Law):
    def __init__(self, mean: list[Value], cov: Value = None, precision: Value = None) -> None:
        self.mean, self.shape = mean, (len(mean),)
        matrix, self.validity = _if_definite(together(precision if cov is None else cov)[0])
        self.cov = np.linalg.inv(matrix) if cov is None else matrix

    def logpdf(self, x: Value) -> np.ndarray:
        point, mean = together(x, self.mean)
        gap = (point - mean)[..., None]
        square = (gap * (np.linalg.inv(self.cov) @ gap)).sum((1, 2))
        return -0.5 * self.validity * (square + np.linalg.slogdet(2 * np.pi * self.cov)[1])

    def draw(self, rng: Rng, size: int) -> Value:
        noise = np.linalg.cholesky(self.cov) @ rng.standard_normal((size, *self.shape, 1))
        return unstacked(stacked(self.mean, size) + self.validity[:, None] * noise[..., 0])

    def log_marginal(self, x: list[Value], places: list[int]) -> np.ndarray:
        cov = unstacked(self.cov[:, places][:, :, places])
        marginal = MvNormal([self.mean[k] for k in places], cov)
        return self.validity * marginal.logpdf([x[k] for k in places])


class Wishart(Law):
    """Its degrees of freedom are a whole number."""

    def __init__(self, df: Value, scale: Value) -> None:
        self.df, self.shape = int(df), (len(scale), len(scale))
        self.scale, self.validity = _if_definite(together(scale)[0])

    def logpdf(self, x: Value) -> np.ndarray:
        (w,), df, order = together(x), self.df, self.shape[0]
        trace = np.trace(np.linalg.inv(self.scale) @ w, axis1=1, axis2=2)
        logs = (df - order - 1) * np.linalg.slogdet(w)[1] - df * np.linalg.slogdet(2 * self.scale)[
            1
        ]
        return self.validity * (logs - trace) / 2 - special.multigammaln(df / 2, order)

    def draw(self, rng: Rng, size: int) -> Value:
        root = np.linalg.cholesky(self.scale) @ rng.standard_normal((size, self.shape[0], self.df))
        return unstacked(self.validity[:, None, None] * root @ root.swapaxes(1, 2))


class LKJ(Law):
    """The correlations of a Wishart matrix with 2 eta + dim - 1 degrees of freedom."""

    def __init__(self, dim: Value, eta: Value) -> None:
        self.eta, self.shape = float(eta), (int(dim), int(dim))

    def logpdf(self, x: Value) -> np.ndarray:
        order = self.shape[0]
        half = self.eta + (order - 1) / 2
        constant = order * math.lgamma(half) - special.multigammaln(half, order)
        return constant + (self.eta - 1) * np.linalg.slogdet(together(x)[0])[1]

    def draw(self, rng: Rng, size: int) -> Value:
        order = self.shape[0]
        wishart = Wishart(2 * self.eta + order - 1, np.eye(order).tolist())
        w = stacked(wishart.draw(rng, size), size)
        variances = np.diagonal(w, axis1=1, axis2=2)
        return unstacked(w / np.sqrt(variances[:, None] * variances[..., None]))


def _normal(mean: Value, sd: Value = None, var: Value = None, precision: Value = None) -> Law:
    if sd is None:
        sd = np.sqrt(1 / precision if var is None else var)
    return Scipy(stats.norm, loc=mean, scale=sd)


def _categorical(p: Value = None, weights: Value = None, logits: Value = None) -> Law:
    weights = p or weights or [np.exp(x) for x in logits]
    return Mixture([w / sum(weights) for w in weights], [Point(k + 1) for k in range(len(weights))])


# These apply element by element to arrays of parameters.
SCALAR_FAMILIES: dict[str, Callable[..., Law]] = {
    "Normal": _normal,
    "Flat": Flat,
    "HalfNormal": lambda sd: Scipy(stats.halfnorm, scale=sd),
    "LogNormal": lambda mu, sigma: Scipy(stats.lognorm, sigma, scale=np.exp(mu)),
    "StudentT": lambda df, loc, scale: Scipy(stats.t, df, loc=loc, scale=scale),
    "Cauchy": lambda loc, scale: Scipy(stats.cauchy, loc=loc, scale=scale),
    "HalfCauchy": lambda scale: Scipy(stats.halfcauchy, scale=scale),
    "HalfStudentT": lambda df, scale: Truncated(Scipy(stats.t, df, scale=scale), 0.0),
    "Laplace": lambda loc, scale: Scipy(stats.laplace, loc=loc, scale=scale),
    "Logistic": lambda loc, scale: Scipy(stats.logistic, loc=loc, scale=scale),
    "Uniform": lambda lower, upper: Scipy(stats.uniform, loc=lower, scale=upper - lower),
    "Beta": lambda a, b: Scipy(stats.beta, a, b),
    "Gamma": lambda shape, rate=None, scale=None: Scipy(
        stats.gamma, shape, scale=1 / rate if scale is None else scale
    ),
    "InverseGamma": lambda shape, scale: Scipy(stats.invgamma, shape, scale=scale),
    "Exponential": lambda rate: Scipy(stats.expon, scale=1 / rate),
    "Weibull": lambda shape, scale: Scipy(stats.weibull_min, shape, scale=scale),
    "Pareto": lambda shape, minimum: Scipy(stats.pareto, shape, scale=minimum),
    "ChiSquared": lambda df: Scipy(stats.chi2, df),
    "VonMises": lambda mean, kappa: Scipy(stats.vonmises, kappa, loc=mean),
    "Bernoulli": lambda p: Mixture([1 - p, p], [Point(0), Point(1)]),
    "Binomial": lambda n, p: Scipy(stats.binom, np.int64(n), p),
    "BetaBinomial": lambda n, a, b: Scipy(stats.betabinom, np.int64(n), a, b),
    "DiscreteUniform": lambda lower, upper: Scipy(
        stats.randint, np.int64(lower), np.int64(upper) + 1
    ),
    "Poisson": lambda rate: Scipy(stats.poisson, rate),
    "Geometric": lambda p: Scipy(stats.nbinom, 1, p),
    "NegativeBinomial": lambda mean, dispersion: Scipy(
        stats.nbinom, dispersion, dispersion / (dispersion + mean)
    ),
    "Truncated": Truncated,
    "Censored": Censored,
    "Affine": Affine,
}
ARRAY_FAMILIES: dict[str, Callable[..., Law]] = {
    "Categorical": _categorical,
    "Mixture": Mixture,
    "Ordered": Ordered,
    "Dirichlet": Dirichlet,
    "Multinomial": Multinomial,
    "MvNormal": MvNormal,
    "Wishart": Wishart,
    "LKJ": LKJ,
}
