"""The special cases that keep the pointwise likelihood accurate, honest and cheap."""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.inference.pointwise import (
    adaptive_quadrature,
    excluded_regions,
    quadrature_plan,
    unit_integrals,
    unit_sums,
)
from ppl.inference.pointwise.likelihood import Likelihood


def fit(text, **data):
    return ppl.parse(text.replace("; ", "\n")).infer(data, seed=1, draws=500)


def likelihood_of(post):
    return Likelihood(post.engine.bound, post.engine.draws, post.engine.settings)


def test_integrals_that_no_kept_unknown_affects_are_the_same_at_every_draw():
    y = np.array([0, 3, 11])
    post = fit("data y[N]; for i in 1..N: r[i] ~ Gamma(2, 0.5); y ~ Poisson(r)", y=y)
    logs = post.log_likelihood()["y"]
    assert not np.ptp(logs, axis=(0, 1)).any()
    assert logs[0, 0] == pytest.approx(stats.nbinom.logpmf(y, 2, 1 / 3), abs=0.005)


EFFECTS = "data y[N], nu[N]; m ~ Normal(0, 0.3); for i in 1..N: u[i] ~ Normal(m, 1); "
EFFECTS += "for i in 1..N: y[i] ~ StudentT(nu[i], u[i], 0.5)"


def test_one_hard_unit_does_not_give_its_nodes_to_all_the_others(monkeypatch):
    post = fit(EFFECTS, y=np.linspace(-1, 1, 40), nu=[0.5] + [1e4] * 39)
    work = likelihood_of(post).work
    monkeypatch.setattr(quadrature_plan, "MIN_EASY_SHARE", 1)
    assert work < likelihood_of(post).work


def test_a_draw_that_is_harder_than_the_pilot_gets_more_nodes(monkeypatch):
    text = "data y[N]; s ~ LogNormal(0, 0.05); for i in 1..N: u[i] ~ Normal(0, 1); "
    post = fit(text + "for i in 1..N: y[i] ~ Laplace(u[i], 5 * s)", y=[0.5, -1.0, 2.0])
    monkeypatch.setattr(unit_integrals, "REFINED_ERROR", 0.0)  # every draw is too hard
    likelihood = likelihood_of(post)
    draws = likelihood.completed(post.engine.draws)
    counts = set()

    def counting(f, peak, count, rng):
        counts.add(count)
        return adaptive_quadrature.integrate(f, peak, count, rng)

    monkeypatch.setattr(unit_integrals, "integrate", counting)
    assert not likelihood.score(draws).is_doubtful.any()
    assert max(counts) >= unit_integrals.REFINEMENT * min(counts)


def test_a_search_that_ends_far_below_the_peak_makes_its_unit_doubtful(monkeypatch):
    text = "data y[N]; m ~ Normal(0, 1); for i in 1..N: u[i] ~ Normal(m, 1); y ~ Normal(u, 1)"
    post = fit(text, y=[0.5, -1.0, 2.0])
    likelihood = likelihood_of(post)
    draws = likelihood.completed(post.engine.draws)
    assert not likelihood.score(draws).is_doubtful.any()

    def giving_up(f, guess):
        peak = adaptive_quadrature.find_peak(f, guess)
        peak.is_unfinished[:] = True
        return peak

    monkeypatch.setattr(unit_integrals, "find_peak", giving_up)
    assert likelihood.score(draws).is_doubtful.all()


def test_a_sum_whose_floor_is_too_near_its_answer_is_not_trusted(monkeypatch):
    text = "data y[N]; m ~ Normal(2, 0.3); for i in 1..N: z[i] ~ Bernoulli(0.5); "
    post = fit(text + "for i in 1..N: y[i] ~ Normal(m * z[i], 1)", y=[0.5, -1.0, 2.0])
    assert not post.loo(refit=False).unreliable
    monkeypatch.setattr(unit_sums, "FLOOR_DEPTH", 5.0)
    likelihood = likelihood_of(post)
    assert likelihood.score(likelihood.completed(post.engine.draws)).is_doubtful.all()


def test_a_change_of_sign_finds_the_one_datum_that_fixes_the_sign(monkeypatch):
    # The search for modes is cut short in a large model, so the moves must manage without it.
    monkeypatch.setattr(excluded_regions, "objections_to_modes", lambda *_: [])
    text = "data y[N], z; b ~ Normal(0, 1000); y ~ Normal(b^2, 0.5); z ~ Normal(b, 0.5)"
    post = fit(text, y=9 + np.linspace(-0.5, 0.5, 12), z=3.0)
    assert likelihood_of(post).excluding_units().tolist() == [False] * 12 + [True]


def test_a_draw_that_rounded_onto_a_bound_is_no_sign_of_a_second_peak():
    text = "data k[N]; b ~ Uniform(0.02, 0.05); p[1..N] ~ Beta(2, b); k ~ Binomial(20, p)"
    post = fit(text, k=[20, 20, 20, 19])
    assert (post["p"] == 1).any()
    (ratio,) = likelihood_of(post)._ratios
    assert all(integral._follows_peak for integral in ratio.numerators)
