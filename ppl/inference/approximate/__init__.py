"""Weighting, particles, optimisers and Gaussian approximations."""
