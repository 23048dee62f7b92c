"""Models that look conjugate and are not."""

import numpy as np
import pytest
from engine_helpers import assert_means
from known_answers import grid_mean
from scipy import stats
from scipy.stats import norm

import ppl

FALSE_CONJUGACY = {
    "a scaled probability": (
        "p ~ Beta(2, 2)\nk ~ Binomial(10, p / 2)\nobserve k = 4",
        {"p": grid_mean(lambda p: np.log(p**5 * (1 - p) * (1 - p / 2) ** 6), 0, 1)},
    ),
    "a rate with a background": (
        "r ~ Gamma(2, 1)\nk ~ Poisson(r + 3)\nobserve k = 4",
        {"r": grid_mean(lambda r: np.log(r * (r + 3) ** 4) - 2 * r, 0, 40)},
    ),
    "a gamma prior on an sd": (
        "s ~ Gamma(3, 1)\ny ~ Normal(0, s)\nobserve y = 2",
        {"s": grid_mean(lambda s: np.log(s) - s - 2 / s**2, 0, 40)},
    ),
    "a gamma prior on a scale": (
        "s ~ Gamma(3, 1)\ny ~ Gamma(2, scale=s)\nobserve y = 2",
        {"s": grid_mean(lambda s: -s - 2 / s, 0, 40)},
    ),
    "a rate that is also a shape": (
        "s ~ Gamma(3, 1)\ny ~ Gamma(s, s)\nobserve y = 2",
        {"s": grid_mean(lambda s: 2 * np.log(s) - s + stats.gamma.logpdf(2, s, 0, 1 / s), 0, 40)},
    ),
    "a censored child": (
        "m ~ Normal(0, 1)\ny ~ Censored(Normal(m, 1), upper=0)\nobserve y = 0",
        {"m": np.pi**-0.5},
    ),
    "a product of a mean with itself": (
        "b[1..2] ~ Normal(1, 1)\ndata i = 1, j = 1, y = 1\ny ~ Normal(b[i] * b[j], 1)",
        {"b[1]": grid_mean(lambda b: norm.logpdf(b, 1) + norm.logpdf(b * b, 1), -8, 8), "b[2]": 1},
    ),
    "a mean that picks its own branch": (
        "m ~ Normal(0, 1)\ny ~ Normal(m if m > 0 else 3 * m, 1)\nobserve y = -1",
        {"m": grid_mean(lambda m: norm.logpdf(m) + norm.logpdf(np.fmin(m, 3 * m), -1), -8, 8)},
    ),
    "merged categories": (
        "p ~ Dirichlet([1, 2, 3])\nk ~ Binomial(10, p[1] + p[2])\nobserve k = 9",
        {"p[1]": 0.25, "p[3]": 0.25},
    ),
    "part of a simplex as weights": (
        "p ~ Dirichlet([1, 2, 3])\nk ~ Categorical(weights=p[1..2])\nobserve k = 1",
        {"p[1]": 0.25, "p[3]": 0.5},
    ),
    "a censored parent": (
        "m ~ Censored(Normal(0, 1), lower=0)\ny ~ Normal(m, 1)\nobserve y = 1",
        {
            "m": grid_mean(
                lambda m: norm.logpdf(m) + norm.logpdf(m.clip(0), 1), -8, 8, lambda m: m.clip(0)
            )
        },
    ),
}


@pytest.mark.parametrize("name", FALSE_CONJUGACY)
def test_the_default_answer_is_right(name):
    text, wanted = FALSE_CONJUGACY[name]
    assert_means(ppl.parse(text).infer(seed=1), wanted)


@pytest.mark.parametrize("name", FALSE_CONJUGACY)
def test_gibbs_is_not_misled_by_a_conjugate_look(name):
    text, wanted = FALSE_CONJUGACY[name]
    assert_means(ppl.parse(text).infer(method="gibbs", seed=1), wanted)
