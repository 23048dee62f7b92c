"""A sum over many settings, as a loop within each row.

Its terms then need no cells of their own, and a table of data that many such sums read is stored
once. Most are a matrix times a vector of probabilities, or the total of a row of weights.
"""

from __future__ import annotations

import functools

import numpy as np

from ppl.ir.algebra import is_known
from ppl.ir.expr import LOOPS, Content, Expr, data, node, symbol, with_column
from ppl.ir.frames import Frame
from ppl.ir.sum_loops import bounds_of_sum
from ppl.ir.views import view
from ppl.ir.walk import columns, has_free_symbol, nodes, substitute

MIN_LOOPED_SETTINGS = 65  # fewer are written out, where proofs can see them

_NOT_IN_A_LOOP = ("symbol", "gather", "lookup", "variate", *LOOPS)


@functools.cache
def _counter(size: int) -> Expr:
    """Sums of one length share it, so that they can share their code."""
    return symbol((1, size, True))


def looped_sum(home: Frame, size: int, term: Expr) -> Expr | None:
    """The term has `size` rows for each of the home's. None if a tree of tables suits it better."""
    builder = home.builder
    if size < MIN_LOOPED_SETTINGS or builder.needs_formulas or builder.recurrent or is_known(term):
        return None
    if any(x.op in _NOT_IN_A_LOOP for x in nodes([term])):
        return None
    k = _counter(size)
    reads = {}
    for leaf in columns([term]):
        if (read := _in_loop(leaf, k, leaf.value.reshape(home.count, size))) is None:
            return None
        reads[leaf] = read
    length, body = data(size), substitute(term, reads)
    if not has_free_symbol(body):
        return None
    return home.stored(node("sum", (length, body), k, bounds_of_sum(length, body)))


def _in_loop(leaf: Expr, k: Expr, matrix: np.ndarray) -> Expr | None:
    """The k-th of each row of a column. None of cells that are not evenly spaced."""
    rows, size = matrix.shape
    firsts = matrix[:, 0]
    if (matrix == firsts[:, None]).all():
        return with_column(leaf, firsts)
    if leaf.is_data:
        return view(k, size * np.arange(rows), 1, leaf.bounds, Content(leaf.value))
    stride = int(matrix[0, 1] - matrix[0, 0])
    is_even = stride > 0 and (np.diff(matrix) == stride).all()
    return view(k, firsts, stride, leaf.bounds, None) if is_even else None
