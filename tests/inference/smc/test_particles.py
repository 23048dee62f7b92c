"""Importance sampling and SMC, against closed forms and sums."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.errors import InferenceError, UsageError
from ppl.inference.smc.weights import Weights

BOTH = pytest.mark.parametrize("method", ["importance", "smc"])
COIN = "data k = 7\np ~ Beta(2, 3)\nk ~ Binomial(10, p)"


def fit(text, data=None, method="smc", **options):
    return ppl.parse(text).infer(data, method=method, **{"seed": 1, **options})


def assert_evidence(post, truth):
    assert post.converged, post.warnings
    assert post.log_evidence_error < 0.2
    assert abs(post.log_evidence - truth) < 7 * post.log_evidence_error + 0.01


def assert_mean(post, name, mean, sd):
    assert np.all(abs(post[name].mean((0, 1)) - mean) < 6 * sd / math.sqrt(post.effective_size))


def test_weights_give_their_mean_size_and_error():
    weights = Weights(np.array([0, math.log(3), -np.inf, 0]) + 1000)
    assert weights.log_mean == pytest.approx(1000 + math.log(5 / 4))
    assert weights.ess == pytest.approx(25 / 11)
    assert weights.error == pytest.approx(np.std([1, 3, 0, 1], ddof=1) / 2 / 1.25)
    assert np.bincount(weights.resample(10, np.random.default_rng(0))).tolist() == [2, 6, 0, 2]


@BOTH
def test_a_coin(method):
    post = fit(COIN, method=method)
    assert_evidence(post, stats.betabinom(10, 2, 3).logpmf(7))
    assert_mean(post, "p", 0.6, stats.beta(9, 6).std())


@BOTH
def test_results_depend_only_on_the_seed(method):
    one, other = (fit(COIN, method=method, draws=800, threads=n)["p"] for n in (1, 2))
    assert one.shape == (1, 800) and (one == other).all()
    assert (one != fit(COIN, method=method, draws=800, seed=2)["p"]).any()


@BOTH
def test_an_ordered_prior_with_unlike_elements_is_normalised(method):
    text = "data m = [1, 0]\nx[1..2] ~ Ordered(Normal(m, 1))\ncondition x[2] - x[1] > 1"
    gap = stats.norm(-1, math.sqrt(2))
    assert_evidence(fit(text, method=method), gap.logsf(1) - gap.logsf(0))


@BOTH
def test_an_unbounded_count(method):
    post = fit("data k = 4\np ~ Beta(2, 2)\nn ~ Poisson(6)\nk ~ Binomial(n, p)", method=method)
    n = np.arange(4, 80)
    joint = stats.poisson(6).pmf(n) * stats.betabinom(n, 2, 2).pmf(4)
    assert_evidence(post, math.log(joint.sum()))
    assert_mean(post, "n", joint @ n / joint.sum(), 2.2)


@BOTH
def test_refusals(method):
    with pytest.raises(UsageError, match="improper prior"):
        fit("data y = 1\nm ~ Flat()\ny ~ Normal(m, 1)", method=method)
    with pytest.raises(InferenceError, match="impossible"):
        fit("x ~ Normal(0, 1)\ncondition x * x > 400", method=method, draws=500)


def test_importance_fails_where_tempering_serves():
    text = "data y[N]\nm[1..N] ~ Normal(0, 5)\ny ~ Normal(m, 0.2)"
    y = np.linspace(-4, 4, 6)
    poor = fit(text, {"y": y}, "importance", draws=5000)
    assert not poor.converged and "smc" in poor.warnings[0] and poor.details["weights_ess"] < 100
    assert_evidence(fit(text, {"y": y}), stats.norm(0, math.hypot(5, 0.2)).logpdf(y).sum())


def test_a_mixture_in_one_labelling():
    text = """
data y[N]
mu[1..2] ~ Normal(0, 4)
for i in 1..N:
    z[i] ~ Categorical([0.5, 0.5])
    y[i] ~ Normal(mu[z[i]], 1)
