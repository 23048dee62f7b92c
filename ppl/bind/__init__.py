"""A program with its data: shapes, known values, and the tables of its log density.

    problem.py         the entry: a program, its data and its queries
    name_checks.py     faults that need no data
    binder.py          binds a program, in the order of the statement graph
    variable_binder.py binds one variable, or one recurrence
    inputs.py          `data` declarations
    definer.py         the `~`, `=`, `observe` and `do` statements of one variable
    pair_definer.py    `(choice, time) ~ ...`, which defines two
    evaluator.py       an expression's value on every iteration of its loops at once
    comprehensions.py  the loops within an expression
    own_families.py    `Density` and `Mass`, whose log density is a `def`
    equal_calls.py     calls of inner models and of recursive functions, each solved once
    inner/             `expect`, `posterior` and `evidence`
    ties.py            comparisons that rounding must not decide
    soundness.py       faults that show only in the whole model
    bound.py           the result, which the planner and the methods work on

Loops are not unrolled: a `Frame` has a row for each iteration, and an `Expr` a value for each row.
"""
