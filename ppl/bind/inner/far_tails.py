"""Whether a quantity outgrows a density, so far out that quadrature sees only underflow.

E exp(v) is infinite under any InverseGamma, yet the product may not turn upwards before 1e-300.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from ppl.bind.inner.unknowns import among
from ppl.ir.expr import Expr, data
from ppl.ir.maths import ONE, ZERO, absolute, clamp, log, maximum, minimum, select
from ppl.ir.ops import HUGE
from ppl.ir.walk import nodes, substitute

FAR = 1e30  # beyond any scale in use, and its fourth power is still a number


def outgrows(quantity: Expr, log_density: Expr, unknowns: Sequence[Expr]) -> Expr:
    """Along the axis of any one unknown."""
    exponents = [x.args[-1] for x in nodes([quantity]) if x.op in ("exp", "pow")]
    if math.isfinite(quantity.high - quantity.low) or not among(set(unknowns), *exponents):
        return ZERO
    log_product = log_density + _log_size(quantity)
    near = {x: clamp(ONE / 2, x.low, x.high) for x in unknowns}
    found = ZERO
    for x in among(set(unknowns), *exponents):
        for end in (end for end in (-FAR, FAR) if x.low < end < x.high):
            found |= substitute(log_product, near | {x: data(end)}) > 0
    return found


@functools.lru_cache(maxsize=1024)
def _log_size(x: Expr) -> Expr:
    """About log |x|, without overflow."""
    match x.op:
        case "exp":
            return x.args[0]
        case "pow":
            return x.args[1] * _log_size(x.args[0])
        case "mul" | "weigh":
            return _log_size(x.args[0]) + _log_size(x.args[1])
        case "div":
            return _log_size(x.args[0]) - _log_size(x.args[1])
        case "add" | "sub":
            return maximum(*map(_log_size, x.args))
        case "neg":
            return _log_size(x.args[0])
        case "select":
            return select(x.args[0], *map(_log_size, x.args[1:]))
    return log(minimum(absolute(x), HUGE))
