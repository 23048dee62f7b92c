"""The estimated mass of a region, and when it may be left out."""

import numpy as np
import pytest
from scipy.stats import norm

from ppl.inference.mcmc.regions import Region


def gaussian_region(mass, mean, sd):
    points = norm.ppf((np.arange(400) + 0.5) / 400, mean, sd)
    log_densities = np.log(mass) + norm.logpdf(points, mean, sd)
    return Region(points[:, None], np.array([False]), log_densities)


def test_the_ratio_of_masses_allows_for_width():
    narrow, wide = gaussian_region(0.2, 0, 0.01), gaussian_region(0.8, 50, 3)
    assert narrow.log_mass_over(wide) == pytest.approx(np.log(0.25))


@pytest.mark.parametrize(
    ("mass", "mean", "is_negligible"),
    [(0.01, 5, False), (0.001, 5, True), (0.001, 500, False), (1e-5, 1e6, True)],
)
def test_a_light_region_matters_if_it_would_move_the_mean(mass, mean, is_negligible):
    main = gaussian_region(1, 0, 1)
    assert gaussian_region(mass, mean, 1).is_negligible_beside(main) == is_negligible


def test_a_region_may_be_infinitely_many_deviations_from_a_constant_column():
    constant = Region(np.zeros((400, 1)), np.array([False]), np.zeros(400))
    with np.errstate(over="ignore"):
        assert not gaussian_region(1, 1e10, 1).is_negligible_beside(constant)
