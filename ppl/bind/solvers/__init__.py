"""The built-in functions whose first argument is a `def`.

`function_arguments` binds the `def` once, as a function with cells of its own. `solver_calls`
hands it to a routine. `landmarks` finds where an integrand is not smooth. Each other file
checks one solver's arguments and words its failures.
"""
