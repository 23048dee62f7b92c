"""Special functions in logs, so that far tails keep their precision. Formulas: DLMF, by number."""

from __future__ import annotations

from math import (
    asin,
    cosh,
    erf,
    erfc,
    exp,
    expm1,
    floor,
    inf,
    lgamma,
    log,
    log1p,
    nan,
    pi,
    sin,
    sinh,
    sqrt,
    tan,
)

from ppl.routines.abi import routine
from ppl.routines.log_probabilities import log_add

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
ASYMPTOTIC_POISSON = 1e3
ASYMPTOTIC_GAMMA_TAIL = 1e7

SMALL_SHAPE = 1e-3  # below this a lower tail is nearly 1, and its log needs a series of its own
SHORT_RISE = 1e-5  # relative; below this two lgammas lose more than the midpoint rule does
NEAR_THE_MEAN = 1e-4  # relative; nearer than this, t - log(1 + t) is taken from its series

MAX_RISING_FACTORS = 12  # a product of so many is quicker than two calls of lgamma,
MAX_RISING_FACTOR = 1e20  # and below this the product cannot overflow
MAX_FRACTIONAL = 1e15  # about where doubles have no fractional part left

# Of the tanh-sinh rule, which with these is exact to rounding for half a bell curve.
QUADRATURE_STEP = 1 / 14
QUADRATURE_NODES = 44  # on each side
NEGLIGIBLE_FALL = 40  # in a log density; what lies beyond it does not change an integral

# Of the rule for the skew normal's CDF, which with these is exact to 1e-13.
OWEN_STEP = 0.125
OWEN_NODES_BELOW = 29
OWEN_NODES_ABOVE = 320  # at most; so many are needed only at z = 0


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
    if a >= ASYMPTOTIC_RISING:
        return (a + n - 0.5) * log1p(n / a) + n * (log(a) - 1) - n / (a + n) / (12 * a)
    if a > 0 and 0 < n < SHORT_RISE * (a + 1):  # the integral of digamma, a step from its pole
        return n * digamma(a + 1 + n / 2) - log1p(n / a)
    return lgamma(a + n) - lgamma(a)


def deviance(k: float, mean: float) -> float:
    """k log(k / mean) + mean - k, for positive k and mean."""
    t = (mean - k) / k
    if abs(t) < NEAR_THE_MEAN:
        return k * t * t * (1 / 2 - t * (1 / 3 - t * (1 / 4 - t / 5)))
    return mean - k - k * (log1p(t) if t > -0.5 else log(mean) - log(k))


@routine
def log_poisson(k: float, mean: float) -> float:
    """k log(mean) - mean - lgamma(k + 1), for any real k >= 0.

    For large k the three terms cancel, so Stirling's series (5.11.1) is subtracted by hand.
    """
    if not (0 <= k < inf and mean >= 0):
        return nan
    if k == 0:
        return -mean
    if mean == 0 or mean == inf:
        return -inf
    if k < ASYMPTOTIC_POISSON:
        return k * log(mean) - mean - lgamma(k + 1)
    return -deviance(k, mean) - 0.5 * log(2 * pi * k) - (1 - 1 / (30 * k * k)) / (12 * k)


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


def log_falling_arc(near: float, width: float, kappa: float) -> float:
    """The log of the integral of exp(kappa (cos x - 1)) from `near` to near + width, in [0, pi].

    It is by the tanh-sinh rule (Takahasi and Mori 1974), relative to the value at `near`.
    """
    height = 2 * sin(near / 2) ** 2  # 1 - cos(near)
    if kappa * (2 - height) > NEGLIGIBLE_FALL:
        far = 2 * asin(sqrt((height + NEGLIGIBLE_FALL / kappa) / 2))
        width = min(width, max(far - near, LENTZ_FLOOR))
    total = 0.0
    for k in range(-QUADRATURE_NODES, QUADRATURE_NODES + 1):
        t = k * QUADRATURE_STEP
        share = 1 / (1 + exp(-pi * sinh(t)))
        half = width * share / 2
        total += cosh(t) * share * (1 - share) * exp(-2 * kappa * sin(near + half) * sin(half))
    return log(pi * QUADRATURE_STEP * total) + log(width) - kappa * height


