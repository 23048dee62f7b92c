"""Atoms, mixed measures and partial interventions give the right answer, or a refusal."""

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy.stats import norm

import ppl

CLAMPED = "Censored(Normal(0, 1), lower=0)"
FAINT = "\ny ~ Normal(sum(x), 1e4)\nobserve y = 0"  # a child that tells next to nothing
MAY_BE_REFUSED = {
    "a stretched atom": (f"x ~ Affine({CLAMPED}, 1, 2)" + FAINT, {"x": 1 + 2 * norm.pdf(0)}),
    "mixed atoms": (f"x ~ Mixture([0.5, 0.5], [{CLAMPED}, {CLAMPED}])" + FAINT, {"x": norm.pdf(0)}),
    "an observed atom has no Jacobian": (
        "m ~ Normal(0, 1)\nx ~ Affine(Censored(Normal(m, 1), lower=0), 0, exp(m))\nobserve x = 0",
        {"m": -(np.pi**-0.5)},
    ),
    "an atom against a density": (
        f"z ~ Bernoulli(0.5)\nx ~ {CLAMPED} if z else Normal(0, 1)\nobserve x = 0",
        {"z": 1},
    ),
    "a mass against a density": (
        "z ~ Bernoulli(0.5)\nx ~ Poisson(1) if z else Normal(0, 1)\nobserve x = 1",
        {"z": 1},
    ),
    "a simplex or a plane": (
        "z ~ Bernoulli(0.5)\nx ~ Dirichlet([1, 9]) if z else MvNormal([0, 0], eye(2))" + FAINT,
        {"z": 0.5},
    ),
    "an intervention on part of a vector": (
        "x ~ MvNormal([0, 0], [[1, 0.5], [0.5, 1]])\ndo x[1] = 2",
        {"x[2]": 0},
    ),
}


@pytest.mark.parametrize("name", MAY_BE_REFUSED)
def test_an_odd_combination_is_right_or_refused(name):
    text, wanted = MAY_BE_REFUSED[name]
    try:
        posterior = ppl.parse(text).infer(seed=1)
    except ppl.Error as error:
        assert error.span is not None
    else:
        assert_means(posterior, wanted)
