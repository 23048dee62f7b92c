"""An invalid parameter cuts the posterior only where the evidence relies on it, and never
silently."""

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import integrate, stats

import ppl


def mean_of(density, low, high):
    moments = [integrate.quad(lambda x, k=k: x**k * density(x), low, high)[0] for k in (0, 1)]
    return moments[1] / moments[0]


TREND = """
data visits[N]
trend ~ Normal(0, 1)
for day in 1..N: visits[day] ~ Poisson(5 + trend * day)
"""
VISITS = [5, 3, 4, 2]


def trend_density(trend):
    return stats.norm.pdf(trend) * stats.poisson.pmf(VISITS, 5 + trend * np.arange(1, 5)).prod()


def test_a_forecast_that_is_not_reported_leaves_the_posterior_alone():
    posterior = ppl.parse(TREND).infer({"visits": VISITS + [None] * 30}, query=["trend"], seed=1)
    assert_means(posterior, {"trend": mean_of(trend_density, -1.25, 6)})


def test_a_reported_forecast_that_is_invalid_fails_and_cuts_nothing():
    posterior = ppl.parse(TREND).infer({"visits": VISITS + [None] * 30}, seed=1)
    assert not posterior.converged
    assert any("fails in some draws" in warning for warning in posterior.warnings)
    row = posterior.to_dict()["variables"]["trend"]
    assert row["mean"] == pytest.approx(mean_of(trend_density, -1.25, 6), abs=5 * row["mcse"])


def test_an_invalid_observation_is_a_wall_and_no_divergence():
    text = "x ~ Normal(0, 1)\ny ~ Normal(0, 1 if x > -0.5 else -1)\nobserve y = 0.5"
    posterior = ppl.parse(text).infer(seed=1)
    assert_means(posterior, {"x": stats.truncnorm.mean(-0.5, np.inf)})
    assert posterior.details["divergences"] == 0
    assert any("given zero density" in warning for warning in posterior.warnings)


def test_invalid_values_of_a_summed_label_do_not_spoil_the_draws():
    text = """
z ~ Categorical([0.5, 0.5])
x[1..2] ~ Normal(0, 1)
y ~ Binomial(2 * sign(x[z] + 0.5), 0.4)
observe y = 0
"""
    half = stats.truncnorm.mean(-0.5, np.inf) / 2
    assert_means(ppl.parse(text).infer(seed=1), {"z": 1.5, "x[1]": half})


@pytest.mark.parametrize(
    "value", ["log(x) > 0", "not (sqrt(x) < 1)", "floor(log(x))", "argmax([log(x), 0])"]
)
def test_nothing_hides_a_value_that_is_not_a_number(value):
    posterior = ppl.parse(f"x ~ Normal(1, 1)\nanswer = {value}").infer(seed=1)
    assert not posterior.converged
    assert any("must be a number" in warning for warning in posterior.warnings)


def test_a_branch_that_is_not_taken_may_be_invalid():
    posterior = ppl.parse("x ~ Normal(1, 1)\nbig = log(x) > 0 if x > 0 else false").infer(seed=1)
    assert_means(posterior, {"big": 0.5})
    assert not posterior.warnings


def test_a_question_that_has_no_value_in_some_draws_is_refused():
    posterior = ppl.parse("x ~ Normal(1, 1)").infer(seed=1)
    with pytest.raises(ppl.Error, match="no value in some draws"):
        posterior.prob("log(x) > 0")


def test_a_row_of_a_matrix_whose_columns_sum_to_one_is_refused():
    text = """
data s[T] = [1, 2, 2, 1, 2]
for k in 1..2: move[1..2, k] ~ Dirichlet([2, 2])
for t in 2..T: s[t] ~ Categorical(move[s[t - 1]])
"""
    with pytest.raises(ppl.Error, match="sum to"):
        ppl.parse(text).infer(seed=1)


def test_a_bound_that_is_infinite_in_some_states():
    text = """
capped ~ Bernoulli(0.5)
x ~ Truncated(Normal(0, 1), upper=0 if capped else inf)
y ~ Normal(x, 1)
observe y = 1
"""
    odds = 2 * stats.norm.cdf(0, 0.5, np.sqrt(0.5))
    for off in ([], ["sum_out"]):
        assert_means(ppl.parse(text).infer(seed=1, off=off), {"capped": odds / (1 + odds)})


