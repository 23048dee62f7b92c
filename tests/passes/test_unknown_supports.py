"""Models in which one variable's support depends on another."""

import numpy as np
import pytest
from engine_helpers import assert_means
from known_answers import grid_mean, summed_mean
from scipy import stats
from scipy.stats import norm

import ppl

SUPPORTS = {
    "the unseen end of an ordered vector": (
        "m ~ Normal(0, 1)\nx[1..3] ~ Ordered(Normal(m, 1))\nobserve x[1] = 0",
        {"m": grid_mean(lambda m: 2 * norm.logpdf(m) + 2 * norm.logcdf(m), -8, 8)},
    ),
    "a pareto minimum": (
        "m ~ Exponential(1)\ndata y = [2, 3]\ny ~ Pareto(2, m)",
        {"m": grid_mean(lambda m: 4 * np.log(m) - m, 0, 2)},
    ),
    "a window of unknown centre": (
        "m ~ Normal(0, 100)\ndata y = [49.001, 50.999]\ny ~ Uniform(m - 1, m + 1)",
        {"m": 50},
    ),
    "a shifted exponential": (
        "m ~ Normal(0, 1)\ny ~ Affine(Exponential(2), m, 1)\nobserve y = -1",
        {"m": stats.truncnorm(-np.inf, -3, 2).mean()},
    ),
    "nested uniforms": (
        "a ~ Uniform(0, 1)\nb ~ Uniform(0, a)\nc ~ Uniform(0, b)\nobserve c = 0.2",
        {"a": grid_mean(lambda a: np.log(np.log(a / 0.2) / a), 0.2, 1)},
    ),
    "serial numbers": (
        "n ~ Geometric(0.001)\ndata y = [300, 120, 40]\ny ~ DiscreteUniform(0, n)",
        {"n": summed_mean(lambda n: n * np.log(0.999) - 3 * np.log(n + 1), range(300, 30_000))},
    ),
    "a count that bounds a real": (
        "n ~ DiscreteUniform(1, 5)\nx ~ Uniform(0, n)\ny ~ Normal(x, 1)\nobserve y = 2",
        {"n": summed_mean(lambda n: np.log((norm.cdf(n - 2) - norm.cdf(-2)) / n), range(1, 6))},
    ),
}


@pytest.mark.parametrize("name", SUPPORTS)
def test_the_default_answer_is_right(name):
    text, wanted = SUPPORTS[name]
    assert_means(ppl.parse(text).infer(seed=1), wanted)
