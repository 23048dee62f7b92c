"""The random variates that kernels draw, from NumPy's generators.

A branch that is not taken may pass any parameters, so invalid ones give NaN.
"""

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

MIN_UNIFORM = 2.0**-54  # half the generator's spacing
MAX_COUNT = 1e18  # NumPy's counts are int64; past this, limiting laws are exact to rounding
MAX_POISSON_P = 1e-9  # below this a binomial of so many trials is Poisson, and above it normal
BINOMIAL_WORDS = 24  # enough for NumPy's binomial_t


@routine
def uniform(rng: int) -> float:
    """Strictly between 0 and 1."""
    return max(random_standard_uniform(rng), MIN_UNIFORM)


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
    if rate > MAX_COUNT:
        return rate + sqrt(rate) * random_standard_normal(rng)
    return float(random_poisson(rng, rate)) if rate >= 0 else nan


@routine
def binomial(rng: int, n: float, p: float) -> float:
    if not (0 <= n < inf and 0 <= p <= 1):
        return nan
    if n > MAX_COUNT:
        if p < MAX_POISSON_P:
            return poisson(rng, n * p)
        return n * p + sqrt(n * p * (1 - p)) * random_standard_normal(rng)
    scratch = stack_doubles(BINOMIAL_WORDS)
    scratch[0] = 0.0  # its first word says "not yet set up"
    return float(random_binomial(rng, p, int(n), scratch))
