"""The noise that kernels draw. A branch not taken may pass any parameters, so all are guarded."""

from __future__ import annotations

from math import inf, log, nan, sqrt

from ppl.routines.abi import (
    random_binomial,
    random_poisson,
    random_standard_exponential,
    random_standard_gamma,
    random_standard_normal,
    random_standard_uniform,
    random_vonmises,
    routine,
    stack_doubles,
)


@routine
def uniform(rng: int) -> float:
    """Strictly between 0 and 1."""
    return max(random_standard_uniform(rng), 2.0**-54)


@routine
def normal(rng: int) -> float:
    return random_standard_normal(rng)


@routine
def exponential(rng: int) -> float:
    return random_standard_exponential(rng)


@routine
def log_gamma(rng: int, shape: float) -> float:
    """The log of a Gamma(shape, 1) draw, which stays finite for tiny shapes."""
    if not 0 < shape < inf:
        return -inf if shape == 0 else nan
    if shape >= 1:
        return log(random_standard_gamma(rng, shape))
    # Gamma(a) = Gamma(a + 1) U^(1/a)
    return log(random_standard_gamma(rng, shape + 1)) - random_standard_exponential(rng) / shape


@routine
def von_mises(rng: int, mean: float, kappa: float) -> float:
    return random_vonmises(rng, mean, kappa) if 0 <= kappa < inf else nan


@routine
def poisson(rng: int, rate: float) -> float:
    if rate > 1e18:  # past int64; the normal limit is exact to a double's precision here
        return rate + sqrt(rate) * random_standard_normal(rng)
    return float(random_poisson(rng, rate)) if rate >= 0 else nan


@routine
def binomial(rng: int, n: float, p: float) -> float:
    if not (0 <= n < inf and 0 <= p <= 1):
        return nan
    if n > 1e18:  # past int64; one of the two limits is exact to a double's precision here
        spread = sqrt(n * p * (1 - p))
        return poisson(rng, n * p) if p < 1e-9 else n * p + spread * random_standard_normal(rng)
    scratch = stack_doubles(24)  # NumPy's binomial_t, whose first word says "not yet set up"
    scratch[0] = 0.0
    return float(random_binomial(rng, p, int(n), scratch))
