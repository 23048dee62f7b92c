"""New rows may not tell apart the components of a mixture that the fit could not."""

import numpy as np
import pytest

import ppl

Y = np.random.default_rng(0).normal(np.repeat([-4, 0, 4], 8), 0.5)
TOLD_APART = "tells apart components that the fit could not"
MEANS = "for k in 1..K: mu[k] ~ Normal(0, 5)\n"
PARTS = "[Normal(mu[k], 1) for k in 1..K]"
WEIGHTED = f"data K, y[N], w[N, K]\n{MEANS}for i in 1..N: y[i] ~ Mixture(w[i], {PARTS})\n"
LABELLED = "for i in 1..N:\n  z[i] ~ Categorical(w[i])\n  y[i] ~ Normal(mu[z[i]], 1)\n"


def fit_of(text, **data):
    return ppl.parse(text).infer({"y": Y, **data}, seed=1, draws=100)


@pytest.mark.parametrize("text", [WEIGHTED, f"data K, y[N], w[N, K]\n{MEANS}{LABELLED}"])
@pytest.mark.parametrize("weights", [[0.9, 0.1], [0.4, 0.4, 0.2]])
def test_new_weights_must_treat_the_components_alike(text, weights):
    count = len(weights)
    even = [1 / count] * count
    fit = fit_of(text, K=count, w=[even] * len(Y))
    with pytest.raises(ppl.UsageError, match=TOLD_APART):
        fit.predict({"w": [even, weights]})
    assert fit.predict({"w": [even] * 30})["y"].shape[-1] == 30


def test_so_must_the_weights_of_a_blank_row():
    weights = [[0.5, 0.5]] * len(Y)
    assert fit_of(WEIGHTED, K=2, y=[*Y, None], w=[*weights, [0.5, 0.5]]).predict()["y"].size
    with pytest.raises(ppl.UsageError, match=TOLD_APART):
        fit_of(WEIGHTED, K=2, y=[*Y, None], w=[*weights, [0.9, 0.1]]).predict()


def test_a_known_label_needs_components_that_have_names():
    text = f"data K, y[N], z[N]\n{MEANS}" + LABELLED.replace("w[i]", "[0.5, 0.5]")
    blank = [None] * len(Y)
    with pytest.raises(ppl.UsageError, match=TOLD_APART):
        fit_of(text, K=2, z=blank).predict({"z": [1, None]})
    named = fit_of(text, K=2, z=[2] * 8 + blank[8:])
    residuals = named.predict({"z": [2]})["y"][..., 0] - named["mu"][..., 1]
    assert abs(residuals.mean()) < 5 / np.sqrt(residuals.size)


@pytest.mark.parametrize(
    "text",
    [
        f"{MEANS}p ~ Dirichlet(ones(K))\n" + LABELLED.replace("w[i]", "p"),
        f"{MEANS}for j in G: p[j] ~ Dirichlet(ones(K))\n" + LABELLED.replace("w[i]", "p[g[i]]"),
        f"{MEANS}for j in G:\n  for k in 1..K: m[j, k] ~ Normal(mu[k], 0.1)\n"
        "for i in 1..N: y[i] ~ Mixture(ones(K) / K, [Normal(m[g[i], k], 1) for k in 1..K])",
        f"{MEANS}for j in G: c[j] ~ Categorical(ones(K) / K)\ny ~ Normal(mu[c[g]], 1)",
        "a ~ Normal(0, 5)\nb ~ Normal(0, 5)\np ~ Beta(2, 2)\n"
        "for i in 1..N: y[i] ~ Mixture([p, 1 - p], [Normal(a, 1), Normal(b, 1)])",
    ],
)
def test_new_rows_and_groups_of_a_symmetric_model_are_predicted(text):
    fit = fit_of("data K, y[N], g[N]: G\n" + text, K=3, g=np.repeat(list("abcdef"), 4))
    assert any("relabelled" in step.step for step in fit.plan)
    assert fit.predict({"g": list("aazzy")})["y"].shape[-1] == 5
