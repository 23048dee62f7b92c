"""Special functions in logs, so that far tails keep their precision. Formulas: DLMF, by number."""

from __future__ import annotations

from math import erfc, exp, inf, lgamma, log, log1p, nan, pi, sin, sqrt, tan

from ppl.routines.abi import routine

STRICT_ARITHMETIC = True

MAX_TERMS = 1_000_000  # of a series or continued fraction, which needs about sqrt(shape) of them
SERIES_TOLERANCE = 1e-17  # a term this small beside the sum does not change a double
FRACTION_TOLERANCE = 1e-15  # a factor this near to 1 is rounding
NEWTON_TOLERANCE = 1e-9  # the error after such a step is about its square
LENTZ_FLOOR = 1e-300  # stands for a denominator of zero

# Where each function changes to its asymptotic series, which by then is exact to rounding.
ASYMPTOTIC_NDTR = -30
ASYMPTOTIC_RISING = 1e4
ASYMPTOTIC_DIGAMMA = 12
ASYMPTOTIC_BESSEL = 25

MAX_RISING_FACTORS = 12  # a product of so many is quicker than two calls of lgamma,
MAX_RISING_FACTOR = 1e20  # and below this the product cannot overflow
MAX_FRACTIONAL = 1e15  # about where doubles have no fractional part left
MAX_KAPPA = 1e12  # the von Mises series has 9 sqrt(kappa) terms
MAX_LOG_BELOW_ONE = -1e-16  # of a probability that does not round to 1


@routine
def log_ndtr(x: float) -> float:
    """log Phi(x), for the standard normal CDF Phi."""
    if x > 0:
        return log1p(-0.5 * erfc(x / sqrt(2.0)))
    if not x < ASYMPTOTIC_NDTR:
        return log(0.5 * erfc(-x / sqrt(2.0)))
    # 7.12.1: Phi(x) = phi(x) / -x * (1 - 1/x^2 + 3/x^4 - ...)
    term = series = 1.0
    for k in range(1, 9):
        term *= (1 - 2 * k) / (x * x)
        series += term
    return -0.5 * x * x - log(-x) - 0.5 * log(2 * pi) + log(series)


@routine
def ndtri(p: float) -> float:
    """The inverse of Phi."""
    if p == 0:
        return -inf
    if p == 1:
        return inf
    if not 0 < p < 1:
        return nan
    if p == 0.5:
        return 0.0
    # Newton's method on log Phi, which is concave, so it approaches the root from the left.
    target = log(min(p, 1 - p))
    x = -sqrt(-2 * target)
    for _ in range(50):
        current = log_ndtr(x)
        step = (target - current) * exp(current + 0.5 * x * x) * sqrt(2 * pi)
        x += step
        if abs(step) < NEWTON_TOLERANCE:
            break
    return x if p < 0.5 else -x


@routine
def log_rising(a: float, n: float) -> float:
    """lgamma(a + n) - lgamma(a), without the cancellation of the two when a is large (5.11.1)."""
    if 0 <= n <= MAX_RISING_FACTORS and n == int(n) and 0 < a < MAX_RISING_FACTOR:
        product = 1.0
        for k in range(int(n)):
            product *= a + k
        return log(product)
    if a < ASYMPTOTIC_RISING:
        return lgamma(a + n) - lgamma(a)
    return (a + n - 0.5) * log1p(n / a) + n * (log(a) - 1) + (1 / (a + n) - 1 / a) / 12


@routine
def digamma(x: float) -> float:
    total = 0.0
    if x <= 0:  # 5.5.4
        if not x > -MAX_FRACTIONAL or x == int(x):
            return nan
        total = -pi / tan(pi * x)
        x = 1 - x
    while x < ASYMPTOTIC_DIGAMMA:  # 5.5.2
        total -= 1 / x
        x += 1
    r = 1 / (x * x)  # 5.11.2
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return total + log(x) - 0.5 / x - series


