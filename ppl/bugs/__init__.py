"""BUGS and JAGS models, lowered to ppl's own syntax tree."""

from ppl.bugs.model import BugsModel, convert

__all__ = ["BugsModel", "convert"]
