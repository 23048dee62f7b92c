"""The rows on which an expression is being built, and the tables that building leaves behind.

Inside `for i in 1..3: for t in 1..10:` the frame has 30 rows, and `i` and `t` are columns of data.
One `Builder` collects the cells, definitions and checks of all the frames of a model.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from typing import Any, TypeVar

import numpy as np

from ppl.errors import Error, LimitError, ModelError, Span
from ppl.ir.algebra import is_known, may_give_nan, sources_of_nan
from ppl.ir.checks import COUNTERS, Check, Guard, Nature, Wording, actual_value
from ppl.ir.consecutive import as_range, consecutive
from ppl.ir.expr import Expr, cell, counted_fault, data, truth
from ppl.ir.grouping import starts_of
from ppl.ir.maths import ONE, not_nan
from ppl.ir.rows import Rows
from ppl.ir.statements import Cells, Origin, Role, Statement, Table
from ppl.ir.walk import free_symbols, has_free_symbol, take
from ppl.quick_dataclass import dataclass

MAX_ROWS = 50_000_000  # of a frame; each of its columns then takes 400 MB
T = TypeVar("T")


class NeedsRows(Exception):
    """What is being built in the symbol of a loop needs a row for each of its values."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """Parts that might trade places unnoticed: the components of a mixture, or what is sorted."""

    statement: Hashable
    count: int  # of rows
    parts: Sequence[Expr]
    sorts: bool


@dataclass(frozen=True, eq=False)
class Formula:
    """A log density or log mass in the symbol x, which the `def` of this name gives."""

    frame: Frame
    x: Expr
    lower: Expr
    upper: Expr
    log: Expr
    name: str
    span: Span | None


@dataclass
class Builder:
    """What has been built so far. `origin` is the statement in hand."""

    cells: Cells = field(default_factory=Cells)
    definitions: list[Statement] = field(default_factory=list)
    checks: dict[int, Check] = field(default_factory=dict)  # by the cell that counts breaches
    guards: list[Guard] = field(default_factory=list)
    origin: Origin = field(default_factory=lambda: Origin("?"))
    mixtures: list[Mixture] = field(default_factory=list)
    formulas: list[Formula] = field(default_factory=list)  # whose totals are yet to be checked
    needs_formulas: bool = False  # as an inner model does: its solver sees through no routine
    is_within_solver: bool = False  # is this the function that a solver calls?
    defers_errors: bool = False  # are checks that data break kept too, for a caller to judge?
    loop_symbols: list[Expr] = field(default_factory=list)  # see `symbolic_terms`
    loop_lengths: dict[Expr, tuple[Frame, Expr]] = field(default_factory=dict)  # by symbol
    recurrent: bool = False  # may the statement in hand read what it defines?
    needs_exact_reads: bool = False  # has a loop of this recurrence seemed to close a circle?
    discrete: list[np.ndarray] = field(default_factory=list)  # the cells of discrete unknowns
    _failures: int = 0  # of variables bound `outside_loops`, which `in_symbols` must not hide

    @property
    def statement(self) -> Hashable:
        """What identifies the statement that is being built."""
        return self.origin.name, self.origin.span

    @contextmanager
    def defining(self, recurrence: bool, needs_exact_reads: bool = True) -> Iterator[None]:
        """Only a caller that will look for a circle afterwards can do without exact reads."""
        before = self.recurrent, self.needs_exact_reads
        self.recurrent, self.needs_exact_reads = recurrence, needs_exact_reads
        try:
            yield
        finally:
            self.recurrent, self.needs_exact_reads = before

    def is_data_on_rows(self, expr: Expr) -> bool:
        """Whether it is data, or would be if each value of a loop's symbol had a row."""
        if expr.is_data or not self.loop_symbols:
            return expr.is_data
        return is_known(expr) and free_symbols(expr).issubset(self.loop_symbols)

    def in_symbols(self, symbols: Sequence[Expr], build: Callable[[], T]) -> T | None:
        """What is built with the symbols of loops for indices. None if it needs rows for them."""
        before = self.loop_symbols
        failures = self._failures
        self.loop_symbols = [*before, *symbols]
        try:
            return build()
        except (NeedsRows, Error):
            if self._failures > failures:
                raise
            return None  # on rows, a true fault is found again, and can name its row
        finally:
            self.loop_symbols = before

    @contextmanager
    def outside_loops(self) -> Iterator[None]:
        """For a variable that is built when it is first read. It is not tried a second time."""
        before = self.loop_symbols
        self.loop_symbols = []
        try:
            yield
        except Error:
            self._failures += 1
            raise
        finally:
            self.loop_symbols = before

    def check_of(self, guard: Guard) -> Check:
        return self.checks[guard.table.expr.value]

    def root(self) -> Frame:
        return Frame(self, Rows(1))

    def cached(self, cache: dict[Any, Any], key: Hashable, build: Callable[[], T]) -> T:
        """Build a value once. Each statement that takes it also takes the guards on it."""
        if key not in cache:
            start = len(self.guards)
            value = build()
            added = (guard for guard in self.guards[start:] if guard.statement == self.statement)
            cache[key] = value, dict.fromkeys(guard.table for guard in added)
            return value
        value, tables = cache[key]
        self.guards += [Guard(table, self.statement) for table in tables]
        return value


