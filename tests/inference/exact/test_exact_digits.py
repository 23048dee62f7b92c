"""Exact answers at extreme parameters, against closed forms."""

import math

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.inference.exact.open_counts import with_finite_range


def exact(text, **data):
    posterior = ppl.parse(text).infer(data, method="exact")
    assert posterior.converged, posterior.warnings
    return posterior


@pytest.mark.parametrize("vague", [1e6, 1e30, 1e150])
def test_the_quantiles_of_a_mixture_with_a_vague_part(vague):
    x = exact(f"z ~ Bernoulli(0.02)\nx ~ Normal(7, {vague} if z else 1)").summary()["x"]
    half_width = stats.norm.ppf(0.94 / 0.98)  # half of the vague part lies on each side
    wanted = [7 - half_width, 7, 7 + half_width]
    assert [x["q5"], x["q50"], x["q95"]] == pytest.approx(wanted, rel=1e-6)


def test_a_quantile_on_a_spike_is_the_spike():
    x = exact("z ~ Bernoulli(0.5)\nb ~ Normal(1, 1000)\nx = z * b").summary()["x"]
    assert x["q50"] == 0


@pytest.mark.parametrize("n", [1e5, 1e7, 1e10, 1e14])
def test_the_next_trial_and_the_evidence_after_many(n):
    posterior = exact(f"p ~ Beta(1, 1)\ndata k\nk ~ Binomial({n}, p)\ny ~ Bernoulli(p)", k=0.3 * n)
    assert posterior.mean("y") == pytest.approx((0.3 * n + 1) / (n + 2), rel=1e-12)
    assert posterior.log_evidence == pytest.approx(-math.log(n + 1), abs=1e-7)


@pytest.mark.parametrize("rows", [1, 40])
def test_the_evidence_of_large_poisson_counts(rows):
    """The counts are all k, and Stirling's formula gives their factorials."""
    k = 1e13
    text = f"r ~ Gamma(1, 1e-13)\ndata k[{rows}]\nk ~ Poisson(r)\ny ~ Poisson(r * 2e-13)"
    posterior = exact(text, k=np.full(rows, k))
    wanted = -math.log(k * rows) - 1 + (math.log(rows) - (rows - 1) * math.log(math.tau * k)) / 2
    assert posterior.log_evidence == pytest.approx(wanted, abs=1e-7)
    assert posterior.mean("y") == pytest.approx(2, rel=1e-9)


@pytest.mark.parametrize(
    ("prior", "event", "probability"),
    [
        ("Beta(2, 0.01)", "1 - p < 1e-20", 1.01 * 1e-20**0.01),
        ("Beta(2, 0.01)", "1 - p - 1e-20 >= 0", 1 - 1.01 * 1e-20**0.01),
        ("Beta(2, 0.01)", "100 * (p - 1) > -1e-18", 1.01 * 1e-20**0.01),
        ("Beta(0.01, 2)", "p < 1e-20", 1.01 * 1e-20**0.01),
        ("Beta(1, 100)", "p > 0.5", 0.5**100),
        ("Normal(0, 1)", "p > 10", special.ndtr(-10)),
        ("Normal(0, 1)", "not p < 10", special.ndtr(-10)),
        ("Gamma(1, 1)", "p > 100", math.exp(-100)),
        ("InverseGamma(3, 1)", "p > 1e10", 1e-30 / 6),
    ],
)
def test_a_probability_near_a_bound_or_far_in_a_tail(prior, event, probability):
    found = exact(f"p ~ {prior}\nq = {event}").mean("q")
    assert found == pytest.approx(probability, rel=1e-9, abs=0)


def test_the_quantiles_of_the_complement_of_a_beta():
    q = exact("p ~ Beta(1, 0.01)\nq = 1 - p").summary()["q"]
    assert [q["q5"], q["q50"]] == pytest.approx([0.05**100, 0.5**100], rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("function", "mean"),
    [
        ("1e200 if k > 120 else 1", 1 + 1e200 * stats.poisson.sf(120, 2)),
        ("exp(min(20 * (k - 100), 500))", 4.36087475511e44),
        ("6 ^ k", math.exp(10)),
    ],
)
def test_a_function_that_is_large_only_far_in_the_tail_of_a_count(function, mean):
    assert exact(f"k ~ Poisson(2)\nf = {function}").mean("f") == pytest.approx(mean, rel=1e-9)


def test_a_moment_that_lies_where_the_masses_underflow_is_flagged():
    posterior = ppl.parse("k ~ Poisson(2)\nf = 12 ^ k").infer()
    assert not posterior.converged
    assert any("`f` cannot be computed" in warning for warning in posterior.warnings)


@pytest.mark.parametrize("function", ["exp(k ^ 2 / 1000)", "1 + 1.0001 ^ (k * k)"])
def test_a_function_that_outgrows_the_tail_is_flagged(function):
    posterior = ppl.parse(f"k ~ Poisson(2)\nf = {function}").infer()
    assert not posterior.converged
    assert any("`f` may be infinite" in warning for warning in posterior.warnings)


@pytest.mark.parametrize("function", ["1 / (1 + exp(k ^ 2))", "exp(k - k ^ 2)", "k ^ 2.5 + 2 ^ k"])
def test_a_function_that_does_not_is_summed(function):
    k = np.arange(80.0)
    with np.errstate(over="ignore"):
        values = eval(function.replace("^", "**"), {"k": k, "exp": np.exp})
    found = exact(f"k ~ Poisson(2)\nf = {function}").mean("f")
    assert found == pytest.approx(values @ stats.poisson.pmf(k, 2), rel=1e-9)


def test_the_quantiles_of_a_normal_under_a_vague_precision():
    """It is a t with 0.01 degrees of freedom. The figure is mpmath's."""
    x = exact("t ~ Gamma(0.005, 0.005)\nx ~ Normal(0, precision=t)").summary()["x"]
    assert [x["q5"], x["q50"], x["q95"]] == pytest.approx(
        [-5.02045431703e98, 0, 5.02045431703e98], rel=1e-9, abs=1e-9
    )
    x = exact("t ~ Gamma(0.001, 0.001)\nx ~ Normal(0, precision=t)").summary()["x"]
    assert x["q95"] in (None, math.inf)  # it is near 1e498


def test_an_exact_mean_is_not_rounded_away_by_a_huge_sd():
    assert " 22026 " in str(exact("k ~ Poisson(2)\nf = 6 ^ k"))


@pytest.mark.parametrize("mean", [0.01, 5, 1e6])
def test_the_first_range_of_a_count_omits_next_to_no_mass(mean):
    (count,) = ppl.parse(f"k ~ Poisson({mean})").problem().bind().bound.randoms
    assert stats.poisson.logsf(with_finite_range(count, reach=1).upper.high, mean) < -72


def test_a_small_spread_that_comes_from_far_in_the_tail_of_a_count():
    posterior = ppl.parse("k ~ Poisson(5)\nf = 1e60 if k > 131 else 0").infer(method="exact")
    sd = 1e60 * np.sqrt(stats.poisson.sf(131, 5))
    assert posterior.sd("f") == pytest.approx(sd, abs=1e-9)
