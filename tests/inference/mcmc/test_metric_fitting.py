"""The metric that is fitted to draws and their gradients."""

import numpy as np
from numpy.testing import assert_allclose

from ppl.inference.mcmc.metric_fitting import fit_metric


def test_any_sample_of_a_gaussian_gives_its_covariance():
    covariance = np.array([[4, 19.8], [19.8, 100]])
    points = np.random.default_rng(0).normal(size=(20, 2)) @ np.linalg.cholesky(covariance).T
    scale, variances, axes = fit_metric(points, -points @ np.linalg.inv(covariance))
    fitted = np.outer(scale, scale) * (np.eye(2) + axes.T * (variances - 1) @ axes)
    assert_allclose(fitted, covariance, rtol=1e-3)


def test_a_coordinate_that_never_moved_has_no_scale():
    points = np.column_stack([np.linspace(-2, 2, 20), np.ones(20)])
    fitted = fit_metric(points, -points / 4)
    assert_allclose(fitted.scale, [2, np.nan])
    assert fitted.axes.shape == (0, 2)


def test_draws_on_a_line_with_huge_gradients_give_a_positive_metric():
    along = np.random.default_rng(0).normal(size=(40, 1))
    fitted = fit_metric(1e8 * along * np.ones(6), -1e8 * along * np.ones(6))
    assert (fitted.variances > 0).all() and np.isfinite(fitted.axes).all()
