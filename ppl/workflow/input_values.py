"""The fitted values of an input, a column or an expression of data, for a plot to go by."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ppl.bind.binder import Binder
from ppl.bind.declarations import first_size
from ppl.bind.expression_kinds import BOOLEAN
from ppl.errors import UsageError
from ppl.results.engine import InputValues
from ppl.syntax.parser import parse_expression
from ppl.variables import Variable
from ppl.workflow.lookups import choosing_column
from ppl.workflow.row_predicate import no_column
from ppl.workflow.row_selection import inputs_along


def input_values(binder: Binder, name: str) -> InputValues:
    """In the input's own shape, with NaN for a blank cell. `binder` is a branch."""
    stored = binder.variable(name, None)
    is_boolean = stored.boolean or (stored.supplied is not None and stored.supplied.is_boolean)
    kind = binder.symbols.inputs[name].enum or (BOOLEAN if is_boolean else None)
    return InputValues(name, stored.known.reshape(stored.shape), _labels(binder, kind))


def _labels(binder: Binder, kind: str | None) -> Mapping[int, str] | None:
    if kind in binder.enums:
        return dict(enumerate(binder.enums[kind], 1))
    return {0: "false", 1: "true"} if kind == BOOLEAN else None


def by_element(binder: Binder, by: str, outcome: Variable) -> InputValues:
    """The value of `by` for each element of an observed variable, flat."""
    found, axis_names = _values(binder, by, outcome)
    own_names = [axis.name for axis in outcome.axes]
    places = list(range(found.values.ndim))
    if all(name and own_names.count(name) == 1 for name in axis_names):
        places = [own_names.index(name) for name in axis_names]
    elif any(name and name not in own_names for name in axis_names) and all(own_names):
        places = []
    shape = tuple(outcome.shape[place] for place in places if place < len(outcome.shape))
    if not shape or shape != found.values.shape:
        raise UsageError(
            f"`{by}` does not have a value for each row of `{outcome.name}`",
            hint="look it up for each row, as in `age[subject]`",
        )
    indices = np.indices(outcome.shape, sparse=True)
    values = found.values[tuple(indices[place] for place in places)]
    return found._replace(values=np.broadcast_to(values, outcome.shape).ravel())


def _values(binder: Binder, by: str, outcome: Variable) -> tuple[InputValues, list[str | None]]:
    """With the name of each of their axes."""
    symbols = binder.symbols
    for axis in outcome.axes:
        if axis.name == by:
            numbers = np.arange(1.0, axis.size + 1)
            labels = dict(enumerate(axis.labels or map(str, range(1, axis.size + 1)), 1))
            return InputValues(by, numbers, labels), [by]

    if by in symbols.inputs:
        found = input_values(binder, by)
        axes = binder.variable(by, None).axes
        enum = axes[0].name if by in symbols.joined and len(axes) == 1 else None
        keys = [name for name, item in symbols.inputs.items() if enum and item.enum == enum]
        if len(keys) == 1 and all(axis.name != enum for axis in outcome.axes):
            key = input_values(binder, keys[0]).values  # as in `age[subject]`
            values = np.append(np.nan, found.values)[np.nan_to_num(key).astype(np.intp)]
            found, axes = found._replace(values=values), binder.variable(keys[0], None).axes
        return found, [axis.name for axis in axes]

    column = None if by in symbols.names else choosing_column(by, binder.dataset, symbols)
    if column is not None:
        along = [symbols.inputs[name] for name in inputs_along(column, binder.dataset, symbols)]
        size = next(filter(None, map(first_size, along)), None)
        if column.is_numeric and not column.is_boolean:
            return InputValues(by, column.numbers()), [size]
        codes, texts = column.labels()
        return InputValues(by, np.where(codes < 0, np.nan, codes), dict(enumerate(texts))), [size]
    if by.isidentifier() and by not in symbols.names:
        raise no_column(by, binder.dataset)

    node = parse_expression(by, "by")
    kinds = binder.evaluator.rules.kinds
    values = binder.numbers(node)
    labels_of_kind = _labels(binder, kinds.of(node, kinds.top))
    return InputValues(by, values, labels_of_kind), [None] * values.ndim
