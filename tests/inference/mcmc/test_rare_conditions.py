"""Conditions that next to no draw of the prior meets."""

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import stats

import ppl

RARE = {
    "a far tail": ("x ~ Normal(0, 1)\ncondition x > 25", {"x": stats.truncnorm(25, np.inf).mean()}),
    "a far tail of a sum": (
        "x[1..4] ~ Normal(0, 1)\ncondition sum(x) > 20",
        {"x[1]": stats.truncnorm(10, np.inf).mean() / 2},
    ),
    "a small disc": (
        "x[1..2] ~ Normal(0, 1)\ncondition (x[1] - 4) ^ 2 + x[2] ^ 2 < 1e-4",
        {"x[1]": 4 - 1e-4},
    ),
    "nearly all heads": (
        "b[1..60] ~ Bernoulli(0.1)\ncondition sum(b) >= 59\nn = sum(b)\nquery n",
        {"n": 59 + 1 / 541},
    ),
    "a rare cause": (
        "a ~ Bernoulli(1e-12)\nb ~ Bernoulli(3e-12)\ncondition a or b",
        {"a": 0.25},
    ),
}


@pytest.mark.parametrize("name", RARE)
def test_the_default_answer_is_right(name):
    text, wanted = RARE[name]
    assert_means(ppl.parse(text).infer(seed=1), wanted)
