"""Special functions against SciPy, and the variates that NumPy must export."""

import ctypes

import numpy as np
import pytest
from engine_helpers import assert_close
from scipy import integrate, stats
from scipy import special as reference

from ppl.native.library import native
from ppl.routines import abi, special

WIDE = [1e-3, 0.4, 1, 7.5, 24.9, 25.1, 300, 1e4]
SHARES = [0, 1e-300, 1e-12, 0.01, 0.3, 0.5, 0.9, 1 - 1e-12, 1]


def log_skew_cdf(z, a):
    """By quadrature of the density, relative to its highest value below z."""

    def log_density(t):
        return reference.log_ndtr(a * t) - t * t / 2 + np.log(2 / np.pi) / 2

    t = z - np.geomspace(1e-12, 60, 100)
    top = log_density(t).max()
    points = [*t[1::5], *(p for p in (-0.1, -0.01, 0, 0.01, 0.1) if t[-1] < p < z)]
    area, _ = integrate.quad(lambda t: np.exp(log_density(t) - top), t[-1], z, points=points)
    return top + np.log(area)


SPECIAL = {
    "log_ndtr": (reference.log_ndtr, [-np.inf, -1e150, -1e3, -30.1, -29.9, -1, 0, 5, 30, np.inf]),
    "log_skew_ndtr": (
        np.vectorize(log_skew_cdf),
        [-60, -7.5, -0.4, -1e-3, 0, 1e-3, 0.4, 7.5],
        [-300, -7.5, -0.4, 0, 1e-3, 1, 25],
    ),
    "ndtri": (reference.ndtri, [*SHARES, -1, 2, np.nan]),
    "log_rising": (
        lambda a, n: np.array([np.log(x + np.arange(k)).sum() for x, k in zip(a, n)]),
        [*WIDE, 1e9, 1e25],
        [0, 1, 12, 13, 500],
    ),
    "digamma": (reference.digamma, [*WIDE, 1e-200, 1e200, -0.3, -7.5]),
    "log_bessel": (lambda order, x: np.log(reference.ive(order, x)), [0, 1], [0, *WIDE]),
    "log_von_mises_arc": (
        lambda a, b, k: np.log(stats.vonmises.cdf(b, k) - stats.vonmises.cdf(a, k)),
        [-3, -1, -0.1],
        [0, 0.2, 3.2],
        WIDE[:6],
    ),
    "log_gamma_tail": (
        lambda a, x, upper: np.log(
            np.where(upper, reference.gammaincc(a, x), reference.gammainc(a, x))
        ),
        WIDE,
        [0, *WIDE, np.inf],
        [0, 1],
    ),
    "log_beta_tail": (
        lambda a, b, t: np.log(
            np.where(
                t < 0,
                reference.betainc(a, b, reference.expit(t)),
                reference.betaincc(b, a, reference.expit(-t)),
            )
        ),
        WIDE,
        WIDE,
        [*reference.logit(SHARES), 100],
    ),
    "log_poisson": (
        lambda k, mean: reference.xlogy(k, mean) - mean - reference.gammaln(k + 1),
        [0, *WIDE],
        [0, *WIDE],
    ),
}


@pytest.mark.parametrize("route", ["python", "native"])
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions(name, route):
    formula, *axes = SPECIAL[name]
    columns = [grid.ravel().astype(float) for grid in np.meshgrid(*axes)]
    function = getattr(special, name) if route == "python" else native(getattr(special, name))
    found = np.array([function(*row) for row in zip(*(column.tolist() for column in columns))])
    with np.errstate(all="ignore"):
        wanted = formula(*columns)
    beyond = (wanted < -600) & name.endswith("_tail")  # where SciPy underflows
    assert (found[beyond] < -590).all()
    assert_close(found[~beyond], wanted[~beyond], 1e-9, 1e-10)


def test_no_special_function_is_left_out():
    assert {name for name, f in vars(special).items() if hasattr(f, "exported")} == set(SPECIAL)


def test_numpy_exports_the_variates():
    library = ctypes.CDLL(np.random._generator.__file__)
    names = [name for name in vars(abi) if name.startswith("random_")]
    assert names and all(hasattr(library, name) for name in names)
