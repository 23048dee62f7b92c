"""The predictive program without the totals that its rows are meant to share.

Each probability of `Multinomial(n, w / sum(w))` rightly depends on every other row, which would
hide one that does so wrongly. So `check_rows` looks at `Normal(w / 0.5, 1)`, whose rows should
stand alone. This program is only ever compared with itself, and nothing is drawn from it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import Any

from ppl.bind.problem import Structure
from ppl.syntax import tree
from ppl.syntax.tree import rebuilt
from ppl.workflow.predict.probability_shares import shared_out, sharing_calls
from ppl.workflow.predict.program_axes import CORRELATED, Dim, ProgramAxes
from ppl.workflow.predict.syntax_edits import family_arguments, is_call_of, rewriter

ANY_TOTAL = 0.5  # with it, both 1 / total and 1 - total are positive


def without_totals(
    structure: Structure, shapes: ProgramAxes, axis: Dim, totals: Collection[tree.Node]
) -> Structure:
    """The nodes of `structure` are rewritten ones, so they are known by their places."""
    along = shapes.following([axis])
    families = [call for call, shared in sharing_calls(shapes) if shared & along]
    places = {(type(node), node.span) for node in (*totals, *families)}

    @rewriter
    def changed(node: Any) -> Any:
        new = rebuilt(node, changed)
        return _stand_in(new) if (type(node), node.span) in places else new

    return dataclasses.replace(structure, statements=tuple(map(changed, structure.statements)))


def _stand_in(node: tree.Node) -> tree.Expression:
    span = node.span
    one = tree.Number(span, 1)
    if is_call_of(node, "Multinomial", "Dirichlet"):
        return tree.Call(span, "Normal", (shared_out(node), one))
    if is_call_of(node, *CORRELATED):
        return tree.Call(span, "Normal", (family_arguments(node)[CORRELATED[node.name]], one))
    if is_call_of(node, "Categorical"):  # it picks one of the rows, and is no row's own
        count = tree.Call(span, "size", (shared_out(node),))
        return tree.Call(span, "DiscreteUniform", (one, count))
    if is_call_of(node, "softmax"):
        return tree.Call(span, "exp", node.args)
    if is_call_of(node, "normalize"):
        return node.args[0]
    return tree.Number(span, ANY_TOTAL)
