"""Rewrites, and the choice of a step for each block, each with its reason."""
