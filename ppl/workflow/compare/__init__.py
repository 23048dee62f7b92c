"""Comparing fits of the same data."""
