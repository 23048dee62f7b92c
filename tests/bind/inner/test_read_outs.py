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


@either_route
def test_read_outs_under_a_prior_with_poles(route):
    """The cue is flat on the prior's support, so the posterior is the prior, by quadrature."""
    model = inner("s ~ Beta(a, 0.05); x ~ Uniform(s - 5, s + 5)")
    belief, odds = (f"posterior({x} in m(a) given x = 0)" for x in ("s", "logit(s)"))
    prior = stats.beta(0.01, 0.05)
    wanted = {
        f"log(quantile({belief}, 0.05))": np.log(prior.ppf(0.05)),  # below 1e-100
        f"quantile({odds}, 0.99)": -special.logit(stats.beta(0.05, 0.01).ppf(0.01)),
        f"cdf({belief}, 1e-200)": prior.cdf(1e-200),
        f"entropy({belief})": prior.entropy(),
    }
    check(model, route, wanted, rtol=1e-5, a=0.01)


def test_the_log_odds_of_a_beta_keep_their_digits():
    odds = "posterior(logit(s) in m(0.05) given x = 4)"
    mirrored = stats.beta(0.05, 4.05)
    wanted = {
        f"quantile({odds}, 0.9)": -special.logit(mirrored.ppf(0.1)),
        f"cdf({odds}, 50)": mirrored.sf(special.expit(-50)),
        f"logpdf({odds}, 50)": mirrored.logpdf(special.expit(-50)) - 50,
    }
    check(inner("s ~ Beta(a, a); x ~ Binomial(4, s)"), "folded", wanted)


@either_route
def test_the_posterior_of_a_rating(route):
    model = inner("s ~ Normal(0, 1); x ~ Normal(s, a); rating = 1 + (s > -0.5) + (s > 0.6)")
    masses = np.diff(stats.norm.cdf([-np.inf, -0.5, 0.6, np.inf], 0.5, 0.5**0.5))
    belief = "posterior(rating in m(a) given x = 1)"
    wanted = {
        f"logpdf({belief}, 1)": np.log(masses[0]),
        f"entropy({belief})": stats.entropy(masses),
        f"mode({belief})": 2,
    }
    check(model, route, wanted, a=1.0)


def test_a_ratio_of_lognormals_is_lognormal():
    wanted = {"cdf(posterior(2 * r / s in m(2)), 3)": stats.norm.cdf(np.log(1.5), -1, 5**0.5)}
    check(inner("r ~ LogNormal(0, 1); s ~ LogNormal(1, a)"), "folded", wanted)


def test_chances_that_sum_to_one_only_to_rounding():
    low, high = "sigmoid(-a * s)", "sigmoid(2 - a * s)"
    model = inner(f"s ~ Normal(0, 1); x ~ Categorical([{low}, {high} - {low}, 1 - {high}])")
    log_total, _ = normalised(
        lambda s: stats.norm.pdf(s) * (special.expit(2 - 2 * s) - special.expit(-2 * s)), -9, 9
    )
    check(model, "folded", {"evidence(m(2) given x = 2)": log_total}, rtol=1e-6)


def test_a_bound_that_differs_by_trial_leaves_a_bell_its_closed_form():
    model = inner("s ~ Uniform(-1, a); u ~ LogNormal(0, 0.3); x ~ Normal(s, u)")

    def mean(top):
        def density(u):
            return stats.lognorm.pdf(u, 0.3) * (special.ndtr(top / u) - special.ndtr(-1 / u))

        _, pdf = normalised(density, 0.05, 20)
        return integrate.quad(lambda u: u * pdf(u), 0.05, 20)[0]

    found = answer(model + "for k in 1..2: y[k] = expect(u in m(k) given x = 0)")
    assert_close(found, [mean(1), mean(2)], rtol=1e-6)


def test_causal_support_under_a_noisy_or():
    model = inner(
        "link ~ Bernoulli(a); b ~ Beta(1, 1); w ~ Beta(1, 1); off ~ Binomial(8, b);"
        "on ~ Binomial(8, 1 - (1 - b) * (1 - link * w))"
    )
    nodes, weights = special.roots_sh_legendre(10)
    b, w = nodes[:, None], nodes
    without, within = (
        weights @ (stats.binom.pmf(2, 8, b) * stats.binom.pmf(6, 8, b + x - b * x)) @ weights
        for x in (0 * w, w)
    )
    wanted = {"expect(link in m(0.5) given off = 2, on = 6)": within / (within + without)}
    check(model, "folded", wanted, rtol=1e-6)
