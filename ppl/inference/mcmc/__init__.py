"""Markov chains: running a plan, warming it up, and judging its answer."""
