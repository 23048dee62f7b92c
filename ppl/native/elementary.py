"""exp, log and their relatives, written out in arithmetic so that they run on whole vectors.

Each takes and returns the name of an LLVM value, and is good to a few units in the last place.
On a single lane, each calls the C library if that has it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ppl.ir.mean_excess import CENTRE, SERIES
from ppl.native.llvm_writer import Writer

MANTISSA_BITS = 52
EXPONENT_BIAS = 1023
MIN_NORMAL = 2.0**-1022
SUBNORMAL_SHIFT = 54  # this power of 2 makes every subnormal number normal

# log 2 in two parts; the first has 21 trailing zero bits, so its small multiples are exact.
LOG_2_HIGH = float.fromhex("0x1.62e42feep-1")
LOG_2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
ROUNDER = 1.5 * 2.0**MANTISSA_BITS  # adding it leaves the nearest integer in the low bits
ROUNDER_BITS = 0x4338000000000000
ROOT_HALF_BITS = 0x3FE6A09E667F3BCD  # of sqrt(1/2)

MIN_EXP_ARGUMENT = -750.0  # exp is 0 here and below
MAX_EXP_ARGUMENT = 710.0  # exp is infinite here and above

# Taylor series, each cut where its next term is lost to rounding.
EXP_SERIES = [1 / math.factorial(k) for k in range(2, 14)]  # (e^r - 1 - r) / r^2, in r
LOG_SERIES = [2 / k for k in range(3, 23, 2)]  # (2 atanh(s) - 2 s) / s^3, in s^2


def _horner(w: Writer, x: str, coefficients: Sequence[float]) -> str:
    value = w.double(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = w.add(w.mul(value, x), w.double(coefficient))
    return value


def _polynomial(w: Writer, x: str, coefficients: Sequence[float]) -> str:
    """Horner's rule on the even and the odd terms apart, which halves the chain of dependence."""
    square = w.mul(x, x)
    even = _horner(w, square, coefficients[::2])
    odd = _horner(w, square, coefficients[1::2])
    return w.add(w.mul(odd, x), even)


def _reduced(w: Writer, x: str) -> tuple[str, str]:
    """(n, e^r - 1) for x = n log 2 + r, with n an integer and |r| <= log(2) / 2."""
    lowest = w.double(MIN_EXP_ARGUMENT)
    highest = w.double(MAX_EXP_ARGUMENT)
    x = w.select(w.compare("olt", x, lowest), lowest, x)
    x = w.select(w.compare("ogt", x, highest), highest, x)

    shifted = w.add(w.mul(x, w.double(1 / math.log(2))), w.double(ROUNDER))
    n = w.sub(shifted, w.double(ROUNDER))
    r = w.sub(x, w.mul(n, w.double(LOG_2_HIGH)))
    r = w.sub(r, w.mul(n, w.double(LOG_2_LOW)))
    series = _polynomial(w, r, EXP_SERIES)
    n_as_integer = w.int_op("sub", w.to_bits(shifted), w.integer(ROUNDER_BITS))
    return n_as_integer, w.add(w.mul(w.mul(r, r), series), r)


def _power_of_2(w: Writer, n: str) -> str:
    biased = w.int_op("add", n, w.integer(EXPONENT_BIAS))
    return w.from_bits(w.int_op("shl", biased, w.integer(MANTISSA_BITS)))


def exp(w: Writer, x: str) -> str:
    """e^x = 2^n e^r. The power goes on in two halves, so as to reach subnormals and infinity."""
    if w.width == 1:
        return w.each_lane("exp", x)
    n, expm1_r = _reduced(w, x)
    value = w.add(expm1_r, w.double(1))
    half = w.int_op("ashr", n, w.integer(1))
    other_half = w.int_op("sub", n, half)
    value = w.mul(value, _power_of_2(w, half))
    return w.mul(value, _power_of_2(w, other_half))


def expm1(w: Writer, x: str) -> str:
    """The series itself where n = 0. Elsewhere, subtracting 1 cancels little."""
    if w.width == 1:
        return w.each_lane("expm1", x)
    n, expm1_r = _reduced(w, x)
    is_small = w.int_op("icmp eq", n, w.integer(0))
    return w.select(is_small, expm1_r, w.sub(exp(w, x), w.double(1)))