@routine
def log_von_mises_arc(start: float, stop: float, kappa: float) -> float:
    """The log of the mass between two angles, at most a turn apart, under VonMises(0, kappa)."""
    if not (0 <= kappa < inf and abs(start) + abs(stop) < MAX_FRACTIONAL):
        return nan
    total = -inf
    first = floor(start / pi)
    for k in range(first, first + 3):  # the density is monotone on each half turn
        left, right = max(start, k * pi), min(stop, (k + 1) * pi)
        if left < right:
            near = left - k * pi if k % 2 == 0 else (k + 1) * pi - right
            part = log_falling_arc(near, right - left, kappa)
            total = log_add(total, part)
    return min(total - log_bessel(0.0, kappa) - log(2 * pi), 0.0)


def complement(log_p: float) -> float:
    """log(1 - p)"""
    if log_p >= 0:
        return -inf
    return log1p(-exp(log_p)) if log_p < -1 else log(-expm1(log_p))


def log_owen_tail(h: float, a: float) -> float:
    """The log of the integral of exp(-h^2 (1 + t^2) / 2) / (pi (1 + t^2)) over t > a >= 0.

    It is by trapezoids in u, for t = a + width exp(u - exp(-u)), relative to the value at a.
    """
    width = 1 / (h * h * a + h + 1 / (1 + a))  # over which the integrand begins to fall
    if not width > 0:
        return -inf
    total = 0.0
    for k in range(-OWEN_NODES_BELOW, OWEN_NODES_ABOVE):
        squeeze = exp(-k * OWEN_STEP)
        step = exp(-squeeze) / squeeze
        rise = width * step * (2 * a + width * step)  # t^2 - a^2
        term = step * (1 + squeeze) * exp(-h * h * rise / 2) / (1 + rise / (1 + a * a))
        total += term
        if term < SERIES_TOLERANCE * total:
            break
    return log(OWEN_STEP * total / pi) + log(width) - log1p(a * a) - h * h * (1 + a * a) / 2


def log_left_of_skewed(h: float, a: float) -> float:
    """log F(-h; a), for h >= 0. F(-h; a) + F(-h; -a) = 2 Phi(-h), mostly from the negative skew."""
    thin = log_owen_tail(h, abs(a))
    if a >= 0 or h == inf:
        return thin
    both = log(2.0) + log_ndtr(-h)
    return both + complement(min(thin - both, -log(2.0)))


@routine
def log_skew_ndtr(z: float, a: float) -> float:
    """log F(z; a), for the CDF F of the density 2 phi(z) Phi(a z)."""
    if not (abs(z) <= inf and abs(a) < inf):
        return nan
    if z <= 0:
        return log_left_of_skewed(-z, a)
    above = log_left_of_skewed(z, -a)
    if above < -log(2.0):
        return complement(above)
    return log(erf(z / sqrt(2.0)) + exp(log_left_of_skewed(z, a)))  # between -z and z, a cancels


def away_from_zero(x: float) -> float:
    return x if abs(x) > LENTZ_FLOOR else LENTZ_FLOOR


def gamma_deviate(a: float, x: float) -> float:
    """The z at which Phi(z) = P(a, x), for large a. It is Barndorff-Nielsen's r*."""
    root = sqrt(2 * deviance(a, x))
    r = root if x > a else -root
    if abs(x - a) < NEAR_THE_MEAN * a:
        return r + 1 / (3 * sqrt(a))
    return r + log((x - a) / sqrt(a) / r) / r


