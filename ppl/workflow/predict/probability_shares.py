"""The totals that make probabilities sum to 1, which must be taken over the new inputs.

In `Multinomial(n, exp(u) / sum(exp(u)))` with `u = b * v / sd(v)`, the sum follows a new `v`.
`sd(v)` is a statistic like any other, and keeps its fitted value. So does any reduction within
`u`: the probabilities sum to 1 whatever `u` is.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ppl.bind.builtin_functions import is_reduction
from ppl.syntax import tree
from ppl.workflow.predict.program_axes import Dim, ProgramAxes
from ppl.workflow.predict.syntax_edits import family_arguments, is_call_of

SCALINGS = ("normalize", "softmax")  # each divides by a total
# For each family, the parameter that shares a total out among the elements.
_SHARES = {"Categorical": "p", "Multinomial": "p", "Dirichlet": "alpha"}
_NORMALISERS = {"/": "sum", "-": "logsumexp"}  # as in w / sum(w) and u - logsumexp(u)
_STATISTICS = ("mean", "sd", "min", "max", "argmin", "argmax")  # the reductions that are no totals


def shares_of_totals(shapes: ProgramAxes) -> dict[tree.Node, set[Dim]]:
    """For each part of a vector of probabilities, the axis along which they must sum to 1."""
    shares = dict[tree.Node, set[Dim]]()
    for probabilities in _probabilities(shapes):
        axis = set().union(*map(shapes.same, shapes.of[probabilities][-1:]))
        every_part = _parts(shapes, probabilities, axis, normalised=set())
        normalised = {text for part in every_part for text in _normalised_by(shapes, part)}
        shares |= dict.fromkeys(_parts(shapes, probabilities, axis, normalised), axis)
    return shares


def _probabilities(shapes: ProgramAxes) -> Iterator[tree.Expression]:
    """Each vector of probabilities that the program gives to a distribution."""
    for entry in shapes.symbols.entries:
        for call in shapes.parts(entry.value):
            if is_call_of(call, *_SHARES):
                vector = family_arguments(call).get(_SHARES[call.name])
                if vector in shapes.of:
                    yield vector


def _parts(
    shapes: ProgramAxes, root: tree.Expression, axis: set[Dim], normalised: set[str]
) -> set[tree.Node]:
    """Those that decide the total: no statistic, and nothing whose text is among `normalised`."""
    parts = set[tree.Node]()
    pending: list[tree.Node] = [root]
    while pending:
        node = pending.pop()
        if node in parts or is_call_of(node, *_STATISTICS):
            continue
        if node.span.text not in normalised:
            parts.add(node)
            pending += _made_from(shapes, node, axis)
    return parts


def _made_from(shapes: ProgramAxes, node: tree.Node, axis: set[Dim]) -> list[Any]:
    """An expression's operands, or the definitions of a variable along the axis or of a total."""
    if node in shapes.meaning:
        return [shapes.meaning[node]]
    if is_call_of(node, *SCALINGS):  # it sums to 1 whatever its argument is
        return []
    if isinstance(node, tree.Name) and node in shapes.variables:
        is_along = not axis.isdisjoint(shapes.dims(node.name))
        is_total = is_call_of(_resolved(shapes, node), *_NORMALISERS.values())
        definitions = shapes.symbols.defined.get(node.name, ())
        return [entry.value for entry in definitions] if is_along or is_total else []
    return list(node.children())


def _normalised_by(shapes: ProgramAxes, node: tree.Node) -> Iterator[str]:
    """In `w / sum(w)` and `u - logsumexp(u)`, the text of what could reduce within `w` or `u`."""
    if not isinstance(node, tree.Binary):
        return
    total = _resolved(shapes, node.right)
    if node.op not in _NORMALISERS or not is_call_of(total, _NORMALISERS[node.op]):
        return
    for part in shapes.parts(total.args[0]):
        is_array = part in shapes.variables and bool(shapes.of[part])
        inside = (_resolved(shapes, inner) for inner in shapes.parts(part))
        if is_array or any(map(is_reduction, inside)):
            yield part.span.text


def _resolved(shapes: ProgramAxes, node: tree.Node) -> tree.Node:
    """What a temporary, a call of a `def` or a variable with one definition stands for."""
    while node in shapes.meaning:
        node = shapes.meaning[node]
    if isinstance(node, tree.Name) and node in shapes.variables:
        definitions = shapes.symbols.defined.get(node.name, ())
        if len(definitions) == 1:
            return definitions[0].value
    return node
