"""Vague priors, with much of their mass where the likelihood no longer changes."""

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import integrate, special, stats
from warmed_chains import warmed_up

import ppl
from ppl.inference.mcmc.missed_mass import plateaus

COUNTS = [2, 2, 4, 1, 3]
SPIKE = "has mass too far out"


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_spike_that_can_be_computed_is_weighed(seed):
    def likelihood(rate):
        return stats.poisson.pmf(COUNTS, rate + 0.5).prod()

    def prior_mean(f):
        """Less its value at zero, the integrand has no spike."""
        prior = stats.gamma(0.001, scale=1000)
        rest, _ = integrate.quad(lambda r: (f(r) - f(0)) * prior.pdf(r), 0, 30, epsabs=0)
        return f(0) * prior.cdf(30) + rest

    mean = prior_mean(lambda r: r * likelihood(r)) / prior_mean(likelihood)
    model = ppl.parse(f"data y = {COUNTS}\nr ~ Gamma(0.001, 0.001)\ny ~ Poisson(r + 0.5)")
    posterior = model.infer(seed=seed)
    assert posterior.converged
    assert_means(posterior, {"r": mean})


@pytest.mark.parametrize("method", ["slice", "metropolis"])
def test_samplers_without_gradients_weigh_it_too(method):
    def mass(u):
        """Of u = log r."""
        return (
            np.exp(1e-5 * u - 0.001 * np.exp(u)) * stats.poisson.pmf(COUNTS, np.exp(u) + 0.5).prod()
        )

    spike = mass(-14) / 1e-5
    rest, _ = integrate.quad(mass, -14, 4, epsabs=0, points=[0])
    text = f"data y = {COUNTS}\nr ~ Gamma(1e-5, 0.001)\ny ~ Poisson(r + 0.5)\ntiny = r < exp(-14)"
    assert_means(ppl.parse(text).infer(method=method, seed=1), {"tiny": spike / (spike + rest)})


LEVELLING = {
    "a logit beside guessing": (
        "69 ~ Binomial(100, 0.5 + 0.5 * sigmoid(a))",
        lambda a: stats.binom.pmf(69, 100, 0.5 + 0.5 * special.expit(a)),
    ),
    "a log rate beside another": (
        "27 ~ Poisson(10 + exp(a))",
        lambda a: stats.poisson.pmf(27, 10 + np.exp(np.minimum(a, 20))),
    ),
}


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
@pytest.mark.parametrize("name", LEVELLING)
def test_a_plateau_of_an_unbounded_unknown_is_weighed(name, seed):
    statement, likelihood = LEVELLING[name]
    count, distribution = statement.split(" ~ ")
    a = np.linspace(-700, 700, 140_001)
    far = np.average(a < -10, weights=stats.norm.pdf(a, 0, 100) * likelihood(a))
    text = f"data y = {count}\na ~ Normal(0, 100)\ny ~ {distribution}\nfar = a < -10"
    posterior = ppl.parse(text).infer(seed=seed)
    assert posterior.converged
    assert_means(posterior, {"far": far})


@pytest.mark.parametrize(("sd", "converged"), [(1000, False), (3, True)])
def test_the_log_scale_of_effects_that_are_integrated_out(sd, converged):
    """By quadrature, a quarter of the first posterior lies below zero."""
    text = f"""
data y[J] = [56, 8, -33, 7, -15, 1, 42, 12], se[J] = [15, 10, 16, 11, 9, 11, 10, 18]
mu ~ Normal(0, 1000)
log_tau ~ Normal(0, {sd})
for j in 1..J:
    effect[j] ~ Normal(mu, exp(log_tau))
    y[j] ~ Normal(effect[j], se[j])
"""
    posterior = ppl.parse(text).infer(seed=1)
    assert posterior.converged == converged
    assert converged or any(SPIKE in warning for warning in posterior.warnings)


def test_a_plateau_is_weighed_without_the_curvature_of_the_other_unknowns(monkeypatch):
    """As at a kink, where finite differences give a Hessian of zero."""
    curvature_at = plateaus.curvature_at

    def level(*arguments):
        curvature = curvature_at(*arguments)
        return curvature._replace(precision=0 * curvature.precision)

    monkeypatch.setattr(plateaus, "curvature_at", level)
    a = np.linspace(-700, 700, 140_001)
    _, likelihood = LEVELLING["a logit beside guessing"]
    far = np.average(a < -10, weights=stats.norm.pdf(a, 0, 100) * likelihood(a))
    text = """
data y = 69, z = 1
a ~ Normal(0, 100)
y ~ Binomial(100, 0.5 + 0.5 * sigmoid(a))
b ~ Logistic(0, 1)
z ~ Logistic(b, 1)
far = a < -10
"""
    posterior = ppl.parse(text).infer(seed=1)
    assert posterior.converged
    assert_means(posterior, {"far": far, "b": 0.5})


def test_a_poor_curvature_among_the_draws_makes_no_plateau_heavy(monkeypatch):
    curvature_at = plateaus.curvature_at

    def too_sharp(sampler, chain, point, variances):
        curvature = curvature_at(sampler, chain, point, variances)
        factor = 1e80 if abs(point).max() < 3 else 1
        return curvature._replace(precision=factor * curvature.precision)

    monkeypatch.setattr(plateaus, "curvature_at", too_sharp)
    text = """
data y = 160, z = 1
a ~ Normal(0, 100)
y ~ Binomial(200, 0.5 + 0.5 * sigmoid(a))
b ~ Logistic(0, 1)
z ~ Logistic(b, 1)
"""
    posterior = ppl.parse(text).infer(seed=1)
    assert posterior.converged
    assert not any("hops" in step.step for step in posterior.plan)


