"""Posterior prediction, for the fitted rows or for new ones."""
