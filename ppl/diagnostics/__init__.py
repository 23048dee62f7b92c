"""Judging draws: R-hat, effective sample size, Monte Carlo error and Pareto smoothing."""
