"""A choice rule that is written out by hand overflows, and must not pass for a bound."""

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import special

import ppl

DATA = {"a": [22, 18, 25, 20, 800], "b": [20, 19, 22, 21, 500], "c": [1, 0, 1, 1, 1]}
BY_HAND = "c ~ Bernoulli(exp(t * a) / (exp(t * a) + exp(t * b)))"


def fit(statement):
    text = f"data a[N], b[N], c[N]\nt ~ Uniform(0, 5)\n{statement}"
    return ppl.parse(text).infer(DATA, seed=1)


@pytest.mark.parametrize(
    "statement",
    [
        BY_HAND,
        "c ~ Bernoulli(exp(-t * b) / (exp(-t * a) + exp(-t * b)))",
        "c ~ Bernoulli(a^(30 * t) / (a^(30 * t) + (b + 0.5 * (a - b))^(30 * t)))",
        "for i in 1..N: factor t * (a[i] if c[i] else b[i]) - log(exp(t * a[i]) + exp(t * b[i]))",
    ],
)
def test_a_posterior_that_overflow_cuts_short_fails(statement):
    posterior = fit(statement)
    assert not posterior.converged
    assert any("leaves the range of doubles" in warning for warning in posterior.warnings)


@pytest.mark.parametrize(
    ("statement", "most"),
    [
        (BY_HAND + "\ncondition t < 0.8", 0.8),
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
