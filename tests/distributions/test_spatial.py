"""ICAR, against the normal whose covariance is the pseudo-inverse of the graph's Laplacian."""

import numpy as np
import pytest
from engine_helpers import assert_close, assert_means, value_of
from known_answers import grid_mean
from scipy import stats

import ppl

# A ring with a chord, an island, a pair, and another island.
EDGES = {"one": [1, 2, 3, 4, 5, 1, 8], "other": [2, 3, 4, 5, 1, 3, 7]}
Y = np.array([0.3, -1.9, -0.1, 2.2, 0.1, 0.6, 1.3, -0.8, 1])
FIELD = "data one[E], other[E]\nfield[1..9] ~ ICAR(one, other, s)\n"
DIFFERENCES = np.eye(9)[np.subtract(EDGES["one"], 1)] - np.eye(9)[np.subtract(EDGES["other"], 1)]
COVARIANCE = np.linalg.pinv(DIFFERENCES.T @ DIFFERENCES)


def test_the_density():
    x, covariance = (COVARIANCE @ Y)[:8], 4 * COVARIANCE[:8, :8]
    x[5] = 0
    found = value_of("logpdf(ICAR(one, other, 2), x)", "folded", x=x, **EDGES)
    assert_close(found, stats.multivariate_normal(cov=covariance, allow_singular=True).logpdf(x))


def test_draws():
    draws = ppl.parse(FIELD + "s = 2").simulate(EDGES, n=20_000, seed=1)["field"]
    assert_close(np.cov(draws.T), 4 * COVARIANCE, atol=0.08)
    assert_close(draws[:, :5].sum(1), np.zeros(len(draws)))


def test_a_gaussian_model_is_exact_with_its_evidence():
    model = ppl.parse(FIELD + "data y[9]\ns = 2\ny ~ Normal(field, 1)")
    fit = model.infer({**EDGES, "y": Y}, method="exact")
    marginal = 4 * COVARIANCE + np.eye(9)
    assert_close(fit.mean("field"), 4 * COVARIANCE @ np.linalg.solve(marginal, Y), atol=1e-9)
    assert_close(fit.log_evidence, stats.multivariate_normal(cov=marginal).logpdf(Y))


@pytest.mark.parametrize("off", [[], ["integrate"]])
def test_its_scale_is_learnt_and_a_prediction_holds_the_field(off):
    program = "data y[N], area[N]\ns ~ HalfNormal(2)\ny ~ Normal(field[area], 1)"
    inputs = {**EDGES, "y": Y, "area": np.arange(1, 10)}
    fit = ppl.parse(FIELD + program).infer(inputs, off=off, seed=1)
    variances, axes = np.linalg.eigh(COVARIANCE)

    def log_density(s):
        spreads = np.sqrt(1 + np.outer(s**2, variances))
        return stats.norm.logpdf(s, 0, 2) + stats.norm.logpdf(Y @ axes, 0, spreads).sum(1)

    assert_means(fit, {"s": grid_mean(log_density, 0, 12)})
    assert_close(fit.predict({"area": [4, 2]}).mean("y"), fit.mean("field")[[3, 1]], atol=0.1)


def test_a_counterfactual_scale_stretches_the_field():
    model = ppl.parse("data s = 1, x = [1, 2, -3]\nx ~ ICAR([1, 2], [2, 3], s)")
    assert_close(model.infer(what_if={"s": 2}, query=["x"], seed=1).mean("x"), [2, 4, -6])


def test_edges_between_labels_and_a_field_for_each_year():
    program = "enum Area = {north, mid, south, isle}\ndata one[E]: Area, other[E]: Area\n"
    model = ppl.parse(program + "for t in 1..2: field[t, Area] ~ ICAR(one, other, t)")
    edges = {"one": ["mid", "mid"], "other": ["south", "north"]}
    draws = model.simulate(edges, n=4000, seed=1)["field"]
    assert_close(np.diff(draws[..., :3]).std(0), [[1, 1], [2, 2]], 0.06)
    assert not draws[..., 3].any()


@pytest.mark.parametrize(
    ("program", "fault"),
    [
        ("x ~ ICAR([1, 2], [2, 1], 1)", "edge 2 of ICAR, from 2 to 1, is listed twice"),
        ("x ~ ICAR([1, 2], [2, 2], 1)", "joins a node to itself"),
        ("x ~ ICAR([0, 1], [1, 2], 1)", "`one` of ICAR .* must be 1 or more"),
        ("x ~ ICAR([1, 2], [3], 1)", "2 in `one`, but 1 in `other`"),
        ("x[1..2] ~ ICAR([1, 2], [2, 3], 1)", "shapes differ"),
        ("data x = [1, 2]\nx ~ ICAR([1], [2], 1)", "must sum to zero"),
        ("data x = [1, NA]\nx ~ ICAR([1], [2], 1)", "as a whole"),
    ],
)
def test_refusals(program, fault):
    with pytest.raises(ppl.Error, match=fault):
        ppl.parse(program).infer(seed=1)


def test_an_observed_field_is_not_compared_with_a_density_on_the_whole_space():
    laws = {"field": "ICAR([1, 2], [2, 3], 1)", "free": "Normal(0, 1)"}
    models = {name: ppl.parse(f"data y[3] = [1, 2, -3]\ny ~ {law}") for name, law in laws.items()}
    comparison = ppl.compare(models, criterion="evidence", seed=1)
    assert np.isfinite(comparison.figures["field"]["log_evidence"])
    assert np.isnan(comparison.figures["field"]["probability"])
