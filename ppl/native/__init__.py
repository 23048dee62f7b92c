"""From the IR to machine code, by two routes.

A kernel is written for a model as LLVM text. Start at `kernel`, which writes each table through
`table_code`, each expression through `instructions`, and each instruction through `llvm_writer`.
A `sum` loop goes through `sum_code`, and a whole matrix product through `product_code`.

A routine is the same for every model. `compiler` builds it with Numba, which `numba_types` and
`primitives` extend, and `library` loads it.
"""
