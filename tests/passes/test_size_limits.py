"""Past a limit on its size a pass takes another route, and the answer stays right."""

import itertools

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import special, stats

import ppl
from ppl.inference.exact import gaussian_block
from ppl.passes import (
    gaussian_elimination,
    gaussian_terms,
    inlining,
    potentials,
    skyline_layout,
    sufficient_statistics,
    symmetry_proof,
    table_fusion,
)
from ppl.plan import label_symmetry
from ppl.plan.planner import plan_chain


def model(text):
    return ppl.parse(text.replace("; ", "\n"))


def planned(text, **data):
    return plan_chain(model(text).problem(data).bind().bound.branch())


# y = a + b + noise, with all three standard, so that each has the mean y / 3.
SUM = "data y = 3; a ~ Normal(0, 1); b ~ Normal(0, 1); m = a + b; y ~ Normal(m, 1)"


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (gaussian_terms, "MAX_CORES"),
        (inlining, "MAX_NODE_ROWS"),
        (gaussian_elimination, "MAX_PAIRS"),
    ],
)
def test_a_gaussian_that_is_too_large_to_solve_is_sampled(monkeypatch, module, limit):
    assert model(SUM).infer().method == "exact"
    monkeypatch.setattr(module, limit, 0)
    posterior = model(SUM).infer(seed=1)
    assert posterior.method != "exact"
    assert_means(posterior, {"a": 1, "b": 1})


def test_a_gaussian_that_is_too_large_to_rotate_is_solved_by_cholesky(monkeypatch):
    monkeypatch.setattr(gaussian_block, "MAX_ROTATION_WORK", 1)
    posterior = model(SUM).infer(method="exact")
    assert [posterior.mean("a"), posterior.sd("a")] == pytest.approx([1, (2 / 3) ** 0.5])


def test_coupled_chains_are_interleaved_and_their_hub_comes_last(monkeypatch):
    text = """
data y[T]
drift ~ Normal(0, 1)
a[1] ~ Normal(0, 1); b[1] ~ Normal(0, 1)
for t in 2..T: a[t] ~ Normal(0.8 * a[t - 1] + drift, 1)
for t in 2..T: b[t] ~ Normal(0.5 * b[t - 1], 1)
y ~ Normal(a + b, 1)
"""
    steps = 200
    y = np.sin(np.arange(steps))
    envelopes = []

    def recording(*args):
        envelopes.append(skyline_layout.narrow_envelope(*args))
        return envelopes[-1]

    monkeypatch.setattr(gaussian_elimination, "narrow_envelope", recording)
    posterior = model(text).infer({"y": y}, method="exact")
    assert envelopes[-1].entries < 10 * steps  # one chain after the other would fill steps^2

    a, b = (np.linalg.inv(np.eye(steps) - r * np.eye(steps, k=-1)) for r in (0.8, 0.5))
    by_drift = a[:, 1:].sum(1)
    covariance = a @ a.T + b @ b.T + np.outer(by_drift, by_drift) + np.eye(steps)
    assert posterior.mean("drift") == pytest.approx(by_drift @ np.linalg.solve(covariance, y))
    assert posterior.log_evidence == pytest.approx(
        stats.multivariate_normal.logpdf(y, cov=covariance)
    )


def test_a_design_that_is_too_large_to_factor_keeps_its_rows(monkeypatch):
    regression = model("data y[N]; m ~ Normal(0, 1); y ~ Normal(m, 1)")
    data = {"y": np.sin(np.arange(60)) + 1}
    assert "summed once" in str(regression.infer(data, method="nuts", seed=1).plan)
    monkeypatch.setattr(sufficient_statistics, "MAX_QR_WORK", 0)
    posterior = regression.infer(data, method="nuts", seed=1)
    assert "summed once" not in str(posterior.plan)
    assert_means(posterior, {"m": data["y"].sum() / 61})


