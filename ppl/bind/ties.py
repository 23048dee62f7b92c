"""Comparisons in which a tie holds real probability, so that rounding must not decide it.

On paper 0.1 * k > 0.6 is false at k = 6, and in doubles it is true. So a written comparison moves
its threshold by a slack that covers the rounding of its sides. The slack is relative to the sides,
plus what cancellation within them may have left (Higham 2002, sections 1.7 and 4.2). The same
slack serves wherever else a value is held to a threshold: in `floor`, or at the end of a support.

A continuous value ties with probability zero, so its comparisons stay as written. An observer's
belief is the exception: balanced evidence gives 1/2 whatever the continuous parameters are.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.bind.bound import Bound
from ppl.bind.operators import OPERATORS
from ppl.ir.expr import Expr, cell, data, is_finite
from ppl.ir.maths import ZERO, absolute, equal, finite, floor, minimum, select
from ppl.ir.rounding import MAX_SLACK, ROUNDING, relative_slack, whole_if_near
from ppl.ir.statements import Statement, Table, read_of
from ppl.ir.walk import nodes

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
CAN_TIE = (*COMPARISONS, "//", "%")
LOG_WEIGHT_ROUNDING = 1e-12  # relative, in a sum of thousands of log probabilities
BELIEF_ROUNDING = 1e-10  # in the log odds of such sums
MAX_SHARE_OF_SUMMAND = 1e-10  # so that small summands are never lost in the slack of large ones

_ARITHMETIC = ("add", "sub", "mul", "weigh", "div", "neg", "abs", "min", "max", "select")


class _Rounding(NamedTuple):
    """What is known of a value's rounding error, on each row."""

    least: Any  # the size of its smallest nonzero summand; NaN if that is not known
    residue: Any = 0.0  # what cancellation may leave where the true value is zero
    recurs: bool = False  # whether it reads the recurrence that it is a step of


class _Source(NamedTuple):
    """What the sides of a comparison are computed from, given that they can tie."""

    has_belief: bool


