"""The missing elements of a vector, given those that are observed."""

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import stats

import ppl


@pytest.mark.parametrize(
    ("family", "x", "wanted"),
    [
        ("Ordered(Normal(0, 1))", [1, None, 3], {"x[2]": stats.truncnorm(1, 3).mean()}),
        ("Ordered(Normal(0, 1))", [1, 3, None], {"x[3]": stats.truncnorm(3, np.inf).mean()}),
        ("Ordered(Normal(0, 1))", [None, -1, 3], {"x[1]": -stats.truncnorm(1, np.inf).mean()}),
        ("Multinomial(10, [0.2, 0.3, 0.5])", [None, None, 5], {"x[1]": 2, "x[2]": 3}),
        ("MvNormal([0, 0], [[1, 0.5], [0.5, 1]])", [None, 2], {"x[1]": 1}),
        ("MvNormal([0, 0], precision=[[1, 0.5], [0.5, 1]])", [None, 2], {"x[1]": -1}),
    ],
)
def test_a_partly_observed_vector(family, x, wanted):
    assert_means(ppl.parse(f"data x[N]\nx ~ {family}").infer({"x": x}, seed=1), wanted)
