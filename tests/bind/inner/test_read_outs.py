"""Posteriors that have no closed form, and what can be read off any posterior."""

import numpy as np
import pytest
from engine_helpers import assert_close
from observer_helpers import answer, check, either_route, inner
from scipy import integrate, optimize, special, stats


def normalised(density, low, high):
    total = integrate.quad(density, low, high, epsrel=1e-12)[0]
    return np.log(total), lambda x: density(x) / total


@either_route
def test_each_read_out_of_a_posterior_by_quadrature(route):
    log_total, pdf = normalised(lambda t: stats.norm.pdf(1.3, t, 0.2 * t) / 1.5, 0.5, 2)

    def mean(f, high=2):
        return integrate.quad(lambda t: f(t) * pdf(t), 0.5, high, epsrel=1e-12)[0]

    median = optimize.brentq(lambda x: mean(np.ones_like, x) - 0.5, 0.5, 2)
    peak = optimize.minimize_scalar(lambda t: -pdf(t), (1, 1.5), tol=1e-10).x
    asked = "m(a) given x = 1.3"
    wanted = {
        f"evidence({asked})": log_total,
        f"expect(t in {asked})": mean(lambda t: t),
        f"expect(t < 1 in {asked})": mean(np.ones_like, 1),
        f"quantile(posterior(t in {asked}), 0.5)": median,
        f"quantile(posterior(log(t) in {asked}), 0.5)": np.log(median),
        f"mode(posterior(t in {asked}))": peak,
        f"entropy(posterior(t in {asked}))": mean(lambda t: -np.log(pdf(t))),
        f"logpdf(posterior(t in {asked}), 1)": np.log(pdf(1)),
    }
    check(inner("t ~ Uniform(0.5, 2); x ~ Normal(t, a * t)"), route, wanted, rtol=1e-6, a=0.2)


@either_route
def test_a_cue_far_outside_a_bounded_prior(route):
    model = inner("s ~ Uniform(-2, 6); x ~ Normal(s, a)")
    wanted = {
        "evidence(m(a) given x = -60)": stats.norm.logsf(58) - np.log(8),
        "expect(s > -1.99 in m(a) given x = -60)": np.exp(
            np.diff(stats.norm.logsf([58, 58.01]))[0]
        ),
    }
    check(model, route, wanted, rtol=1e-6, a=1.0)


def test_two_unknowns_without_a_closed_form():
    def density(s, u):
        return np.exp(-abs(s) - (1 - s) ** 2 / (2 * u * u)) / u

    def integral(f):
        halves = [(-30, 0), (0, 30)]
        return sum(integrate.dblquad(f, 0.5, 2, *half, epsrel=1e-9)[0] for half in halves)

    wanted = integral(lambda s, u: s * u * density(s, u)) / integral(density)
    model = inner("s ~ Laplace(0, 1); u ~ Uniform(0.5, 2); x ~ Normal(s, u)")
    assert_close(answer(model + "y = expect(s * u in m(0) given x = 1)"), wanted, rtol=1e-6)


@either_route
def test_read_outs_of_finitely_many_values(route):
    model = inner("k ~ Categorical([a, 0.3, 0.45 - a, 0.25]); v = (k - 2.5)^2 / 10")
    wanted = {
        "mode(posterior(k in m(a)))": 1,
        "mode(posterior(v in m(a)))": 0.225,
        "quantile(posterior(v in m(a)), 0.35)": 0.025,
        "quantile(posterior(v in m(a)), 0.36)": 0.225,
        "entropy(posterior(v in m(a)))": stats.entropy([0.35, 0.65]),
        "entropy(Poisson(3))": stats.poisson(3).entropy(),
        "mode(Gamma(3, a))": 5,
    }
    check(model, route, wanted, rtol=1e-6, a=0.4)


