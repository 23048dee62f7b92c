"""Inference inside a model: an inner model is solved exactly by algebra, and becomes IR.

`inquiry` runs the stages in order:

    state    `unrolling`, `elements` and `evidence` write the `joint` density in scalar unknowns
    solve    `integrals` removes the continuous unknowns, and `solving` the discrete
    answer   `answers` mixes the `expectations` of each discrete setting
    check    `certificate` tests the result against the joint density
"""
