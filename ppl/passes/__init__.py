"""Rewrites of a joint density, and the proofs behind them. None knows the syntax or the method."""
