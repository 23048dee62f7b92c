"""Numbers as text, with as many digits as their uncertainty deserves; also counts and lists."""

from __future__ import annotations

import math
from collections.abc import Sequence

MAX_DIGITS = 16  # a double holds no more
SPREAD_DIGITS = 3  # a value is shown down to this digit of its spread
# Powers of ten past which scientific notation is easier to read than a run of zeros.
MAX_PLAIN_EXPONENT = 14
MIN_PLAIN_EXPONENT = -4
MAX_PLAIN_DECIMALS = 6
MAX_PLAIN_LAST_DIGIT = 4
ROUNDING = 1e-12  # a probability this near 1 is 1


def number(value: float, spread: float = math.nan) -> str:
    """The value down to the third digit of `spread`; without one, to six digits. NaN is blank."""
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return str(value)
    if not 0 < spread < math.inf:
        is_integer = value == round(value) and abs(value) < 10 ** (MAX_PLAIN_EXPONENT + 1)
        return str(int(value)) if is_integer else f"{value:.6g}"

    # The powers of ten of the first and the last digit to show.
    first = _exponent(max(abs(value), spread))
    last = max(_exponent(spread) - SPREAD_DIGITS + 1, first - MAX_DIGITS + 1)
    is_tiny = first < MIN_PLAIN_EXPONENT and -last > MAX_PLAIN_DECIMALS
    is_huge = first > MAX_PLAIN_EXPONENT or last > MAX_PLAIN_LAST_DIGIT
    if not (is_tiny or is_huge):
        return f"{value:z.{max(0, -last)}f}"
    decimals = _exponent(value) - last
    return f"{value:.{decimals}e}" if value and decimals >= 0 else "0"


def _exponent(value: float) -> int:
    """The power of ten of the first digit, after rounding to three."""
    return int(f"{value:.2e}".partition("e")[2])


def probability(value: float) -> str:
    """Three decimals, but never 0 or 1 for what is only near them."""
    if 0 < value < 0.001:
        return f"{value:.1e}"
    return ">0.999" if 0.9995 <= value < 1 - ROUNDING else f"{value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def abridged(names: Sequence[str], limit: int) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(names[:limit])
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown
