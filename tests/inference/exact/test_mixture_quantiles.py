"""Quantiles of mixtures, against SciPy's CDFs."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from ppl.distributions.numeric import NumericBeta, NumericGamma, NumericStudentT
from ppl.inference.exact.marginals import Marginal, summarise
from ppl.variables import quantile_levels

LEVELS = np.array(quantile_levels(0.99))

ROWS, PARTS_OF_EACH = 3, 50


def test_many_parts_of_several_families_on_several_rows():
    rng = np.random.default_rng(0)
    zeros, ones = np.zeros(ROWS), np.ones(ROWS)
    parts, cdfs = [], []
    for a, b in rng.uniform(1, 5, (PARTS_OF_EACH, 2, ROWS)):
        parts += [
            Marginal.normal(a, b),
            Marginal(NumericStudentT(a + 2), b, a),
            Marginal(NumericGamma(a, b), zeros, -ones),
            Marginal.of(NumericBeta(a, b)),
            Marginal.point(a + 1000),
        ]
        cdfs += [
            stats.norm(a, b).cdf,
            stats.t(a + 2, b, a).cdf,
            lambda x, a=a, b=b: stats.gamma.sf(-x, a, scale=1 / b),
            stats.beta(a, b).cdf,
            lambda x, a=a: x >= a + 1000,
        ]
    weights = rng.random((len(parts), ROWS))
    weights[4::5] /= 100  # so that no quantile falls on a point mass
    weights /= weights.sum(0)

    quantiles = summarise(list(zip(weights, parts)), None, LEVELS).quantiles

    for level, x in zip(LEVELS, quantiles.T):
        assert_allclose(sum(weight * cdf(x) for weight, cdf in zip(weights, cdfs)), level)
