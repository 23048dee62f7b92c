"""Small posteriors with several modes. An answer that misses one never passes."""

import functools

import numpy as np
import pytest
from engine_helpers import assert_means
from known_answers import grid_mean, summed_mean
from scipy import special, stats
from scipy.stats import norm

import ppl


def two_roots(x):
    return norm.logpdf(x, 1, 3) + norm.logpdf(9, x * x, 0.1)


MODES = {
    "two roots of unequal weight": (
        "x ~ Normal(1, 3)\ny ~ Normal(x * x, 0.1)\nobserve y = 9",
        {"x": grid_mean(two_roots, -4, 4)},
    ),
    "a narrow and a wide mode": (
        "x ~ Mixture([0.5, 0.5], [Normal(-20, 0.01), Normal(20, 3)])\n"
        "y ~ Normal(x, 1e4)\nobserve y = 0",
        {"x": 0},
    ),
    "two outliers": (
        "x ~ Normal(0, 100)\ndata y = [-50, 60]\ny ~ StudentT(5, x, 0.1)",
        {
            "x": grid_mean(
                lambda x: (
                    norm.logpdf(x, 0, 100) + stats.t.logpdf([x + 50, x - 60], 5, 0, 0.1).sum(0)
                ),
                -100,
                100,
            )
        },
    ),
    "aliases of a phase": (
        "x ~ Normal(1, 4)\ny ~ Normal(sin(x), 0.02)\nobserve y = 0.5\nv = x * x",
        {
            "v": grid_mean(
                lambda x: norm.logpdf(x, 1, 4) + norm.logpdf(np.sin(x), 0.5, 0.02),
                -25,
                25,
                np.square,
            )
        },
    ),
    "five independent signs": (
        "x[1..5] ~ Normal(1, 3)\ny ~ Normal(x * x, 0.1)\nobserve y = 9 * ones(5)",
        {f"x[{k}]": grid_mean(two_roots, -4, 4) for k in range(1, 6)},
    ),
    "two distant windows": (
        "x ~ Normal(0, 10)\ncondition 5 < x < 5.1 or -20.5 < x < -20",
        {"x": grid_mean(lambda x: norm.logpdf(x, 0, 10) - 1e9 * ((x > -20) & (x < 5)), -20.5, 5.1)},
    ),
    "mirror images that are not labels": (
        "z ~ Bernoulli(0.5)\nx ~ Beta(20, 300) if z else Beta(300, 20)\n"
        "y ~ Cauchy(x, 100)\nobserve y = 0.5",
        {"z": 0.5},
    ),
    "two distant counts": (
        "k ~ Poisson(400)\ny ~ Normal(abs(k - 400), 0.5)\nobserve y = 50",
        {
            "k": summed_mean(
                lambda k: stats.poisson.logpmf(k, 400) + norm.logpdf(abs(k - 400), 50, 0.5),
                range(800),
            )
        },
    ),
    "both far tails": (
        "x ~ Normal(0.05, 1)\ncondition abs(x) > 8\nup = x > 0",
        {"up": special.expit(norm.logsf(7.95) - norm.logsf(8.05))},
    ),
}


@pytest.mark.parametrize("name", MODES)
def test_the_default_answer_is_right(name):
    text, wanted = MODES[name]
    assert_means(ppl.parse(text).infer(seed=1), wanted)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("name", MODES)
def test_a_missed_mode_never_passes(name, seed):
    text, wanted = MODES[name]
    posterior = ppl.parse(text).infer(seed=seed, draws=2000)
    if posterior.converged:
        assert_means(posterior, wanted)
    else:
        assert posterior.warnings


ANGLES = np.array([-0.21, 0.44, -0.32, 1.17])


@functools.cache
def mass_beyond_the_step():
    k, x = np.meshgrid(np.geomspace(1e-3, 15, 400), np.linspace(-40, 60, 5001), sparse=True)
    centre = -0.8 * x - 0.35 * np.floor((x - 0.08) / 1.5)
    logs = np.log(k) - k + norm.logpdf(x, k, k) - len(ANGLES) * np.log(special.i0(k))
    return special.softmax(logs + k * sum(np.cos(v - centre) for v in ANGLES))[x[:, 0] > 3].sum()


@pytest.mark.parametrize("seed", range(4))
def test_a_region_beyond_a_step_is_weighed_or_reported(seed):
    model = ppl.parse(
        "data y[N]\nk ~ Exponential(1)\nx ~ Normal(k, k)\n"
        "y ~ VonMises(-0.8 * x - 0.35 * floor((x - 0.08) / 1.5), k)"
    )
    posterior = model.infer({"y": ANGLES}, seed=seed)
    far = mass_beyond_the_step()
    assert far > 0.05
    assert not posterior.converged or posterior.prob("x > 3") == pytest.approx(far, abs=0.04)
