"""The values on the left of `log(y) ~ ...`. Where `y` is blank there is none, and no evidence."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl.bind.builtin_functions import SCALAR_FUNCTIONS
from ppl.bind.evaluator import Evaluator
from ppl.bind.missing_cells import MISSING
from ppl.bind.scope import Scope, on_rows_of
from ppl.bind.targets import require_same_shape
from ppl.distributions.law import Distribution, Law
from ppl.errors import DataError, ModelError
from ppl.graph.symbol_table import Entry, SymbolTable, base_name
from ppl.ir.arrays import Array, element_of, mapped, span_out
from ppl.ir.expr import Expr
from ppl.ir.frames import Frame
from ppl.ir.maths import ZERO
from ppl.syntax import tree


class FunctionValues(NamedTuple):
    scope: Scope  # the iterations that have a value
    is_present: np.ndarray  # for each of their elements
    frame: Frame  # a row for each element that is present
    x: Expr
    law: Law
    joint: bool


def function_values(entry: Entry, scope: Scope, evaluator: Evaluator) -> FunctionValues | None:
    """With the law of each; None if there are none."""
    function = entry.target
    assert function is not None
    blank = _blanks(function, scope, evaluator)
    if blank is not ZERO:
        frame, is_blank = _by_element(scope.frame, blank)
        iterations = np.unique(frame.rows.within(scope.frame.rows)[~is_blank])
        blank = blank if isinstance(blank, Array) else ZERO
        if len(iterations) < scope.frame.count:
            scope = scope.on(scope.frame.subset(iterations))
    if not scope.frame.count:
        return None

    value = evaluator.numeric(function, scope)
    sizes = value.sizes(scope.frame) if isinstance(value, Array) else ()
    elements, indices = span_out(scope.frame, sizes)
    if not elements.count:
        return None
    distribution = evaluator.value(entry.value, scope)
    if not isinstance(distribution, Distribution):
        raise ModelError("`~` needs a distribution", entry.value.span)
    require_same_shape(scope.frame, value, function, distribution, entry.value)

    frame, is_present = elements, np.ones(elements.count, bool)
    if isinstance(blank, Array) and blank.sizes(scope.frame) == sizes:
        is_present = ~_by_element(scope.frame, blank)[1]
    if not is_present.all():
        if distribution.joint:
            message = f"`{function.span.text}` is drawn as one vector, but only part of it is blank"
            hint = "supply the transformed values as the data, and their blanks will be inferred"
            raise DataError(message, function.span, hint=hint)
        frame = elements.subset(np.flatnonzero(is_present))
        indices = [frame.lift(index, elements) for index in indices]
    x = element_of(value, scope.frame, frame, indices)
    law = distribution.at(frame, indices, on_rows_of(scope.frame, value))
    return FunctionValues(scope, is_present, frame, x, law, distribution.joint)


def _by_element(frame: Frame, truths: Expr | Array) -> tuple[Frame, np.ndarray]:
    child, values = truths.flat(frame) if isinstance(truths, Array) else (frame, truths)
    return child, values.column(child.count) != 0


def _blanks(function: tree.Expression, scope: Scope, evaluator: Evaluator) -> Expr | Array:
    """Whether any input that an element is computed from is blank."""
    parts: list[Expr | Array] = []
    for read in inputs_mapped(function, evaluator.symbols):
        if base_name(read) not in scope.names:
            blank = evaluator.is_missing(tree.Call(read.span, MISSING, (read,)), scope)
            assert isinstance(blank, Expr | Array)
            _, values = blank.flat(scope.frame) if isinstance(blank, Array) else (None, blank)
            if values.is_data and values.high > 0:
                parts.append(blank)
    shapes = {part.sizes(scope.frame) for part in parts if isinstance(part, Array)}
    if len(shapes) > 1:  # a `def` does more than map them
        return ZERO
    return mapped(lambda *each: functools.reduce(Expr.__or__, each, ZERO), scope.frame, parts)


def inputs_mapped(function: tree.Node, symbols: SymbolTable) -> list[tree.Index | tree.Name]:
    """The reads that it maps element by element, of inputs that have no statement of their own."""
    plain = symbols.inputs.keys() - symbols.defined.keys()
    return [read for read in read_elementwise(function, symbols) if base_name(read) in plain]


def read_elementwise(node: tree.Node, symbols: SymbolTable) -> Iterator[tree.Index | tree.Name]:
    """The arrays that an expression maps element by element, whatever any test says."""
    match node:
        case tree.Index() | tree.Name():
            yield node
        case tree.Binary(op="and" | "or"):
            yield from read_elementwise(node.left, symbols)
        case tree.Conditional() if _is_recoding(node):
            yield from read_elementwise(node.condition, symbols)
        case tree.Binary(op="@"):
            return
        case tree.Call() if not _maps(node, symbols):
            return
        case tree.Binary() | tree.Unary() | tree.Call():
            for child in node.children():
                yield from read_elementwise(child, symbols)


def _is_recoding(node: tree.Conditional) -> bool:
    """As in `1 if y > 2 else 0`, whose value comes from its test alone."""
    parts = (*node.then.walk(), *node.otherwise.walk())
    return not any(isinstance(part, tree.Name) for part in parts)


def _maps(call: tree.Call, symbols: SymbolTable) -> bool:
    is_extreme_of_several = call.name in ("min", "max") and len(call.args) > 1
    return is_extreme_of_several or call.name in (*SCALAR_FUNCTIONS, *symbols.functions)
