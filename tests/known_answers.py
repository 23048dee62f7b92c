"""Posterior means in one dimension, found without ppl."""

import numpy as np
from scipy import special


def grid_mean(log_density, lower, upper, f=lambda x: x):
    """By the midpoint rule."""
    x = lower + (upper - lower) * (np.arange(200_000) + 0.5) / 200_000
    return float(special.softmax(log_density(x)) @ f(x))


def summed_mean(log_mass, values):
    values = np.array(values)
    return float(special.softmax(log_mass(values)) @ values)
