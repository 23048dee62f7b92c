"""Answers with no Monte Carlo error, from the planner's proofs and recursions run once in NumPy."""
