"""Writing definitions into their readers, so that proofs can see through them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ppl.ir.expr import Expr, data, rebuild
from ppl.ir.maths import choose, select
from ppl.ir.schedule import Recurrence, schedule, writers
from ppl.ir.statements import RoutineCall, Statement, Table, read_of
from ppl.ir.walk import nodes, rewrite, take

LONGEST_UNROLLED_RECURRENCE = 200


class Inliner:
    """A `thorough` one inlines all that it can; otherwise only what adds little work."""

    def __init__(self, definitions: Sequence[Statement], size: int, thorough: bool) -> None:
        self.thorough, self.most_nodes = thorough, 20_000 if thorough else 600
        self.tables: list[Table] = []
        stored = np.zeros(size, bool)  # what a routine reads is computed anyway
        for call in (statement for statement in definitions if isinstance(statement, RoutineCall)):
            stored[call.inputs] = True
        for block in schedule(definitions, size):
            if isinstance(block, Table):
                self.tables += [] if not thorough and stored[block.target].all() else [block]
            elif (
                thorough
                and isinstance(block, Recurrence)
                and len(block.turns) <= LONGEST_UNROLLED_RECURRENCE
            ):
                rows = [itertools.count() for _ in block.statements]
                singles = (block.statements[n].take(np.array([next(rows[n])])) for n in block.turns)
                self.tables += [single for single in singles if isinstance(single, Table)]
        self.writer, self.row = (
            writers(self.tables, size),
            np.zeros(size if self.tables else 0, np.int64),
        )
        for table in self.tables:
            self.row[table.target] = np.arange(table.count)
        self.resolved: dict[int, tuple[Expr, int]] = {}

    def _sources(self, leaf: Expr) -> list[int]:
        where = np.atleast_1d(leaf.value)
        found = self.writer[where[where < len(self.writer)]]
        return (np.flatnonzero(np.bincount(found + 1)[1:])).tolist()

    def _resolve(self, expr: Expr) -> None:
        """Inline the tables beneath an expression into each other, earliest first."""
        needed, pending = set(), [expr]
        while pending:
            for leaf in nodes([pending.pop()]):
                for number in self._sources(leaf) if leaf.op == "cell" else ():
                    if number not in needed and number not in self.resolved:
                        needed.add(number)
                        pending.append(self.tables[number].expr)
        for number in sorted(needed):
            inlined = self._inline(self.tables[number].expr, self.tables[number].count)
            order = nodes([inlined])
            self.resolved[number] = (
                inlined,
                10**9 if any(x.op == "variate" for x in order) else len(order),
            )

    def _inline(self, expr: Expr, count: int) -> Expr:
        room = self.most_nodes

        def replace(leaf: Expr) -> Expr | None:
            nonlocal room
            # A branch that is not taken may point at a table that is not resolved: its own.
            sources = self._sources(leaf) if leaf.op == "cell" else []
            sources = [number for number in sources if number in self.resolved]
            size = sum(self.resolved[number][1] for number in sources)
            if (
                not sources
                or size > room
                or size * count > 3e8
                or np.max(leaf.value) >= len(self.writer)
            ):
                return None
            defined = sum(self.tables[number].count for number in sources)
            if not self.thorough and (len(sources) > 2 or (size > 40 and count > 2 * defined)):
                return None
            room -= size
            result, where = leaf, np.atleast_1d(leaf.value)
            writer = self.writer[where]
            for number in sources:
                mine, rows = writer == number, self.row[where]
                value = take(self.resolved[number][0], np.where(mine, rows, rows[np.argmax(mine)]))
                whole = result is leaf and np.isin(writer, sources).all()
                result = value if whole else select(data(mine), value, result)
            return result

        return rewrite([expr], replace)[0]

    def inline(self, expr: Expr, count: int) -> Expr:
        if not self.tables:
            return expr
        self._resolve(expr)
        return self._inline(expr, count)

    def opened(self, table: Table, marked: np.ndarray) -> Table:
        """The table inlined, with each small gather from marked cells spelt out as a choice."""
        expr = self.inline(table.expr, table.count)
        for _ in range(4):
            spelt = _spell_out(expr, marked)
            if spelt is expr:
                break
            expr = self.inline(spelt, table.count)
        return table.having(expr)


def _spell_out(expr: Expr, marked: np.ndarray) -> Expr:
    done: dict[Expr, Expr] = {}
    for x in nodes([expr]):
        if (
            x.op == "gather"
            and np.prod([size for _, size in x.value[0]]) <= 256
            and marked[read_of(x).cells()].any()
        ):
            base, *indices = rewrite(x.args, done.get)
            done[x] = _choices(x, [base], indices)
    return rewrite([expr], done.get)[0] if done else expr


def _choices(gather: Expr, chosen: list[Expr], indices: Sequence[Expr]) -> Expr:
    if not indices:
        return rebuild(gather, chosen)
    values = range(1, gather.value[0][len(chosen) - 1][1] + 1)
    return choose(indices[0], [_choices(gather, [*chosen, data(k)], indices[1:]) for k in values])
