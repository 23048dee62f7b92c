"""Whether a density has steps, which gradients cannot see."""

from __future__ import annotations

from ppl.ir.algebra import is_constraint
from ppl.ir.expr import Expr
from ppl.ir.statements import Table, reads_in
from ppl.ir.walk import nodes
from ppl.passes.joint import Joint

_LOGIC = ("and", "or", "not", "fault")


def is_discontinuous(joint: Joint) -> bool:
    """Whether the model rounds or branches on a continuous unknown, walls aside."""
    moving = joint.flow.downstream(joint.mask([r for r in joint.randoms if not r.discrete]))
    tables = [s for s in joint.program(joint.terms) if isinstance(s, Table)]
    roots = [table.expr for table in tables]
    cuts = [cut for x in nodes(roots) for cut in _cuts(x)]
    cuts += [root for root in roots if _is_test(root)]
    return any(moving[read.cells()].any() for cut in cuts for read in reads_in(cut))


def _is_test(x: Expr) -> bool:
    return x.op in ("lt", "le", "and", "or", "not")


def _cuts(x: Expr) -> list[Expr]:
    """The arguments in which x may jump. A comparison may serve as a number: 3 * (x > 0)."""
    if x.op == "floor":
        return [x.args[0]]
    if x.op == "select":
        return [] if is_constraint(x) else [x.args[0], *filter(_is_test, x.args[1:])]
    return [] if x.op in _LOGIC else list(filter(_is_test, x.args))
