"""The built-in functions that measure, make or rearrange arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.bind.builtin_calls import Builtin, Invocation
from ppl.bind.builtin_reductions import element_count
from ppl.bind.scope import describe, numbers_only, numeric
from ppl.distributions.probability_vectors import normalized, softmax
from ppl.errors import ModelError
from ppl.ir import linear_algebra, products
from ppl.ir.arrays import Array, Indices, constant, home_for, listed
from ppl.ir.expr import Expr, data
from ppl.ir.frames import Frame
from ppl.ir.maths import INF, ONE, ZERO, clamp, equal, floor, select, total
from ppl.ir.reductions import LONGEST_UNROLLED, fold, running_total

MAX_FILLED_RANK = 4  # of `ones` and `zeros`
MAX_JOINED = 100  # arguments of `concat`, since each element chooses among them all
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
    return operation(call.array(rank=2), _quoted(call, 0), call.node.span)


def _factoring(operation: Callable[..., Any]) -> Builtin:
    """Such an operation, whose faults count only where the call's branches are taken."""
    return Builtin(lambda call: _on_matrix(partial(operation, frame=call.frame), call))


def _quoted(call: Invocation, position: int) -> str:
    return f"`{call.node.args[position].span.text}`"


def _require_fit(call: Invocation, fits: Expr, other: int, rule: str, hint: str | None) -> None:
    """For data that say whether the shapes of the first argument and another suit each other."""
    frame = call.frame
    is_wrong = ~fits & frame.taken if frame.taken.is_data else ~fits
    if is_wrong.column(frame.count).any():
        row = int(np.argmax(is_wrong.column(frame.count)))
        first, second = (
            f"{_quoted(call, k)} is {describe(call.args[k], frame, row)}" for k in (0, other)
        )
        message = f"{call.node.name} {rule}, but {first} and {second}"
        raise ModelError(message, call.node.span, frame.rows.describe(row), hint)


def _solve(call: Invocation) -> Array:
    frame = call.frame
    matrix, right = _on_matrix(linear_algebra.require_square, call), call.array(1)
    fits = equal(matrix.sizes(frame)[0], right.sizes(frame)[0]) & data(len(right.shape) <= 2)
    rule = "takes an n x n matrix, and then a vector of length n or a matrix with n rows"
    _require_fit(call, fits, 1, rule, None)
    return linear_algebra.solve(frame, matrix, right, _quoted(call, 0), call.node.span)


def _kron(call: Invocation) -> Array:
    """Block [i, j] is a[i, j] * b. Of vectors, part i is a[i] * b."""
    a, b = call.array(0), call.array(1)
    fits = data(len(a.shape) == len(b.shape) <= 2)
    _require_fit(call, fits, 1, "takes two matrices or two vectors", "[v] is a matrix of one row")
    home = home_for(call.frame, [a, b])
    shape = tuple(outer * inner for outer, inner in zip(a.sizes(home), b.sizes(home)))

    def element(at: Frame, indices: Indices) -> Expr:
        sizes = b.sizes(at)
        before = [floor((k - 0.5) / size) for k, size in zip(indices, sizes)]  # whole blocks
        within = [k - blocks * size for k, blocks, size in zip(indices, before, sizes)]
        return a.at(at, [blocks + 1 for blocks in before]) * b.at(at, within)

    return Array(home, shape, element)


def _concat(call: Invocation) -> Array:
    """Along the first axis. A number stands for a vector of one element."""
    frame = call.frame
    parts = [numeric(value, node) for value, node in zip(call.args, call.node.args)]
    home = home_for(frame, parts)
    arrays = [_as_array(part, home) for part in parts]
    for position, array in enumerate(arrays):
        fits = data(len(array.shape) == len(arrays[0].shape))
        for size, wanted in zip(array.sizes(frame)[1:], arrays[0].sizes(frame)[1:]):
            fits &= equal(size, wanted)
        rule = "joins numbers and vectors, or arrays whose rows have one shape"
        _require_fit(call, fits, position, rule, "to add a vector v as a row, write [v]")
    lengths = [array.sizes(home)[0] for array in arrays]

    def element(at: Frame, indices: Indices) -> Expr:
        k, *within_row = indices
        result = None
        for array, length in zip(arrays, (at.lift(length, home) for length in lengths)):
            is_inside = (k >= 1) & (k <= length)
            if not is_inside.equals(0):
                # As in a branch of `if`, a part's faults count only where it is read.
                value = array.at(at.branch(is_inside), [clamp(k, ONE, length), *within_row])
                result = value if result is None else select(is_inside, value, result)
            k = k - length
        return ZERO if result is None else result

    return Array(home, (total(lengths), *arrays[0].sizes(home)[1:]), element)


def _as_array(part: Expr | Array, home: Frame) -> Array:
    if isinstance(part, Array):
        return part
    return Array(home, (ONE,), lambda at, index: at.lift(part, home))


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
    "inverse": replace(_factoring(linear_algebra.inverse), is_routine=True),
    "cholesky": _factoring(linear_algebra.cholesky),
    "solve": Builtin(_solve, min_args=2, is_routine=True),
    "logdet": replace(_factoring(linear_algebra.logdet), is_routine=True),
    "kron": Builtin(_kron, min_args=2),
    "concat": Builtin(_concat, max_args=MAX_JOINED),
    "diag": Builtin(_diag),
    "outer": Builtin(_outer, min_args=2),
    "sort": Builtin(_sort),
}
