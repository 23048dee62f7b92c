"""One or two continuous unknowns that belong to a row are integrated out, where that pays.

It pays if the density steps in them, since gradients then mislead. Otherwise it pays only if many
rows are alike and share an integral, and the unknowns need not be drawn back to be reported.
"""

from __future__ import annotations

from dataclasses import replace

from ppl.errors import LimitError
from ppl.ir.walk import has_free_symbol
from ppl.passes.discontinuities import is_discontinuous
from ppl.passes.row_integrands import RowIntegrand, candidates, row_units
from ppl.plan.plan import Plan
from ppl.plan.rule import Declined, Rule
from ppl.plan.simplification import simplify
from ppl.plan.steps import PlanStep, quoted
from ppl.quick_dataclass import dataclass

NODES = 50  # of a typical integral, along each dimension
GRADIENTS_SAVED = 5  # about how many times as long NUTS's paths are with the unknowns in them


@dataclass(frozen=True, eq=False, repr=False)
class IntegratedByRow(PlanStep):
    integrals: int
    rows: int
    how = "integrated out by quadrature, and drawn back"
    why = "each belongs to one row; {step.integrals:,} integrals serve {step.rows:,} rows"


def _integrate_rows(plan: Plan) -> Plan | Declined:
    written = plan.written
    variables = candidates(written)
    if variables and not is_discontinuous(written):
        reported = written.cells.mask([plan.bound.reported_cells])
        needed, _ = written.flow.upstream(reported)
        variables = [parts for parts in variables if not needed[written.mask(parts)].any()]
        if not variables:
            return Declined("the density is smooth, and each row's unknowns are to be reported")
    units = row_units(written, variables)
    if units is None or not all(map(_has_known_first_bounds, units.integrands)):
        return Declined("no continuous unknown belongs to one row, in a formula of its own")

    # It loads the quadrature routines, which most models do not need.
    from ppl.plan.row_integrals import RowIntegrals, SharedIntegral

    names = plan.names(units.randoms)
    shared = list(map(SharedIntegral.of, units.integrands))
    rows = sum(len(each.kinds) for each in shared)
    nodes = sum(len(each.examples) * NODES ** len(each.integrand.symbols) for each in shared)
    if nodes > GRADIENTS_SAVED * rows and not is_discontinuous(written, units.randoms):
        return Declined(f"too few rows are alike for integrals over {quoted(names)} to pay")
    try:
        block = RowIntegrals(written, units, shared)
    except LimitError as limit:
        return Declined(limit.message)

    full, summed_once = simplify(block.joint, plan.off)
    step = IntegratedByRow(names, sum(len(each.examples) for each in shared), rows)
    plan = replace(plan, written=block.joint, by_row=block, rewrites=())
    return plan.rewritten(full, *summed_once, step)


def _has_known_first_bounds(integrand: RowIntegrand) -> bool:
    return not any(map(has_free_symbol, integrand.bounds[0]))


RULE = Rule("quadrature", _integrate_rows)
