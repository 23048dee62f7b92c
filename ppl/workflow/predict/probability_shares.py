"""The totals that make probabilities sum to 1, which must be taken over the new inputs.

In `Multinomial(n, exp(u) / sum(exp(u)))` with `u = b * v / sd(v)`, the sum follows a new `v`.
`sd(v)` is a statistic like any other, and keeps its fitted value.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ppl.syntax import tree
from ppl.workflow.predict.axis_analysis import AxisAnalysis, Dim
from ppl.workflow.predict.syntax_edits import family_arguments, is_call_of

SCALINGS = ("normalize", "softmax")  # each divides by a total
# For each family, the parameter that shares a total out among the elements.
_SHARES = {"Categorical": "p", "Multinomial": "p", "Dirichlet": "alpha"}
_STATISTICS = ("mean", "sd", "min", "max", "argmin", "argmax")  # the reductions that are no totals


def shares_of_totals(shapes: AxisAnalysis) -> dict[tree.Node, set[Dim]]:
    """For each part of a vector of probabilities, the axis along which they must sum to 1."""
    shares = dict[tree.Node, set[Dim]]()
    for probabilities in _probabilities(shapes):
        axis = set().union(*map(shapes.same, shapes.of[probabilities][-1:]))
        pending = [probabilities]
        while pending:
            node = pending.pop()
            if node not in shares and not is_call_of(node, *_STATISTICS):
                shares[node] = axis
                pending += _bearing_on_total(shapes, node, axis)
    return shares


def _probabilities(shapes: AxisAnalysis) -> Iterator[tree.Expression]:
    """Each vector of probabilities that the program gives to a distribution."""
    for entry in shapes.symbols.entries:
        for call in shapes.parts(entry.value):
            if is_call_of(call, *_SHARES):
                vector = family_arguments(call).get(_SHARES[call.name])
                if vector in shapes.of:
                    yield vector


def _bearing_on_total(shapes: AxisAnalysis, node: tree.Node, axis: set[Dim]) -> list[Any]:
    """What a part of some probabilities is made from, as far as it decides their total."""
    if node in shapes.meaning:
        return [shapes.meaning[node]]
    if is_call_of(node, *SCALINGS):  # it sums to 1 whatever its argument is
        return []
    if isinstance(node, tree.Name) and node in shapes.variables:
        is_along = not axis.isdisjoint(shapes.dims(node.name))
        definitions = shapes.symbols.defined.get(node.name, ())
        return [entry.value for entry in definitions] if is_along else []
    return list(node.children())
