"""A list of blocks as one native function, which returns their log density."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ppl.ir.cost import work_of
from ppl.ir.derivative import differentiable
from ppl.ir.schedule import Block, Recurrence, statements_of
from ppl.ir.statements import RoutineCall, Statement, Table, read_of
from ppl.native import jit
from ppl.native.instructions import linked
from ppl.native.library import Handle
from ppl.native.llvm_writer import Writer
from ppl.native.table_code import TableCode


@dataclass(frozen=True, eq=False)
class BySite:
    """A table of which a call runs only rows offsets[site] up to offsets[site + 1]."""

    table: Table
    offsets: np.ndarray


class Kernel(Handle):
    """With `inputs`, it also leaves the gradient in the adjoints of those cells."""

    def __init__(self, blocks: Sequence[Block | BySite], inputs: np.ndarray | None = None) -> None:
        with jit.compiling():
            emitter = _Emitter(
                [b for b in blocks if isinstance(b, BySite | Recurrence) or b.count], inputs
            )
            self.code = jit.load_kernel(emitter.text)
            super().__init__(self.code.address("kernel"), *emitter.w.arguments)
            self.blocks = blocks  # calls point into arrays that their blocks keep
            self.work = 20 + (1 if inputs is None else 2) * sum(
                work_of(b.table) / (len(b.offsets) - 1) + 10
                if isinstance(b, BySite)
                else work_of(b)
                for b in blocks
            )


def _passes_gradient(statement: Statement, active: np.ndarray) -> bool:
    if isinstance(statement, RoutineCall):
        return statement.backward is not None and bool(active[statement.inputs].any())
    reaches = differentiable([statement.expr], lambda x: bool(active[read_of(x).cells()].any()))
    return statement.expr in reaches


class _Emitter:
    def __init__(self, blocks: Sequence[Block | BySite], inputs: np.ndarray | None) -> None:
        self.w = w = Writer()
        self.total = w.variable(w.number(0))
        self.active, reversed_ = None if inputs is None else inputs.copy(), []
        if self.active is not None:
            for block in blocks:
                assert not isinstance(block, BySite)
                members = statements_of([block])
                if any(s.writes.size and _passes_gradient(s, self.active) for s in members):
                    reversed_.append(block)
                    for statement in members:
                        self.active[statement.writes] = True
            self._clear_adjoints(self.active)
        for block in blocks:
            self._block(block, backward=False)
        for block in reversed(reversed_):
            self._block(block, backward=True)
        self.text = w.finish(w.load(self.total))

    def _clear_adjoints(self, active: np.ndarray) -> None:
        w, cells = self.w, np.flatnonzero(active)
        pieces = np.split(cells, np.flatnonzero(np.diff(cells) > 256) + 1) if len(cells) else []
        spans = w.argument(np.array([(p[0], 8 * (p[-1] + 1 - p[0])) for p in pieces], np.int64))
        with w.loop(0, w.argument(2 * len(pieces)), 2) as k:
            first, size = w.load(spans, k, "i64"), w.load(spans, w.integer("add", k, 1), "i64")
            arguments = [
                ("ptr", w.offset(w.adjoint, first)),
                ("i8", "0"),
                ("i64", size),
                ("i1", "false"),
            ]
            w.lines.append(w.call("llvm.memset.p0.i64", arguments, "void"))

    def _block(self, block: Block | BySite, backward: bool) -> None:
        w = self.w
        if isinstance(block, Table):
            TableCode(w, block, self.total, self.active, backward).runs()
        elif isinstance(block, BySite):
            rows = TableCode(w, block.table, self.total, cuts=block.offsets)
            runs = w.argument(np.searchsorted(rows.layout.starts, block.offsets))
            rows.runs(
                w.load(runs, "%site", "i64"), w.load(runs, w.integer("add", "%site", 1), "i64")
            )
        elif isinstance(block, RoutineCall):
            self._in_turn([block], None, backward)
        elif block.fronts is not None:
            assert isinstance(block.statements[0], Table)
            TableCode(
                w, block.statements[0], self.total, self.active, backward, cuts=block.fronts
            ).runs()
        else:
            self._in_turn(block.statements, block.turns, backward)

    def _caller(self, call: RoutineCall, backward: bool) -> Callable[[str], None]:
        w, routine = self.w, call.backward if backward else call.forward
        table, width = w.argument(call.arguments.words), w.argument(call.arguments.words.shape[1])

        def run(row: str) -> None:
            if routine is not None:
                own = w.offset(table, w.integer("mul", row, width))
                arguments = [("ptr", w.state), ("ptr", w.adjoint), ("i64", w.rng), ("ptr", own)]
                w.increase(self.total, w.do(w.call(linked(routine), arguments)))

        return run

    def _in_turn(
        self, statements: Sequence[Statement], turns: np.ndarray | None, backward: bool
    ) -> None:
        """Run rows one at a time, in the order of `turns` or against it."""
        w, tables, runners = self.w, [], []
        written = np.concatenate([statement.writes.ravel() for statement in statements])
        for statement in statements:
            if isinstance(statement, RoutineCall):
                runners.append(self._caller(statement, backward))
            else:
                tables.append(TableCode(w, statement, self.total, self.active, backward, written))
                tables[-1].begin("0")
                runners.append(tables[-1].step)
        count = w.argument(sum(statement.count for statement in statements))
        if len(statements) > 1:
            assert turns is not None
            rows = np.empty(len(turns), np.int64)
            for number, statement in enumerate(statements):
                rows[turns == number] = np.arange(statement.count)
            which, where = w.argument(turns.astype(np.int64)), w.argument(rows)
        with w.loop(0, count) as k:
            turn = w.integer("sub", w.integer("sub", count, 1), k) if backward else k
            if len(statements) == 1:
                runners[0](turn)
            else:
                row, labels, done = (
                    w.load(where, turn, "i64"),
                    [w.fresh("b") for _ in runners],
                    w.fresh("b"),
                )
                cases = " ".join(
                    f"i64 {number}, label %{label}" for number, label in enumerate(labels)
                )
                w.lines.append(f"switch i64 {w.load(which, turn, 'i64')}, label %{done} [{cases}]")
                for label, runner in zip(labels, runners):
                    with w.block(label, done):
                        runner(row)
                w.label(done)
        for table in tables:
            table.end()
