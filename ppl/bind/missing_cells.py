"""`missing(x)`: whether a cell of an input was left blank.

It asks about the data as supplied and reads no value, so it is known before anything is drawn.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ppl.bind.stored import Stored
from ppl.errors import ModelError
from ppl.graph.symbol_table import SymbolTable
from ppl.syntax import tree

MISSING = "missing"


def tested_name(node: tree.Node) -> tree.Name | None:
    """The `x` of `missing(x)` or `missing(x[i])`."""
    if not isinstance(node, tree.Call) or node.name != MISSING or len(node.args) != 1:
        return None
    argument = node.args[0]
    while isinstance(argument, tree.Index):
        argument = argument.base
    return argument if isinstance(argument, tree.Name) else None


def tested_in(roots: Iterable[tree.Node]) -> set[tree.Name]:
    """The names that `missing` tests, anywhere in these expressions."""
    return {name for root in roots for node in root.walk() if (name := tested_name(node))}


def tested_by(symbols: SymbolTable) -> set[tree.Name]:
    """The same, in a program. One that has its own `def missing` tests nothing."""
    if MISSING in symbols.functions:
        return set()
    roots: set[tree.Node] = set()
    for entry in symbols.entries:
        outermost = entry.context[0] if entry.context else entry.node
        roots.add(outermost if isinstance(outermost, tree.Node) else outermost.node)
    return tested_in(roots)


def blank_cells(given: Stored, drawn: bool) -> Stored:
    """An array like the input, which is true where that has no value.

    An outcome that is `drawn` keeps the blanks of the supplied data, as part of the design. If it
    comes with no values at all, it is all to be drawn, and none of it is missing.
    """
    is_blank = np.isnan(given.known)
    if drawn and is_blank.all():
        is_blank = ~is_blank
    everywhere = np.ones(len(is_blank), bool)
    blanks = Stored(given.name, given.axes, given.cells, 1.0 * is_blank, everywhere)
    blanks.row_lengths = given.row_lengths
    return blanks


def not_an_input(node: tree.Call) -> ModelError:
    argument = node.args[0]
    return ModelError(
        f"`missing` tests an input, and `{argument.span.text}` is not one",
        argument.span,
        hint="name what a `data` line declares, as in missing(x[i]); "
        "to a function or an inner model, pass the result of that",
    )
