"""The built-in functions whose first argument is a `def`.

`function_arguments` binds the `def` once, as a function with cells of its own. `solver_calls`
hands it to a routine. Each other file checks one solver's arguments and words its failures.
`passes.landmarks` finds where a function is not smooth.
"""
