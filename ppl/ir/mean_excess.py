"""e(x) = E[Z - x | Z > x] for a standard normal Z and x >= 0, in arithmetic that runs on vectors.

It gives the whole tail with no loss of digits, since Phi(-x) = phi(x) / (x + e(x)).
"""

from __future__ import annotations

from typing import Any

# (x + CENTRE) e(x) is smooth in t = (x - CENTRE) / (x + CENTRE), which runs from -1 to 1. This is
# the polynomial in t that meets it at Chebyshev's points, and is within 3e-15 of it between them.
CENTRE = 4.0
SERIES = (
    1.804857155915768, -1.1822045015192792, 0.40195670380644866,
    0.06751792792265662, -0.13822449149106505, 0.03370366766085787,
    0.031656527751079556, -0.020800454483315568, -0.004488592869381738,
    0.007961413170404778, -0.00037356575928000895, -0.002485806198287187,
    0.0005947679786218075, 0.0006655572509822367, -0.0002890349979157957,
    -0.0001505119796174784, 0.0001043747773562374, 2.5961055667509984e-05,
    -3.10058340101023e-05, -1.9553370535132873e-06, 7.464075733573773e-06,
    -6.640976331250119e-07, -1.3026750419347125e-06, 2.840160156567987e-07,
    1.2092741813969258e-07, -3.906712967328505e-08,
)  # fmt: skip


def mean_excess(x: Any) -> Any:
    reciprocal = 1 / (x + CENTRE)
    t = 1 - 2 * CENTRE * reciprocal
    value = 0.0
    for coefficient in reversed(SERIES):
        value = value * t + coefficient
    return value * reciprocal
