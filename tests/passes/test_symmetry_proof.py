"""Labels count as exchangeable only if nothing tells them apart, however faintly."""

import numpy as np
import pytest
from engine_helpers import assert_means
from scipy import stats

import ppl
from ppl.plan.planner import plan_chain

IN_LARGE_UNITS = """
data y = [-2, -2.3, 1.7]
mu[1..2] ~ Normal([0, {second}], 1.5e6)
for i in 1..3: y[i] ~ Mixture([0.5, 0.5], [Normal(mu[k] / 1e6, 1) for k in 1..2])
"""
BEHIND_MANY_OPERATIONS = """
data y = [4.9, 4.7, 2.5, 4.7]
mu[1..2] ~ Normal(0, 1.5)
gate[1..2] ~ Normal(0, 1)
for k in 1..2: median[k] = quantile(Gamma(3, exp(mu[k] / 4)), 0.5)
for i in 1..4: y[i] ~ Mixture(softmax(gate), [Normal(median[k], 1) for k in 1..2])
"""


def labelling(text):
    return plan_chain(ppl.parse(text).problem().bind().bound.branch()).labelling


@pytest.mark.parametrize(("second", "exchangeable"), [(0, True), (1e6, False), (1e-6, False)])
def test_priors_must_be_equal_in_any_units(second, exchangeable):
    assert labelling(IN_LARGE_UNITS.format(second=second)).exchangeable == exchangeable


def test_unlike_priors_in_large_units_keep_their_labels():
    first, second = np.meshgrid(*[np.linspace(-9, 10, 400)] * 2, indexing="ij")
    weights = stats.norm.pdf(first, 0, 1.5) * stats.norm.pdf(second, 1, 1.5)
    for y in (-2, -2.3, 1.7):
        weights *= stats.norm.pdf(y, first) + stats.norm.pdf(y, second)
    means = [1e6 * np.average(mu, weights=weights) for mu in (first, second)]
    posterior = ppl.parse(IN_LARGE_UNITS.format(second=1e6)).infer(seed=1)
    assert_means(posterior, {"mu[1]": means[0], "mu[2]": means[1]})


def test_weights_go_with_a_mean_that_is_read_through_many_operations():
    proved = labelling(BEHIND_MANY_OPERATIONS)
    assert proved.exchangeable and set(proved.names) == {"mu", "gate"}