"""
    y = np.array([-3.2, -2.5, -3.9, -2.8, 2.9, 3.4, 2.1, 3.8])
    logs = [
        stats.multivariate_normal(cov=np.eye(8) + 16 * np.equal.outer(z, z)).logpdf(y)
        for z in itertools.product((0, 1), repeat=8)
    ]
    post = fit(text, {"y": y})
    assert_evidence(post, special.logsumexp(logs) - 8 * math.log(2))
    assert_mean(post, "mu", np.array([y[:4].sum(), y[4:].sum()]) / (4 + 1 / 16), 0.5)


@pytest.mark.parametrize("second", [0.0, 0.4])
def test_a_chain_is_smoothed_to_its_first_step(second):
    text = f"""
data y[T]
x[1..2] ~ Normal(0, 1)
for t in 3..T: x[t] ~ Normal(0.5 * x[t-1] + {second} * x[t-2], 1)
y ~ Normal(x, 1)
"""
    size = 80
    whitening = np.eye(size) - 0.5 * np.eye(size, k=-1) - second * np.eye(size, k=-2)
    whitening[1, 0] = 0
    prior = np.linalg.inv(whitening.T @ whitening)
    y = np.random.default_rng(0).multivariate_normal(np.zeros(size), prior + np.eye(size))
    covariance = np.linalg.inv(whitening.T @ whitening + np.eye(size))
    post = fit(text, {"y": y})
    assert "particle filter" in post.plan[0].step
    assert_evidence(post, stats.multivariate_normal(cov=prior + np.eye(size)).logpdf(y))
    assert_mean(post, "x", covariance @ y, np.sqrt(covariance.diagonal()))
    assert post["x"].std((0, 1)) == pytest.approx(np.sqrt(covariance.diagonal()), rel=0.2)
    assert len(np.unique(post["x"][..., 2])) > 500


def test_too_few_particles_are_flagged():
    text = "data y[T]\nx[1] ~ Normal(0, 1)\nfor t in 2..T: x[t] ~ Normal(x[t-1], 1)\n"
    post = fit(text + "y ~ Normal(x, 0.01)", {"y": np.sin(np.arange(60))}, draws=200)
    assert not post.converged and "--draws" in post.warnings[0]


@BOTH
def test_a_mode_that_the_prior_seldom_visits_is_not_lost_in_silence(method):
    post = fit("x ~ Normal(0, 1)\nfactor log(1 + 1e9 * exp(-(x - 6)^2 / 0.02))", method=method)
    assert not post.converged and "lost a mode" in post.warnings[0]


def test_a_filter_that_loses_a_rare_state_late_in_a_long_chain_fails():
    text = """
data y[T]
z[1] ~ Bernoulli(1e-9)
for t in 2..T: z[t] ~ Bernoulli(0.9 if z[t-1] else 1e-9)
y ~ Normal(8 * z, 1)
"""
    y = np.zeros(300)
    y[280:283] = 8
    post = fit(text, {"y": y})
    assert "particle filter" in post.plan[0].step
    assert not post.converged and "z[28" in post.warnings[0]


def test_chains_that_stick_do_not_count_against_a_filter():
    text = """
data y[T]
x[1] ~ Normal(0, 2)
for t in 2..T: x[t] ~ Normal(x[t-1] / 2 + 25 * x[t-1] / (1 + x[t-1]^2) + 8 * cos(1.2 * t), 3)
y ~ Normal(x^2 / 20, 1)
"""
    rng, x = np.random.default_rng(0), [0.0]
    for t in range(2, 41):
        x.append(rng.normal(x[-1] / 2 + 25 * x[-1] / (1 + x[-1] ** 2) + 8 * math.cos(1.2 * t), 3))
    assert fit(text, {"y": rng.normal(np.square(x) / 20)}).converged


def test_importance_draws_on_while_k_is_high():
    """A third of the posterior lies where the prior has 1 part in 100,000. The first 10,000 draws
    mostly see only the foot of that peak, with weights that are all small."""
    text = "x ~ Uniform(0, 1)\nfactor log(1 + 1e-10 / (x + 1e-5)^3)\nnear = x < 0.001\nquery near"
    for seed in range(6):
        post = ppl.parse(text).infer(method="importance", seed=seed)
        row = post.to_dict()["variables"]["near"]
        assert not post.converged or abs(row["mean"] - 0.334) < 5 * row["mcse"]