@either_route
def test_the_best_of_several_actions_under_a_loss(route):
    losses = "[expect(abs(s - k / 2) + 3 * (s > k / 2) in m(a)) for k in 1..6]"
    law, actions = stats.norm(1, 0.5), np.arange(1, 7) / 2
    wanted = [law.expect(lambda s, k=k: abs(s - k)) + 3 * law.sf(k) for k in actions]
    questions = {losses: wanted, f"argmin({losses})": np.argmin(wanted) + 1}
    check(inner("s ~ Normal(a, 0.5)"), route, questions, rtol=1e-6, a=1.0)


@pytest.mark.parametrize("subject", ["lo <= 500 <= hi", "hi - lo"])
def test_a_grid_of_a_million_settings(subject):
    lo, hi = np.meshgrid(np.arange(1, 1001), np.arange(1, 1001))
    weights = np.where((lo <= 400) & (hi >= 400), 1 / np.maximum(hi - lo + 1, 1) / (1001 - lo), 0)
    values = hi - lo if subject == "hi - lo" else (lo <= 500) & (hi >= 500)
    body = "lo ~ DiscreteUniform(1, a); hi ~ DiscreteUniform(lo, a); x ~ DiscreteUniform(lo, hi)"
    found = answer(inner(body) + f"y = expect({subject} in m(1000) given x = 400)")
    assert_close(found, np.average(values, weights=weights))


def test_rates_that_many_settings_of_the_labels_pick_among():
    body = "k[1..5] ~ Bernoulli(0.5); p[1..2] ~ Beta(1, 1); x[1..5] ~ Bernoulli(p[k + 1])"
    labels = np.indices([2] * 5).reshape(5, -1).T
    seen = np.array([1, 1, 0, 1, 0])
    weights = np.prod(
        [special.beta(1 + z @ seen, 1 + z @ (1 - seen)) for z in (labels, 1 - labels)], 0
    )
    found = answer(inner(body) + f"y = expect(k[1] == k[2] in m(0) given x = {seen.tolist()})")
    assert_close(found, np.average(labels[:, 0] == labels[:, 1], weights=weights))


def test_a_long_formula_of_many_settings():
    body = (
        "lo ~ DiscreteUniform(1, 110); hi ~ DiscreteUniform(1, 110);"
        "x ~ Categorical(weights=[0.1 + (lo <= n <= hi) for n in 1..40])"
    )
    lo, hi = np.indices([110, 110]).reshape(2, -1, 1) + 1
    weights = 0.1 + ((lo <= np.arange(1, 41)) & (np.arange(1, 41) <= hi))
    wanted = np.average(np.hstack([lo, hi]), 0, weights[:, 6] / weights.sum(1))
    assert_close(answer(inner(body) + "y = expect([lo, hi] in m(0) given x = 7)"), wanted)


def test_two_rates_with_no_closed_form_that_labels_pick_among():
    body = "k[1..3] ~ Bernoulli(0.5); p[1..2] ~ Uniform(0.1, 0.9); x[1..3] ~ Bernoulli(p[k + 1])"
    labels = np.indices([2] * 3).reshape(3, -1).T
    seen = np.array([1, 1, 0])
    weights = 1
    for a, b in ((1 + z @ seen, 1 + z @ (1 - seen)) for z in (labels, 1 - labels)):
        weights *= special.beta(a, b) * (special.betainc(a, b, 0.9) - special.betainc(a, b, 0.1))
    found = answer(inner(body) + "y = expect(k[1] == k[2] in m(0) given x = [1, 1, 0])")
    assert_close(found, np.average(labels[:, 0] == labels[:, 1], weights=weights), rtol=1e-6)


def test_a_front_in_the_log_of_a_complement():
    """sigmoid(log u + log 3) = 3u / (1 + 3u), and u = 1 - s is uniform."""
    model = inner("s ~ Uniform(0, 1); r ~ Bernoulli(sigmoid(log(1 - s) + log(3)))")
    check(model, "folded", {"exp(evidence(m(1) given r = 1))": 1 - np.log(4) / 3}, rtol=1e-6)