def test_a_quantile_of_constants_in_an_exact_model():
    text = "m ~ Normal(0, 1)\ny ~ Normal(m + quantile(Gamma(3, 2), 0.9), 1)\nobserve y = 4"
    posterior = ppl.parse(text).infer(seed=1)
    assert posterior.method == "exact"
    assert_means(posterior, {"m": (4 - stats.gamma.ppf(0.9, 3, scale=0.5)) / 2})


def test_one_element_of_an_ordered_vector_may_be_observed():
    posterior = ppl.parse("cut ~ Ordered(Normal([0, 0, 0], 1))\nobserve cut[2] = 0.5").infer(seed=1)
    below, above = stats.truncnorm.mean(-np.inf, 0.5), stats.truncnorm.mean(0.5, np.inf)
    assert_means(posterior, {"cut[1]": below, "cut[3]": above})


def test_a_mixture_of_precisions_with_a_gap():
    text = """
data y[2]
tight = [[2, -1], [-1, 2]]
y ~ Mixture([0.5, 0.5], [MvNormal([0, 0], precision=tight), MvNormal([3, 3], precision=tight)])
"""
    weights = stats.norm.pdf(1, [0, 3], np.sqrt(2 / 3))
    wanted = np.average([0 + 0.5 * (1 - 0), 3 + 0.5 * (1 - 3)], weights=weights)
    assert_means(ppl.parse(text).infer({"y": [1, None]}, seed=1), {"y[2]": wanted})


def test_a_missing_number_of_trials_is_not_improper():
    text = """
data n[2], k[2] = [3, 4]
p ~ Beta(1, 1)
for i in 1..2:
    n[i] ~ DiscreteUniform(1, 8)
    k[i] ~ Binomial(n[i], p)
"""
    trials = np.arange(4, 9)
    weights = stats.betabinom.pmf(4, trials, 4, 4)
    wanted = {"n[2]": trials @ weights, "p": 8 / (8 + trials) @ weights}
    posterior = ppl.parse(text).infer({"n": [6, None]}, seed=1)
    assert_means(posterior, {name: value / weights.sum() for name, value in wanted.items()})


@pytest.mark.parametrize("prior", ["Normal(0, 10)", "StudentT(3, 0, 10)"])
def test_a_perfect_fit_never_passes(prior):
    text = f"""
data x[N] = [1, 2, 3, 4, 5, 6], y[N] = [1, 4, 7, 10, 13, 16]
b[1..2] ~ {prior}
noise ~ HalfNormal(1)
y ~ Normal(b[1] + b[2] * x, noise)
"""
    posterior = ppl.parse(text).infer(seed=1, draws=1000)
    assert not posterior.converged


BETWEEN = {
    "a difference": "Phi(12 - m) - Phi(11 - m)",
    "the rest": "1 - Phi(11 - m) - (1 - Phi(12 - m))",
    "cdf": "cdf(Normal(m, 1), 12) - cdf(Normal(m, 1), 11)",
    "erf": "(erf((12 - m) / sqrt(2)) - erf((11 - m) / sqrt(2))) / 2",
}


@pytest.mark.parametrize("name", BETWEEN)
def test_a_difference_of_cdfs_keeps_its_digits_in_the_tail(name):
    text = f"m ~ Normal(0, 0.2)\np = {BETWEEN[name]}\nseen ~ Bernoulli(p)\nobserve seen = true"

    def density(m):
        return 1e25 * stats.norm.pdf(m, 0, 0.2) * (stats.norm.sf(11 - m) - stats.norm.sf(12 - m))

    assert_means(ppl.parse(text).infer(seed=1), {"m": mean_of(density, -1, 2)})


def test_a_censored_value_that_an_unknown_bound_may_equal_is_refused():
    text = "data y[N]\ncap ~ DiscreteUniform(4, 7)\ny ~ Censored(Normal(4, 1), upper=cap)"
    assert ppl.parse(text).infer({"y": [3.5, 2]}).mean("cap") == pytest.approx(5.5)
    with pytest.raises(ppl.Error, match="may lie on it"):
        ppl.parse(text).infer({"y": [3.5, 6]})


