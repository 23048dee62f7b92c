"""Fits depend on the seed alone, and leave nothing behind."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fresh_process import linux

import ppl

Y = np.random.default_rng(0).normal(np.repeat([-2, 2], 100))
MODELS = {
    "gradient": "data y[N]\ns ~ HalfNormal(1)\na[1..N] ~ StudentT(4, 0, s)\ny ~ Normal(a, 1)",
    "jumps": "data y[N]\nm ~ Normal(0, 1)\ns ~ HalfNormal(1)\ny ~ Logistic(m, s)",
    "labels": "data y[N]\nm[1..2] ~ Normal(0, 5)\nz[1..N] ~ Bernoulli(0.5)\ny ~ Normal(m[z+1], 1)",
    "forward": "data y[N]\nx[1..N] ~ Truncated(Gamma(2, 1), lower=abs(y))",
}


def fit(name, **options):
    posterior = ppl.parse(MODELS[name]).infer({"y": Y}, draws=60, **{"seed": 1, **options})
    return np.concatenate([posterior[key].ravel() for key in posterior])


@pytest.mark.parametrize("name", MODELS)
def test_the_seed_alone_fixes_the_draws(name):
    draws = fit(name, threads=1)
    np.testing.assert_array_equal(draws, fit(name, threads=2))
    assert not np.array_equal(draws, fit(name, seed=2))


def test_fits_in_threads_do_not_disturb_each_other():
    names = [*MODELS] * 2
    with ThreadPoolExecutor(len(names)) as pool:
        together = list(pool.map(fit, names))
    for name, draws in zip(names, together):
        np.testing.assert_array_equal(draws, fit(name))


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@linux
def test_many_fits_keep_memory_flat():
    model, rng = ppl.parse(MODELS["jumps"]), np.random.default_rng(0)

    def after(count):
        for seed in range(count):
            model.infer({"y": rng.normal(size=200)}, seed=seed, draws=200)
        return resident_bytes()

    before = after(15)
    assert after(80) - before < 3_000_000
