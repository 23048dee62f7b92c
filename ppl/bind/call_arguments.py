"""Matching the arguments of a call to the parameters of a function, family or inner model."""

from __future__ import annotations

from collections.abc import Sequence

from ppl.errors import ModelError, counted
from ppl.syntax import tree

_TAKING_ONE_LIST = ("Categorical", "Dirichlet")


def arguments(
    node: tree.Call,
    required: Sequence[str],
    optional: Sequence[str],
    alternatives: Sequence[str] = (),
) -> dict[str, tree.Expression]:
    """Each given parameter's expression. One of `alternatives` may replace the last required."""
    positional = [*required, *optional]
    exclusive = [*required[-1:], *alternatives]

    def fault(message: str, at: tree.Node = node) -> ModelError:
        return ModelError(message, at.span, hint=_usage(node, required, optional, alternatives))

    if len(node.args) > len(positional):
        wanted = counted(len(positional), "argument")
        error = fault(f"{node.name} takes {wanted}, not {len(node.args)}")
        if node.name in _TAKING_ONE_LIST:
            listed = ", ".join(argument.span.text for argument in node.args)
            error.hint = f"put them in a list: {node.name}([{listed}])"
        raise error
    given = dict(zip(positional, node.args))
    for keyword in node.keywords:
        if keyword.name not in (*positional, *alternatives):
            raise fault(f"{node.name} has no parameter `{keyword.name}`", keyword)
        if keyword.name in given:
            raise fault(f"`{keyword.name}` of {node.name} is given twice", keyword)
        if keyword.name in exclusive and not given.keys().isdisjoint(exclusive):
            raise fault(f"{node.name} takes only one of {', '.join(exclusive)}", keyword)
        given[keyword.name] = keyword.value
    needed = required if given.keys().isdisjoint(alternatives) else required[:-1]
    for name in needed:
        if name not in given:
            raise fault(f"{node.name} is missing `{name}`")
    return given


def _usage(
    node: tree.Call, required: Sequence[str], optional: Sequence[str], alternatives: Sequence[str]
) -> str:
    parameters = [*required, *(f"{name}=" for name in optional)]
    usage = f"write {node.name}({', '.join(parameters)})"
    if alternatives:
        keywords = " or ".join(f"{name}=" for name in alternatives)
        usage += f", or {keywords} for `{[*required, *optional][-1]}`"
    return usage
