"""One definition per family. Importing a module registers its families."""

from ppl.distributions import built, continuous, discrete, multivariate, rare
from ppl.distributions.law import FAMILIES

__all__ = ["FAMILIES", "built", "continuous", "discrete", "multivariate", "rare"]
