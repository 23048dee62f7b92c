"""`Density` and `Mass`, against the built-in families that they spell out."""

import numpy as np
import pytest
from engine_helpers import assert_close, assert_means, value_of, values_of
from scipy import special, stats

import ppl

DEFS = """
def bell(x, m, s) = -((x - m) / s) ^ 2 / 2 - log(s * sqrt(2 * pi()))
def decay(x, rate) = log(rate) - rate * x
def arch(x, a, b) = logpdf(Beta(a, b), x)
def counts(k, rate) = k * log(rate) - rate - lgamma(k + 1)
def listed(k, p) = log(p[k])
"""
DECAY = "Density(decay, 2 * c, lower=0)"
COUNTS = "Mass(counts, 3 * c)"
# Each with its twin, and values far into both tails. `c` is 1.
TWINS = {
    "Density(bell, 1000 * c, 0.01)": ("Normal(1000, 0.01)", [999.7, 999.99, 1000.02]),
    "Density(arch, 0.3 * c, 0.5, lower=0, upper=1)": ("Beta(0.3, 0.5)", [-1, 1e-20, 0.4, 2]),
    f"Censored({DECAY}, upper=300)": ("Censored(Exponential(2), upper=300)", [1e-9, 1, 300]),
    f"Truncated({DECAY}, 40, 41)": ("Truncated(Exponential(2), 40, 41)", [39, 40.1, 41]),
    f"Truncated(Mixture([0.5, 0.5], [{DECAY}, Normal(0, 1)]), upper=1)": (
        "Truncated(Mixture([0.5, 0.5], [Exponential(2), Normal(0, 1)]), upper=1)",
        [-1, 0.5],
    ),
    f"Censored({COUNTS}, upper=60)": ("Censored(Poisson(3), upper=60)", [-1, 0, 2.5, 4, 60]),
    f"Truncated({COUNTS}, lower=1)": ("Truncated(Poisson(3), lower=1)", [0, 1, 3, 40]),
    "Mass(listed, softmax(c * (1..3)), lower=1, upper=3)": ("Categorical(logits=1..3)", [0, 2, 3]),
}


def parsed(program):
    return ppl.parse(program + DEFS)


@pytest.mark.parametrize("own", TWINS)
def test_density_and_cdf(own):
    twin, x = TWINS[own]
    scores = "[logpdf({0}, x), log(cdf({0}, x))]".format
    (found,) = values_of(f"x = {x}\nr = {scores(own)}{DEFS}", ["r"], "compiled", c=1)
    assert_close(found, value_of(scores(twin), "folded", x=x), 1e-6, 1e-6)


@pytest.mark.parametrize("own", TWINS)
def test_draws(own):
    twin, _ = TWINS[own]
    draws = parsed(f"c = 1\nx ~ {own}").simulate(n=1000, seed=1)["x"].astype(float)
    below = value_of(f"cdf({twin}, x)", "folded", x=draws)
    assert_close(np.mean(draws[:, None] <= draws, 0), below, atol=0.085)  # DKW, at 1e-6


def test_an_ordered_vector():
    draws = parsed("x[1..3] ~ Ordered(Density(decay, 1, lower=0))").simulate(n=1000, seed=1)["x"]
    assert_close(draws.mean(0), np.cumsum([1 / 3, 1 / 2, 1]), 0.15)


def test_arrays_give_a_law_for_each_element_and_predictions_follow_new_rows():
    program = "data x[N], y[N]\nb ~ Normal(0, 1)\ny ~ Density(bell, b * (x - mean(x)), 1)"
    fit = parsed(program).infer({"x": [0, 2, 1], "y": [-1, 2, None]}, seed=1)
    assert_means(fit, {"b": 1, "y[3]": 0})
    assert_close(fit.predict({"x": [5, 11]}).mean("y"), [4, 10], 0.05)


def test_leave_one_out_is_that_of_the_built_in_family():
    y = np.random.default_rng(1).poisson(3, 30)
    fit = parsed("data y[N]\nr ~ Gamma(2, 1)\ny ~ Mass(counts, r)").infer({"y": y}, seed=1)
    exact = stats.nbinom.logpmf(y, 2 + y.sum() - y, 30 / 31).sum()
    assert fit.loo().elpd == pytest.approx(exact, abs=0.1)


def test_as_a_prior():
    program = "data y = 2\nm ~ Density(decay, 1, lower=0)\nk ~ Mass(counts, m)\n"
    fit = parsed(program + "y ~ Binomial(k, 0.5)").infer(seed=1)
    assert_means(fit, {"m": 3 / 1.5, "k": 2 + 1})


