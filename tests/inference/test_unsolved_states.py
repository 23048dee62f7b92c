"""An answer fails if a solver fails where its posterior has mass, whatever the method."""

import pytest
from engine_helpers import assert_means

import ppl
from ppl.inference import unsolved_states

# The root is `a`, if that is below 1.
HEAD = "def f(x, a) = x - a\ndef solved(a) = root(f, -9, 1, a)\n"
CUT_SHORT = "`root(f, -9, 1, a)` on line 2 fails in"


def fit(text, **options):
    return ppl.parse(HEAD + text).infer(seed=1, **options)


def assert_cut_short(posterior, where=""):
    assert not posterior.converged
    assert all(words in posterior.warnings[0] for words in (CUT_SHORT, "opposite signs", where))


@pytest.mark.parametrize(
    ("method", "y"),
    [(method, 0.7) for method in ("auto", "rejection", "importance", "smc", "laplace")]
    + [("map", 2)],
)
def test_failures_beside_the_draws(method, y):
    text = f"data y = {y}\na ~ Normal(0, 1)\ny ~ Normal(solved(a), 0.2)"
    assert_cut_short(fit(text, method=method), "beside the draws")


def test_some_states_are_tried_whatever_they_cost(monkeypatch):
    monkeypatch.setattr(unsolved_states, "WORK", 0)
    text = "data y = 0.7\na ~ Normal(0, 1)\ny ~ Normal(solved(a), 0.2)"
    assert_cut_short(fit(text, method="importance"), "beside the draws")


def test_a_rare_failure_far_from_the_draws_is_a_caution():
    """It holds 0.05% of the prior."""
    text = "data y = -3\na ~ Normal(-2.3, 1)\ny ~ Normal(solved(a), 0.2)"
    posterior = ppl.parse(HEAD + text).infer(method="importance", seed=3)
    (caution,) = posterior.warnings
    assert posterior.converged and "away from the draws" in caution and "0.0%" not in caution


@pytest.mark.parametrize("method", ["auto", "importance"])
def test_a_mode_that_lies_wholly_where_a_root_fails(method):
    """Half of the posterior is near a = 3."""
    posterior = fit("data y = 9\na ~ Normal(0, 2)\ny ~ Normal(solved(a) ^ 2, 1)", method=method)
    assert_cut_short(posterior)
    assert "so the answer lacks a mode" in posterior.warnings[0]


@pytest.mark.parametrize("method", ["auto", "importance"])
def test_data_that_rule_out_a_root_beyond_the_bounds(method):
    """It lies there in 31% of the prior."""
    posterior = fit("data y = -2\na ~ Normal(0, 2)\ny ~ Normal(solved(a), 0.5)", method=method)
    assert_means(posterior, {"a": -2 * 16 / 17})
    (caution,) = posterior.warnings
    assert posterior.converged and "away from the draws" in caution


def test_a_root_is_followed_towards_the_end_of_its_domain():
    text = """
def g(x, a) = log(x) - a
data y = 4
a ~ Normal(0, 1.5)
y ~ Normal(log(root(g, 0.5, 1e4, a)) ^ 2, 1)
"""
    assert "lacks a mode" in fit(text).warnings[0]


def test_a_root_that_exists_nowhere_has_no_stand_in():
    text = """
def g(x, a) = x ^ 2 - a
data y = 2
a ~ Normal(2, 2)
y ~ Normal(root(g, 0, 9, a), 0.1)
"""
    posterior = fit(text, method="importance")
    assert not posterior.converged and "may have another mode" in posterior.warnings[0]


@pytest.mark.parametrize(("noise", "is_right"), [(0.1, True), (3, False)])
def test_a_start_that_may_come_after_an_observation(noise, is_right):
    """The clock allows a start of -2 or 2, and only a precise level rules out the second."""
    text = f"""
def change(t, y) = -y
data level = 0.1, clock = 4
start ~ Normal(0, 2)
level ~ Normal(ode(change, 1, [start, 0])[2], {noise})
clock ~ Normal(start ^ 2, 0.7)
"""
    assert fit(text).converged == is_right


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_a_mode_that_lies_wholly_where_a_state_overflows(method):
    """The gain allows a rate of 2 or 10. The state overflows at 7.1, which the signal allows."""
    text = """
def change(t, y, rate) = rate * y
data signal = 1, gain = 0
rate ~ Normal(5, 4)
signal ~ Normal(1 - 1 / ode(change, 1, [0, 100], rate)[2], 1)
gain ~ Normal((rate - 2) * (rate - 10), 2)
"""
    posterior = fit(text, method=method)
    assert not posterior.converged
    assert all(words in posterior.warnings[0] for words in ("must stay finite", " mode"))


@pytest.mark.parametrize(
    ("body", "call"),
    [
        ("exp((a - 7) * x)", "integral(g, 0, inf, a)"),
        ("1 + x * exp(a - 7)", "fixed_point(g, 0, a)"),
    ],
)
@pytest.mark.parametrize(("signal", "is_right"), [(0, False), (1, True)])
def test_a_mode_that_lies_wholly_where_a_sum_diverges(body, call, signal, is_right):
    """The gain allows 5 or 10. From 7 the sum is infinite, and its reciprocal is an ordinary 0."""
    text = f"""
def g(x, a) = {body}
data signal = {signal}, gain = 0
a ~ Normal(6, 3)
signal ~ Normal(1 / {call}, {0.2 if is_right else 2})
gain ~ Normal((a - 5) * (a - 10), 1)
"""
    posterior = fit(text, method="importance", draws=4000)
    assert posterior.converged == is_right
    assert ("away from the draws" if is_right else "lacks a mode") in posterior.warnings[0]


