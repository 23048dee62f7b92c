"""`[a, b, c]`: a vector of numbers, a matrix of rows, or a list of distributions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.bind.scope import Value, match_shapes, numeric
from ppl.distributions.law import Distribution
from ppl.errors import ModelError
from ppl.ir.arrays import Array, Indices, constant, element_of, home_for
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import choose
from ppl.syntax import tree


def list_literal(frame: Frame, items: Sequence[Value], node: tree.ListOf) -> Value:
    distributions = [item for item in items if isinstance(item, Distribution)]
    if distributions and len(distributions) == len(items):
        match_shapes(frame, list(zip(items, node.items)), node)
        return distributions
    entries = [numeric(item, written) for item, written in zip(items, node.items)]
    rows = [entry for entry in entries if isinstance(entry, Array)]
    if 0 < len(rows) < len(entries):
        raise ModelError("a list holds either numbers or rows, not both", node.span)
    match_shapes(frame, list(zip(entries, node.items)), node)
    home = home_for(frame, entries)
    if (numbers := _constants(home, entries)) is not None:
        row_shape = rows[0].fixed_shape() if rows else ()
        return constant(frame, np.reshape(numbers, (len(entries), *row_shape)))

    def element(at: Frame, indices: Indices) -> Expr:
        choice, within = indices[0], indices[1:]
        if choice.is_data and not choice.varying and 1 <= choice.value <= len(entries):
            return element_of(entries[int(choice.value) - 1], home, at, within)
        return choose(choice, [element_of(entry, home, at, within) for entry in entries])

    row_sizes = rows[0].sizes(home) if rows else ()
    return Array(home, (data(len(entries)), *row_sizes), element, node.span.text)


def _constants(home: Frame, entries: Sequence[Expr | Array]) -> list[np.ndarray] | None:
    """Each entry's numbers, if they are data and the same on every iteration."""
    if home.rows.parent is not None:
        return None
    flat = [entry.flat() if isinstance(entry, Array) else (home, entry) for entry in entries]
    if not all(values.is_data for _, values in flat):
        return None
    return [values.column(frame.count) for frame, values in flat]