def test_many_named_definitions_that_read_each_other_are_merged():
    count = table_fusion.DEFINITIONS_FACTOR * table_fusion.MAX_UNMERGED_TABLES + 10
    lines = [f"x{i} = 0.99 * x{i - 1} + 0.1" for i in range(1, count + 1)]
    text = "; ".join(["data y = 7", "x0 ~ Normal(0, 1)", *lines, f"y ~ Normal(x{count}, 1)"])
    slope = 0.99**count
    mean = slope * (7 - 10 * (1 - slope)) / (1 + slope**2)
    assert_means(model(text).infer(seed=1), {"x0": mean})


@pytest.mark.parametrize(
    ("module", "limit"), [(potentials, "MAX_PATTERNS"), (inlining, "MAX_GATHER_DEPTH")]
)
def test_a_sum_over_partly_known_cells_that_pick_each_other(monkeypatch, module, limit):
    text = """
data s[5], y = 1.2
s[1..5] ~ Bernoulli(0.4)
for i in 1..4: factor 0.7 * s[i] * s[i + 1]
j ~ DiscreteUniform(1, 5)
y ~ Normal(s[j], 1)
"""
    s = np.array([(a, b, 1, 0, c) for a, b, c in itertools.product((0, 1), repeat=3)])
    logs = stats.bernoulli.logpmf(s, 0.4).sum(1) + 0.7 * (s[:, 1:] * s[:, :-1]).sum(1)
    weights = special.softmax(logs[:, None] + stats.norm.logpdf(1.2, s))
    monkeypatch.setattr(module, limit, 0)
    posterior = model(text).infer({"s": [None, None, 1, 0, None]}, seed=1)
    assert_means(
        posterior, {"s[2]": weights.sum(1) @ s[:, 1], "j": weights.sum(0) @ np.arange(1, 6)}
    )


LABELS = """
data y = [-2, -2.3, 1.7], shift = [0, 0.1, 0.2]
mu[1..2] ~ Normal([0, {second}], 2)
j ~ DiscreteUniform(1, 3)
for i in 1..3: z[i] ~ Categorical([0.5, 0.5])
for i in 1..3: y[i] ~ Normal(mu[z[i]] + shift[j], 1)
"""


@pytest.mark.parametrize("limit", ["MAX_ENTRIES", "MAX_CHOICES"])
def test_a_proof_that_is_cut_short_does_not_take_unlike_labels_for_alike(monkeypatch, limit):
    assert planned(LABELS.format(second=0)).labelling.exchangeable
    monkeypatch.setattr(symmetry_proof, limit, 0)
    for text in (
        LABELS.format(second=1),
        LABELS.format(second=0).replace("shift[j]", "shift[j] * z[i]"),
    ):
        labelling = planned(text).labelling
        assert labelling is None or not labelling.exchangeable


def test_arrays_that_are_too_many_to_try_alone_are_tried_together(monkeypatch):
    text = """
data y = [4.9, 4.7, 2.5]
mu[1..2] ~ Normal(0, 1); gate[1..2] ~ Normal(0, 1); slope[1..2] ~ Normal(0, 1)
for i in 1..3: y[i] ~ Mixture(softmax(gate + i * slope), [Normal(mu[k], 1) for k in 1..2])
"""
    monkeypatch.setattr(label_symmetry, "MAX_OPTIONS", 1)
    labelling = planned(text).labelling
    assert labelling.exchangeable and set(labelling.names) == {"mu", "gate", "slope"}


@pytest.mark.parametrize(("prior", "collapsed"), [("Normal(0, 1)", False), ("Laplace(0, 1)", True)])
def test_labels_are_sampled_only_if_most_of_many_parameters_are_conjugate(prior, collapsed):
    text = f"""
data y[N]
w ~ Beta(2, 2)
u[1..N] ~ {prior}
for i in 1..N: z[i] ~ Bernoulli(w)
for i in 1..N: y[i] ~ Normal(u[i] + 3 * z[i], 1)
"""
    bound = model(text).problem({"y": np.sin(np.arange(70))}).bind().bound.branch()
    assert plan_chain(bound, "auto", {"integrate"}).collapsed == collapsed
