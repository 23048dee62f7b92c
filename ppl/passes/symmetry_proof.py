"""A proof that exchanging labels leaves a density unchanged, by testing a formal identity.

Trying the density itself at some points proves nothing: a condition may tell the labels apart far
from them, and tied data may hide a difference. So the terms are evaluated in a finite field, with
only the rules of arithmetic kept. Every other operation becomes an arbitrary function of its own,
and a label z becomes a sum over its values with arbitrary weights, sum_k e[z, k] f(k). Polynomials
that agree at a random point are the same, but for a chance of their degree in 2e9 (Schwartz 1980;
Zippel 1979). The true operations and labels are special cases, so the identity holds for them too.

`Identity` evaluates the terms at an `arbitrary_point`, and compares them with the terms at that
point with its labels exchanged.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.ir.expr import COLUMNS, Expr, cell, make, position
from ppl.ir.interpreter import ROWS_AT_ONCE
from ppl.ir.ops import OPS
from ppl.ir.scans import RunningSum
from ppl.ir.schedule import Recurrence, statements_of, supporting
from ppl.ir.statements import (
    Random,
    Role,
    RoutineCall,
    Statement,
    Table,
    is_read_of,
    read_of,
    rows_reading,
)
from ppl.ir.walk import nodes
from ppl.passes.finite_field import PRIME, constant, hashed, product, residues
from ppl.passes.joint import Joint
from ppl.quick_dataclass import dataclass

MAX_ENTRIES = 30_000_000  # of one node, over its rows and the values of its labels
MAX_JOINT_LABELS = 2  # that one node keeps apart, as a transition does; more are summed first
MAX_CHOICES = 256  # among which an index that is no label picks
MINUS_HALF = PRIME // 2  # twice this is -1, modulo the prime


class Unproven(Exception):
    """The density holds something that this proof cannot follow."""


@dataclass(frozen=True, eq=False)
class ProofPoint:
    """Arbitrary residues for all cells, and the weights e[z, k] of the cells that hold labels."""

    state: np.ndarray  # this and the weights are kept in 32 bits, and multiplied in 64
    assignments: np.ndarray  # the cells that hold labels, ascending
    weights: np.ndarray  # [label, assignment]; each column sums to one
    first_label: int


def arbitrary_point(
    joint: Joint, assignments: np.ndarray, labels: int, first_label: int
) -> ProofPoint:
    """Data keep their values. Each unknown, and all that is computed, gets a random residue."""
    rng = np.random.default_rng(0)
    numbers = joint.cells.state()
    known = np.flatnonzero(numbers != 0)
    state = np.zeros(len(numbers), np.int32)
    state[known] = residues(numbers[known])
    defined = joint.cells.mask(statement.writes for statement in joint.definitions)
    unknown = np.flatnonzero(joint.mask(joint.randoms) | defined)
    state[unknown] = rng.integers(PRIME, size=len(unknown), dtype=np.int32)
    weights = rng.integers(PRIME, size=(labels, len(assignments)), dtype=np.int32)
    weights[-1] = (1 - weights[:-1].sum(0, np.int64)) % PRIME
    return ProofPoint(state, assignments, weights, first_label)


def _associative(op: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """a + b + c a b is commutative and associative, and obeys no other law."""
    return lambda a, b: a + b + product(product(a, b), constant(op))


def _select(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """b + c (a - b), for an arbitrary function c of the condition."""
    return b + product(hashed("select", condition), a - b)


# Each keeps an identity of the true operation on which symmetries rely. Any other keeps none.
_STAND_INS: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "mul": product,
    "weigh": product,
    "div": lambda a, b: product(a, hashed("reciprocal", b)),
    "gauss": lambda r, precision: product(product(product(r, r), precision), MINUS_HALF),
    "stop_gradient": lambda x: x,
    **{op: _associative(op) for op in ("min", "max", "and", "or")},
    "log1p": lambda x: hashed("log", (1 + x) % PRIME),
    "abs": lambda x: hashed("abs", product(x, x)),
    "eq": lambda a, b: hashed("eq", product(a - b, a - b)),
    "select": _select,
}


@dataclass(frozen=True, eq=False)
class _Value:
    """An axis for the values of each label that is read, and then one for the rows."""

    labels: tuple[Expr, ...]
    array: np.ndarray
    is_number: bool = False  # a function of labels and data alone stays a number, not a residue

    def over(self, labels: Sequence[Expr]) -> np.ndarray:
        """The array with an axis for each of these labels, of length 1 if it is not read."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        absent = [k for k, label in enumerate(labels) if label not in self.labels]
        return np.expand_dims(self.array.transpose(*order, -1), absent)

    def in_field(self) -> _Value:
        return _Value(self.labels, residues(self.array)) if self.is_number else self


