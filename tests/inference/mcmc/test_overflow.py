"""A formula that overflows, and that no rewrite makes stable, must not pass for a bound."""

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import special
from warmed_chains import warmed_up

import ppl
from ppl.inference.mcmc.overflow import overflow_faults

DATA = {"a": [22, 18, 25, 20, 800], "b": [20, 19, 22, 21, 500], "c": [1, 0, 1, 1, 1]}
CUT_SHORT = "leaves the range of doubles"
BY_HAND = "c ~ Bernoulli(sqrt(exp(t * a)) / sqrt(exp(t * a) + exp(t * b)))"


def fit(statement):
    text = f"data a[N], b[N], c[N]\nt ~ Uniform(0, 5)\n{statement}"
    return ppl.parse(text).infer(DATA, seed=1)


@pytest.mark.parametrize(
    "statement",
    [
        BY_HAND,
        "c ~ Bernoulli(sqrt(exp(-t * b)) / sqrt(exp(-t * a) + exp(-t * b)))",
        "c ~ Bernoulli(sqrt(a^(30 * t)) / sqrt(a^(30 * t) + (b + 0.5 * (a - b))^(30 * t)))",
        "w = exp(t * a / 2) * exp(t * b / 2)\nc ~ Bernoulli(sqrt(w) / sqrt(w + exp(t * b)))",
        "for i in 1..N: factor t * (a[i] if c[i] else b[i]) - log(sqrt(exp(2 * t * a[i]) + 1))",
    ],
)
def test_a_posterior_that_overflow_cuts_short_fails(statement):
    posterior = fit(statement)
    assert not posterior.converged
    assert any(CUT_SHORT in warning for warning in posterior.warnings)


@pytest.mark.parametrize(
    ("statement", "most"),
    [
        ("c ~ Bernoulli(exp(t * a) / (exp(t * a) + exp(t * b)))\ncondition t < 0.8", 0.8),
        ("c ~ Bernoulli(1 / (1 + exp(t * (b - a))))", 5),
        ("c ~ Bernoulli(sigmoid(t * (a - b)))\ncondition t^2 + exp(t) < 4 + exp(2)", 2),
    ],
)
def test_one_that_it_leaves_whole_is_right(statement, most):
    t = np.linspace(0, most, 20_001)
    signed_gaps = np.subtract(DATA["a"], DATA["b"]) * (2 * np.array(DATA["c"]) - 1)
    likelihood = special.expit(np.outer(t, signed_gaps)).prod(1)
    posterior = fit(statement)
    assert posterior.converged
    assert_means(posterior, {"t": np.average(t, weights=likelihood)})


def is_cut_short(text, data):
    posterior = ppl.parse(text).infer(data, seed=1, draws=250)
    return any(CUT_SHORT in warning for warning in posterior.warnings)


def test_an_edge_behind_many_constraints_is_found():
    text = """data a[N], b[N], c[N]
p ~ Beta(2, 2)
q ~ Beta(2, 2)
r ~ Beta(2, 2)
condition 1.4 < p + q + r and p + q + r < 1.6
for s in 1..2:
    t[s] ~ Uniform(0, 5)
    for i in 1..N: factor t[s] * a[i] - log(max(exp(t[s] * a[i]), exp(t[s] * b[i])))
factor -(p^2 + q^2 + r^2)"""
    assert is_cut_short(text, DATA)


def test_one_subject_among_many_is_found():
    text = """data a[S], b[S], c[S]
t[1..S] ~ Uniform(0, 5)
c ~ Bernoulli(sqrt(exp(t * a)) / sqrt(exp(t * a) + exp(t * b)))"""
    a = np.full(60, 22)
    a[33] = 800
    assert is_cut_short(text, {"a": a, "b": a - 2, "c": np.ones(60)})


def test_a_term_that_is_merely_tiny_at_a_constraint_is_not_blamed():
    """Far from its centre, a tuning curve underflows on some rows."""
    text = """data x[N], y[N]
height ~ Normal(0.5, 0.3)
centre ~ Normal(50, 0.3)
condition height + centre < 50.5
y ~ Bernoulli(sigmoid(height * exp(-(x - centre)^2 / 2)))"""
    assert not is_cut_short(text, {"x": np.linspace(0, 100, 400), "y": np.arange(400) % 2})


def test_a_density_that_underflows_as_it_vanishes_is_not_blamed():
    """Wald's density of a response time, less the time that is not spent deciding."""
    text = """data rt = 0.3
delay ~ Normal(0.2, 0.1)
t = rt - delay
factor log(exp(-(0.05 - t)^2 / (2 * t)) / t^1.5)"""
    assert not is_cut_short(text, {})


def test_an_edge_that_next_to_no_draw_nears_is_no_fault():
    """It lies 3.5 standard deviations out."""
    text = "x ~ Normal(0, 200)\nfactor log(sqrt(exp(x)) / sqrt(1 + exp(x)) + 1)"
    assert not is_cut_short(text, {})


@pytest.mark.parametrize(("outlying", "is_a_fault"), [(2, False), (40, True)])
def test_an_edge_is_blamed_if_more_than_a_stray_draw_is_near(outlying, is_a_fault):
    """At 650, the exponential is still far below the greatest double."""
    text = "x ~ Normal(0, 200)\nfactor log(sqrt(exp(x)) / sqrt(1 + exp(x)) + 1)"
    sampler = warmed_up(text).sampler
    trace = np.linspace(-300, 300, 2000).reshape(4, 500, 1)
    trace[0, :outlying] = 650
    assert bool(overflow_faults(sampler, trace)) == is_a_fault


def test_a_long_array_takes_fewer_densities_than_it_has_elements(monkeypatch):
    sampler = warmed_up("x[1..200] ~ Normal(0, 1)\nfor j in 1..200: factor sin(x[j])").sampler
    log_densities, counts = sampler.log_densities, []

    def counted(points):
        counts.append(len(points))
        return log_densities(points)

    monkeypatch.setattr(sampler, "log_densities", counted)
    assert not overflow_faults(sampler, np.random.default_rng(1).standard_normal((4, 100, 200)))
    assert sum(counts) < 200
