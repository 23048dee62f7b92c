"""The plan of a method: which rules rewrite the density, and which step moves each variable.

`strategies` lists each method's rules, `planner` applies them in turn, and `description` reads the
`steps` off the result.
"""
