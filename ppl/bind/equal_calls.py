"""A call of an inner model, or of a function that calls itself, is solved once for equal inputs.

Its rows are first reduced to those that differ, and calls within one outermost call share their
results. Inside an inner model, an input may read that model's discrete unknowns. The call is then
solved for each of their settings, and its result is a table that they index. So each level of a
recursion has about as many rows as it has distinct calls, as in dynamic programming.

A solution is a function of its inputs alone. Its checks are handed to each caller, to count only
on the rows that are taken there.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import reduce
from typing import NamedTuple, Protocol, TypeGuard, TypeVar

import numpy as np

from ppl.bind.call_inputs import Inputs, NotTabulated, contents, exprs_within, with_values
from ppl.bind.scope import Value
from ppl.bind.solved_rows import SolvedRows, on_rows_of
from ppl.errors import LimitError, ModelError
from ppl.ir.algebra import conjuncts
from ppl.ir.arrays import read
from ppl.ir.checks import Check
from ppl.ir.expr import Content, Expr, data, symbol
from ppl.ir.frames import Builder, Frame
from ppl.ir.grouping import distinct_rows
from ppl.ir.maths import ZERO, select
from ppl.ir.statements import Statement, grouped
from ppl.ir.walk import columns, nodes, substitute, take
from ppl.quick_dataclass import dataclass
from ppl.syntax import tree

MAX_DEPTH = 1000  # of calls within calls
MAX_SOLVED_CALLS = 20_000  # within one outermost call; each may have many rows
MAX_TABULATED_ROWS = 5_000_000  # rows times settings; past this, the unknowns are passed on
LEVELS_PER_THREAD = 8  # a level takes up to some 60 of the 1,000 frames that Python gives a thread

# A result, for a caller's frame and the row that it reads.
Portable = Callable[[Frame, Expr], Value]
T = TypeVar("T")


class EnclosingModel(Protocol):
    """The inner model within which a call is made."""

    def reads_unknowns(self, exprs: Sequence[Expr]) -> bool: ...

    def in_discrete_unknowns(self, expr: Expr, count: int) -> tuple[Expr, list[Expr]]:
        """The expression as a function of finite unknowns, and those. Or raise `NotTabulated`."""


class _CallKey(NamedTuple):
    subject: Hashable
    inputs: tuple[tuple[Hashable, ...], ...]  # on the rows that differ
    enclosing: EnclosingModel | None  # if they read its unknowns


class _Solved(NamedTuple):
    result: Portable
    rows: SolvedRows
    checks: list[Check]


@dataclass(frozen=True)
class CallContext:
    """What a call knows of those around it."""

    definitions: list[Statement]  # the outermost caller's, which take all that reads no unknown
    solved: dict[_CallKey, _Solved | None] = field(default_factory=dict)  # None while in hand
    depth: int = 0
    enclosing: EnclosingModel | None = None

    def forget_calls_within(self, model: EnclosingModel) -> None:
        """Those that read its unknowns. Their definitions are its own, and it has undone some."""
        for key, solved in list(self.solved.items()):
            if solved and key.enclosing is model:
                del self.solved[key]


Solve = Callable[[CallContext, Frame, Inputs], Portable]


def rows_taken(frame: Frame) -> np.ndarray:
    """Those on which data allow the enclosing branches to be taken."""
    is_taken = np.ones(frame.count, bool)
    for test in conjuncts(frame.taken):
        if test.is_data:
            is_taken &= test.column(frame.count) != 0
    return np.flatnonzero(is_taken)


def solved_once(
    context: CallContext | None,
    caller: Frame,
    subject: Hashable,
    call: tree.Call,
    inputs: Inputs,
    solve: Solve,
    steering: Collection[tuple],
) -> Value:
    """What `solve` gives for the inputs on each of the caller's rows; `subject` names it.

    The `steering` inputs should be data, so each is tabulated if it has few values.
    """
    caller.require_no_loop()
    context = context or CallContext(caller.builder.definitions)
    taken = rows_taken(caller)
    if not len(taken):
        if context.depth or not caller.count:
            return ZERO
        taken = np.zeros(1, np.int64)  # the result is not read, but its shape may be

    enclosing = context.enclosing
    unknowns: list[Expr] = []
    varied: Inputs = {}
    if enclosing is not None:
        with suppress(NotTabulated):
            varied, unknowns = _in_discrete_unknowns(enclosing, caller, inputs)
            enclosing = None
    if enclosing is None:
        steered = (varied.get(name, inputs[name]) for name in steering)
        unknowns += dict.fromkeys(x for x in steered if _is_few_valued(x, unknowns))
    tabulated = _Tabulated(caller, taken, unknowns)
    frame = tabulated.frame
    inputs = tabulated.inputs(inputs | varied, varied)

    keys = {name: contents(value, frame, with_shape=True) for name, value in inputs.items()}
    leaves = columns(x for key in keys.values() for x in key if isinstance(x, Expr))
    group, examples = distinct_rows([leaf.value for leaf in leaves], frame.count)
    key = _CallKey(subject, tuple(_of_rows(keys[name], examples) for name in inputs), enclosing)

    if key not in context.solved:
        _require_room(context, call)
        context.solved[key] = None
        inner = replace(context, depth=context.depth + 1, enclosing=enclosing)
        try:
            context.solved[key] = _solved(inner, frame, examples, inputs, solve)
        finally:
            if context.solved[key] is None:
                del context.solved[key]
    solved = context.solved[key]
    if solved is None:
        raise _endless(call, "with the same arguments")

    row = tabulated.row(group)
    for check in solved.checks:
        broken, *shown = (solved.rows.at(x, row) for x in (check.broken, *check.shown))
        caller.enforce(replace(check, broken=broken, shown=shown))
    return solved.result(caller, row)


def _is_few_valued(value: Value, tabulated: Sequence[Expr]) -> TypeGuard[Expr]:
    """Of a whole number that an unknown of the outermost model decides."""
    if not isinstance(value, Expr) or value.is_data or not value.is_integer:
        return False
    return value.high - value.low < MAX_DEPTH and set(tabulated).isdisjoint(nodes([value]))


def _of_rows(key: Sequence[Hashable], rows: np.ndarray) -> tuple[Hashable, ...]:
    return tuple(take(x, rows) if isinstance(x, Expr) else x for x in key)


def _in_discrete_unknowns(
    enclosing: EnclosingModel, caller: Frame, inputs: Inputs
) -> tuple[Inputs, list[Expr]]:
    """The inputs that read unknowns, as functions of a few finite ones; and those."""
    unknowns: dict[Expr, None] = {}

    def opened(expr: Expr) -> Expr:
        function, arguments = enclosing.in_discrete_unknowns(expr, caller.count)
        unknowns.update(dict.fromkeys(arguments))
        return function

    varied = {
        name: with_values(value, caller, caller, opened)
        for name, value in inputs.items()
        if enclosing.reads_unknowns(exprs_within(value))
    }
    if caller.count * math.prod(x.high - x.low + 1 for x in unknowns) > MAX_TABULATED_ROWS:
        raise NotTabulated
    return varied, list(unknowns)


class _Tabulated:
    """The caller's rows that are taken, each once for every setting of some unknowns."""

    def __init__(self, caller: Frame, taken: np.ndarray, unknowns: Sequence[Expr]) -> None:
        self.caller = caller
        self.taken = taken
        self.unknowns = unknowns
        self.shape = [int(x.high - x.low) + 1 for x in unknowns]
        self.size = math.prod(self.shape)
        self.frame = Frame(caller.builder, caller.subset(np.repeat(taken, self.size)).rows)
        grids = np.indices(self.shape).reshape(len(unknowns), self.size)
        self.settings = [data(np.tile(k + x.low, len(taken))) for x, k in zip(unknowns, grids)]

    def _at_settings(self, expr: Expr) -> Expr:
        """An expression of the caller's, on these rows and with the unknowns set."""
        marks = [symbol(x.bounds) for x in self.unknowns]
        marked = substitute(expr, dict(zip(self.unknowns, marks)))
        return substitute(self.frame.lift(marked, self.caller), dict(zip(marks, self.settings)))

    def inputs(self, inputs: Inputs, varied: Collection[Hashable]) -> Inputs:
        """`varied` names those that read the unknowns."""
        return {
            name: with_values(value, self.caller, self.frame, self._at_settings)
            if name in varied or isinstance(value, Expr)
            else value
            for name, value in inputs.items()
        }

    def row(self, group: np.ndarray) -> Expr:
        """On the caller's rows, the group from 1 that the unknowns pick."""
        groups = np.ones((self.caller.count, self.size))
        groups[self.taken] = group.reshape(-1, self.size) + 1
        if len(self.taken) < self.caller.count:  # so that a uniform column stays so
            groups[np.setdiff1d(np.arange(self.caller.count), self.taken)] = groups[self.taken[0]]
        indices = [x - (x.low - 1) for x in self.unknowns]
        first = self.size * np.arange(self.caller.count)
        bounds = (1.0, float(groups.max()), True)
        return read(first, self.shape, indices, bounds, Content(groups.ravel()))


