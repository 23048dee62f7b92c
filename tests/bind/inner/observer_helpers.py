"""Inner models, and ways to ask about them, that several test files share."""

import numpy as np
import pytest
from engine_helpers import ROUTES, assert_close, values_of
from scipy import stats

import ppl

either_route = pytest.mark.parametrize("route", ROUTES)


def check(models, route, wanted, rtol=1e-9, **inputs):
    """Each question in `wanted` has its answer."""
    lines = [f"answer_{k} = {question}" for k, question in enumerate(wanted)]
    names = [f"answer_{k}" for k in range(len(wanted))]
    found = values_of("\n".join([models, *lines]), names, route, **inputs)
    for value, (question, truth) in zip(found, wanted.items()):
        assert_close(value, truth, rtol=rtol, note=question)


CUES = """
model cues(sd_a, sd_b):
    s ~ Normal(1, 2)
    a ~ Normal(s, sd_a)
    b ~ Normal(s, sd_b)
"""


def combined(a, b, sd_a, sd_b):
    """The posterior of `s` in CUES."""
    precision = 1 / 4 + sd_a**-2 + sd_b**-2
    return stats.norm((1 / 4 + a / sd_a**2 + b / sd_b**2) / precision, precision**-0.5)


def inner(body):
    """A model `m(a)`, from statements between semicolons."""
    return "model m(a):\n" + "".join(f"    {line.strip()}\n" for line in body.split(";"))


def answer(program, **inputs):
    return ppl.parse(program).simulate(inputs, query="y", seed=1)["y"]


PAYOFF = inner(
    "p ~ Beta(a, 1); wins ~ Binomial(6, p); pay ~ Normal(8 * p, 1.5); b ~ Normal(pay, 2)"
)


COVARIANCE = np.array([[2, 0.8, 0.3], [0.8, 1, 0.4], [0.3, 0.4, 1.5]])
