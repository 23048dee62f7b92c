"""The plan of a method: which rules rewrite the density, and which step moves each variable.

Every method starts from `pruning` and `simplification`. For a Markov chain, `strategies` lists the
`rules`, `planner` applies them in turn to a `plan`, and `description` reads the `steps` off the
result. `explanation` is what `ppl explain` shows.
"""
