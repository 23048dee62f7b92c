"""Oversized jobs are refused before they exhaust the memory."""

import json

import pytest
from fresh_process import linux, python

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


@pytest.fixture(scope="module")
def refusals():
    return python(CAPPED, json.dumps(OVERSIZED), OPENBLAS_NUM_THREADS="1")


@linux
@pytest.mark.parametrize("name", OVERSIZED)
def test_refusal_under_a_memory_cap(refusals, name):
    refused, message = refusals[name]
    assert refused and OVERSIZED[name][2] in message, message
