"""Inference inside a model: an inner model is solved exactly by algebra, and becomes IR.

`inquiry` runs the stages in order:

    state    `unrolling`, `inner_elements` and `inner_evidence` write the joint density of scalar
             unknowns (`inner_joint`), and `relevance` finds the rows on which each term counts
    solve    `inner_integrals` removes the continuous unknowns, and `variable_elimination` the
             discrete
    answer   `answers` mixes the `inner_posterior` of each discrete setting, whose means are
             `expectations`
    check    `inner_certificate` tests the result against the joint density

The caller is the model that asks the question. Its rows, such as trials, share one solution.
"""
