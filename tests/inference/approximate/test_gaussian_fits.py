"""laplace and vi, against fits that are known."""

import math

import numpy as np
import pytest
from scipy import stats

import ppl

GAUSSIANS = pytest.mark.parametrize("method", ["laplace", "vi"])


def fit(method, text, data=None, **options):
    return ppl.parse(text).infer(data, method=method, **{"seed": 1, **options})


@GAUSSIANS
def test_a_gaussian_posterior_is_matched(method):
    post = fit(method, "data y = 3\na ~ Normal(0, 1)\nb ~ Normal(a, 1)\ny ~ Normal(b, 1)")
    assert post.converged and post.approximate and post.log_evidence is None
    assert post.details["elbo"] == pytest.approx(stats.norm(0, 3**0.5).logpdf(3), abs=1e-6)
    assert post.details["weights_ess"] == pytest.approx(post["a"].size)
    assert post["b"].mean() == pytest.approx(2, abs=6 * math.sqrt(2 / 3 / post["b"].size))


@pytest.mark.parametrize(("method", "shift"), [("laplace", 0), ("vi", -1 / 8)])
def test_each_finds_its_own_gaussian_for_a_gamma(method, shift):
    """For log Gamma(a, b) both have variance 1 / a; VI's mean lies 1 / 2a below the mode."""
    post = fit(method, "data k = 3\nr ~ Gamma(1, 1)\nk ~ Poisson(r)", draws=20_000)
    logs = np.log(post["r"])
    assert (logs.mean(), logs.std()) == pytest.approx((math.log(2) + shift, 0.5), abs=0.025)


@GAUSSIANS
def test_a_poor_fit_fails(method):
    text = "data y = 0\nx[1..12] ~ Cauchy(0, 1)\ny ~ Normal(sum(x), 1e6)"
    heavy = [fit(method, text, seed=seed) for seed in (1, 2, 3)]
    assert not any(post.converged for post in heavy)
    assert np.median([post.details["pareto_k"] for post in heavy]) > 0.7  # k varies by 0.15
    split = fit(method, "data y = 9\nx ~ Normal(0.1, 3)\ny ~ Normal(x * x, 0.3)")
    assert not split.converged and "other modes" in split.warnings[0]


@GAUSSIANS
@pytest.mark.parametrize("others", [1, 20])
def test_a_heavy_tail_fails_under_every_seed(method, others):
    text = f"data y = 0\nx ~ StudentT(2, 0, 1)\na[1..{others}] ~ Normal(0, 1)\n"
    text += "y ~ Normal(x + sum(a), 1e6)"
    assert not any(fit(method, text, seed=seed, draws=2000).converged for seed in range(12))


@GAUSSIANS
def test_a_tail_that_holds_little_passes_under_every_seed(method):
    text = "data y = 0\nx ~ StudentT(30, 0, 1)\ny ~ Normal(x, 1e6)"
    assert all(fit(method, text, seed=seed, draws=2000).converged for seed in range(12))


def test_impossible_draws_are_left_out_of_the_checks_and_the_mass():
    post = fit("laplace", "a ~ Normal(0, 1)\nb ~ Normal(0, 1)\ncondition a + b > -0.5")
    share = stats.norm.cdf(0.5 / math.sqrt(2))
    assert post.converged and "impossible states" in post.warnings[0]
    error = math.sqrt((1 - share) / post["a"].size)
    assert post.details["log_mass"] == pytest.approx(math.log(share), abs=5 * error)


def test_vi_does_not_pass_an_improper_posterior():
    post = fit("vi", "data y = 1\na ~ Flat()\ny ~ Bernoulli(sigmoid(a))")
    assert not post.converged and "still rising" in post.warnings[-1]


def test_vi_shrinks_until_most_draws_meet_a_narrow_condition():
    post = fit("vi", "a ~ Normal(0, 1)\nb ~ Normal(0, 1)\ncondition abs(a - b) < 0.001")
    assert post.details["possible_share"] > 0.4


def test_mean_field_vi_matches_independent_gaussians():
    text = "data y[N]\nx[1..N] ~ Normal(0, 1)\ny ~ Normal(x, 1)"
    y = np.linspace(-2, 2, 160)
    post = fit("vi", text, {"y": y}, off=["integrate", "conjugate"])
    assert post.converged
    assert post.details["elbo"] == pytest.approx(stats.norm(0, 2**0.5).logpdf(y).sum(), abs=0.01)
