"""Answers at the edge of what doubles and draws can hold are right, or else they fail."""

import numpy as np
import pytest
from scipy import special, stats

import ppl

NEARLY_ONE = "p ~ Beta(0.01, 0.01); k ~ Binomial(5, p); observe k = 5"


def infer(text, **options):
    return ppl.parse(text.replace("; ", "\n")).infer(seed=1, **options)


@pytest.mark.parametrize(("rate", "base"), [(5, 2), (5, 4), (3, np.e), (0.01, 100)])
def test_a_count_is_summed_as_far_as_its_function_needs(rate, base):
    result = infer(f"k ~ Poisson({rate}); v = {base}^k")
    mean, square = (np.exp(rate * (base**power - 1)) for power in (1, 2))
    assert result.method == "exact"
    assert result.mean("v") == pytest.approx(mean, rel=1e-8)
    assert not result.converged or result.sd("v") == pytest.approx((square - mean**2) ** 0.5)
    assert result.converged or base == 100


@pytest.mark.parametrize("method", ["auto", "rejection"])
@pytest.mark.parametrize("function", ["10^k", "exp(2 * k)", "exp(lgamma(k + 1))"])
def test_moments_that_are_out_of_reach_fail(function, method):
    result = infer(f"k ~ Poisson(3); v = {function}", method=method)
    assert not result.converged and "`v`" in result.warnings[0]


def test_draws_of_a_tame_function_of_a_count_pass():
    text = "k ~ Poisson(5); j ~ Poisson(0.002); v = k^3; w = 1000 * j"
    assert infer(text, method="rejection").converged


@pytest.mark.parametrize("seed", range(1, 9))
def test_an_infinite_mean_fails_whatever_the_seed(seed):
    result = ppl.parse("k ~ Geometric(0.5)\npay = 2^k").infer(seed=seed)
    assert not result.converged and "`pay`" in result.warnings[0]


def test_a_power_of_a_geometric_count_and_a_rare_step_pass():
    text = "k ~ Geometric(0.5); v = k^2; j ~ Poisson(0.015); e ~ Normal(0, 1); w = 1000 * j + e"
    assert infer(text, method="rejection").converged


def test_a_mixture_with_an_infinite_mean_has_an_infinite_sd():
    result = infer("z ~ Bernoulli(0.5); v ~ InverseGamma(0.5, 1); w = v if z else 1")
    assert result.converged and result.mean("w") == result.sd("w") == np.inf


@pytest.mark.parametrize(
    "text",
    [
        "p ~ Beta(0.1, 0.1); k ~ Binomial(5, p); observe k = 5; v = logit(p)",
        "r ~ Gamma(0.001, 0.001); k ~ Poisson(r); observe k = 0; v = log(r)",
        "r ~ Gamma(0.001, 0.001); v = r^0.001",
        "t ~ Dirichlet([0.001, 0.001, 1]); v = log(t[2])",
        "p ~ Beta(5, 0.01); q ~ Beta(5, 0.01); v = p > q",
        NEARLY_ONE + "; v = logit(p) > 50",
        "x ~ Normal(0, 1000); v = exp(x)",
        "z ~ Bernoulli(0.5); v = exp(1000 * z)",
        "x ~ Normal(0, 1); v = sqrt(x)",
    ],
)
def test_what_rounding_or_overflow_has_spoilt_fails(text):
    assert not infer(text).converged


@pytest.mark.parametrize("statement", ["v = logit(p)", "v ~ Normal(logit(p), 1)"])
def test_a_chain_that_clamps_its_draws_fails_too(statement):
    result = infer(f"{NEARLY_ONE}; {statement}", method="gibbs")
    assert not result.converged and any("`v`" in text for text in result.warnings)


def test_smooth_functions_of_rounded_draws_pass():
    result = infer(NEARLY_ONE + "; v = sqrt(1 - p); w = p * p; u = p > 0; n ~ Binomial(9, p)")
    assert result.converged and not result.warnings
    assert result.mean("w") == pytest.approx(stats.beta(5.01, 0.01).moment(2), abs=0.002)


def test_later_questions_about_rounded_draws_are_refused():
    result = infer(NEARLY_ONE)
    assert result.prob("p < 1") == 1
    assert result.prob("logit(p) > 5") == pytest.approx(
        stats.beta(5.01, 0.01).sf(special.expit(5)), abs=0.01
    )
    for ask, text in ((result.prob, "logit(p) > 50"), (result.mean, "logit(p)")):
        with pytest.raises(ppl.Error, match="the draws cannot answer this"):
            ask(text)


def entropy(a, b):
    psi = special.digamma
    return psi(a + b + 1) - (a * psi(a + 1) + b * psi(b + 1)) / (a + b)


@pytest.mark.parametrize(
    ("law", "subject", "wanted"),
    [
        ("Beta(0.5, 0.5)", "-xlogy(p, p) - xlogy(1 - p, 1 - p)", 2 * np.log(2) - 1),
        ("Beta(1, 1)", "-p * log(p) - (1 - p) * log(1 - p)", 0.5),
        ("Beta(3, 0.5)", "-p * log(p) - (1 - p) * log(1 - p)", entropy(3, 0.5)),
        ("Beta(2, 4)", "p / (1 - p)", 2 / 3),
        ("Beta(3, 2)", "logit(p)", 0.5),
        ("Beta(5, 0.05)", "logit(p)", special.digamma(5) - special.digamma(0.05)),
        ("Gamma(0.05, 2)", "log(p)", special.digamma(0.05) - np.log(2)),
    ],
)
def test_an_inner_model_integrates_up_to_its_bounds(law, subject, wanted):
    result = infer(f"model m():\n    p ~ {law}\nr = expect({subject} in m()); query r")
    assert result.mean("r") == pytest.approx(wanted, rel=1e-8)


def test_a_mean_beyond_the_range_of_doubles_is_not_clamped_to_it():
    result = infer("model m():\n    p ~ Beta(5, 0.001)\nr = expect(logit(p) in m()); query r")
    assert result.mean("r") == pytest.approx(special.digamma(5) - special.digamma(0.001))


def test_intervals_do_not_decide_an_inner_model_s_extreme_comparison():
    inner = "model m():\n    p ~ Beta(5, 0.01)\nquery r\n"
    assert infer(inner + "r = expect(log(p) <= 0 in m())").mean("r") == 1
    beyond = infer(inner + "r = expect(logit(p) > 50 in m())").mean("r")
    assert beyond == pytest.approx(special.betainc(0.01, 5, special.expit(-50)), rel=1e-6)


@pytest.mark.parametrize("b", [1, 0.5])
def test_odds_with_no_mean_are_refused(b):
    with pytest.raises(ppl.Error):
        infer(f"model m():\n    p ~ Beta(2, {b})\nr = expect(p / (1 - p) in m()); query r")
