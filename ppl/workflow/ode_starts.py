"""`ode` starts at the first of its times, so a choice of rows could move its initial state."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppl.bind.builtin_solvers import is_solver_call
from ppl.bind.declarations import supplied_for
from ppl.data import Dataset
from ppl.errors import DataError
from ppl.graph.symbol_table import SymbolTable, base_name
from ppl.syntax import tree


def require_starts_kept(whole: Dataset, chosen: Dataset, symbols: SymbolTable) -> None:
    """The chosen rows may leave out whole series, but not the beginning of one."""
    for entry in symbols.entries:
        for times in _times_of_odes(entry.value, symbols):
            for name, is_in_parts in _leading_columns(times, symbols, frozenset()):
                before, after = (supplied_for(symbols.inputs[name], x) for x in (whole, chosen))
                if before is None or after is None:
                    continue
                if len(before.shape) != 1 or not before.is_numeric:
                    continue
                old_starts = before.numbers()[_starts(before.numbers())]
                new_starts = _starts(after.numbers())[: None if is_in_parts else 1]
                moved = new_starts[~np.isin(after.numbers()[new_starts], old_starts)]
                if len(moved):
                    raise DataError(
                        f"choosing these rows would move the start of ode to a later `{name}`",
                        times.span,
                        [f"the initial state would hold at {after.place((int(moved[0]),))}"],
                        f"give the start, as in concat(0, {name}), and skip the result's first row",
                    )


def _times_of_odes(node: tree.Node, symbols: SymbolTable) -> Iterator[tree.Expression]:
    is_ode = isinstance(node, tree.Call) and node.name == "ode" and is_solver_call(node, symbols)
    if is_ode:
        yield from node.args[2:3]  # type: ignore[attr-defined]
    for child in node.children():
        yield from _times_of_odes(child, symbols)


def _leading_columns(
    node: tree.Node, symbols: SymbolTable, followed: frozenset[str], is_in_parts: bool = False
) -> Iterator[tuple[str, bool]]:
    """The inputs whose first row, or the first of some part, gives an array its first element."""
    parts: list[tree.Node] = []
    match node:
        case tree.Name() if node.name in symbols.inputs:
            yield node.name, is_in_parts
        case tree.Name() if node.name not in followed:
            followed |= {node.name}
            entries = symbols.defined.get(node.name, ())
            parts = [entry.value for entry in entries if isinstance(entry.node, tree.Assign)]
        case tree.Index() if base_name(node):
            # A single row is a start that the program has picked out itself.
            is_one_row = isinstance(node.indices[0], tree.Number)
            parts, is_in_parts = [] if is_one_row else [node.base], True
        case tree.Comprehension():
            parts = [node.element]
        case tree.Call(name="concat"):
            parts = list(node.args[:1])
        case tree.Binary():
            parts = [node.left, node.right]
    for part in parts:
        yield from _leading_columns(part, symbols, followed, is_in_parts)


def _starts(times: np.ndarray) -> np.ndarray:
    """The rows at which a series begins: the first, and those where time goes back."""
    return np.flatnonzero(np.concatenate([[True], times[1:] < times[:-1]]))
