"""The code of one table: what is the same over a run of rows is done once, the rest by vectors."""

from __future__ import annotations

import weakref

import numpy as np

from ppl.ir.derivative import backpropagate, differentiable, passes_through_infinity
from ppl.ir.expr import COLUMNS, Expr, cell, symbol
from ppl.ir.maths import ONE, exp, log
from ppl.ir.statements import Table, read_of
from ppl.ir.walk import columns, containing, nodes, rewrite
from ppl.native.instructions import Values, padded
from ppl.native.llvm_writer import Writer
from ppl.native.run_layout import CONSECUTIVE, CONSTANT, IRREGULAR, RunLayout, layout_of

_padded: weakref.WeakKeyDictionary[Expr, np.ndarray] = weakref.WeakKeyDictionary()
_SEQUENTIAL = ("variate", "pick", "bisect")


def _powers_by_logs(expr: Expr) -> Expr:
    """a^b as exp(b log a), which vectorises, unless the last bit might decide something."""
    order = nodes([expr])
    exact = set(nodes(x for x in order if x.op in ("eq", "floor", "mod", "gather", "lookup")))
    powers = {x for x in order if x.op == "pow" and x.args[0].low > 0 and not x.is_integer} - exact
    done: dict[Expr, Expr] = {}
    for x in (x for x in order if x in powers):
        base, power = rewrite(x.args, done.get)
        done[x] = exp(power * log(base))
    return rewrite([expr], done.get)[0] if done else expr