class Ties:
    """Builds the comparisons and divisions that a program or a question writes."""

    def __init__(self, bound: Bound, asking: set[Hashable]) -> None:
        self.bound = bound
        self.asking = asking  # the statements that ask an observer
        self._indexed: list[Statement] = []
        self._writer = np.empty(0, np.int64)  # of each cell, as a position in `_indexed`, or -1
        self._row = np.empty(0, np.int64)  # of that writer
        self._roundings: dict[int, _Rounding] = {}  # by position
        self._awaited: set[str] = set()  # variables that were compared before they were defined
        self._learnt: dict[str, _Rounding] = {}  # of their elements, from an earlier attempt

    def learn(self, group: Sequence[str]) -> bool:
        """Whether a recurrence must be bound again, since it compares values of its own that have
        now proved to be discrete, as a staircase does."""
        count = len(self._learnt)
        for name in self._awaited.intersection(group).difference(self._learnt):
            stored = self.bound.variables[name]
            cells = stored.first + np.arange(len(stored.known))
            if self._sources([cell(cells)]) is not None:
                self._learnt[name] = self._of_cells(cells)
        return len(self._learnt) > count

    def operate(self, op: str, a: Expr, b: Expr) -> Expr:
        """`a op b` for an operator that can tie, decided as on paper."""
        if op in COMPARISONS:
            return self.compare(op, a, b)
        result = OPERATORS[op](a, b)
        if a.is_integer and b.is_integer:
            return result
        quotient = a / b
        slack = self.slack_of(quotient)
        if slack.equals(0) and not quotient.is_integer:
            return result
        times = floor(quotient + slack)
        divides = (times >= quotient - slack) & finite(quotient) & finite(b)
        return select(divides, times if op == "//" else ZERO, result)

    def slack_of(self, x: Expr) -> Expr:
        """How far rounding may have moved it; or zero, if it is exact or cannot tie."""
        if x.is_integer:
            return ZERO
        if self.bound.builder.is_data_on_rows(x):
            return relative_slack(x)
        source = self._sources([x])
        if source is None or source.has_belief:
            return ZERO
        residue = data(np.nan_to_num(self._rounding(x).residue, posinf=0.0))
        return minimum(ROUNDING * absolute(x) + residue, MAX_SLACK)

    def compare(self, op: str, a: Expr, b: Expr) -> Expr:
        """`a op b`, where sides that differ only by rounding count as equal."""
        if a.is_integer and b.is_integer:
            return OPERATORS[op](a, b)
        if a.is_integer and b.is_data:
            return OPERATORS[op](a, whole_if_near(b))
        if b.is_integer and a.is_data:
            return OPERATORS[op](whole_if_near(a), b)
        if all(map(self.bound.builder.is_data_on_rows, (a, b))):  # which keep no record of terms
            size = a if a.is_data else b
            return _with_slack(op, a, b, relative_slack(size))
        source = self._sources([a, b])
        if source is None:
            return OPERATORS[op](a, b)
        if b.equals(0) and a.op == "sub" and all(map(is_finite, a.args)):
            a, b = a.args  # the slack can then follow the size of the terms
        residue = self._rounding(a).residue + self._rounding(b).residue
        size = a if a.is_data else b  # at a tie, either side will do
        slack = ROUNDING * absolute(size) + data(np.nan_to_num(residue, posinf=0.0))
        if source.has_belief:
            slack += BELIEF_ROUNDING * minimum(absolute(size), absolute(1 - size))
        return _with_slack(op, a, b, minimum(slack, MAX_SLACK))

    def _sources(self, sides: Sequence[Expr]) -> _Source | None:
        """Follow the sides through their definitions, and note the rounding of each. None if they
        may vary continuously, other than through a belief."""
        definitions: dict[int, Table] = {}
        has_belief = False
        builder = self.bound.builder
        # Within an inner model, a sigmoid is the user's own.
        pending = [(sides, None if builder.needs_formulas else builder.statement)]
        while pending:
            roots, statement = pending.pop()
            asks = statement in self.asking
            for x in nodes(roots, functools.partial(_passes_on_rounding, asks=asks)):
                has_belief |= asks and _is_belief(x)
                if x.is_integer or x.op not in ("cell", "gather", "symbol", "variate"):
                    continue
                writers = self._writers(x) if x.op in ("cell", "gather") else None
                if writers is None:
                    return None
                for position in writers - definitions.keys():
                    table = self._indexed[position]
                    if not isinstance(table, Table):
                        return None
                    definitions[position] = table
                    pending.append(([table.expr], (table.origin.name, table.origin.span)))
        for position in sorted(definitions.keys() - self._roundings.keys()):
            self._roundings[position] = self._rounding(definitions[position].expr)
        return _Source(has_belief)

    def _writers(self, leaf: Expr) -> set[int] | None:
        """The positions of the definitions that it reads. None if it also reads an unknown."""
        self._index_definitions()
        cells = read_of(leaf).cells()
        writers = self._writer[cells]
        others = cells[writers < 0]
        if len(others):
            located = self.bound.locate(int(others[0]))
            if located is None:
                return None
            stored, _ = located
            offsets = others - stored.first
            if offsets.min() < 0 or offsets.max() >= len(stored.known):
                return None
            is_unknown = np.isnan(stored.known[offsets]) & stored.defined[offsets]
            if is_unknown.any() and stored.name not in self._learnt:
                self._awaited.add(stored.name)
                return None
        return set(writers[writers >= 0].tolist())

    def _index_definitions(self) -> None:
        """Bring `_writer` and `_row` up to date with the definitions that are bound so far."""
        builder = self.bound.builder
        count = len(self._indexed)
        if builder.definitions[count - 1 : count] != self._indexed[-1:]:  # an attempt was undone
            self._indexed.clear()
            self._roundings.clear()
            self._writer[:] = -1
        if len(self._writer) < builder.cells.size:
            added = np.full(builder.cells.size, -1)
            self._writer = np.concatenate([self._writer, added])
            self._row = np.concatenate([self._row, added])
        for statement in builder.definitions[len(self._indexed) :]:
            self._writer[statement.writes] = len(self._indexed)
            self._row[statement.writes] = np.arange(statement.count)[:, None]
            self._indexed.append(statement)

    @np.errstate(all="ignore")
    def _rounding(self, root: Expr) -> _Rounding:
        found: dict[Expr, _Rounding] = {}
        for x in nodes([root], lambda x: x.op in _ARITHMETIC and not x.is_integer):
            if x.is_data:
                found[x] = _Rounding(_nonzero_sizes(x.value))
            elif x.is_integer:
                found[x] = _Rounding(1.0)
            elif x.op in _ARITHMETIC:
                found[x] = _of_arithmetic(x, [found[arg] for arg in x.args])
            elif x.op == "lookup":
                found[x] = _Rounding(np.fmin.reduce(_nonzero_sizes(x.value[1].array)))
            elif x.op == "cell":
                found[x] = self._of_cells(np.atleast_1d(x.value))
            elif x.op == "gather":
                least, residue, recurs = self._of_cells(read_of(x).cells())
                found[x] = _Rounding(np.fmin.reduce(least), residue.min(), recurs)
            else:
                found[x] = _Rounding(_smallest(x))
        return found[root]

    def _of_cells(self, cells: np.ndarray) -> _Rounding:
        """A recurrence finds nothing here for its own cells, so each row counts its own step."""
        least = np.full(len(cells), np.nan)
        residue = np.zeros(len(cells))
        if len(self._writer) <= cells.max():
            self._index_definitions()
        writers = self._writer[cells]
        positions = set(writers[writers >= 0].tolist())
        for name in self._learnt.keys() & self.bound.variables.keys():
            stored, learnt = self.bound.variables[name], self._learnt[name]
            if stored.has_cells:
                offsets = cells - stored.first
                inside = (offsets >= 0) & (offsets < len(learnt.least))
                least[inside] = learnt.least[offsets[inside]]
                residue[inside] = learnt.residue[offsets[inside]]
        for position in positions & self._roundings.keys():
            written = writers == position
            rows = self._row[cells[written]]
            for column, values in zip((least, residue), self._roundings[position]):
                column[written] = np.broadcast_to(values, self._indexed[position].count)[rows]
        return _Rounding(least, residue, not positions <= self._roundings.keys())


