"""A softmax that is written by hand has the stable form's answer, though its terms overflow."""

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import special

import ppl
from ppl.passes.stable_shares import joint_with_stable_shares
from ppl.plan.pruning import prune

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


def is_rewritten(text):
    joint, _ = prune(ppl.parse(text).problem().bind().bound)
    stable = joint_with_stable_shares(joint)
    return any(a.expr is not b.expr for a, b in zip(joint.terms, stable.terms))


@pytest.mark.parametrize(("limit", "may_overflow"), [(9, False), (900, True)])
def test_only_a_sum_that_may_overflow_pays_for_a_shift(limit, may_overflow):
    text = f"a ~ Uniform(0, {limit})\nfactor log(exp(a) + exp(2 * a) + exp(3 * a))"
    assert is_rewritten(text) == may_overflow


def test_a_product_of_sums_is_not_multiplied_out_without_end():
    """It has 2^38 terms."""
    product = " * ".join(f"(exp(a) + exp(a / {k}))" for k in range(2, 40))
    model = ppl.parse(f"a ~ Normal(-20, 1)\nfactor log(exp(a) + {product})")
    grid = np.linspace(-25, -10, 150_001)
    of_product = np.logaddexp(grid, grid / np.arange(2, 40)[:, None]).sum(0)
    mode = grid[np.argmax(np.logaddexp(grid, of_product) - (grid + 20) ** 2 / 2)]
    assert model.infer(method="map", seed=1).mean("a") == pytest.approx(mode, abs=1e-3)