def _solved(
    context: CallContext, frame: Frame, examples: np.ndarray, inputs: Inputs, solve: Solve
) -> _Solved:
    """On some rows of the frame, in a builder that keeps its checks."""
    outer = frame.builder
    reads_unknowns = context.enclosing is not None
    builder = Builder(
        outer.cells,
        outer.definitions if reads_unknowns else context.definitions,
        origin=outer.origin,
        needs_formulas=reads_unknowns,
        defers_errors=True,
        recurrent=outer.recurrent,
        needs_exact_reads=outer.recurrent,
    )
    distinct = Frame(builder, frame.subset(examples).rows)
    inputs = {name: take(x, examples) if isinstance(x, Expr) else x for name, x in inputs.items()}
    result = _with_room_on_the_stack(context.depth, lambda: solve(context, distinct, inputs))

    checks = dict.fromkeys(map(builder.check_of, builder.guards))
    on_rows = [on_rows_of(check, distinct) for check in checks]
    alike = grouped(on_rows, lambda check: (check.span, check.rule, check.nature, len(check.shown)))
    return _Solved(result, SolvedRows(distinct), [reduce(_either, group) for group in alike])


def _either(first: Check, second: Check) -> Check:
    """Two checks of one rule as one, so that their number does not double at each level."""
    shown = [select(first.broken, a, b) for a, b in zip(first.shown, second.shown)]
    return replace(first, broken=first.broken | second.broken, shown=shown)


