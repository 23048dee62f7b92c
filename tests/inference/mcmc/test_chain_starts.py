"""Chains do not start at a pole of the density, which holds no mass."""

import numpy as np
from oracle.generator import case_of

import ppl


def test_chains_do_not_start_at_the_pole_of_a_noise_scale():
    rng = np.random.default_rng(0)
    y = rng.exponential(1, 150) + rng.normal(0, 0.8, 150)
    model = ppl.parse(
        "data y[N]\ns ~ HalfNormal(2)\ne[1..N] ~ Exponential(1)\ny ~ Normal(e - m, s)\n"
        "m ~ Normal(0, 3)"
    )
    posterior = model.infer({"y": y}, seed=1, warmup=100, draws=100, chains=2)
    assert 0.4 < posterior.mean("s") < 1.3


def test_chains_do_not_start_where_the_density_is_unbounded():
    case = case_of(
        "data y = [0.3, -0.5]\ns ~ Exponential(2)\nm ~ Normal(0, 1)\nz ~ Bernoulli(0.5)\n"
        "for i in 1..2: x[i] ~ Normal(m, s) if z else Normal(m, 1)\ny ~ Normal(x, 1)"
    )
    assert 0.3 < case.model.infer(seed=1, draws=500).mean("s") < 0.7  # it is near the prior's 0.5