class TableCode(Values):
    """Writes a table forwards, or backwards to pass its target's adjoint to what it reads."""

    def __init__(
        self,
        writer: Writer,
        table: Table,
        total: str,
        active: np.ndarray | None = None,  # the cells whose adjoints are wanted
        backward: bool = False,
        recurrent: np.ndarray | None = None,  # cells that earlier rows may have written
        cuts: np.ndarray | None = None,
    ) -> None:
        super().__init__(writer)
        self.table, self.total, self.backward = table, total, backward
        self.target = table.scatter if table.target is None else cell(table.target)
        expr = _powers_by_logs(table.expr) if table.count > 1 else table.expr
        parts = [expr] if self.target is None else [expr, self.target]
        leaves = columns(parts)
        if recurrent is None:
            vector = not any(x.op in _SEQUENTIAL for x in nodes(parts))
            self.layout = layout_of(leaves, table.count, vector, cuts)
        else:
            self.layout = RunLayout(1, np.array([0, table.count]), dict.fromkeys(leaves, IRREGULAR))
        self.seed = symbol() if backward else ONE

        def changes(x: Expr) -> bool:
            if (
                x.op in ("cell", "gather")
                and recurrent is not None
                and np.isin(read_of(x).cells(), recurrent).any()
            ):
                return True
            if x.varying and x.op in COLUMNS:
                return self.layout.mode(x) != CONSTANT
            return x.op in ("symbol", "variate")

        self.active: set[Expr] = set()
        if active is not None and (backward or self.target is None):
            self.active = differentiable([expr], lambda x: bool(active[read_of(x).cells()].any()))
        moving = containing([expr], changes)
        guarded = backward or (bool(self.active) and passes_through_infinity(expr))
        self.adjoints = backpropagate(
            {expr: self.seed}, self.active, lambda x: x not in moving, guarded
        )
        self.expr, self.roots = expr, [*self.adjoints.values(), *([] if backward else [expr])]
        self.roots += [
            arg for x in self.adjoints if x.op == "gather" and x in moving for arg in x.args
        ]
        self.roots += () if table.scatter is None else table.scatter.args
        self.moving = moving | containing(self.roots, changes)
        self.row = self.start = self.valid = ""

    def runs(self, first: object = 0, last: object = None) -> None:
        """Loop over runs and, within each, over rows."""
        w, starts, width = self.w, self.layout.starts, self.layout.width
        if self.table.count == 1 and last is None:
            self.begin("0")
            self.step("0")
            self.end()
            return
        table = w.argument(starts)
        count = w.argument(len(starts) - 1) if last is None else last
        with w.loop(first, count) as turn:
            run = w.integer("sub", w.integer("sub", count, 1), turn) if self.backward else turn
            start, end = w.load(table, run, "i64"), w.load(table, w.integer("add", run, 1), "i64")
            self.begin(start)
            with w.loop(start, end, width) as row:
                self.step(row, end)
            self.end()

    def begin(self, start: str) -> None:
        w = self.w
        self.row = self.start = start
        self.valid, self.pointers, self.bases = "", dict[Expr, str](), dict[Expr, str]()
        for leaf, mode in self.layout.modes.items():
            by_row = mode == IRREGULAR or (mode == CONSTANT and leaf is self.target)
            if by_row and leaf not in _padded:
                _padded[leaf] = padded(leaf.value)
            self.pointers[leaf] = w.argument(_padded[leaf] if by_row else leaf.value)
            if mode == CONSECUTIVE:
                self.bases[leaf] = w.integer(
                    "sub", w.load(self.pointers[leaf], start, "i64"), start
                )
        self.emit(x for x in nodes(self.roots) if x not in self.moving)
        with w.lanes(self.layout.width):
            self.sums = {x: w.variable(w.number(0)) for x in self.adjoints if x not in self.moving}
            self.value = w.variable(w.number(0)) if self.target is None else None

    def step(self, row: str, end: str = "") -> None:
        w, outside, self.row = self.w, dict(self.made), row
        left = w.integer("sub", end, row) if self.layout.width > 1 else ""
        with w.lanes(self.layout.width):
            if left:
                lanes = ", ".join(f"i64 {lane}" for lane in range(w.width))
                self.valid = w.integer("icmp slt", f"<{lanes}>", w.splat(left, "i64"))
            if self.backward:
                assert self.target is not None
                self.bind(self.seed, self._read(w.adjoint, self.target))
            self.emit(self.roots)
            for x, adjoint in self.adjoints.items():
                share = self._only_rows(self.number(adjoint))
                if x in self.sums:
                    w.increase(self.sums[x], share)
                else:
                    self._write(w.adjoint, x, share, adds=True)
            if self.value is not None:
                w.increase(self.value, self._only_rows(self.number(self.expr)))
            elif not self.backward:
                assert self.target is not None
                value = self.number(self.expr)
                self._write(
                    w.state,
                    self.target,
                    self._only_rows(value) if self.table.adds else value,
                    self.table.adds,
                )
        self.made, self.row, self.valid = outside, self.start, ""

    def end(self) -> None:
        """Add up the lanes, and carry the adjoints of what was done once down to its cells."""
        w, seeds = self.w, {}

        def summed(variable: str) -> str:
            with w.lanes(self.layout.width):
                return w.sum_of_lanes(w.load(variable))

        if self.value is not None:
            w.increase(self.total, summed(self.value))
        for x, variable in self.sums.items():
            seeds[x] = symbol()
            self.bind(seeds[x], summed(variable))
        for x, adjoint in backpropagate(seeds, self.active, guarded=True).items():
            self.emit([adjoint, *x.args])
            self._write(w.adjoint, x, self.number(adjoint), adds=True)

    def counted(self, mask: str) -> str:
        return self.w.integer("and", mask, self.valid, "i1") if self.valid else mask

    def _only_rows(self, value: str) -> str:
        return self.w.select(self.valid, value, self.w.number(0)) if self.valid else value

    def column(self, leaf: Expr) -> str:
        if leaf.op == "cell":
            return self._read(self.w.state, leaf)
        source = self.pointers.get(leaf) or self.w.argument(leaf.value)  # one that end() derived
        return self.w.load(source, self.row, "double" if leaf.is_data else "i64")

    def _consecutive(self, x: Expr) -> str | None:
        with self.w.lanes(1):
            return self.w.integer("add", self.bases[x], self.row) if x in self.bases else None

    def _places(self, x: Expr) -> list[str]:
        """The address that each lane reads."""
        w, width = self.w, self.w.width
        if x.op not in COLUMNS:
            return self.addresses(x)
        if not x.varying:
            return [w.argument(x.value)] * width
        with w.lanes(1):
            return [
                w.load(self.pointers[x], w.integer("add", self.row, k), "i64") for k in range(width)
            ]

    def _read(self, source: str, x: Expr) -> str:
        first = self._consecutive(x)
        return (
            self.gathered(source, self._places(x)) if first is None else self.w.load(source, first)
        )

    def _write(self, destination: str, x: Expr, value: str, adds: bool) -> None:
        w, first = self.w, self._consecutive(x)

        def put(new: str, place: str) -> None:
            w.store(w.add(w.load(destination, place), new) if adds else new, destination, place)

        if first is not None:
            put(
                w.select(self.valid, value, w.load(destination, first))
                if self.valid and not adds
                else value,
                first,
            )
            return
        for lane, place in enumerate(self._places(x)):
            scalar, counts = (
                w.lane(value, lane),
                w.lane(self.valid, lane, "i1") if self.valid and not adds else "",
            )
            with w.lanes(1):
                put(scalar, w.select(counts, place, "0", "i64") if counts else place)