def test_a_solution_that_needs_too_many_steps_may_hide_a_mode(monkeypatch):
    monkeypatch.setattr(unsolved_states, "WORK", 0)
    text = """
def change(t, y, speed) = [speed * y[2], -speed * y[1]]
data seen = 1, gain = -1
a ~ Normal(0, 1)
seen ~ Normal(ode(change, [1, 0], [0, 1], 1e6 * (a > 2))[2, 1], 1)
gain ~ Normal(a, 0.3)
"""
    posterior = fit(text, method="importance", draws=200)
    assert not posterior.converged and "within 200,000 steps" in posterior.warnings[0]


def test_a_mode_that_lies_wholly_where_an_ode_slides():
    text = """
def change(t, y, brake) = 1 - 2 * (brake > 1) * (y > 1)
data seen = 0.5
brake ~ Uniform(0, 2)
seen ~ Normal(abs(brake - 1) + ode(change, 0, [0, 2], brake)[2] / 100, 0.05)
"""
    posterior = fit(text, method="importance", draws=200)
    assert not posterior.converged and "must not slide" in posterior.warnings[0]


def test_a_solution_that_runs_away_far_from_the_draws_is_a_caution():
    text = """
def change(t, y, a) = a * y ^ 2
data seen = -0.2
a ~ Normal(0, 1)
seen ~ Normal(1 - 1 / ode(change, 1, [0, 1], a)[2], 0.2)
"""
    posterior = fit(text, method="importance", draws=4000)
    assert_means(posterior, {"a": -0.2 * 25 / 26})
    (caution,) = posterior.warnings
    assert "must stay finite" in caution and "away from the draws" in caution


def test_a_state_may_also_run_away_to_zero():
    text = """
def change(t, y, rate) = rate * y * log(9 / y)
data seen = 6
rate ~ Normal(0, 5)
seen ~ Normal(ode(change, 1, [0, 4], rate)[2], 1)
"""
    (warning,) = [x for x in ppl.parse(text).check() if "ode(" in x]
    assert "must stay finite" in warning


@pytest.mark.parametrize(
    "prior",
    [
        "a ~ Normal(0, 1)\ncondition a ^ 3 < 1",
        "a ~ Beta(1, 0.5)",
        "b ~ Beta(2, 1)\na ~ Uniform(0, b)",
    ],
)
def test_states_that_the_model_rules_out_do_not_count(prior):
    posterior = fit(f"data y = 0.9\n{prior}\ny ~ Normal(solved(a), 0.2)", method="importance")
    assert posterior.converged and not posterior.warnings


@pytest.mark.parametrize(
    ("text", "fails"),
    [
        ("k ~ DiscreteUniform(-5, 2)\ny ~ Normal(solved(k - 0.5), 0.1)", True),
        ("k ~ Binomial(30, 0.1)\ny ~ Normal(solved(k / 29 - 1e-3), 9)", False),
        ("k ~ Binomial(10000, 0.5)\ny ~ Normal(solved((k - 5000) / 210), 9)", False),
        ("k ~ Poisson(3)\ny ~ Normal(solved(k - 5.5), 2)", True),
        ("p ~ Dirichlet(ones(3))\ny ~ Normal(solved(2 * p[1]), 9)", True),
    ],
)
def test_other_kinds_of_unknown(text, fails):
    posterior = fit(f"data y = -3.5\n{text}", method="rejection")
    assert posterior.converged != fails


def test_every_value_of_a_short_range_is_beside_the_draws():
    text = "data y = -3.5\nk ~ DiscreteUniform(-5, 2)\ny ~ Normal(solved(k - 0.5), 0.1)"
    assert_cut_short(fit(text, method="rejection"), "beside the draws")


@pytest.mark.parametrize("method", ["auto", "importance"])
def test_failure_in_every_state_is_an_error(method):
    with pytest.raises(ppl.Error, match=r"failed in every state.*opposite signs"):
        fit("data y = 0\na ~ Uniform(2, 3)\ny ~ Normal(solved(a), 1)", method=method, draws=100)


def test_one_subject_among_many():
    text = """
data y[S]
for s in 1..S:
    a[s] ~ HalfNormal(1)
    y[s] ~ Normal(solved(a[s]), 0.1)
"""
    assert_cut_short(
        ppl.parse(HEAD + text).infer({"y": [0] * 19 + [0.9]}, seed=1, draws=200, chains=1)
    )


def test_a_simulation_and_a_check():
    model = ppl.parse(HEAD + "data y = -3\na ~ Normal(0, 1)\ny ~ Normal(solved(a), 0.2)")
    assert_cut_short(model.simulate(seed=1))
    assert any(CUT_SHORT in warning for warning in model.check())


def test_a_step_of_a_filter():
    text = """
data y[T] = [0.9, -2]
x[1] ~ Normal(0, 1)
for t in 2..T: x[t] ~ Normal(x[t - 1], 1)
for t in 1..T: y[t] ~ Normal(solved(x[t]), 0.2)
"""
    filtered = fit(text, filter=True)
    assert not filtered.converged and CUT_SHORT in filtered.warnings[0]
