"""A validity check that one observation alone relies on is left out with it."""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.workflow.compare import refitting

GRID = (np.arange(20000)[:, None] + 0.5) / 20000
X, Y = np.array([1, 1, 1, 1, 8]), np.array([0, 0, 0, 0, 1])


def left_out(prior, likelihoods):
    """From likelihoods shaped (states, rows), which are NaN where a row is invalid."""
    f = np.nan_to_num(likelihoods)
    without = [(prior * np.delete(f, i, 1).prod(1)).sum() for i in range(f.shape[1])]
    return np.log((prior * f.prod(1)).sum() / np.array(without))


def assert_refit_gives(wanted, text, data):
    post = ppl.parse(text).infer(data, seed=1)
    loo = post.loo()
    assert not loo.unreliable
    assert loo.pointwise == pytest.approx(wanted, abs=0.1)


@pytest.mark.parametrize(
    "rows",
    [
        "y ~ Bernoulli(b * x)",
        "for i in 1..N: y[i] ~ Bernoulli(b * x[i])",
        "y[1] ~ Bernoulli(b)\nfor i in 2..N: y[i] ~ Bernoulli(b * x[i])",
        "for i in 1..N:\n    z[i] ~ Bernoulli(b * x[i])\n    y[i] ~ Bernoulli(z[i])",
    ],
)
def test_a_row_that_alone_bounds_a_parameter_is_refitted_without_its_check(rows):
    wanted = left_out(1, stats.bernoulli.pmf(Y, GRID * X))
    assert_refit_gives(wanted, f"data y[N], x[N]\nb ~ Uniform(0, 1)\n{rows}", {"x": X, "y": Y})


def test_a_negative_rate_predicts_nothing():
    x, y, b = np.array([1, 1, 1, -5]), np.array([1, 2, 1, 3]), 12 * GRID - 6
    wanted = left_out(stats.norm.pdf(b[:, 0]), stats.poisson.pmf(y, 2 + b * x))
    text = "data y[N], x[N]\nb ~ Normal(0, 1)\ny ~ Poisson(2 + b * x)"
    assert_refit_gives(wanted, text, {"x": x, "y": y})


def test_a_finite_unknown_is_summed_over_the_values_that_the_other_rows_allow():
    text = "data e[T]\nL ~ DiscreteUniform(1, 10)\nfor k in 1..T: e[k] ~ Bernoulli(k^2 / L)"
    e, chances = [0, 0, 1], np.array([1, 4, 9]) / np.arange(1, 11)[:, None]
    loo = ppl.parse(text).infer({"e": e}, seed=1).loo(refit=False)
    assert not loo.unreliable
    assert loo.pointwise == pytest.approx(left_out(1, stats.bernoulli.pmf(e, chances)))


def test_a_check_that_rows_share_stays_in_force():
    post = ppl.parse("data y[N]\nb ~ Uniform(0, 2)\ny ~ Bernoulli(b)").infer({"y": Y}, seed=1)
    wanted = left_out(1, stats.bernoulli.pmf(Y, GRID))
    assert post.loo(refit=False).pointwise == pytest.approx(wanted, abs=0.15)


def test_a_check_that_no_value_of_the_rows_own_label_meets_is_found():
    text = """data y[N], x[N]
b ~ Uniform(0, 1)
for i in 1..N:
    z[i] ~ Bernoulli(0.5)
    y[i] ~ Bernoulli(b * x[i] * (1 if z[i] else 0.9))"""
    either = [np.nan_to_num(stats.bernoulli.pmf(Y, GRID * X * scale)) for scale in (1, 0.9)]
    assert_refit_gives(left_out(1, np.mean(either, 0)), text, {"x": X, "y": Y})


@pytest.mark.parametrize(("centre", "sd"), [(0, 20), (5, 2)])
def test_a_row_that_alone_rules_out_a_distant_mode_is_refitted(centre, sd):
    text = f"""data x[N], y[N]
m ~ Normal({centre}, {sd})
y ~ Normal(abs(m - {centre}) if x == 0 else m - {centre}, 0.2)"""
    x, y, m = np.array([0, 0, 0, 0, 0, 1]), np.array([2, 2.1, 1.9, 2, 2.05, 2]), 8 * GRID - 4
    likelihoods = stats.norm.pdf(y, np.where(x, m, abs(m)), 0.2)
    wanted = left_out(stats.norm.pdf(m[:, 0], 0, sd), likelihoods)
    post = ppl.parse(text).infer({"x": x, "y": y}, seed=1)
    assert post.loo(refit=False).k[-1] == np.inf
    loo = post.loo()
    assert not loo.unreliable and loo.pointwise == pytest.approx(wanted, abs=0.15)