class _UnknownIndex(NamedTuple):
    """An index that is no label, so that it may pick any element along its axis."""

    value: np.ndarray
    stride: int
    size: int


class _Evaluation:
    """The statements of a model, run in the finite field at one point."""

    def __init__(self, point: ProofPoint, moved: np.ndarray) -> None:
        self.point = point
        self.moved = moved  # a mask of the cells that an exchange may change
        self.state = point.state % PRIME
        self.label_count = len(point.weights)
        self.column = np.zeros(len(self.state), np.int32)  # of the weights, counting from 1
        self.column[point.assignments] = np.arange(1, len(point.assignments) + 1, dtype=np.int32)
        self.rows = slice(None)  # of the table that is being evaluated

    def of(self, table: Table) -> np.ndarray:
        """A residue for each row."""
        order = nodes([table.expr])
        labels = set(filter(self._is_label, order))
        result = np.empty(table.count, np.int32)
        for first in range(0, table.count, ROWS_AT_ONCE):
            self.rows = slice(first, first + ROWS_AT_ONCE)
            values: dict[Expr, _Value] = {}
            for x in order:
                if x.op in COLUMNS:
                    values[x] = self._label(x) if x in labels else self._leaf(x)
                else:
                    values[x] = self._node(x, [values[arg] for arg in x.args], table.count)
            result[self.rows] = self._summed(values[table.expr]).array
        return result

    def run(self, statement: Statement | RunningSum) -> None:
        if isinstance(statement, RunningSum):
            terms = self.of(statement.terms).astype(np.int64)
            self.state[statement.terms.target] = statement.totals(terms) % PRIME
        elif isinstance(statement, Table):
            self.state[statement.target] = self.of(statement)
        else:
            self.state[statement.writes] = self._outputs(statement)

    def _outputs(self, call: RoutineCall) -> np.ndarray:
        """Each is an arbitrary function of all the inputs, in their order."""
        inputs = self.state[call.inputs].astype(np.int64)
        mixed = hashed("input", inputs, np.arange(inputs.shape[1])).sum(1, keepdims=True)
        name = (call.forward.__name__, id(call.function))
        return hashed(name, mixed, np.arange(call.writes.shape[1]))

    def _summed(self, value: _Value) -> _Value:
        """sum_k e[z, k] f(k), over each label."""
        array = value.in_field().array
        for label in value.labels:
            weights = self.point.weights[:, self.column[self._on_rows(label)] - 1].astype(np.int64)
            array = np.sum(list(map(product, weights, array)), 0) % PRIME
        return _Value((), array)

    def _on_rows(self, leaf: Expr) -> np.ndarray:
        return leaf.value[self.rows] if leaf.varying else np.atleast_1d(leaf.value)

    def _is_label(self, x: Expr) -> bool:
        if x.op != "cell":
            return False
        holds_label = self.column[x.value] > 0
        if holds_label.any() and not holds_label.all():
            raise Unproven  # a label that is known tells the others apart
        return bool(holds_label.all())

    def _leaf(self, x: Expr) -> _Value:
        if x.op == "cell":
            return _Value((), self.state[self._on_rows(x)].astype(np.int64))
        return _Value((), self._on_rows(x), is_number=True)

    def _label(self, x: Expr) -> _Value:
        values = self.point.first_label + np.arange(self.label_count, dtype=float)
        return _Value((x,), values[:, None], is_number=True)

    def _node(self, x: Expr, args: list[_Value], rows: int) -> _Value:
        if x.op == "symbol":  # of a loop, whose result is an arbitrary function of a general term
            return _Value((), hashed(x.op))

        labels = tuple(dict.fromkeys(label for arg in args for label in arg.labels))
        if len(labels) > MAX_JOINT_LABELS or self.label_count ** len(labels) * rows > MAX_ENTRIES:
            args = [self._summed(arg) if arg.labels else arg for arg in args]
            labels = ()

        if x.op in ("gather", "lookup"):
            return self._indexed(x, args, labels)
        if x.op in OPS and all(arg.is_number for arg in args):
            numbers = OPS[x.op].compute(*(arg.over(labels) for arg in args))
            return _Value(labels, np.asarray(numbers, float), is_number=True)
        arrays = [arg.in_field().over(labels) for arg in args]
        if x.op == "select" and args[0].is_number:
            return _Value(labels, np.where(args[0].over(labels), *arrays[1:]))
        if x.op in _STAND_INS:
            return _Value(labels, _STAND_INS[x.op](*arrays) % PRIME)
        return _Value(labels, hashed(x.op, *arrays))

    def _indexed(self, x: Expr, args: list[_Value], labels: tuple[Expr, ...]) -> _Value:
        """An element of an array of cells, or of a `table` of data."""
        axes, table = x.value
        if table is None and (self.column[read_of(x).cells()] > 0).any():
            raise Unproven  # it picks among labels

        where = args[0].over(labels)
        unknown: list[_UnknownIndex] = []
        for index, (stride, size) in zip(args[1:], axes):
            if index.is_number:
                where = where + stride * position(index.over(labels), size)
            else:
                unknown.append(_UnknownIndex(index.over(labels), stride, size))

        def element(offset: int) -> _Value:
            if table is None:
                return _Value(labels, self.state[where + offset].astype(np.int64))
            return _Value(labels, table.array[where + offset], is_number=True)

        if not unknown:
            return element(0)
        indices = [index.value for index in unknown]
        if math.prod(index.size for index in unknown) > MAX_CHOICES:
            if table is None and is_read_of(self.moved, x):
                raise Unproven  # the elements are left out below, so none of them may move
            return _Value(labels, hashed((x.op, hash(table), axes), where, *indices))

        # The sum over all the elements, each with an arbitrary function of the indices as weight.
        total = np.zeros(1, np.int64)
        for choice in itertools.product(*(range(index.size) for index in unknown)):
            offset = sum(k * index.stride for k, index in zip(choice, unknown))
            is_chosen = hashed(("index", choice), *indices)
            total = total + product(is_chosen, element(offset).in_field().array)
        return _Value(labels, total % PRIME)


