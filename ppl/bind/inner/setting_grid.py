"""All the settings of some discrete unknowns, for work that is done in each.

A few settings are written out: each is a block of its own, on the frame's rows. Many are one
block, on a frame with a row for each. Code that takes a list with an entry for each block serves
for both.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ppl.bind.inner.looped_sums import looped_sum
from ppl.bind.inner.unknowns import index_of, settings_of, size_of, values_of
from ppl.bind.solved_rows import LINKS, computed_once, first_of_block
from ppl.errors import LimitError
from ppl.ir.algebra import IDENTITY
from ppl.ir.arrays import read
from ppl.ir.expr import LOOPS, Content, Expr, data, make, symbol
from ppl.ir.frames import Frame
from ppl.ir.interpreter import evaluate_at
from ppl.ir.maths import choose, exp, log, logsumexp, shift_for
from ppl.ir.reductions import fold
from ppl.ir.walk import containing, has_free_symbol, nodes, substitute, take

MAX_WRITTEN_SETTINGS = 16  # each is code of its own; on rows they share theirs
MIN_BROADCAST_ROWS = 10_000  # on fewer, the columns of all an expression's nodes take little room
MAX_UNSTORED_SETTINGS = 4096  # under an integral, where all must be written out


# A link keeps its form, from which its log and its complement are taken.
_NOT_KNOWN = ("cell", "gather", "symbol", "variate", "fault", *LOOPS, *LINKS)


class SettingGrid:
    """In row-major order. `frame` has the rows of each block."""

    def __init__(
        self,
        home: Frame,
        scope: Sequence[Expr],
        on_rows: bool | None = None,
        done: dict[Hashable, Expr] | None = None,
    ) -> None:
        """Grids that share `done` read each other's cells, and do no work twice."""
        self.home = home
        self._done = {} if done is None else done
        self.scope = scope
        self.size = size_of(scope)
        self.shape = [len(values_of(x)) for x in scope]
        self.on_rows = self.size > MAX_WRITTEN_SETTINGS if on_rows is None else on_rows
        if self.on_rows:
            self.frame, _ = home.expand(data(self.size))
            self.blocks = [{x: data(k) for x, k in settings_of(scope, home.count).items()}]
        else:
            self.frame = home
            settings = itertools.product(*(map(data, values_of(x)) for x in scope))
            self.blocks = [dict(zip(scope, setting)) for setting in settings]

    def each(self, expr: Expr) -> list[Expr]:
        """An expression of the home, in each block."""
        is_large = self.on_rows and self.frame.count >= MIN_BROADCAST_ROWS
        known = self._known_parts(expr) if is_large else {}
        marks = {part: symbol(part.bounds) for part in known}
        lifted = self.frame.lift(substitute(expr, marks), self.home)
        values = {marks[part]: column for part, column in known.items()}
        return [substitute(lifted, setting | values) for setting in self.blocks]

    def _known_parts(self, expr: Expr) -> dict[Expr, Expr]:
        """The largest that read only data and the scope, as data on the grid's rows.

        Each unknown has an axis, so what reads few of them costs little, and no column is kept.
        """
        scope = set(self.scope)
        unknown = containing([expr], lambda x: x.op in _NOT_KNOWN and x not in scope)
        random = containing([expr], scope.__contains__)
        outermost = nodes([expr], lambda x: x in unknown)
        parts = [x for x in outermost if x not in unknown and x in random and x.args]
        axes = np.ix_(*(np.array(values_of(x), float) for x in self.scope), np.zeros(1))
        tables = (evaluate_at(part, dict(zip(self.scope, axes))) for part in parts)
        shape = (*self.shape, self.home.count)
        return {
            part: data(np.moveaxis(np.broadcast_to(table, shape), -1, 0).ravel())
            for part, table in zip(parts, tables)
        }

    def kept(self, part: Expr) -> Expr:
        """A block's value, computed once if it has many rows."""
        if not self.on_rows:
            return part
        return self._once("kept", part, lambda: computed_once(self.frame, part))

    def _once(self, job: str, part: Expr, work: Callable[[], Expr]) -> Expr:
        key = job, part, self.home.count, self.size
        if key not in self._done:
            self._done[key] = work()
        return self._done[key]

    def shared(self, expr: Expr) -> Expr:
        """A value of the home that all the settings read."""
        return self.frame.lift(computed_once(self.home, expr), self.home) if self.on_rows else expr

    def reduce(self, op: str, parts: Sequence[Expr]) -> Expr:
        """Over the settings, on the home's rows. Blocks that add nothing may be left out."""
        if not (self.on_rows and parts):
            return functools.reduce(functools.partial(make, op), parts, data(IDENTITY[op]))
        term = self._within_limit(*parts)
        total = looped_sum(self.home, self.size, term) if op == "add" else None
        return fold(op, self.home, self.frame, term) if total is None else total

    def log_total(self, parts: Sequence[Expr]) -> Expr:
        if not self.on_rows:
            return logsumexp(parts)
        logs = self.kept(self._within_limit(*parts))
        return self._once("total", logs, lambda: self._log_total_on_rows(logs))

    def _log_total_on_rows(self, logs: Expr) -> Expr:
        """log(sum(exp(x))) = m + log(sum(exp(x - m))), where m = max(x) needs no gradient."""
        largest = self.reduce("max", [make("stop_gradient", logs)])
        shift = computed_once(self.home, shift_for(largest))
        total = self.reduce("add", [exp(logs - self.frame.lift(shift, self.home))])
        return computed_once(self.home, shift + log(total))

    def table(self, parts: Sequence[Expr]) -> Expr:
        """On the home's rows, the function of the scope that has these values."""
        if not self.on_rows:
            return self._choice(list(parts))
        (part,) = parts
        first = self.size * np.arange(self.home.count)
        if not part.varying:
            return part
        if has_free_symbol(self._within_limit(part)):
            return self._choice([take(part, first + k) for k in range(self.size)])
        if part.is_data:
            table = Content(np.ascontiguousarray(part.value))
            return read(first, self.shape, self.indices, part.bounds, table)
        return read(first_of_block(self.frame, part) + first, self.shape, self.indices, part.bounds)

    @property
    def indices(self) -> list[Expr]:
        return list(map(index_of, self.scope))

    def _choice(self, options: list[Expr]) -> Expr:
        for index, size in reversed(list(zip(self.indices, self.shape))):
            options = [choose(index, options[k : k + size]) for k in range(0, len(options), size)]
        return options[0]

    def as_rows(self, *columns: Sequence[Expr]) -> tuple[Frame, list[Expr]]:
        """A frame with a row for each setting that is left, and the blocks' values on it."""
        if self.on_rows:
            return self.frame, [parts[0] for parts in columns]
        frame, k = self.home.expand(data(len(columns[0])))
        return frame, [choose(k, [frame.lift(x, self.home) for x in parts]) for parts in columns]

    def _within_limit(self, part: Expr) -> Expr:
        if self.size > MAX_UNSTORED_SETTINGS and has_free_symbol(part):
            message = (
                f"under a numerical integral, a table has {self.size:,} settings, "
                f"past the limit of {MAX_UNSTORED_SETTINGS:,}"
            )
            hint = "put the continuous unknown on a grid too, or add `using 1000 draws`"
            raise LimitError(message, self.home.builder.origin.span, hint=hint)
        return part
