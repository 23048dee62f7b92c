"""The table of built-in functions whose first argument is a `def`. See `solvers`."""

from __future__ import annotations

from ppl.errors import ModelError, suggestion
from ppl.graph.symbol_table import SymbolTable
from ppl.syntax import tree

# The arguments of each that follow the `def`. Any further ones are passed on to it.
SOLVERS: dict[str, tuple[str, ...]] = {
    "fixed_point": ("x0",),
    "integral": ("lower", "upper"),
    "ode": ("y0", "times"),
    "root": ("lower", "upper"),
}


def is_solver_call(node: tree.Node, symbols: SymbolTable) -> bool:
    """A `def` of the same name hides a solver, as it hides any built-in function."""
    return isinstance(node, tree.Call) and node.name in SOLVERS.keys() - symbols.functions.keys()


def passed_function(node: tree.Node, symbols: SymbolTable) -> tree.Name | None:
    """The first argument of a solver's call, if it is the name of a `def`."""
    if not (isinstance(node, tree.Call) and node.args and is_solver_call(node, symbols)):
        return None
    first = node.args[0]
    return first if isinstance(first, tree.Name) and first.name in symbols.functions else None


def passed_definition(node: tree.Call, symbols: SymbolTable) -> tree.Function:
    """The `def` that a solver's call names, once the form of the call is checked."""
    operands = SOLVERS[node.name]
    usage = f"{node.name}(f, {', '.join(operands)}, ...)"
    name = passed_function(node, symbols)
    if name is None:
        first = node.args[0] if node.args else node
        close = suggestion(first.name, symbols.functions) if isinstance(first, tree.Name) else None
        hint = close or f"define it with `def f(...) = ...`, and write {usage}"
        message = f"the first argument of {node.name} must be the name of a `def`"
        raise ModelError(message, first.span, hint=hint)
    if node.keywords or len(node.args) <= len(operands):
        message = f"{node.name} takes at least {1 + len(operands)} arguments, by position"
        raise ModelError(message, node.span, hint=f"write {usage}")
    return symbols.functions[name.name]
