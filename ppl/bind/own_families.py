"""`Density(f, ..., lower=, upper=)` and `Mass(...)`: families whose log density is a `def`.

The `def` is written out at each value, as any call of it is. If it gives an array for one value,
because an argument is an array, there is a law for each element.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

from ppl.bind.scope import Scope, Value, bound, match_shapes, numeric
from ppl.distributions.law import Distribution, Law, Site, common_shape
from ppl.errors import ModelError, counted
from ppl.ir.arrays import Array, Indices, element_of
from ppl.ir.expr import Expr, symbol
from ppl.ir.frames import Frame
from ppl.ir.maths import INF, MINUS_INF, ZERO
from ppl.syntax import tree

DEFAULT_BOUNDS = {
    "Density": {"lower": MINUS_INF, "upper": INF},
    "Mass": {"lower": ZERO, "upper": INF},
}
OWN_FAMILIES = tuple(DEFAULT_BOUNDS)
VALUE = "the value that is scored"  # a name that no program can have


def own_signature(family: str) -> str:
    return f"{family}(f, ..., lower=, upper=)"


def require_form(node: tree.Call, function: tree.Function) -> None:
    """Of a call that names a `def`."""
    hint = (
        f"write {own_signature(node.name)}, and leave out the first argument of `{function.name}`"
    )
    seen = set()
    for keyword in node.keywords:
        if keyword.name not in DEFAULT_BOUNDS[node.name] or keyword.name in seen:
            message = f"{node.name} takes only `lower` and `upper` by name, once each"
            raise ModelError(message, keyword.span, hint=hint)
        seen.add(keyword.name)
    if len(node.args) != len(function.parameters):
        takes = counted(len(function.parameters), "argument")
        message = (
            f"`{function.name}` takes {takes}, but gets the value and {len(node.args) - 1} more"
        )
        raise ModelError(message, node.span, hint=hint)


def with_call_written(node: tree.Call, functions: Collection[str]) -> tree.Call | None:
    """Density(f, a) as Density(f(VALUE, a)), for analyses that look inside calls."""
    first = node.args[0] if node.name in OWN_FAMILIES and node.args else None
    if not isinstance(first, tree.Name) or first.name not in functions or node.name in functions:
        return None
    call = tree.Call(first.span, first.name, (tree.Name(first.span, VALUE), *node.args[1:]))
    return dataclasses.replace(node, args=(call,))


def has_call_written(node: tree.Call) -> bool:
    return any(map(_is_value, node.walk()))


def _is_value(node: tree.Node) -> bool:
    """Its place in the text is that of the `def`'s name."""
    return isinstance(node, tree.Name) and node.name == VALUE


def own_family(
    node: tree.Call,
    function: tree.Function | None,
    scope: Scope,
    evaluate: Callable[[tree.Expression, Scope], Value],
    site: Site,
) -> Distribution:
    """With no `function`, the first argument is its body, in terms of VALUE."""
    # It loads the compiler, which a check of most models can skip.
    from ppl.bind.solvers.formula_laws import FormulaLaw

    home = scope.frame
    home.require_no_loop()
    body, variable, inside = node.args[0], VALUE, scope
    if function is not None:
        variable, *parameters = function.parameters
        passed = (bound(evaluate(argument, scope), home) for argument in node.args[1:])
        body, inside = function.body, Scope(home, dict(zip(parameters, passed)))

    name = (
        next(x.span.text for x in body.walk() if _is_value(x))
        if function is None
        else function.name
    )

    def formula(frame: Frame, x: Expr) -> Expr | Array:
        return numeric(evaluate(body, inside.on(frame).having({variable: bound(x, frame)})), body)

    given = {key.name: numeric(evaluate(key.value, scope), key.value) for key in node.keywords}
    try:
        parts = [(formula(home, symbol()), node.args[0])]
    except ModelError as error:
        error.notes += (f"{node.name} needs `{name}` as one formula in its first argument",)
        raise
    parts += [(given[keyword.name], keyword.value) for keyword in node.keywords]
    match_shapes(home, parts, node)

    def law(frame: Frame, indices: Indices, value: Any) -> Law:
        def log_at(at: Frame, x: Expr) -> Expr:
            return element_of(formula(at, x), at, at, indices)

        frame.require_no_loop()
        ends = (DEFAULT_BOUNDS[node.name] | given).values()
        lower, upper = (element_of(end, home, frame, indices) for end in ends)
        return FormulaLaw(site.on(frame), name, log_at, lower, upper)

    return Distribution(home, common_shape(home, [part for part, _ in parts]), law)