@pytest.mark.parametrize(("step", "low", "high"), [(1, 2, 2), (2, 3, 7), (3, 1, 8)])
def test_a_censored_count_has_the_masses_of_the_clamped_one(step, low, high):
    text = f"k ~ Censored(Affine(Poisson(2), 0, {step}), {low}, {high})\nfactor -0.3 * k"
    values = np.clip(step * np.arange(60), low, high)
    weights = stats.poisson.pmf(np.arange(60), 2) * np.exp(-0.3 * values)
    posterior = ppl.parse(text).infer()
    assert posterior.mean("k") == pytest.approx(np.average(values, weights=weights))
    assert posterior.log_evidence == pytest.approx(np.log(weights.sum()))


def test_a_bound_is_certain_when_the_whole_base_lies_beyond_it():
    text = "m ~ Uniform(0, 3)\ny ~ Censored(Affine(Exponential(1), m, 1), upper=2)\nobserve y = 2"
    wanted = mean_of(lambda m: np.exp(min(m - 2, 0)), 0, 3)
    assert_means(ppl.parse(text).infer(seed=1), {"m": wanted})
    text = "n ~ DiscreteUniform(0, 3)\ny ~ Censored(Binomial(n, 0.5), lower=2)\nobserve y = 2"
    assert ppl.parse(text).infer().log_evidence == pytest.approx(np.log((3 + 7 / 8) / 4))


@pytest.mark.parametrize("base", ["Uniform(0, u)", "Poisson(floor(u))", "Binomial(floor(u), 0.5)"])
def test_a_truncation_that_leaves_nothing_in_some_states_fails(base):
    posterior = ppl.parse(f"u ~ Uniform(0, 3)\ny ~ Truncated({base}, lower=1)").infer(seed=1)
    assert not posterior.converged and "leave no probability" in posterior.warnings[0]


CURVES = {
    "1 - exp(-sqrt(b * x)) / 2": lambda b, x: 1 - np.exp(-np.sqrt(b * x)) / 2,
    "1 - exp(-(x / b) ^ b) / 2": lambda b, x: 1 - np.exp(-((x / b) ** b)) / 2,
    "0.3 + 0.6 * Phi(b * log(x / b))": lambda b, x: 0.3 + 0.6 * stats.norm.cdf(b * np.log(x / b)),
    "0.3 + 0.6 * exp(-b * (-log(x)) ^ b)": lambda b, x: 0.3 + 0.6 * np.exp(-b * (-np.log(x)) ** b),
}


@pytest.mark.parametrize("curve", CURVES)
def test_a_zero_in_the_data_does_not_spoil_the_gradient(curve):
    x, k = np.array([0, 0.3, 0.6, 1]), [4, 6, 7, 9]
    model = ppl.parse(f"data x[N], k[N]\nb ~ Gamma(3, 3)\nk ~ Binomial(10, {curve})")
    posterior = model.infer({"x": x, "k": k}, method="nuts", seed=1)

    def density(b):
        with np.errstate(all="ignore"):
            return stats.gamma.pdf(3 * b, 3) * stats.binom.pmf(k, 10, CURVES[curve](b, x)).prod()

    assert_means(posterior, {"b": mean_of(density, 0, 12)})


def test_rates_that_round_to_zero_pass_the_certificate():
    text = "data k = [0, 0]\na ~ Exponential(1)\nr[1..2] ~ Gamma(a, 1)\nk ~ Poisson(r)"
    assert_means(ppl.parse(text).infer(seed=1), {"a": 1 / (1 + 2 * np.log(2))})


@pytest.mark.parametrize(
    ("test", "refusal"),
    [
        ("log(2 * p) < -800", "so near a bound"),
        ("log(p + p) < -800", "so near a bound"),
        ("log(sqrt(p)) < -400", "so near a bound"),
        ("log(p ^ 0.25) < -200", "so near a bound"),
        ("log(2 - 2 * p) < -50", "so near a bound"),
        ("log(1e20 * p) < -800", "too extreme for its argument"),
    ],
)
def test_an_inner_model_may_not_settle_a_test_by_the_precision_of_doubles(test, refusal):
    text = f"model m():\n    p ~ Beta(0.001, 0.001)\nq = expect({test} in m())"  # q is near 0.22
    with pytest.raises(ppl.ModelError, match=refusal):
        ppl.parse(text).infer()


def test_a_note_on_a_fault_shows_a_label_by_its_text():
    model = ppl.parse("data g[N]: G, y[N], age[G]\nc ~ Normal(0, 1)\ny ~ Normal(c * age[g], 1)")
    with pytest.raises(ppl.DataError, match=r"g\[2\] is s2 "):
        model.infer({"g": ["s1", "s2"], "y": [2, 3], "age": [20, None]})