def _support(random: Random) -> Table:
    """Intervals have proved some bounds out of the density, so they are compared as a term.
    `sin` stands for any function of the distance to a bound."""
    x = cell(random.target)
    ends = make("sin", x - random.lower) + make("sin", random.upper - x)
    return Table(random.count, float(constant(str(random.geometry))) * ends, random.origin)


class Identity:
    """The terms that read the `changed` cells or a label, to be compared at `point` and at its
    images under exchanges. To construct it may raise `Unproven`."""

    def __init__(self, joint: Joint, changed: np.ndarray, point: ProofPoint) -> None:
        self.moved = joint.flow.downstream(joint.cells.mask([changed, point.assignments]))
        holds_label = joint.cells.mask([point.assignments])
        supports = [_support(r) for r in joint.randoms if not holds_label[r.target].any()]
        self.terms = [
            table.having(joint.inliner.inline(table.expr, table.count))
            for table in (*joint.terms, *supports)
            if rows_reading(table, self.moved).any()
        ]
        self.vectors = [r.target.reshape(-1, r.width) for r in joint.randoms if r.width > 1]
        self.definitions: list[Statement | RunningSum] = []
        for block in supporting(joint.definitions, self.terms, joint.cells.size):
            if not isinstance(block, Recurrence):
                self.definitions.append(block)
            elif any(self.moved[s.writes].any() for s in statements_of([block])):
                running = RunningSum.of(block.statements)
                if running is None:
                    raise Unproven  # no other recurrence is run, so no exchange may reach it
                self.definitions.append(running)
        self.at_point = self._at(point)

    def holds_at(self, image: ProofPoint) -> bool:
        return np.array_equal(self._at(image), self.at_point)

    def _at(self, point: ProofPoint) -> np.ndarray:
        """The term of each observation, and then the sum of all other terms. Priors may trade
        places, but no observation may: data that tie make no symmetry."""
        evaluation = _Evaluation(point, self.moved)
        observations = []
        total = 0
        with np.errstate(all="ignore"):
            for statement in self.definitions:
                evaluation.run(statement)
            for table in self.terms:
                if table.origin.role == Role.OBSERVATION:
                    observations.append(evaluation.of(table))
                else:
                    total += int(evaluation.of(table).sum(dtype=np.int64))
        for cells in self.vectors:  # each simplex or matrix must go to another in one piece
            total += int(hashed("vector", point.state[cells].sum(1, np.int64) % PRIME).sum())
        return np.concatenate([*observations, [total % PRIME]], dtype=np.int32)
