"""exp, log and their relatives, written out in arithmetic so that they run on whole vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ppl.native.llvm_writer import Writer

# log 2 in two parts; the first has 21 trailing zero bits, so its small multiples are exact.
LOG_2_HIGH = float.fromhex("0x1.62e42feep-1")
LOG_2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
ROUNDER_BITS = 0x4338000000000000
ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


def _polynomial(w: Writer, x: str, coefficients: Sequence[float]) -> str:
    """Horner's rule on the even and the odd terms apart, which halves the chain of dependence."""
    square, halves = w.mul(x, x), []
    for part in (coefficients[::2], coefficients[1::2]):
        value = w.number(part[-1])
        for coefficient in part[-2::-1]:
            value = w.add(w.mul(value, square), w.number(coefficient))
        halves.append(value)
    return w.add(w.mul(halves[1], x), halves[0])


def _reduced(w: Writer, x: str) -> tuple[str, str]:
    """(n, e^r - 1) for x = n log 2 + r, with |r| <= log(2) / 2."""
    for how, limit in (("olt", -750.0), ("ogt", 710.0)):
        x = w.select(w.compare(how, x, w.number(limit)), w.number(limit), x)
    shifted = w.add(w.mul(x, w.number(1 / math.log(2))), w.number(ROUNDER))
    n = w.sub(shifted, w.number(ROUNDER))
    r = w.sub(w.sub(x, w.mul(n, w.number(LOG_2_HIGH))), w.mul(n, w.number(LOG_2_LOW)))
    series = _polynomial(w, r, [1 / math.factorial(k) for k in range(2, 14)])
    count = w.integer("sub", w.cast("bitcast", shifted, "double", "i64"), w.whole(ROUNDER_BITS))
    return count, w.add(w.mul(w.mul(r, r), series), r)


def exp(w: Writer, x: str) -> str:
    if w.width == 1:
        return w.each_lane("exp", x)
    n, rest = _reduced(w, x)
    value, half = w.add(rest, w.number(1)), w.integer("ashr", n, w.whole(1))
    for part in (half, w.integer("sub", n, half)):  # in two steps, to reach subnormals and infinity
        bits = w.integer("shl", w.integer("add", part, w.whole(1023)), w.whole(52))
        value = w.mul(value, w.cast("bitcast", bits, "i64", "double"))
    return value


def expm1(w: Writer, x: str) -> str:
    if w.width == 1:
        return w.each_lane("expm1", x)
    n, rest = _reduced(w, x)
    return w.select(w.integer("icmp eq", n, w.whole(0)), rest, w.sub(exp(w, x), w.number(1)))


def log(w: Writer, x: str) -> str:
    """For x = 2^e (1 + f) and s = f / (2 + f): log x = e log 2 + 2 s + 2 s^3 / 3 + ..."""
    if w.width == 1:
        return w.each_lane("log", x)
    subnormal = w.compare("olt", x, w.number(2.0**-1022))
    bits = w.cast("bitcast", w.select(subnormal, w.mul(x, w.number(2.0**54)), x), "double", "i64")
    count = w.integer("ashr", w.integer("sub", bits, w.whole(ROOT_HALF_BITS)), w.whole(52))
    mantissa = w.cast(
        "bitcast", w.integer("sub", bits, w.integer("shl", count, w.whole(52))), "i64", "double"
    )
    e = w.cast("bitcast", w.integer("add", count, w.whole(ROUNDER_BITS)), "i64", "double")
    e = w.sub(e, w.select(subnormal, w.number(ROUNDER + 54), w.number(ROUNDER)))
    f = w.sub(mantissa, w.number(1))
    s = w.div(f, w.add(f, w.number(2)))
    square = w.mul(s, s)
    series = w.mul(square, _polynomial(w, square, [2 / k for k in range(3, 23, 2)]))
    value = w.add(w.mul(e, w.number(LOG_2_LOW)), w.sub(f, w.mul(s, w.sub(f, series))))
    value = w.add(w.mul(e, w.number(LOG_2_HIGH)), value)
    value = w.select(w.compare("olt", x, w.number(math.inf)), value, x)
    edge = w.select(w.compare("oeq", x, w.number(0)), w.number(-math.inf), w.number(math.nan))
    return w.select(w.compare("ogt", x, w.number(0)), value, edge)


def log1p(w: Writer, x: str) -> str:
    """log u + (x - (u - 1)) / u for u = 1 + x: the second term restores what rounding u lost."""
    if w.width == 1:
        return w.each_lane("log1p", x)
    u = w.add(x, w.number(1))
    lost = w.div(w.sub(x, w.sub(u, w.number(1))), u)
    return w.add(log(w, u), w.select(w.compare("ord", lost, lost), lost, w.number(0)))


def _exp_of_minus_abs(w: Writer, x: str) -> str:
    return exp(w, w.neg(w.intrinsic("fabs", x)))


def sigmoid(w: Writer, x: str) -> str:
    small = _exp_of_minus_abs(w, x)
    top = w.select(w.compare("olt", x, w.number(0)), small, w.number(1))
    return w.div(top, w.add(small, w.number(1)))


def softplus(w: Writer, x: str) -> str:
    positive = w.select(w.compare("ogt", x, w.number(0)), x, w.number(0))
    return w.add(positive, log1p(w, _exp_of_minus_abs(w, x)))


def tanh(w: Writer, x: str) -> str:
    t = expm1(w, w.mul(w.intrinsic("fabs", x), w.number(-2)))
    return w.intrinsic("copysign", w.div(t, w.add(t, w.number(2))), x)
