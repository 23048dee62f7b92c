"""A softmax that is written by hand has the stable form's answer, though its terms overflow."""

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import special

import ppl

DATA = {"a": [22, 18, 25, 20, 800], "b": [20, 19, 22, 21, 500], "c": [1, 0, 1, 1, 1]}
SIGNED_GAPS = np.subtract(DATA["a"], DATA["b"]) * (2 * np.array(DATA["c"]) - 1)
IN_STEPS = "u = exp(t * a)\nv = exp(t * b)\nz = u + v\np = u / z\nc ~ Bernoulli(p)"
WRITINGS = {
    "in one line": "c ~ Bernoulli(exp(t * a) / (exp(t * a) + exp(t * b)))",
    "underflowing": "c ~ Bernoulli(exp(-t * b) / (exp(-t * a) + exp(-t * b)))",
    "in steps": IN_STEPS,
    "by a reciprocal": "w = 1 / (exp(t * a) + exp(t * b))\nc ~ Bernoulli(w * exp(t * a))",
    "as powers": "c ~ Bernoulli(exp(a / 100)^(100 * t) / (exp(a / 100)^(100 * t) + exp(t * b)))",
    "in logs": "for i in 1..N: "
    "factor t * (a[i] if c[i] else b[i]) - log(exp(t * a[i]) + exp(t * b[i]))",
    "of a vector": "data k[N] = 2 - c\n"
    "for i in 1..N: k[i] ~ Categorical(normalize(exp(t * [a[i], b[i], b[i] - 5000] - [0, 0, 99])))",
}


def model(prior, statements):
    return ppl.parse(f"data a[N], b[N], c[N]\nt ~ {prior}\n{statements}")


def true_mean(t):
    return np.average(t, weights=special.expit(np.outer(t, SIGNED_GAPS)).prod(1))


@pytest.mark.parametrize("writing", WRITINGS)
def test_the_exact_answer_is_that_of_the_stable_form(writing):
    post = model("DiscreteUniform(0, 5)", WRITINGS[writing]).infer(DATA)
    assert post.method == "exact" and not post.warnings
    assert post.mean("t") == pytest.approx(true_mean(np.arange(6)))


@pytest.mark.parametrize("method", ["auto", "importance", "rejection"])
def test_draws_reach_past_the_overflow(method):
    post = model("Uniform(0, 5)", f"{IN_STEPS}\nquery t").infer(DATA, method=method, seed=1)
    assert post.converged and not post.warnings
    assert_means(post, {"t": true_mean(np.linspace(0, 5, 20_001))})


def test_reported_shares_and_the_pointwise_likelihood_are_stable_too():
    post = model("Uniform(0, 5)", IN_STEPS + "\nquery t, p").infer(DATA, seed=1, draws=500)
    t = post["t"][..., None]
    assert post["p"] == pytest.approx(special.expit(t * np.subtract(DATA["a"], DATA["b"])))
    assert post.log_likelihood()["c"] == pytest.approx(special.log_expit(t * SIGNED_GAPS), abs=1e-8)
