"""One definition per family. Importing a module registers its families."""

from ppl.distributions import combinators, continuous, discrete, multivariate, uncommon
from ppl.distributions.law import FAMILIES

__all__ = ["FAMILIES", "combinators", "continuous", "discrete", "multivariate", "uncommon"]
