"""The IR as text, for people to read. A statement is printed once, however many rows it has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from ppl.ir.expr import Expr
from ppl.ir.geometry import Geometry
from ppl.ir.schedule import Block, Recurrence, schedule
from ppl.ir.statements import Random, RoutineCall, Table
from ppl.ir.walk import nodes

INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "^"},
    **{"lt": "<", "le": "<=", "eq": "==", "and": "and", "or": "or"},
}
MAX_NESTED_TEXT = 80  # characters; a longer subexpression gets a line of its own


class Printer:
    def __init__(self, cell_name: Callable[[int], str | None]) -> None:
        """`cell_name` gives the element of the model that a cell holds, if it holds one."""
        self.cell_name = cell_name

    def unknown(self, random: Random) -> str:
        kind = "integer" if random.discrete else "real"
        if random.geometry != Geometry.INTERVAL:
            kind = random.geometry
        support = f"[{random.lower.low:g}, {random.upper.high:g}]"
        return f"unknown {self._cells(random.target)}: {kind} in {support}"

    def blocks(self, blocks: Iterable[Block]) -> list[str]:
        lines = []
        for block in blocks:
            if isinstance(block, Recurrence):
                lines += ["row by row:", *_indented(self.blocks(block.statements))]
            elif isinstance(block, RoutineCall):
                lines += _over_rows(block.count, self._call(block))
            else:
                lines += _over_rows(block.count, self._table(block))
        return lines

    def _call(self, call: RoutineCall) -> list[str]:
        module = call.forward.__module__.rpartition(".")[2]
        routine = f"{module}.{call.forward.__name__}({self._cells(call.inputs)})"
        written = f"{self._cells(call.writes)} = " if call.writes.size else ""
        if call.function is None:
            return [f"{written}call {routine}"]
        body = schedule(call.function.definitions, call.function.cells.size)
        lines = Printer(lambda address: None).blocks([*body, *call.function.results])
        return [f"{written}call {routine} with {call.function.name}:", *_indented(lines)]

    def _table(self, table: Table) -> list[str]:
        """What is used twice is named, so the text is no longer than the expression."""
        roots = [table.expr] if table.scatter is None else [table.expr, table.scatter]
        order = nodes(roots)
        uses = Counter(arg for x in order for arg in x.args)
        lines: list[str] = []
        texts: dict[Expr, str] = {}
        for x in order:
            operands = [texts[arg] for arg in x.args]
            texts[x] = self._node(x, operands)
            is_long = len(texts[x]) > MAX_NESTED_TEXT and x not in roots
            if x.args and (uses[x] > 1 or is_long):
                name = f"t{len(lines) + 1}"
                lines.append(f"{name} = {_bare(x, texts[x])}")
                texts[x] = name

        value = _bare(table.expr, texts[table.expr])
        if table.scatter is not None:
            return [*lines, f"{texts[table.scatter]} += {value}"]
        if table.target is None:
            return [*lines, f"log p += {value}  # {table.origin.role}: {table.origin.name}"]
        return [*lines, f"{self._cells(table.target)} {'+=' if table.adds else '='} {value}"]

    def _node(self, x: Expr, operands: list[str]) -> str:
        if x.op == "data":
            return f"<{len(x.value):,} values>" if x.varying else f"{x.value:g}"
        if x.op == "cell":
            return self._cells(x.value)
        if x.op == "address":
            return "<offsets>" if x.varying else str(x.value)
        if x.op == "gather":
            return f"gather({', '.join([self._cells(x.args[0].value), *operands[1:]])})"
        if x.op == "symbol":
            return "k"
        if x.op in INFIX:
            return f"({f' {INFIX[x.op]} '.join(operands)})"
        return f"{x.op}({', '.join(operands)})"

    def _cells(self, addresses: np.ndarray | int) -> str:
        """The first and the last of them. A cell that holds no variable goes by its address."""
        flat = np.ravel(addresses)
        ends = dict.fromkeys([*flat[:1].tolist(), *flat[-1:].tolist()])
        return "..".join(self.cell_name(address) or f"%{address}" for address in ends)


def _bare(x: Expr, text: str) -> str:
    return text[1:-1] if x.op in INFIX else text


def _over_rows(count: int, lines: list[str]) -> list[str]:
    return lines if count == 1 else [f"for {count:,} rows:", *_indented(lines)]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
