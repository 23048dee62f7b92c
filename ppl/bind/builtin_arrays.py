"""The built-in functions that measure, make or rearrange arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.bind.builtin_calls import Builtin, Invocation
from ppl.bind.builtin_reductions import element_count
from ppl.bind.scope import numbers_only, numeric
from ppl.distributions.probability_vectors import normalized, softmax
from ppl.errors import ModelError
from ppl.ir import linear_algebra, products
from ppl.ir.arrays import Array, Indices, constant, home_for, listed
from ppl.ir.expr import Expr, data
from ppl.ir.maths import INF, ONE, ZERO, equal, select
from ppl.ir.reductions import LONGEST_UNROLLED, fold, running_total

MAX_FILLED_RANK = 4  # of `ones` and `zeros`
MAX_NODES = 200  # of a Gauss-Hermite rule; the weights of a much larger one underflow


def _size(call: Invocation) -> Expr:
    """The number of elements; with a second argument, the length of that axis."""
    if len(call.args) == 1:
        value = numeric(call.args[0], call.node)
        return ONE if isinstance(value, Expr) else call.frame.lift(element_count(value), value.home)
    sizes = call.array().sizes(call.frame)
    axis = call.length(1)
    if axis.varying or not 1 <= axis.value <= len(sizes):
        raise ModelError(f"the array's axes are 1..{len(sizes)}", call.node.args[1].span)
    return sizes[int(axis.value) - 1]


def _tabulated(
    call: Invocation, shape: Sequence[Expr], element: Callable[[Indices], Expr]
) -> Array:
    return Array(home_for(call.frame, shape), tuple(shape), lambda at, index: element(index))


def _filled(call: Invocation, value: Expr) -> Array:
    shape = [call.length(position) for position in range(len(call.args))]
    return _tabulated(call, shape, lambda index: value)


def _eye(call: Invocation) -> Array:
    size = call.length(0)
    return _tabulated(call, [size, size], lambda index: equal(*index))


def _gauss_hermite(call: Invocation) -> tuple[np.ndarray, np.ndarray]:
    """Nodes u and weights w, such that sum(w * f(u)) is the mean of f over a standard normal."""
    count = call.length(0)
    if count.varying or not 1 <= count.value <= MAX_NODES:
        raise ModelError(f"{call.node.name} takes one size, from 1 to {MAX_NODES}", call.node.span)
    nodes, weights = np.polynomial.hermite_e.hermegauss(int(count.value))
    return nodes, weights / weights.sum()


def _on_matrix(operation: Callable[..., Any], call: Invocation) -> Any:
    """An operation that may refuse its matrix, and so takes its name and its place."""
    return operation(call.array(rank=2), f"`{call.node.args[0].span.text}`", call.node.span)


def _diag(call: Invocation) -> Array:
    """A diagonal matrix from a vector, or the diagonal of a matrix."""
    x = call.array()
    if len(x.shape) == 1:
        return Array(x.home, x.shape * 2, lambda at, ij: select(equal(*ij), x.at(at, ij[:1]), ZERO))
    _on_matrix(linear_algebra.require_square, call)
    return Array(x.home, x.shape[:1], lambda at, k: x.at(at, [*k, *k]))


def _outer(call: Invocation) -> Array:
    a, b = call.array(0, rank=1), call.array(1, rank=1)
    home = home_for(call.frame, [a, b])
    shape = a.sizes(home) + b.sizes(home)
    return Array(home, shape, lambda at, ij: a.at(at, ij[:1]) * b.at(at, ij[1:]))


def _sort(call: Invocation) -> Array:
    """Data are sorted now. Unknowns take n^2 comparisons, which need no branches:

    rank[j] = sum(x <= x[j]),    sorted[k] = min(x[j] for j in 1..n if rank[j] >= k)
    """
    unsorted = numbers_only(call.array(rank=1), call.frame, call.node.args[0])
    assert isinstance(unsorted, Array)
    x = products.materialised(unsorted)
    home = x.home
    (length,) = x.shape
    elements, values = x.flat()
    if values.is_data:
        column = values.column(elements.count)
        order = np.lexsort([column, elements.rows.within(home.rows)])
        return listed(home, elements, data(column[order]))
    if not length.varying and length.value <= LONGEST_UNROLLED:
        parts = [x.at(home, [data(k + 1)]) for k in range(int(length.value))]
        home.note_mixture(parts, sorts=True)
    pairs, j = elements.expand(elements.lift(length, home))
    x_j = x.at(pairs, [j])
    counts = fold("add", elements, pairs, x_j <= pairs.lift(values, elements))
    rank = products.materialised(listed(home, elements, counts))
    _, position = home.expand(length)
    k = pairs.lift(position, elements)
    least = fold("min", elements, pairs, select(rank.at(pairs, [j]) >= k, x_j, INF))
    return listed(home, elements, least)


ARRAY_FUNCTIONS: dict[str, Builtin] = {
    "size": Builtin(_size, max_args=2),
    "ones": Builtin(lambda call: _filled(call, ONE), max_args=MAX_FILLED_RANK),
    "zeros": Builtin(lambda call: _filled(call, ZERO), max_args=MAX_FILLED_RANK),
    "eye": Builtin(_eye),
    "normal_nodes": Builtin(lambda call: constant(call.frame, _gauss_hermite(call)[0])),
    "normal_weights": Builtin(lambda call: constant(call.frame, _gauss_hermite(call)[1])),
    "transpose": Builtin(lambda call: products.transpose(call.array(rank=2))),
    "cumsum": Builtin(lambda call: running_total(call.array(rank=1))),
    "softmax": Builtin(lambda call: softmax(call.array(rank=1))),
    "normalize": Builtin(lambda call: normalized(call.array(rank=1))),
    "inverse": Builtin(lambda call: _on_matrix(linear_algebra.inverse, call)),
    "cholesky": Builtin(lambda call: _on_matrix(linear_algebra.cholesky, call)),
    "diag": Builtin(_diag),
    "outer": Builtin(_outer, min_args=2),
    "sort": Builtin(_sort),
}
