"""Take one element off a simplex, so that quadrature can hold it while the rest are solved.

With x_i = (1 - x_j) w_i for i != j, the w_i are a simplex of K - 1 elements, and the Jacobian is
(1 - x_j)^(K - 2). Each w_i keeps the symbol of x_i.
"""

from __future__ import annotations

import copy
from dataclasses import replace

from ppl.bind.inner.local_models import LocalModel
from ppl.bind.inner.unknowns import Unknown
from ppl.ir.expr import Expr
from ppl.ir.geometry import Geometry
from ppl.ir.maths import log1p
from ppl.ir.walk import substitute


def broken_off(model: LocalModel, share: Unknown) -> tuple[LocalModel, dict[Expr, Expr]]:
    """The model in the new unknowns, and each old one in terms of them."""
    x = share.symbol
    siblings = [u for u in model.unknowns.values() if u.vector == share.vector and u is not share]
    unknowns = {y: u for y, u in model.unknowns.items() if u.vector != share.vector}
    unknowns[x] = _with_width(share, 1)
    unknowns[x].vector = min(u.vector for u in model.unknowns.values()) - 1
    if len(siblings) == 1:
        old = {siblings[0].symbol: 1 - x}
    else:
        old = {u.symbol: (1 - x) * u.symbol for u in siblings}
        unknowns |= {u.symbol: _with_width(u, len(siblings)) for u in siblings}
    log_jacobian = (len(siblings) - 1) * log1p(-x)
    terms = [*(substitute(term, old) for term in model.terms), log_jacobian]
    cuts = [replace(cut, broken=substitute(cut.broken, old)) for cut in model.cuts]
    return replace(model, unknowns=unknowns, terms=terms, cuts=cuts), old


def _with_width(unknown: Unknown, width: int) -> Unknown:
    other = copy.copy(unknown)
    other.width = width
    other.geometry = Geometry.SIMPLEX if width > 1 else Geometry.INTERVAL
    return other
