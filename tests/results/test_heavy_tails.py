"""A mean or an sd that does not exist is left out, and the rest of the answer stands."""

import math

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.results.heavy_tails import TailWeight, estimable_moments, judge_tails
from ppl.workflow.prior_tails import confined_elements

LEVELS = (np.arange(4000) + 0.5) / 4000


def infer(text, **options):
    return ppl.parse(text.replace("; ", "\n")).infer(seed=1, **options)


@pytest.mark.parametrize(
    ("law", "has_moments"),
    [
        (stats.cauchy(1e6), False),
        (stats.halfcauchy(scale=1e-9), False),
        (stats.invgamma(0.5), False),
        (stats.t(1.5), True),
        (stats.t(3), True),
        (stats.lognorm(1), True),
        (stats.gamma(0.01), True),
        (stats.bernoulli(0.002), True),
    ],
)
def test_which_moments_a_law_s_quantiles_give(law, has_moments):
    mean, sd = estimable_moments(law.ppf(LEVELS)[None])
    assert np.isfinite(mean[0]) == np.isfinite(sd[0]) == has_moments


def test_a_power_of_a_scale_with_few_data_keeps_only_its_quantiles():
    post = infer("data y = [1, -2]; s ~ HalfCauchy(1); y ~ Normal(0, s); v = s^4; w = log(s)")
    v, w = (post.summary()[name] for name in "vw")
    assert post.converged and any("`v` is too heavy for a mean" in t for t in post.warnings)
    assert v["mean"] is v["sd"] is v["mcse"] is None
    assert v["q50"] == pytest.approx(math.exp(4 * w["q50"]), rel=1e-3)
    assert None not in w.values() and math.isnan(post.mean("s^5"))
    assert "nan" not in str(post)


def test_a_ratio_has_a_mean_only_if_its_denominator_keeps_clear_of_zero(tmp_path):
    post = infer("a ~ Normal(1, 1); b ~ Normal(0, 1); near = a / b; far = a / (b + 10)")
    for result in (post, ppl.load_posterior(post.save(tmp_path / "fit.nc"))):
        assert math.isnan(result.mean("near"))
        assert result.mean("far") == pytest.approx(0.101, abs=0.008)
        assert len(result.warnings) == 1 and "`near`" in str(result)


def test_a_bounded_variable_always_has_its_moments():
    post = infer("p ~ Beta(0.002, 1)", method="rejection")
    assert not post.warnings and post.sd("p") > 0


def test_a_doubtful_sd_is_kept_with_a_caution():
    post = infer("x ~ StudentT(1.5, 0, 1)", method="rejection", draws=10_000)
    assert post.sd("x") > 0 and "`x` is too heavy to trust its sd" in post.warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        "p ~ Beta(1, 1); k ~ Binomial(10, p); observe k = 10; o = p / (1 - p)",
        "p ~ Beta(10.5, 0.5); o = sqrt(p / (1 - p))",
        "p ~ Beta(0.5, 0.5); o = 1 / (1 - p)",
        "p ~ Gamma(0.3, 1); o = 1 / sqrt(p)",
    ],
)
def test_a_range_that_only_rounding_makes_finite_is_no_bound(text):
    post = infer(text)
    assert math.isnan(post.mean("o")) and math.isfinite(post.mean("p"))
    assert any("`o` is too heavy for a mean" in warning for warning in post.warnings)


def horseshoe_weight(rng, shape, scale=0.01):
    """Its posterior given a datum of 0 with unit variance, by rejection."""
    prior = rng.normal(0, scale * abs(rng.standard_cauchy(2 * math.prod(shape))))
    accepted = prior[rng.random(len(prior)) < np.exp(-(prior**2) / 2)]
    return accepted[: math.prod(shape)].reshape(shape)


# Each has every moment, and 4,000 draws give its mean to about 5%.
STEEP_BUT_LIGHT = {
    "power of a Gaussian": lambda rng, shape: rng.normal(size=shape) ** 4,
    "square of a skewed variable": lambda rng, shape: rng.exponential(size=shape) ** 2,
    "lognormal": lambda rng, shape: rng.lognormal(0, 1.5, shape),
    "small-shape gamma": lambda rng, shape: rng.gamma(0.1, size=shape),
    "rare slab": lambda rng, shape: rng.normal(0, np.where(rng.random(shape) < 0.02, 1, 0.03)),
    "horseshoe weight": horseshoe_weight,
}


@pytest.mark.parametrize("law", STEEP_BUT_LIGHT)
def test_a_mean_that_the_draws_estimate_well_is_kept(law):
    draws = STEEP_BUT_LIGHT[law](np.random.default_rng(1), (200, 4000))
    assert np.isfinite(estimable_moments(draws)[0]).all()


def test_enough_draws_give_a_long_tailed_lognormal_its_mean():
    draws = np.random.default_rng(1).lognormal(0, 2.5, (1, 1_000_000))
    mean, _ = estimable_moments(draws)
    standard_error = math.sqrt(math.expm1(2.5**2) / draws.size)
    assert mean[0] == pytest.approx(math.exp(2.5**2 / 2), rel=4 * standard_error)


def test_a_cauchy_seldom_keeps_its_mean():
    weights = judge_tails(np.random.default_rng(1).standard_cauchy((500, 4000)))
    assert (weights == TailWeight.NO_MEAN).mean() > 0.95
    assert (weights == TailWeight.LIGHT).mean() < 0.02


# Each posterior falls off as a Cauchy does, for as far as its draws reach.
CAUCHY_LIKELIHOOD = "y ~ Cauchy(x, 1); observe y = 0"


def mean_of_cauchy_draws_under(prior, tmp_path):
    """As a saved result gives it. The draws are ideal ones, so that no seed decides."""
    post = infer(f"{prior}; {CAUCHY_LIKELIHOOD}", draws=1000)
    post.draws["x"] = stats.cauchy.ppf(LEVELS).reshape(4, 1000, 1)
    post.confined = confined_elements(post.engine.bound, post)
    return ppl.load_posterior(post.save(tmp_path / "fit.nc")).mean("x")


@pytest.mark.parametrize("prior", ["x ~ Normal(0, 3000)", "x ~ Laplace(0, 3000)"])
def test_a_prior_that_ends_the_tail_keeps_the_mean(prior, tmp_path):
    assert mean_of_cauchy_draws_under(prior, tmp_path) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    "prior",
    [
        "x ~ Normal(0, 1e9)",
        "x ~ Cauchy(0, 3000)",
        "s ~ HalfCauchy(3000); x ~ Normal(0, s)",
        "x ~ Normal(0, 3000); factor min(x^2, 1e30 + abs(x)) / 2e7",
    ],
)
def test_a_prior_that_may_not_end_it_leaves_the_mean_out(prior, tmp_path):
    assert math.isnan(mean_of_cauchy_draws_under(prior, tmp_path))
