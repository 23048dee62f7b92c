"""Cross-validation by group: how well the other groups predict all the data of one.

    p(y_g | y_-g) = E[ integral of p(y_g | u, x) p(u | x) du ],  over the shared x given y_-g.

The group's own unknowns u must not see its data, so they are integrated over their prior. That is
what `inference/pointwise` does for any unit, and here each unit is a group.
"""

from __future__ import annotations

from dataclasses import replace

from ppl.bind.binder import Binder
from ppl.diagnostics.psis import Loo, leave_one_out_of
from ppl.errors import UsageError
from ppl.inference.pointwise.likelihood import pointwise
from ppl.inference.pointwise.units import CLUSTERS
from ppl.workflow.compare.group_rows import grouped_by
from ppl.workflow.compare.refitting import Refittable, refitted


def leave_groups_out(
    fit: Refittable, binder: Binder, by: str, only: str | None, efficiency: float, refit: bool
) -> Loo:
    """With `only`, the other observed variables stay in every fit."""
    if not isinstance(by, str):
        raise UsageError(f"`by` takes the name of one column, not {by!r}")
    observed = list(dict.fromkeys(x.table.origin.name for x in fit.bound.observations))
    if not observed:
        raise UsageError("leave-one-out needs observed data, and this model has none")
    if only is not None and only not in observed:
        raise UsageError(f"`{only}` is not observed", hint=f"choose from {', '.join(observed)}")
    draws = fit.draws  # first, since they may need cells of the fit's
    bound, labels, kept = grouped_by(by, binder, fit.bound, only)
    loo = leave_one_out_of(pointwise(bound, draws, fit.settings), [CLUSTERS], efficiency)
    if refit:
        loo = refitted(fit, loo, bound)
    return replace(loo, groups=labels, kept=kept, places={})