def small_shape_series(a: float, x: float, bx: float) -> float:
    """log(1 + a sum_k (x - bx) (2x - bx) ... (kx - bx) / (k! (a + k)))

    It is the series of 8.17.7; and at x = 0, that of 8.7.1 in bx.
    """
    term = 1.0
    total = 0.0
    for k in range(1, MAX_TERMS):
        term *= x - bx / k
        total += term / (a + k)
        if abs(term) <= SERIES_TOLERANCE * abs(total):
            break
    return log1p(a * total)


@routine
def log_gamma_tail(a: float, x: float, upper: float) -> float:
    """log P(a, x), the regularised incomplete gamma function, or log Q(a, x) if `upper`."""
    if not (0 < a < inf and x >= 0):
        return nan
    if x == 0:
        return 0.0 if upper else -inf
    if x == inf:
        return -inf if upper else 0.0
    if a > ASYMPTOTIC_GAMMA_TAIL:
        return log_ndtr(-gamma_deviate(a, x) if upper else gamma_deviate(a, x))
    if a < SMALL_SHAPE and x < a + 1:
        lower = a * log(x) - log_rising(1.0, a) + small_shape_series(a, 0.0, x)
        return complement(lower) if upper else lower
    log_prefactor = log_poisson(a, x) + log(a)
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


def log_sigmoid(x: float) -> float:
    return min(x, 0.0) - log1p(exp(-abs(x)))


def log_beta_prefactor(a: float, b: float, log_x: float, log_y: float) -> float:
    """log(x^a y^b / B(a, b)), for x + y = 1."""
    n = a + b
    x, y = exp(log_x), exp(log_y)
    if min(a, b) < ASYMPTOTIC_POISSON or x == 0 or y == 0:
        return a * log_x + b * log_y + log_rising(max(a, b), min(a, b)) - lgamma(min(a, b))
    return log_poisson(a, n * x) + log_poisson(b, n * y) - log_poisson(n, n) + log(a / n * b)


def beta_fraction(a: float, b: float, x: float, y: float) -> float:
    """x^a y^b / (B(a, b) I_x(a, b)), by Lentz's method.

    It is the even part of 8.17.22, written in y = 1 - x so that nothing cancels near x = 1.
    """
    excess = a * y - b * x + 1
    fraction = c = away_from_zero(a / (a + 1) * excess)
    d = 0.0
    for m in range(1, MAX_TERMS):
        before = a + (2 * m - 1)
        shared = m * (b - m) * x / before
        numerator = (a + (m - 1)) / before * (a + b + (m - 1)) * x * shared
        denominator = m + shared + (a + m) / (before + 2) * (excess + m * (1 + y))
        d = 1 / away_from_zero(denominator + numerator * d)
        c = away_from_zero(denominator + numerator / c)
        fraction *= c * d
        if abs(c * d - 1) < FRACTION_TOLERANCE:
            break
    return fraction


@routine
def log_beta_tail(a: float, b: float, log_odds: float) -> float:
    """log I_x(a, b), the regularised incomplete beta function.

    x is given by its log odds, which keep the digits of both x and 1 - x.
    """
    if not (0 < a < inf and 0 < b < inf and abs(log_odds) <= inf):
        return nan
    if abs(log_odds) == inf:
        return 0.0 if log_odds > 0 else -inf
    mirrored = log_odds > log((a + 1) / (b + 1))  # both expansions converge quickly only below it
    if mirrored:
        a, b, log_odds = b, a, -log_odds
    log_x, log_y = log_sigmoid(log_odds), log_sigmoid(-log_odds)
    x = exp(log_x)
    if a < SMALL_SHAPE:
        value = a * log_x + log_rising(b, a) - log_rising(1.0, a) + small_shape_series(a, x, b * x)
    else:
        value = log_beta_prefactor(a, b, log_x, log_y) - log(beta_fraction(a, b, x, exp(log_y)))
    return complement(value) if mirrored else value
