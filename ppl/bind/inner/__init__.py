"""Inference inside a model: an inner model is solved exactly by algebra, and becomes IR.

`inquiry` runs the stages in order:

    state    `unrolling`, `inner_elements` and `inner_evidence` write the joint density of scalar
             unknowns (`inner_joint`), and `relevance` finds the rows on which each term counts
    solve    `inner_integrals` removes the continuous unknowns, and `variable_elimination` the
             discrete
    answer   `answers` mixes the `inner_posterior` of each discrete setting, whose means are
             `expectations`
    check    `inner_certificate` tests the result against the joint density

In `for i in 1..N: y[i] = expect(s > 0 in m(a) given x = seen[i])`:

    caller    the model that asks the question
    row       one pass through the caller's loops, here one i; all rows share one solution
    quantity  what is asked about, here s > 0
    unknown   a scalar of `m` that is drawn and not given, here s
    setting   a value for each of some discrete unknowns, which are its scope
    check     what must hold of a parameter or an index, as sd > 0
    ledger    the checks and reads that were made while one statement of `m` was built
    probe     one row, with trial values of the caller's unknowns, here a
"""
