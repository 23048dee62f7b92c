"""From the call of a solver to the code that binds it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ppl.bind.builtin_calls import Invocation
from ppl.bind.builtin_solvers import SOLVERS
from ppl.bind.solvers.fixed_points import fixed_point
from ppl.bind.solvers.function_arguments import Body, FunctionArgument
from ppl.bind.solvers.integrals import integral
from ppl.bind.solvers.odes import ode
from ppl.bind.solvers.roots import root
from ppl.ir.arrays import Array, home_for
from ppl.ir.expr import Expr
from ppl.syntax import tree

_BINDERS: dict[str, Callable[[Invocation, FunctionArgument], Expr | Array]] = {
    "fixed_point": fixed_point,
    "integral": integral,
    "ode": ode,
    "root": root,
}


def call_solver(call: Invocation, definition: tree.Function, body: Body) -> Expr | Array:
    """`call.args` are the values of all the arguments but the first."""
    count = len(SOLVERS[call.node.name])
    f = FunctionArgument(definition, call.node, call.args[count:], body)
    # What is the same on every iteration of a loop is solved once.
    home = home_for(call.frame, call.args) if call.frame.count else call.frame
    node = replace(call.node, args=call.node.args[1 : 1 + count])
    own = replace(call, frame=home, node=node, args=call.args[:count])
    result = _BINDERS[node.name](own, f)
    return call.frame.lift(result, home) if isinstance(result, Expr) else result
