"""A mean or an sd that does not exist is left out, and the rest of the answer stands."""

import math

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.results.heavy_tails import estimable_moments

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
