"""Numbers as text, with as many digits as their uncertainty deserves."""

from __future__ import annotations

import math

MAX_DIGITS = 16


def number(value: float, spread: float = math.nan) -> str:
    """The value down to the third digit of `spread`; without one, to six digits. NaN is blank."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    if not 0 < spread < math.inf:
        whole = value == round(value) and abs(value) < 1e15
        return str(int(value)) if whole else f"{value:.6g}"
    leading = _exponent(max(abs(value), spread))
    last = max(_exponent(spread) - 2, leading - MAX_DIGITS + 1)
    if (leading < -4 and last < -6) or last > 4 or leading >= 15:
        digits = _exponent(value) - last if value else -1
        return f"{value:.{digits}e}" if digits >= 0 else "0"
    return f"{value:z.{max(0, -last)}f}"


def _exponent(value: float) -> int:
    return int(f"{value:.2e}".partition("e")[2])


def probability(value: float) -> str:
    """Three decimals, but never 0 or 1 for what is only near them."""
    if 0 < value < 0.001:
        return f"{value:.1e}"
    return ">0.999" if 0.9995 <= value < 1 - 1e-12 else f"{value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