def test_a_sensor_that_alone_rules_out_a_mirror_image_is_refitted():
    text = """
data d[N], u[N], v[N]
a ~ Normal(0, 10)
b ~ Normal(0, 10)
d ~ Normal(sqrt((a - u)^2 + (b - v)^2), 0.05)
"""
    u = np.append(np.linspace(-5, 5, 20), 1)
    v = np.append(0.7 * u[:-1], 1.5)
    post = ppl.parse(text).infer({"d": np.hypot(u + 1, v - 4), "u": u, "v": v}, seed=1)
    loo = post.loo(refit=False)
    assert np.flatnonzero(loo.k > loo.k_limit).tolist() == [20]
    # The line passes through the prior's centre, so the image holds half of the mass.
    again = refitting.refitted(post.engine, loo)
    assert again.pointwise[20] == pytest.approx(loo.pointwise[20] - np.log(2), abs=0.15)


def test_a_time_that_alone_rules_out_an_alias_is_unreliable():
    text = "data y[N], t[N]\nw ~ Uniform(0, 6.28)\ny ~ Normal(cos(w * t), 0.02)"
    t = np.append(np.arange(1, 16), 2.5)
    loo = ppl.parse(text).infer({"y": np.cos(1.1 * t), "t": t}, seed=1).loo(refit=False)
    assert np.flatnonzero(loo.k > loo.k_limit).tolist() == [15]


OUTLYING = np.array([0.1, -0.1, 0.05, 0, -0.05, 0.12, 2])


def test_an_outlier_that_rules_out_a_hypothesis_about_a_scale():
    s = 4 * GRID
    prior = sum(stats.lognorm.pdf(s[:, 0], 0.1, scale=scale) for scale in (0.1, 1.6))
    text = "data y[N]\nh ~ Bernoulli(0.5)\ns ~ LogNormal(log(0.1 if h else 1.6), 0.1)\n"
    loo = ppl.parse(text + "y ~ Normal(0, s)").infer({"y": OUTLYING}, seed=1).loo()
    assert loo.pointwise == pytest.approx(left_out(prior, stats.norm.pdf(OUTLYING, 0, s)), abs=0.4)


def test_an_outlier_that_rules_out_a_hypothesis_whose_parameter_is_otherwise_free():
    a, s = 8 * GRID - 4, 2 * GRID
    prior = np.concatenate([8 * stats.norm.pdf(a, 0, 300), 2 * stats.lognorm.pdf(s, 0.1)])[:, 0]
    rows = np.concatenate([stats.norm.pdf(OUTLYING, a, 0.1), stats.norm.pdf(OUTLYING, 0, s)])
    text = "data y[N]\nh ~ Bernoulli(0.5)\na ~ Normal(0, 300)\ns ~ LogNormal(0, 0.1)\n"
    text += "y ~ Normal(a, 0.1) if h else Normal(0, s)"
    loo = ppl.parse(text).infer({"y": OUTLYING}, seed=1).loo()
    assert loo.pointwise == pytest.approx(left_out(prior, rows), abs=0.4)


def test_a_row_with_a_label_of_its_own_that_alone_sets_a_bound():
    y, top = np.array([1, 2, 1.5, 0.5, 2.2, 6]), 20 * GRID
    text = "data y[N]\ntop ~ Uniform(0, 20)\nz[1..N] ~ Bernoulli(0.5)\n"
    loo = ppl.parse(text + "y ~ Uniform(0, top if z else top / 2)").infer({"y": y}, seed=1).loo()
    wanted = left_out(1, (0.5 * (y < top) + (y < top / 2)) / top)
    assert not loo.unreliable and loo.pointwise == pytest.approx(wanted, abs=0.2)


def test_a_row_with_an_effect_of_its_own_that_alone_rules_out_a_mirror_image():
    h, v = np.array([0, 0, 0, 0, 2]), 12 * GRID - 6
    d = np.hypot(1, h - 2.5)
    text = "data h[N], d[N]\nv ~ Normal(0, 4)\ne[1..N] ~ Normal(0, 0.1)\n"
    text += "d ~ Normal(sqrt(1 + (h - v)^2) + e, 0.1)"
    rows = stats.norm.pdf(d, np.hypot(1, h - v), 0.02**0.5)
    assert_refit_gives(left_out(stats.norm.pdf(v[:, 0], 0, 4), rows), text, {"h": h, "d": d})