@dataclass(frozen=True, eq=False)
class Frame:
    """A place in a model: inside some loops, and some branches of `if`."""

    builder: Builder
    rows: Rows
    taken: Expr = ONE  # where the enclosing branches are taken; faults count only there

    @property
    def count(self) -> int:
        return self.rows.count

    @property
    def top(self) -> Frame:
        """The frame outside all loops and branches."""
        rows = self.rows
        while rows.parent is not None:
            rows = rows.parent
        return Frame(self.builder, rows)

    def lift(self, expr: Expr, home: Frame) -> Expr:
        """An expression of an enclosing frame, on these rows."""
        if not expr.varying or home.rows is self.rows:
            return expr
        return take(expr, self.rows.within(home.rows))

    def branch(self, condition: Expr) -> Frame:
        return Frame(self.builder, self.rows, self.taken & truth(condition))

    def subset(self, rows: np.ndarray) -> Frame:
        return Frame(self.builder, Rows(len(rows), self.rows, rows), take(self.taken, rows))

    def lengths(self, length: Expr) -> np.ndarray:
        """Of a loop on each row. Where its branch is not taken, a length may mean nothing."""
        self.require_rows(length)
        sizes = length.column(self.count)
        if not (length.low >= 0 and (as_range(sizes) or not length.varying)):
            sizes = np.fmax(sizes, 0)
        if self.taken.is_data and self.taken.varying and length.varying:
            return np.where(self.taken.value, sizes, 0)
        return sizes

    def expand(self, lengths: Expr) -> tuple[Frame, Expr]:
        """A frame with `lengths` rows for each of these, and each one's position from 1."""
        sizes = self.lengths(lengths)
        if sizes.sum() > MAX_ROWS:
            raise too_many("this needs", sizes.sum(), self.builder.origin.span)
        sizes = sizes.astype(np.int64)
        positions = consecutive(1, int(sizes.sum()), np.float64)
        if self.count > 1:
            owner = np.repeat(np.arange(self.count), sizes)
            positions = positions - starts_of(sizes)[owner]
        else:
            owner = np.broadcast_to(0, len(positions))
        return self.subset(owner), data(positions)

    def note_mixture(self, parts: Sequence[Expr], sorts: bool = False) -> None:
        for part in parts:
            self.require_rows(part)
        if self.count and all(map(self.can_store, parts)):
            self.builder.mixtures.append(Mixture(self.builder.statement, self.count, parts, sorts))

    def can_store(self, expr: Expr) -> bool:
        return not has_free_symbol(expr)

    def require_rows(self, expr: Expr) -> None:
        """For work that must be done on each value of an expression."""
        symbols = self.builder.loop_symbols
        if symbols and not free_symbols(expr).isdisjoint(symbols):
            raise NeedsRows

    def require_no_loop(self) -> None:
        """For work that has symbols of its own."""
        if self.builder.loop_symbols:
            raise NeedsRows

    def store(self, expr: Expr, target: np.ndarray | None = None) -> np.ndarray:
        """Give each row's value a cell, new unless `target` names it; return the addresses."""
        builder = self.builder
        self.require_rows(expr)
        target = builder.cells.allocate(self.count) if target is None else target
        if expr.is_data:
            builder.cells.preset(target, expr.value)
        elif self.count:
            builder.definitions.append(Table(self.count, expr, builder.origin, target))
        return target

    def stored(self, expr: Expr) -> Expr:
        """The same value, computed once and read from cells."""
        return cell(self.store(expr), expr.bounds)

    def require(
        self,
        holds: Expr,
        span: Span | None,
        wording: Wording | str,
        shown: Sequence[Expr] = (),
        hint: str | None = None,
        kind: type[Error] = ModelError,
        nature: Nature = Nature.RANGE,
    ) -> None:
        """An error now if data break it; otherwise a state that breaks it has zero density."""
        broken = self.taken & ~holds
        if broken.equals(0) or not self.count:
            return
        if isinstance(wording, str):
            wording = Wording.fixed(wording)
        check = Check(broken, self.rows, span, wording, shown, hint, kind, nature)
        if broken.is_data and not self.builder.defers_errors:
            row = int(np.argmax(broken.column(self.count)))
            values = [x.column(self.count)[row] if x.is_data else np.nan for x in shown]
            raise check.error(row, values)
        self.defer(check)

    def enforce(self, check: Check) -> None:
        """Require what another frame has checked. Its expressions must be on these rows."""
        self.require(
            ~check.broken,
            check.span,
            check.wording,
            check.shown,
            check.hint,
            check.kind,
            check.nature,
        )

    def defer(self, check: Check) -> None:
        """Keep a check that data cannot settle, as a guard on the unknowns."""
        self.require_rows(check.broken)
        if self.can_store(check.broken):
            counter = self.builder.cells.reserve(COUNTERS)
            self.builder.checks[counter] = check
            origin = Origin(self.builder.origin.name, check.span, self.rows, Role.GUARD)
            count = self.count if check.broken.varying else 1
            table = Table(count, counted_fault(check.broken, counter), origin)
            self.builder.guards.append(Guard(table, self.builder.statement))

    def require_number(self, value: Expr, span: Span | None, subject: str) -> Expr:
        """For a value on its way to something that would hide a NaN, as a comparison does."""
        if may_give_nan(value) if self.builder.is_data_on_rows(value) else sources_of_nan(value):
            self.require(
                not_nan(value),
                span,
                Wording.but(f"{subject} must be a number", actual_value),
                [value],
                "look for the log or square root of a negative number, or 0 / 0",
                nature=Nature.NUMBER,
            )
        return value


def too_many(subject: str, count: float, span: Span | None) -> LimitError:
    amount = f"{count:,.0f}" if count < 1e18 else "more than 10^18"
    hint = "check the ranges and indices; counts of repeated rows can stand for the rows"
    return LimitError(
        f"{subject} {amount} elements, past the limit of {MAX_ROWS:,}", span, hint=hint
    )
