"""A list of blocks as one native function, which returns their log density.

The gradient is by reverse mode. The blocks run forwards, and each term of the density adds its
derivatives to the adjoints of the cells that it reads. Then the blocks that write cells run
backwards, each passing the adjoints of those cells to the cells that it reads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ppl.ir.cost import work_of
from ppl.ir.dense_products import DenseProduct
from ppl.ir.schedule import Block, Recurrence, statements_of
from ppl.ir.statements import RoutineCall, Statement, Table
from ppl.native import jit
from ppl.native.library import CALLEE_TYPE, Chain, linked_symbol
from ppl.native.llvm_writer import SITE, Argument, Writer
from ppl.native.product_code import write_product
from ppl.native.repeated_tables import BySite, Turns, with_shared_code
from ppl.native.table_code import KernelPass, TableCode
from ppl.native.table_formulas import nodes_with_gradient
from ppl.routines.structs import pointer

# In the units of `ir.cost`.
CALL_WORK = 20
SITE_LOOKUP_WORK = 10
GRADIENT_WORK_RATIO = 2  # to the value alone

MAX_CLEARED_GAP = 256  # cells between two adjoints; clearing fewer is quicker than skipping them
MAX_CLEARED_SINGLY = 16  # adjoints; reading one soon after a memset stalls for longer than that


class Kernel:
    """With `inputs`, a mask of cells, it also leaves the gradient in the adjoints of those."""

    def __init__(self, blocks: Sequence[Block | BySite], inputs: np.ndarray | None = None) -> None:
        with jit.compiling():
            writer = Writer()
            text = _kernel_text(writer, [block for block in blocks if _has_rows(block)], inputs)
            code = jit.load_kernel(text)
            entry = code.address("kernel")
            arguments = [_in_words(argument) for argument in writer.arguments]
            self._words = np.array([entry, *map(_word, arguments)], np.int64)
            self._kept_alive = code, arguments, blocks  # the words point into these
            self._function = CALLEE_TYPE(entry)
            self.address = pointer(self._words)  # by which routines call it

            passes = 1 if inputs is None else GRADIENT_WORK_RATIO
            self.work = CALL_WORK + passes * sum(map(_work_in_a_call, blocks))

    def __call__(self, chain: Chain, site: int = 0) -> float:
        return self._function(self.address, chain.address, site)


def _has_rows(block: Block | BySite) -> bool:
    return isinstance(block, BySite | Recurrence) or block.count > 0


def _work_in_a_call(block: Block | BySite) -> float:
    if isinstance(block, BySite):
        sites = len(block.offsets) - 1
        return work_of(block.table) / sites + SITE_LOOKUP_WORK
    return work_of(block)


def _in_words(argument: Argument) -> Argument:
    """An array must be contiguous, with elements of 8 bytes."""
    if isinstance(argument, np.ndarray):
        return np.ascontiguousarray(argument, float if argument.dtype.kind == "f" else np.int64)
    return argument


def _word(argument: Argument) -> int:
    if isinstance(argument, np.ndarray):
        return pointer(argument)
    if isinstance(argument, float):
        return int(np.float64(argument).view(np.int64))
    return int(argument)


def _kernel_text(w: Writer, blocks: Sequence[Block | BySite], inputs: np.ndarray | None) -> str:
    total = w.variable(w.double(0))
    active_cells = None
    differentiated: list[Block] = []
    if inputs is not None:
        active_cells, differentiated = _activity(blocks, inputs)
        _clear_adjoints(w, active_cells)

    forwards = KernelPass(w, total, active_cells, backward=False)
    for block in with_shared_code(blocks):
        _write_block(forwards, block)
    backwards = KernelPass(w, total, active_cells, backward=True)
    for block in with_shared_code(differentiated[::-1]):
        _write_block(backwards, block)
    return w.finish(w.load(total))


def _activity(
    blocks: Sequence[Block | BySite], inputs: np.ndarray
) -> tuple[np.ndarray, list[Block]]:
    """The cells through which a gradient may reach the inputs, and the blocks that write them."""
    active_cells = inputs.copy()
    differentiated = []
    for block in blocks:
        assert not isinstance(block, BySite)
        statements = statements_of([block])
        if any(s.writes.size and _passes_gradient(s, active_cells) for s in statements):
            differentiated.append(block)
            for statement in statements:
                active_cells[statement.writes] = True
    return active_cells, differentiated


def _passes_gradient(statement: Statement, active_cells: np.ndarray) -> bool:
    if isinstance(statement, RoutineCall):
        return statement.backward is not None and bool(active_cells[statement.inputs].any())
    return statement.expr in nodes_with_gradient(statement.expr, active_cells)


def _clear_adjoints(w: Writer, active_cells: np.ndarray) -> None:
    cells = np.flatnonzero(active_cells)
    if len(cells) <= MAX_CLEARED_SINGLY:
        addresses = w.argument(cells)
        with w.loop(0, w.argument(len(cells))) as k:
            w.store(w.double(0), w.adjoint, w.load(addresses, k, "i64"))
        return
    spans = []  # the first cell of each, then its length in bytes
    if len(cells):
        for span in np.split(cells, np.flatnonzero(np.diff(cells) > MAX_CLEARED_GAP) + 1):
            spans += [span[0], 8 * (span[-1] + 1 - span[0])]
    table = w.argument(np.array(spans, np.int64))
    with w.loop(0, w.argument(len(spans)), 2) as k:
        first = w.load(table, k, "i64")
        byte_count = w.load(table, w.int_op("add", k, 1), "i64")
        w.clear(w.offset(w.adjoint, first), byte_count)


def _write_block(kernel_pass: KernelPass, block: Block | BySite | Turns, site: str = SITE) -> None:
    if isinstance(block, Table) and (product := DenseProduct.of(block)) is not None:
        write_product(kernel_pass, block, product)
    elif isinstance(block, Table):
        TableCode(kernel_pass, block).all_runs()
    elif isinstance(block, BySite):
        _write_by_site(kernel_pass, block, site)
    elif isinstance(block, Turns):
        _write_turns(kernel_pass, block)
    elif isinstance(block, RoutineCall):
        _write_row_by_row(kernel_pass, [block], None)
    elif block.fronts is None:
        _write_row_by_row(kernel_pass, block.statements, block.turns)
    else:  # no row reads another of its own front, so each front can go by vectors
        (table,) = block.statements
        assert isinstance(table, Table)
        TableCode(kernel_pass, table, cuts=block.fronts).all_runs()


def _write_by_site(kernel_pass: KernelPass, block: BySite, site: str) -> None:
    w = kernel_pass.writer
    code = TableCode(kernel_pass, block.table, cuts=block.offsets)
    first_runs = w.argument(np.searchsorted(code.layout.starts, block.offsets))
    first = w.load(first_runs, site, "i64")
    end = w.load(first_runs, w.int_op("add", site, 1), "i64")
    code.runs(first, end)


def _write_turns(kernel_pass: KernelPass, turns: Turns) -> None:
    w = kernel_pass.writer
    block_of_turn, site_of_turn = w.argument(turns.block), w.argument(turns.site)
    with w.loop(0, w.argument(len(turns.block))) as turn:
        site = w.load(site_of_turn, turn, "i64")
        for number in w.cases(block_of_turn, turn, len(turns.blocks)):
            _write_block(kernel_pass, turns.blocks[number], site)


def _write_row_by_row(
    kernel_pass: KernelPass, statements: Sequence[Statement], turns: np.ndarray | None
) -> None:
    """`turns` says which statement runs its next row. A single statement needs none."""
    w = kernel_pass.writer
    written = np.concatenate([statement.writes.ravel() for statement in statements])
    tables = []
    row_writers: list[Callable[[str], None]] = []
    for statement in statements:
        if isinstance(statement, RoutineCall):
            row_writers.append(_routine_caller(kernel_pass, statement))
        else:
            code = TableCode(kernel_pass, statement, recurrent_cells=written)
            code.begin_run("0")
            tables.append(code)
            row_writers.append(code.rows)

    count = w.argument(sum(statement.count for statement in statements))
    if len(statements) == 1:
        with w.loop(0, count) as k:
            row_writers[0](kernel_pass.ordered(k, count))
    else:
        assert turns is not None
        statement_of_turn = w.argument(turns)
        row_of_turn = w.argument(_rows_of_turns(statements, turns))
        with w.loop(0, count) as k:
            turn = kernel_pass.ordered(k, count)
            row = w.load(row_of_turn, turn, "i64")
            for number in w.cases(statement_of_turn, turn, len(statements)):
                row_writers[number](row)

    for code in tables:
        code.end_run()


def _rows_of_turns(statements: Sequence[Statement], turns: np.ndarray) -> np.ndarray:
    rows = np.empty(len(turns), np.int64)
    for number, statement in enumerate(statements):
        rows[turns == number] = np.arange(statement.count)
    return rows


def _routine_caller(kernel_pass: KernelPass, call: RoutineCall) -> Callable[[str], None]:
    """A function that writes the call for one row."""
    w = kernel_pass.writer
    routine = call.backward if kernel_pass.backward else call.forward
    structs = w.argument(call.arguments.words)
    words_per_row = w.argument(call.arguments.words.shape[1])

    def write_row(row: str) -> None:
        if routine is not None:
            struct = w.offset(structs, w.int_op("mul", row, words_per_row))
            arguments = [("ptr", w.state), ("ptr", w.adjoint), ("i64", w.rng), ("ptr", struct)]
            w.increase(kernel_pass.total, w.call(linked_symbol(routine), arguments))

    return write_row
