"""The random variates that kernels draw, from NumPy's generators.

A branch that is not taken may pass any parameters, so invalid ones give NaN.
"""

from __future__ import annotations

from math import exp, inf, log, nan, sqrt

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
MAX_EXIT_TIME = 10.0  # a diffusion stays in a unit interval for longer with a chance under 1e-21
IMAGES_PER_ROOT_TIME = 4.5  # the k-th image has a weight of exp(-2 k^2 / t), which is then 1e-17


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


@routine
def passage_time(rng: int, distance: float, speed: float) -> float:
    """When a diffusion of unit noise, drifting towards a barrier, first meets it.

    (distance - speed T)^2 / T is chi-squared, so T is one of two roots (Michael, Schucany and Haas
    1976). They are written so that nothing cancels, and the speed may be zero.
    """
    if not (distance > 0 and speed >= 0):
        return nan
    z = random_standard_normal(rng)
    half = z * z / 2
    pull = speed * distance
    factor = pull + half + sqrt(half * (half + 2 * pull))
    if random_standard_uniform(rng) * (factor + pull) <= factor:
        return distance * distance / factor
    return factor / (speed * speed)


def share_not_stopped(t: float, distance: float) -> float:
    """Of the paths that first meet one end of a unit interval at t, those that missed the other."""
    if t > MAX_EXIT_TIME:
        return 0.0
    share = 1.0
    for k in range(1, int(IMAGES_PER_ROOT_TIME * sqrt(t)) + 2):
        for image in (distance + 2 * k, distance - 2 * k):
            share += image / distance * exp((distance * distance - image * image) / (2 * t))
    return share


@routine
def exit_time(rng: int, start: float, drift: float) -> float:
    """When a diffusion of unit noise leaves the interval from 0 to 1, by rejection.

    The proposal is its passage to either end as if the other were not there. The end behind it is
    then met with probability exp(-2 |drift| distance), so at least half of all proposals are kept.
    """
    if not (0 < start < 1 and abs(drift) < inf):
        return nan
    ahead, behind = (1 - start, start) if drift > 0 else (start, 1 - start)
    total = 1 + exp(-2 * abs(drift) * behind)
    while True:
        distance = ahead if random_standard_uniform(rng) * total < 1 else behind
        t = passage_time(rng, distance, abs(drift))
        if t == 0 or random_standard_uniform(rng) < share_not_stopped(t, distance):
            return t