@routine
def log_bessel(order: float, x: float) -> float:
    """log(I_order(x) exp(-x)), for order 0 or 1."""
    if x == 0:
        return 0.0 if order == 0 else -inf
    if not x > 0:
        return nan
    term = total = 1.0
    if x < ASYMPTOTIC_BESSEL:  # 10.25.2
        for k in range(1, 80):
            term *= x * x / (4 * k * (k + order))
            total += term
            if term < SERIES_TOLERANCE * total:
                break
        return order * log(x / 2) + log(total) - x
    for k in range(1, 20):  # 10.40.1
        term *= ((2 * k - 1) ** 2 - 4 * order * order) / (8 * k * x)
        total += term
    return log(total) - 0.5 * log(2 * pi * x)


@routine
def von_mises_turns(x: float, kappa: float) -> float:
    """The integral from 0 to x of the von Mises density about 0.

    By 10.35.2 it is x / 2 pi + sum_j I_j / I_0 sin(j x) / (j pi). The sum is nested from its far
    end, with the ratios I_j / I_(j-1) from their recurrence 10.29.1.
    """
    if not 0 <= kappa < MAX_KAPPA:
        return nan
    ratio = total = 0.0
    for j in range(30 + int(9 * sqrt(kappa)), 0, -1):
        ratio = kappa / (2 * j + kappa * ratio)
        total = ratio * (sin(j * x) / j + total)
    return x / (2 * pi) + total / pi


def complement(log_p: float) -> float:
    """log(1 - p)"""
    return log1p(-exp(log_p)) if log_p < MAX_LOG_BELOW_ONE else -inf


def away_from_zero(x: float) -> float:
    return x if abs(x) > LENTZ_FLOOR else LENTZ_FLOOR


@routine
def log_gamma_tail(a: float, x: float, upper: float) -> float:
    """log P(a, x), the regularised incomplete gamma function, or log Q(a, x) if `upper`."""
    if not (0 < a < inf and x >= 0):
        return nan
    if x == 0:
        return 0.0 if upper else -inf
    if x == inf:
        return -inf if upper else 0.0
    log_prefactor = a * log(x) - x - lgamma(a)
    if x < a + 1:  # 8.7.1
        term = total = 1 / a
        for k in range(1, MAX_TERMS):
            term *= x / (a + k)
            total += term
            if term < SERIES_TOLERANCE * total:
                break
        return complement(log_prefactor + log(total)) if upper else log_prefactor + log(total)
    b = x + 1 - a  # 8.9.2, by Lentz's method
    c = 1 / LENTZ_FLOOR
    d = 1 / b
    fraction = d
    for k in range(1, MAX_TERMS):
        b += 2
        d = 1 / away_from_zero(b - k * (k - a) * d)
        c = away_from_zero(b - k * (k - a) / c)
        fraction *= c * d
        if abs(c * d - 1) < FRACTION_TOLERANCE:
            break
    return log_prefactor + log(fraction) if upper else complement(log_prefactor + log(fraction))


@routine
def log_beta_tail(a: float, b: float, x: float) -> float:
    """log I_x(a, b), the regularised incomplete beta function."""
    if not (0 < a < inf and 0 < b < inf and 0 <= x <= 1):
        return nan
    if x == 0 or x == 1:
        return 0.0 if x == 1 else -inf
    log_prefactor = (
        a * log(x) + b * log1p(-x) + log_rising(max(a, b), min(a, b)) - lgamma(min(a, b))
    )
    mirrored = x > (a + 1) / (a + b + 2)  # the fraction converges quickly only below this
    if mirrored:
        a, b, x = b, a, 1 - x
    # 8.17.22, by Lentz's method
    c = 1 / LENTZ_FLOOR
    d = 1.0
    fraction = 1.0
    for k in range(1, MAX_TERMS):
        m = k // 2
        numerator = m * (b - m) if k % 2 == 0 else -(a + m) * (a + b + m)
        term = numerator * x / ((a + k - 1) * (a + k))
        d = 1 / away_from_zero(1 + term * d)
        c = away_from_zero(1 + term / c)
        fraction *= c * d
        if k % 2 == 1 and abs(c * d - 1) < FRACTION_TOLERANCE:
            break
    value = log_prefactor + log(fraction / a)
    return complement(value) if mirrored else value
