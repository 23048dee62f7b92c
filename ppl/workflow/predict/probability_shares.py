"""The totals that make probabilities sum to 1, which must be taken over the new inputs.

In `Multinomial(n, exp(u) / sum(exp(u)))` with `u = b * v / sd(v)`, the sum follows a new `v`.
`sd(v)` is a statistic like any other, and keeps its fitted value. So does any reduction within
`u`: the probabilities sum to 1 whatever `u` is.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import Any

from ppl.bind.builtin_functions import SCALAR_FUNCTIONS, is_reduction
from ppl.syntax import tree
from ppl.workflow.predict.program_axes import Dim, ProgramAxes
from ppl.workflow.predict.syntax_edits import family_arguments, is_call_of

SCALINGS = ("normalize", "softmax")  # each divides by a total
# For each family, the parameter that shares a total out among the elements.
_SHARES = {"Categorical": "p", "Multinomial": "p", "Dirichlet": "alpha"}
_STATISTICS = ("mean", "sd", "min", "max", "argmin", "argmax")  # the reductions that are no totals


class _Scale(Enum):
    """How a part of an expression enters the probabilities."""

    LINEAR = "as a term, a factor or a divisor"
    LOG = "under exp, where only a logarithm of a total can normalise"
    OTHER = "under any other function, where no total can"


def shares_of_totals(shapes: ProgramAxes) -> dict[tree.Node, set[Dim]]:
    """For each part of a vector of probabilities, the axis along which they must sum to 1."""
    shares = dict[tree.Node, set[Dim]]()
    for call, axis in sharing_calls(shapes):
        every_part = _parts(shapes, call, axis, normalised=set())
        normalised = {text for part in every_part for text in _normalised_by(shapes, part)}
        shares |= dict.fromkeys(_parts(shapes, call, axis, normalised), axis)
    return shares


def sharing_calls(shapes: ProgramAxes) -> Iterator[tuple[tree.Call, set[Dim]]]:
    """Each distribution that is given a vector of probabilities, with that vector's axis."""
    for entry in shapes.symbols.entries:
        for call in shapes.parts(entry.value):
            if is_call_of(call, *_SHARES) and (vector := shared_out(call)) in shapes.of:
                yield call, set().union(*map(shapes.same, shapes.of[vector][-1:]))


def shared_out(call: tree.Call) -> Any:
    """The probabilities that a call of one of these families is given; None if it lacks them."""
    return family_arguments(call).get(_SHARES[call.name])


def _parts(
    shapes: ProgramAxes, call: tree.Call, axis: set[Dim], normalised: set[str]
) -> set[tree.Node]:
    """Those that decide the total: no statistic, and nothing whose text is among `normalised`."""
    seen = set[tuple[tree.Node, _Scale]]()
    pending: list[tuple[tree.Node, _Scale]] = [(shared_out(call), _Scale.LINEAR)]
    while pending:
        node, scale = pending.pop()
        if (node, scale) in seen or node.span.text in normalised or _is_statistic(node, scale):
            continue
        # Probabilities may need K anywhere, as in F(k / K). Concentrations have no set total.
        is_count = node in shapes.variables and getattr(node, "name", None) in axis
        if is_count and call.name == "Dirichlet" and scale is not _Scale.LINEAR:
            continue
        seen.add((node, scale))
        within = _scale_within(node, scale)
        pending += [(part, within) for part in _made_from(shapes, node, axis)]
    return {node for node, _ in seen}


def _is_statistic(node: tree.Node, scale: _Scale) -> bool:
    """Whether it is a reduction that cannot be what makes the probabilities sum to 1."""
    if is_call_of(node, "logsumexp"):
        return scale is _Scale.OTHER
    return is_call_of(node, *_STATISTICS) or (_is_sum(node) and scale is not _Scale.LINEAR)


def _is_sum(node: tree.Node) -> bool:
    return is_call_of(node, "sum") or (isinstance(node, tree.Binary) and node.op == "@")


def _scale_within(node: tree.Node, scale: _Scale) -> _Scale:
    """That of an expression's operands."""
    if is_call_of(node, "exp") and scale is _Scale.LINEAR:
        return _Scale.LOG
    if is_call_of(node, "log") and scale is _Scale.LOG:
        return _Scale.LINEAR
    is_power = isinstance(node, tree.Binary) and node.op == "^"
    return _Scale.OTHER if is_power or is_call_of(node, *SCALAR_FUNCTIONS, "cdf") else scale


def _made_from(shapes: ProgramAxes, node: tree.Node, axis: set[Dim]) -> list[Any]:
    """An expression's operands, or the definitions of a variable along the axis or of a total."""
    if node in shapes.meaning:
        return [shapes.meaning[node]]
    if is_call_of(node, *SCALINGS):  # it sums to 1 whatever its argument is
        return []
    if isinstance(node, tree.Name) and node in shapes.variables:
        is_along = not axis.isdisjoint(shapes.dims(node.name))
        is_total = is_call_of(_resolved(shapes, node), "sum", "logsumexp")
        definitions = shapes.symbols.defined.get(node.name, ())
        return [entry.value for entry in definitions] if is_along or is_total else []
    return list(node.children())


def _normalised_by(shapes: ProgramAxes, node: tree.Node) -> Iterator[str]:
    """In `w / sum(w)` and `u - logsumexp(u)`, the text of what could reduce within `w` or `u`."""
    if not isinstance(node, tree.Binary) or node.op not in ("/", "-"):
        return
    divisor = _resolved(shapes, node.right)
    if node.op == "-" and not is_call_of(divisor, "log", "logsumexp"):
        return
    totals = (_resolved(shapes, part) for part in shapes.parts(divisor))
    summed = (x for total in filter(_is_total, totals) for x in total.children())
    for part in (part for terms in summed for part in shapes.parts(terms)):
        is_array = part in shapes.variables and bool(shapes.of[part])
        inside = (_resolved(shapes, inner) for inner in shapes.parts(part))
        if is_array or any(map(is_reduction, inside)):
            yield part.span.text


def _is_total(node: tree.Node) -> bool:
    return _is_sum(node) or is_call_of(node, "logsumexp")


def _resolved(shapes: ProgramAxes, node: tree.Node) -> tree.Node:
    """What a temporary, a call of a `def` or a variable with one definition stands for."""
    while node in shapes.meaning:
        node = shapes.meaning[node]
    if isinstance(node, tree.Name) and node in shapes.variables:
        definitions = shapes.symbols.defined.get(node.name, ())
        if len(definitions) == 1:
            return definitions[0].value
    return node
