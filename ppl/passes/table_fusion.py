"""Fewer and quicker loops over the same rows. A table is one expression on many rows: one loop.

merge  tables of one form are laid end to end, so that there is less code to compile
fuse   tables of one length are added row by row, so that what they share is computed once
sort   rows are reordered, so that neighbours read the same cells
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.ir.dense_products import DenseProduct
from ppl.ir.expr import Expr, cell
from ppl.ir.statements import Random, Role, Statement, Table, merge_randoms, merge_tables
from ppl.ir.sum_loops import is_loop
from ppl.ir.walk import columns, nodes, operations_by_row, substitute

# Each table has its own code. Past these numbers, tables of one form are merged to save compiling.
MAX_UNMERGED_TABLES = 24
# Definitions get more room, since a merged one that reads its own rows is a recurrence.
DEFINITIONS_FACTOR = 4
MAX_MERGED_ROWS = 32  # of a definition, on average; longer ones gain more by vectors

MIN_ROWS_PER_CELL = 16  # for sorting to make runs of the length that kernels look for
MAX_SORT_KEYS = 3  # a further key would seldom lengthen a run


def merge_if_many(tables: Sequence[Table]) -> list[Table]:
    """The same rows, in fewer tables if there are many."""
    return merge_tables(tables) if len(tables) > MAX_UNMERGED_TABLES else list(tables)


def merge_many_randoms(randoms: Sequence[Random]) -> list[Random]:
    return merge_randoms(randoms) if len(randoms) > MAX_UNMERGED_TABLES else list(randoms)


def merge_many_definitions(definitions: Sequence[Statement]) -> list[Statement]:
    tables = [s for s in definitions if isinstance(s, Table)]
    if len(tables) <= DEFINITIONS_FACTOR * MAX_UNMERGED_TABLES:
        return list(definitions)
    if sum(table.count for table in tables) > MAX_MERGED_ROWS * len(tables):
        return list(definitions)  # those of one form still share their code, in the kernel
    calls = [s for s in definitions if not isinstance(s, Table)]
    return [*merge_tables(tables), *calls]


def with_guards_joined(tables: Sequence[Table]) -> list[Table]:
    """A check on a parameter joins the observation that uses it, so that the two share the work."""
    guards = [table for table in tables if table.origin.role == Role.GUARD]
    joined = [table for table in tables if table.origin.role != Role.GUARD]
    for guard in guards:
        operations = operations_by_row(guard.expr)
        for place, other in enumerate(joined):
            if other.origin.role != Role.OBSERVATION or other.count != guard.count:
                continue
            if not operations.isdisjoint(nodes([other.expr])):
                joined[place] = other.having(other.expr + guard.expr)
                break
        else:
            joined.append(guard)
    return joined


def with_loops_fused(tables: Sequence[Table], definitions: Sequence[Statement]) -> list[Table]:
    """A `sum` loop that one term reads, row for row, runs within that term. The gradient then
    passes over each row of a design matrix while it is still in the cache."""
    fused = list(tables)
    for loop in filter(is_loop, definitions):
        assert loop.target is not None
        results = cell(loop.target, loop.expr.bounds)
        readers = [
            place for place, table in enumerate(fused) if results in set(nodes([table.expr]))
        ]
        is_row_for_row = len(readers) == 1 and fused[readers[0]].count == loop.count
        if is_row_for_row and DenseProduct.of(loop) is None:
            reader = fused[readers[0]]
            fused[readers[0]] = reader.having(substitute(reader.expr, {results: loop.expr}))
    return fused


def fuse_and_sort(tables: Sequence[Table]) -> list[Table]:
    """Join terms that share work, and sort rows so that neighbours read the same cells.

    All terms of a single row are joined.
    """
    joined: list[Table] = []
    operations_of_joined: list[set[Expr]] = []
    for table in tables:
        operations = operations_by_row(table.expr)
        for place, other in enumerate(joined):
            if other.count != table.count:
                continue
            if table.count == 1 or operations & operations_of_joined[place]:
                joined[place] = other.having(other.expr + table.expr)
                operations_of_joined[place] |= operations
                break
        else:
            joined.append(table)
            operations_of_joined.append(operations)
    return [_sorted_by_cells(table) for table in joined]


def _sorted_by_cells(table: Table) -> Table:
    """By the columns of addresses that span fewest cells, if that is likely to make runs."""
    addresses = [leaf.value for leaf in columns([table.expr]) if leaf.op == "cell"]
    if not addresses:
        return table
    steps = [np.diff(column) for column in addresses]  # 0 within a run, and 1 if consecutive
    if any(np.count_nonzero(step == 1) > table.count / 2 for step in steps):
        return table  # mostly consecutive, which sorting would spoil
    if MIN_ROWS_PER_CELL * max(map(np.count_nonzero, steps)) < table.count:
        return table  # in long runs already
    spans = [int(np.ptp(column)) + 1 for column in addresses]
    if MIN_ROWS_PER_CELL * min(spans) > table.count:
        return table  # no cell is read often enough
    keys = [addresses[k] for k in np.argsort(spans, kind="stable")[:MAX_SORT_KEYS]]
    return table.take(np.lexsort(keys[::-1]))  # which sorts by its last key first
