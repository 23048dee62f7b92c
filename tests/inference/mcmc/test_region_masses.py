"""Whether a region is too light to matter, judged from draws within it."""

import numpy as np

from ppl.inference.mcmc.regions import Region


def labels(p, log_density):
    points = np.random.default_rng(1).random((400, 5000)) < p
    return Region(points.astype(float), np.ones(5000, bool), np.full(60, log_density))


def test_many_labels_do_not_excuse_a_far_lower_density():
    """The two have equal entropy, so the densities give the ratio of their masses."""
    main = labels(0.2, 0.0)
    assert labels(0.8, -200.0).is_negligible_beside(main)
    assert not labels(0.8, -1.0).is_negligible_beside(main)
