"""When a high Pareto k fails a variational fit."""

import numpy as np

import ppl


def test_a_high_pareto_k_fails_only_if_the_tails_matter():
    x = np.linspace(-2, 2, 60)
    data = {"x": x, "y": np.arange(60) * 0.618 % 1 < 1 / (1 + np.exp(0.5 - 1.2 * x))}
    model = ppl.parse(
        "data x[N], y[N]\na ~ Normal(0, 2)\nb ~ Normal(0, 2)\ny ~ Bernoulli(sigmoid(a + b * x))"
    )
    fits = [model.infer(data, method="vi", seed=seed) for seed in range(12)]
    assert all(fit.converged for fit in fits)
    assert any("wider draws" in fit.details.get("note", "") for fit in fits)
    heavy = ppl.parse("data y = 0\nm ~ Normal(0, 100)\ny ~ StudentT(2, m, 1)")
    assert not any(heavy.infer(method="vi", seed=seed).converged for seed in range(1, 5))
