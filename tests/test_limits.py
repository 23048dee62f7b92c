"""Oversized jobs are refused, and faults of the machine cost nothing but time."""

import gc
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ppl

M = "m ~ Normal(0, 1)\n"
OVERSIZED = {
    "loop": ("for i in 1..10^12: x[i] ~ Normal(0, 1)", {}, "limit"),
    "endless loop": ("for i in 1..inf: x[i] ~ Normal(0, 1)", {}, "limit"),
    "nested loops": ("for i in 1..10^6:\n for j in 1..10^6: x[i, j] ~ Normal(0, 1)", {}, "limit"),
    "brackets": ("x = " + "(" * 10_000 + "1" + ")" * 10_000, {}, "nested"),
    "conditionals": (M + "x = " + "1 if m > 0 else " * 1500 + "m", {}, "nested"),
    "doubling calls": (
        M
        + "def f0(x) = sin(x)\ny = f60(m)\n"
        + "".join(f"def f{k + 1}(x) = f{k}(f{k}(x))\n" for k in range(60)),
        {},
        "calls",
    ),
    "doubling lists": (
        M + "a0 = m\n" + "".join(f"a{k + 1} = [a{k}, a{k}]\n" for k in range(60)),
        {},
        "error",
    ),
    "components": (
        "x ~ Mixture(ones(10^6) / 10^6, [Normal(k, 1) for k in 1..10^6])",
        {},
        "error",
    ),
    "far index": ("x[10^6, 10^6] ~ Normal(0, 1)", {}, "limit"),
    "long vector": (M + "y = sum(ones(10^12) * m)", {}, "limit"),
    "covariance": ("x ~ MvNormal(zeros(10^5), eye(10^5))", {}, "limit"),
    "table": (
        "b[1..60] ~ Bernoulli(0.5)\ncondition sin(b @ sqrt(1..60)) > 0",
        {"method": "exact"},
        "exact cannot",
    ),
    "draws": (M + "y ~ Cauchy(m, 1)\nobserve y = 1", {"draws": 10**9}, "GB"),
}
CAPPED = """
import json, resource, signal, sys
import ppl

def give_up(*_):
    raise TimeoutError

resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
signal.signal(signal.SIGPROF, give_up)
said = {}
for name, (text, options, _) in json.load(sys.stdin).items():
    signal.setitimer(signal.ITIMER_PROF, 5)
    try:
        ppl.parse(text).infer(seed=1, **options)
        said[name] = [False, "an answer"]
    except Exception as error:
        said[name] = [isinstance(error, ppl.Error), str(error) or repr(error)]
print(json.dumps(said))
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory accounting")


def python(script, text="", **environment):
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=text,
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def refusals():
    return python(CAPPED, json.dumps(OVERSIZED), OPENBLAS_NUM_THREADS="1")


@linux
@pytest.mark.parametrize("name", OVERSIZED)
def test_refusal_under_a_memory_cap(refusals, name):
    refused, message = refusals[name]
    assert refused and OVERSIZED[name][2] in message, message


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


SMALL_FIT = """
import ppl
print(ppl.parse("x ~ Cauchy(0, 1)\\ny = x * x").simulate(n=3, seed=1)["y"].tolist())
"""


def test_a_corrupt_cache_is_rebuilt_by_rival_processes(tmp_path):
    folder = str(tmp_path / "cache")
    wanted = python(SMALL_FIT, PPL_CACHE=folder)
    entries = list(Path(folder).iterdir())
    assert entries
    for k, entry in enumerate(entries):
        stored = entry.read_bytes()
        entry.write_bytes(stored[: len(stored) // 2] if k % 2 else stored[:99] + stored[:98:-1])
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: python(SMALL_FIT, PPL_CACHE=folder), "ab")) == [wanted] * 2
    assert sorted(Path(folder).iterdir()) == sorted(entries)
    assert python(SMALL_FIT, PPL_CACHE=folder) == wanted


def test_an_unwritable_cache_still_gives_the_answer(tmp_path):
    (tmp_path / "file").write_text("")  # unlike a permission, this stops a superuser too
    assert python(SMALL_FIT, PPL_CACHE=str(tmp_path / "file" / "cache")) == python(SMALL_FIT)
