"""Filtering: the posterior after each step, given only the evidence so far.

`step_assignment` places the variables and the evidence on a `timeline`. Then `filtering` tries the
`recursions`, under the check of `one_pass`, and falls back on `refits`.
"""
