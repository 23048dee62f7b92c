"""Leave-one-out gives the same answer when it takes the observations a few at a time."""

import numpy as np

import ppl
from ppl.inference.pointwise import likelihood, unit_scores

# Plain rows from two interleaved statements, vectors, and rows with a label summed out.
MODEL = """
data y[N], v[M, 2], w[K]
mu ~ Normal(0, 3)
for i in 1..N / 2:
    y[2 * i] ~ Normal(mu, 1)
    y[2 * i - 1] ~ StudentT(4, mu, 1)
for m in 1..M: v[m] ~ MvNormal([mu, 0], [[1, 0.5], [0.5, 1]])
for k in 1..K:
    z[k] ~ Bernoulli(0.3)
    w[k] ~ Normal(mu + 2 * z[k], 1)
"""


def test_pieces_give_the_same_answer_and_are_all_that_is_computed(monkeypatch):
    rng = np.random.default_rng(1)
    data = {"y": rng.normal(size=10), "v": rng.normal(size=(6, 2)), "w": rng.normal(size=6)}
    post = ppl.parse(MODEL).infer(data, seed=1, draws=250)
    whole, terms = post.loo(refit=False), post.log_likelihood()

    sizes = []
    conditional = likelihood.Likelihood.conditional

    def recorded(self, draws, wanted):
        logs = conditional(self, draws, wanted)
        sizes.append(logs.size)
        return logs

    monkeypatch.setattr(likelihood.Likelihood, "conditional", recorded)
    monkeypatch.setattr(unit_scores, "MAX_VALUES_IN_A_PIECE", 4000)
    in_pieces = post.loo(refit=False)
    assert max(sizes) <= 4000
    assert in_pieces.places == whole.places
    np.testing.assert_allclose(in_pieces.pointwise, whole.pointwise, rtol=1e-12)
    np.testing.assert_allclose(in_pieces.fitted, whole.fitted, rtol=1e-12)
    np.testing.assert_allclose(in_pieces.k, whole.k, atol=1e-6)
    for name, values in post.log_likelihood().items():
        np.testing.assert_allclose(values, terms[name], rtol=1e-12)