def _require_room(context: CallContext, call: tree.Call) -> None:
    if context.depth >= MAX_DEPTH:
        raise _endless(call, f"past the limit of {MAX_DEPTH:,} levels")
    if len(context.solved) >= MAX_SOLVED_CALLS:
        message = f"`{call.name}` leads to more than {MAX_SOLVED_CALLS:,} different calls"
        hint = "make calls that differ only in their arguments from one loop or comprehension"
        raise LimitError(message, call.span, hint=hint)


def require_depth_from_data(call: tree.Call, body: tree.Node, arguments: Inputs) -> None:
    """Refuse a recursive function whose tests read unknown arguments and nothing else."""
    tests = [part.condition for part in body.walk() if isinstance(part, tree.Conditional)]
    read = (part.name for test in tests for part in test.walk() if isinstance(part, tree.Name))
    values = [arguments.get(("argument", name)) for name in read]
    has_range = any(isinstance(part, tree.Comprehension) for part in body.walk())  # it may be empty
    if values and not has_range and all(isinstance(x, Expr) and not x.is_data for x in values):
        raise ModelError(
            f"`{call.name}` calls itself to a depth that turns on an unknown",
            tests[0].span,
            [f"it is called as `{call.span.text}` on line {call.span.line}"],
            "pass a depth that is data, and let the unknown pick a result, as in "
            f"[{call.name}(k) for k in 1..K][n]",
        )


def _endless(call: tree.Call, how: str) -> LimitError:
    hint = "pass a depth that is data, lower it at each call, and stop with `if` when it is 0"
    return LimitError(f"`{call.name}` calls itself {how}", call.span, hint=hint)


def _with_room_on_the_stack(depth: int, work: Callable[[], T]) -> T:
    """Python limits the depth of each thread, so a deep recursion goes on in a new one."""
    if depth % LEVELS_PER_THREAD:
        return work()
    from concurrent.futures import Future  # it is slow to import

    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result()
