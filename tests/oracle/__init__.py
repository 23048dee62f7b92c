"""Random programs, checked against a slow evaluator that shares only the parser with ppl."""
