"""Draws are relabelled if the labels are provably exchangeable, and only then."""

import numpy as np
import pytest
from engine_helpers import assert_means

import ppl

Y = "data y[N] = [-2.3, -1.9, -2.1, -1.6, -2.4, 2.2, 1.8, 2.5, 1.7, 2.0, 2.4, 1.9]\n"
MIXTURE = "for i in 1..N: y[i] ~ Mixture({}, [Normal({}, 0.5), Normal({}, 0.5)])\n"
MEANS, WEIGHTS = "mu[1..2] ~ Normal(0, 3)\n", "w ~ Dirichlet([1, 1])\n"
EXCHANGEABLE = {
    "labels": MEANS
    + WEIGHTS
    + "for i in 1..N:\n    z[i] ~ Categorical(w)\n    y[i] ~ Normal(mu[z[i]], 0.5)",
    "flags and a share": MEANS
    + "w ~ Beta(2, 2)\nfor i in 1..N:\n    z[i] ~ Bernoulli(w)\n"
    + "    y[i] ~ Normal(mu[1 + z[i]], 0.5)",
    "Mixture": MEANS + WEIGHTS + MIXTURE.format("w", "mu[1]", "mu[2]"),
    "scalars": "a ~ Normal(0, 3)\nb ~ Normal(0, 3)\n" + MIXTURE.format("[0.5, 0.5]", "a", "b"),
    "a hidden chain": MEANS
    + "for k in 1..2: A[k] ~ Dirichlet([2, 2])\nz[1] ~ Categorical([0.5, 0.5])\n"
    + "for t in 2..N: z[t] ~ Categorical(A[z[t - 1]])\nfor t in 1..N: y[t] ~ Normal(mu[z[t]], 0.5)",
}
TOLD_APART = {
    "by a prior": "mu ~ Normal(0, [3, 3.001])\n" + WEIGHTS + MIXTURE.format("w", "mu[1]", "mu[2]"),
    "by weights": MEANS + MIXTURE.format("[0.499, 0.501]", "mu[1]", "mu[2]"),
    "far out": MEANS + "condition mu[1] < 30\n" + MIXTURE.format("[0.5, 0.5]", "mu[1]", "mu[2]"),
    "by a known label": MEANS
    + "first ~ Normal(mu[1], 9)\nobserve first = 0\n"
    + MIXTURE.format("[0.5, 0.5]", "mu[1]", "mu[2]"),
}


def is_relabelled(posterior):
    return any("relabelled" in step.step for step in posterior.plan)


@pytest.mark.parametrize("name", EXCHANGEABLE)
def test_exchangeable_components_are_put_in_order(name):
    posterior = ppl.parse(Y + EXCHANGEABLE[name]).infer(seed=1, off=["exact"])
    low, high = ("a", "b") if name == "scalars" else ("mu[1]", "mu[2]")
    assert is_relabelled(posterior)
    assert_means(posterior, {low: -10.3 / (5 + 0.25 / 9), high: 14.5 / (7 + 0.25 / 9)})


@pytest.mark.parametrize("name", TOLD_APART)
def test_components_that_are_told_apart_keep_their_names(name):
    posterior = ppl.parse(Y + TOLD_APART[name] + "swapped = mu[1] > mu[2]").infer(seed=1)
    row = posterior.to_dict()["variables"]["swapped"]
    assert posterior.converged and not is_relabelled(posterior)
    assert row["mean"] == pytest.approx(0.5, abs=0.005 + 5 * row["mcse"])


def test_tied_arms_are_no_labels():
    text = """
data cured[2] = [7, 7]
effect[1..2] ~ StudentT(4, 0, 1)
for arm in 1..2: cured[arm] ~ Binomial(20, sigmoid(effect[arm]))
second_is_better = effect[2] > effect[1]
"""
    assert_means(ppl.parse(text).infer(seed=1), {"second_is_better": 0.5})


def test_an_order_statistic_leaves_the_elements_their_names():
    text = """
bid[1..3] ~ LogNormal(0, 1)
price ~ Normal(sort(bid)[2], 0.1)
observe price = 2
first_wins = bid[1] == max(bid)
query first_wins
"""
    assert_means(ppl.parse(text).infer(seed=1), {"first_wins": 1 / 3})


def test_a_sort_that_is_only_reported_moves_nothing():
    text = "x[1..3] ~ Laplace(0, 1)\ny ~ Normal(sum(x), 1)\nobserve y = 0\nranked = sort(x)"
    posterior = ppl.parse(text).infer(seed=1, query=["x", "ranked"])
    assert not is_relabelled(posterior)
    assert_means(posterior, {"x[1]": 0, "x[3]": 0})
    assert np.all(np.diff(posterior["ranked"]) >= 0)


LABELLED = {
    "mixture": "w ~ Dirichlet([2, 2])\ny ~ Mixture(w, [Normal(mu[1], 1), Normal(mu[2], 1)])",
    "labels": "w ~ Dirichlet([2, 2])\nz[1..N] ~ Categorical(w)\ny ~ Normal(mu[z], 1)",
    "coins": "w ~ Beta(2, 2)\nz[1..N] ~ Bernoulli(w)\ny ~ Normal(mu[z + 1], 1)",
    "chain": (
        "for k in 1..2: A[k] ~ Dirichlet([1, 1])\nz[1] ~ Categorical([0.5, 0.5])\n"
        "for t in 2..N: z[t] ~ Categorical(A[z[t - 1]])\ny ~ Normal(mu[z], 1)"
    ),
}


@pytest.mark.parametrize("name", LABELLED)
def test_exchangeable_labels_are_summarised_apart(name):
    y = np.random.default_rng(0).normal(np.repeat([-6, 6], [20, 40]))
    model = ppl.parse("data y[N]\nmu[1..2] ~ Normal(0, 10)\n" + LABELLED[name])
    posterior = model.infer({"y": y}, seed=1)
    assert posterior.converged, posterior.warnings
    means = posterior.mean("mu")
    assert np.sort(means) == pytest.approx([y[:20].mean(), y[20:].mean()], abs=0.06)
    if name == "labels":
        assert posterior.mean("w")[means.argmin()] == pytest.approx(22 / 64, abs=0.02)
        assert posterior.mean("z")[0] == pytest.approx(means.argmin() + 1, abs=0.01)


@pytest.mark.parametrize("off", [["sum_out", "conjugate"], ["sum_out", "integrate"]])
def test_sampled_labels_follow_their_parameters(off):
    """Even when the means are integrated out, and so are no part of a kept draw."""
    posterior = ppl.parse(Y + EXCHANGEABLE["labels"]).infer(seed=1, off=["exact", *off])
    assert is_relabelled(posterior)
    assert_means(posterior, {"mu[1]": -10.3 / (5 + 0.25 / 9), "z[1]": 1, "z[12]": 2})