def groups(scale, likelihood, y):
    text = f"""
data y[J]
v ~ Gamma(0.001, 0.001)
mu ~ Normal(0, 10)
for j in 1..J:
    effect[j] ~ Normal(mu, {scale})
    y[j] ~ {likelihood}
"""
    return ppl.parse(text).infer({"y": y}, seed=1)


MEASURED = np.array([-3.1, 0.4, 4.3, 3.0, -1.8, 2.2, -4, 0.3])
NORMAL = "Normal(effect[j], 1.4)"
POISSON = "Poisson(exp(effect[j]))"


# By quadrature, the spikes hold 36% and 27% of these two posteriors.
@pytest.mark.parametrize(
    ("likelihood", "y"), [(NORMAL, MEASURED), (POISSON, [5, 19, 9, 25, 12, 5, 18, 11, 21, 6])]
)
def test_a_spike_in_a_variance_is_flagged(likelihood, y):
    posterior = groups("sqrt(v)", likelihood, y)
    assert not posterior.converged
    assert any(SPIKE in warning for warning in posterior.warnings)


@pytest.mark.parametrize(
    ("scale", "likelihood", "y"),
    [
        ("sqrt(v)", NORMAL, 2 * MEASURED),
        ("sqrt(v)", POISSON, [2, 35, 9, 41, 12, 3, 26, 11, 29, 6]),
        ("1 / sqrt(v)", NORMAL, MEASURED),
    ],
)
def test_a_spike_that_the_data_rule_out_is_not(scale, likelihood, y):
    assert groups(scale, likelihood, y).converged


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_sampler_without_gradients_finds_a_spike_at_a_bound(seed):
    def likelihood(r):
        return stats.binom.pmf(69, 100, 0.5 + 0.5 * r)

    away, _ = integrate.quad(lambda r: likelihood(r) * stats.beta.pdf(r, 0.001, 1), 0.01, 1)
    spike = likelihood(0) * stats.beta.cdf(0.01, 0.001, 1)
    text = "data y = 69\nr ~ Beta(0.001, 1)\ny ~ Binomial(100, 0.5 + 0.5 * r)\nlow = r < 0.01"
    posterior = ppl.parse(text).infer(method="metropolis", seed=seed)
    assert_means(posterior, {"low": spike / (spike + away)})


# The search alone, given draws that are standard normal.

PEAK_BESIDE_A_PLATEAU = "factor -a^2 / 2 if a > -6 else {height}"


def normal_draws(sampler):
    return np.random.default_rng(1).standard_normal((4, 500, sampler.size))


def plateaus_of(text):
    sampler = warmed_up(text).sampler
    return plateaus.missed_plateaus(sampler, normal_draws(sampler))


def beside_a_peak(height, sd=100):
    return f"a ~ Normal(0, {sd})\n{PEAK_BESIDE_A_PLATEAU.format(height=height)}\n"


def test_a_tail_that_falls_like_a_normal_is_not_followed(monkeypatch):
    monkeypatch.delattr(plateaus._PlateauSearch, "_tail")
    assert not plateaus_of("a ~ Normal(0, 1)\nfactor sin(a) / 10")


def test_a_likelihood_that_falls_as_a_power_is_no_plateau():
    assert not plateaus_of("a ~ Normal(0, 1e4)\nfactor -log(1 + a^2)")


def test_a_plateau_that_outweighs_the_draws_past_all_doubles_is_a_region():
    (plateau,) = plateaus_of(beside_a_peak(height=1000))
    assert 1e100 < plateau.odds < np.inf and plateau.region.centre[0] < -6


@pytest.mark.parametrize(("edge", "can_be_sampled"), [(-200, True), (-709, False)])
def test_an_edge_where_an_exponential_may_overflow_is_not_believed(edge, can_be_sampled):
    (plateau,) = plateaus_of(beside_a_peak(height=-5, sd=1000) + f"factor log(a > {edge})")
    assert (plateau.region is not None) == can_be_sampled


def test_only_a_few_plateaus_of_a_long_array_are_weighed():
    text = "a[1..30] ~ Normal(0, 100)\nfor j in 1..30: factor -a[j]^2 / 2 if a[j] > -6 else -5"
    assert 0 < len(plateaus_of(text)) < 10


ODDS = np.exp(-5) * 100 * stats.norm.cdf(-0.06)  # of a plateau at -5 to the peak


def test_a_heavy_tail_in_another_unknown_does_not_lower_the_odds():
    """A Gaussian of the same variance overstates its entropy."""
    sampler = warmed_up(beside_a_peak(height=-5) + "b ~ Cauchy(0, 1)\nfactor -b^2 / 1e4").sampler
    draws = normal_draws(sampler)
    draws[..., 1] = np.clip(np.random.default_rng(2).standard_cauchy(draws.shape[:2]), -99, 99)
    (plateau,) = plateaus.missed_plateaus(sampler, draws)
    assert plateau.odds == pytest.approx(ODDS, rel=0.3)


def test_a_large_model_is_weighed_without_a_hessian(monkeypatch):
    monkeypatch.delattr(plateaus, "curvature_at")
    monkeypatch.setattr(plateaus, "MAX_HESSIAN_SIZE", 1)
    (plateau,) = plateaus_of(beside_a_peak(height=-5) + "b ~ Normal(0, 1)\nfactor sin(b) / 10")
    assert plateau.odds == pytest.approx(ODDS, rel=0.3)