def _exponent_and_mantissa(w: Writer, x: str) -> tuple[str, str]:
    """(e, m) for a positive x = 2^e m, with sqrt(1/2) <= m < sqrt(2). Both are doubles."""
    is_subnormal = w.compare("olt", x, w.double(MIN_NORMAL))
    normal = w.select(is_subnormal, w.mul(x, w.double(2.0**SUBNORMAL_SHIFT)), x)
    bits = w.to_bits(normal)
    above_root_half = w.int_op("sub", bits, w.integer(ROOT_HALF_BITS))
    exponent = w.int_op("ashr", above_root_half, w.integer(MANTISSA_BITS))
    exponent_bits = w.int_op("shl", exponent, w.integer(MANTISSA_BITS))
    mantissa = w.from_bits(w.int_op("sub", bits, exponent_bits))

    shifted = w.from_bits(w.int_op("add", exponent, w.integer(ROUNDER_BITS)))
    shift = w.select(is_subnormal, w.double(ROUNDER + SUBNORMAL_SHIFT), w.double(ROUNDER))
    return w.sub(shifted, shift), mantissa


def log(w: Writer, x: str) -> str:
    """For x = 2^e (1 + f) and s = f / (2 + f): log x = e log 2 + 2 s + 2 s^3 / 3 + ...

    Since 2 s = f - s f, the series is f - s (f - 2 s^2 / 3 - ...), whose leading term is exact.
    """
    if w.width == 1:
        return w.each_lane("log", x)
    e, mantissa = _exponent_and_mantissa(w, x)
    f = w.sub(mantissa, w.double(1))
    s = w.div(f, w.add(f, w.double(2)))
    square = w.mul(s, s)
    series = w.mul(square, _polynomial(w, square, LOG_SERIES))
    low_part = w.mul(e, w.double(LOG_2_LOW))
    value = w.add(low_part, w.sub(f, w.mul(s, w.sub(f, series))))
    value = w.add(w.mul(e, w.double(LOG_2_HIGH)), value)

    if_positive = w.select(w.compare("olt", x, w.double(math.inf)), value, x)
    otherwise = w.select(w.compare("oeq", x, w.double(0)), w.double(-math.inf), w.double(math.nan))
    return w.select(w.compare("ogt", x, w.double(0)), if_positive, otherwise)


def log1p(w: Writer, x: str) -> str:
    """log u + (x - (u - 1)) / u for u = 1 + x: the second term restores what rounding u lost."""
    if w.width == 1:
        return w.each_lane("log1p", x)
    u = w.add(x, w.double(1))
    lost = w.div(w.sub(x, w.sub(u, w.double(1))), u)
    log_u = log(w, u)
    is_number = w.compare("ord", lost, lost)  # it is NaN where u is 0 or infinite
    return w.add(log_u, w.select(is_number, lost, w.double(0)))


def _exp_of_minus_abs(w: Writer, x: str) -> str:
    return exp(w, w.neg(w.intrinsic("fabs", x)))


def sigmoid(w: Writer, x: str) -> str:
    """e^min(x, 0) / (1 + e^-|x|), which cannot overflow."""
    small = _exp_of_minus_abs(w, x)
    numerator = w.select(w.compare("olt", x, w.double(0)), small, w.double(1))
    return w.div(numerator, w.add(small, w.double(1)))


def softplus(w: Writer, x: str) -> str:
    """log(1 + e^x) = max(x, 0) + log(1 + e^-|x|)"""
    positive_part = w.select(w.compare("ogt", x, w.double(0)), x, w.double(0))
    return w.add(positive_part, log1p(w, _exp_of_minus_abs(w, x)))


def tanh(w: Writer, x: str) -> str:
    """|tanh x| = |t / (t + 2)| for t = e^(-2 |x|) - 1."""
    t = expm1(w, w.mul(w.intrinsic("fabs", x), w.double(-2)))
    return w.intrinsic("copysign", w.div(t, w.add(t, w.double(2))), x)


def mean_excess(w: Writer, x: str) -> str:
    """As `ir.mean_excess` has it."""
    reciprocal = w.div(w.double(1), w.add(x, w.double(CENTRE)))
    t = w.sub(w.double(1), w.mul(reciprocal, w.double(2 * CENTRE)))
    return w.mul(_polynomial(w, t, SERIES), reciprocal)
