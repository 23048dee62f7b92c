"""How much room the other coordinates have, when one is held.

The marginal density of one coordinate is about the highest density given it, times the width of the
others there (Tierney & Kadane 1986). That width is det(H)^(-1/2), where H is their curvature.
"""

from __future__ import annotations

import math

import numpy as np


def log_width(precision: np.ndarray, held: int) -> float:
    """From minus the Hessian of all the coordinates. NaN if it gives no width, as at a kink."""
    others = np.arange(len(precision)) != held
    with np.errstate(all="ignore"):
        sign, log_determinant = np.linalg.slogdet(precision[others][:, others])
    return -log_determinant / 2 if sign > 0 and np.isfinite(log_determinant) else math.nan
