"""Special functions in logs, so that far tails keep their precision. Formulas: DLMF, by number."""

from __future__ import annotations

from math import erfc, exp, inf, lgamma, log, log1p, nan, pi, sin, sqrt, tan

from ppl.routines.abi import routine

STRICT_ARITHMETIC = True
MAX_TERMS = 1_000_000


@routine
def log_ndtr(x: float) -> float:
    if x > 0:
        return log1p(-0.5 * erfc(x / sqrt(2.0)))
    if not x < -30:
        return log(0.5 * erfc(-x / sqrt(2.0)))
    # 7.12.1: Phi(x) = phi(x) / -x * (1 - 1/x^2 + 3/x^4 - ...)
    term = series = 1.0
    for k in range(1, 9):
        term *= (1 - 2 * k) / (x * x)
        series += term
    return -0.5 * x * x - log(-x) - 0.5 * log(2 * pi) + log(series)


@routine
def ndtri(p: float) -> float:
    if not 0 < p < 1:
        return -inf if p == 0 else inf if p == 1 else nan
    if p == 0.5:
        return 0.0
    # Newton's method on log Phi, which is concave, so it climbs to the root from the left.
    wanted = log(min(p, 1 - p))
    x = -sqrt(-2 * wanted)
    for _ in range(50):
        found = log_ndtr(x)
        step = (wanted - found) * exp(found + 0.5 * x * x) * sqrt(2 * pi)
        x += step
        if abs(step) < 1e-9:
            break
    return x if p < 0.5 else -x


@routine
def log_rising(a: float, n: float) -> float:
    """lgamma(a + n) - lgamma(a), without the cancellation of the two when a is large (5.11.1)."""
    if 0 <= n <= 12 and n == int(n) and 0 < a < 1e20:
        product = 1.0
        for k in range(int(n)):
            product *= a + k
        return log(product)
    if a < 1e4:
        return lgamma(a + n) - lgamma(a)
    return (a + n - 0.5) * log1p(n / a) + n * (log(a) - 1) + (1 / (a + n) - 1 / a) / 12


@routine
def digamma(x: float) -> float:
    total = 0.0
    if x <= 0:  # 5.5.4
        if not x > -1e15 or x == int(x):
            return nan
        total, x = -pi / tan(pi * x), 1 - x
    while x < 12:  # 5.5.2
        total -= 1 / x
        x += 1
    r = 1 / (x * x)  # 5.11.2
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return total + log(x) - 0.5 / x - series


@routine
def log_bessel(order: float, x: float) -> float:
    """log(I_order(x) exp(-x)), for order 0 or 1."""
    if not x > 0:
        return nan if x != 0 else 0.0 if order == 0 else -inf
    term = total = 1.0
    if x < 25:  # 10.25.2
        for k in range(1, 80):
            term *= x * x / (4 * k * (k + order))
            total += term
            if term < 1e-17 * total:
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
    if not 0 <= kappa < 1e12:
        return nan
    ratio = total = 0.0
    for j in range(30 + int(9 * sqrt(kappa)), 0, -1):
        ratio = kappa / (2 * j + kappa * ratio)
        total = ratio * (sin(j * x) / j + total)
    return x / (2 * pi) + total / pi


def complement(log_p: float) -> float:
    return log1p(-exp(log_p)) if log_p < -1e-16 else -inf


def away_from_zero(x: float) -> float:
    return x if abs(x) > 1e-300 else 1e-300


@routine
def log_gamma_tail(a: float, x: float, upper: float) -> float:
    """log P(a, x), the regularised incomplete gamma function, or log Q(a, x) if `upper`."""
    if not (0 < a < inf and x >= 0):
        return nan
    if x == 0 or x == inf:
        return 0.0 if (x == 0) == (upper != 0) else -inf
    front = a * log(x) - x - lgamma(a)
    if x < a + 1:  # 8.7.1
        term = total = 1 / a
        for k in range(1, MAX_TERMS):
            term *= x / (a + k)
            total += term
            if term < 1e-17 * total:
                break
        return complement(front + log(total)) if upper else front + log(total)
    b = x + 1 - a  # 8.9.2, by Lentz's method
    c, d = 1e300, 1 / b
    fraction = d
    for k in range(1, MAX_TERMS):
        b += 2
        d = 1 / away_from_zero(b - k * (k - a) * d)
        c = away_from_zero(b - k * (k - a) / c)
        fraction *= c * d
        if abs(c * d - 1) < 1e-15:
            break
    return front + log(fraction) if upper else complement(front + log(fraction))


@routine
def log_beta_tail(a: float, b: float, x: float) -> float:
    """log I_x(a, b), the regularised incomplete beta function."""
    if not (0 < a < inf and 0 < b < inf and 0 <= x <= 1):
        return nan
    if x == 0 or x == 1:
        return 0.0 if x == 1 else -inf
    front = a * log(x) + b * log1p(-x) + log_rising(max(a, b), min(a, b)) - lgamma(min(a, b))
    mirrored = x > (a + 1) / (a + b + 2)
    if mirrored:
        a, b, x = b, a, 1 - x
    c, d, fraction = 1e300, 1.0, 1.0  # 8.17.22, by Lentz's method
    for k in range(1, MAX_TERMS):
        m = k // 2
        top = m * (b - m) if k % 2 == 0 else -(a + m) * (a + b + m)
        term = top * x / ((a + k - 1) * (a + k))
        d = 1 / away_from_zero(1 + term * d)
        c = away_from_zero(1 + term / c)
        fraction *= c * d
        if k % 2 == 1 and abs(c * d - 1) < 1e-15:
            break
    value = front + log(fraction / a)
    return complement(value) if mirrored else value
