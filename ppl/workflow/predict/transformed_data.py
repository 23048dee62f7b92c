"""`log(y[i]) ~ ...` cannot be solved for `y`, so it predicts a variable named `log(y)`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator

import numpy as np

from ppl.bind.binder import Binder
from ppl.graph.symbol_table import indices_of
from ppl.syntax import tree
from ppl.variables import Variable
from ppl.workflow.predict.program_axes import ProgramAxes


def as_variable(shapes: ProgramAxes, node: tree.Statement) -> tree.Statement:
    """A statement about a function of data, as one about a variable. Others are unchanged."""
    if not isinstance(node, tree.Sample):
        return node
    if isinstance(node.target, tree.Name | tree.Index | tree.Pair):
        return node
    span = node.target.span
    target: tree.Expression = tree.Name(span, _name(node.target))
    if indices := _indices(shapes, node.target):
        target = tree.Index(span, target, indices)
    return dataclasses.replace(node, target=target)


def declarations(shapes: ProgramAxes) -> Iterator[tree.Data]:
    """In `log(y) ~ Normal(m, s)`, only the declaration of `y` gives the shape."""
    for entry in shapes.symbols.entries:
        target = entry.target
        if entry.name is not None or target is None:
            continue
        if shapes.of[target] and not _indices(shapes, target):
            inputs = map(shapes.symbols.inputs.get, _whole_arrays(shapes, target))
            shape = next((item.shape for item in inputs if item and item.shape), None)
            if shape:
                yield tree.Data(target.span, _name(target), shape)


def recorded_functions(
    fit: Binder, predicted: Iterable[Variable]
) -> dict[str, tuple[Variable, np.ndarray]]:
    """The values that the fit observed of these variables, laid out alike, with NaN elsewhere."""
    variables = {variable.name: variable for variable in predicted}
    targets = {entry.node.span: entry.target for entry in fit.symbols.entries}
    recorded: dict[str, tuple[Variable, np.ndarray]] = {}
    for each in fit.bound.observations:
        target = targets.get(each.table.origin.span) if each.table.origin.span else None
        if each.values is None or target is None or _name(target) not in variables:
            continue
        variable = variables[_name(target)]
        shape = fit.bound.variables[each.variable].shape if each.variable else variable.shape
        is_placed = each.variable is not None or each.table.count == math.prod(shape)
        if is_placed and len(shape) == len(variable.shape):
            blank = variable, np.full(variable.shape, np.nan)
            _, values = recorded.setdefault(variable.name, blank)
            places = np.unravel_index(each.offsets, shape or (1,))
            np.atleast_1d(values)[places] = each.values.column(each.table.count)
    return recorded


def _name(target: tree.Expression) -> str:
    """The text without its indices."""
    name = target.span.text
    for element in _indexed(target):
        name = name.replace(element.span.text, element.base.span.text)
    return name


def _indices(shapes: ProgramAxes, target: tree.Expression) -> tuple[tree.Expression, ...]:
    """Those that say which elements are meant: the `i` of `log(c[g[i]] / y[i])`.

    In `log(y / c[g])` and `log(y / y[1])` there are none, since all of `y` is meant.
    """

    def is_running(index: tree.Expression) -> bool:
        return index in shapes.loop or bool(shapes.runs(index))

    elements = _indexed(target)
    running = [indices for indices in map(indices_of, elements) if any(map(is_running, indices))]
    if running:
        return max(running, key=lambda indices: sum(map(is_running, indices)))
    is_whole = shapes.of[target] and _whole_arrays(shapes, target) and not shapes.loops_in(target)
    return () if is_whole or not elements else indices_of(elements[0])


def _indexed(target: tree.Expression) -> list[tree.Index]:
    """The indexed arrays, less those within another's index."""
    elements = [part for part in target.walk() if isinstance(part, tree.Index)]
    within = {part for element in elements for child in element.children() for part in child.walk()}
    return [element for element in elements if element not in within]


def _whole_arrays(shapes: ProgramAxes, target: tree.Expression) -> list[str]:
    """The arrays that are read with no index."""
    indexed = {part for element in _indexed(target) for part in element.walk()}
    names = (part for part in target.walk() if isinstance(part, tree.Name) and part not in indexed)
    return [name.name for name in names if shapes.of.get(name)]