def _is_belief(x: Expr) -> bool:
    """Whether it has a form that an observer gives to the probability of a hypothesis."""
    if x.op == "exp" and x.args[0].op == "sub":  # exp(log weight - logsumexp)
        return any(arg.op == "stop_gradient" for arg in x.args[0].args[1].args)
    return x.op == "sigmoid"


def _passes_on_rounding(x: Expr, asks: bool) -> bool:
    return not (x.is_integer or (asks and _is_belief(x)))


def _nonzero_sizes(values: Any) -> Any:
    return np.where(values == 0, np.nan, np.abs(values))


def _smallest(x: Expr) -> Any:
    return np.abs(x.value) if x.is_data else max(x.low, -x.high, 0.0)


def _largest(x: Expr) -> Any:
    return np.abs(x.value) if x.is_data else max(-x.low, x.high)


def _of_arithmetic(x: Expr, parts: Sequence[_Rounding]) -> _Rounding:
    """The rounding of one operation, from `parts`, the roundings of its arguments."""
    if len(parts) == 1:
        return parts[0]
    a, b = x.args[-2:]
    of_a, of_b = parts[-2:]
    recurs = of_a.recurs or of_b.recurs
    scales = x.op == "div" or (x.op in ("mul", "weigh") and not (a.is_integer or b.is_integer))
    if recurs and scales:
        return _Rounding(0.0)  # it may decay without end, as a learner's value does
    if x.op in ("mul", "weigh"):  # by the least factor, since too much slack would invent ties
        residues = (of_a.residue * of_b.least, of_b.residue * of_a.least)
        return _Rounding(of_a.least * of_b.least, sum(map(np.nan_to_num, residues)), recurs)
    if x.op == "div":
        return _Rounding(np.divide(of_a.least, _largest(b)), np.divide(of_a.residue, _largest(b)))
    if x.op == "select" and x.args[0].is_data:
        choose = functools.partial(np.where, x.args[0].value)
        return _Rounding(choose(of_a.least, of_b.least), choose(of_a.residue, of_b.residue), recurs)
    least = np.fmin(of_a.least, of_b.least)
    residue = np.maximum(of_a.residue, of_b.residue)
    if x.op in ("add", "sub") and _may_cancel(a, b if x.op == "add" else -b):
        # Terms cancel only where they are of one size, which lies between these two.
        at_most = np.minimum(_largest(a), _largest(b))
        at_least = np.fmax(least, np.maximum(_smallest(a), _smallest(b)))
        residue = np.fmax(residue, np.fmin(ROUNDING * at_most, MAX_SHARE_OF_SUMMAND * at_least))
    return _Rounding(least, residue, recurs)


def _may_cancel(a: Expr, b: Expr) -> bool:
    """Whether the terms of a + b can have opposite signs."""
    return (a.low < 0 < b.high) or (b.low < 0 < a.high)


def _with_slack(op: str, a: Expr, b: Expr, slack: Expr) -> Expr:
    """The slack goes to a side that is data, so that a threshold stays a threshold."""
    if slack.equals(0):
        return OPERATORS[op](a, b)
    if op in ("==", "!="):
        tied = equal(a, b) | (_with_slack("<=", a, b, slack) & _with_slack(">=", a, b, slack))
        return tied if op == "==" else ~tied
    shift = slack if op in ("<=", ">") else -slack
    return OPERATORS[op](a - shift, b) if a.is_data else OPERATORS[op](a, b + shift)


def tied_log_weights(logs: Sequence[Expr]) -> Sequence[Expr]:
    """Known log weights, with those that differ only by rounding made equal."""
    if len(logs) < 2 or not all(x.is_data for x in logs):
        return logs
    rows = max(np.size(x.value) for x in logs)
    values = np.array([x.column(rows) for x in logs]).T
    tied = tied_in_rows(values)
    return logs if tied is values else [data(column) for column in tied.T]


def tied_in_rows(logs: np.ndarray) -> np.ndarray:
    """The same, within each row of a matrix."""
    order = np.argsort(logs, axis=1)
    ranked = np.take_along_axis(logs, order, 1)
    with np.errstate(invalid="ignore"):
        gaps = np.diff(ranked, axis=1)
        is_tied = gaps <= np.minimum(LOG_WEIGHT_ROUNDING * np.abs(ranked[:, 1:]), MAX_SLACK)
    if not gaps[is_tied].any():
        return logs
    first_of_tie = np.zeros(logs.shape, np.int64)
    first_of_tie[:, 1:] = np.where(is_tied, 0, np.arange(1, logs.shape[1]))
    ranked = np.take_along_axis(ranked, np.maximum.accumulate(first_of_tie, axis=1), 1)
    tied = np.empty_like(logs)
    np.put_along_axis(tied, order, ranked, 1)
    return tied
