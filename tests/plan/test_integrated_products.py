"""Of two Gaussian variables that multiply, only one can be integrated out."""

import numpy as np
from engine_helpers import assert_means
from known_answers import grid_mean
from scipy.stats import norm

import ppl


def test_the_larger_factor_of_a_product_is_integrated_out():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    w, y = rng.normal(x, 0.4), rng.normal(1.2 * x, 0.6)
    model = ppl.parse(
        "data w[N], y[N]\nb ~ Normal(0, 2)\nx[1..N] ~ Normal(0, 1)\n"
        "w ~ Normal(x, 0.4)\ny ~ Normal(b * x, 0.6)"
    )
    posterior = model.infer({"w": w, "y": y}, seed=1)
    assert any(step.step.startswith("integrated out") for step in posterior.plan)

    def log_density(b):  # x given w is Normal(w / 1.16, 0.16 / 1.16)
        sd = np.sqrt(0.36 + b**2 * 0.16 / 1.16)
        return norm.logpdf(b, 0, 2) + sum(norm.logpdf(v, b * u / 1.16, sd) for u, v in zip(w, y))

    assert_means(posterior, {"b": grid_mean(log_density, -1, 4)})
