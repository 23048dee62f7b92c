"""The table of built-in functions whose first argument is a `def`. See `solvers`."""

from __future__ import annotations

from ppl.bind.own_families import OWN_FAMILIES, own_signature, require_form
from ppl.bind.scope import Value, describe
from ppl.errors import ModelError, suggestion
from ppl.graph.symbol_table import SymbolTable
from ppl.ir.arrays import Array
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.syntax import tree

# The arguments of each that follow the `def`. Any further ones are passed on to it.
SOLVERS: dict[str, tuple[str, ...]] = {
    "fixed_point": ("x0",),
    "integral": ("lower", "upper"),
    "ode": ("y0", "times"),
    "root": ("lower", "upper"),
}
_KINDS: dict[str, tuple[str, int | None]] = {  # what each must be, and its rank if it has only one
    "lower": ("one number", 0),
    "upper": ("one number", 0),
    "times": ("a vector", 1),
    "x0": ("a number or an array", None),
    "y0": ("a number or an array", None),
}


def signature(solver: str) -> str:
    if solver in OWN_FAMILIES:
        return own_signature(solver)
    return f"{solver}(f, {', '.join(SOLVERS[solver])}, ...)"


def function_arguments(node: tree.Call, symbols: SymbolTable) -> list[tree.Node]:
    """The first argument of a solver's call. If that is no `def`, also any later one that is."""
    if passed_function(node, symbols):
        return [node.args[0]]
    return [*node.args[:1], *(arg for arg in node.args[1:] if _names_a_def(arg, symbols))]


def _names_a_def(node: tree.Node, symbols: SymbolTable) -> bool:
    return isinstance(node, tree.Name) and node.name in symbols.functions


def solver_argument(node: tree.Call, position: int, value: Value, frame: Frame) -> Expr | Array:
    """The value of an argument after the `def`, if it is of the right kind."""
    written = node.args[1 + position]
    given = f"`{written.span.text}` is"
    operands = SOLVERS[node.name]
    hint = f"write {signature(node.name)}"
    if position >= len(operands):
        if isinstance(value, Expr | Array):
            return value
        message = f"{node.name} can pass on only numbers and arrays, but {given} a distribution"
        hint = "pass its parameters, and write the distribution inside the `def`"
        raise ModelError(message, written.span, hint=hint)
    operand = operands[position]
    wanted, rank = _KINDS[operand]
    if isinstance(value, Expr | Array):
        if rank in (None, len(value.shape) if isinstance(value, Array) else 0):
            return value
        found = describe(value, frame)
    else:
        found = "a distribution"
    if operand == "times":
        hint += "; there is no t0, since y0 holds at the first of the times"
    message = f"`{operand}` of {node.name} must be {wanted}, but {given} {found}"
    raise ModelError(message, written.span, hint=hint)


def is_solver_call(node: tree.Node, symbols: SymbolTable) -> bool:
    """A `def` of the same name hides a solver, as it hides any built-in function."""
    return isinstance(node, tree.Call) and node.name in SOLVERS.keys() - symbols.functions.keys()


def takes_a_def(node: tree.Node, symbols: SymbolTable) -> bool:
    """Whether it is a call of a solver, or of a family of the user's own."""
    names = {*SOLVERS, *OWN_FAMILIES} - symbols.functions.keys()
    return isinstance(node, tree.Call) and node.name in names


def passed_function(node: tree.Node, symbols: SymbolTable) -> tree.Name | None:
    """The first argument of a solver's call, if it is the name of a `def`."""
    if not (isinstance(node, tree.Call) and node.args and takes_a_def(node, symbols)):
        return None
    first = node.args[0]
    return first if isinstance(first, tree.Name) and first.name in symbols.functions else None


def passed_definition(node: tree.Call, symbols: SymbolTable) -> tree.Function:
    """The `def` that a solver's call names, once the form of the call is checked."""
    usage = signature(node.name)
    name = passed_function(node, symbols)
    if name is None:
        first = node.args[0] if node.args else node
        close = suggestion(first.name, symbols.functions) if isinstance(first, tree.Name) else None
        hint = close or f"define it with `def f(...) = ...`, and write {usage}"
        if len(function_arguments(node, symbols)) > 1:
            hint = f"put the function first: {usage}"
        message = f"the first argument of {node.name} must be the name of a `def`"
        raise ModelError(message, first.span, hint=hint)
    if node.name in OWN_FAMILIES:
        require_form(node, symbols.functions[name.name])
    elif node.keywords or len(node.args) <= len(SOLVERS[node.name]):
        message = f"{node.name} takes at least {1 + len(SOLVERS[node.name])} arguments, by position"
        raise ModelError(message, node.span, hint=f"write {usage}")
    return symbols.functions[name.name]
