"""The intermediate representation (IR): tables of scalar expressions over a flat vector of cells.

A cell holds one number: an element of an unknown, or of something computed from unknowns. A table
is one statement of the model, with a row for each iteration of the loops around it.

- What it is: `expr`, `ops`, `statements`, `geometry`.
- Building it: `maths`, `rows`, `frames`, `checks`, `arrays`, `products`, `linear_algebra`.
  The last hands its factorisations to `matrix_calls`.
- Reductions: start at `reductions`. A long one is built in `symbolic_terms`, and becomes `scans`,
  `filters` or `sum_loops`. Loops read through `views`, and some are `dense_products`.
- Analysing it: `walk`, `algebra`, `derivative`, `schedule`, `dependencies`, `grouping`, `cost`.
- Running and showing it: `interpreter`, `printer`.
"""
