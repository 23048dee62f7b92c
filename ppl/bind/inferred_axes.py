"""The axes of a variable that no `data` line declares: out to the largest index that is defined."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ppl.data import Labels
from ppl.graph.symbol_table import Entry, SymbolTable
from ppl.syntax import tree
from ppl.variables import Axis


def enclosing_axes(of_statements: Iterable[Sequence[Axis]]) -> tuple[Axis, ...]:
    """The least axes that hold those of every statement. Each keeps the best name that it has."""
    axes: list[Axis] = []
    for statement_axes in of_statements:
        for place, axis in enumerate(statement_axes):
            if place < len(axes):
                axes[place] = _enclosing(axes[place], axis)
            else:
                axes.append(axis)
    return tuple(map(_without_partial_labels, axes))


def _enclosing(earlier: Axis, later: Axis) -> Axis:
    keeps_name = earlier.labels or (earlier.name and not later.labels)
    return replace(earlier if keeps_name else later, size=max(earlier.size, later.size))


def _without_partial_labels(axis: Axis) -> Axis:
    return axis if len(axis.labels or ()) >= axis.size else Axis(axis.size, axis.name)


def named_axis(
    index: tree.Expression, entry: Entry, symbols: SymbolTable, enums: Mapping[str, Labels]
) -> Axis | None:
    """An empty axis, named after the enum or the size that an index on the left runs over."""
    loops = (loop for loop in reversed(entry.loops) if loop.name == _name_of(index))
    loop = next(loops, None)
    over = index if loop is None else loop.over
    if isinstance(over, tree.Range):
        name = _name_of(over.last)
    elif loop is not None or _name_of(index) in enums:
        name = _name_of(over)
    else:
        name = _enum_of_label(index, symbols, enums)
    return Axis(0, name, enums.get(name)) if name else None


def _name_of(node: tree.Expression) -> str | None:
    return getattr(node, "name", None)


def _enum_of_label(
    index: tree.Expression, symbols: SymbolTable, enums: Mapping[str, Labels]
) -> str | None:
    if isinstance(index, tree.Label):
        if index.enum:
            return index.enum
        label = index.label
    elif isinstance(index, tree.Name) and index.name not in symbols.names:
        label = index.name
    else:
        return None
    return next((enum for enum, labels in enums.items() if labels.number(label)), None)
