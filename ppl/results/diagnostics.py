"""The diagnostics that the manual offers for draws of one's own."""

from ppl.diagnostics.convergence import Diagnostics, diagnose, split_rhat

__all__ = ["Diagnostics", "diagnose", "split_rhat"]