def test_a_sum_crosses_a_valley_to_the_rest_of_the_mass():
    program = "def two(k) = logpdf(Mixture([0.999, 0.001], [Poisson(1), Poisson(5000)]), k)\n"
    (above,) = values_of(program + "p = logmass(Truncated(Mass(two), lower=50))", ["p"], "folded")
    assert_close(above, np.log(0.001), 1e-8)


def test_a_heavy_tail_of_counts():
    program = f"def zeta(k) = -2 * log(k) - {np.log(special.zeta(2))}\n"
    (below,) = values_of(program + "p = cdf(Mass(zeta, lower=1), 2)", ["p"], "folded")
    assert_close(below, 1.25 / special.zeta(2))


RATE = "data y[3] = [1, 2, 4], x[3] = [0, 0, 1]\nr ~ Gamma(2, 1)\n"
REFUSED = {
    "def f(x) = -x ^ 2 / 2\ny ~ Density(f)": r"`f` must integrate to 1 .* total is 2\.50663",
    "def f(x, r) = -r * x\ny ~ Density(f, r, lower=0)": "`f` must integrate to 1",
    "def f(y, r, x) = decay(y, r) + x * r\ny ~ Density(f, r, x, lower=0)": "must integrate to 1",
    "y ~ Density(decay, r)": "`decay` must integrate to 1 .* cannot be found",
    "y ~ Mass(counts, r, lower=1)": "`counts` must sum to 1",
    "y ~ Mass(counts, r, upper=3)": r"`y\[3\]` is 4, which is impossible",
    "y ~ Mass(counts, r, lower=-inf)": "`lower` of Mass .* finite",
    "y ~ Density(decay, lower=0)": "`decay` takes 2 arguments, but gets the value and 0 more",
    "y ~ Density(decay, rate=r)": "only `lower` and `upper` by name",
    "def f(x) = log(integral(decay, x, 9, 1))\ny ~ Density(f)": "cannot read the value",
    "y ~ Density(r)": "must be the name of a `def`",
    "def f(x) = logpdf(Density(f), x)\ny ~ Density(f)": "cannot call itself",
    "model m():\n    r ~ Gamma(2, 1)\n    z ~ Mass(counts, r)\n"
    "e = expect(r in m() given z = 1)": "can take only data",
}


@pytest.mark.parametrize("text", REFUSED)
def test_refusals(text):
    with pytest.raises(ppl.Error, match=REFUSED[text]):
        parsed(RATE + text).infer(seed=1)


def test_a_mode_at_which_the_total_is_one_hides_no_missing_constant():
    program = "data y = 2\nr ~ Uniform(1, 3)\ndef f(y, r) = -r * y\ny ~ Density(f, r, lower=0)"
    with pytest.raises(ppl.Error, match="must integrate to 1"):
        parsed(program).infer(method="map", seed=1)


@pytest.mark.parametrize("prior", ["Gamma(0.001, 0.001)", "LogNormal(0, 100)", "HalfCauchy(1e4)"])
def test_a_vague_prior_does_not_fail_the_check_of_a_mode(prior):
    program = f"data y[3] = [1, 2, 3]\nr ~ {prior}\ny ~ "
    own, built_in = (
        parsed(program + law).infer(method="map", seed=1).mean("r")
        for law in ("Density(decay, r, lower=0)", "Exponential(r)")
    )
    assert_close(own, built_in, 1e-4)


def test_a_prediction_and_a_filter_check_the_total_too():
    program = "data x[N], y[N]\nr ~ Gamma(2, 1)\ndef f(y, r, x) = decay(y, r) + x\n"
    model = parsed(program + "for t in 1..N: y[t] ~ Density(f, r, x[t], lower=0)")
    fit = model.infer({"x": [0, 0], "y": [1, 2]}, seed=1)
    with pytest.raises(ppl.Error, match=r"total is 2\.71828"):
        fit.predict({"x": [0, 1]})
    with pytest.raises(ppl.Error, match=r"total is 2\.71828"):
        model.infer({"x": [0, 1], "y": [1, 2]}, filter=True, seed=1)


def test_a_censored_value_in_a_counterfactual_comes_from_its_tail():
    model = parsed("data u = 2, y = 2\ny ~ Censored(Density(decay, 1, lower=0), upper=u)")
    assert_means(model.infer(what_if={"u": 99}, query=["y"], seed=1), {"y": 3})


def test_a_def_of_the_same_name_hides_it():
    assert values_of("def Mass(v) = 2 * v\nm = Mass(3)", ["m"], "folded") == [6]
