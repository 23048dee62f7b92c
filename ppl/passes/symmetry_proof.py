"""A proof that exchanging labels leaves a density unchanged, by testing a formal identity.

Trying the density itself at some points proves nothing: a condition may tell the labels apart far
from them, and tied data may hide a difference. So the terms are evaluated with only the rules of
arithmetic kept. Every other operation becomes an arbitrary analytic function of its own, and a
label z becomes a sum over its values with arbitrary weights, sum_k e[z, k] f(k). Analytic functions
that agree at a random point are the same function (Schwartz 1980; Zippel 1979). The true operations
and the true labels are special cases, so the identity holds for them too.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ppl.ir.expr import Expr, cell, make, position
from ppl.ir.ops import OPS
from ppl.ir.schedule import Recurrence, statements_of, supporting
from ppl.ir.statements import Random, RoutineCall, Table, read_of, rows_reading
from ppl.ir.walk import nodes
from ppl.passes.joint import Joint

SAME = 1e-9  # relative; a true difference is of the order of the values themselves
MAX_ENTRIES = 30_000_000  # of one node, over its rows and the values of its labels
MAX_CHOICES = 256  # among which an index that is no label picks
_ARITHMETIC = ("add", "sub", "neg", "mul", "div", "gauss", "stop_gradient")
_ASSOCIATIVE = ("min", "max", "and", "or")


class Unproven(Exception):
    """The density holds something that this proof cannot follow."""


@dataclass(frozen=True, eq=False)
class Point:
    """Arbitrary values of all cells, and the weights e[z, k] of the cells that hold labels."""

    state: np.ndarray
    holders: np.ndarray  # ascending
    weights: np.ndarray  # (labels, holders)
    low: int  # the first label


@dataclass(frozen=True, eq=False)
class _Value:
    """An axis for the values of each label that is read, and then one for the rows."""

    labels: tuple[Expr, ...]
    array: np.ndarray
    exact: bool = False  # a function of labels and data alone has its true value

    def over(self, labels: Sequence[Expr]) -> np.ndarray:
        order = [self.labels.index(label) for label in labels if label in self.labels]
        absent = [k for k, label in enumerate(labels) if label not in self.labels]
        return np.expand_dims(self.array.transpose(*order, -1), absent)

    def arbitrary(self) -> _Value:
        return _Value(self.labels, _moderate(self.array)) if self.exact else self


def _moderate(numbers: np.ndarray) -> np.ndarray:
    """Large numbers would drown the rest. They stay distinct, which is all that matters."""
    large = np.sign(numbers) * (12 + np.sin(np.nan_to_num(numbers)))
    return np.where(abs(numbers) <= 10, numbers, np.nan_to_num(large, nan=17))


@cache
def _coefficients(name: Hashable, count: int) -> np.ndarray:
    return np.random.default_rng(zlib.crc32(repr(name).encode())).uniform(0.3, 1, count)


def _function(name: Hashable, *args: np.ndarray) -> np.ndarray:
    """The analytic function that stands for an operation."""
    shift, *slopes = _coefficients(name, 1 + len(args))
    return np.arcsinh(shift + sum(slope * arg for slope, arg in zip(slopes, args)))


def _operation(op: str, args: Sequence[np.ndarray]) -> np.ndarray:
    """Each case keeps an identity of the true operation on which symmetries rely."""
    if op in _ARITHMETIC:
        return OPS[op].compute(*args)
    if op in _ASSOCIATIVE:
        return args[0] + args[1] - 0.1 * _coefficients(op, 1) * args[0] * args[1]
    if op == "weigh":
        return args[0] * args[1]
    if op == "log1p":
        return _function("log", 1 + args[0])
    if op == "abs":
        return _function(op, args[0] ** 2)
    if op == "eq":
        return _function(op, (args[0] - args[1]) ** 2)
    if op == "select":
        chosen = _function(op, args[0])
        return chosen * args[1] + (1 - chosen) * args[2]
    return _function(op, *args)


class _Evaluation:
    def __init__(self, point: Point, moved: np.ndarray) -> None:
        self.point, self.moved, self.state = point, moved, point.state.copy()
        self.column = np.full(len(self.state), -1)
        self.column[point.holders] = np.arange(len(point.holders))
        self.size = len(point.weights)

    def of(self, table: Table) -> np.ndarray:
        values: dict[Expr, _Value] = {}
        for x in nodes([table.expr]):
            values[x] = self._node(x, [values[arg] for arg in x.args], table.count)
        return np.broadcast_to(self._summed(values[table.expr]).array, table.count)

    def _summed(self, value: _Value) -> _Value:
        """sum_k e[z, k] f(k), over each label."""
        array = value.arbitrary().array
        for label in value.labels:
            columns = np.atleast_1d(self.column[label.value])
            weights = self.point.weights[:, columns]
            array = sum(weight * own for weight, own in zip(weights, array))  # type: ignore[assignment]
        return _Value((), array)

    def _leaf(self, x: Expr) -> _Value:
        column = np.atleast_1d(x.value)
        if x.op != "cell":
            return _Value((), column, exact=True)
        held = self.column[column] >= 0
        if not held.any():
            return _Value((), self.state[column])
        if not held.all():
            raise Unproven  # a label that is known tells the others apart
        return _Value((x,), self.point.low + np.arange(self.size, dtype=float)[:, None], True)

    def _node(self, x: Expr, args: list[_Value], rows: int) -> _Value:
        if x.op in ("data", "cell", "address"):
            return self._leaf(x)
        if x.op == "symbol":  # of a search for a quantile
            return _Value((), _coefficients(x.op, 1))
        labels = tuple(dict.fromkeys(label for arg in args for label in arg.labels))
        if len(labels) > 2 or self.size ** len(labels) * rows > MAX_ENTRIES:
            args, labels = [self._summed(arg) if arg.labels else arg for arg in args], ()
        if x.op in ("gather", "lookup"):
            return self._indexed(x, args, labels)
        if x.op in OPS and all(arg.exact for arg in args):
            true = OPS[x.op].compute(*(arg.over(labels) for arg in args))
            return _Value(labels, np.asarray(true, float), exact=True)
        arrays = [arg.arbitrary().over(labels) for arg in args]
        if x.op == "select" and args[0].exact:
            return _Value(labels, np.where(args[0].over(labels), *arrays[1:]))
        return _Value(labels, _operation(x.op, arrays))

    def _indexed(self, x: Expr, args: list[_Value], labels: tuple[Expr, ...]) -> _Value:
        (axes, table), where, others = x.value, args[0].over(labels), []
        for index, (stride, size) in zip(args[1:], axes):
            if index.exact:
                where = where + stride * position(index.over(labels), size)
            else:
                others.append((index.over(labels), stride, size))
        source = self.state if table is None else table.array
        if table is None and (self.column[read_of(x).cells()] >= 0).any():
            raise Unproven
        if not others:
            return _Value(labels, source[where], exact=table is not None)
        if math.prod(size for _, _, size in others) > MAX_CHOICES:
            if table is None and self.moved[read_of(x).cells()].any():
                raise Unproven
            indices = (index for index, _, _ in others)
            return _Value(labels, _function((x.op, hash(table)), _moderate(where), *indices))
        total = 0.0
        for choice in itertools.product(*(range(size) for _, _, size in others)):
            offset = sum(k * stride for k, (_, stride, _) in zip(choice, others))
            chosen = _function(("index", choice), *(index for index, _, _ in others))
            total = total + chosen * _moderate(source[where + offset])
        return _Value(labels, np.asarray(total))

    def run(self, statement: Table | RoutineCall) -> None:
        if isinstance(statement, Table):
            self.state[statement.target] = self.of(statement)
            return
        inputs, name = self.state[statement.inputs], statement.forward.__name__
        mixed = _function(name, inputs @ _coefficients(name, inputs.shape[1]))[:, None]
        self.state[statement.writes] = mixed + _coefficients("out", statement.writes.shape[1])


def _support(random: Random) -> Table:
    """Intervals have proved some bounds out of the density, so they are compared as a term."""
    x = cell(random.target)
    ends = make("sin", x - random.lower) + make("sin", random.upper - x)
    return Table(random.count, float(_coefficients(random.geometry, 1)[0]) * ends, random.origin)


class Identity:
    """The terms that read some cells, to be compared at a point and at its images."""

    def __init__(self, joint: Joint, changed: np.ndarray, point: Point) -> None:
        self.moved = joint.flow.downstream(joint.cells.mask([changed, point.holders]))
        held = joint.cells.mask([point.holders])
        supports = [_support(r) for r in joint.randoms if not held[r.target].any()]
        self.terms = [
            table.having(joint.inliner.inline(table.expr, table.count))
            for table in (*joint.terms, *supports)
            if rows_reading(table, self.moved).any()
        ]
        self.vectors = [r.target.reshape(-1, r.width) for r in joint.randoms if r.width > 1]
        self.definitions: list[Table | RoutineCall] = []
        for block in supporting(joint.definitions, self.terms, joint.cells.size):
            if not isinstance(block, Recurrence):
                self.definitions.append(block)
            elif any(self.moved[s.writes].any() for s in statements_of([block])):
                raise Unproven
        self.rows, self.rest = self._at(point)

    def _at(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """The term of each observation, and all other terms."""
        evaluation = _Evaluation(point, self.moved)
        rows, rest = [np.empty(0)], [np.empty(0)]
        with np.errstate(all="ignore"):
            for statement in self.definitions:
                evaluation.run(statement)
            for table in self.terms:
                (rows if table.origin.role == "observation" else rest).append(evaluation.of(table))
        # Each simplex or matrix must go to another whole.
        rest += [_function("vector", point.state[cells].sum(1)) for cells in self.vectors]
        return np.concatenate(rows), np.concatenate(rest)

    def holds_at(self, image: Point) -> bool:
        """Priors may trade places, but no observation may: data that tie make no symmetry."""
        rows, rest = self._at(image)
        same_total = abs(rest.sum() - self.rest.sum()) < SAME + 1e-13 * abs(rest).sum()
        return bool(same_total) and np.allclose(rows, self.rows, SAME, SAME)


def arbitrary_point(joint: Joint, holders: np.ndarray, size: int, low: int) -> Point:
    rng = np.random.default_rng(0)
    known = _moderate(joint.cells.state())
    unknown = joint.mask(joint.randoms) | joint.cells.mask(s.writes for s in joint.definitions)
    known[: len(unknown)][unknown] = rng.uniform(0.2, 0.8, np.count_nonzero(unknown))
    weights = rng.uniform(0.2, 1, (size, len(holders)))
    return Point(known, holders, weights / weights.sum(0), low)
