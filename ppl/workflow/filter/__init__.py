"""Filtering: the belief after each step, given only the evidence so far."""
